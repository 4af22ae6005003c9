"""A stored cell is replaced only by its successor, and what a run does not reach stays."""

import itertools
import shutil
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.study_support import cheap, killed_at, paint, powered, refused, square_mask, watched
from tests.support import cnn, own_gradient
from xai_widgets import Method, Metric, Study


def test_a_recompute_with_a_bug_changes_nothing(photos, out):
    cheap(photos, out, methods=[powered(1)])
    with refused(out, "mine failed on each image.*division by zero"):
        cheap(photos, out, methods=[Method(lambda model, x, targets: 1 / 0, name="mine")], recompute="mine")
    with watched() as cells:
        cheap(photos, out, methods=[powered(1)])
    assert not cells


def test_a_recompute_of_a_metric_with_a_bug_changes_nothing(photos, out):
    cheap(photos, out, metrics=[Metric(lambda attribution: attribution.max(), name="peak")])
    with refused(out, "peak failed on each image"):
        cheap(photos, out, metrics=[Metric(lambda attribution: 1 / 0, name="peak")], recompute="peak")


def test_what_a_recompute_does_not_reach_stays_and_counts_in_no_mean(photos, out, tmp_path):
    models = {"a": cnn(), "b": cnn(seed=1)}
    before = cheap(photos, out, models, methods=[powered(1)], truth=[0, 1, 2]).to_frame()
    wanted = cheap(photos, tmp_path / "fresh", models, methods=[powered(3)]).to_frame().sparseness
    (photos / "2.png").rename(tmp_path / "2.png")

    study = cheap(photos, out, {"a": models["a"]}, methods=[powered(3)], recompute="mine")
    after, summary = study.to_frame(), study.summary()
    assert after.sparseness[:2].tolist() == wanted[:2].tolist() != before.sparseness[:2].tolist()
    assert after.sparseness[2:].tolist() == before.sparseness[2:].tolist()
    assert after.truth.tolist() == [0, 1, 2] * 2
    assert summary.table.sparseness_images.tolist() == [2, 0]
    assert summary.table.sparseness[0] == pytest.approx(wanted[:2].mean())
    assert summary.status.startswith("Unfinished")

    (tmp_path / "2.png").rename(photos / "2.png")
    with watched() as cells:
        study = cheap(photos, out, models, methods=[powered(3)])
    assert len(cells) == 4
    assert study.to_frame().sparseness.tolist() == wanted.tolist()
    assert "Unfinished" not in study.summary().status


def test_a_recompute_of_the_same_code_outdates_nothing(photos, out):
    before = cheap(photos, out, {"a": cnn(), "b": cnn(seed=1)}).to_frame()
    with watched() as cells:
        study = cheap(photos, out, recompute="gradient")
    assert len(cells) == 3
    pd.testing.assert_frame_equal(study.to_frame(), before)
    assert study.summary().table.sparseness_images.tolist() == [3, 3]


def test_a_recompute_under_another_setting_outdates_what_it_does_not_reach(photos, out):
    cheap(photos, out, metrics=["sparseness", "infidelity"])
    study = cheap(photos, out, noise_std=0.2, recompute="infidelity", metrics=["infidelity"], limit=1)
    assert study.to_frame().explained.count() == 3
    assert study.summary().table[["sparseness_images", "explained_images"]].iloc[0].tolist() == [3, 1]


def test_an_error_replaces_a_number_only_under_overwrite(photos, out):
    def peak(attribution, input):
        if float(input.sum()) == unlucky:
            raise ValueError("not this one")
        return 2.0

    cheap(photos, out, metrics=["sparseness", Metric(lambda input: input.sum(), name="peak")])
    unlucky = Study.open(out).to_frame().peak[1]
    again = {"metrics": [Metric(peak)], "recompute": "peak"}
    with pytest.warns(UserWarning, match=r"1\.png \(ValueError: not this one\)"):
        assert cheap(photos, out, **again).to_frame().peak.tolist() == [2, unlucky, 2]
    rows = cheap(photos, out, **again, overwrite=True).to_frame()
    assert rows.peak.isna().tolist() == rows.peak_error.notna().tolist() == [False, True, False]


