"""One function of one picture gets the same scores, whether its input runs to 1 or to 255."""

import pytest
import torch

from tests.study_support import refused, tiny
from tests.support import Wired, cnn, image, pixels, run
from xai_widgets import InputError, Study, StudyExplorer, sweep

PICTURE = pixels()
BYTES = torch.from_numpy(PICTURE).permute(2, 0, 1).float()
QUICK = {"methods": "gradient", "metrics": ["infidelity", "sensitivity"]}


def dividing():
    return Wired(lambda net, x: net(x / 255))


def as_floats(array):
    return torch.from_numpy(array).permute(2, 0, 1).float()


def scales(result):
    return result.settings.noise_std, result.settings.radius


@pytest.mark.parametrize(
    ("img", "preprocess"), [(PICTURE, None), (PICTURE, "0..255"), (PICTURE, as_floats), (BYTES, None)]
)
def test_the_defaults_follow_an_input_in_0_to_255(img, preprocess):
    got, wanted = run(dividing(), img, preprocess=preprocess, **QUICK), run(cnn(), BYTES / 255, **QUICK)
    assert (scales(got), scales(wanted)) == ((7.65, 5.1), (0.03, 0.02))
    for key in ("infidelity", "explained", "sensitivity"):
        assert got.scores["gradient"].cell(key).value == pytest.approx(wanted.scores["gradient"].cell(key).value, 1e-2)


def test_they_follow_with_a_mean_taken_off_and_on_a_dark_tensor():
    assert scales(run(cnn(), PICTURE, preprocess=lambda array: as_floats(array) - 117, **QUICK)) == (7.65, 5.1)
    assert scales(run(dividing(), BYTES / 20, **QUICK)) == (7.65, 5.1)


def test_other_inputs_and_given_values_stay():
    for x in (image(), 3 * image(), BYTES / 100, BYTES * 16):
        assert scales(run(cnn(), x, **QUICK)) == (0.03, 0.02)
    assert scales(run(dividing(), PICTURE, noise_std=0.03, **QUICK)) == (0.03, 5.1)


def test_a_sweep_follows_them():
    frame = sweep(dividing(), PICTURE, n_samples=2, **QUICK).to_frame()
    assert sorted(set(frame.query("setting == 'noise_std'").at_value)) == [0.765, 2.55, 7.65, 25.5, 76.5]


def test_each_model_of_a_study_has_its_own(tmp_path):
    models, images, out = {"unit": cnn(), "bytes": dividing()}, {"a": PICTURE, "b": pixels(1)}, tmp_path / "out"
    settings = QUICK | {"preprocess": {"unit": "0..1"}}
    tiny(images, out, {"unit": models["unit"]}, limit=1, **settings)
    tiny(images, out, dict(reversed(models.items())), limit=1, **settings)
    with refused(out, "noise_std was 7.65 and is now 0.03"):
        tiny(images, out, models, noise_std=0.03, **settings)
    study = tiny(images, out, models, **settings)
    rows = study.to_frame().set_index(["model", "image"])
    for key in ("infidelity", "sensitivity"):
        assert rows[key]["bytes"].tolist() == pytest.approx(rows[key]["unit"].tolist(), rel=1e-2)
    for suffix, style in (("md", {}), ("tex", {"style": "paper"})):
        assert "7.65" in study.save(tmp_path / f"a.{suffix}", **style).read_text()
    explorer = StudyExplorer(Study.open(out), models=models, images=images).explore("bytes", "a")
    assert scales(explorer.wait()) == (7.65, 5.1)
    explorer.close()


def test_a_resize_that_overshoots_is_still_in_0_to_255():
    assert scales(run(cnn(), BYTES * 1.3 - 30, **QUICK)) == (7.65, 5.1)


@pytest.mark.parametrize("x", [BYTES / 5, BYTES / 20, BYTES - 115])
def test_values_that_do_not_show_their_units_are_refused_where_those_matter(x):
    with pytest.raises(InputError, match=r"noise_std=7\.65, radius=5\.1"):
        run(cnn(), x, **QUICK)
    assert scales(run(cnn(), x, noise_std=7, radius=5, **QUICK)) == (7, 5)
    assert scales(run(dividing(), x, **QUICK)) == (7.65, 5.1)
    assert run(cnn(), x, methods="gradient", metrics="sparseness").finished


def test_a_dark_first_image_does_not_settle_a_studys_units(tmp_path):
    images = {"a": BYTES / 5, "b": BYTES}
    first, second = (
        tiny(dict(order(images.items())), tmp_path / order.__name__, preprocess=None, **QUICK).to_frame().sensitivity
        for order in (list, reversed)
    )
    assert first.tolist() == pytest.approx(second.tolist(), rel=1e-3)
