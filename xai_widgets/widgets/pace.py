"""How long the rest of a job will take."""

from __future__ import annotations

import time
from collections import deque

_SHORTEST_SECONDS = 1.5
_WINDOW_SECONDS = 20


class Pace:
    """Goes by the latest stretch of work, and until a job has one, by that of the job before."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, int]] = deque()  # when, and how much was done
        self._seconds_a_pass: float | None = None

    def start(self) -> None:
        self._seen.clear()

    def seconds_left(self, done: int, total: int) -> float | None:
        self._seen.append((now := time.monotonic(), done))
        while len(self._seen) > 2 and now - self._seen[1][0] > _WINDOW_SECONDS:
            self._seen.popleft()
        then, done_then = self._seen[0]
        if now - then >= _SHORTEST_SECONDS and done > done_then:
            self._seconds_a_pass = (now - then) / (done - done_then)
        return None if self._seconds_a_pass is None else self._seconds_a_pass * (total - done)
