"""Checks Stein's identity on the run's own draws, for what the recorded pass cannot settle.

That is a steep gate, a branch in Python, a detour through numpy, or a backward pass of the model's own. Each drop D
must equal the path integral of I·∇f. The slopes at both ends of every path pick out the draws worth a closer look.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from xai_widgets.axes import per_sample
from xai_widgets.engine.batching import Piece, in_batches, per_row, targets_of
from xai_widgets.engine.job import Job
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.metrics.infidelity.state import DROP, END_SLOPE, START_SLOPE, clean_pass, drops_of
from xai_widgets.numerics import Array, as_float64, to_numpy

# No stretch gets shorter. Draws would hardly ever land on a steeper rise, so to Stein's identity it is a jump.
_SHORTEST = 1 / 64
_TOLERANCE = 0.1  # the RMS gap that ends the check, as a share of the RMS drop
# Sampling errs by about 1/√n of the drop, so on few draws it is no cure for a small jump.
_SHARE_OF_SAMPLINGS_ERROR, _WIDEST_GAP = 0.6, 0.2
# A rise counts as a jump if no draw has so steep a slope, and it makes up this share of the RMS drop.
_UNSEEN_RISE, _USUAL_SLOPE = 0.5, 3  # the slope is in RMS drops, for draws that are all flat by chance
_CANCELLING = 3  # tolerances: stretches that miss by more than this together can add up to no gap by luck
_ROUNDS = (1, 2, 2, 3, 4, 4, 8, 8)  # stretches halved for each draw. Fixed, so that no batch size changes the answer.


class SampledPath:
    """The drop so far, and its slope, at some places from 0 to 1 of the way."""

    def __init__(self, drop: float, start_slope: float, end_slope: float, *, largest_spike: float) -> None:
        """`largest_spike` is the most of a drop that one narrow spike in the slope may account for."""
        self._points = np.array([(0, 0, start_slope), (1, drop, end_slope)], dtype=float)
        self._largest_spike = largest_spike

    def add(self, place: float, drop: float, slope: float) -> None:
        self._points = np.insert(self._points, np.searchsorted(self._points[:, 0], place), (place, drop, slope), axis=0)

    def gaps(self) -> Array:
        """For each stretch between two places, the slopes' integral less the drop across it."""
        lengths, drops, _ = np.diff(self._points, axis=0).T
        first, last = lengths * self._points[:-1, 2], lengths * self._points[1:, 2]
        # A ViT's slope has spikes too narrow to resolve. So on a short stretch, any slope between its ends' will do.
        nearest = np.clip(drops, np.minimum(first, last), np.maximum(first, last))
        flatter = np.where(np.abs(first) < np.abs(last), first, last)
        nearest = np.clip(nearest, flatter - self._largest_spike, flatter + self._largest_spike)
        return np.where(lengths <= 2 * _SHORTEST, nearest, (first + last) / 2) - drops

    def rise_beyond(self, slope: float) -> float:
        """How much of the drop, up or down, is due to its being steeper than that."""
        lengths, drops, _ = np.diff(self._points, axis=0).T
        most = slope * lengths
        return abs(float((drops - drops.clip(-most, most)).sum()))

    def middles(self) -> list[tuple[float, float]]:
        """The size of the gap, and the middle, of each stretch that can still be halved."""
        stretches = zip(np.abs(self.gaps()), self._points[:-1, 0], self._points[1:, 0], strict=True)
        return [(gap, (start + end) / 2) for gap, start, end in stretches if end - start > _SHORTEST]


