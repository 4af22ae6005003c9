"""How maps are coloured. js/src/paint.ts follows the same rules, so that an export shows what the screen does."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, TypedDict

import matplotlib
import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.checks import choice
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


@dataclass(frozen=True)
class Display:
    overlay: float = 0.8  # the map's opacity over the grey picture
    mode: str = "signed"
    clip: float = 99.0  # the percentile at which the colours saturate
    zoom: tuple[float, float, float] = (0.0, 0.0, 1.0)  # left, top and size of the visible part, as shares

    @classmethod
    def of(cls, options: Any) -> Display:
        if unknown := set(options) - set(DisplayKeywords.__annotations__):
            raise InputError(f"There is no display option {min(unknown)!r}. Use overlay, mode, clip or zoom.")
        given = cls(**options)
        if not isinstance(given.zoom, tuple | list) or len(given.zoom) != 3:
            raise InputError(f"zoom is {given.zoom!r}. Give (left, top, size), as shares of the picture.")
        size = _within("zoom's size", given.zoom[2], 1e-3, 1)
        left, top = (_within("zoom's corner", value, 0, 1 - size + 1e-6) for value in given.zoom[:2])
        mode = choice("mode", given.mode, MODES)
        return cls(
            _within("overlay", given.overlay, 0, 1), mode, _within("clip", given.clip, 50, 100), (left, top, size)
        )


def _within(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{name} is {value!r}. Give a number from {low:g} to {high:.3g}.")
    return float(value)


def _screen_sized(planes: Tensor) -> Tensor:
    factor = max(planes.shape[1:]) / _LARGEST_SIDE
    size = [max(1, round(side / factor)) for side in planes.shape[1:]]
    return F.adaptive_avg_pool2d(planes, (size[0], size[1])) if factor > 1 else planes


def plane_of(attribution: Tensor) -> NDArray[np.float32]:
    """What is shown of a map: its sum over channels."""
    return _screen_sized(attribution.sum(0, keepdim=True).float())[0].contiguous().numpy()


def pixels_of(picture: Tensor) -> NDArray[np.uint8]:
    return _screen_sized(picture.permute(2, 0, 1).float()).round().byte().permute(1, 2, 0).contiguous().numpy()


def steps_of(plane: Tensor, levels: NDArray[np.float64]) -> NDArray[np.uint8]:
    """For each pixel on screen, the index of the first of the rising `levels` that is at least its value."""
    return np.searchsorted(levels, _screen_sized(plane[None])[0].numpy()).astype(np.uint8)


def outline_of(mask: Tensor) -> NDArray[np.float32]:
    """(n, 4): x1, y1, x2 and y2 of each straight piece of the mask's edge, as shares of the picture."""
    inside = (_screen_sized(mask[None].float())[0] > 0).numpy()

    def along_rows(plane: NDArray[np.bool_]) -> NDArray[np.float64]:
        on_edge = np.diff(np.pad(plane, 1), axis=0)
        rows, ends = np.nonzero(np.diff(on_edge, axis=1))  # the runs' starts and ends alternate
        return np.stack([ends / plane.shape[1], rows / plane.shape[0]], 1).reshape(-1, 4)

    return np.concatenate([along_rows(inside), along_rows(inside.T)[:, [1, 0, 3, 2]]]).astype(np.float32)


def colour_table(name: str) -> NDArray[np.uint8]:
    return matplotlib.colormaps[name](np.arange(256), bytes=True)[:, :3].copy()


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
) -> Painted:
    """Colours a map over the grey picture. A paper may ask for another colour `table`, or the picture `in_colour`."""
    values = {"signed": plane, "positive": plane.clip(min=0), "absolute": np.abs(plane)}[display.mode]
    if limit is None:
        sizes = np.abs(values)
        limit = float(np.percentile(sizes, display.clip, method="lower")) or float(sizes.max())
    shares = (values / (limit or 1)).clip(-1, 1)
    signed = display.mode == "signed"
    table = colour_table(DIVERGING if signed else SEQUENTIAL) if table is None else table
    colours = table[np.rint(((shares + 1) / 2 if signed else shares) * 255).astype(int)]
    under = picture if in_colour else (picture @ np.array([0.299, 0.587, 0.114]))[..., None]
    pixels = np.rint(display.overlay * colours + (1 - display.overlay) * under).astype(np.uint8)
    if signed and values.min() >= 0:
        return Painted(pixels, table[128:], 0.0, limit)
    return Painted(pixels, table, -limit if signed else 0.0, limit)
