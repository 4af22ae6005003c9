"""The draws of a method with a long path on a large model: part by part, and only while they may be the worst."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, method_batch
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.engine.maps import NOT_FINITE, path_parts, run_methods
from xai_widgets.metrics.draws import sensitivity_draws
from xai_widgets.metrics.sensitivity.precision import fastest_that_agrees
from xai_widgets.metrics.sensitivity.screen import SCREEN_PARTS, Draws, contenders
from xai_widgets.models.graph.continuity import GENTLE
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic
from xai_widgets.numerics import Array, distances

_KEPT_BYTES = 2**26  # of unfinished maps. One that was let go is computed again if it is needed.
_USUALLY_FINISHED = 2  # for the progress bar


class Tally(NamedTuple):
    """Where a method's draws stand."""

    distances: Array  # ‖Φ(y) − Φ(x)‖ by draw; NaN for one that is not finished
    dropped: int = 0  # the draws that the screen has ruled out
    done: int = 0  # in model passes, as is `total`
    total: int = 0
    failure: str | None = None
    arithmetic: Arithmetic = FULL

    @property
    def finished(self) -> int:
        return int(np.isfinite(self.distances).sum())


class _Turn(NamedTuple):
    """Draws that are to get the parts from `first` to `last`."""

    draws: list[int]
    first: int
    last: int
    arithmetic: Arithmetic


