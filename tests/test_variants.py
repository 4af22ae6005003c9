"""Methods with a layer or a baseline of their own, against the plain form run with that setting."""

from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from torch import nn

from tests.support import Wired, cnn, gap, image, linear, run, seeded
from xai_widgets import Evaluator, InputError, Method, Result, sanity_check
from xai_widgets.engine.prepared import Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.export.wording import why_blank
from xai_widgets.settings import Settings

EARLY = "features.2"


def activations(model, inputs, targets, layer):
    seen = []
    with layer.register_forward_hook(lambda _, __, output: seen.append(output.detach())):
        model(inputs)
    return seen[0].sum(1, keepdim=True)


@pytest.mark.filterwarnings("ignore:Occlusion")
@pytest.mark.parametrize(
    ("plain", "setting", "value"),
    [
        *((name, "layer", EARLY) for name in ("grad_cam", "grad_cam_pp", "layer_cam", "hires_cam", "guided_grad_cam")),
        ("smooth_layer_cam", "layer", EARLY),
        ("activations", "layer", EARLY),
        ("integrated_gradients", "baseline", "blur"),
        ("smooth_integrated_gradients", "baseline", "black"),
        ("occlusion", "baseline", "black"),
    ],
)
def test_a_variant_equals_its_plain_form_with_that_setting(plain, setting, value):
    method = Method(activations, kind="relevance") if plain == "activations" else plain
    shared = {"metrics": ["removal", "infidelity", "sensitivity"], "n_samples": 2, "removal_samples": 2, "ig_steps": 2}
    variant = f"{plain}@{value}"
    both = run(methods=[variant, "gradient", method], **shared)
    for name, settings in ((plain, {}), (variant, {setting: value})):
        alone = run(methods=method, **shared, **settings)
        assert gap(both.attributions[name], alone.attributions[plain]) < 1e-4
        for column in ("removal_gain", "infidelity", "sensitivity"):
            assert both.scores[name].cell(column).value == pytest.approx(alone.scores[plain].cell(column).value, 1e-3)
    assert gap(both.attributions[variant], both.attributions[plain]) > 0.01
    assert len(set(both.record.titles.values())) == 3


def test_cams_at_several_layers_share_one_forward_and_one_backward_pass(monkeypatch):
    passes, grad = [], torch.autograd.grad

    def forward(net, x):
        passes.append("forward")
        return net(x)

    def backward(*arguments, **keywords):
        passes.append("backward")
        return grad(*arguments, **keywords)

    def passes_of(methods):
        evaluator = Evaluator(Wired(forward), methods=methods, metrics="sensitivity", n_samples=2, device="cpu")
        evaluator.evaluate(image(), progress=False)  # finds the layers
        passes.clear()
        evaluator.evaluate(image(2), progress=False)
        return sorted(passes)

    monkeypatch.setattr(torch.autograd, "grad", backward)
    one = passes_of(["grad_cam"])
    assert passes_of(["grad_cam@net.features.0", "grad_cam", "layer_cam@net.features.2"]) == one
    assert passes_of(["grad_cam", "gradient"]).count("backward") == one.count("backward") + 2  # the map and the draws


def test_layers_that_are_read_together_do_not_disturb_each_other():
    """Among them a view, a result that is then changed in place, and the default layer, which is no module's."""

    def forward(net, x):
        return net.head(net.features[:4](x).relu().mean((2, 3)))

    model = Wired(forward, cnn(activation=lambda: nn.ReLU(inplace=True)))
    layers = [run(model, methods="grad_cam").settings.layer, *(f"net.features.{index}" for index in range(4))]
    assert " " in layers[0]
    together = run(model, methods=[f"layer_cam@{layer}" for layer in layers], metrics="sparseness")
    for layer in layers:
        alone = run(model, methods="layer_cam", layer=layer, metrics="sparseness").attributions["layer_cam"]
        assert gap(together.attributions[f"layer_cam@{layer}"], alone) < 1e-5


def test_a_layers_name_keeps_its_spelling_and_the_rest_is_folded():
    net = cnn()
    stages = {"Stage-1 a": net.features[:3], "stage_1_a": net.features[3:], "rest": net[1:]}
    names = ["Grad-CAM @ Stage-1 a", "gradcam@Stage-1 a", "gradcam@stage_1_a", "IG@Blur", "smooth_ig@blur"]
    result = run(nn.Sequential(OrderedDict(stages)), methods=names, metrics="sparseness", ig_steps=2)
    assert result.record.titles == {
        "grad_cam@Stage-1 a": "Grad-CAM at Stage-1 a",
        "grad_cam@stage_1_a": "Grad-CAM at stage_1_a",
        "integrated_gradients@blur": "Integrated Gradients (blur baseline)",
        "smooth_integrated_gradients@blur": "Smooth Integrated Gradients (blur baseline)",
    }


