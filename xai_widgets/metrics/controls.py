"""Maps that know nothing of the model: uniform, a centre blob, and 100 fixed random ones.

Each is rowsᵀ · coefficients · columns for a few basis rows and columns, so none is ever built at full size.
"""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

UNIFORM, CENTRE, RANDOM = 0, 1, slice(2, None)
COUNT = 102
_BLOB_WIDTH = 0.25  # standard deviation, as a share of the side


def blob(length: int) -> Tensor:
    """The centre control's profile along one side."""
    position = (torch.arange(length, dtype=torch.float64) + 0.5) / length - 0.5
    return torch.exp(-0.5 * (position / _BLOB_WIDTH) ** 2)


def tents(knots: int, length: int) -> Tensor:
    """(knots, length): the weights with which bilinear upsampling spreads each knot along one side."""
    return F.interpolate(torch.eye(knots, dtype=torch.float64)[None], size=length, mode="linear")[0]


def _basis(length: int) -> Tensor:
    return torch.cat(
        [torch.ones(1, length, dtype=torch.float64), blob(length)[None], tents(7, length), tents(4, length)]
    )


def _coefficients() -> Tensor:
    generator = np.random.default_rng(2019)
    blocks = np.zeros((COUNT, 13, 13))
    blocks[UNIFORM, 0, 0] = blocks[CENTRE, 1, 1] = 1
    blocks[2:52, 2:9, 2:9] = generator.standard_normal((50, 7, 7))
    blocks[52:, 9:, 9:] = generator.standard_normal((50, 4, 4)).clip(min=0)
    return torch.from_numpy(blocks)


class Controls:
    def __init__(self, shape: torch.Size, device: torch.device) -> None:
        self._channels, height, width = shape
        rows, columns, blocks = _basis(height), _basis(width), _coefficients()
        self.squared_norms = (
            self._channels * ((rows @ rows.T @ blocks @ columns @ columns.T) * blocks).sum((1, 2)).numpy()
        )
        self._rows, self._columns, self._blocks = rows.to(device), columns.to(device), blocks.flatten(1).to(device)

    def dots(self, batch: Tensor) -> Tensor:
        """(n, COUNT), for a float64 batch, as `numerics.dots` would give for maps repeated over channels."""
        planes = batch.sum(1) * (self._channels / batch.shape[1])
        return (self._rows @ planes @ self._columns.T).flatten(1) @ self._blocks.T


controls_for = functools.lru_cache(maxsize=8)(Controls)
