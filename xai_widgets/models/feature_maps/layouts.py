"""The ways in which models store a feature map, and which of them a tensor's shape allows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from xai_widgets.axes import PICTURE, SIGNAL, keeps_each_axis

Grid = tuple[int, ...]
_USUAL_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Layout:
    """The order of a feature map's axes, its grid as stored, and how that is turned against the image."""

    order: str  # "NTC", "TNC" or "NCT" for tokens; else such as "NCHW", "NHWC", "NCW" or "NCDHW"
    grid: Grid
    first_patch: int = 0  # tokens before this one are class, distillation or register tokens
    turn: tuple[int, ...] = ()  # if it is transposed: for each of the image's axes, the grid's that runs along it
    flips: tuple[int, ...] = ()  # of the axes from 2 on, after transposing

    @classmethod
    def of_map(cls, shape: Sequence[int], *, channels_last: bool) -> Layout:
        letters = "DHW"[2 - len(shape) :]
        return cls(f"N{letters}C", tuple(shape[1:-1])) if channels_last else cls(f"NC{letters}", tuple(shape[2:]))

    @property
    def is_tokens(self) -> bool:
        return "T" in self.order

    @property
    def has_channels_last(self) -> bool:
        return self.order.endswith("C")

    @property
    def is_plain(self) -> bool:
        """Whether it is (N, C, *grid) and upright, as other libraries take for granted."""
        return self == Layout.of_map((1, 1, *self.grid), channels_last=False)

    @property
    def upright_grid(self) -> Grid:
        return tuple(self.grid[axis] for axis in self.turn) or self.grid

    def as_nchw(self, tensor: Tensor) -> Tensor:
        """(N, C, *grid), upright as the image is."""
        if self.is_tokens:
            tokens = tensor.permute(*map(self.order.index, "NCT"))
            tensor = tokens[:, :, self.first_patch : self.first_patch + math.prod(self.grid)].unflatten(2, self.grid)
        elif self.has_channels_last:
            tensor = tensor.movedim(-1, 1)
        tensor = tensor.flatten(2) if len(self.grid) == SIGNAL else tensor
        tensor = tensor.permute(0, 1, *(2 + axis for axis in self.turn)) if self.turn else tensor
        return tensor.flip(self.flips) if self.flips else tensor


def turns(axes: int) -> list[tuple[int, ...]]:
    """The values of `Layout.turn`."""
    return [(), *list(itertools.permutations(range(axes)))[1:]]


def follows_image(grid: Sequence[int], image: Grid) -> bool:
    """Whether the grid could be the image after strides, or after unpadded kernels."""
    if math.prod(grid) < 2 or any(cells > length + 4 for cells, length in zip(grid, image, strict=True)):
        return False
    if len(image) != PICTURE:  # slices and frames often have a stride of their own
        return keeps_each_axis(grid, image)
    rows, columns = grid
    if image[0] == image[1]:
        return rows == columns
    return abs(rows * image[1] - columns * image[0]) <= 2 * max(image) or image[0] - rows == image[1] - columns


def map_layout(shape: Sequence[int], image: Grid, *, prefer_channels_last: bool) -> Layout | None:
    """The likeliest for a tensor made from one image, if it has an axis for each of the image's."""
    if len(image) == SIGNAL and len(shape) == 4 and shape[0] == min(shape[2:]) == 1 < max(shape[2:]):
        return Layout("NCHW", (max(shape[2:]),))  # a Conv2d's, once it has joined the leads
    if len(shape) != len(image) + 2 or shape[0] != 1:
        return None
    is_last = prefer_channels_last
    if len(image) == PICTURE:  # whose proportions tell the channels from the grid
        if shape[1] == shape[2] == 1:
            return None
        is_last = follows_image(shape[1:3], image) and (is_last or not follows_image(shape[2:], image))
    layout = Layout.of_map(shape, channels_last=is_last)
    return layout if math.prod(layout.grid) > 1 else None


def token_layout(shape: Sequence[int], image: Grid, grids: Sequence[Grid]) -> Layout | None:
    """The likeliest for a 3-D tensor made from one image. `grids` are those of the maps before it."""
    order, count = ("NTC", shape[1]) if shape[0] == 1 else ("TNC", shape[0])
    if len(image) == SIGNAL:  # any count is a grid, so extra tokens show only as a gain on the map before
        extra = count - grids[-1][0] if grids else 0
        extra = extra if 0 < extra <= _USUAL_EXTRA_TOKENS else 0
        return Layout(order, (count - extra,), extra) if count > 1 else None
    for grid in _merged(grids[-1]) if grids else _patched(image):
        extra = count - math.prod(grid)
        if math.prod(grid) > 1 and 0 <= extra <= _USUAL_EXTRA_TOKENS:
            return Layout(order, grid, extra)
    return None


def possible_layouts(shape: Sequence[int], image: Grid, grids: Sequence[Grid]) -> list[Layout]:
    """The unturned layouts that the shape allows, for an experiment to choose from."""

    def is_spread(grid: Grid) -> bool:
        return sum(cells > 1 for cells in grid) >= min(len(image), PICTURE)

    if len(shape) == len(image) + 2 and shape[0] == 1:
        found = [Layout.of_map(shape, channels_last=is_last) for is_last in (False, True)]
        return [layout for layout in found if is_spread(layout.grid)]
    if len(shape) != 3:
        return []
    options = [*(merged for grid in grids for merged in _merged(grid)), *_patched(image)]
    return [
        Layout(order, grid, first_patch)
        for order in (("NTC", "NCT") if shape[0] == 1 else ("TNC",))
        for grid in dict.fromkeys([*options, *(one for option in options for one in itertools.permutations(option))])
        if is_spread(grid)
        and (extra := shape[order.index("T")] - math.prod(grid)) >= 0
        and extra <= (0 if order == "NCT" else max(_USUAL_EXTRA_TOKENS, 2 * math.prod(grid)))
        for first_patch in dict.fromkeys((extra, 0, min(extra, 1)))  # YOLOS has a class token, patches, and more tokens
    ]


def _merged(grid: Grid) -> list[Grid]:
    """The grid, and what patch merging makes of it."""
    return [tuple(-(-cells // 2**k) for cells in grid) for k in range(6)]


def _patched(image: Grid) -> list[Grid]:
    return [tuple(n // p for n in image) for p in range(1, min(image)) if not any(n % p for n in image)]
