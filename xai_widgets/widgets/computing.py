"""The half of an explorer that keeps a worker on the latest request: waiting, stopping, retrying and closing."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe
from xai_widgets.export.display import Display
from xai_widgets.export.html import snapshot
from xai_widgets.result import Result
from xai_widgets.widgets import cells
from xai_widgets.widgets.base import ViewWidget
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
            self._request = replace(self._request, **changes)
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
        try:
            job = session.compute(request, worker.checkpoint, lambda: worker.stopped or bool(self._request.stopped))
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
                self._snapshot.update(snapshot(shown.record, display))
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
