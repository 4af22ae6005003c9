"""The explorer's computing side: runs on the worker, and reports what it has as it goes."""

from __future__ import annotations

import functools
import itertools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from xai_widgets.engine.classes import ClassNames
from xai_widgets.engine.intake import UnknownPreprocessing
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import Cancelled, describe
from xai_widgets.export.view import Blobs, result_view
from xai_widgets.metrics.names import scorers_for
from xai_widgets.metrics.removal.verdict import OTHER_MAPS
from xai_widgets.records import TaskName, main_verdict
from xai_widgets.result import Result, result_of
from xai_widgets.scoring.schedule import advance, maps_only, progress_of
from xai_widgets.settings import Prompts
from xai_widgets.widgets.choices import map_settings, settings_of
from xai_widgets.widgets.copies import next_copy
from xai_widgets.widgets.finder import Finder
from xai_widgets.widgets.pace import Pace
from xai_widgets.widgets.panels import FOLLOWS_MAPS_AND, STEPS, panel_view
from xai_widgets.widgets.remedies import layers_that_work, worth_retrying
from xai_widgets.widgets.request import Request, Upload
from xai_widgets.widgets.scalings import scaled_as, scalings_view

_REPORT_SECONDS = 0.1
_FIRST_REPORT_SECONDS = 0.03  # a metric that is this quick would spend much of its time on reports
_GRACE_SECONDS = 10


@dataclass(frozen=True, eq=False)
class ViewPart:
    """A piece of the view, with the request that it answers."""

    request: Request | None = None
    view: dict[str, Any] = field(default_factory=dict)
    blobs: Blobs = field(default_factory=Blobs)


