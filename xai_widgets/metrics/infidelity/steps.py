"""The steps of infidelity: the model's response to each perturbation, shared by all methods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, targets_of
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.methods.base import RELEVANCE
from xai_widgets.metrics.controls import controls_for
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.metrics.infidelity.state import checked_counts, clean_pass, draws_done, drops_of, uses_stein
from xai_widgets.metrics.infidelity.stein_check import check_identity
from xai_widgets.models.routes import scores_of
from xai_widgets.numerics import as_float64, dots, to_numpy

_CLEAN = -1  # the clean image goes before draw 0, in the same batch


def infidelity_steps(jobs: Sequence[Job]) -> Iterator[None]:
    """Computes the draws: with Stein's identity for as long as it holds, and else by sampling."""
    jobs = [job for job in jobs if job.mapped]
    for job in filter(uses_stein, jobs):
        if not (clean := clean_pass(job)).is_recorded:
            clean.continuity, clean.is_recorded = job.prepared.classifier.continuity(job.prepared.x), True
    for stage in (0, -1):
        counts = {job: (checked_counts(job) or [job.settings.n_samples])[stage] for job in filter(uses_stein, jobs)}
        if counts:
            yield from _draws(counts, stein=True)
            yield from check_identity({job: n for job, n in counts.items() if uses_stein(job) and checked_counts(job)})
    if counts := {job: job.settings.n_samples for job in jobs if not uses_stein(job)}:
        yield from _draws(counts, stein=False)


def _scores(pieces: list[Piece], inputs: Tensor, *, with_gradients: bool) -> tuple[Tensor, Tensor | None]:
    classifier, targets = pieces[0].job.prepared.classifier, targets_of(pieces)
    if with_gradients:
        scores, gradients = classifier.gradients(inputs, targets)
        return as_float64(scores), as_float64(gradients)  # drops are small differences, so sums are in float64
    return as_float64(scores_of(classifier.logits(inputs), targets)), None


def _draws(counts: dict[Job, int], *, stein: bool) -> Iterator[None]:
    def missing(job: Job) -> range:
        if stein and not uses_stein(job):  # a gradient has turned out not to be finite
            return range(0)
        clean = clean_pass(job)
        is_known = clean.has_gradient is not None if stein else clean.ready
        return range(draws_done(job) if is_known else _CLEAN, counts[job])

    def work(pieces: list[Piece]) -> None:
        rests = [_without_clean(piece) for piece in pieces]
        drawn = [infidelity_draws(j.settings, draws, j.prepared.x, j.baseline.on_device) for j, draws, _ in rests]
        inputs = []
        for (job, draws, _), (noise, _) in zip(pieces, drawn, strict=True):
            inputs += ([job.prepared.x[None]] if _CLEAN in draws else []) + [job.prepared.x - noise]
        scores, gradients = _scores(pieces, torch.cat(inputs), with_gradients=stein)
        for (job, draws, rows), rest, (noise, masks) in zip(pieces, rests, drawn, strict=True):
            if _CLEAN in draws:
                clean_pass(job).fill(scores[rows.start], None if gradients is None else gradients[rows.start])
            if rest.draws and uses_stein(job) == stein:
                own_masks = None if masks is None else as_float64(masks)
                own_gradients = None if gradients is None else gradients[rest.rows]
                _record(rest, as_float64(noise), own_masks, scores[rest.rows], own_gradients)

    return in_batches(list(counts), missing, work)


def _without_clean(piece: Piece) -> Piece:
    skipped = _CLEAN in piece.draws
    return Piece(piece.job, piece.draws[skipped:], slice(piece.rows.start + skipped, piece.rows.stop))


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
            (before * fresh).flatten(1).sum(1),
            (noise * gradients).flatten(1).sum(1),
        ]
        gradient_sum = before[-1] + fresh[-1]
    columns = [torch.stack(shared, 1), controls.dots(region if gradients is None else gradients)]
    for method in job.mapped:
        predicted = [dots(region if method.algorithm.kind == RELEVANCE else noise, method.map.scored)]
        columns.append(torch.stack(predicted + ([] if gradients is None else [dots(gradients, method.map.scored)]), 1))
    table = to_numpy(torch.cat(columns, 1))  # one copy from the device for the whole batch
    if not (is_finite := np.isfinite(table).all(1)).all():
        if gradients is not None:  # sampling needs none
            drops.first_without_gradient = first + int(is_finite.argmin())
            return
        raise InputError(
            "The model's logit is NaN or infinite on a perturbed image. Use a smaller noise_std or another "
            "baseline, or make the model accept inputs beyond its usual range."
        )
    series = [drops.shared, drops.controls, *(drops.methods[method.key] for method in job.mapped)]
    parts = np.split(table, np.cumsum([column.shape[1] for column in columns[:-1]]), axis=1)
    for store, part in zip(series, parts, strict=True):
        store.extend(first, part)
    drops.gradient_sum = gradient_sum
