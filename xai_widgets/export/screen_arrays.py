"""A record's arrays as the view takes them: small enough to send, and whole, so that scrubbing needs no kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME
from xai_widgets.export.display import pixels_of, plane_of, screen_sized
from xai_widgets.export.scene import extremes, first_axis, levels_of, peaks
from xai_widgets.records import Record

_VOLUME_BYTES = 7 * 128**3  # of the input and three maps: a grey volume of that size goes whole
_SIGNAL_VALUES = 2**19


class PictureArrays:
    def __init__(self, record: Record) -> None:
        self._record = record

    def layout(self) -> dict[str, Any]:
        """What the view needs to know of a volume or a signal."""
        return {}

    def means(self, values: Tensor) -> Tensor:
        """One value for each place on screen, from one for each in the input."""
        return screen_sized(values[None].double())[0]

    def steps(self, values: Tensor, levels: NDArray[np.float64]) -> NDArray[np.uint8]:
        """For each place on screen, the index of the first of the rising `levels` that is at least its value."""
        return np.searchsorted(levels, self.means(values).numpy()).astype(np.uint8)

    def input(self, x: Tensor, picture: Tensor) -> NDArray[Any]:
        """The input or an altered copy, which is given both as it is and as a picture."""
        return pixels_of(picture)

    def map(self, attribution: Tensor) -> NDArray[Any]:
        return plane_of(attribution)


class VolumeArrays(PictureArrays):
    """A volume that is too large is averaged over blocks of voxels, which are as near to cubes as can be."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._shape, self._spacing = list(record.input.shape[1:]), list(record.spacing or (1, 1, 1))
        self._block, most = [1, 1, 1], _VOLUME_BYTES / (6 + _planes_of(record.picture).shape[0])
        while math.prod(grid := self._grid()) > most:
            thinnable = (axis for axis in range(3) if grid[axis] > 1)
            self._block[min(thinnable, key=lambda axis: (self._block[axis] * self._spacing[axis], -grid[axis]))] += 1

    def _grid(self) -> list[int]:
        return [math.ceil(side / step) for side, step in zip(self._shape, self._block, strict=True)]

    def layout(self) -> dict[str, Any]:
        axis = first_axis(self._record.spacing)
        return {"volume": {"shape": self._shape, "block": self._block, "spacing": self._spacing, "axis": axis}}

    def means(self, values: Tensor) -> Tensor:
        if self._block == [1, 1, 1]:
            return values
        return F.avg_pool3d(values[None].float(), self._block, ceil_mode=True)[0]

    def input(self, x: Tensor, picture: Tensor) -> NDArray[Any]:
        """One plane of grey, or three of colour."""
        return torch.stack([self.means(plane).round().byte() for plane in _planes_of(picture)]).numpy()

    def map(self, attribution: Tensor) -> NDArray[Any]:
        """The peak as a float32, then signed square roots of its shares as int16. Small values keep three digits."""
        values = self.means(attribution.sum(0)).float().flatten()
        peak = float(values.abs().max())
        roots = (values / (peak or 1)).abs_().sqrt_().mul_(32767).copysign_(values).round_()
        return np.concatenate([np.array([peak], "<f4").view("<i2"), roots.short().numpy()])


def _planes_of(picture: Tensor) -> Tensor:
    planes = picture.movedim(-1, 0)
    return planes[:1] if all(torch.equal(planes[0], other) for other in planes[1:]) else planes


class SignalArrays(PictureArrays):
    """A signal that is too long keeps its peaks."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._step = math.ceil(record.input.numel() / _SIGNAL_VALUES)

    def layout(self) -> dict[str, Any]:
        channels, length = self._record.input.shape
        return {"signal": {"channels": channels, "length": length, "step": self._step}}

    def means(self, values: Tensor) -> Tensor:
        return values if self._step == 1 else F.avg_pool1d(values[None].float(), self._step, ceil_mode=True)[0]

    def input(self, x: Tensor, picture: Tensor) -> NDArray[Any]:
        levels = levels_of(x, self._record.input)
        if self._step == 1:
            return levels
        return np.take_along_axis(levels, extremes(levels, 2 * self._step), 1)[:, : math.ceil(x.shape[1] / self._step)]

    def map(self, attribution: Tensor) -> NDArray[Any]:
        return peaks(attribution.float().expand_as(self._record.input).numpy(), self._step)


def arrays_of(record: Record) -> PictureArrays:
    return {SIGNAL: SignalArrays, PICTURE: PictureArrays, VOLUME: VolumeArrays}[record.input.ndim - 1](record)
