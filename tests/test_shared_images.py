"""Methods that have numbers for different images are compared on those that they share."""

import numpy as np
import pandas as pd
import pytest

from tests.study_support import album, tiny
from tests.support import cnn, image
from tests.test_paper_output import cells_of
from xai_widgets import Method, Metric
from xai_widgets.columns import Column
from xai_widgets.study.paper.table_cells import Notation, TableEntry
from xai_widgets.study.report.statistics import shared_means, standings
from xai_widgets.study.report.summary import SummaryRecord
from xai_widgets.study.study import view_of

GAP = np.nan


def places(better="higher", **values):
    frame = pd.DataFrame(values)
    entries = [TableEntry(frame[name].mean(), shared=tuple(means)) for name, means in shared_means(frame).iterrows()]
    return Notation.of(Column("c", "C", "", better), entries).places(entries)


def test_a_mean_over_easier_images_wins_nothing():
    assert places(a=[1, 2, 9], b=[GAP, GAP, 8], c=[0, 1, 7]) == [0, 1, None]
    assert places("lower", a=[1, 2, 9], b=[GAP, GAP, 8], c=[0, 1, 7]) == [None, 1, 0]


def test_a_method_with_few_images_does_not_decide_between_the_others():
    assert places(a=[5, 5, 1], b=[1, 1, 2], few=[GAP, GAP, 0]) == [0, 1, None]


def test_nobody_is_best_in_a_circle_or_without_a_shared_image():
    assert places(a=[2, GAP, 1], b=[1, 2, GAP], c=[GAP, 1, 2]) == [None] * 3
    assert places(a=[2, GAP], b=[GAP, 1]) == [None] * 2


@pytest.mark.parametrize("seed", range(5))
def test_on_the_same_images_the_order_is_that_of_the_means(seed):
    values = pd.DataFrame(np.random.default_rng(seed).random((7, 5)), columns=list("abcde"))
    assert standings(values).rank().tolist() == values.mean().rank().tolist()
    ranks = values.mean().rank(ascending=False)
    assert places(**values) == [{1: 0, 2: 1}.get(rank) for rank in ranks]


def test_the_table_bolds_and_stars_the_method_that_wins_on_the_shared_images(tmp_path):
    whole = {str(index): np.full((4, 4), float(index + 1)) for index in range(8)}
    easy = {name: values - 0.25 for name, values in list(whole.items())[3:]}
    methods = [Method.from_maps(easy, "easy"), Method.from_maps(whole, "whole")]
    level = Metric(lambda attribution: attribution.mean(), name="level", better="higher")
    study = tiny(album(tmp_path / "images", 8), tmp_path / "s", methods=methods, metrics=[level], preprocess="0..1")
    with pytest.warns(UserWarning, match="has no map of 3 images"):
        text = study.save(tmp_path / "t.tex", style="paper").read_text()
    (easy_cell,), (whole_cell,) = cells_of(text).values()
    assert easy_cell.startswith(r"\underline{5.75}")
    assert whole_cell.startswith(r"\textbf{4.50}")
    assert ("*" in easy_cell, "*" in whole_cell) == (False, True)
    assert "on the images that both have" in text


def test_a_summarys_winner_and_agreement_go_by_the_shared_images(tmp_path):
    """The second method loses to the first on every image. On the model a it has only the easiest."""
    images, methods = {str(at): image(at) for at in range(8)}, ["gradient", "input_x_gradient", "guided_backprop"]
    view = view_of(tiny(images, tmp_path, {"a": cnn(), "b": cnn(1)}, methods=methods, metrics="infidelity"))
    frame = view.frame.assign(controls=0.0)
    frame["explained"] = 0.3 + 0.08 * frame.image.astype(int) - 0.05 * frame["method"].map(methods.index)
    frame.loc[(frame.model == "a") & (frame["method"] == methods[1]) & (frame.image < "3"), "explained"] = GAP
    summary = SummaryRecord(frame, view.manifest)
    table = summary.table.query("model == 'a'")
    assert table.explained.idxmax() == 1
    assert (table.best.tolist(), table.mean_rank.tolist()) == ([True, False, False], [1, 2, 3])
    assert (summary.verdict.best, summary.agreement) == ("gradient", pytest.approx(1))
