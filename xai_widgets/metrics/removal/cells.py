"""The removal test's draws and controls. docs/reference/metrics.md has the definition.

It adapts the symmetric relevance gain of Blücher, Vielhaben and Strodthoff (2024).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from xai_widgets.metrics.controls import blob, tents
from xai_widgets.metrics.draws import removal_generator
from xai_widgets.numerics import Array

CELLS_A_SIDE = 14
SHARES = 4
PASSES = 2 * SHARES  # of one map in one draw: for each share, the picture without its bottom and without its top
_CHANCE_KNOTS = 7


class RemovalDraw:
    """A grid of cells at a random offset, an order for ties, the shares to try and a blind map. All maps share it."""

    def __init__(self, seed: int, index: int, height: int, width: int) -> None:
        generator = removal_generator(seed, index)
        side = max(1, round(min(height, width) / CELLS_A_SIDE))
        down, across = generator.integers(side, size=2)
        self.shares: Array = (np.arange(SHARES) + generator.random()) / SHARES
        self._knots = generator.standard_normal((_CHANCE_KNOTS, _CHANCE_KNOTS))
        # The cell of each row and each column of pixels.
        self.rows, self.columns = (np.arange(height) + down) // side, (np.arange(width) + across) // side
        self._areas = np.outer(np.bincount(self.rows), np.bincount(self.columns))
        self._tie_order = generator.permutation(self._areas.size)

    @property
    def chance(self) -> Array:
        """(H, W): upsampled normal noise, as smooth as a real map and as blind as can be."""
        rows, columns = (tents(_CHANCE_KNOTS, len(side)).numpy() for side in (self.rows, self.columns))
        return rows.T @ self._knots @ columns

    def cell_means(self, importance: Array) -> Array:
        """(rows, columns), on a scale of about 1."""
        sums = importance
        for axis, cell_of in enumerate((self.rows, self.columns)):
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
        """(PASSES, rows, columns): the cells that show x. First the top 1 − p for each share p, then all but the top p.

        Both pictures of a pair have lost the same area, so what any removal does to the model cancels.
        """
        middles, shares = self.middles(importance), self.shares[:, None, None]
        return np.concatenate([middles <= 1 - shares, middles > shares])

    def similarity(self, importance: Array, other: Array) -> float:
        """The correlation of two maps over the cells; 0 if one is flat."""
        first, second = (self.cell_means(plane).ravel() for plane in (importance, other))
        return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0

    def to_pixels(self, cells: NDArray[np.generic], device: torch.device | str = "cpu") -> Tensor:
        """(…, H, W) on the device, from a value for each cell."""
        rows, columns = (torch.from_numpy(side).to(device) for side in (self.rows, self.columns))
        return torch.from_numpy(cells).to(device).index_select(-1, columns).index_select(-2, rows)


def gains(scores: Array) -> Array:
    """Each draw's removal gain, from (…, PASSES) values of f in the order of `kept_cells`."""
    return (scores[..., :SHARES] - scores[..., SHARES:]).mean(-1)


def edges(picture: Tensor) -> Array:
    """(H, W): the gradient magnitude of the grey picture, by Sobel's operator."""
    grey = picture.numpy() @ np.array([0.299, 0.587, 0.114])
    return np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1))


def centre(size: Sequence[int]) -> Array:
    """(H, W): a blob in the middle, where photographers put their subject."""
    return torch.outer(blob(size[0]), blob(size[1])).numpy()