def test_a_layer_may_be_named_through_a_wrapper_and_a_users_method_may_have_an_at_sign():
    mine = Method(lambda model, inputs, targets: inputs, "Mine@V-2", "relevance")
    result = run(methods=[f"layer_cam@module.{EARLY}", f"layer_cam@{EARLY}", mine, "smooth_mine@v_2"])
    assert list(result.attributions)[2:] == ["Mine@V-2", "smooth_Mine@V-2"]
    assert torch.equal(*list(result.attributions.values())[:2])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gradient@blur", "Gradient has no layer or baseline to choose"),
        ("ig@blurr", "takes a baseline. Did you mean 'blur'"),
        ("ig@features.2", "takes a baseline"),
        ("grad_cam@", "Name a layer after the @"),
        ("grad_cam@feature.2", "grad_cam@feature.2 cannot be run. The model has no layer .* 'features.2'"),
        ("grad_cam@head", "grad_cam@head cannot be run. .* no spatial feature map"),
        ("grad_can@features.2", "no method called 'grad_can'. Did you mean 'grad_cam'"),
    ],
)
def test_a_wrong_suffix_is_refused(name, words):
    with pytest.raises(InputError, match=words):
        run(methods=name)


def test_stored_files_say_what_each_variant_used(tmp_path):
    names = ["grad_cam", f"grad_cam@{EARLY}", "integrated_gradients@blur"]
    result = run(methods=names)
    stored = Result.open(result.save(tmp_path / "a.json"))
    assert stored.record.methods == result.record.methods
    assert run(img=stored.input, **stored.settings).scores == result.scores
    assert set(names) <= set(np.load(result.save(tmp_path / "a.npz")))
    frame = pd.read_csv(result.save(tmp_path / "a.csv"))
    assert list(frame.layer[:2]) == ["features", EARLY]
    assert list(frame.baseline) == ["zero", "zero", "blur"]
    for suffix in ("tex", "md", "html"):
        assert f"Grad-CAM at {EARLY}" in result.save(tmp_path / f"a.{suffix}").read_text()


def test_notes_and_reasons_are_about_the_variants_own_layer_and_baseline():
    model = cnn()
    model.head.weight.data[0] = -model.head.weight.data[0].abs()
    blank = run(model, methods="grad_cam@features.4", layer=EARLY, target=0)
    assert "at layer features.4" in why_blank(blank.record, "grad_cam@features.4")

    twice = Wired(lambda net, x: net[1:](net.features[3:](net.features[2](net.features[:3](x)))))
    result = run(twice, methods=["grad_cam", "grad_cam@net.features.2", "ig@black"])
    about = {note.methods: note for note in result.notes}
    assert about["grad_cam@net.features.2",].startswith("At net.features.2: Grad-CAM's layer net.features.2 runs 2")
    assert "black level is not known" in about["integrated_gradients@black",]


def test_the_sanity_check_keeps_a_variant_at_its_layer():
    both = sanity_check(cnn(), image(), methods=["layer_cam", f"layer_cam@{EARLY}"]).to_frame()
    alone = sanity_check(cnn(), image(), methods="layer_cam", layer=EARLY).to_frame()
    assert list(both.similarity[1::2]) == pytest.approx(list(alone.similarity), abs=1e-4)
    assert list(both.similarity[::2]) != pytest.approx(list(alone.similarity), abs=1e-2)


def small_resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1] * 4, 4, width_per_group=4)


def small_convnext():
    return timm.create_model("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 12, 16, 20), num_classes=4)


def small_vit():
    return timm.create_model("vit_tiny_patch16_224", img_size=64, embed_dim=12, depth=8, num_classes=4)


@pytest.mark.parametrize(
    ("build", "wanted"),
    [
        (small_resnet, ["layer1", "layer2", "layer3"]),
        (small_convnext, ["stages.0", "stages.1", "stages.2"]),
        (small_vit, ["blocks.1", "blocks.3", "blocks.5"]),
        (cnn, [EARLY]),
        (lambda: linear((3, 64, 64)), []),
    ],
)
def test_the_stages_ends_are_layers_before_the_default_one(build, wanted):
    classifier = Workbench(seeded(build), Settings()).prepare(Sample.read(image(shape=(3, 64, 64))), 0).classifier
    assert classifier.stage_ends() == wanted
    assert set(wanted) <= set(classifier.layers)
    assert [classifier.layer(name).name for name in wanted] == wanted
