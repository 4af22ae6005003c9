"""The one scheduler. `evaluate` drains it, the explorer streams it, and a study feeds it several images at once."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xai_widgets.engine import maps
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.metrics.base import Cost, Scorer
from xai_widgets.metrics.names import scorers_for
from xai_widgets.settings import Settings


def maps_only(jobs: Sequence[Job]) -> Iterator[None]:
    """Computes the jobs' missing maps, and no metric."""
    for places, cost in maps.groups(jobs[0]):
        yield from maps.clean_maps(jobs, places, cost)


class Step(NamedTuple):
    """What `advance` has just done: a batch of maps, a batch of a metric, or the end of that metric."""

    metric: Scorer | None = None
    is_end: bool = False


def advance(jobs: Sequence[Job], first: Collection[Scorer] = ()) -> Iterator[Step]:
    """Computes whatever the jobs lack: the maps, the metrics in `first`, and the others, the cheapest first.

    The jobs share a workbench, and the methods with their settings.
    """
    for classifier in dict.fromkeys(job.prepared.classifier for job in jobs):
        chosen = {job: scorers_for(job.settings) for job in jobs if job.prepared.classifier is classifier}
        yield from (Step() for _ in maps_only(list(chosen)))
        everyone = dict.fromkeys(scorer for scorers in chosen.values() for scorer in scorers)
        for scorer in sorted(everyone, key=lambda scorer: (scorer not in first, scorer.cost)):
            yield from (Step(scorer) for _ in scorer.steps([job for job in chosen if scorer in chosen[job]]))
            yield Step(scorer, is_end=True)


def progress_of(job: Job) -> tuple[int, int]:
    """Work done and work in all, in model passes. They are equal exactly when the job is finished."""
    costs = {method: method.passes for method in job.live}
    parts = [(cost * method.map.ready, cost) for method, cost in costs.items()]
    parts += [scorer.progress(job) for scorer in scorers_for(job.settings)] if costs else []
    return sum(done for done, _ in parts), sum(total for _, total in parts)


def drain(steps: Iterator[object]) -> None:
    for _ in steps:
        pass


def prepare_image(model: Any, img: Any, keywords: Mapping[str, Any]) -> PreparedImage:
    """Copies the model and puts one image on it. The settings and the image are checked first, as that is quick."""
    settings, sample = Settings.of(keywords), Sample.read(img)
    scorers_for(settings)
    bench = Workbench(model, settings)
    return bench.prepare(sample, planned_passes(bench))


def planned_passes(bench: Workbench) -> float:
    """Roughly the work on one image, from the settings alone, so that a run's course never depends on earlier ones."""
    settings = bench.settings
    one_map_each = sum(algorithm.cost(settings) for algorithm in bench.catalogue.chosen(settings.methods))
    passes = {
        Cost.SHARED_PASSES: settings.n_samples,
        Cost.PASSES_FOR_EACH_MAP: math.inf,
        Cost.NEW_MAPS: one_map_each * settings.sensitivity_draws,
    }
    return one_map_each + sum(passes.get(scorer.cost, 0) for scorer in scorers_for(settings))
