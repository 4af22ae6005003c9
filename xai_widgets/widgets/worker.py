"""A thread that always works on the latest request, and exits when none has come for a while."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable

from xai_widgets.errors import Cancelled

_JOIN_SECONDS = 10
# torch keeps its plans for convolutions by thread, so a new thread for each move of a slider would make them again.
_LINGER_SECONDS = 60
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class Worker:
    def __init__(self, task: Callable[[], None]) -> None:
        self._task = task
        self._changed = threading.Condition()
        self.thread: threading.Thread | None = None
        self.is_idle = True
        self.superseded = False
        self.stopped = False
        self._last_task: Callable[[], object] | None = None
        _workers.add(self)

    def request(self) -> None:
        """Have the task run again from the start. Returns at once."""
        with self._changed:
            self.superseded, self.is_idle = True, self.stopped
            self._changed.notify()
            if self.thread is None and not self.stopped:
                self.thread = threading.Thread(target=self._run, name="xai-widgets", daemon=True)
                self.thread.start()

    def checkpoint(self) -> None:
        if self.superseded or self.stopped:
            raise Cancelled

    def rest(self, seconds: float) -> None:
        """A checkpoint that lasts a while."""
        with self._changed:
            self._changed.wait_for(lambda: self.superseded or self.stopped, seconds)
        self.checkpoint()

    def _run(self) -> None:
        while True:
            with self._changed:
                self.is_idle = self.stopped or not self.superseded
                self._changed.wait_for(lambda: self.superseded or self.stopped, _LINGER_SECONDS)
                if self.stopped or not self.superseded:
                    self.thread, last_task = None, self._last_task
                    break
                self.superseded = False
            try:
                self._task()
            except Cancelled:
                continue
        if last_task is not None:
            last_task()

    def stop(self, wait: float = 0, then: Callable[[], object] | None = None) -> None:
        """Stops the thread, and calls `then` once the task has let go of its variables."""
        with self._changed:
            self.stopped, self._last_task, thread = True, then or self._last_task, self.thread
            self._changed.notify()
        if thread is None and then is not None:
            then()
        elif thread is not None and thread is not threading.current_thread():
            thread.join(wait)


@atexit.register
def _stop_all() -> None:
    # A daemon thread that is inside torch when Python exits aborts the process.
    for wait in (0, _JOIN_SECONDS):
        for worker in list(_workers):
            worker.stop(wait)
