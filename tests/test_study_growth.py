"""A finished study takes more methods and metrics, and gives some up, without touching its other cells."""

import itertools
import shutil

import pandas as pd
import pytest

from tests.study_support import (
    album,
    assert_cells_kept,
    assert_pandas_reads_whole_rows,
    cheap,
    killed_at,
    refused,
    tiny,
    watched,
)
from tests.support import cnn, image, own_gradient
from xai_widgets import Method, Metric, Study
from xai_widgets.cli import main

NAMES = ["0.png", "1.png", "2.png"]
FIRST = {"methods": ["gradient", "grad_cam"], "metrics": ["infidelity", "removal"]}
VALUES = ["explained", "infidelity", "removal_gain", "removal_gain_low", "removal_controls", "controls"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    tiny(album(folder / "photos"), folder / "out", **FIRST)
    return folder


@pytest.fixture
def photos(finished):
    return finished / "photos"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished / "out", tmp_path / "out")


def tallest(attribution):
    return attribution.abs().max()


def scaled(factor):
    return Method(lambda *given: factor * own_gradient(*given), name="mine", kind="gradient")


def assert_as_fresh(study, fresh, columns):
    got, wanted = (one.to_frame()[["image", "method", *columns]] for one in (study, fresh))
    pd.testing.assert_frame_equal(got, wanted, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("methods", "metrics"),
    [
        (["guided_backprop"], []),
        ([], ["sensitivity"]),
        (["guided_backprop"], ["sparseness", Metric(tallest, better="lower")]),
    ],
)
def test_only_the_missing_cells_are_computed(photos, out, tmp_path, methods, metrics):
    before = Study.open(out).to_frame()
    both = {"methods": FIRST["methods"] + methods, "metrics": FIRST["metrics"] + metrics}
    with watched() as cells:
        grown = tiny(photos, out, **both)
        tiny(photos, out, **both)
    added = [getattr(metric, "name", metric) for metric in metrics]
    every = set(itertools.product(NAMES, both["methods"], FIRST["metrics"] + added))
    assert sorted(cells) == sorted(every - set(itertools.product(NAMES, *FIRST.values())))
    assert_cells_kept(before, grown.to_frame())
    assert_pandas_reads_whole_rows(grown, out)
    fresh = tiny(photos, tmp_path / "fresh", **both)
    assert_as_fresh(grown, fresh, VALUES + added)
    ranks = ["mean_rank", "removal_mean_rank"]
    assert grown.summary().table[ranks].equals(fresh.summary().table[ranks])
    assert "3 of 3" in grown.summary().status


def test_a_call_that_names_only_the_new_keeps_the_rest(photos, out):
    grown = tiny(photos, out, methods=["gbp"], metrics=["sparseness"])
    assert grown.to_frame()[["explained", "removal_gain"]].count().tolist() == [9, 9]
    with watched() as cells:
        assert tiny(photos, out).to_frame().equals(grown.to_frame())
    assert cells == []


def test_a_winner_is_never_claimed_against_a_rival_that_it_has_not_met(photos, tmp_path):
    settings = {"metrics": ["infidelity"], "n_samples": 30}
    before = tiny(photos, tmp_path, methods=["ig", "grad_cam"], **settings).to_frame()
    assert before.best.any()
    rows = tiny(photos, tmp_path, methods=["gradient"], **settings).to_frame()
    leads = rows.explained == rows.groupby("image").explained.transform("max")
    assert not rows.best.any()
    assert rows.best[~leads].notna().all()
    assert rows.best[leads & (rows.method == "gradient")].isna().any()


def test_a_new_metrics_caution_reaches_the_rows(tmp_path):
    images = {"loud": 1000 * image()}
    before = cheap(images, tmp_path).to_frame().notes[0]
    after = cheap(images, tmp_path, metrics=["infidelity"]).to_frame().notes[0]
    assert (after.startswith(before), "is tiny" in before, after.count("is tiny")) == (True, False, 1)


def test_the_status_says_which_model_has_yet_to_grow(photos, tmp_path):
    cheap(photos, tmp_path, {"a": cnn(), "b": cnn(1)})
    status = cheap(photos, tmp_path, methods=["grad_cam"]).summary().status
    assert "Unfinished: 3 of 6" in status
    assert "3 pairs lack grad_cam" in status


