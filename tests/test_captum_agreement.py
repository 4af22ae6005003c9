"""Replays a run's draws through Captum, on the pretrained ResNet-18."""

import copy

import pytest
import torch
from captum import attr, metrics
from torch.nn import functional as F

from tests.support import gap
from xai_widgets import evaluate, examples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")
DRAWS = 2


@pytest.fixture(scope="module")
def result(resnet18, device):
    return evaluate(
        resnet18, examples.photo("cat"), n_samples=DRAWS, estimator="sampling", device=device, progress=False
    )


def explainer(model, name, target, **options):
    def explain(inputs):
        if isinstance(inputs, tuple):
            return (explain(inputs[0]),)
        inputs = inputs.detach().requires_grad_()
        if name == "guided_backprop":
            return attr.GuidedBackprop(model).attribute(inputs, target)
        if name == "integrated_gradients":
            return attr.IntegratedGradients(model, **options).attribute(inputs, target=target, internal_batch_size=10)
        coarse = attr.LayerGradCam(model, model.layer4).attribute(inputs, target, relu_attributions=True)
        return F.interpolate(coarse, inputs.shape[2:], mode="bilinear")

    return explain


def test_the_photo_is_prepared_as_timm_does(result, resnet18):
    import timm.data

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet18))
    torch.testing.assert_close(result.input, transform(examples.photo("cat")))
    assert (result.predictions[0].label, result.settings.layer) == ("Egyptian cat", "layer4")


@pytest.mark.parametrize("name", ["guided_backprop", "integrated_gradients", "grad_cam"])
def test_maps_and_metrics_agree_within_one_percent(result, resnet18, name):
    model, x, score = copy.deepcopy(resnet18).requires_grad_(False), result.input[None], result.scores[name]
    scored = explainer(model, name, result.target, multiply_by_inputs=False)(x).detach()
    shown = scored * x if name == "integrated_gradients" else scored
    assert gap(result.attributions[name], shown[0]) < 0.01

    noise, scored = result.draws("infidelity"), scored.expand_as(x).contiguous()
    options = {"target": result.target, "n_perturb_samples": DRAWS}
    infidelity = metrics.infidelity(model, lambda inputs: (noise, inputs - noise), x, scored, **options)
    assert score.infidelity == pytest.approx(float(infidelity), rel=0.01)

    moves = result.draws("sensitivity")
    explain = explainer(model, name, result.target)
    sensitivity = metrics.sensitivity_max(explain, x, lambda inputs: inputs + moves, n_perturb_samples=DRAWS)
    assert score.sensitivity == pytest.approx(float(sensitivity), rel=0.01)
    assert score.sensitivity_abs == pytest.approx(float(sensitivity * shown.norm()), rel=0.01)
