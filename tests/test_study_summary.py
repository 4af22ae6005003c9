import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from scipy import stats

from tests.support import NASTY, cnn, own_gradient
from tests.test_exports import assert_nothing_overlaps, compiled
from tests.test_study import fill, study
from xai_widgets import Method
from xai_widgets.columns import MethodInfo
from xai_widgets.from_plain import plain
from xai_widgets.metrics.names import scorers_for
from xai_widgets.settings import Settings
from xai_widgets.study.report.summary import Summary, SummaryRecord
from xai_widgets.study.store.layout import StoredMetric, joined, schema_of


def summary_of(means, images=200, planned=None, edges=0.0, chance=0.0, more=lambda image, method: {}):
    """Made-up rows of the methods x, y and z. A gain is ten times the explained, in each model's own unit."""
    generator, methods = np.random.default_rng(0), ["x", "y", "z"]
    metrics = {scorer.name: plain(StoredMetric.of(scorer, Settings())) for scorer in scorers_for(Settings())}
    manifest = {
        "methods": {
            m: {"title": m.upper(), "info": plain(MethodInfo(m, m.upper(), settings=("baseline",)))} for m in methods
        },
        "models": {m: {"images": planned or images} for m in means},
        "metrics": metrics,
        "details": {},
    }
    rows = [
        {"model": model, "image": f"{image:04d}", "digest": str(image), "method": method, "metrics": joined(metrics)}
        | {"explained": (value := mean + 0.05 * generator.standard_normal()), "removal_gain": 10 * unit * value}
        | {"sensitivity": generator.random(), "controls": 0.1, "correct": image % 4 > 0}
        | {"removal_edges": edges * unit, "removal_centre": 0, "removal_chance": chance * unit, "removal_controls": 0}
        | more(image, method)
        for unit, (model, own) in zip((1, 1000), means.items(), strict=False)
        for image in range(images)
        for method, mean in zip(methods, own, strict=True)
    ]
    frame = pa.Table.from_pylist(rows, schema_of(manifest)).to_pandas()
    return frame, Summary(SummaryRecord(frame, manifest))


def test_the_table_equals_plain_formulas():
    frame, summary = summary_of({"a": (0.5, 0.47, 0.12)}, planned=300)
    wide = frame.pivot(index="image", columns="method", values="explained")
    row = summary.table.set_index("method").loc["y"]
    interval = stats.bootstrap([wide.y], np.mean, method="percentile", random_state=1).confidence_interval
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
        ({"a": (0.5, 0.5, 0.2)}, 50, None, None, "no method is clearly ahead"),
        ({"a": (0.09, 0.02, 0.01)}, 200, None, None, "none is clearly better than the controls"),
        ({"a": (0.9, 0.3, 0.2)}, 2, None, None, "too few images"),
        ({"a": (0.9, 0.3, 0.2)}, 0, None, None, "no image"),
    ],
)
def test_the_verdict(means, images, best, agreement, words):
    summary = summary_of(means, images)[1]
    assert (summary.verdicts["infidelity"].best, summary.agreement) == (best, agreement)
    assert words in summary.verdicts["infidelity"].text


