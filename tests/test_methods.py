import random

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn
from torch.nn import functional as F

from tests.support import cnn, gap, gradient, has_note, image, own_gradient, run, spied
from xai_widgets import InputError, Method
from xai_widgets.methods import names
from xai_widgets.methods.grad_cam import GradCam
from xai_widgets.methods.integrated_gradients import IntegratedGradients
from xai_widgets.methods.smooth import unit_noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = image()


def test_names_and_aliases():
    result = run(methods=["GPB", "gbp", "Integrated Gradients", "Grad-CAM", "SmoothGrad", "smooth_IG"], n_samples=1)
    assert list(result.scores) == [
        "guided_backprop",
        "integrated_gradients",
        "grad_cam",
        "smooth_gradient",
        "smooth_integrated_gradients",
    ]
    with pytest.raises(InputError, match="Did you mean 'grad_cam'"):
        run(methods="grad_cem")
    with pytest.raises(InputError, match="Two methods"):
        run(methods=["gradient", Method(own_gradient, name="gradient")])


def test_gradient_guided_grad_cam_and_smoothing_follow_their_formulas():
    model = cnn()
    result = run(model, methods=["gradient", "gbp", "gradcam", "guided_grad_cam", "smoothgrad"], batch_size=7)
    maps = result.attributions
    assert gap(maps["gradient"], gradient(model, X[None], result.target)[0]) < 1e-5
    assert maps["grad_cam"].any()
    torch.testing.assert_close(maps["guided_grad_cam"], maps["guided_backprop"] * maps["grad_cam"])
    noise = 0.15 * (X.max() - X.min()) * unit_noise(range(25), X.shape)

    def smooth(x):
        return gradient(model, x + noise, result.target).mean(0)

    assert gap(maps["smooth_gradient"], smooth(X)) < 1e-4
    worst = max(float((smooth(X + move) - smooth(X)).norm()) for move in result.draws("sensitivity"))
    assert result.scores["smooth_gradient"].sensitivity_abs == pytest.approx(worst, rel=1e-2)


@pytest.mark.parametrize("baseline", ["zero", "black", "blur", image(4), torch.tensor(0.5)])
def test_integrated_gradients_sum_to_the_change_from_the_baseline(baseline):
    model = cnn(activation=nn.SiLU)
    result = run(model, methods="ig", baseline=baseline, ig_steps=30, perturbation="square", square_size=1)
    start = X - result.draws("infidelity")[0]
    change = (model(X[None]) - model(start[None]))[0, result.target].item()
    assert float(result.attributions["integrated_gradients"].sum()) == pytest.approx(change, rel=1e-3)
    assert bool(start.any()) != (isinstance(baseline, str) and baseline == "zero")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (attr.IntegratedGradients, "integrated_gradients"),
        (attr.Saliency, "gradient"),
        (attr.GuidedBackprop, "guided_backprop"),
        (attr.LayerGradCam, "grad_cam"),
    ],
)
def test_one_method_does_not_rank_two_ways(theirs, ours):
    model = cnn()
    method = Method.from_captum(theirs, name="theirs", **({"layer": model.features} if ours == "grad_cam" else {}))
    result = run(model, methods=[ours, method], perturbation="square", baseline="blur")
    assert gap(result.attributions["theirs"], result.attributions[ours]) < 1e-4
    for metric in ("infidelity", "explained", "sensitivity"):
        assert getattr(result.scores["theirs"], metric) == pytest.approx(getattr(result.scores[ours], metric), rel=1e-3)


@pytest.mark.parametrize(
    ("attribution", "arguments", "kind"),
    [
        (attr.Occlusion, {"sliding_window_shapes": (3, 8, 8), "strides": (3, 4, 4)}, "relevance"),
        (attr.DeepLift, {}, "gradient"),
        (attr.InputXGradient, {}, "relevance"),
        (attr.DeepLiftShap, {"baselines": image(3, (2, 3, 16, 16))}, "gradient"),
        (attr.GradientShap, {"baselines": image(3, (2, 3, 16, 16)), "n_samples": 9}, "gradient"),
    ],
)
def test_captum_methods_give_captums_maps_within_the_batch_size(attribution, arguments, kind):
    method = Method.from_captum(attribution, **arguments)
    model, sizes = spied()
    result = run(model, methods=method, batch_size=4, n_samples=5)
    assert (method.kind, result.scores[method.name].unavailable) == (kind, None)
    assert max(sizes) <= 4
    plain = cnn()
    torch.manual_seed(0)
    np.random.seed(0)
    wanted = attribution(plain).attribute(X[None].requires_grad_(), target=result.target, **arguments)
    assert gap(result.attributions[method.name], wanted[0].detach()) < 1e-3


def test_from_captum_asks_for_what_it_lacks():
    class Mine(attr.Saliency):
        pass

    with pytest.raises(InputError, match="kind="):
        Method.from_captum(Mine)
    assert run(methods=Method.from_captum(Mine, kind="gradient")).scores["mine"].explained > 0.5
    with pytest.raises(InputError, match="needs sliding_window_shapes"):
        Method.from_captum(attr.Occlusion)
    with pytest.raises(InputError, match="Did you mean 'strides'"):
        Method.from_captum(attr.Occlusion, stride=3)


