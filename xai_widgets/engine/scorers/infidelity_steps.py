"""The steps of infidelity: the model's response to each perturbation, shared by all methods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, per_row, targets_of
from xai_widgets.engine.job import Job
from xai_widgets.engine.scorers.infidelity_state import checked_counts, clean_pass, draws_done, drops_of, uses_stein
from xai_widgets.engine.scorers.stein_check import check_identity
from xai_widgets.errors import InputError
from xai_widgets.methods.base import RELEVANCE
from xai_widgets.metrics.controls import controls_for
from xai_widgets.metrics.dots import as_float64, dots, to_numpy
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.models.routes import scores_of


def infidelity_steps(jobs: Sequence[Job]) -> Iterator[None]:
    """With Stein's identity for as long as it holds, and else by sampling."""
    jobs = [job for job in jobs if job.mapped]
    if not jobs:
        return
    yield from _clean_passes(jobs)
    for stage in (0, -1):
        counts = {job: checked_counts(job)[stage] for job in jobs if uses_stein(job)}
        if counts:
            yield from _draws(counts, stein=True)
            yield from check_identity(counts)
    if counts := {job: job.settings.n_samples for job in jobs if not uses_stein(job)}:
        yield from _draws(counts, stein=False)


def _scores(pieces: list[Piece], inputs: Tensor, *, with_gradients: bool) -> tuple[Tensor, Tensor | None]:
    classifier, targets = pieces[0].job.prepared.classifier, targets_of(pieces)
    if with_gradients:
        scores, gradients = classifier.gradients(inputs, targets)
        return as_float64(scores), as_float64(gradients)
    return as_float64(scores_of(classifier.logits(inputs), targets)), None


def _clean_passes(jobs: Sequence[Job]) -> Iterator[None]:
    differentiable = jobs[0].prepared.classifier.differentiable

    def work(pieces: list[Piece]) -> None:
        scores, gradients = _scores(pieces, per_row(pieces, lambda job: job.prepared.x), with_gradients=differentiable)
        for row, piece in enumerate(pieces):
            clean = clean_pass(piece.job)
            if gradients is not None:
                clean.gradient = gradients[row].clone()
                clean.slope = float(clean.gradient.square().sum())
            clean.has_gradient = gradients is not None and bool(np.isfinite(clean.slope))
            clean.score, clean.ready = float(scores[row]), True

    return in_batches(jobs, lambda job: range(0 if clean_pass(job).ready else 1), work)


def _draws(counts: dict[Job, int], *, stein: bool) -> Iterator[None]:
    def work(pieces: list[Piece]) -> None:
        drawn = [infidelity_draws(j.settings, draws, j.prepared.x, j.baseline.on_device) for j, draws, _ in pieces]
        inputs = torch.cat([piece.job.prepared.x - noise for piece, (noise, _) in zip(pieces, drawn, strict=True)])
        scores, gradients = _scores(pieces, inputs, with_gradients=stein)
        for piece, (noise, masks) in zip(pieces, drawn, strict=True):
            own_masks = None if masks is None else as_float64(masks)
            own_gradients = None if gradients is None else gradients[piece.rows]
            _record(piece, as_float64(noise), own_masks, scores[piece.rows], own_gradients)

    return in_batches(list(counts), lambda job: range(draws_done(job), counts[job]), work)


def _record(piece: Piece, noise: Tensor, masks: Tensor | None, scores: Tensor, gradients: Tensor | None) -> None:
    job, drops, first = piece.job, drops_of(piece.job), piece.draws.start
    clean = clean_pass(job)
    # A perturbation of nothing drops nothing; the difference would be one batch size's rounding against another's.
    actual = (clean.score - scores) * noise.flatten(1).any(1)
    region = noise if masks is None else masks.expand_as(noise)
    controls = controls_for(noise.shape[1:], noise.device)
    shared, gradient_sum = [actual], drops.gradient_sum
    known = len(drops.shared) - first  # an added method goes over draws that the others already have
    if gradients is not None:
        fresh = torch.cat([torch.zeros_like(gradients[:known]), gradients[known:]])
        before = fresh.cumsum(0) - fresh + gradient_sum
        shared += [
            dots(noise, clean.gradient),
            dots(gradients, clean.gradient),
            (before * fresh).sum((1, 2, 3)),
            (noise * gradients).sum((1, 2, 3)),
        ]
        gradient_sum = before[-1] + fresh[-1]
    columns = [torch.stack(shared, 1), controls.dots(region if gradients is None else gradients)]
    for method in job.mapped:
        predicted = [dots(region if method.algorithm.kind == RELEVANCE else noise, method.map.scored)]
        columns.append(torch.stack(predicted + ([] if gradients is None else [dots(gradients, method.map.scored)]), 1))
    table = to_numpy(torch.cat(columns, 1))  # one copy from the device for the whole batch
    if not np.isfinite(table).all():
        raise InputError(
            "The model's logit or gradient is NaN or infinite on a perturbed image. Use a smaller noise_std or another "
            "baseline, or make the model accept inputs beyond its usual range."
        )
    series = [drops.shared, drops.controls, *(drops.methods[method.key] for method in job.mapped)]
    parts = np.split(table, np.cumsum([column.shape[1] for column in columns[:-1]]), axis=1)
    for store, part in zip(series, parts, strict=True):
        store.extend(first, part)
    drops.gradient_sum = gradient_sum
