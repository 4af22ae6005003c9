"""The one engine. `evaluate` drains it, the explorer streams it, and a study feeds it several images at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from xai_widgets.engine import maps
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.engine.scorers.base import Cost
from xai_widgets.engine.scorers.names import scorers_for
from xai_widgets.engine.workbench import Workbench
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import name_of, read_image
from xai_widgets.settings import Settings


def maps_only(jobs: Sequence[Job]) -> Iterator[None]:
    """Computes the jobs' missing maps, and no metric."""
    for places, cost in maps.groups(jobs[0]):
        yield from maps.clean_maps(jobs, places, cost)


def advance(jobs: Sequence[Job]) -> Iterator[None]:
    """Computes whatever the jobs lack, yielding after each batch. They share a model, methods, layer and steps."""
    for classifier in dict.fromkeys(job.prepared.classifier for job in jobs):
        yield from _advance_together([job for job in jobs if job.prepared.classifier is classifier])


def _advance_together(jobs: Sequence[Job]) -> Iterator[None]:
    yield from maps_only(jobs)
    chosen = {job: scorers_for(job.settings) for job in jobs}
    everyone = dict.fromkeys(scorer for scorers in chosen.values() for scorer in scorers)
    for scorer in sorted(everyone, key=lambda scorer: scorer.cost):
        yield from scorer.steps([job for job in jobs if scorer in chosen[job]])


def progress_of(job: Job) -> tuple[int, int]:
    """Work done and work in all, in model passes. They are equal exactly when the job is finished."""
    costs = {method: method.algorithm.passes(job.settings.ig_steps) for method in job.live}
    parts = [(cost * method.map.ready, cost) for method, cost in costs.items()]
    parts += [scorer.progress(job) for scorer in scorers_for(job.settings)] if costs else []
    return sum(done for done, _ in parts), sum(total for _, total in parts)


def drain(steps: Iterator[None]) -> None:
    for _ in steps:
        pass


def prepare_image(model: Any, img: Any, keywords: Mapping[str, Any]) -> PreparedImage:
    """Copies the model and puts one image on it. The settings and the image are checked first, as that is quick."""
    settings, image = Settings.of(keywords), read_image(img)
    scorers_for(settings)
    return prepare_on(Workbench(model, settings), image, name_of(img))


def prepare_on(bench: Workbench, image: Picture | Tensor, name: str) -> PreparedImage:
    """Puts an image on the model, for a run with the workbench's settings."""
    return PreparedImage(bench, bench.intake.prepare(image, name), planned_passes(bench))


def planned_passes(bench: Workbench) -> float:
    """Roughly the work on one image, from the settings alone, so that a run's course never depends on earlier ones."""
    settings = bench.settings
    one_map_each = sum(algorithm.passes(settings.ig_steps) for algorithm in bench.catalogue.chosen(settings.methods))
    passes = {
        Cost.SHARED_PASSES: settings.n_samples,
        Cost.PASSES_FOR_EACH_MAP: math.inf,
        Cost.NEW_MAPS: one_map_each * settings.sensitivity_draws,
    }
    return one_map_each + sum(passes.get(scorer.cost, 0) for scorer in scorers_for(settings))