def test_a_killed_recompute_loses_nothing(photos, out, tmp_path):
    before = cheap(photos, out, methods=[powered(1)]).to_frame().sparseness
    wanted = cheap(photos, tmp_path / "fresh", methods=[powered(3)]).to_frame().sparseness
    for step in itertools.count():
        copy = shutil.copytree(out, tmp_path / f"copy {step}")
        if not killed_at(step, lambda copy=copy: cheap(photos, copy, methods=[powered(3)], recompute="mine")):
            break
        found = Study.open(copy).to_frame().sparseness
        assert ((found == before) | (found == wanted)).all()
    assert step >= 2


def test_true_classes_outlast_an_edit_and_a_retry(photos, out):
    (photos / "1.png").write_bytes(b"half a download")
    cheap(photos, out, truth=[0, 1, 2])
    paint(photos, {"0.png": 7, "1.png": 8})
    assert cheap(photos, out).to_frame().truth.tolist() == [0, 1, 2]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_mask_for_a_new_image_keeps_the_others(photos, out, tmp_path, as_file):
    mask = square_mask(tmp_path / "mask.png", 8) if as_file else np.pad(np.ones((8, 8), bool), (0, 8))
    cheap(photos, out, masks=[mask] * 3, metrics=["localisation"])
    paint(photos, {"new.png": 9})
    masks = {"new.png": square_mask(tmp_path / "small.png", 4), "0.png": tmp_path / "away.png", "1.png": None}
    assert cheap(photos, out, masks=masks).to_frame().mask_area.tolist() == [0.25, 0.25, 0.25, 1 / 16]


def test_a_new_mask_does_not_erase_a_metric_that_is_left_out(photos, out, tmp_path):
    area = Metric(lambda mask: mask.sum(), name="area")
    cheap(photos, out, mask=square_mask(tmp_path / "8.png", 8), metrics=["localisation", area])
    study = cheap(photos, out, mask=square_mask(tmp_path / "4.png", 4))
    assert study.to_frame().area.tolist() == [64] * 3
    assert study.summary().table.area_images[0] == 0
    assert cheap(photos, out, metrics=[area]).to_frame().area.tolist() == [16] * 3


def test_a_renamed_picture_keeps_its_rows_until_it_has_every_score_again(photos, out):
    cheap(photos, out, targets=[0, 0, 0], metrics=["sparseness", Metric(lambda input: input.sum(), name="total")])
    (photos / "2.png").rename(photos / "3.png")
    rows = cheap(photos, out, targets=[0, 0, 1]).to_frame()
    assert rows.total.notna().tolist() == [True, True, True, False]


def test_a_copy_is_scored_on_its_own_saved_map(photos, out):
    maps = {name: np.ones((16, 16)) for name in "012"} | {"copy": np.pad([[1.0]], (0, 15))}
    methods = ["gradient", Method.from_maps(maps, name="saved")]
    cheap(photos, out, methods=methods)
    shutil.copy(photos / "0.png", photos / "copy.png")
    with watched() as cells:
        rows = cheap(photos, out, methods=methods).to_frame().query("method == 'saved'")
        cheap(photos, out, methods=methods)
    assert cells == [("copy.png", "saved", "sparseness")]
    assert rows.sparseness.tolist() == pytest.approx([0, 0, 0, 255 / 256], abs=1e-5)  # Gini indices


def test_an_archive_of_maps_is_indexed_once_and_again_when_it_changes(photos, out, tmp_path):
    np.savez(file := tmp_path / "maps.npz", **{name: np.ones((16, 16)) for name in "012"})
    methods = [Method.from_maps(file, name="saved")]
    with mock.patch("zipfile.ZipFile", wraps=zipfile.ZipFile) as opening:
        cheap(photos, out, methods=methods)
    assert opening.call_count == 1
    np.savez_compressed(file, **{name: np.pad([[1.0]], (0, 15)) for name in "012"})
    rows = cheap(photos, out, methods=methods, recompute="saved").to_frame()
    assert rows.sparseness.tolist() == pytest.approx([255 / 256] * 3)


def test_a_method_that_is_mended_by_a_retry_leaves_no_note_behind(photos, out):
    class Flaky:
        is_broken = True

        def __call__(self, model, x, targets):
            return 1 / 0 if Flaky.is_broken else own_gradient(model, x, targets)

    methods = ["gradient", Method(Flaky(), name="mine", kind="gradient")]
    assert cheap(photos, out, methods=methods).to_frame().notes.str.contains("mine is unavailable").all()
    Flaky.is_broken = False
    assert not cheap(photos, out, methods=methods, retry_errors=True).to_frame().notes.str.contains("mine").any()
