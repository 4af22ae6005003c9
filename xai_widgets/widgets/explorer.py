"""MetricExplorer: the traits, and the messages between the view and the worker."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import traitlets

from xai_widgets.checks import choice, whole_number
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe
from xai_widgets.export import formats
from xai_widgets.export.display import Display
from xai_widgets.export.fields import LIVE_SETTINGS
from xai_widgets.export.html import snapshot
from xai_widgets.export.view import Blobs
from xai_widgets.images.mask import lay_over
from xai_widgets.images.read import name_of, read_image
from xai_widgets.result import Result
from xai_widgets.settings import DECLARED, MAX_SAMPLES, Settings, checked
from xai_widgets.widgets import cells
from xai_widgets.widgets.base import Checked, ViewWidget
from xai_widgets.widgets.choices import Choices
from xai_widgets.widgets.panels import STEPS
from xai_widgets.widgets.session import Request, Session, Upload
from xai_widgets.widgets.snapshot import Snapshot
from xai_widgets.widgets.uploads import Uploads
from xai_widgets.widgets.worker import Worker

_WithSettings: Any = traitlets.MetaHasTraits(
    "_WithSettings", (ViewWidget,), {name: Checked() for name in LIVE_SETTINGS}
)


class MetricExplorer(_WithSettings):
    """Saliency maps side by side, with their scores and verdicts under live sliders.

    Takes the keywords of `evaluate`. Setting a trait recomputes, in the background, only what it changes.
    """

    target: Any

    def __init__(self, model: Any, img: Any, **settings: Any) -> None:
        checked_settings, image = Settings.of(settings), read_image(img)
        bench = Workbench(model, checked_settings, threaded=True)
        image = image.detach().clone() if isinstance(image, torch.Tensor) else image
        mask = bench.settings.mask
        if isinstance(image, torch.Tensor) or mask is not None:  # so that a misfit fails here, not on the worker
            source = bench.intake.prepare(image, "")
            if mask is not None and not mask.optional:
                lay_over(mask, source.x, source.made_from)
        self._request = Request(Upload(image, name_of(img)), bench.settings)
        self._session: Session | None = Session(bench, lambda: self._request, self._report)
        self._result: Result | None = None
        self._outcome: tuple[Request | None, Exception | None] = (None, None)
        self._changed = threading.Condition()
        self._snapshot = Snapshot()
        self._pictured: Request | None = None
        self._uploads, self._choices = Uploads(), Choices()
        self._worker = Worker(self._work)
        # Only a named class or layer makes the constructor run the model, so that a wrong name fails right here.
        start = {name: self._resolved(name, bench.settings[name]) for name in LIVE_SETTINGS}
        self._request = replace(self._request, settings=bench.settings.changed(**start))
        self._trait_values.update(start)
        super().__init__("explorer")
        self._flush()
        cells.watch(self)
        self._worker.request()

    @property
    def result(self) -> Result | None:
        """The latest result, finished or not; None until the model has first run."""
        return self._result

    def wait(self, timeout: float | None = None) -> Result:
        """Block until the current settings are computed. Raises what the computation raised, or TimeoutError."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._is_settled or self._session is None, timeout):
                raise TimeoutError(f"The explorer did not finish within {timeout} s. It is still working.")
            settled, error, result = self._is_settled, self._outcome[1], self._result
        if settled and error is not None:
            raise error
        if not settled or result is None:
            raise InputError("The explorer was closed before it finished. Make a new one.")
        return result

    def save(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Wait for the result, then save it as `Result.save` does."""
        return self.wait().save(path, **options)

    def close(self) -> None:
        """Stop working and let go of the model. The last result stays readable."""
        if not hasattr(self, "_lock"):  # the constructor refused its input
            return
        self._worker.stop()
        cells.forget(self)
        super().close()
        with self._changed:
            self._session = None
            self._outcome = (self._outcome[0], self._outcome[1] and self._outcome[1].with_traceback(None))
            self._changed.notify_all()

    def _ipython_display_(self) -> None:
        self._snapshot.show_after(self, self)
        if cells.runs_unattended():
            self._settle()
        elif self._is_settled:
            self._update_snapshot()

    @property
    def _is_settled(self) -> bool:
        return self._request.same_run(self._outcome[0])

    def _settle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_settled or self._session is None)
        self._flush()
        self._update_snapshot()

    def _resolved(self, name: str, value: Any) -> Any:
        value = checked(name, value)
        if (session := self._session) is None:
            raise InputError("The explorer is closed. Make a new one.")
        if name == "methods":
            return session.bench.catalogue.adopt(value)
        if name == "metrics":
            return self._choices.adopt_metrics(self._request.settings, value)
        if name == "baseline" and not isinstance(value, str):
            session.prepared(self._request.upload).baseline(value)  # a wrong shape fails here
        if name == "target" and value is not None:
            return session.prepared(self._request.upload).target_index(value)
        if name == "layer" and value is not None:
            return session.layer_name(self._request.upload, value)
        return self._choices.remember(name, value)

    @traitlets.validate(*LIVE_SETTINGS)
    def _check(self, proposal: Any) -> Any:
        return self._resolved(proposal["trait"].name, proposal["value"])

    @traitlets.observe(*LIVE_SETTINGS)
    def _setting_changed(self, change: Any) -> None:
        if change.get("found"):
            return
        with self._lock:
            self._ask(settings=self._request.settings.changed(**{change["name"]: getattr(self, change["name"])}))

    def _ask(self, **changes: Any) -> None:
        with self._lock:
            self._request = replace(self._request, **changes)
            self._worker.request()
            self._publish()

    def _work(self) -> None:
        request, session, worker = self._request, self._session, self._worker
        if session is None:
            return
        try:
            job = session.compute(request, worker.checkpoint, lambda: worker.stopped)
        except Exception as error:
            self._finish(request, error)
        else:
            self._finish(request, None)
            session.compute_panels(request, job, worker.checkpoint)

    def _finish(self, request: Request, error: Exception | None) -> None:
        with self._changed:
            self._outcome = (request, error)
            self._changed.notify_all()
        self._publish()
        self._worker.checkpoint()
        self._update_snapshot()

    def _report(self) -> None:
        if (session := self._session) is not None:
            self._result = session.result
            self._adopt_top_class(session)
            self._publish()

    def _adopt_top_class(self, session: Session) -> None:
        """Gives the `target` trait the index that None turned out to mean. That changes no setting."""
        with self._lock:
            if self.target is not None or session.result is None or not self._request.same_run(session.main.request):
                return
            self._trait_values["target"] = found = session.result.target
        self.notify_change(traitlets.Bunch(name="target", old=None, new=found, owner=self, type="change", found=True))

    def _update_snapshot(self) -> None:
        with self._snapshot.lock:
            (request, error), result = self._outcome, self._result
            if request is None or not self._snapshot.is_shown or request.same_run(self._pictured):
                return
            if error is not None:
                self._snapshot.update(self._snapshot.text(f"The explorer failed: {describe(error)}"))
            elif result is not None and result.finished:
                self._snapshot.update(snapshot(result, self._snapshot.css_class))
            self._pictured = request

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        request, session, (answered, error) = self._request, self._session, self._outcome
        if session is None:
            return {}, Blobs()
        main, settled = session.main, request.same_run(answered)
        panels = {name: part for name, part in session.panels.items() if name in request.panels}
        blobs = Blobs(main.blobs)
        for part in panels.values():
            blobs.update(part.blobs)
        view = {
            **main.view,
            "state": "working" if not settled else "done" if error is None else "error",
            "error": describe(error) if settled and error is not None else None,
            "changed": sorted(request.changed_since(main.request)),
            **self._choices.view(session.bench, request.settings),
            "offered": [{"name": method.name, "title": method.title} for method in session.bench.catalogue.offered()],
            "open": sorted(request.panels),
            "panels": {
                name: part.view | {"stale": not session.is_current(name, request)} for name, part in panels.items()
            },
            "snapshot": self._snapshot.css_class,
        }
        return view, blobs

    def _on_set(self, message: Mapping[str, Any]) -> None:
        changes = {choice("setting", name, LIVE_SETTINGS): value for name, value in dict(message["changes"]).items()}
        refusals = []
        for name, value in changes.items():  # one bad value does not cost the others
            try:
                setattr(self, name, self._choices.meant(name, value))
            except InputError as error:
                refusals.append(str(error))
        if refusals:
            raise InputError(" ".join(refusals))

    def _on_panels(self, message: Mapping[str, Any]) -> None:
        self._ask(panels=frozenset(choice("panel", name, tuple(STEPS)) for name in message["open"]))

    def _on_draw(self, message: Mapping[str, Any]) -> None:
        self._ask(chosen_draw=whole_number("draw", message["draw"], 0, MAX_SAMPLES))

    def _on_upload(self, message: Mapping[str, Any]) -> None:
        if (upload := self._uploads.receive(message)) is not None:
            of_the_old_image = ["target", *(name for name, setting in DECLARED.items() if setting.scope == "image")]
            with self._lock:
                self._ask(upload=upload, settings=self._request.settings.changed(**dict.fromkeys(of_the_old_image)))
            self.target = None

    def _on_export(self, message: Mapping[str, Any]) -> None:
        def make() -> bytes:
            if self._result is None:
                raise InputError("There is nothing to export yet.")
            suffix = choice("format", message["suffix"], formats.SUFFIXES)
            return formats.encode(self._result, suffix, Display.of(message["display"]))

        self._reply(message, make)
