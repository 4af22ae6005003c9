"""The ways in which models store a feature map, and which of them a tensor's shape allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

Grid = tuple[int, int]
_USUAL_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Layout:
    """The order of a feature map's axes, its grid as stored, and how that is turned against the image."""

    order: str  # "NCHW", "NHWC", "NTC", "TNC" or "NCT"
    grid: Grid
    first_patch: int = 0  # tokens before this one are class, distillation or register tokens
    transposed: bool = False
    flips: tuple[int, ...] = ()  # of the axes 2 and 3, after transposing

    @property
    def is_tokens(self) -> bool:
        return "T" in self.order

    @property
    def upright_grid(self) -> Grid:
        return self.grid[::-1] if self.transposed else self.grid

    def as_nchw(self, tensor: Tensor) -> Tensor:
        """Upright, as the image is."""
        if self.is_tokens:
            tokens = tensor.permute(*map(self.order.index, "NCT"))
            tensor = tokens[:, :, self.first_patch : self.first_patch + math.prod(self.grid)].unflatten(2, self.grid)
        elif self.order == "NHWC":
            tensor = tensor.permute(0, 3, 1, 2)
        tensor = tensor.mT if self.transposed else tensor
        return tensor.flip(self.flips) if self.flips else tensor


def follows_image(grid: Sequence[int], image: Grid) -> bool:
    """Whether the grid could be the image after strides, or after unpadded kernels."""
    rows, columns = grid
    if rows * columns < 2 or rows > image[0] + 4 or columns > image[1] + 4:
        return False
    if image[0] == image[1]:
        return rows == columns
    return abs(rows * image[1] - columns * image[0]) <= 2 * max(image) or image[0] - rows == image[1] - columns


def map_layout(shape: Sequence[int], image: Grid, *, prefer_channels_last: bool) -> Layout | None:
    """The likeliest for a 4-D tensor made from one image."""
    if len(shape) != 4 or shape[0] != 1 or shape[1] == shape[2] == 1:
        return None
    first, last = follows_image(shape[2:], image), follows_image(shape[1:3], image)
    if last and (prefer_channels_last or not first):
        return Layout("NHWC", (shape[1], shape[2]))
    return Layout("NCHW", (shape[2], shape[3])) if shape[2] * shape[3] > 1 else None


def token_layout(shape: Sequence[int], image: Grid, grids: Sequence[Grid]) -> Layout | None:
    """The likeliest for a 3-D tensor made from one image. `grids` are those of the 4-D maps before it."""
    order, count = ("NTC", shape[1]) if shape[0] == 1 else ("TNC", shape[0])
    for grid in _merged(grids[-1]) if grids else _patched(image):
        extra = count - math.prod(grid)
        if math.prod(grid) > 1 and 0 <= extra <= _USUAL_EXTRA_TOKENS:
            return Layout(order, grid, extra)
    return None


def possible_layouts(shape: Sequence[int], image: Grid, grids: Sequence[Grid]) -> list[Layout]:
    """The unturned layouts that the shape allows, for an experiment to choose from."""
    if len(shape) == 4:
        found = [Layout("NCHW", (shape[2], shape[3])), Layout("NHWC", (shape[1], shape[2]))]
        return [layout for layout in found if min(layout.grid) > 1]
    options = [*(merged for grid in grids for merged in _merged(grid)), *_patched(image)]
    return [
        Layout(order, grid, first_patch)
        for order in (("NTC", "NCT") if shape[0] == 1 else ("TNC",))
        for grid in dict.fromkeys([*options, *(option[::-1] for option in options)])
        if min(grid) > 1
        and (extra := shape[order.index("T")] - math.prod(grid)) >= 0
        and extra <= (0 if order == "NCT" else max(_USUAL_EXTRA_TOKENS, 2 * math.prod(grid)))
        for first_patch in dict.fromkeys((extra, 0))
    ]


def _merged(grid: Grid) -> list[Grid]:
    """The grid, and what patch merging makes of it."""
    return [(-(-grid[0] // 2**k), -(-grid[1] // 2**k)) for k in range(6)]


def _patched(image: Grid) -> list[Grid]:
    return [(image[0] // p, image[1] // p) for p in range(1, min(image)) if image[0] % p == image[1] % p == 0]
