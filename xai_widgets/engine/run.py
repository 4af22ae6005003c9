"""The one engine. `evaluate` drains it, the explorer streams it, and a study feeds it several images at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from xai_widgets.engine import drop_steps, map_steps
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.engine.workbench import Workbench
from xai_widgets.images.read import name_of, read_image
from xai_widgets.settings import Settings

# So few draws cost less than the check of Stein's identity, which seldom fails; they go on screen first.
_DRAWS_BEFORE_CHECK = 16


def maps_only(jobs: Sequence[Job]) -> Iterator[None]:
    for places, cost in map_steps.groups(jobs[0]):
        yield from map_steps.clean_maps(jobs, places, cost)


def advance(jobs: Sequence[Job]) -> Iterator[None]:
    """Computes whatever the jobs lack, yielding after each batch. They share a classifier, methods, layer and steps."""
    yield from maps_only(jobs)
    yield from drop_steps.anchors(jobs)
    if jobs[0].settings.n_samples <= _DRAWS_BEFORE_CHECK:
        yield from drop_steps.infidelity(jobs, stein=True)
    yield from drop_steps.stein_check(jobs)
    for stein in (True, False):
        yield from drop_steps.infidelity(jobs, stein=stein)
    for places, cost in map_steps.groups(jobs[0]):
        yield from map_steps.sensitivity(jobs, places, cost)


def progress_of(job: Job) -> tuple[int, int]:
    return job.progress()


def drain(steps: Iterator[None]) -> None:
    for _ in steps:
        pass


def prepare_image(model: Any, img: Any, keywords: dict[str, Any]) -> PreparedImage:
    settings, image = Settings.of(keywords), read_image(img)  # both are checked before the model is copied
    bench = Workbench(model, settings)
    return PreparedImage(bench, bench.intake.prepare(image, name_of(img)))
