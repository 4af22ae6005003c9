"""Max-sensitivity: runs each method again on inputs that moved a little."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import Column
from xai_widgets.engine.batching import Piece, in_batches
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.engine.maps import NOT_FINITE, groups, has_large_path, run_methods
from xai_widgets.errors import note_about
from xai_widgets.methods.base import Algorithm, Maps
from xai_widgets.metrics.base import Cells, Cost, Outcome, Scorer, scale_notes
from xai_widgets.metrics.draws import sensitivity_draws
from xai_widgets.metrics.infidelity.scorer import YEH
from xai_widgets.metrics.sensitivity.paths import PathDraws, Tally
from xai_widgets.models.speedups.arithmetic import FULL
from xai_widgets.numerics import Array, distances
from xai_widgets.records import Cell, Fact, Frozen, counted
from xai_widgets.settings import Settings

_HELP = (
    "The largest relative change of the map when each input value moves by up to the radius; it can only grow with "
    "more draws."
)
_warned: weakref.WeakSet[Algorithm] = weakref.WeakSet()


def max_sensitivity(per_draw: Array, norm: float) -> tuple[float | None, float]:
    """Relative, which a blank map does not have, and absolute. `norm` is ‖Φ(x)‖₂."""
    worst = float(np.nanmax(per_draw))
    return (worst / norm if norm > 0 else None), worst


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
    facts = Frozen({"precision": str, "finished_draws": float})
    counted_by = ("sensitivity_samples", "n_samples")
    failure_marks_method = True

    def is_default(self, settings: Settings) -> bool:
        return True

    def _series(self, job: Job, method: MethodState) -> Series:
        """‖Φ(y) − Φ(x)‖ for each draw."""
        return self.memory(job, Series, method.key)

    def _path_draws(self, job: Job, method: MethodState) -> PathDraws | None:
        """What takes the place of the series, where work may be saved."""
        if job.settings.precision == "full" or job.settings.radius == 0 or not has_large_path(job, method):
            return None
        return self.memory(job, lambda: PathDraws(job, method), "path", method.key)

    def _wanted(self, job: Job, method: MethodState) -> int:
        return job.settings.sensitivity_draws if method.algorithm.repeatable else 0

    def _tally(self, job: Job, method: MethodState) -> Tally:
        wanted = self._wanted(job, method)
        if path := self._path_draws(job, method):
            return path.tally(method, wanted)
        series = self._series(job, method)
        if series.failure and len(series) < wanted:
            return Tally(np.empty(0), failure=series.failure)
        found = series.head(wanted)
        return Tally(found, done=method.passes * len(found), total=method.passes * wanted)

    def per_draw(self, job: Job, method: MethodState) -> Array:
        """‖Φ(y) − Φ(x)‖ for each draw, and NaN for one that is not finished. Empty if none is, or the method failed."""
        tally = self._tally(job, method)
        return tally.distances if tally.finished else np.empty(0)

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        for job in jobs:
            if job.settings.radius == 0:  # y is x, and computing would only measure rounding
                for method in job.mapped:
                    self._series(job, method).extend(0, np.zeros(job.settings.sensitivity_draws))
        for places, cost in groups(jobs[0]):
            paths = {job: self._path_draws(job, job.methods[places[0]]) for job in jobs}  # alone in its group
            yield from self._group_steps([job for job in jobs if paths[job] is None], places, cost)
            for job, path in paths.items():
                if path and (method := job.methods[places[0]]).map.ready:
                    _warn_of_cost(method)
                    yield from path.steps(job, method, self._wanted(job, method))

    def _group_steps(self, jobs: Sequence[Job], places: list[int], cost: int) -> Iterator[None]:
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
            for piece, method, maps in run_methods(everyone, pieces, _moved(pieces), scoring=False):
                if piece.job.methods.index(method) in due[piece.job]:
                    self._record(piece, method, maps)

        return in_batches(jobs, missing, work, cost) if jobs else iter(())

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
        series.failure = reason

    def progress(self, job: Job) -> tuple[int, int]:
        tallies = [self._tally(job, method) for method in job.live]
        return sum(tally.done for tally in tallies), sum(tally.total for tally in tallies)

    def outcome(self, job: Job, others: Cells) -> Outcome:
        measured = job.mapped if job.settings.sensitivity_draws else []
        notes: list[str] = [note_about(note, method.name) for method in measured for note in _notes(method)]
        notes += scale_notes(job, "radius") if job.settings.sensitivity_draws else []
        tallies = {method: self._tally(job, method) for method in job.live}
        faster = {tally.arithmetic.name for tally in tallies.values()} - {FULL.name}
        facts = {
            "precision": " and ".join(sorted(faster)) or FULL.name,
            "finished_draws": min((float(tally.finished) for tally in tallies.values() if tally.dropped), default=None),
        }
        cells = {method.name: self._cells(job, method, tally) for method, tally in tallies.items()}
        return Outcome(cells, notes=notes, facts=facts)

    def _cells(self, job: Job, method: MethodState, tally: Tally) -> dict[str, Cell]:
        if tally.failure:
            return self.empty_cells(failure=f"on a perturbed input, {tally.failure}")
        draws = tally.finished + tally.dropped
        counts: dict[str, Any] = {"draws": draws, "wanted": self._wanted(job, method), "dropped": tally.dropped}
        if not tally.finished:
            return self.empty_cells(**counts)
        return {
            column.key: Cell(value, detail="" if value is None else f"max of {draws:,}", **counts)
            for column, value in zip(self.columns, max_sensitivity(tally.distances, method.map.norm), strict=True)
        }

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        draws = settings.sensitivity_draws
        return f"sensitivity: r = {settings.radius:g}, {counted(draws, 'draw')}" if draws else ""

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        if not settings.sensitivity_draws:
            return ""
        savings = ""
        if facts.get("finished_draws"):
            savings = " A draw's path was finished only if a part of its steps showed that it might be the worst."
        if (precision := facts.get("precision") or FULL.name) != FULL.name:
            savings += f" Its path gradients used {precision}, which agreed with float32 within 1% on the first draw."
        return (
            "Max-sensitivity (Yeh et al., 2019) is the largest relative L2 change of the map over "
            f"{counted(settings.sensitivity_draws, 'draw')} of uniform noise with radius {settings.radius:g}.{savings}"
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
