"""Seeded, smaller runs of benchmarks/intervals.py."""

import numpy as np
import pytest

from benchmarks import intervals
from benchmarks.closed_form import Quadratic, fixed, normal
from tests.support import own_gradient, run
from xai_widgets import Method


@pytest.mark.parametrize("estimate", intervals.ESTIMATES)
def test_intervals_cover_the_truth_without_bias(estimate):
    rows = list(intervals.coverage(300, estimate, intervals.MODELS["curved"]))
    for row in rows:
        assert min(row["infidelity covered"], row["explained covered"]) >= 0.9, row
        assert row["width / truth"] < 3
    assert abs(np.mean([row["bias"] for row in rows])) < 0.03


@pytest.mark.parametrize("estimate", intervals.ESTIMATES)
def test_false_winners_are_rare(estimate):
    assert intervals.blind_winners(100, estimate) <= 0.05
    assert intervals.paired_winners(200, estimate, tie=True) <= 0.08


def test_a_clearly_better_method_wins_at_ten_draws():
    assert intervals.paired_winners(40, "Gaussian, Stein", tie=False) == 1


MODEL, X = Quadratic(6), 0.2 * normal(3)
GOOD = MODEL.gradient(X)


@pytest.mark.parametrize(
    ("methods", "settings", "best", "words"),
    [
        ([fixed("a", GOOD), fixed("b", 3 * GOOD)], {}, None, "a and b tie|b and a tie"),
        ([fixed("a", GOOD), fixed("b", -GOOD)], {}, "a", "a predicts the model best"),
        ([fixed("a", GOOD), fixed("cam", GOOD.abs(), "relevance")], {}, "a", "favours gradient maps over cam"),
        (["gradient", fixed("b", normal(9))], {}, "gradient", "also the most sensitive"),
        ([fixed("a", normal(9))], {}, None, "explains even 1%"),
        ([fixed("a", GOOD)], {"n_samples": 1}, None, "too few samples"),
        ([fixed("a", GOOD + 2 * normal(9))], {"estimator": "sampling"}, None, "controls"),
        (["gradcam"], {}, None, "none of the methods is available"),
    ],
)
def test_the_sentence_says_which_case_holds(methods, settings, best, words):
    verdict = run(MODEL, X, methods=methods, target=0, **{"n_samples": 10, **settings}).verdict
    assert verdict.best == best
    assert any(option in verdict.text for option in words.split("|")), verdict.text


def test_two_routes_to_one_map_never_differ():
    twin = Method(own_gradient, kind="gradient")
    assert {run(methods=["gradient", twin], n_samples=10, seed=seed).verdict.best for seed in range(8)} == {None}
