import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support import NASTY, cnn, own_gradient
from tests.test_exports import assert_nothing_overlaps, compiled
from tests.test_study import fill, study
from xai_widgets import Method
from xai_widgets.study.summary import summarise


def summary_of(means, images=200, planned=None):
    generator, methods = np.random.default_rng(0), ["x", "y", "z"]
    rows = [
        (
            model,
            f"{image:04d}",
            method,
            mean + 0.05 * generator.standard_normal(),
            generator.random(),
            0.1,
            image % 4 > 0,
            None,
        )
        for model, own in means.items()
        for image in range(images)
        for method, mean in zip(methods, own, strict=True)
    ]
    frame = pd.DataFrame(
        rows, columns=["model", "image", "method", "explained", "sensitivity", "controls", "correct", "error"]
    )
    manifest = {
        "methods": {m: {"title": m.upper()} for m in methods},
        "models": {m: {"images": planned or images} for m in means},
    }
    return frame, summarise(frame, manifest)


def test_the_table_equals_plain_formulas():
    frame, summary = summary_of({"a": (0.5, 0.47, 0.12)}, planned=300)
    wide = frame.pivot(index="image", columns="method", values="explained")
    row = summary.table.set_index("method").loc["y"]
    interval = stats.bootstrap([wide.y], np.mean, method="percentile", rng=1).confidence_interval
    assert row.explained == pytest.approx(wide.y.mean())
    assert (row.explained_low, row.explained_high) == pytest.approx(interval, abs=0.001)
    assert row.sensitivity_low < frame[frame.method == "y"].sensitivity.mean() == pytest.approx(row.sensitivity)
    assert row.mean_rank == pytest.approx(1 + (wide.x > wide.y).mean())
    assert summary.table.beats_controls.iloc[2] == pytest.approx((wide.z >= 0.11).mean())
    assert summary.win_rates.set_index(["method", "opponent"]).win_rate["x", "y"] == pytest.approx(
        (wide.x > wide.y).mean()
    )
    wrong = summary.by_prediction.query("not correct and method == 'y'").iloc[0]
    assert (wrong.images, wrong.explained) == (50, pytest.approx(wide.y[::4].mean()))
    assert "200 of 300" in summary.status
    assert not any("infidelity" in column for column in summary.table)


@pytest.mark.parametrize(
    ("means", "images", "best", "agreement", "words"),
    [
        ({"a": (0.5, 0.3, 0.2), "b": (0.9, 0.3, 0.2)}, 50, "x", 1, "on all 2 models"),
        ({"a": (0.5, 0.3, 0.2), "b": (0.2, 0.3, 0.5)}, 50, None, -1, "No overall winner"),
        ({"a": (0.5, 0.5, 0.2)}, 50, None, None, "no method clearly leads"),
        ({"a": (0.09, 0.02, 0.01)}, 200, None, None, "no method clearly leads"),
        ({"a": (0.9, 0.3, 0.2)}, 2, None, None, "too few images"),
        ({"a": (0.9, 0.3, 0.2)}, 0, None, None, "no image"),
    ],
)
def test_the_verdict(means, images, best, agreement, words):
    summary = summary_of(means, images)[1]
    assert (summary.verdict.best, summary.agreement) == (best, agreement)
    assert words in summary.verdict.text


def test_reports_keep_text_and_do_not_overlap(tmp_path):
    methods = [
        "ig",
        "gradcam",
        Method(own_gradient, name=NASTY, kind="gradient"),
        Method(lambda *_: None, "broken", "gradient"),
    ]
    models = {NASTY: cnn(classes=2), "long name " * 9: cnn(1, classes=2)}
    done = study(fill(tmp_path / "photos", 6), tmp_path / "out", models, methods=methods, targets="folders")
    for width in (3.3, 7):
        assert_nothing_overlaps(done.figure(width=width))
    html = done.save(tmp_path / "a.html").read_text()
    assert "&lt;/script&gt; $x_{ 50% &amp;" in html
    assert "</script>" not in html
    assert pd.read_csv(done.save(tmp_path / "a.csv")).model[0] == "'" + NASTY
    assert "=1+1 </script> $x" in compiled(done.save(tmp_path / "a.tex"))
    assert NASTY in repr(done.summary())
