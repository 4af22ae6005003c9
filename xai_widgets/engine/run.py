"""The one engine. `evaluate` drains it, the explorer streams it, and a study feeds it several images at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from tqdm.auto import tqdm

from xai_widgets.engine import drop_steps, map_steps
from xai_widgets.engine.job import Job
from xai_widgets.engine.scoring import result_of
from xai_widgets.engine.subject import Subject, Workbench
from xai_widgets.images.read import name_of, read_image
from xai_widgets.result import Result
from xai_widgets.settings import Keywords, Settings

_BAR_AFTER_SECONDS = 2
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


def drain(steps: Iterator[None]) -> None:
    for _ in steps:
        pass


def subject_of(model: Any, img: Any, keywords: Keywords) -> Subject:
    settings, image = Settings.of(keywords), read_image(img)  # both are checked before the model is copied
    bench = Workbench(model, settings)
    return Subject(bench, bench.intake.prepare(image, name_of(img)))


def evaluate(model: Any, img: Any, *, progress: bool | None = None, **settings: Unpack[Keywords]) -> Result:
    """Compute saliency maps of one image, with their infidelity and max-sensitivity.

    `model` is a torch classifier or a SPEC such as "timm:resnet18.a1_in1k". `img` is a picture, or a float tensor that
    is the model's input as it stands. The main settings are `methods`, `target`, `noise_std`, `radius`, `n_samples`,
    `perturbation` and `seed`; docs/api.md lists them all. `progress` shows a bar; by default only long runs get one.
    """
    subject = subject_of(model, img, settings)
    job = Job(subject, subject.bench.settings)
    delay = 0 if progress else _BAR_AFTER_SECONDS
    with tqdm(total=job.progress()[1], disable=progress is False, delay=delay, leave=False, unit="pass") as bar:
        for _ in advance([job]):
            done, bar.total = job.progress()
            bar.update(done - bar.n)
    return result_of(job)
