"""Segmenters and detectors in studies, in `recommend`, in the analyses and on the command line."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.dense_models import blobs, detector, reshaped, unet
from tests.study_support import assert_cells_kept, refused
from tests.support import DEVICE, Wired, own_gradient, pixels, run
from xai_widgets import (
    Box,
    InputError,
    Method,
    Result,
    Study,
    StudyExplorer,
    compare,
    inspect_draws,
    inspect_removal,
    recommend,
    sweep,
)
from xai_widgets.cli import main

IMAGES = {"empty": torch.zeros(3, 24, 24)} | {f"i{seed}": blobs(seed) for seed in (1, 2, 3)}
QUICK = {"methods": ["gradient"], "metrics": ["removal"], "removal_samples": 2, "progress": False, "device": DEVICE}


def segmenter():
    """It finds only background in an empty image."""
    return Wired(lambda net, x: net(x) * x.abs().amax((1, 2, 3), keepdim=True).sign(), unet())


def study(model, out, images=IMAGES, **settings):
    return compare({"m": model}, images, out=out, **QUICK | settings)


def assert_rows_are_those_of_evaluate(found, model, target_of):
    for row in found.to_frame().dropna(subset="removal_gain").itertuples():
        alone = run(model, IMAGES[row.image], **QUICK | {"methods": [row.method]}, seed=row.seed, target=target_of(row))
        explained = next(one for one in alone.predictions if one.index == alone.target)
        assert (row.target, row.confidence) == (explained.class_index, pytest.approx(explained.probability))
        assert row.removal_gain == pytest.approx(alone.scores[row.method].removal_gain, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "reason", "caption"),
    [(segmenter(), "nothing but background", "the largest class"), (detector(), "finds nothing", "the top detection")],
)
def test_an_image_with_nothing_in_it_is_a_row_with_that_reason(tmp_path, model, reason, caption):
    assert reason in study(model, tmp_path, {"empty": IMAGES["empty"]}).to_frame().error.item()
    before = study(model, tmp_path).to_frame()
    assert before.error.notna().tolist() == [True, False, False, False]
    grown = study(model, tmp_path, methods=["gradient", "grad_cam"])
    assert_cells_kept(before, grown.to_frame())
    assert_rows_are_those_of_evaluate(grown, model, lambda row: None)
    assert caption in grown.save(tmp_path / "table.tex", style="paper").read_text()


def test_integers_in_targets_are_classes(tmp_path):
    model = reshaped(lambda labels, **_: {"labels": labels + 20})
    found = study(model, tmp_path, targets=[20, 22, 22, 5])
    rows = found.to_frame()
    assert rows.target.tolist() == [20, 22, 22, 5]
    assert "finds no 'class 5'" in rows.error.iloc[-1]
    assert rows.removal_gain.count() == 2
    assert_rows_are_those_of_evaluate(found, model, lambda row: f"class {row.target}")


@pytest.mark.parametrize("settings", [{"target": 4}, {"targets": [2] * 4}])
def test_a_row_grows_and_reopens_on_its_own_detection(tmp_path, settings):
    model = detector()
    study(model, tmp_path, **settings)
    grown = study(model, tmp_path, methods=["gradient", "input_x_gradient"], **settings)
    assert_rows_are_those_of_evaluate(grown, model, lambda row: settings.get("target", "class 2"))
    wanted = run(model, IMAGES["i1"], **QUICK, target=settings.get("target", "class 2"))
    opened = Study.open(tmp_path, models={"m": model}, images=IMAGES)
    (case,) = opened.select(image="i1").cases([("m", "i1")])
    assert case.record.region.equal(wanted.region)
    widget = StudyExplorer(opened)
    try:
        assert widget.explore("m", "i1").wait().region.equal(wanted.region)
    finally:
        widget.close()


@pytest.mark.parametrize("build", [segmenter, detector])
def test_a_model_that_has_changed_is_refused_though_its_weights_are_the_same(tmp_path, build):
    def scaled(factor):
        return Wired(lambda net, x: net(factor * x), build())

    own = Method(own_gradient, kind="gradient")
    before = study(scaled(1), tmp_path, methods=[own]).to_frame()
    assert_cells_kept(before, study(scaled(1), tmp_path, methods=[own]).to_frame())
    with refused(tmp_path, "other outputs"):
        study(scaled(0.8), tmp_path, methods=[own])


def test_a_study_takes_no_region(tmp_path):
    with pytest.raises(InputError, match="takes no region"):
        study(unet(), tmp_path, region=Box(0, 0, 4, 4))


@pytest.mark.parametrize("model", [segmenter(), detector()])
def test_recommend_passes_over_images_with_nothing_in_them(model):
    choice = recommend(model, IMAGES, methods=["gradient", "grad_cam"], progress=False, device=DEVICE)
    assert choice.images >= 2
    assert re.search(r"1 image could not be used \(The \w+ finds nothing", choice.text)


@pytest.mark.parametrize(("model", "settings"), [(unet(), {"region": Box(2, 2, 12, 12)}), (detector(), {"target": 2})])
def test_the_analyses_explain_what_evaluate_does(model, settings):
    settings = settings | {"methods": ["gradient"], "n_samples": 3, "removal_samples": 2, "device": DEVICE}
    wanted = run(model, IMAGES["i1"], **settings)
    for analyse in (inspect_draws, inspect_removal, sweep):
        found = analyse(model, IMAGES["i1"], **settings)
        assert found.result.region.equal(wanted.region)
        assert found.result.attributions["gradient"].equal(wanted.attributions["gradient"])
        assert len(found.to_frame())


def test_the_command_line_takes_a_region_and_a_detection(tmp_path):
    Image.fromarray(pixels(shape=(24, 24, 3))).save(picture := tmp_path / "a.png")
    common = ["explain", str(picture), "--preprocess", "imagenet", "--methods", "gradient", "--metrics", "sparseness"]
    common += ["--out", str(out := tmp_path / "a.json")]
    assert main([*common, "--model", "tests.dense_models:unet", "--region", "2,4,10,8"]) == 0
    assert np.array_equal(Result.open(out).region, np.pad(np.ones((4, 8), bool), [(4, 16), (2, 14)]))
    assert main([*common, "--model", "tests.dense_models:detector", "--target", "1"]) == 0
    assert Result.open(out).region.equal(run(detector(), picture, preprocess="imagenet", **QUICK, target=1).region)
    assert main([*common, "--model", "tests.dense_models:detector", "--target", "99"]) == 2
