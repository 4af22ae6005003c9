"""Brings maps that were made elsewhere to the input's shape."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_widgets.axes import PICTURE, keeps_each_axis
from xai_widgets.errors import Unavailable


def as_tensor(maps: Any) -> Tensor | None:
    """The maps as a tensor; None for anything but a tensor or an array of real numbers."""
    if isinstance(maps, np.ndarray) and maps.dtype.kind in "fiub":
        return torch.from_numpy(maps.astype(np.float64))
    return maps.detach() if isinstance(maps, Tensor) else None


def fits(maps: Tensor, inputs: Tensor) -> bool:
    """Whether they are (N, C or 1, *grid), on the input's grid or a coarser one."""
    if maps.ndim != inputs.ndim or len(maps) != len(inputs) or maps.shape[1] not in (1, inputs.shape[1]):
        return False
    grid, size = maps.shape[2:], inputs.shape[2:]
    if len(size) != PICTURE:  # slices and frames may have a stride of their own
        return all(0 < cells <= n for cells, n in zip(grid, size, strict=True)) and keeps_each_axis(grid, size)
    (rows, columns), (height, width) = grid, size
    # A single row or column is more likely a mistaken axis than a grid.
    is_coarser = min(2, height) <= rows <= height and min(2, width) <= columns <= width
    # A grid of other proportions is transposed, or belongs to the picture before its crop.
    return is_coarser and (rows == columns or abs(rows * width - columns * height) < max(height, width))


def returned_maps(returned: Any, inputs: Tensor) -> Tensor:
    """What a user's function returned, as (N, C or 1, *grid) like the inputs in type and device."""
    maps = as_tensor(returned)
    if maps is None or not fits(shaped := maps[:, None] if maps.ndim == inputs.ndim - 1 else maps, inputs):
        count, channels, size = *inputs.shape[:2], ", ".join(map(str, inputs.shape[2:]))
        got = f"a {type(returned).__name__}" if maps is None else f"shape {tuple(maps.shape)}"
        raise Unavailable(
            f"it returned {got}, where a tensor or array of shape ({count}, {channels} or 1, {size}), "
            f"({count}, {size}) or a coarser grid was expected"
        )
    return shaped.to(inputs, copy=True)
