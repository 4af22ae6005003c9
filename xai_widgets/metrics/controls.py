"""Maps that know nothing of the model: uniform, a centre blob, and 100 fixed random ones.

Each is a small block of coefficients, spread along each axis by a few profiles, so none is ever built at full size.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.numerics import Array

UNIFORM, CENTRE, RANDOM = 0, 1, slice(2, None)
COUNT = 102
_BLOB_WIDTH = 0.25  # standard deviation, as a share of the side
Values = TypeVar("Values", Tensor, Array)


def blob(length: int) -> Tensor:
    """The centre control's profile along one side."""
    position = (torch.arange(length, dtype=torch.float64) + 0.5) / length - 0.5
    return torch.exp(-0.5 * (position / _BLOB_WIDTH) ** 2)


def tents(knots: int, length: int) -> Tensor:
    """(knots, length): the weights with which linear upsampling spreads each knot along one side."""
    return F.interpolate(torch.eye(knots, dtype=torch.float64)[None], size=length, mode="linear")[0]


def _basis(length: int) -> Tensor:
    return torch.cat(
        [torch.ones(1, length, dtype=torch.float64), blob(length)[None], tents(7, length), tents(4, length)]
    )


def _along(values: Values, axis: int, matrix: Values) -> Values:
    """The product with a (new length, length) matrix along one axis, which is counted from the end."""
    return values @ matrix.T if axis == -1 else (matrix @ values.swapaxes(axis, -2)).swapaxes(axis, -2)


def along_each(values: Values, matrices: Iterable[Values]) -> Values:
    """The product with one (new length, length) matrix along each of the last axes."""
    for axis, matrix in enumerate(listed := list(matrices), -len(listed)):
        values = _along(values, axis, matrix)
    return values


def _coefficients(axes: int) -> Tensor:
    generator = np.random.default_rng(2019)
    blocks = np.zeros((COUNT, *(13,) * axes))
    blocks[UNIFORM, *(0,) * axes] = blocks[CENTRE, *(1,) * axes] = 1
    blocks[2:52, *(slice(2, 9),) * axes] = generator.standard_normal((50, *(7,) * axes))
    blocks[52:, *(slice(9, None),) * axes] = generator.standard_normal((50, *(4,) * axes)).clip(min=0)
    return torch.from_numpy(blocks)


class Controls:
    def __init__(self, shape: torch.Size, device: torch.device) -> None:
        self._channels, *size = shape
        first, *others = bases = [_basis(length) for length in size]
        blocks = _coefficients(len(size))
        overlaps = _along(blocks, -len(size), first @ first.T)
        for axis, basis in enumerate(others, -len(others)):
            overlaps = _along(_along(overlaps, axis, basis.T), axis, basis)
        self.squared_norms = self._channels * (overlaps * blocks).flatten(1).sum(1).numpy()
        self._bases, self._blocks = [basis.to(device) for basis in bases], blocks.flatten(1).to(device)

    def dots(self, batch: Tensor) -> Tensor:
        """(n, COUNT), for a float64 batch, as `numerics.dots` would give for maps repeated over channels."""
        planes = batch.sum(1) * (self._channels / batch.shape[1])
        return along_each(planes, self._bases).flatten(1) @ self._blocks.T


controls_for = functools.lru_cache(maxsize=8)(Controls)
