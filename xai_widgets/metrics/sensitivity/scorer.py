"""Max-sensitivity: runs each method again on inputs that moved a little."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import Column
from xai_widgets.engine.batching import Piece, in_batches, method_batch
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.engine.maps import NOT_FINITE, groups, run_methods
from xai_widgets.errors import note_about
from xai_widgets.methods.base import Algorithm, Maps
from xai_widgets.metrics.base import Cells, Cost, Outcome, Scorer, scale_notes
from xai_widgets.metrics.draws import sensitivity_draws
from xai_widgets.metrics.infidelity.scorer import YEH
from xai_widgets.metrics.sensitivity.precision import candidates, fastest_that_agrees
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic
from xai_widgets.numerics import Array, as_float64, to_numpy
from xai_widgets.records import Cell, Fact, Frozen, counted
from xai_widgets.settings import Settings

_HELP = (
    "The largest relative change of the map when each input value moves by up to the radius; it can only grow with "
    "more draws."
)
_warned: weakref.WeakSet[Algorithm] = weakref.WeakSet()


def distances(moved: Tensor, original: Tensor) -> Array:
    """‖Φ(y) − Φ(x)‖₂ for each map of a batch."""
    return to_numpy((as_float64(moved) - as_float64(original)).flatten(1).norm(dim=1))


def max_sensitivity(per_draw: Array, norm: float) -> tuple[float | None, float]:
    """Relative, which a blank map does not have, and absolute. `norm` is ‖Φ(x)‖₂."""
    worst = float(per_draw.max())
    return (worst / norm if norm > 0 else None), worst


class _Distances(Series):
    """‖Φ(y) − Φ(x)‖ for each draw."""

    arithmetic: Arithmetic | None = None  # of the draws after the first, once it has been chosen


class Sensitivity(Scorer):
    name = "sensitivity"
    title = "Max-sensitivity"
    references = (YEH,)
    columns = (
        Column("sensitivity", title, _HELP, "lower", place=30),
        Column(
            "sensitivity_abs",
            "Absolute sensitivity",
            "The same, in the map's units.",
            "lower",
            "number",
            False,
            place=None,
        ),
    )
    cost = Cost.NEW_MAPS
    depends_on = ("seed", "radius", "precision")
    facts = Frozen({"precision": str})
    counted_by = ("sensitivity_samples", "n_samples")
    failure_marks_method = True

    def is_default(self, settings: Settings) -> bool:
        return True

    def _series(self, job: Job, method: MethodState) -> _Distances:
        return self.memory(job, _Distances, method.key)

    def _wanted(self, job: Job, method: MethodState) -> int:
        return job.settings.sensitivity_draws if method.algorithm.repeatable else 0

    def _failure(self, job: Job, method: MethodState) -> str | None:
        series = self._series(job, method)
        return series.failure if len(series) < self._wanted(job, method) else None

    def per_draw(self, job: Job, method: MethodState) -> Array:
        """‖Φ(y) − Φ(x)‖ for each draw so far; none if the method failed on one."""
        return self._series(job, method).head(0 if self._failure(job, method) else self._wanted(job, method))

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        for job in jobs:
            if job.settings.radius == 0:  # y is x, and computing would only measure rounding
                for method in job.mapped:
                    self._series(job, method).extend(0, np.zeros(job.settings.sensitivity_draws))
        for places, cost in groups(jobs[0]):
            yield from self._trials(jobs, places[0])  # a method that has a choice is alone in its group
            chosen = {job: self._series(job, job.methods[places[0]]).arithmetic or FULL for job in jobs}
            for arithmetic in dict.fromkeys(chosen.values()):
                yield from self._group_steps([j for j in jobs if chosen[j] is arithmetic], places, cost, arithmetic)

    def _trials(self, jobs: Sequence[Job], place: int) -> Iterator[None]:
        """Computes the first draw in float32, and finds from it the arithmetic of the others."""

        def missing(job: Job) -> range:
            method = job.methods[place]
            series = self._series(job, method)
            is_open = method.map.ready and series.arithmetic is None and not series.failure
            return range(is_open and max(1, len(series)) < self._wanted(job, method) and bool(candidates(job, method)))

        def work(pieces: list[Piece]) -> None:
            for piece in (piece._replace(rows=slice(1)) for piece in pieces):
                moved = _moved([piece])
                for _, method, maps in run_methods([place], [piece], moved, scoring=False):
                    self._record(piece, method, maps)
                    if isinstance(maps, Maps):
                        draw = method_batch([place], [piece], moved, scoring=False)
                        arithmetic = fastest_that_agrees(piece.job, method, draw, maps.attribution)
                        self._series(piece.job, method).arithmetic = arithmetic

        return in_batches(jobs, missing, work, jobs[0].methods[place].passes)

    def _group_steps(self, jobs: Sequence[Job], places: list[int], cost: int, arithmetic: Arithmetic) -> Iterator[None]:
        def counts(job: Job) -> dict[int, int]:
            """The draws of each method that needs more, by its place."""
            methods = {place: job.methods[place] for place in places if job.methods[place].map.ready}
            found = {place: self._series(job, method) for place, method in methods.items()}
            return {
                place: len(series)
                for place, series in found.items()
                if not series.failure and len(series) < self._wanted(job, methods[place])
            }

        def missing(job: Job) -> range:
            # Only up to the next method's count, so that no method computes a draw that it already has.
            levels = sorted(set(counts(job).values()))
            return range(*[*levels, job.settings.sensitivity_draws][:2]) if levels else range(0)

        def work(pieces: list[Piece]) -> None:
            due = {job: [p for p, count in counts(job).items() if count == draws.start] for job, draws, _ in pieces}
            everyone = sorted({place for own in due.values() for place in own})
            for place in everyone:
                _warn_of_cost(jobs[0].methods[place])
            for piece, method, maps in run_methods(
                everyone, pieces, _moved(pieces), scoring=False, arithmetic=arithmetic
            ):
                if piece.job.methods.index(method) in due[piece.job]:
                    self._record(piece, method, maps)

        return in_batches(jobs, missing, work, cost)

    def _record(self, piece: Piece, method: MethodState, maps: Maps | str) -> None:
        series = self._series(piece.job, method)
        if isinstance(maps, str):
            reason = maps
        elif maps.attribution.shape[1:] != method.map.attribution.shape:
            reason = "its maps change shape from one input to the next"
        else:
            found = distances(maps.attribution, method.map.attribution)
            finite = int(np.isfinite(found).cumprod().sum())
            series.extend(piece.draws.start, found[:finite])
            if finite == len(found):
                return
            reason = NOT_FINITE
        series.failure = f"on a perturbed input, {reason}"

    def progress(self, job: Job) -> tuple[int, int]:
        costs = {m: m.passes for m in job.live if not self._failure(job, m)}
        done = sum(cost * len(self.per_draw(job, method)) for method, cost in costs.items())
        return done, sum(cost * self._wanted(job, method) for method, cost in costs.items())

    def outcome(self, job: Job, others: Cells) -> Outcome:
        measured = job.mapped if job.settings.sensitivity_draws else []
        notes: list[str] = [note_about(note, method.name) for method in measured for note in _notes(method)]
        notes += scale_notes(job, "radius") if job.settings.sensitivity_draws else []
        used = (
            self._series(job, method).arithmetic or FULL for method in job.live if len(self.per_draw(job, method)) > 1
        )
        facts = {"precision": " and ".join(sorted({one.name for one in used} - {FULL.name})) or FULL.name}
        return Outcome({method.name: self._cells(job, method) for method in job.live}, notes=notes, facts=facts)

    def _cells(self, job: Job, method: MethodState) -> dict[str, Cell]:
        if failure := self._failure(job, method):
            return self.empty_cells(failure=failure)
        per_draw, wanted = self.per_draw(job, method), self._wanted(job, method)
        if len(per_draw) == 0:
            return self.empty_cells(wanted=wanted)
        return {
            column.key: Cell(value, None, len(per_draw), wanted, "" if value is None else f"max of {len(per_draw):,}")
            for column, value in zip(self.columns, max_sensitivity(per_draw, method.map.norm), strict=True)
        }

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        draws = settings.sensitivity_draws
        return f"sensitivity: r = {settings.radius:g}, {counted(draws, 'draw')}" if draws else ""

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        if not settings.sensitivity_draws:
            return ""
        rounding = ""
        if (precision := facts.get("precision") or FULL.name) != FULL.name:
            rounding = f" Its path gradients used {precision}, which agreed with float32 within 1% on the first draw."
        return (
            "Max-sensitivity (Yeh et al., 2019) is the largest relative L2 change of the map over "
            f"{counted(settings.sensitivity_draws, 'draw')} of uniform noise with radius {settings.radius:g}.{rounding}"
        )


def _notes(method: MethodState) -> list[str]:
    """What to know before reading a method's sensitivity, or waiting for it."""
    algorithm, title = method.algorithm, method.algorithm.title
    if not algorithm.is_computed:
        return [f"{title} has no sensitivity, since a saved map cannot be computed again on a changed input."]
    if not algorithm.repeatable:
        return [
            f"{title} gives another map each time, which would count as sensitivity, so none is "
            "reported. Seed its generator, or draw from torch's global one. Those of numpy and random are seeded "
            "by evaluate and compare, but not by an explorer, which shares them with your cells."
        ]
    if algorithm.is_costly:
        return [
            f"{title}'s sensitivity takes about {method.passes * method.settings.sensitivity_draws:,} "
            "model passes an image. To skip it, pass sensitivity_samples=0, or metrics without 'sensitivity'."
        ]
    return algorithm.comparison_notes()


def _warn_of_cost(method: MethodState) -> None:
    """Warns once, before the work starts; but not in an explorer's thread, whose prints land in any cell."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if method.algorithm.is_costly and method.algorithm not in _warned and is_main_thread:
        _warned.add(method.algorithm)
        warnings.warn(_notes(method)[0], stacklevel=1)


def _moved(pieces: list[Piece]) -> Tensor:
    return torch.cat(
        [job.prepared.x + sensitivity_draws(job.settings, draws, job.prepared.x) for job, draws, _ in pieces]
    )


SENSITIVITY = Sensitivity()
