"""The stopping rule, on made-up gains whose true means are known."""

import itertools

import numpy as np
import pytest
from scipy import stats

from xai_widgets.metrics.removal.race import CENTRE, CHANCE, EDGES, Race, lead, looks


def raced(means, seed=0, edges=2.0, flagged=(), most=300, spread=1.5):
    """Gives the race, and how often each was measured. Images differ far more than the methods on one image."""
    rng, race = np.random.default_rng(seed), Race(list(means))
    race.flagged, means = flagged, means | {EDGES: edges, CENTRE: edges / 2, CHANCE: 0}
    while not race.is_settled and race.count < most:
        image = rng.normal(0, 4)
        race.add({name: means[name] + image + rng.normal(0, spread) for name in race.running})
    return race, {name: np.isfinite(race.gains(name)).sum() for name in means}


def test_the_looks_start_at_eight_and_grow_by_a_third():
    assert list(itertools.islice(looks(), 5)) == [8, 11, 15, 20, 26]


def test_a_lead_is_scipys_paired_interval_on_the_shared_images():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    b[:3] = np.nan
    low, _, high = lead(a, b)
    assert (low, high) == pytest.approx(stats.ttest_rel(a[3:], b[3:]).confidence_interval())


@pytest.mark.parametrize("seed", range(8))
def test_the_best_is_chosen_and_losers_leave_early(seed):
    race, measured = raced({"poor": -4, "fair": 4.5, "best": 6}, seed)
    assert (race.choice(), race.is_settled, race.tied_with("best")) == ("best", True, [])
    assert measured["poor"] <= 11
    assert measured[EDGES] == measured["best"] == race.count < 200


def test_equals_settle_within_the_tolerance():
    race, _ = raced({"a": 6, "b": 6, "c": 1})
    assert race.is_settled
    assert {race.choice(), *race.tied_with(race.choice())} == {"a", "b"}


def test_of_two_routes_to_one_map_the_first_is_chosen_at_the_first_look():
    race = Race(["first", "second"])
    for gain in np.linspace(5, 7, 8):
        race.add({"first": gain, "second": gain + 1e-6, EDGES: 1, CENTRE: 1, CHANCE: 0})
    assert (race.is_settled, race.choice(), race.tied_with("first")) == (True, "first", ["second"])


def test_nobody_is_chosen_below_the_edge_detector():
    race, _ = raced({"a": 3, "b": 2}, edges=4)
    assert (race.is_settled, race.choice(), set(race.out.values())) == (True, None, {EDGES})


@pytest.mark.parametrize("most", [5, 40])
def test_blind_maps_are_seldom_chosen_even_against_blind_controls(most):
    blind = dict.fromkeys("abcdef", 0)
    assert sum(raced(blind, seed, edges=0, most=most)[0].choice() is not None for seed in range(60)) <= 3


def test_a_flagged_map_knocks_out_nobody_and_is_the_last_resort():
    assert raced({"flagged": 9, "sound": 5}, flagged=["flagged"])[0].choice() == "sound"
    race, _ = raced({"flagged": 9, "sound": 1}, flagged=["flagged"])
    assert (race.choice(), race.is_settled) == ("flagged", True)


def test_a_candidate_that_mostly_fails_leaves_and_cannot_win_on_its_easy_images():
    race = Race(["picky", "steady"])
    for image, gain in enumerate(np.linspace(5, 6, 8)):
        race.add({"steady": gain, EDGES: 1, CENTRE: 1, CHANCE: 0} | ({"picky": 50 + gain} if image < 3 else {}))
    assert (race.choice(), race.out) == ("steady", {"picky": None})


def test_a_method_that_left_for_being_a_little_behind_is_still_as_good():
    race, _ = raced({"best": 6, "close": 5.8, "far": 4}, spread=0.01)
    assert (race.out["close"], race.tied_with("best")) == ("best", ["close"])
