"""Seeded, smaller runs of benchmarks/intervals.py."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import intervals
from benchmarks.closed_form import Quadratic, fixed, normal
from tests.support import own_gradient, run
from xai_widgets import Method
from xai_widgets.metrics.removal.scorer import REMOVAL
from xai_widgets.records import Verdict, advice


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
    verdict = run(MODEL, X, methods=methods, target=0, **{"n_samples": 10, **settings}).verdicts["infidelity"]
    assert verdict.best == best
    assert any(option in verdict.text for option in words.split("|")), verdict.text


def test_two_routes_to_one_map_never_differ():
    twin = Method(own_gradient, kind="gradient")
    assert {
        run(methods=["gradient", twin], n_samples=10, seed=seed, metrics="infidelity").verdict.best for seed in range(8)
    } == {None}


def test_a_response_lost_in_rounding_is_told_to_be_larger():
    verdict = run(methods="grad_cam", noise_std=1e-9, n_samples=10, metrics="infidelity").verdict
    assert (verdict.best, verdict.next_step) == (None, "try a larger noise std")


def test_the_heading_follows_the_perturbation():
    assert "◆ Response to squares" in repr(run(perturbation="square", metrics="infidelity"))


@pytest.mark.parametrize(
    ("removal", "noise", "words"),
    [
        (Verdict("a", "", next_step="go on"), "a", "Use A to see; use it also to predict. Next, go on."),
        (Verdict("a", ""), None, "Use A to see."),
        (
            Verdict(None, "", "a", advised=("a", "b"), reason="as they tie"),
            "b",
            "Use A or B to see, as they tie; use B to predict.",
        ),
        (Verdict(None, "", "a"), "b", "No map can be recommended to see; use B only to predict."),
        (Verdict(None, "", pending=True), "b", None),
    ],
)
def test_the_advice(removal, noise, words):
    rankings = {
        "removal": replace(REMOVAL.ranking, purpose="to see"),
        "noise": replace(REMOVAL.ranking, purpose="to predict"),
    }
    assert advice({"removal": removal, "noise": Verdict(noise, "")}, rankings, {"a": "A", "b": "B"}) == words
