"""What depends on the number of spatial axes: a signal has one, a picture two, and a volume or a clip three.

A `size` is their lengths: (L,), (H, W) or (D, H, W). An input is (C, *size), and a batch (N, C, *size).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

SIGNAL, PICTURE, VOLUME = 1, 2, 3
KINDS = {SIGNAL: "signal", PICTURE: "picture", VOLUME: "volume"}
ELEMENTS = {SIGNAL: "samples", PICTURE: "pixels", VOLUME: "voxels"}
LETTERS = {SIGNAL: "L", PICTURE: "H, W", VOLUME: "D, H, W"}
LINEAR_MODES = {SIGNAL: "linear", PICTURE: "bilinear", VOLUME: "trilinear"}
_LONGEST_PICTURE = 8  # its width over its height, where only the shape tells it from a signal


def looks_like_signal(shape: Sequence[int]) -> bool:
    """Whether it is (L,) or (C, L), for a model that would take a grey picture of that shape as well."""
    return len(shape) == 1 or (len(shape) == 2 and shape[1] > _LONGEST_PICTURE * shape[0])


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """A batch of maps, interpolated linearly along each axis."""
    return F.interpolate(maps, size=tuple(size), mode=LINEAR_MODES[len(size)], align_corners=False)


def per_sample(values: Tensor, batch: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against the batch."""
    return values.view(-1, *(1,) * (batch.ndim - 1))


def spatial_axes(batch: Tensor) -> tuple[int, ...]:
    return tuple(range(2, batch.ndim))


def spans(size: Sequence[int]) -> tuple[int, ...]:
    """For each axis, the length that a share such as `square_size` refers to.

    A picture's pixels are square, so that is its shorter side. A volume's slices or frames have a scale of their own.
    """
    return (min(size),) * PICTURE if len(size) == PICTURE else tuple(size)


def cell_sides(size: Sequence[int], cells: int, fewest: int) -> tuple[int, ...]:
    """The sides that cut it into about this many cells. They are equal, unless an axis would get under `fewest`."""
    sides, left, shortest_first = list(size), float(cells), sorted(range(len(size)), key=size.__getitem__)
    for place, axis in enumerate(shortest_first):
        rest = [size[other] for other in shortest_first[place:]]
        side = max(1, min((math.prod(rest) / left) ** (1 / len(rest)), size[axis] // fewest))
        sides[axis], left = round(side), left * side / size[axis]
    return tuple(sides)


def keeps_each_axis(grid: Sequence[int], size: Sequence[int]) -> bool:
    """Whether the other axes' strides explain each axis that has a single cell. If not, it was pooled away."""
    stride = max((length / cells for cells, length in zip(grid, size, strict=True) if cells > 1), default=0.5)
    return all(cells > 1 or length <= 2 * stride for cells, length in zip(grid, size, strict=True))


def size_in_words(size: Sequence[int]) -> str:
    """Width × height for a picture, and else the axes in their order."""
    return "×".join(map(str, size[::-1] if len(size) == PICTURE else size))
