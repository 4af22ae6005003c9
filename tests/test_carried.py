"""Preprocessing and names that come with a model, and transforms as people write them."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.support import Wired, cnn, has_note, pixels, run
from xai_widgets import Box, InputError

QUICK = {"methods": "gradient", "n_samples": 1, "metrics": "sparseness"}
BANDS = pixels(shape=(20, 24, 4))
PICTURE = np.ascontiguousarray(BANDS[..., :3])


def unit(picture):
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def test_a_models_own_transform_and_names_are_used():
    model = cnn(classes=2)
    model.transforms, model.class_to_idx = (lambda picture: 3 * unit(picture)), {"nut": 1, "bolt": 0}
    result = run(model, PICTURE, target="nut", **QUICK)
    torch.testing.assert_close(result.input, 3 * unit(PICTURE))
    assert result.target == 1
    torch.testing.assert_close(run(model, PICTURE, preprocess=unit, **QUICK).input, unit(PICTURE))


def test_a_transform_that_the_model_applies_itself_is_not_applied_twice():
    model = Wired(lambda net, x: net(net.transform(x)))
    model.net.transform = lambda x: 3 * (x if isinstance(x, torch.Tensor) else unit(x))
    with pytest.raises(InputError, match="does not say how"):
        run(model, PICTURE, **QUICK)


def test_a_models_training_transform_is_not_used():
    model = cnn()
    model.transform = lambda picture: unit(picture) + torch.rand(())
    with pytest.raises(InputError, match=r"transform is random.*does not say how"):
        run(model, PICTURE, **QUICK)


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda array: torch.from_numpy(array).permute(2, 0, 1) / 255,
        lambda *, image: {"image": image.astype(np.float32) / 255},
        lambda picture: unit(picture) if random.random() < 1 else None,
    ],
    ids=["takes an array", "takes a keyword", "draws, and is fixed"],
)
def test_a_transform_gets_the_form_that_it_takes(preprocess):
    state = random.getstate()
    torch.testing.assert_close(run(img=PICTURE, preprocess=preprocess, **QUICK).input, unit(PICTURE))
    assert random.getstate() == state


def test_a_function_of_a_tensor_gets_the_range_that_it_is_written_for():
    for preprocess in (lambda x: (x.float() - 0.5) / 0.5, lambda x: x.float() / 127.5 - 1):
        torch.testing.assert_close(run(img=PICTURE, preprocess=preprocess, **QUICK).input, 2 * unit(PICTURE) - 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_transform_with_its_own_generator_is_found_random(seed):
    coin = random.Random(seed)
    with pytest.raises(InputError, match="random"):
        run(img=PICTURE, preprocess=lambda picture: unit(picture).flip(2) if coin.random() < 0.5 else unit(picture))


def test_a_fourth_band_reaches_the_transform():
    result = run(cnn(channels=4), Image.fromarray(BANDS), preprocess=unit, mask=Box(0, 0, 12, 20), methods="gradient")
    torch.testing.assert_close(result.input, unit(BANDS))
    assert not has_note(result, "over white")
    assert result.scores["gradient"].mass_in_mask is not None
    infrared = run(img=BANDS, preprocess=lambda picture: unit(picture)[[3, 0, 1]], **QUICK)
    torch.testing.assert_close(infrared.input, unit(BANDS)[[3, 0, 1]])


def test_a_sixteen_bit_tiff_in_which_zero_is_white(tmp_path):
    tifffile, grey = pytest.importorskip("tifffile"), PICTURE[..., 0]
    tifffile.imwrite(tmp_path / "scan.tif", grey.astype(np.uint16) * 257, photometric="miniswhite")
    result = run(cnn(channels=1), tmp_path / "scan.tif", preprocess="0..1", **QUICK)
    torch.testing.assert_close(result.input, 1 - torch.from_numpy(grey)[None] / 255)


def build():
    """A head of two layers, and an auxiliary one that runs only in training."""
    model = cnn()
    model.head = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4))
    outer = Wired(lambda net, x: net(x), model)
    outer.aux = nn.Linear(8, 4)
    return outer


def test_a_checkpoint_may_lack_a_part_only_if_that_never_runs(tmp_path):
    model, spec = build(), f"tests.test_carried:build@{tmp_path / 'a.pt'}"
    state = {key: value for key, value in model.state_dict().items() if not key.startswith("aux")}
    torch.save({"state_dict": state, "state_dict_ema": state}, tmp_path / "a.pt")
    result = run(spec, **QUICK)
    assert result.predictions[0].probability == pytest.approx(run(model, **QUICK).predictions[0].probability)
    assert has_note(result, "state_dict_ema")
    torch.save(cnn()[:-1].state_dict(), tmp_path / "b.pt")
    with pytest.raises(InputError, match="no weights for head"):
        run(f"tests.support:cnn@{tmp_path / 'b.pt'}")


def saved_under(path, **models):
    torch.save({"state_dict": nn.ModuleDict(models).state_dict()}, path)
    return f"tests.support:cnn@{path}"


@pytest.mark.parametrize("other", [{"ema": cnn(2)}, {"a_swa": cnn(2)}, {"best": cnn(1)}])
def test_a_flat_checkpoint_gives_the_model_and_not_its_average(tmp_path, other):
    result = run(saved_under(tmp_path / "a.pt", model=cnn(1), **other), **QUICK)
    assert result.predictions == run(cnn(1), **QUICK).predictions
    assert has_note(result, "averaged weights") == ("best" not in other)


def test_a_checkpoint_of_two_models_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"student\.\* and teacher"):
        run(saved_under(tmp_path / "a.pt", student=cnn(1), teacher=cnn(2)))


def test_a_headless_tag_gets_its_checkpoints_head(tmp_path):
    model = pytest.importorskip("timm").create_model(tag := "convnextv2_atto.fcmae", num_classes=3).eval()
    torch.save(model.state_dict(), tmp_path / "a.pt")
    x = torch.ones(3, 32, 32)
    top = run(f"timm:{tag}@{tmp_path / 'a.pt'}", x, **QUICK).predictions[0]
    assert top.probability == pytest.approx(model(x[None]).softmax(1).max().item())


def test_properties_that_raise_are_no_evidence():
    def detached(_):
        raise RuntimeError("not attached to a Trainer")

    lightning = type(
        "Lit", (nn.Sequential,), dict.fromkeys(("transform", "classes", "num_classes"), property(detached))
    )
    with pytest.raises(InputError, match="does not say how"):
        run(lightning(cnn()), PICTURE, **QUICK)
    torch.testing.assert_close(run(lightning(cnn()), PICTURE, preprocess="0..1", **QUICK).input, unit(PICTURE))


@pytest.mark.parametrize(
    ("inside", "white"),
    [(lambda x: (x - 0.45) / 0.22, 1), (lambda x: 2 * x - 1, 1), (lambda x: x / 255, 255), (lambda x: x - 117, 255)],
)
def test_a_model_that_normalises_gets_plain_pixels(inside, white):
    result = run(Wired(lambda m, x: m(inside(x))), PICTURE, **QUICK)
    torch.testing.assert_close(result.input, white * unit(PICTURE))
    assert has_note(result, "normalises its input itself")


@pytest.mark.parametrize(
    "inside", [lambda x: 0.458 * x - 0.03, lambda x: x - x.mean(), lambda x: 1.1 * (x - 0.5), lambda x: 3 * x]
)
def test_other_arithmetic_on_the_input_is_no_normalisation(inside):
    with pytest.raises(InputError, match="does not say how"):
        run(Wired(lambda m, x: m(inside(x))), PICTURE, **QUICK)


def test_a_wrapper_that_normalises_keeps_the_inner_models_size():
    inner = pytest.importorskip("timm").create_model("test_resnet").eval()
    plain = run(inner, PICTURE, **QUICK).input
    torch.testing.assert_close(2 * run(Wired(lambda m, x: m(2 * x - 1), inner), PICTURE, **QUICK).input - 1, plain)


def test_the_steps_of_a_carried_transform_put_no_model_in_train_mode():
    transforms = pytest.importorskip("torchvision.transforms")
    model = cnn().eval()
    model.transform = transforms.Compose([transforms.Resize(16), transforms.ToTensor()])
    assert not has_note(run(model, PICTURE, **QUICK), "train mode")


def test_a_library_spec_is_not_said_to_be_in_train_mode(tmp_path):
    torch.save(pytest.importorskip("timm").create_model("test_resnet").state_dict(), tmp_path / "w.pt")
    assert not has_note(run(f"timm:test_resnet@{tmp_path / 'w.pt'}", PICTURE, **QUICK), "train mode")
