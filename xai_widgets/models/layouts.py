"""Recognises the ways in which models store a feature map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

Grid = tuple[int, int]
_MAX_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Layout:
    """The order of a feature map's axes, and its grid."""

    order: str  # "NCHW", "NHWC", "NTC" or "TNC"
    grid: Grid
    first_patch: int = 0  # tokens before this one are class, distillation or register tokens

    @property
    def is_tokens(self) -> bool:
        return "T" in self.order

    def as_nchw(self, tensor: Tensor) -> Tensor:
        if self.order == "NCHW":
            return tensor
        if self.is_tokens:
            tokens = tensor.transpose(0, 1) if self.order == "TNC" else tensor
            tensor = tokens[:, self.first_patch : self.first_patch + math.prod(self.grid)].unflatten(1, self.grid)
        return tensor.permute(0, 3, 1, 2)


def _follows_image(grid: Sequence[int], image: Grid) -> bool:
    """Whether the grid could be the image after strides, or after unpadded kernels."""
    rows, columns = grid
    if rows * columns < 2 or rows > image[0] + 4 or columns > image[1] + 4:
        return False
    if image[0] == image[1]:
        return rows == columns
    return abs(rows * image[1] - columns * image[0]) <= 2 * max(image) or image[0] - rows == image[1] - columns


def map_layout(shape: Sequence[int], image: Grid, *, prefer_channels_last: bool) -> Layout | None:
    """For a 4-D tensor made from one image."""
    if len(shape) != 4 or shape[0] != 1 or shape[1] == shape[2] == 1:
        return None
    first, last = _follows_image(shape[2:], image), _follows_image(shape[1:3], image)
    if last and (prefer_channels_last or not first):
        return Layout("NHWC", (shape[1], shape[2]))
    return Layout("NCHW", (shape[2], shape[3])) if shape[2] * shape[3] > 1 else None


def token_layout(shape: Sequence[int], image: Grid, grids: Sequence[Grid]) -> Layout | None:
    """For a 3-D tensor made from one image. `grids` are those of the 4-D maps before it."""
    if len(shape) != 3 or 1 not in shape[:2]:
        return None
    order, count = ("NTC", shape[1]) if shape[0] == 1 else ("TNC", shape[0])
    if grids:  # the patch embedding's grid, perhaps halved by patch merging
        options = [(-(-grids[-1][0] // 2**k), -(-grids[-1][1] // 2**k)) for k in range(6)]
    else:
        options = [(image[0] // p, image[1] // p) for p in range(1, min(image)) if image[0] % p == image[1] % p == 0]
    for grid in options:
        extra = count - math.prod(grid)
        if math.prod(grid) > 1 and 0 <= extra <= _MAX_EXTRA_TOKENS:
            return Layout(order, grid, extra)
    return None
