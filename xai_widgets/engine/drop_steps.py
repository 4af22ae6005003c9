"""The steps of infidelity: the model's response to each perturbation, shared by all methods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, per_row, targets_of
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.methods.base import RELEVANCE
from xai_widgets.methods.integrated_gradients import quadrature
from xai_widgets.metrics.controls import controls_for
from xai_widgets.metrics.dots import as_float64, dots, to_numpy
from xai_widgets.metrics.draws import check_draws, infidelity_draws
from xai_widgets.models.routes import scores_of

_CHECK_DRAWS = 4
_CHECK_SIGMA = 0.003
# Path steps, and the largest RMS gap in units of σ‖∇f‖. Most models pass the first, which is cheap and stricter.
_CHECK_ROUNDS = ((2, 0.15), (8, 0.2))


def _scores(pieces: list[Piece], inputs: Tensor, *, with_gradients: bool) -> tuple[Tensor, Tensor | None]:
    classifier, targets = pieces[0].job.prepared.classifier, targets_of(pieces)
    if with_gradients:
        scores, gradients = classifier.gradients(inputs, targets)
        return as_float64(scores), as_float64(gradients)
    return as_float64(scores_of(classifier.logits(inputs), targets)), None


def anchors(jobs: Sequence[Job]) -> Iterator[None]:
    differentiable = jobs[0].prepared.classifier.differentiable

    def work(pieces: list[Piece]) -> None:
        scores, gradients = _scores(pieces, per_row(pieces, lambda job: job.prepared.x), with_gradients=differentiable)
        for row, piece in enumerate(pieces):
            anchor = piece.job.anchor
            if gradients is None:
                anchor.stein_holds = False
            else:
                anchor.gradient = gradients[row].clone()
                anchor.slope = float(anchor.gradient.square().sum())
                if not np.isfinite(anchor.slope):
                    anchor.stein_holds = False
            anchor.score, anchor.ready = float(scores[row]), True

    return in_batches(jobs, lambda job: range(1 if job.mapped and not job.anchor.ready else 0), work)


def stein_check(jobs: Sequence[Job]) -> Iterator[None]:
    """Compares actual drops with the path integral of I·∇f. They part if f jumps, or if autograd misses a branch."""
    for steps, limit in _CHECK_ROUNDS:
        gaps: dict[Job, list[float]] = {job: [] for job in jobs if job.awaits_check}
        if gaps:
            yield from _measure_gaps(gaps, steps)
        for job, found in gaps.items():
            rounding = 8 * torch.finfo(job.prepared.x.dtype).eps * abs(job.anchor.score)
            if np.sqrt(np.mean(np.square(found))) <= limit * _check_sigma(job) * job.anchor.slope**0.5 + rounding:
                job.anchor.stein_holds = True
            elif steps == _CHECK_ROUNDS[-1][0]:
                job.anchor.stein_holds = False


def _check_sigma(job: Job) -> float:
    return _CHECK_SIGMA * max(1.0, job.prepared.spread / 2)  # on inputs of ±1024, 0.003 would be rounding


def _measure_gaps(gaps: dict[Job, list[float]], steps: int) -> Iterator[None]:
    def work(pieces: list[Piece]) -> None:
        noise = torch.cat(
            [check_draws(piece.draws, piece.job.prepared.x) * _check_sigma(piece.job) for piece in pieces]
        )
        x = per_row(pieces, lambda job: job.prepared.x)
        scores, _ = _scores(pieces, x - noise, with_gradients=False)
        path = quadrature(steps, x.device, x.dtype)
        mean = pieces[0].job.prepared.classifier.path_gradients(x - noise, x, targets_of(pieces), *path)
        ends = to_numpy(scores + (as_float64(noise) * as_float64(mean)).sum((1, 2, 3)))
        for piece in pieces:
            gaps[piece.job] += (ends[piece.rows] - piece.job.anchor.score).tolist()

    return in_batches(list(gaps), lambda job: range(len(gaps[job]), _CHECK_DRAWS), work)


def infidelity(jobs: Sequence[Job], *, stein: bool) -> Iterator[None]:
    def missing(job: Job) -> range:
        return range(job.infidelity_done, job.settings.n_samples) if job.stein == stein else range(0)

    def work(pieces: list[Piece]) -> None:
        drawn = [infidelity_draws(p.job.settings, p.draws, p.job.prepared.x, p.job.prepared.baseline) for p in pieces]
        inputs = torch.cat([piece.job.prepared.x - noise for piece, (noise, _) in zip(pieces, drawn, strict=True)])
        scores, gradients = _scores(pieces, inputs, with_gradients=stein)
        for piece, (noise, masks) in zip(pieces, drawn, strict=True):
            own_gradients = None if gradients is None else gradients[piece.rows]
            _record(
                piece,
                as_float64(noise),
                None if masks is None else as_float64(masks),
                scores[piece.rows],
                own_gradients,
            )

    return in_batches(jobs, missing, work)


def _record(piece: Piece, noise: Tensor, masks: Tensor | None, scores: Tensor, gradients: Tensor | None) -> None:
    job, drops, first = piece.job, piece.job.drops, piece.draws.start
    # A perturbation of nothing drops nothing; the difference would be one batch size's rounding against another's.
    actual = (job.anchor.score - scores) * noise.flatten(1).any(1)
    region = noise if masks is None else masks.expand_as(noise)
    controls = controls_for(noise.shape[1:], noise.device)
    shared, gradient_sum = [actual], drops.gradient_sum
    known = len(drops.shared) - first  # an added method goes over draws that the others already have
    if gradients is not None:
        fresh = torch.cat([torch.zeros_like(gradients[:known]), gradients[known:]])
        before = fresh.cumsum(0) - fresh + gradient_sum
        shared += [
            dots(noise, job.anchor.gradient),
            dots(gradients, job.anchor.gradient),
            (before * fresh).sum((1, 2, 3)),
        ]
        gradient_sum = before[-1] + fresh[-1]
    columns = [torch.stack(shared, 1), controls.dots(region if gradients is None else gradients)]
    for state in job.mapped:
        predicted = [dots(region if state.algorithm.kind == RELEVANCE else noise, state.map.scored)]
        columns.append(torch.stack(predicted + ([] if gradients is None else [dots(gradients, state.map.scored)]), 1))
    table = to_numpy(torch.cat(columns, 1))  # one copy from the device for the whole batch
    if not np.isfinite(table).all():
        raise InputError(
            "The model's logit or gradient is NaN or infinite on a perturbed image. Use a smaller noise_std or another "
            "baseline, or make the model accept inputs beyond its usual range."
        )
    series = [drops.shared, drops.controls, *(drops.methods[state.key] for state in job.mapped)]
    parts = np.split(table, np.cumsum([column.shape[1] for column in columns[:-1]]), axis=1)
    for store, part in zip(series, parts, strict=True):
        store.extend(first, part)
    drops.gradient_sum = gradient_sum
