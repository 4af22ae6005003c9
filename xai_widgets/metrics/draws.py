"""Perturbations. Draw i depends only on the seed, the metric, i and the shape, and is the same on every device."""

from __future__ import annotations

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xai_widgets.axes import spans
from xai_widgets.settings import Settings

_GAUSSIAN, _SQUARE, _UNIFORM, _REMOVAL = 0, 1, 2, 4
_TIES, _IMPUTATION = 20, 21
_THREADS_FROM = 2**20  # elements; numpy draws without the GIL, and a GPU should not wait for one core
_MOST_THREADS = 5
_REMEMBERED_DRAWS, _REMEMBERED_ELEMENTS = 16, 2**19  # at most 64 MB


def _generator(seed: int, stream: int, index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def _generate(seed: int, stream: int, index: int, shape: torch.Size) -> NDArray[np.float32]:
    generator = _generator(seed, stream, index)
    return (generator.random if stream == _UNIFORM else generator.standard_normal)(shape, dtype=np.float32)


# A new σ or r scales the same noise, and drawing it would take a GPU's host longer than the model's passes.
_remembered = functools.lru_cache(maxsize=2 * _REMEMBERED_DRAWS)(_generate)


def _unit_noise(seed: int, stream: int, indices: range, like: Tensor) -> Tensor:
    noise = np.empty((len(indices), *like.shape), np.float32)

    def fill(row: int) -> None:
        is_kept = indices[row] < _REMEMBERED_DRAWS and like.numel() <= _REMEMBERED_ELEMENTS
        noise[row] = (_remembered if is_kept else _generate)(seed, stream, indices[row], like.shape)

    if noise.size >= _THREADS_FROM:
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
            list(pool.map(fill, range(len(indices))))
    else:
        for row in range(len(indices)):
            fill(row)
    return torch.from_numpy(noise).to(like)


def sensitivity_draws(settings: Settings, indices: range, x: Tensor) -> Tensor:
    """y − x: uniform in ±radius."""
    return (_unit_noise(settings.seed, _UNIFORM, indices, x) * 2 - 1) * settings.radius


def infidelity_draws(settings: Settings, indices: range, x: Tensor, baseline: Tensor) -> tuple[Tensor, Tensor | None]:
    """The perturbations I; and for square removal the (n, 1, *size) masks, 1 inside the square."""
    if settings.perturbation == "gaussian":
        return _unit_noise(settings.seed, _GAUSSIAN, indices, x) * settings.noise_std, None
    size = x.shape[1:]
    sides = [max(1, round(settings.square_size * span)) for span in spans(size)]
    masks = np.zeros((len(indices), 1, *size), np.float32)
    for mask, index in zip(masks, indices, strict=True):
        places = _generator(settings.seed, _SQUARE, index).random(len(size))
        starts = [math.floor(place * (n - side + 1)) for place, n, side in zip(places, size, sides, strict=True)]
        mask[:, *(slice(start, start + side) for start, side in zip(starts, sides, strict=True))] = 1
    inside = torch.from_numpy(masks).to(x)
    return inside * (x - baseline), inside


def removal_generator(seed: int, index: int) -> np.random.Generator:
    """The source of all that is random in one draw of the removal test."""
    return _generator(seed, _REMOVAL, index)


def tie_order(seed: int, pixels: int) -> np.ndarray:
    """The order in which pixels of equal importance are taken."""
    return _generator(seed, _TIES, 0).permutation(pixels)


def imputation_noise(seed: int, x: Tensor) -> Tensor:
    """Standard normal, and shaped as x."""
    return _unit_noise(seed, _IMPUTATION, range(1), x)[0]
