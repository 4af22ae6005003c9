"""Saved maps, other libraries' methods, and the mistakes that would flatter a method."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from tests.support import cnn, gap, has_note, image, own_gradient, pixels, run, seeded
from xai_widgets import InputError, Method, StudyExplorer, compare

QUICK = {"metrics": "sparseness", "progress": False}
GRID = np.random.default_rng(0).random((4, 4))
FINE = F.interpolate(torch.from_numpy(GRID)[None, None], (16, 16), mode="bilinear")[0].float()


def only(result):
    (score,) = result.scores.values()
    return score


@pytest.mark.parametrize(
    "source", [GRID, GRID[None], GRID[..., None], GRID.astype(">f4"), FINE, FINE[0].numpy(), "file"]
)
def test_a_saved_map_is_taken_in_any_form(source, tmp_path):
    np.save(tmp_path / "map.npy", GRID)
    method = Method.from_maps(tmp_path / "map.npy" if isinstance(source, str) else source, "theirs")
    assert gap(run(methods=[method], **QUICK).attributions["theirs"], FINE) < 1e-6


def test_a_saved_map_scores_as_its_method_does_but_for_sensitivity():
    settings = {"metrics": ["infidelity", "sensitivity", "removal", "deletion"], "curve_steps": 4, "removal_samples": 2}
    live = run(methods="input_x_gradient", **settings)
    saved = run(methods=[Method.from_maps(live.attributions["input_x_gradient"])], **settings)
    for column in ("explained", "removal_gain", "deletion"):
        assert getattr(only(saved), column) == pytest.approx(getattr(only(live), column), rel=1e-4)
    assert (only(saved).sensitivity, only(saved).unavailable) == (None, None)
    assert has_note(saved, "has no sensitivity")


@pytest.mark.parametrize(
    "values", [np.ones((16, 16, 3)), np.ones((32, 32)), np.ones((8, 12)), np.ones(16), np.full((4, 4), np.nan)]
)
def test_a_map_that_does_not_fit_is_not_stretched(values):
    assert re.search("has shape|NaN", only(run(methods=[Method.from_maps(values)], **QUICK)).unavailable)


@pytest.mark.parametrize(("source", "words"), [("nowhere", "does not exist"), (__file__, "numpy.save"), (3, "array")])
def test_a_wrong_source_names_the_cause(source, words):
    with pytest.raises(InputError, match=words):
        Method.from_maps(source)


@pytest.fixture
def folders(tmp_path):
    """Three pictures, and a map for each with its own sparseness."""
    maps = {name: GRID**power for power, name in enumerate(["a", "b.v2", "sub/c"], 1)}
    for seed, (name, values) in enumerate(maps.items()):
        for folder in ("images", "maps"):
            (tmp_path / folder / "sub").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(seed, (16, 16, 3))).save(tmp_path / "images" / f"{name}.png")
        np.save(tmp_path / "maps" / f"{name}.npy", values)
    return tmp_path, maps


def study_of(root, source, models=None, **settings):
    settings = {"methods": [Method.from_maps(source)], "preprocess": as_tensor, **QUICK, **settings}
    return compare(models or {"m": cnn()}, root / "images", out=root / "study", **settings)


def as_tensor(picture):
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def sparseness_of(*maps):
    return pytest.approx([only(run(methods=[Method.from_maps(one)], **QUICK)).sparseness for one in maps])


@pytest.mark.parametrize("form", ["folder", "npz", "mapping"])
def test_a_study_finds_each_images_map(folders, form):
    root, maps = folders
    np.savez(root / "maps.npz", **maps)
    source = {"folder": root / "maps", "npz": root / "maps.npz", "mapping": {f"{k}.png": v for k, v in maps.items()}}
    assert study_of(root, source[form]).to_frame().sparseness.tolist() == sparseness_of(*maps.values())


def test_each_model_can_have_its_own_maps(folders):
    root, maps = folders
    source = {"one": root / "maps", "two": {name: 1 - values for name, values in maps.items()}}
    study = study_of(root, source, {"one": cnn(), "two": cnn(1)})
    rows = study.to_frame()
    assert rows.sparseness.tolist() == sparseness_of(*maps.values(), *source["two"].values())
    assert not rows.notes.str.contains("every model").any()
    widget = StudyExplorer(study)
    assert gap(widget.explore("two", "a.png").wait().attributions["saved"], 1 - FINE) < 1e-6
    widget.close()


def test_a_missing_map_is_an_error_row_that_names_the_file_until_it_is_there(folders):
    root, maps = folders
    (root / "maps/b.v2.npy").unlink()
    errors = study_of(root, root / "maps").to_frame().error
    assert errors.notna().tolist() == [False, True, False]
    assert errors[1] == "there is no file b.v2.npy"
    np.save(root / "maps/b.v2.npy", maps["b.v2"])
    rows = study_of(root, root / "maps", retry_errors=True).to_frame()
    assert rows.sparseness.tolist() == sparseness_of(*maps.values())


def test_a_map_that_is_misfiled_is_pointed_out(folders):
    root, _ = folders
    (root / "maps/a.npy").rename(root / "maps/a.pt")
    (root / "maps/resnet50").mkdir()
    (root / "maps/b.v2.npy").rename(root / "maps/resnet50/b.v2.npy")
    study = study_of(root, root / "maps", {"ResNet-50": cnn()})
    errors = study.to_frame().error
    assert re.search(r"a\.pt is there.*numpy\.save", errors[0])
    assert re.search("'resnet50' has a map.*under 'ResNet-50'", errors[1])
    with pytest.warns(UserWarning, match=r"saved has no map of 2 images on ResNet-50.*a\.npy"):
        study.save(root / "t.tex", style="paper")


def test_a_study_sees_that_any_one_map_has_changed(folders):
    root, maps = folders
    study_of(root, root / "maps")
    study_of(root, maps)
    np.save(root / "maps/sub/c.npy", GRID)
    with pytest.raises(InputError, match="the method saved has changed"):
        study_of(root, root / "maps")
    assert study_of(root, root / "maps", recompute=["saved"]).to_frame().sparseness.tolist()[2:] == sparseness_of(GRID)


def test_a_function_may_name_the_layer_and_return_a_coarse_array():
    def cam(model, inputs, targets, layer):
        seen = []
        with layer.register_forward_hook(lambda _, __, output: seen.append(output)):
            logits = model(inputs)
        (gradients,) = torch.autograd.grad(logits.gather(1, targets[:, None]).sum(), seen)
        return (gradients.mean((2, 3), keepdim=True) * seen[0]).sum(1).relu().detach().cpu().numpy()

    def with_default(model, inputs, targets, layer="its own"):
        assert layer == "its own"
        return inputs

    for layer in (None, "features.2"):
        result = run(methods=["grad_cam", Method(cam, kind="relevance"), Method(with_default)], layer=layer, **QUICK)
        assert gap(result.attributions["cam"], result.attributions["grad_cam"]) < 1e-5
        assert "with_default" in result.attributions


@pytest.mark.parametrize("name", ["XGradCAM", "EigenCAM", "AblationCAM", "ScoreCAM"])
def test_a_class_of_pytorch_grad_cam_gives_its_own_map(name):
    peer, model = getattr(pytest.importorskip("pytorch_grad_cam"), name), cnn()
    result = run(methods=[Method.from_grad_cam(peer)], metrics="sensitivity", n_samples=2)
    wanted = peer(model, [model.features])(image()[None], None)
    assert gap(*result.attributions.values(), torch.from_numpy(wanted)) < 1e-3
    assert has_note(result, "scaled to a fixed range")
    assert not has_note(result, "never ran the model")


def test_pytorch_grad_cam_is_told_how_a_vit_lays_out_its_tokens():
    peer, vit = pytest.importorskip("pytorch_grad_cam").GradCAM, pytest.importorskip("timm.models").VisionTransformer
    model = seeded(lambda: vit(img_size=32, patch_size=8, embed_dim=16, depth=2, num_heads=2, num_classes=3))
    result = run(
        model, image(shape=(3, 32, 32)), methods=["layer_cam", "grad_cam", Method.from_grad_cam(peer)], **QUICK
    )
    ours = result.attributions["grad_cam"] - result.attributions["grad_cam"].min()
    assert gap(result.attributions["pytorch_grad_cam"], ours / ours.max()) < 1e-3


def test_the_recipe_for_zennit_gives_lrp():
    """With no biases, LRP conserves the logit."""
    pytest.importorskip("zennit")
    page = (Path(__file__).parents[1] / "docs/guides/your-own-method.md").read_text(encoding="utf-8")
    recipe = {"Method": Method}
    exec(next(block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "zennit" in block), recipe)
    layers = [nn.Conv2d, 3, 4, 3], [nn.Conv2d, 4, 4, 3], [nn.Linear, 4 * 12 * 12, 3]
    first, second, head = seeded(lambda: nn.Sequential(*(kind(*sizes, bias=False) for kind, *sizes in layers)))
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), head)
    result = run(model, methods=[recipe["LRP"], "input_x_gradient"], metrics="sensitivity")
    logit = float(model(image()[None])[0, result.target].detach())
    assert float(result.attributions["LRP"].sum()) == pytest.approx(logit, rel=1e-2)
    assert gap(result.attributions["LRP"], result.attributions["input_x_gradient"]) > 0.1
    assert result.scores["LRP"].sensitivity > 0
    assert "LRP" in run(methods=[recipe["LRP"]], **QUICK).attributions  # with a batch norm


OUTSIDE = cnn(3)
MISTAKES = ("same map for a very different input", "never ran the model", "scaled to a fixed range")


def constant(model, inputs, targets):
    model(inputs)
    return 3 * FINE.expand(len(inputs), -1, -1, -1)


def of_another_model(model, inputs, targets):
    return own_gradient(OUTSIDE, inputs.cpu(), targets.cpu())


def scaled(model, inputs, targets):
    sizes = own_gradient(model, inputs, targets).abs()
    return sizes / (sizes.amax((1, 2, 3), keepdim=True) + 1e-8)


def in_bytes(model, inputs, targets):
    return 255 * scaled(model, inputs, targets)


def scaled_then_upsampled(model, inputs, targets):
    coarse = F.avg_pool2d(own_gradient(model, inputs, targets).abs().sum(1, keepdim=True), 2)[..., 2:6, 2:6] ** 4
    coarse = F.pad(coarse / coarse.amax((2, 3), keepdim=True), (2, 2, 2, 2))
    return F.interpolate(coarse, scale_factor=2, mode="bilinear")


def nearly_one_by_chance(model, inputs, targets):
    peak = own_gradient(cnn(), image()[None], targets[:1].cpu()).abs().max()
    return own_gradient(model, inputs, targets) * (0.8 / float(peak))


def of_a_part(model, inputs, targets):
    return model.features(inputs).sum(1)


def peaks_at_one_by_chance(model, inputs, targets):
    model(inputs)
    return inputs / image().abs().max()


@pytest.mark.parametrize(
    ("fn", "mistake"),
    [
        *zip((constant, of_another_model, scaled), MISTAKES, strict=True),
        *((fn, MISTAKES[2]) for fn in (in_bytes, scaled_then_upsampled)),
        *((fn, None) for fn in (own_gradient, of_a_part, peaks_at_one_by_chance, nearly_one_by_chance)),
    ],
)
def test_a_flattering_mistake_gets_its_note_and_no_other(fn, mistake):
    result = run(methods=[Method(fn, kind="relevance")], metrics="sensitivity")
    assert only(result).sensitivity is not None
    assert [words for words in MISTAKES if has_note(result, words)] == [mistake] * bool(mistake)
