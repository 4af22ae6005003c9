"""What must hold for every metric. A new one is tested here as soon as it is listed, and needs its slow formula."""

import functools
import html

import pandas as pd
import pytest
import torch

from tests import slow_formulas
from tests.saved_files import table_cell, texts_in, view_in
from tests.support import cnn, image, run, spied
from xai_widgets import Box, InputError, Result, compare
from xai_widgets.export.markup import latex_text
from xai_widgets.export.wording import number
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.records import percent

ALL = [scorer.name for scorer in BUILT_IN]
X = image(shape=(3, 23, 29))
SETTINGS = {
    "baseline": 0.3 * image(2, X.shape),
    "estimator": "sampling",
    "noise_std": 0.2,
    "radius": 0.1,
    "removal_samples": 2,
    "curve_steps": 9,
    "precision": "full",
    "mask": Box(3, 4, 20, 15),
}
every_metric = pytest.mark.parametrize("scorer", BUILT_IN, ids=ALL)


@functools.cache
def scored(*metrics, **settings):
    return run(cnn(), X, metrics=metrics, **SETTINGS, **settings)


def values(result, scorer):
    keys = [c.key for c in scorer.columns if c.key != "class_similarity"]  # which only a verdict's methods have
    return {(name, key): getattr(score, key) for name, score in result.scores.items() for key in keys}


@every_metric
def test_it_equals_its_slow_formula(scorer):
    result, formula = scored(scorer.name), getattr(slow_formulas, scorer.name)
    wanted = {(name, key): value for name in result.scores for key, value in formula(cnn(), result, name).items()}
    assert values(result, scorer) == pytest.approx(wanted, rel=2e-3, abs=1e-12)


@every_metric
@pytest.mark.parametrize("batch_size", [1, 7])
def test_batch_size_changes_nothing(scorer, batch_size):
    assert values(scored(*ALL, batch_size=batch_size), scorer) == pytest.approx(values(scored(*ALL), scorer), rel=2e-3)


@every_metric
def test_the_other_metrics_change_nothing(scorer):
    """But for rounding, since a longer run repays the rewritten model."""
    alone = scored(scorer.name)
    assert values(scored(*reversed(ALL)), scorer) == pytest.approx(values(alone, scorer), rel=1e-4)
    for other in BUILT_IN:
        assert (set(values(alone, other).values()) == {None}) == (other is not scorer)
    assert list(alone.verdicts) == [scorer.name] * bool(scorer.ranking)


@every_metric
def test_it_survives_each_format(scorer, tmp_path):
    result = scored(scorer.name)
    opened = Result.open(result.save(tmp_path / "a.json"))
    assert (opened.scores, opened.verdicts, opened.record.metrics) == (
        result.scores,
        result.verdicts,
        result.record.metrics,
    )
    for frame in (opened.to_frame(), pd.read_csv(opened.save(tmp_path / "a.csv"))):
        cells = frame.set_index("method")
        assert {key: cells.loc[key] for key in values(result, scorer)} == pytest.approx(values(result, scorer))
    page = view_in(opened.save(tmp_path / "a.html"))
    (card,) = (method for method in page["result"]["methods"] if method["name"] == "integrated_gradients")
    figure = texts_in(opened.save(tmp_path / "a.svg"))
    for column in (column for column in scorer.columns if column.place is not None):
        value = getattr(result.scores["integrated_gradients"], column.key)
        text = percent(value) if column.format == "percent" else number(value)
        assert (card["cells"][column.key]["value"], card["cells"][column.key]["text"]) == (value, text)
        assert column.heading in [shown["label"] for shown in page["columns"]]
        assert column.label in " ".join(figure)
        assert text in figure
        for suffix, escaped in ((".md", html.escape), (".tex", latex_text)):
            cell = table_cell(opened.save(tmp_path / f"a{suffix}"), "Integrated Gradients", escaped(column.heading))
            assert cell.split(" (")[0] == escaped(text)


@every_metric
def test_a_study_row_holds_it(scorer, tmp_path):
    settings = {"metrics": scorer.name, "n_samples": 4, "ig_steps": 6, **SETTINGS}
    in_study = {
        ("masks" if key == "mask" else key): [value] if key == "mask" else value for key, value in settings.items()
    }
    compare({"m": cnn()}, [X], out=tmp_path, progress=False, **in_study)
    rows = pd.read_parquet(tmp_path / "rows").set_index("method")
    wanted = values(run(cnn(), X, seed=rows.seed.iloc[0], **settings), scorer)
    assert {key: rows.loc[key] for key in wanted} == pytest.approx(wanted, rel=2e-3)


def test_what_is_not_asked_for_costs_no_pass():
    def passes(*metrics, **settings):
        model, sizes = spied()
        run(model, metrics=metrics, **settings)
        return sum(sizes)

    many = {"n_samples": 30, "removal_samples": 30}
    assert passes("sparseness", **many) == passes("sparseness")
    assert passes("removal", removal_samples=3) - passes("removal", removal_samples=1, n_samples=30) == 2 * 8 * (3 + 3)


def test_without_infidelity_the_verdict_is_the_first_and_its_members_are_empty():
    result = scored("sparseness", "removal")
    assert result.verdict is result.verdicts["removal"]
    assert (result.estimator, result.ceiling, dict(result.controls)) == (None, None, {})
    assert "none of these metrics ranks" in scored("sparseness").verdict.text
    with pytest.raises(AttributeError, match="sparsenes"):
        result.scores["grad_cam"].sparsenes  # noqa: B018


@pytest.mark.parametrize(
    ("metrics", "words"), [([], "empty"), (["removl"], "Did you mean 'removal'"), ([torch.sum], r"Metric\(fn")]
)
def test_a_wrong_choice_of_metrics_names_the_cause(metrics, words):
    with pytest.raises(InputError, match=words):
        run(metrics=metrics)