class Session:
    """Its attributes are replaced whole, never changed in place, so that other threads can read them."""

    def __init__(self, bench: Workbench, latest: Callable[[], Request], report: Callable[[], None]) -> None:
        self.bench = bench
        self._latest, self._report = latest, report
        self._prepared: tuple[Upload, Prompts | None, PreparedImage] | None = None
        self._labels = functools.lru_cache(1)(_labels_as_json)
        self._examining = threading.Lock()
        self._attempt, self._pace = 0, Pace()
        self._better_layers: dict[str, str] = {}  # for the blank maps
        self.result: Result | None = None
        self.unit: float = 1  # of the input, once there is one
        self.task: TaskName = "classifier"  # until then
        self.scalings: list[dict[str, Any]] = []  # the answers to UnknownPreprocessing
        self.main = ViewPart()
        self.panels: dict[str, ViewPart] = {}
        self.finder: Finder | None = None

    def prepared(self, request: Request) -> PreparedImage:
        upload, prompts = request.upload, request.settings.prompts
        with self._examining:
            if self._prepared is None or self._prepared[:2] != (upload, prompts):
                prepared = self.bench.with_prompts(request.settings).prepare(Sample(upload.image, upload.name))
                self._prepared, self.unit = (upload, prompts, prepared), prepared.source.unit
                self.task = prepared.task
            return self._prepared[2]

    def for_checks(self, request: Request) -> PreparedImage:
        """Classes, layers and shapes are the same under any scaling, so they can be checked before it is known."""
        try:
            return self.prepared(request)
        except UnknownPreprocessing as question:
            with self._examining:
                trial = scaled_as(self.bench.with_prompts(request.settings), question.answers[0])
                return trial.prepare(Sample(request.upload.image, request.upload.name), passes=0)

    def layer_name(self, request: Request, layer: Any) -> str:
        classifier = self.for_checks(request).classifier
        with self._examining:
            return self.bench.layer_name(classifier, layer)

    def next_copy(self, request: Request, name: str) -> str:
        prepared = self.prepared(request)
        with self._examining:
            return next_copy(Job(prepared, request.settings), name)

    def compute(self, request: Request, checkpoint: Callable[[], None], stopped: Callable[[], bool]) -> Job:
        try:
            prepared = self.prepared(request)
        except UnknownPreprocessing as question:
            with self._examining:
                self.scalings = scalings_view(self.bench, request.upload, question)
            raise
        with self._examining:
            prepared.classifier.layer(None)  # found now, so that checking a name never runs the model beside the worker
        if request.attempt != self._attempt:
            prepared.cache.discard(lambda entry: bool(getattr(entry, "failure", None)))
            self._attempt = request.attempt
        job = Job(prepared, request.settings)
        self._pace.start()
        try:
            self._map(request, job, stopped)
            self._score(request, job, checkpoint, stopped)
        finally:
            prepared.classifier.checkpoint = checkpoint
        return job

    def _same_maps(self, one: Request, other: Request | None) -> bool:
        return not one.changed_since(other) & map_settings(self.bench, one.settings)

    def _map(self, request: Request, job: Job, stopped: Callable[[], bool]) -> None:
        def check() -> None:  # a slider does not outdate the maps, which may be slow
            if stopped() or not self._same_maps(request, self._latest()):
                raise Cancelled

        job.prepared.classifier.checkpoint = check
        # On the same maps the earlier numbers stay up, as an empty result would replace them before they were sent.
        is_new = not self._same_maps(request, self.main.request)
        if is_new:
            self._better_layers = {}
        for _ in itertools.chain([None] if is_new else [], maps_only([job])):
            check()
            self._show_unfinished(request, job)
        self._better_layers = layers_that_work(job)

    def _score(self, request: Request, job: Job, checkpoint: Callable[[], None], stopped: Callable[[], bool]) -> None:
        """The metrics that a slider has just changed go first, and are not cancelled before they show a number."""
        changed = request.changed_since(self.main.request)
        moved = [scorer for scorer in scorers_for(job.settings) if changed & settings_of(scorer)]
        grace_ends = time.monotonic() + _GRACE_SECONDS * bool(moved)

        def check() -> None:
            if stopped() or time.monotonic() >= grace_ends:
                checkpoint()

        job.prepared.classifier.checkpoint = check
        done, total = progress_of(job)
        shown, next_report = done, time.monotonic() + _FIRST_REPORT_SECONDS
        for step in advance([job], first=moved):
            start, (done, total) = time.monotonic(), (progress_of(job) if done < total else (done, total))
            if done == total:  # a finished job is shown once, at the end
                continue
            is_waited_for = start < grace_ends and self._latest() is not request
            if (step.is_end or is_waited_for or start >= next_report) and done != shown:
                self._show(request, job)
                # Scoring takes longer as draws pile up; keep it to a tenth of the time.
                next_report = start + max(_REPORT_SECONDS, 10 * (time.monotonic() - start))
                shown, grace_ends = done, 0
            if step.is_end:
                next_report = time.monotonic() + _FIRST_REPORT_SECONDS
            check()
        self._show(request, job)

    def _show_unfinished(self, request: Request, job: Job) -> None:
        """A finished job is shown once, at the end."""
        if not _is_finished(job):
            self._show(request, job)

    def _show(self, request: Request, job: Job) -> None:
        result, blobs, prepared = result_of(job), Blobs(), job.prepared
        done, total = progress_of(job)
        layered = [method.algorithm for method in job.methods if method.layer]
        view = {
            "result": result_view(result.record, blobs),
            "progress": done / total if total else 1,
            "secondsLeft": self._pace.seconds_left(done, total),
            "betterLayers": self._better_layers,
            "retriable": worth_retrying(job, result),
            "labels": blobs.add(self._labels(prepared.classes)),
            "layers": list(prepared.classifier.layers) if layered else [],
            "layerOwner": next((one.name for one in layered if "layer" not in one.overrides), None),
            "needsOtherMaps": main_verdict(result.record.verdicts).next_step == OTHER_MAPS,
        }
        self.result, self.main = result, ViewPart(request, view, blobs)
        self._report()

    def compute_panels(self, request: Request, job: Job, checkpoint: Callable[[], None]) -> None:
        for name in (name for name in STEPS if name in request.panels):
            if self.is_current(name, request) and self.panels[name].view["done"]:
                continue
            view, blobs = {}, Blobs()
            try:
                for analysis in STEPS[name](job):
                    checkpoint()
                    if analysis is not None:
                        blobs = Blobs()
                        view = panel_view(analysis, job, request.chosen_draw, blobs)
                        self._show_panel(name, ViewPart(request, view | {"done": False}, blobs))
            except Exception as error:
                view = view | {"error": describe(error)}
            self._show_panel(name, ViewPart(request, view | {"done": True}, blobs))

    def _show_panel(self, name: str, part: ViewPart) -> None:
        self.panels = self.panels | {name: part}
        self._report()

    def is_current(self, panel: str, request: Request) -> bool:
        answered = self.panels.get(panel, ViewPart()).request
        if answered is None:
            return False
        if panel in FOLLOWS_MAPS_AND:
            return self._same_maps(request, answered) and not request.changed_since(answered) & FOLLOWS_MAPS_AND[panel]
        return request.same_run(answered) and (panel != "draws" or request.chosen_draw == answered.chosen_draw)


def _labels_as_json(classes: ClassNames) -> bytes:
    return json.dumps([*map(classes.label, range(classes.count))]).encode()


def _is_finished(job: Job) -> bool:
    done, total = progress_of(job)
    return done == total
