"""How maps are coloured. js/src/paint.ts follows the same rules, so that an export shows what the screen does."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import matplotlib
import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME
from xai_widgets.checks import choice, whole_number
from xai_widgets.errors import InputError

MODES = ("signed", "positive", "absolute")
DIVERGING, SEQUENTIAL = "RdBu_r", "inferno"
# Okabe and Ito's colours, each paired with a marker so that colour never carries meaning alone.
SERIES = tuple(
    zip(
        ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#8C6D31"),
        "os^Dv<>P",
        strict=True,
    )
)
_LARGEST_SIDE = 1024


class DisplayKeywords(TypedDict, total=False):
    overlay: float
    mode: str
    clip: float
    zoom: tuple[float, float, float]
    axis: int
    slice: int


@dataclass(frozen=True)
class Display:
    overlay: float = 0.8  # the map's opacity over the grey picture
    mode: str = "signed"
    clip: float | None = None  # the percentile at which the colours saturate
    zoom: tuple[float, float, float] = (0.0, 0.0, 1.0)  # left, top and size of the visible part, as shares
    axis: int | None = None  # that along which a volume is sliced
    slice: int | None = None

    @classmethod
    def of(cls, options: Any) -> Display:
        if unknown := set(options) - set(DisplayKeywords.__annotations__):
            known = "overlay, mode, clip, zoom, axis or slice"
            raise InputError(f"There is no display option {min(unknown)!r}. Use {known}.")
        given = cls(**options)
        if not isinstance(given.zoom, tuple | list) or len(given.zoom) != 3:
            raise InputError(f"zoom is {given.zoom!r}. Give (left, top, size), as shares of the picture.")
        size = _within("zoom's size", given.zoom[2], 1e-3, 1)
        left, top = (_within("zoom's corner", value, 0, 1 - size + 1e-6) for value in given.zoom[:2])
        return cls(
            _within("overlay", given.overlay, 0, 1),
            choice("mode", given.mode, MODES),
            None if given.clip is None else _within("clip", given.clip, 50, 100),
            (left, top, size),
            None if given.axis is None else whole_number("axis", given.axis, 0, 2),
            None if given.slice is None else whole_number("slice", given.slice, 0, 10**6),
        )

    def for_input(self, x: Tensor) -> Display:
        """With the usual clip. What matters takes a smaller share of a volume or a signal than of a picture."""
        if x.ndim - 1 != VOLUME and (self.axis, self.slice) != (None, None):
            raise InputError("axis and slice are for volumes, and this input is none. Leave them out.")
        return replace(self, clip=self.clip or (99.0 if x.ndim - 1 == PICTURE else 99.9))


def _within(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{name} is {value!r}. Give a number from {low:g} to {high:.3g}.")
    return float(value)


def screen_sized(planes: Tensor) -> Tensor:
    factor = max(planes.shape[1:]) / _LARGEST_SIDE
    size = [max(1, round(side / factor)) for side in planes.shape[1:]]
    return F.adaptive_avg_pool2d(planes, (size[0], size[1])) if factor > 1 else planes


def plane_of(attribution: Tensor) -> NDArray[np.float32]:
    """What is shown of a map: its sum over channels."""
    return screen_sized(attribution.sum(0, keepdim=True).float())[0].contiguous().numpy()


def pixels_of(picture: Tensor) -> NDArray[np.uint8]:
    return screen_sized(picture.permute(2, 0, 1).float()).round().byte().permute(1, 2, 0).contiguous().numpy()


def outline_of(mask: Tensor) -> NDArray[np.float32]:
    """(n, 4): x1, y1, x2 and y2 of each straight piece of the mask's edge, as shares of the picture."""
    inside = (screen_sized(mask[None].float())[0] > 0).numpy()

    def along_rows(plane: NDArray[np.bool_]) -> NDArray[np.float64]:
        on_edge = np.diff(np.pad(plane, 1), axis=0)
        rows, ends = np.nonzero(np.diff(on_edge, axis=1))  # the runs' starts and ends alternate
        return np.stack([ends / plane.shape[1], rows / plane.shape[0]], 1).reshape(-1, 4)

    return np.concatenate([along_rows(inside), along_rows(inside.T)[:, [1, 0, 3, 2]]]).astype(np.float32)


def colour_table(name: str) -> NDArray[np.uint8]:
    return matplotlib.colormaps[name](np.arange(256), bytes=True)[:, :3].copy()


def colour_tables(axes: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The diverging and the sequential colours. A signal's are pale, so that its dark traces show on them."""
    if axes != SIGNAL:
        return colour_table(DIVERGING), colour_table(SEQUENTIAL)
    both, positive = (colour_table(DIVERGING)[np.linspace(low, 220, 256).round().astype(int)] for low in (35, 128))
    return both, positive


@dataclass(frozen=True, eq=False)
class Painted:
    pixels: NDArray[np.uint8]
    bar: NDArray[np.uint8]  # the colours from `low` to `high`
    low: float
    high: float


def paint(
    plane: NDArray[np.float32],
    picture: NDArray[np.uint8],
    display: Display,
    limit: float | None = None,
    *,
    table: NDArray[np.uint8] | None = None,
    in_colour: bool = False,
    whole: NDArray[np.float32],
) -> Painted:
    """Colours a plane of a map over the grey picture, on the scale of the `whole` map.

    A paper may ask for another colour `table`, or the picture `in_colour`.
    """

    def shown(values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values if display.mode == "signed" else values.clip(min=0) if display.mode == "positive" else abs(values)

    values = shown(whole)
    if limit is None:
        sizes = np.abs(values)
        limit = float(np.percentile(sizes, display.clip or 100, method="lower")) or float(sizes.max())
    shares = (shown(plane) / (limit or 1)).clip(-1, 1)
    signed = display.mode == "signed"
    table = colour_table(DIVERGING if signed else SEQUENTIAL) if table is None else table
    colours = table[np.rint(((shares + 1) / 2 if signed else shares) * 255).astype(int)]
    under = picture if in_colour else (picture @ np.array([0.299, 0.587, 0.114]))[..., None]
    pixels = np.rint(display.overlay * colours + (1 - display.overlay) * under).astype(np.uint8)
    if signed and values.min() >= 0:
        return Painted(pixels, table[128:], 0.0, limit)
    return Painted(pixels, table, -limit if signed else 0.0, limit)
