"""Cuts the missing draws of one or more jobs into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.job import Job
from xai_widgets.errors import is_out_of_memory, too_large
from xai_widgets.methods.base import Batch
from xai_widgets.models.devices import exact_autograd


class Piece(NamedTuple):
    """One job's part of a batch."""

    job: Job
    draws: range
    rows: slice  # of the batch


def in_batches(
    jobs: Sequence[Job], missing: Callable[[Job], range], work: Callable[[list[Piece]], None], cost: int = 1
) -> Iterator[None]:
    """Calls `work` until nothing is missing, and yields after each call.

    One draw takes `cost` rows of the model's batch.
    """
    classifier = jobs[0].prepared.classifier
    while True:
        pieces, filled = [], 0
        room = max(1, classifier.batch // cost)
        for job in jobs:
            if filled < room and (draws := missing(job)[: room - filled]):
                pieces.append(Piece(job, draws, slice(filled, filled + len(draws))))
                filled += len(draws)
        if not pieces:
            return
        ran_out = False
        try:
            with exact_autograd(classifier.device):
                work(pieces)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if classifier.batch == 1:
                raise too_large(jobs[0].prepared.x.shape, classifier.device.type, error) from error
            ran_out = True
        if ran_out:  # outside the handler, whose traceback holds the failed batch's tensors
            classifier.shrink()
        yield


def per_row(pieces: list[Piece], value: Callable[[Job], Tensor]) -> Tensor:
    """Each job's value, once for each of its rows."""
    parts = [(tensor := value(piece.job)).expand(len(piece.draws), *tensor.shape) for piece in pieces]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def targets_of(pieces: list[Piece]) -> Tensor:
    targets = [piece.job.target for piece in pieces for _ in piece.draws]
    return torch.tensor(targets).to(pieces[0].job.prepared.classifier.device)


def method_batch(places: Sequence[int], pieces: list[Piece], inputs: Tensor, *, scoring: bool) -> Batch:
    """The batch for the methods at these places of `job.methods`, whose settings differ at most in the layer."""
    first = pieces[0].job
    jobs = [piece.job for piece in pieces for _ in piece.draws]
    layers = tuple(dict.fromkeys(filter(None, (first.methods[place].layer for place in places))))
    return Batch(
        classifier=first.prepared.classifier,
        inputs=inputs,
        targets=targets_of(pieces),
        baselines=per_row(pieces, lambda job: job.methods[places[0]].baseline.on_device),
        ranges=per_row(pieces, lambda job: job.prepared.range),
        layer=first.methods[places[0]].layer,
        settings=first.methods[places[0]].settings,
        seeds=np.array([job.settings.seed for job in jobs]),
        scoring=scoring,
        image_names=np.array([job.prepared.sample.name for job in jobs], dtype=object),
        model_name=first.prepared.bench.name_in_study,
        other_layers=layers,
    )
