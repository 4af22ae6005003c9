"""The steps that run saliency methods: on the clean image, and on sensitivity's draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from xai_widgets.engine.batching import Piece, in_batches, method_batch, per_row
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Batch, Maps
from xai_widgets.metrics.draws import sensitivity_draws
from xai_widgets.metrics.sensitivity import distances

_NOT_FINITE = "its map has NaN or infinite values"


def groups(job: Job) -> list[tuple[list[int], int]]:
    """Places in `job.methods` that run together, with their cost, cheapest first."""
    costs = [state.algorithm.passes(job.settings.ig_steps) for state in job.methods]
    shared = [place for place, cost in enumerate(costs) if cost == 1]
    alone = sorted((([place], cost) for place, cost in enumerate(costs) if cost > 1), key=lambda group: group[1])
    return [(shared, 1), *alone] if shared else alone


def _run(place: int, pieces: list[Piece], batch: Batch) -> Iterator[tuple[Piece, MethodState, Maps | str]]:
    """One method's maps for each piece, or why it has none."""
    try:
        maps = pieces[0].job.methods[place].algorithm.maps(batch)
    except Unavailable as error:
        for piece in pieces:
            if len(pieces) == 1:
                yield piece, piece.job.methods[place], str(error)
            else:  # one image must not take the rest of its batch down with it
                yield from _run(place, [piece._replace(rows=slice(None))], batch.rows(piece.rows))
        return
    for piece in pieces:
        yield piece, piece.job.methods[place], Maps(maps.attribution[piece.rows], maps.scored[piece.rows])


def _uses_layer(job: Job, places: Sequence[int]) -> bool:
    return any(job.methods[place].algorithm.uses_layer for place in places)


def clean_maps(jobs: Sequence[Job], places: list[int], cost: int) -> Iterator[None]:
    def waiting(job: Job) -> list[int]:
        return [place for place in places if not (job.methods[place].map.ready or job.methods[place].map.failure)]

    def work(pieces: list[Piece]) -> None:
        todo = sorted({place for piece in pieces for place in waiting(piece.job)})
        inputs = per_row(pieces, lambda job: job.prepared.x)
        batch = method_batch(pieces, inputs, scoring=True, with_layer=_uses_layer(pieces[0].job, todo))
        for place in todo:
            for _, state, maps in _run(place, pieces, batch):
                if isinstance(maps, str):
                    state.map.failure = maps
                    continue
                state.map.fill(maps.attribution[0], maps.scored[0], inputs.shape[1])
                if not np.isfinite(state.map.norm + state.map.scored_squared_norm):
                    state.map.ready, state.map.failure = False, _NOT_FINITE

    return in_batches(jobs, lambda job: range(1 if waiting(job) else 0), work, cost)


def sensitivity(jobs: Sequence[Job], places: list[int], cost: int) -> Iterator[None]:
    def waiting(job: Job) -> list[int]:
        def is_short(state: MethodState) -> bool:
            return not job.failure(state) and len(state.distances) < job.sensitivity_wanted(state)

        return [place for place in places if is_short(job.methods[place])]

    def missing(job: Job) -> range:
        # Only up to the next method's count, so that no method computes a draw that it already has.
        counts = sorted({len(job.methods[place].distances) for place in waiting(job)})
        return range(*[*counts, job.settings.sensitivity_draws][:2]) if counts else range(0)

    def work(pieces: list[Piece]) -> None:
        def due(piece: Piece) -> list[int]:
            return [
                place for place in waiting(piece.job) if len(piece.job.methods[place].distances) == piece.draws.start
            ]

        todo = {id(piece.job): due(piece) for piece in pieces}
        everyone = sorted({place for places in todo.values() for place in places})
        moved = [
            piece.job.prepared.x + sensitivity_draws(piece.job.settings, piece.draws, piece.job.prepared.x)
            for piece in pieces
        ]
        batch = method_batch(pieces, torch.cat(moved), scoring=False, with_layer=_uses_layer(pieces[0].job, everyone))
        for place in everyone:
            for piece, state, maps in _run(place, pieces, batch):
                if place in todo[id(piece.job)]:
                    _record(piece, state, maps)

    for job in jobs:
        if job.settings.radius == 0:  # y is x, and computing would only measure rounding
            for place in waiting(job):
                job.methods[place].distances.extend(0, np.zeros(job.settings.sensitivity_draws))
    return in_batches(jobs, missing, work, cost)


def _record(piece: Piece, state: MethodState, maps: Maps | str) -> None:
    if not isinstance(maps, str):
        if maps.attribution.shape[1:] != state.map.attribution.shape:
            maps = "its maps change shape from one input to the next"
        elif np.isfinite(found := distances(maps.attribution, state.map.attribution)).all():
            state.distances.extend(piece.draws.start, found)
            return
        else:
            maps = _NOT_FINITE
    state.distances.failure = f"on a perturbed input, {maps}"
