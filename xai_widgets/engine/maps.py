"""Runs the saliency methods, in batches."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, method_batch, per_row
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Batch, Maps
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic

NOT_FINITE = "its map has NaN or infinite values"
# Below these there is little time to gain, and too few units for a part of the work to speak for the rest.
_FEWEST_STEPS, _FEWEST_PATH_BYTES = 4, 2**27
_FEWEST_STEPS_FOR_PARTS = 20
_PARTS = ((2,), (7,), (4, 9), (0, 1, 3, 5, 6, 8))  # of every ten steps. Each part fills the gaps of those before.


def has_large_path(job: Job, method: MethodState) -> bool:
    """Whether sensitivity may save work on the method's path."""
    steps = method.settings.ig_steps
    is_large = steps >= _FEWEST_STEPS and steps * job.prepared.classifier.bytes_per_image >= _FEWEST_PATH_BYTES
    return method.algorithm.follows_paths and is_large


def path_parts(job: Job, method: MethodState) -> list[tuple[int, ...]]:
    """The steps of the method's path, in the parts that are computed one after another."""
    steps = range(method.settings.ig_steps)
    if len(steps) < _FEWEST_STEPS_FOR_PARTS or not has_large_path(job, method):
        return [tuple(steps)]
    return [tuple(step for step in steps if step % 10 in part) for part in _PARTS]


def groups(job: Job) -> list[tuple[list[int], int]]:
    """Places in `job.methods` that run together, with their cost, cheapest first."""
    found = defaultdict(list)
    for place, method in enumerate(job.methods):
        # Methods of one pass share it, unless their settings differ in more than the layer.
        company = tuple((name, method.settings[name]) for name in method.algorithm.overrides if name != "layer")
        found[method.passes, company if method.passes == 1 else place].append(place)
    return sorted(((places, cost) for (cost, _), places in found.items()), key=lambda group: group[1])


def run_methods(
    places: Sequence[int],
    pieces: list[Piece],
    inputs: Tensor,
    *,
    scoring: bool,
    arithmetic: Arithmetic = FULL,
    steps: tuple[int, ...] = (),
) -> Iterator[tuple[Piece, MethodState, Maps | str]]:
    """Each of these methods' maps of each piece's inputs, or why it has none."""
    batch = replace(method_batch(places, pieces, inputs, scoring=scoring), arithmetic=arithmetic, steps=steps)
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
        found: dict[MethodState, list[Maps]] = defaultdict(list)
        # Part by part, so that sensitivity can compare the same parts. A method with a path is alone in its group.
        for steps in path_parts(pieces[0].job, pieces[0].job.methods[places[0]]):
            for _, method, maps in run_methods(todo, pieces, inputs, scoring=True, steps=steps):
                if isinstance(maps, str):
                    method.map.failure = maps
                else:
                    found[method].append(maps)
        for method, parts in found.items():
            if method.map.failure:
                continue
            *method.map.partial, attribution = itertools.accumulate(part.attribution[0] for part in parts)
            scored = functools.reduce(torch.add, (part.scored[0] for part in parts))
            method.map.fill(attribution, scored, inputs.shape[1])
            if not np.isfinite(method.map.norm + method.map.scored_squared_norm):
                method.map.ready, method.map.failure = False, NOT_FINITE

    return in_batches(jobs, lambda job: range(1 if waiting(job) else 0), work, cost)
