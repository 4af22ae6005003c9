"""The half of an explorer that keeps a worker on the latest request: waiting, stopping, adding cards, closing."""

from __future__ import annotations

import gc
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import traitlets

from xai_widgets.engine.job import Job
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe
from xai_widgets.export.display import Display
from xai_widgets.export.html import snapshot
from xai_widgets.export.scene import fitted
from xai_widgets.methods.names import as_setting
from xai_widgets.result import Result
from xai_widgets.widgets import cells
from xai_widgets.widgets.base import ViewWidget
from xai_widgets.widgets.finder import Finder
from xai_widgets.widgets.request import Request
from xai_widgets.widgets.session import Session
from xai_widgets.widgets.snapshot import in_words
from xai_widgets.widgets.worker import Worker

_QUIET_SECONDS = 0.4  # before the snapshot is drawn, which would hold up the next value of a drag


class Computing(ViewWidget):
    def _set_up(self, bench: Workbench, request: Request) -> None:
        self._request = request
        self._session: Session | None = Session(bench, lambda: self._request, self._report)
        self._result: Result | None = None
        self._outcome: tuple[Request | None, Exception | None] = (None, None)
        self._changed = threading.Condition()
        self._display = Display()  # as a view last had it
        self._pictured: tuple[object, Display] | None = None  # the result or error in the snapshot, and how it is shown
        self._to_copy: deque[str] = deque()  # cards. The worker does it, as choosing a layer runs the model.
        self._worker = Worker(self._work)

    @property
    def result(self) -> Result | None:
        """The latest result, finished or not; None until the model has first run."""
        return self._result

    def wait(self, timeout: float | None = None) -> Result:
        """Block until the current settings are computed, and raise what that raised. A stopped explorer resumes.

        Args:
            timeout: The seconds after which to raise TimeoutError.

        Returns:
            The finished result.

        Example:
            print(explorer.wait().advice)
        """
        if not self._is_settled:
            self._on_resume({})
        with self._changed:
            if not self._changed.wait_for(lambda: self._is_settled or self._session is None, timeout):
                raise TimeoutError(f"The explorer did not finish within {timeout} s. It is still working.")
            settled, error, result = self._is_settled, self._outcome[1], self._result
        if settled and error is not None:
            raise error
        if not settled or result is None:
            raise InputError("The explorer was closed before it finished. Make a new one.")
        return result

    def close(self) -> None:
        """Stop working and let go of the model. The last result stays readable."""
        if not hasattr(self, "_lock"):  # the constructor refused its input
            return
        cells.forget(self)
        super().close()
        with self._changed:
            model = None if self._session is None else weakref.ref(self._session.bench.network.module)
            self._session = None
            self._outcome = (self._outcome[0], _without_frames(self._outcome[1]))
            self._changed.notify_all()
        # A model's parts may refer to each other, and a GPU's memory cannot wait for Python to notice.
        self._worker.stop(then=lambda: model is not None and model() is not None and gc.collect())

    def _ipython_display_(self) -> None:
        self._snapshot.show_after(self, self)
        if cells.runs_unattended():
            self._settle()
        elif self._is_settled or self._request.stopped:
            self._update_snapshot()

    @property
    def _is_settled(self) -> bool:
        return self._request.same_run(self._outcome[0])

    @property
    def _error(self) -> Exception | None:
        answered, error = self._outcome
        return error if self._request.same_run(answered) else None

    def _settle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_settled or self._session is None)
        self._update_snapshot()
        self._flush()

    def _ask(self, **changes: Any) -> None:
        """Any other change also resumes."""
        with self._lock:
            changes.setdefault("stopped", None)
            before, self._request = self._request, replace(self._request, **changes)
            session = self._session
            if session and session.finder and self._request.changed_since(before) & session.finder.depends_on:
                session.finder = None
            self._worker.request()
            self._publish()

    def _on_stop(self, _: Mapping[str, Any]) -> None:
        self._ask(stopped="asked")

    def _on_unseen(self, _: Mapping[str, Any]) -> None:
        """Any view that is still on a page sees this, and resumes."""
        if not self._worker.is_idle and not self._request.stopped:
            self._ask(stopped="unseen")

    def _on_resume(self, _: Mapping[str, Any]) -> None:
        if self._request.stopped:
            self._ask()

    def _on_retry(self, _: Mapping[str, Any]) -> None:
        self._ask(attempt=self._request.attempt + 1)

    def _on_copy(self, message: Mapping[str, Any]) -> None:
        self._to_copy.append(str(message["name"]))
        self._ask()

    def _on_find(self, _: Mapping[str, Any]) -> None:
        with self._lock:
            if (session := self._session) and not (session.finder and session.finder.finding.is_running):
                session.finder = Finder(session.bench)
                self._ask()

    def _on_stop_finding(self, _: Mapping[str, Any]) -> None:
        with self._lock:
            if (finder := self._session and self._session.finder) and finder.finding.is_running:
                finder.stop()
                finder.ended_at = self._request.settings

    def _on_display(self, message: Mapping[str, Any]) -> None:
        self._display = Display.of(message["display"])
        if self._snapshot.is_shown and (self._is_settled or self._request.stopped):
            # Here it would hold up the sliders, and on the worker it would cancel a panel.
            threading.Thread(target=self._update_snapshot, name="xai-widgets-snapshot").start()

    def _work(self) -> None:
        request, session, worker = self._request, self._session, self._worker
        if session is None:
            return
        if request.stopped:
            self._update_snapshot()
            return
        self._copy_cards(session)
        try:
            job = session.compute(request, worker.checkpoint, self._is_stopped)
        except Exception as error:
            self._finish(request, error)
        else:
            self._finish(request, None)
            session.compute_panels(request, job, worker.checkpoint)
            self._find(session, job)

    def _is_stopped(self) -> bool:
        return self._worker.stopped or bool(self._request.stopped)

    def _copy_cards(self, session: Session) -> None:
        while self._to_copy:
            try:
                self._add_card(session, session.next_copy(self._request, self._to_copy[0]), after=self._to_copy[0])
            except Exception as error:
                self._notice = describe(error)
            self._to_copy.popleft()
            self._worker.checkpoint()

    def _find(self, session: Session, job: Job) -> None:
        if (finder := session.finder) is None:
            return
        for finding in finder.run(
            job, self._worker.checkpoint, lambda: self._is_stopped() or session.finder is not finder
        ):
            with self._lock:
                if session.finder is finder and finder.finding.is_running and finding is not finder.finding:
                    finder.finding = finding
                    if finding.winner:
                        self._add_card(session, finding.winner)
                    finder.ended_at = None if finding.is_running else self._request.settings
                    self._publish()

    def _add_card(self, session: Session, name: str, after: str | None = None) -> None:
        """Adds a method to the screen, unless it is there already."""
        with self._lock:
            shown = session.bench.catalogue.chosen(self._request.settings.methods)
            (new,) = session.bench.catalogue.chosen([name])
            if new not in shown:
                shown.insert(next((n for n, one in enumerate(shown, 1) if one.name == after), len(shown)), new)
                methods = tuple(map(as_setting, shown))
                self._note("methods", methods)
                self._ask(settings=self._request.settings.changed(methods=methods), stopped=self._request.stopped)

    def _note(self, name: str, value: Any) -> None:
        """Brings a trait in line with the request, as with the class that None turned out to mean."""
        old, self._trait_values[name] = getattr(self, name), value
        if old != value:
            self.notify_change(traitlets.Bunch(name=name, old=old, new=value, owner=self, type="change", found=True))

    def _finish(self, request: Request, error: Exception | None) -> None:
        with self._changed:
            self._outcome = (request, error)
            self._changed.notify_all()
        self._publish()
        self._worker.rest(_QUIET_SECONDS * self._snapshot.is_shown)
        self._update_snapshot()

    def _report(self) -> None:
        # By the host, as marimo does when the cell is run again.
        if self._comm_opened and getattr(self.comm, "_closed", False):
            self.close()
        if (session := self._session) is not None:
            self._result = session.result
            self._publish()

    def _update_snapshot(self) -> None:
        with self._snapshot.lock:
            shown, display = self._error or self._result, self._display
            if not self._snapshot.is_shown or (shown, display) == self._pictured:
                return
            if isinstance(shown, Result):
                self._snapshot.update(snapshot(shown.record, fitted(display, shown.record)))
            else:
                text = f"The explorer failed: {describe(shown)}" if shown else "Stopped before the first result."
                self._snapshot.update(in_words(text))
            self._pictured = shown, display
        self._publish()


def _without_frames(error: Exception | None) -> Exception | None:
    """Their variables hold the model."""
    link: BaseException | None = error
    while link is not None:
        link = link.with_traceback(None).__cause__ or link.__context__
    return error