class PathDraws:
    """What is known of each draw. The first is computed in float32, and a trial on it sets the others' arithmetic."""

    def __init__(self, job: Job, method: MethodState) -> None:
        self._parts = path_parts(job, method)
        self._screen = min(SCREEN_PARTS, len(self._parts))
        self._distances = np.empty((0, len(self._parts)))  # infinite where the method failed
        self._unfinished: dict[int, Tensor] = {}  # each draw's map, summed over the parts that it has
        self._first_screened = torch.empty(0)
        self._arithmetic: Arithmetic | None = None
        self._may_drop: bool | None = None
        self.failure: str | None = None

    @property
    def nbytes(self) -> int:
        return self._first_screened.nbytes + sum(one.nbytes for one in self._unfinished.values())

    def _needs(self, count: int) -> tuple[list[Draws], bool]:
        """The draws that need each part, and whether the method has failed on one of those."""
        if (more := count - len(self._distances)) > 0:
            self._distances = np.vstack([self._distances, np.full((more, len(self._parts)), np.nan)])
        known = self._distances[:count]
        everyone = [np.arange(count)] * len(self._parts)
        needs = everyone if self._may_drop is False else contenders(np.where(np.isinf(known), np.nan, known))
        return needs, any(np.isinf(known[draws, part]).any() for part, draws in enumerate(needs))

    def tally(self, method: MethodState, count: int) -> Tally:
        needs, has_failed = self._needs(count)
        if has_failed:
            return Tally(np.empty(0), failure=self.failure)
        full = np.full(count, np.nan)
        if len(needs) == len(self._parts):
            full[needs[-1]] = self._distances[needs[-1], -1]
        costs = [_passes(method, len(steps)) for steps in self._parts]
        done = [
            cost * int(np.isfinite(self._distances[needs[p], p]).sum()) for p, cost in enumerate(costs[: len(needs)])
        ]
        at_most = [cost * len(needs[min(part, len(needs) - 1)]) for part, cost in enumerate(costs)]
        # The work after the screen is not known beforehand. It counts as a fixed amount, so progress falls only if
        # the draws that were out come back.
        screen, rest = slice(self._screen), slice(self._screen, None)
        usual = min(count, _USUALLY_FINISHED) * sum(costs[rest])
        progress = sum(done[screen]) + usual * sum(done[rest]) // max(1, sum(at_most[rest]))
        arithmetic = (count > 1 and self._arithmetic) or FULL
        return Tally(full, count - len(needs[-1]), progress, sum(at_most[screen]) + usual, None, arithmetic)

    def steps(self, job: Job, method: MethodState, count: int) -> Iterator[None]:
        """Computes what is missing of the first `count` draws, and yields after each batch."""
        if count and self._may_drop is None:
            # A gate can open between two steps of the screen, and give a draw that looked harmless the largest change.
            self._may_drop = job.prepared.classifier.continuity(job.prepared.x) == GENTLE
        while turn := self._next_turn(count):
            self._take(turn, job, method)
            yield

    def _take(self, turn: _Turn, job: Job, method: MethodState) -> None:
        """Computes one batch of the turn, or the trial if that has to come first."""
        work, due = functools.partial(self._compute, turn, method), range(len(turn.draws))
        if turn.draws[0] > 0 and self._arithmetic is None:
            work, due = functools.partial(self._try_arithmetics, method), range(1)
        next(in_batches([job], lambda _: due, work, _passes(method, len(self._steps(turn.first, turn.last)))))

    def _next_turn(self, count: int) -> _Turn | None:
        needs, has_failed = self._needs(count)
        if has_failed:
            return None
        # The latest part first, so that few maps wait for the rest of their screen.
        for part in reversed(range(len(needs))):
            known = np.isfinite(self._distances[needs[part]]).sum(1)
            if due := needs[part][known == part].tolist():
                due, arithmetic = ([0], FULL) if due[0] == 0 else (due, self._arithmetic or FULL)
                kept = [draw for draw in due if draw in self._unfinished]
                return _Turn(kept or due, part if kept else 0, part, arithmetic)
        return None

    def _steps(self, first: int, last: int) -> tuple[int, ...]:
        return tuple(sorted(step for steps in self._parts[first : last + 1] for step in steps))

    def _try_arithmetics(self, method: MethodState, pieces: list[Piece]) -> None:
        job, last = pieces[0].job, self._screen - 1
        draw = method_batch([job.methods.index(method)], pieces, _moved(job, [0]), scoring=False)
        draw = replace(draw, steps=self._steps(0, last))
        self._arithmetic = fastest_that_agrees(method, draw, self._first_screened, method.map.up_to(last))

    def _compute(self, turn: _Turn, method: MethodState, pieces: list[Piece]) -> None:
        job, draws = pieces[0].job, turn.draws[pieces[0].rows]
        places, steps = [job.methods.index(method)], self._steps(turn.first, turn.last)
        inputs = _moved(job, draws)
        ((_, _, maps),) = run_methods(places, pieces, inputs, scoring=False, arithmetic=turn.arithmetic, steps=steps)
        if isinstance(maps, str):
            self._distances[draws, turn.last], self.failure = np.inf, maps
            return
        sums = maps.attribution + (torch.stack([self._unfinished[draw] for draw in draws]) if turn.first else 0)
        found = distances(sums, method.map.up_to(turn.last))
        if not np.isfinite(found).all():
            found, self.failure = np.where(np.isfinite(found), found, np.inf), NOT_FINITE
        self._distances[draws, turn.last] = found
        if draws == [0] and turn.last == self._screen - 1:
            self._first_screened = sums[0]
        for draw, so_far in zip(draws, sums, strict=True):
            self._unfinished[draw] = so_far.clone()
            if turn.last == len(self._parts) - 1:
                del self._unfinished[draw]
        self._let_go(_KEPT_BYTES // sums[0].nbytes)

    def _let_go(self, room: int) -> None:
        """Of the screened maps, keeps those that moved most."""
        screened = self._distances[:, self._screen - 1]
        ranked = sorted((draw for draw in self._unfinished if np.isfinite(screened[draw])), key=lambda d: -screened[d])
        for draw in ranked[room:]:
            del self._unfinished[draw]


def _passes(method: MethodState, steps: int) -> int:
    return method.passes * steps // method.settings.ig_steps


def _moved(job: Job, draws: list[int]) -> Tensor:
    x = job.prepared.x
    return x + torch.cat([sensitivity_draws(job.settings, range(draw, draw + 1), x) for draw in draws])