class _Suspects:
    """The draws that get a closer look, and what it has shown so far."""

    def __init__(self, job: Job, count: int) -> None:
        shared, clean = drops_of(job, stein=True).shared.head(count), clean_pass(job)
        self.draws = _oddest_draws(shared)
        typical = _typical_drop(shared[:, DROP], job.settings.noise_std**2 * clean.slope)
        rounding = 8 * torch.finfo(job.prepared.x.dtype).eps * abs(clean.score)
        self._small = _TOLERANCE * typical + rounding
        self._bearable = np.clip(_SHARE_OF_SAMPLINGS_ERROR / count**0.5, _TOLERANCE, _WIDEST_GAP) * typical + rounding
        self._largest_unseen_rise = _UNSEEN_RISE * typical + rounding
        self._steepest_seen = max(np.abs(shared[:, END_SLOPE]).max(), _USUAL_SLOPE * typical)
        ends = shared[:, [DROP, START_SLOPE, END_SLOPE]]
        self.paths = {draw: SampledPath(*ends[draw], largest_spike=self._small) for draw in self.draws}

    def _gaps(self) -> Array:
        return np.array([path.gaps().sum() for path in self.paths.values()])

    def _scatter(self) -> float:
        return _rms(np.array([np.linalg.norm(path.gaps()) for path in self.paths.values()]))

    def agree_clearly(self) -> bool:
        return _rms(self._gaps()) <= self._small and self._scatter() <= _CANCELLING * self._small

    def agree(self) -> bool:
        """The last word on whether the integrals match the drops."""
        # A gap that is spread along the path, as a wrong gradient's is, has little scatter. It biases every draw.
        allowed = np.clip(2 * self._scatter(), self._small, self._bearable)
        # The estimate lacks whatever comes from slopes that no draw lands on.
        unseen = max(path.rise_beyond(self._steepest_seen) for path in self.paths.values())
        return bool(_rms(self._gaps()) <= allowed and unseen <= self._largest_unseen_rise)

    def worst_places(self, count: int) -> list[tuple[int, float]]:
        """The midpoints of the path segments with the largest integration error, each with its draw."""
        middles = [(-gap, draw, place) for draw, path in self.paths.items() for gap, place in path.middles()]
        return [(draw, place) for _, draw, place in sorted(middles)[:count]]


def _oddest_draws(shared: Array) -> list[int]:
    """The two that the trapezoid rule misses by most, in either direction; and the highest and the lowest drop.

    Rough slopes can hide a jump from the rule, but a large one still puts its draw at one end of the drops.
    """
    gaps = (shared[:, START_SLOPE] + shared[:, END_SLOPE]) / 2 - shared[:, DROP]
    return sorted({int(draw) for values in (gaps, shared[:, DROP]) for draw in (values.argmin(), values.argmax())})


def _typical_drop(drops: Array, predicted_square: float) -> float:
    """The RMS drop. A few drops can all be small by chance, so what the clean slope predicts counts as one more."""
    total = np.square(drops).sum()
    # But only as far as chance explains it: a norm layer can make the slope huge on a flat part of the image.
    credible = min(predicted_square, total / chdtri(len(drops), 0.99))
    return float(((total + credible) / (len(drops) + 1)) ** 0.5)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def check_identity(counts: dict[Job, int]) -> Iterator[None]:
    """Decides, for each job, whether the identity holds on that many draws."""
    suspects = {job: _Suspects(job, n) for job, n in counts.items() if n not in drops_of(job).identity_holds}
    unclear = suspects
    for count in _ROUNDS:
        if unclear := {job: own for job, own in unclear.items() if not own.agree_clearly()}:
            yield from _look_closer(unclear, count)
    for job, own in suspects.items():
        drops_of(job, stein=True).identity_holds[counts[job]] = own.agree()


def _noise(job: Job, draws: list[int]) -> Tensor:
    x, baseline = job.prepared.x, job.baseline.on_device
    each = {draw: infidelity_draws(job.settings, range(draw, draw + 1), x, baseline)[0] for draw in set(draws)}
    return torch.cat([each[draw] for draw in draws])


def _look_closer(suspects: dict[Job, _Suspects], count: int) -> Iterator[None]:
    waiting = {job: own.worst_places(count * len(own.draws)) for job, own in suspects.items()}

    def work(pieces: list[Piece]) -> None:
        points = [(job, *point) for job, taken, _ in pieces for point in waiting[job][: len(taken)]]
        noise = torch.cat([_noise(job, [draw for _, draw, _ in points[rows]]) for job, _, rows in pieces])
        places = per_sample(noise.new_tensor([place for _, _, place in points]), noise)
        inputs = per_row(pieces, lambda job: job.prepared.x) - places * noise
        scores, gradients = pieces[0].job.prepared.classifier.gradients(inputs, targets_of(pieces))
        slopes = (as_float64(noise) * as_float64(gradients)).flatten(1).sum(1)
        readings = to_numpy(torch.stack([as_float64(scores), slopes], 1))
        readings[np.isinf(readings)] = np.nan  # fails the check as well, and without numpy's warnings
        for (job, draw, place), (score, slope) in zip(points, readings, strict=True):
            suspects[job].paths[draw].add(place, clean_pass(job).score - score, slope)
            del waiting[job][0]

    return in_batches(list(suspects), lambda job: range(len(waiting[job])), work)
