"""The removal test finds a truth that was planted in a segmenter and in a detector. Both are trained here."""

import numpy as np

from benchmarks.planted_tasks import Tagged, Twins
from tests.support import run, seeded
from xai_widgets import Method


def marking(name, where):
    def maps(model, inputs, targets):
        return where.to(inputs).expand_as(inputs[:, :1])

    return Method(maps, name=name, kind="relevance")


def contests(kind, maps_of):
    """The removal test's result on each of six new pictures, among maps that mark parts of it."""
    model = seeded(kind.untrained)
    kind.train(model)
    for sample, squares in kind.scenes(6, seed=1):
        target = kind.target_for(model, sample)
        assert target is not None
        methods = [marking(name, where) for name, where in maps_of(*squares).items()]
        yield run(model, sample.x, target=target, methods=methods, metrics=["removal"])


def mean_gains(results):
    return {name: np.mean([one.scores[name].removal_gain for one in results]) for name in results[0].scores}


def test_a_segmenters_evidence_is_found_also_outside_the_region():
    def maps_of(square, tag, decoy):
        return {"truth": square | tag, "decoy": square | decoy}

    results = list(contests(Tagged(steps=120), maps_of))
    assert all(one.scores["truth"].removal_gain > one.scores["decoy"].removal_gain for one in results)
    assert [one.verdict.best for one in results].count("truth") >= 4


def test_a_detections_evidence_is_its_own_object_and_not_its_twin():
    results = list(
        contests(Twins(steps=120), lambda square, twin, decoy: {"truth": square, "twin": twin, "decoy": decoy})
    )
    gains = mean_gains(results)
    assert gains["truth"] > 0.5
    assert max(gains["twin"], gains["decoy"]) < 0.2
    assert {one.verdict.best for one in results} <= {"truth", None}
    assert [one.verdict.best for one in results].count("truth") >= 3
