"""The baselines that papers use, against pytorch-grad-cam, Captum and slow formulas."""

import warnings

import captum.attr
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, cnn, gap, gradient, has_note, image, linear, own_gradient, run, seeded, spied
from xai_widgets import InputError, Method, MetricExplorer, Result, Study, compare
from xai_widgets.methods import rise

CAMS = {"grad_cam": "GradCAM", "gradcam++": "GradCAMPlusPlus", "layer_cam": "LayerCAM", "hires_cam": "HiResCAM"}
QUICK = {"metrics": "sparseness", "progress": False}


def map_of(method, model=None, x=None, **settings):
    result = run(model, x, methods=[method], **QUICK | settings)
    assert result.attributions, result.notes
    return next(iter(result.attributions.values())), result.target


def unit(values):
    return (values - values.min()) / (values.max() - values.min())


@pytest.mark.parametrize("name", CAMS)
def test_a_cam_equals_pytorch_grad_cams_up_to_scale(name):
    """Before a dense head, where the four differ."""
    peer = getattr(pytest.importorskip("pytorch_grad_cam"), CAMS[name])
    model = seeded(lambda: nn.Sequential(cnn().features, nn.Flatten(), nn.Linear(8 * 8 * 10, 4)))
    x = image(shape=(3, 16, 20))
    ours, _ = map_of(name, model, x)
    assert gap(unit(ours), torch.from_numpy(peer(model, [model[0]])(x[None], None))) < 1e-4
    assert name == "grad_cam" or gap(unit(ours), unit(map_of("grad_cam", model, x)[0])) > 0.01


def test_the_cams_share_one_pass():
    def passes(methods):
        model, sizes = spied()
        run(model, methods=methods, metrics="sensitivity")
        return sum(sizes)

    assert passes([*CAMS, "input_x_gradient"]) == passes("grad_cam")


def test_input_x_gradient_is_the_product():
    ours, target = map_of("input_x_gradient")
    assert gap(ours, image() * gradient(cnn(), image()[None], target)[0]) < 1e-5


@pytest.mark.parametrize("shape", [(3, 28, 28), (3, 29, 35)])
def test_occlusion_equals_captums(shape):
    x, baseline = image(shape=shape), image(2, shape)
    ours, target = map_of("occlusion", x=x, baseline=baseline)
    theirs = captum.attr.Occlusion(cnn()).attribute(
        x[None], (3, 4, 4), (3, 2, 2), baseline[None], target, perturbations_per_eval=64
    )
    assert gap(ours, theirs[0, :1]) < 1e-3


def test_rise_equals_its_slow_formula():
    x, model = image(shape=(3, 15, 22)), linear((3, 15, 22))
    ours, target = map_of("rise", model, x, batch_size=300)
    grids, shifts, *_ = rise._plan(15, 22, torch.device("cpu"), torch.float32)
    enlarged = F.interpolate(grids[:, None], (8 * 3, 8 * 4), mode="bilinear")
    masks = torch.stack([one[:, i : i + 15, j : j + 22] for one, (i, j) in zip(enlarged, shifts, strict=True)])
    probabilities = model(x * masks).softmax(1)[:, target].detach()
    assert gap(ours, (probabilities.view(-1, 1, 1, 1) * masks).sum(0) / masks.sum(0)) < 1e-5
    assert float(masks.mean()) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["occlusion", "rise"])
def test_masking_needs_no_gradient_and_says_what_sensitivity_costs(name):
    model, sizes = spied(Wired(lambda net, x: net(x).detach(), linear((3, 14, 14))))
    settings = {"img": image(shape=(3, 14, 14)), "methods": name, "metrics": "sensitivity", "batch_size": 500}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run(model, **settings, sensitivity_samples=0)
    without = sum(sizes)
    with pytest.warns(UserWarning, match="sensitivity_samples=0"):
        result = run(model, **settings, sensitivity_samples=2, radius=1e-5)
    assert has_note(result, f"about {sum(sizes) - 2 * without:,} model passes")
    assert result.scores[name].sensitivity < 1e-3  # other masks at y would give far more


def rolled_out(attentions, extra=1):
    """From each block's (heads, tokens, tokens), at 32×32."""
    product = torch.eye(attentions[0].shape[-1])
    for block in attentions:
        product = (block.mean(0) + torch.eye(len(product))) / 2 @ product
    return F.interpolate(product[0, extra:].view(1, 1, 4, 4), (32, 32), mode="bilinear")[0].detach()


