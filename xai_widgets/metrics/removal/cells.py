"""The removal test's draws and controls. docs/reference/metrics.md has the definition.

It adapts the symmetric relevance gain of Blücher, Vielhaben and Strodthoff (2024).
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME, cell_sides
from xai_widgets.metrics.controls import along_each, blob, tents
from xai_widgets.metrics.draws import removal_generator
from xai_widgets.numerics import Array

CELLS_A_SIDE = 14  # of a picture's shorter side
CELLS = {SIGNAL: 50, VOLUME: 200}
_FEWEST_CELLS = 2  # along an axis
SHARES = 4
PASSES = 2 * SHARES  # of one map in one draw: for each share, the picture without its bottom and without its top
_CHANCE_KNOTS = 7


def _sides(size: Sequence[int]) -> tuple[int, ...]:
    if len(size) == PICTURE:
        return (max(1, round(min(size) / CELLS_A_SIDE)),) * PICTURE
    return cell_sides(size, CELLS[len(size)], _FEWEST_CELLS)


def grid_in_words(axes: int) -> str:
    return f"{CELLS_A_SIDE} cells to the shorter side" if axes == PICTURE else f"about {CELLS[axes]} cells"


class RemovalDraw:
    """A grid of cells at a random offset, an order for ties, the shares to try and a blind map. All maps share it."""

    def __init__(self, seed: int, index: int, *size: int) -> None:
        generator, sides = removal_generator(seed, index), _sides(size)
        offsets = generator.integers(sides)
        self.shares: Array = (np.arange(SHARES) + generator.random()) / SHARES
        self._knots = generator.standard_normal((_CHANCE_KNOTS,) * len(size))
        # Along each axis, the cell of each pixel.
        self.cell_of = [(np.arange(n) + offset) // side for n, offset, side in zip(size, offsets, sides, strict=True)]
        self._areas = functools.reduce(np.multiply.outer, map(np.bincount, self.cell_of))
        self._tie_order = generator.permutation(self._areas.size)

    @property
    def chance(self) -> Array:
        """Upsampled normal noise, as smooth as a real map and as blind as can be."""
        return along_each(self._knots, (tents(_CHANCE_KNOTS, len(axis)).numpy().T for axis in self.cell_of))

    def cell_means(self, importance: Array) -> Array:
        """One value a cell, on a scale of about 1."""
        sums = importance
        for axis, cell_of in enumerate(self.cell_of):
            sums = np.add.reduceat(sums, np.flatnonzero(np.diff(cell_of, prepend=-1)), axis)
        # In float32, so that cells of one value stay tied although those at the border are smaller.
        return (sums / self._areas / (np.abs(sums).max() or 1)).astype(np.float32)

    def middles(self, importance: Array) -> Array:
        """For each cell, the share of the area that goes before its middle. At share p, those up to p are on top."""
        order = np.lexsort((self._tie_order, -self.cell_means(importance).ravel()))
        areas = self._areas.ravel()[order]
        middles = np.empty(len(order))
        middles[order] = (areas.cumsum() - areas / 2) / importance.size
        return middles.reshape(self._areas.shape)

    def kept_cells(self, importance: Array) -> NDArray[np.bool_]:
        """(PASSES, *grid): the cells that show x. First the top 1 − p for each share p, then all but the top p.

        Both pictures of a pair have lost the same area, so what any removal does to the model cancels.
        """
        middles, shares = self.middles(importance), self.shares.reshape(-1, *(1,) * importance.ndim)
        return np.concatenate([middles <= 1 - shares, middles > shares])

    def similarity(self, importance: Array, other: Array) -> float:
        """The correlation of two maps over the cells; 0 if one is flat."""
        first, second = (self.cell_means(plane).ravel() for plane in (importance, other))
        return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0

    def to_pixels(self, cells: NDArray[np.generic], device: torch.device | str = "cpu") -> Tensor:
        """(…, *size) on the device, from a value for each cell."""
        values = torch.from_numpy(cells).to(device)
        for axis, cell_of in enumerate(reversed(self.cell_of), 1):
            values = values.index_select(-axis, torch.from_numpy(cell_of).to(device))
        return values


def gains(scores: Array) -> Array:
    """Each draw's removal gain, from (…, PASSES) values of f in the order of `kept_cells`."""
    return (scores[..., :SHARES] - scores[..., SHARES:]).mean(-1)


def edges(x: Tensor, picture: Tensor) -> Array:
    """The gradient magnitude by Sobel's operator: of the grey picture, or over a signal's or a volume's channels."""
    is_picture = x.ndim - 1 == PICTURE
    planes = [picture.numpy() @ np.array([0.299, 0.587, 0.114])] if is_picture else x.double().numpy()
    slopes = (ndimage.sobel(plane, axis) for plane in planes for axis in range(plane.ndim))
    return np.abs(functools.reduce(np.hypot, slopes))


def centre(size: Sequence[int]) -> Array:
    """A blob in the middle, where photographers put their subject."""
    return functools.reduce(np.multiply.outer, (blob(length).numpy() for length in size))
