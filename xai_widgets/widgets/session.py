"""The explorer's computing side: runs on the worker, and reports what it has as it goes."""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.engine.run import advance, maps_only, progress_of
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import Cancelled, describe
from xai_widgets.export.view import Blobs, result_view
from xai_widgets.images.picture import Picture
from xai_widgets.result import Result, result_of
from xai_widgets.settings import Settings
from xai_widgets.widgets.panels import STEPS, panel_view

_REPORT_SECONDS = 0.1
_GRACE_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Upload:
    image: Picture | Tensor
    name: str


@dataclass(frozen=True, eq=False)
class Request:
    """Parts are compared by identity: each is replaced when it changes."""

    upload: Upload
    settings: Settings
    panels: frozenset[str] = frozenset()
    chosen_draw: int = 0

    def same_run(self, other: Request | None) -> bool:
        return other is not None and self.upload is other.upload and self.settings is other.settings

    def same_maps(self, other: Request) -> bool:
        names = ("target", "methods", "layer")
        return self.upload is other.upload and all(self.settings[name] == other.settings[name] for name in names)


@dataclass(frozen=True, eq=False)
class Part:
    """A piece of the view, with the request that it answers."""

    request: Request | None = None
    view: dict[str, Any] = field(default_factory=dict)
    blobs: Blobs = field(default_factory=Blobs)


class Session:
    """Its attributes are replaced whole, never changed in place, so that other threads can read them."""

    def __init__(self, bench: Workbench, latest: Callable[[], Request], report: Callable[[], None]) -> None:
        self.bench = bench
        self._latest, self._report = latest, report
        self._prepared: tuple[Upload, PreparedImage] | None = None
        self._examining = threading.Lock()
        self.result: Result | None = None
        self.main = Part()
        self.panels: dict[str, Part] = {}

    def prepared(self, upload: Upload) -> PreparedImage:
        with self._examining:
            if self._prepared is None or self._prepared[0] is not upload:
                self._prepared = upload, PreparedImage(self.bench, self.bench.intake.prepare(upload.image, upload.name))
            return self._prepared[1]

    def layer_name(self, upload: Upload, layer: Any) -> str:
        classifier = self.prepared(upload).classifier
        with self._examining:
            return self.bench.layer_name(classifier, layer)

    def compute(self, request: Request, checkpoint: Callable[[], None], stopped: Callable[[], bool]) -> Job:
        prepared = self.prepared(request.upload)
        with self._examining:
            prepared.classifier.layer(None)  # found now, so that checking a name never runs the model beside the worker
        job = Job(prepared, request.settings)

        def while_mapping() -> None:  # a slider does not outdate the maps, which may be slow
            if stopped() or not request.same_maps(self._latest()):
                raise Cancelled

        def while_scoring() -> None:  # a drag would outdate every run before it had shown a number
            while_mapping()
            if has_advanced or time.monotonic() > grace_ends:
                checkpoint()

        next_report = 0.0
        prepared.classifier.checkpoint = while_mapping
        # On the same maps the earlier numbers stay up, as an empty result would replace them before they were sent.
        is_new = self.main.request is None or not request.same_maps(self.main.request)
        for _ in itertools.chain([None] * is_new, maps_only([job])):
            while_mapping()
            if (progress := progress_of(job))[0] < progress[1]:
                self._show(request, job)
        done_before, has_advanced, grace_ends = progress_of(job)[0], False, time.monotonic() + _GRACE_SECONDS
        prepared.classifier.checkpoint = while_scoring
        for _ in advance([job]):
            done, total = progress_of(job)
            if done_before < done < total and (start := time.monotonic()) >= next_report:
                self._show(request, job)
                # Scoring takes longer as draws pile up; keep it to a tenth of the time.
                has_advanced, next_report = True, start + max(_REPORT_SECONDS, 10 * (time.monotonic() - start))
            if done < total:
                while_scoring()
        self._show(request, job)
        prepared.classifier.checkpoint = checkpoint
        return job

    def _show(self, request: Request, job: Job) -> None:
        result, blobs, prepared = result_of(job), Blobs(), job.prepared
        done, total = progress_of(job)
        labels = [prepared.label(index) for index in range(prepared.classifier.classes)]
        view = {
            "result": result_view(result, blobs),
            "progress": done / total if total else 1,
            "labels": blobs.add(json.dumps(labels).encode()),
            "layers": list(prepared.classifier.layers) if job.layer else [],
        }
        self.result, self.main = result, Part(request, view, blobs)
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
                        self._show_panel(name, Part(request, view | {"done": False}, blobs))
            except Exception as error:
                view = view | {"error": describe(error)}
            self._show_panel(name, Part(request, view | {"done": True}, blobs))

    def _show_panel(self, name: str, part: Part) -> None:
        self.panels = self.panels | {name: part}
        self._report()

    def is_current(self, panel: str, request: Request) -> bool:
        answered = self.panels.get(panel, Part()).request
        if answered is None:
            return False
        if panel == "sanity":
            return request.same_maps(answered) and request.settings.seed == answered.settings.seed
        return request.same_run(answered) and (panel != "draws" or request.chosen_draw == answered.chosen_draw)
