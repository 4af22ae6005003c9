"""ROAD: removes the least and the most important pixels, and fills them in so that the holes' shape gives no hint.

Each removed pixel is the weighted mean of its neighbours, 1/6 direct and 1/12 diagonal.

That is one linear system for each mask and channel. All are solved at once, on the image's device, by conjugate
gradients with a multigrid preconditioner, whose number of iterations hardly grows with the size of a hole.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.axes import PICTURE
from xai_widgets.columns import Column
from xai_widgets.engine.job import Job
from xai_widgets.metrics.altered import AlteredScorer, Guide, first_pixels, with_chance
from xai_widgets.metrics.draws import imputation_noise
from xai_widgets.numerics import Array
from xai_widgets.records import Fact
from xai_widgets.settings import Settings

_TOLERANCE = 1e-5  # of the error's energy norm, against that of the first guess
_MOST_ITERATIONS = 500
_COARSEST = 2  # pixels a side
_CPU_VALUES = 2**18  # solved at once, so that they stay in the processor's cache
_HELP = "Half the gap in the class's probability between filling in the least and the most important pixels."
_SHARES = np.arange(1, 10) / 10
_NOISE_STD = 0.01


def _blurred(values: Tensor) -> Tensor:
    """Convolves with [1 2 1]ᵀ[1 2 1], which is twelve times the neighbours' weights around a centre of 4."""
    down = 2 * values
    down[..., 1:, :] += values[..., :-1, :]
    down[..., :-1, :] += values[..., 1:, :]
    across = 2 * down
    across[..., 1:] += down[..., :-1]
    across[..., :-1] += down[..., 1:]
    return across


class _Grid:
    """The system at one resolution. `unknown` is (n, 1, H, W), and 1 where a pixel is to be found."""

    def __init__(self, unknown: Tensor) -> None:
        self.unknown = unknown
        self._weights = _blurred(torch.ones_like(unknown[:1]))  # less at the border, where neighbours are missing
        self._relaxation = unknown / self._weights
        # A coarse pixel is known if any of its four is, so that no correction reaches across a known pixel.
        is_fine = max(unknown.shape[2:]) > _COARSEST
        self._coarser = _Grid(-F.max_pool2d(-unknown, 2, ceil_mode=True)) if is_fine else None

    def imbalance(self, values: Tensor) -> Tensor:
        """How far each unknown pixel lies below the mean of its neighbours, times their weight."""
        return _blurred(values).addcmul_(self._weights, values, value=-1).mul_(self.unknown)

    def estimate(self, residual: Tensor) -> Tensor:
        """Roughly the change that removes this imbalance. Symmetric, as conjugate gradients need."""
        change = self._relaxation * residual
        if self._coarser is not None:
            left = F.avg_pool2d(self.imbalance(change).add_(residual), 2, ceil_mode=True, divisor_override=1)
            coarse = F.interpolate(self._coarser.estimate(left.mul_(self._coarser.unknown)), scale_factor=2)
            change += coarse[..., : change.shape[2], : change.shape[3]]
        return change.addcmul_(self._relaxation, self.imbalance(change).add_(residual))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((2, 3), keepdim=True)


def _solved(x: Tensor, removed: Tensor) -> Tensor:
    grid = _Grid(removed.to(x.dtype))
    # Around the mean and at unit size, so that the tolerance means the same in any units.
    centre = x.mean((1, 2), keepdim=True)
    size = (x - centre).abs().max().clamp_min(torch.finfo(x.dtype).tiny)
    values = (x - centre) / size * ~removed
    residual = grid.imbalance(values)
    direction = grid.estimate(residual)
    energy = _dot(residual, direction)
    enough = (_TOLERANCE**2 * energy).clamp_min(1e-20)
    for _ in range(_MOST_ITERATIONS):
        # A system that is solved stands still, so that its result does not depend on the others.
        if not bool((unsolved := energy > enough).any()):
            return torch.where(removed, values * size + centre, x)
        effect = grid.imbalance(direction)
        step = torch.where(unsolved, -energy / _dot(direction, effect), 0)
        values.addcmul_(step, direction)
        estimate = grid.estimate(residual.addcmul_(step, effect))
        energy, before = _dot(residual, estimate), energy
        direction = estimate.addcmul_(torch.where(unsolved, energy / before, 0), direction)
    raise ArithmeticError("the imputation did not converge")


def imputed(x: Tensor, removed: Tensor) -> Tensor:
    """(n, C, H, W), from the image and (n, 1, H, W) masks, each of which leaves at least one pixel."""
    at_once = max(1, _CPU_VALUES // x.numel()) if x.device.type == "cpu" else len(removed)
    return torch.cat([_solved(x, removed[first : first + at_once]) for first in range(0, len(removed), at_once)])


class Road(AlteredScorer):
    name = "road"
    title = "ROAD"
    references = ("Rong et al. (2022), A Consistent and Efficient Evaluation Strategy for Attribution Methods, ICML",)
    columns = with_chance(Column(name, title, _HELP, "higher", place=43))
    depends_on = ("seed",)

    def why_unavailable(self, job: Job) -> str | None:
        if job.settings.axes != PICTURE:
            return "its weights are for a pixel's eight neighbours in a picture. Use 'removal' or 'deletion'"
        return super().why_unavailable(job)

    def count(self, job: Job) -> int:
        return 2 * len(_SHARES)

    def altered(self, guide: Guide, steps: slice) -> Tensor:
        job, ranks, pixels = guide.job, guide.ranks, guide.ranks.numel()
        counts = np.minimum((_SHARES * pixels).round(), pixels - 1)
        removed = torch.cat([first_pixels(pixels - 1 - ranks, counts), first_pixels(ranks, counts)])[steps]
        noise = self.memory(job, lambda: imputation_noise(job.settings.seed, job.prepared.x))
        return imputed(job.prepared.x, removed) + _NOISE_STD * noise * removed

    def value(self, job: Job, probabilities: Array) -> float:
        without_least, without_most = probabilities.reshape(2, -1)
        return float((without_least - without_most).mean() / 2)

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "ROAD (Rong et al., 2022) is half the difference in the class's probability between removing the least "
            "and the most important pixels, averaged over shares from 10% to 90%. Removed pixels are imputed from "
            f"their neighbours, with noise of σ = {_NOISE_STD}."
        )


ROAD = Road()