def sharpened(model):
    """Fresh attention is almost uniform, and would hide a wrong order of the blocks."""
    for weight in model.parameters():
        if weight.ndim == 2:
            nn.init.normal_(weight, std=0.4)
    return model


@pytest.mark.parametrize(("fused", "registers"), [(True, 0), (False, 0), (True, 2)])
def test_rollout_on_timms_vit(fused, registers):
    vit = pytest.importorskip("timm.models").VisionTransformer
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2, "num_classes": 3}
    model, x, seen = seeded(lambda: sharpened(vit(**sizes, reg_tokens=registers))), image(shape=(3, 32, 32)), []
    for block in model.blocks:
        block.attn.fused_attn = fused
    ours, _ = map_of("attention_rollout", model, x)
    for block in model.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, weights: seen.append(weights[0]))
    model(x[None])
    assert gap(ours, rolled_out(seen, 1 + registers)) < 1e-4


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_rollout_on_hugging_faces_vit(attention):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}

    def vit(kind):
        config = transformers.ViTConfig(image_size=32, patch_size=8, attn_implementation=kind, **sizes)
        return seeded(lambda: sharpened(transformers.ViTForImageClassification(config)))

    x = image(shape=(3, 32, 32))
    wanted = rolled_out([block[0] for block in vit("eager")(x[None], output_attentions=True).attentions])
    assert gap(map_of("attention_rollout", vit(attention), x)[0], wanted) < 1e-4


def test_rollout_on_torchs_own_attention():
    vit = pytest.importorskip("torchvision.models").VisionTransformer
    model, x, seen = seeded(lambda: sharpened(vit(32, 8, 3, 2, 16, 16, num_classes=3))), image(shape=(3, 32, 32)), []
    ours, _ = map_of("attention_rollout", model, x)
    for block in model.encoder.layers:
        block.ln_1.register_forward_hook(lambda _, __, z, block=block: seen.append(block.self_attention(z, z, z)[1]))
    model(x[None])
    assert gap(ours, rolled_out(seen)) < 1e-4


def test_elsewhere_rollout_gives_the_reason():
    models = pytest.importorskip("timm.models")
    sizes = {"img_size": 32, "embed_dim": 8, "num_classes": 3}
    pooled = models.VisionTransformer(**sizes, patch_size=8, depth=1, num_heads=2, class_token=False, global_pool="avg")
    swin = models.SwinTransformer(**sizes, depths=(1, 1), num_heads=(2, 2), window_size=4)
    for model, reason in ((cnn(), "no attention"), (pooled, "no class token"), (swin, "windows")):
        result = run(model.eval(), image(shape=(3, 32, 32)), methods="attention_rollout", **QUICK)
        assert reason in result.scores["attention_rollout"].unavailable


def test_captums_methods_keep_the_names_that_they_had():
    theirs = [
        Method.from_captum(captum.attr.InputXGradient),
        Method.from_captum(captum.attr.Occlusion, sliding_window_shapes=(3, 16, 8), strides=(3, 16, 8)),
    ]
    result = run(methods=[*theirs, "smooth_occlusion"], **QUICK)
    assert list(result.attributions) == ["input_x_gradient", "occlusion", "smooth_occlusion"]
    assert len(result.attributions["smooth_occlusion"].unique()) == 2


@pytest.mark.parametrize("name", ["rise", "layercam", "smooth_hires_cam"])
def test_an_explorer_takes_a_method_with_one_of_the_new_names(name):
    explorer = MetricExplorer(cnn(), image(), metrics="sparseness")
    explorer.wait()
    explorer.methods = [Method(own_gradient, name, "gradient")]
    result = explorer.wait()
    explorer.close()
    assert gap(result.attributions[name], gradient(cnn(), image()[None], result.target)[0]) < 1e-4


def test_a_stored_method_is_never_run_as_ours(tmp_path):
    methods = [Method(own_gradient, "layer_cam", "gradient"), "smooth_layer_cam"]
    stored = Result.open(run(methods=methods, **QUICK).save(tmp_path / "a.json"))
    with pytest.raises(InputError, match="your own method"):
        run(**stored.settings)
    models, out = {"m": cnn()}, tmp_path / "study"
    compare(models, [image()], out=out, methods=methods, **QUICK)
    with pytest.raises(InputError, match="your own method"):
        compare(models, [image()], out=out, methods=["layer_cam"], **QUICK)
    with pytest.raises(InputError, match=r"Pass your method layer_cam|your own method"):
        compare(models, [image(), image(2)], out=out, **QUICK)
    assert np.isfinite(Study.open(out).to_frame().sparseness).tolist() == [True, True]