def test_a_dropped_method_or_metric_leaves_the_rest_and_can_come_back(photos, out, capsys):
    before = Study.open(out).to_frame()
    assert main(["drop", str(out), "--methods", "gradcam", "--metrics", "removal"]) == 0
    assert "Grad-CAM" not in capsys.readouterr().out
    left = Study.open(out).to_frame()
    assert (set(left.method), [column for column in left if "removal" in column]) == ({"gradient"}, [])
    assert_cells_kept(left, before)
    assert_pandas_reads_whole_rows(Study.open(out), out)
    with refused(out, "leave the study no methods"):
        Study.open(out).drop(methods="gradient")
    with refused(out, "Did you mean 'infidelity'"):
        Study.open(out).drop(metrics="infidelty")
    assert tiny(photos, out, **FIRST).to_frame().removal_gain.tolist() == pytest.approx(before.removal_gain, abs=1e-6)


def test_an_edited_method_is_computed_again_only_when_asked(photos, out):
    before = tiny(photos, out, methods=[scaled(1)]).to_frame()
    with refused(out, r"recompute=\['mine'\]"):
        tiny(photos, out, methods=[scaled(-1)])
    with watched() as cells:
        after = tiny(photos, out, methods=[scaled(-1)], recompute=["mine"]).to_frame()
    assert {method for _, method, _ in cells} == {"mine"}
    assert_cells_kept(before[before.method != "mine"], after)
    assert (after.explained[after.method == "mine"] < before.explained[before.method == "mine"]).all()
    assert_pandas_reads_whole_rows(Study.open(out), out)


def test_an_edited_metric_is_computed_again_only_when_asked(photos, out):
    def times(factor):
        return [Metric(lambda attribution: factor * tallest(attribution), name="peak", better="lower")]

    before = tiny(photos, out, metrics=times(1)).to_frame()
    with refused(out, "metric peak has changed"):
        tiny(photos, out, metrics=times(2))
    after = tiny(photos, out, metrics=times(2), recompute="peak").to_frame()
    assert after.peak.tolist() == pytest.approx(2 * before.peak)
    assert_cells_kept(before.drop(columns="peak"), after)


def test_a_failing_metric_empties_only_its_own_cells_until_it_is_retried(photos, out, tmp_path):
    def fragile(attribution):
        return float((tmp_path / "value").read_text())

    before, metrics = Study.open(out).to_frame(), [Metric(fragile, better="higher")]
    grown = tiny(photos, out, metrics=metrics)
    assert_cells_kept(before, grown.to_frame())
    assert grown.to_frame().fragile_error.str.contains("FileNotFoundError").all()
    assert "lacks a number in 6 rows" in grown.summary().status
    (tmp_path / "value").write_text("2.5")
    with watched() as cells:
        rows = tiny(photos, out, metrics=metrics, retry_errors=True).to_frame()
    assert ({metric for *_, metric in cells}, set(rows.fragile), rows.fragile_error.count()) == ({"fragile"}, {2.5}, 0)


def test_a_failed_method_keeps_its_error_when_a_metric_is_dropped(photos, out):
    broken = Method(lambda model, inputs, targets: 1 / 0, name="broken", kind="relevance")
    rows = tiny(photos, out, methods=[broken]).drop(metrics="removal").to_frame()
    assert rows.groupby("method").error.count().to_dict() == {"broken": 3, "grad_cam": 0, "gradient": 0}


def test_a_kill_at_any_step_of_a_drop_spares_the_other_cells(finished, photos, tmp_path):
    before = Study.open(finished / "out").to_frame()
    for step in itertools.count():
        out = shutil.copytree(finished / "out", tmp_path / str(step))
        if not killed_at(step, lambda out=out: Study.open(out).drop(methods="grad_cam")):
            break
        assert_cells_kept(before[before.method == "gradient"], Study.open(out).to_frame())
        assert tiny(photos, out, **FIRST).to_frame().explained.count() == 6
    assert step >= 2