@pytest.mark.parametrize(
    ("means", "controls", "best", "near_tie", "words"),
    [
        ({"a": (0.5, 0.3, 0.2)}, {}, "x", False, "X best finds the regions that the model needs, ahead"),
        ({"a": (0.5, 0.46, 0.2)}, {}, "x", True, "X and Y are in a near tie (5.00 against 4.60)"),
        ({"a": (0.5, 0.5, 0.2)}, {}, None, True, "near tie"),
        ({"a": (0.5, 0.3, 0.2)}, {"edges": 6}, None, False, "none is better than an edge detector"),
        ({"a": (0.5, 0.3, 0.2)}, {"edges": 4.8}, "x", False, "X and an edge detector do about as well"),
        ({"a": (0.5, 0.3, 0.2)}, {"chance": 4.99}, None, False, "none is clearly better than the controls"),
        # A mean over models would be all the second's.
        ({"a": (0.5, 0.3, 0.2), "b": (0.3, 0.5, 0.2)}, {}, None, False, "X wins on 1, Y wins on 1"),
        ({"a": (0.5, 0.3, 0.2), "b": (0.5, 0.46, 0.2)}, {}, "x", True, "near tie, on b."),
    ],
)
def test_the_removal_verdict(means, controls, best, near_tie, words):
    summary = summary_of(means, **controls)[1]
    verdict = summary.verdicts["removal"]
    assert list(summary.verdicts) == ["removal", "infidelity"]
    assert summary.verdict is verdict
    assert (verdict.best, verdict.near_tie) == (best, near_tie)
    assert words in verdict.text
    assert verdict.controls["edges"] == (pytest.approx(controls.get("edges", 0)) if len(means) == 1 else None)
    assert set(summary.table.method[summary.table.removal_best]) >= {best} - {None}


def test_the_verdict_on_noise_says_what_it_favours():
    verdicts = summary_of({"a": (0.5, 0.3, 0.2)}, 20)[1].verdicts
    assert [name for name, one in verdicts.items() if "favours gradient maps" in one.text] == ["infidelity"]
    square = Settings.of({"perturbation": "square", "metrics": ["infidelity"]})
    assert StoredMetric.of(scorers_for(square)[0], square).info.ranking.caveat == ""


def test_copies_of_a_picture_count_once(tmp_path):
    photos = fill(tmp_path / "photos", 1)
    for index in range(4):
        shutil.copy(photos / "cats/000.png", photos / f"copy {index}.png")
    Image.open(photos / "cats/000.png").save(photos / "saved again.bmp")
    done = study(photos, tmp_path / "out")
    summary = done.summary()
    assert done.to_frame().image.nunique() == 6
    assert (summary.duplicates, set(summary.table.images)) == (5, {1})
    assert "5 images are duplicates" in summary.status
    assert [verdict.best for verdict in summary.verdicts.values()] == [None, None]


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


def test_a_lead_that_is_not_significant_is_not_called_about_as_good():
    summary = summary_of({"a": (0.5, 0.3, 0.2)}, 6, more=lambda image, _: {"removal_edges": 11 * (image == 0)})[1]
    assert "ahead of every other method and chance. These images cannot tell X from an edge" in summary.verdict.text
    assert "about as well" not in repr(summary)
    assert summary.advice.startswith("Use X to see which regions the model needs; use it also")
    assert re.search(r"Control: edge detector +1\.83", repr(summary))


def test_images_that_the_test_cannot_see_do_not_choose_the_winner():
    def blind_on(images):
        def more(image, method):
            return {"removal_blind": "it is blind", "removal_gain": 99 * (method == "z")} if image < images else {}

        return summary_of({"a": (0.5, 0.3, 0.2)}, 40, more=more)[1]

    assert blind_on(20).verdict.best == "x"
    assert "leaves out images on which it is blind (20 of 40)" in blind_on(20).verdict.text
    assert blind_on(38).verdict.best is None
    assert "Next, try pictures whose" in blind_on(38).advice


def test_a_study_says_when_its_winner_starts_from_the_fill_or_ignores_the_class():
    def more(image, method):
        return {"removal_favours": "baseline", "class_similarity": 0.99 if method == "x" else 0.1}

    assert "baseline" not in summary_of({"a": (0.5, 0.3, 0.2)})[1].verdict.text
    text = summary_of({"a": (0.5, 0.3, 0.2)}, more=more)[1].verdict.text
    assert "The fill is also the baseline of X" in text
    assert "The map of X is nearly the same for another class" in text
    assert summary_of({"a": (0.5, 0.5, 0.2)}, more=more)[1].advice.startswith("Use Y to see")
