"""Runs the saliency methods, in batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, method_batch, per_row
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Batch, Maps
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic

NOT_FINITE = "its map has NaN or infinite values"


def groups(job: Job) -> list[tuple[list[int], int]]:
    """Places in `job.methods` that run together, with their cost, cheapest first."""
    found = defaultdict(list)
    for place, method in enumerate(job.methods):
        # Methods of one pass share it, unless their settings differ in more than the layer.
        company = tuple((name, method.settings[name]) for name in method.algorithm.overrides if name != "layer")
        found[method.passes, company if method.passes == 1 else place].append(place)
    return sorted(((places, cost) for (cost, _), places in found.items()), key=lambda group: group[1])


def run_methods(
    places: Sequence[int], pieces: list[Piece], inputs: Tensor, *, scoring: bool, arithmetic: Arithmetic = FULL
) -> Iterator[tuple[Piece, MethodState, Maps | str]]:
    """Each of these methods' maps of each piece's inputs, or why it has none."""
    batch = replace(method_batch(places, pieces, inputs, scoring=scoring), arithmetic=arithmetic)
    for place in places:
        yield from _run(place, pieces, batch)


def _run(place: int, pieces: list[Piece], batch: Batch) -> Iterator[tuple[Piece, MethodState, Maps | str]]:
    method = pieces[0].job.methods[place]
    try:
        is_its_own = not method.algorithm.uses_layer or method.layer is batch.layer
        maps = method.algorithm.maps(batch if is_its_own else batch.at(method.layer, method.settings))
    except Unavailable as error:
        for piece in pieces:
            if len(pieces) == 1:
                yield piece, piece.job.methods[place], str(error)
            else:  # one image must not take the rest of its batch down with it
                yield from _run(place, [piece._replace(rows=slice(None))], batch.rows(piece.rows))
        return
    for piece in pieces:
        yield piece, piece.job.methods[place], Maps(maps.attribution[piece.rows], maps.scored[piece.rows])


def clean_maps(jobs: Sequence[Job], places: list[int], cost: int) -> Iterator[None]:
    """The maps of the unperturbed images."""

    def waiting(job: Job) -> list[int]:
        return [place for place in places if not (job.methods[place].map.ready or job.methods[place].map.failure)]

    def work(pieces: list[Piece]) -> None:
        todo = sorted({place for piece in pieces for place in waiting(piece.job)})
        inputs = per_row(pieces, lambda job: job.prepared.x)
        for _, method, maps in run_methods(todo, pieces, inputs, scoring=True):
            if isinstance(maps, str):
                method.map.failure = maps
                continue
            method.map.fill(maps.attribution[0], maps.scored[0], inputs.shape[1])
            if not np.isfinite(method.map.norm + method.map.scored_squared_norm):
                method.map.ready, method.map.failure = False, NOT_FINITE

    return in_batches(jobs, lambda job: range(1 if waiting(job) else 0), work, cost)