@pytest.mark.parametrize(
    "noise",
    [
        torch.randn_like,
        lambda x: torch.tensor(np.random.randn(*x.shape)),
        lambda x: torch.full_like(x, random.random()),
    ],
)
def test_a_methods_own_noise_is_repeatable_and_not_sensitivity(noise):
    method = Method(lambda _, inputs, __: noise(inputs), name="noise", kind="gradient")
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    first, second = run(methods=[method, "smooth_noise"]), run(methods=method, batch_size=2)
    assert first.scores["noise"].sensitivity == first.scores["smooth_noise"].sensitivity == 0
    assert torch.equal(first.attributions["noise"], second.attributions["noise"])
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()
    assert states[2] == random.getstate()


def test_noise_that_cannot_be_seeded_gives_no_sensitivity():
    result = run(methods=Method(lambda _, x, __: np.random.default_rng().random(x.shape), name="wild", kind="gradient"))
    assert result.scores["wild"].sensitivity is None
    assert has_note(result, "another map each time")


def test_a_function_that_mixes_its_batch_runs_one_image_at_a_time():
    def normalised(model, inputs, targets):
        maps = own_gradient(model, inputs, targets)
        return maps / maps.norm()

    method = Method(normalised, kind="gradient")
    assert run(methods=method).scores["normalised"].sensitivity == pytest.approx(
        run(methods=method, batch_size=1).scores["normalised"].sensitivity, rel=1e-4
    )


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda m, x, t: 1 / 0, "ZeroDivisionError"),
        (lambda m, x, t: x[:, :2], "returned shape (1, 2, 16, 16)"),
        (lambda m, x, t: None, "NoneType"),
        (lambda m, x, t: x * float("nan"), "NaN"),
    ],
)
def test_a_failing_method_is_unavailable_and_the_others_go_on(fn, reason):
    result = run(methods=[Method(fn, name="bad", kind="gradient"), "gradient"])
    assert reason in result.scores["bad"].unavailable
    assert result.scores["bad"].explained is None
    assert list(result.attributions) == ["gradient"]
    assert result.scores["gradient"].explained == run(methods="gradient").scores["gradient"].explained
    assert result.finished


def test_a_method_that_fails_on_a_perturbed_input_loses_only_its_sensitivity():
    result = run(methods=[Method(lambda m, x, t: x / (x == X.to(x)), name="bad", kind="gradient"), "gradient"])
    steady = run(methods=Method(lambda m, x, t: x, name="x", kind="gradient")).scores["x"]
    score = result.scores["bad"]
    assert "on a perturbed input" in score.unavailable
    assert (score.sensitivity, score.explained) == (None, pytest.approx(steady.explained))
    assert has_note(result, "Max-sensitivity is unavailable for bad")
    assert result.finished


def test_a_method_gets_a_plain_copy_that_it_cannot_spoil_for_others():
    def vandal(model, inputs, targets):
        assert not model.training
        assert isinstance(model.features[1], nn.BatchNorm2d)
        assert model(inputs).shape == (len(inputs), 4)
        model.head.weight.data.zero_()
        return F.relu(inputs.zero_() + 1)

    model = cnn()
    result = run(model, methods=[Method(vandal, kind="relevance"), "ig"])
    assert result.scores["vandal"].unavailable is None
    assert model.head.weight.any()
    assert (
        result.scores["integrated_gradients"].sensitivity
        == run(methods="ig").scores["integrated_gradients"].sensitivity
    )


@pytest.mark.parametrize(
    ("ours", "overrides"),
    [(IntegratedGradients, {"baseline": "blur", "ig_steps": 3}), (GradCam, {"layer": "features.0"})],
)
def test_a_method_may_override_the_settings_of_its_run(monkeypatch, ours, overrides):
    variant = type("Variant", (ours,), {"name": "variant", "overrides": overrides})
    monkeypatch.setitem(names._BY_NAME, "variant", variant)
    both = run(methods=["gradient", ours.name, "variant"], metrics="sensitivity")
    for name, alone in ((ours.name, {}), ("variant", overrides)):
        wanted = run(methods=ours.name, metrics="sensitivity", **alone)
        assert gap(both.attributions[name], wanted.attributions[ours.name]) < 1e-4
        assert both.scores[name].sensitivity == pytest.approx(wanted.scores[ours.name].sensitivity, rel=1e-3)
    assert gap(both.attributions["variant"], both.attributions[ours.name]) > 0.01


def test_a_method_of_ones_own_shadows_a_built_in_name():
    result = run(methods=[Method(own_gradient, "grad_cam", "gradient"), "gradient"], metrics="sparseness")
    assert gap(result.attributions["grad_cam"], result.attributions["gradient"]) < 1e-5
