"""Checks Stein's identity on the run's own draws.

It needs each drop D to equal the path integral of I·∇f. They part if f jumps, or if autograd misses a branch. The
slopes at both ends of every path are known already, which picks out the draws that are worth a closer look.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from xai_widgets.engine.batching import Piece, in_batches, per_row, targets_of
from xai_widgets.engine.job import Job
from xai_widgets.engine.scorers.infidelity_state import DROP, END_SLOPE, START_SLOPE, clean_pass, drops_of
from xai_widgets.methods.integrated_gradients import quadrature
from xai_widgets.metrics.dots import Array, as_float64, to_numpy
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.models.private_copy import Copier

_TOLERANCE = 0.1  # the RMS gap that passes, as a share of the RMS drop; twice that while more steps halve it
_PATH_STEPS = (4, 12, 48)  # a smooth model's gap shrinks with more steps, and a jump's does not
_SETTLED = 0.2  # a gap that moves by less than this share of itself is no error of the quadrature


class _Suspects:
    """The two draws that the trapezoid rule misses by most, in either direction."""

    def __init__(self, job: Job, count: int) -> None:
        shared, clean = drops_of(job, stein=True).shared.head(count), clean_pass(job)
        rough = (shared[:, START_SLOPE] + shared[:, END_SLOPE]) / 2
        gaps = rough - shared[:, DROP]
        self.draws = sorted({int(gaps.argmin()), int(gaps.argmax())})
        self.drops, self.integrals = shared[self.draws, DROP], rough[self.draws]
        self.shrinking = self.settled = False
        # The slope counts as one more draw, since a few drops can all be small by chance.
        typical = ((np.square(shared[:, DROP]).sum() + job.settings.noise_std**2 * clean.slope) / (count + 1)) ** 0.5
        self._allowed = _TOLERANCE * typical
        self._rounding = 8 * torch.finfo(job.prepared.x.dtype).eps * abs(clean.score)

    def agree(self, drops: Array | None = None) -> bool:
        gap = _rms(self.integrals - (self.drops if drops is None else drops))
        return gap <= self._allowed * (1 + self.shrinking) + self._rounding

    def refine(self, integrals: Array, *, may_settle: bool) -> None:
        gap = _rms(integrals - self.drops)
        self.shrinking = 2 * gap < _rms(self.integrals - self.drops)
        self.settled = may_settle and _rms(integrals - self.integrals) < _SETTLED * gap
        self.integrals = integrals


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def check_identity(counts: dict[Job, int]) -> Iterator[None]:
    """Decides, for each job, whether the identity holds on that many draws."""
    suspects = {job: _Suspects(job, n) for job, n in counts.items() if n not in drops_of(job).identity_holds}
    for steps in _PATH_STEPS:
        unclear = {job: own for job, own in suspects.items() if not (own.agree() or own.settled)}
        if unclear:
            yield from _integrate(unclear, steps)
    for job, own in suspects.items():
        drops, holds = drops_of(job, stein=True), own.agree()
        if not holds and own.agree(_drops_in_float64(job, own.draws)):
            holds = True
            drops.rounded.add(counts[job])
        drops.identity_holds[counts[job]] = holds


def _noise(job: Job, draws: list[int]) -> Tensor:
    x, baseline = job.prepared.x, job.baseline.on_device
    return torch.cat([infidelity_draws(job.settings, range(draw, draw + 1), x, baseline)[0] for draw in draws])


def _integrate(suspects: dict[Job, _Suspects], steps: int) -> Iterator[None]:
    found: dict[Job, list[float]] = {job: [] for job in suspects}

    def work(pieces: list[Piece]) -> None:
        noise = torch.cat([_noise(job, [suspects[job].draws[place] for place in places]) for job, places, _ in pieces])
        x = per_row(pieces, lambda job: job.prepared.x)
        path = quadrature(steps, x.device, x.dtype)
        mean = pieces[0].job.prepared.classifier.path_gradients(x - noise, x, targets_of(pieces), *path)
        integrals = to_numpy((as_float64(noise) * as_float64(mean)).sum((1, 2, 3)))
        for piece in pieces:
            found[piece.job] += integrals[piece.rows].tolist()

    yield from in_batches(list(suspects), lambda job: range(len(found[job]), len(suspects[job].draws)), work)
    for job, own in suspects.items():
        own.refine(np.array(found[job]), may_settle=steps != _PATH_STEPS[0])


def _drops_in_float64(job: Job, draws: list[int]) -> Array | None:
    """The drops without float32's rounding, which on a huge input can exceed them. None if the model cannot do that."""
    classifier, x = job.prepared.classifier, as_float64(job.prepared.x)[None]

    def widened(tensor: Tensor) -> Tensor:
        return tensor.to(x.device, torch.float64 if tensor.is_floating_point() else tensor.dtype)

    try:
        with torch.no_grad():
            module = Copier(widened).model(classifier.module)
            points = torch.cat([x, x - as_float64(_noise(job, draws))])
            scores = [float(classifier.head.logits(module, one.clone())[0, job.target]) for one in points.split(1)]
    except Exception:  # such as a cast to float32 inside its forward
        return None
    return scores[0] - np.array(scores[1:])
