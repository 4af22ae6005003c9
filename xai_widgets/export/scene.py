"""What a figure shows of an input and its maps: a picture, one slice of a volume, or a signal's traces.

js/src/explorer/scene.ts does the same for the screen.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from xai_widgets.axes import SIGNAL, VOLUME
from xai_widgets.columns import rankings_of
from xai_widgets.errors import InputError
from xai_widgets.export.display import Display, Painted, colour_tables, outline_of, paint, pixels_of, plane_of
from xai_widgets.records import Record

AXES = ("depth", "height", "width")
MASK, _REGION = "#00694d", "#ffd60a"  # one dark and one light, so that they differ in grey too
_COLUMNS = 800  # a signal is drawn in at most so many
_LANE_MARGIN = 0.08


@dataclass(frozen=True, eq=False)
class Tile:
    """Pixels with the lines on them, whose points are shares of the width and the height."""

    pixels: NDArray[np.uint8]
    aspect: float  # height over width
    zoom: tuple[float, float, float] = (0, 0, 1)
    outline: NDArray[np.float32] | None = None  # (n, 4): the mask's edge
    region: NDArray[np.float32] | None = None  # the edge of what a segmenter's or a detector's maps explain
    traces: NDArray[np.float64] | None = None  # (channels, points, 2)

    def edges(self) -> list[tuple[NDArray[np.float32], str, str]]:
        """Each outline, with the colour of the wide line under it and its own. Such a pair shows on any map."""
        pairs = (self.outline, "#ffffff", MASK), (self.region, "#1b1f24", _REGION)
        return [(segments, under, over) for segments, under, over in pairs if segments is not None]

    def size(self, cell: float) -> tuple[float, float]:
        """Its width and height, in a column as wide as `cell`."""
        return (cell, cell * self.aspect) if self.aspect <= 1.5 else (cell * 1.5 / self.aspect, cell * 1.5)

    def pixels_within(self, columns: float) -> NDArray[np.uint8]:
        """A signal's map keeps its darkest columns, where plain shrinking would skip some."""
        if self.traces is None or (step := math.ceil(self.pixels.shape[1] / columns)) <= 1:
            return self.pixels
        darkest = _runs(self.pixels.sum(-1), step).argmin(-1)
        return np.take_along_axis(self.pixels, (darkest + step * np.arange(darkest.shape[1]))[..., None], 1)

    def thumbnail(self, side: int) -> Image.Image:
        """With its traces and in its true proportions, but with no outline or zoom."""
        picture = Image.fromarray(self.pixels_within(side))
        if self.traces is not None:  # drawn larger, as Pillow does not smooth lines
            picture = picture.resize((3 * side, round(3 * side * self.aspect)), Image.Resampling.NEAREST)
            for trace in self.traces * picture.size:
                ImageDraw.Draw(picture).line(trace.ravel().tolist(), "#1b1f24", 2)
        elif not math.isclose(picture.height / picture.width, self.aspect):
            picture = picture.resize((side, max(1, round(side * self.aspect))), Image.Resampling.NEAREST)
        picture.thumbnail((side, side))
        return picture


def weights_of(attribution: Tensor) -> list[NDArray[np.float32]]:
    """For each axis of a volume, the share of the map's absolute values that lies in each slice."""
    sizes = attribution.sum(0).abs().float()
    sizes /= float(sizes.max()) or 1
    sums = [sizes.sum([other for other in range(3) if other != axis]) for axis in range(3)]
    return [(one / (float(one.sum()) or 1)).numpy() for one in sums]


def leading_map(record: Record) -> str | None:
    """The method that the verdict favours, or else the best scored whose map is not blank."""
    verdict, maps = record.verdict, record.attributions
    column = next((ranking.column for ranking in rankings_of(record.metrics).values()), "")
    scores = {name: value for name in maps if (value := getattr(record.scores[name], column, None)) is not None}
    ranked = sorted(scores, key=lambda name: -scores[name])
    names = filter(None, (verdict.best, verdict.leader, *verdict.advised, *ranked, *maps))
    return next((name for name in names if name in maps and maps[name].any()), None)


def first_axis(spacing: tuple[float, ...] | None) -> int:
    """The axis of the thickest slices, which are those that the scanner took. Otherwise the first."""
    return int(np.argmax(spacing)) if spacing and max(spacing) > 1.2 * spacing[0] else 0


def peaks(values: NDArray[Any], step: int) -> NDArray[Any]:
    """Of each `step` values in a row, the one farthest from zero. A mean would lose a narrow peak."""
    runs = _runs(values, step)
    return np.take_along_axis(runs, np.abs(runs).argmax(-1)[..., None], -1)[..., 0]


def extremes(values: NDArray[Any], step: int) -> NDArray[np.intp]:
    """For each row, the places of the lowest and the highest of each `step` values, in their order."""
    runs = _runs(values, step)
    within = np.sort(np.stack([runs.argmin(-1), runs.argmax(-1)], -1))
    return (within + step * np.arange(runs.shape[1])[:, None]).reshape(len(values), -1)


def _runs(values: NDArray[Any], step: int) -> NDArray[Any]:
    return np.pad(values, [(0, 0), (0, -values.shape[1] % step)], "edge").reshape(len(values), -1, step)


def levels_of(x: Tensor, original: Tensor) -> NDArray[np.float32]:
    """A signal, with each channel on the scale on which the original's runs from 0 to 1."""
    low, high = original.aminmax(dim=1, keepdim=True)
    return (0.5 + (x - (low + high) / 2) / torch.where(high > low, high - low, 1)).float().numpy()


class Scene:
    """A picture. The others cut what is shown of them down to one."""

    def __init__(self, picture: Tensor, display: Display, aspect: float) -> None:
        self.display, self._picture = display, picture
        self.input = Tile(pixels_of(self._cut(picture)), aspect, display.zoom)

    def outline(self, inside: Tensor | None) -> NDArray[np.float32] | None:
        return None if inside is None else outline_of(self._cut(inside))

    def _cut(self, values: Tensor) -> Tensor:
        return values

    def values(self, attribution: Tensor) -> NDArray[np.float32]:
        """All of a map that can come into sight. These set its colour scale."""
        return plane_of(attribution)

    def _plane(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values

    def paint(self, values: NDArray[np.float32], limit: float | None = None, **look: Any) -> Painted:
        return paint(self._plane(values), self.input.pixels, self.display, limit, whole=values, **look)

    def tile(self, painted: Painted) -> Tile:
        return replace(self.input, pixels=painted.pixels)

    def without(self, gone: Tensor, fill: Tensor, fill_picture: Tensor) -> Tile:
        """The input, with the fill where `gone` is true."""
        picture = torch.where(self._cut(gone)[..., None], self._cut(fill_picture), self._cut(self._picture))
        return replace(self.input, pixels=pixels_of(picture))


class Slice(Scene):
    """One slice of a volume: the one that `display` names, or else that where the `leading` map is strongest."""

    def __init__(
        self,
        picture: Tensor,
        display: Display,
        spacing: tuple[float, ...] | None,
        leading: Tensor | None,
    ) -> None:
        self.axis = first_axis(spacing) if display.axis is None else display.axis
        self.count = picture.shape[self.axis]
        self.is_strongest = display.slice is None and leading is not None
        if display.slice is not None:
            self.index = display.slice
        else:
            self.index = self.count // 2 if leading is None else int(self.weights(leading).argmax())
        if self.index >= self.count:
            raise InputError(f"slice is {self.index}. Along axis {self.axis}, give one from 0 to {self.count - 1}.")
        height, width = np.delete(np.multiply(picture.shape[:3], spacing or 1), self.axis)
        super().__init__(picture, display, float(height / width))

    @property
    def place(self) -> str:
        return f"slice {self.index} along the {AXES[self.axis]}"

    def weights(self, attribution: Tensor) -> NDArray[np.float32]:
        return weights_of(attribution)[self.axis]

    def _cut(self, values: Tensor) -> Tensor:
        return values.select(self.axis, self.index)

    def values(self, attribution: Tensor) -> NDArray[np.float32]:
        return attribution.sum(0).float().numpy()

    def _plane(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return plane_of(self._cut(torch.from_numpy(values))[None])


class Traces(Scene):
    """A signal, with a lane for each channel. Zoom acts along its length alone."""

    def __init__(self, x: Tensor, display: Display) -> None:
        self.display, self._x = display, x
        (channels, length), (left, _, size) = x.shape, display.zoom
        count = max(1, round(size * length))
        first = min(round(left * length), length - count)
        self.samples, self._step = range(first, first + count), math.ceil(count / _COLUMNS)
        paper = np.full((channels, math.ceil(count / self._step), 3), 255, np.uint8)
        self.input = Tile(paper, min(1.2, max(0.4, 0.08 * channels)), traces=self._traces(x))

    def outline(self, inside: Tensor | None) -> NDArray[np.float32] | None:
        return None if inside is None else super().outline(inside[None])

    def _cut(self, values: Tensor) -> Tensor:
        return values[:, self.samples.start : self.samples.stop]

    def _traces(self, x: Tensor) -> NDArray[np.float64]:
        levels = levels_of(self._cut(x), self._x)
        places = extremes(levels, self._step)
        inside = (1 - 2 * _LANE_MARGIN) * (0.5 - np.take_along_axis(levels, places, 1))
        return np.stack([(places + 0.5) / levels.shape[1], (np.arange(len(x))[:, None] + 0.5 + inside) / len(x)], -1)

    def values(self, attribution: Tensor) -> NDArray[np.float32]:
        return attribution.float().expand_as(self._x).numpy()

    def _plane(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return peaks(values[:, self.samples.start : self.samples.stop], self._step)

    def paint(self, values: NDArray[np.float32], limit: float | None = None, **look: Any) -> Painted:
        return super().paint(values, limit, **{"table": colour_tables(SIGNAL)[self.display.mode != "signed"]} | look)

    def without(self, gone: Tensor, fill: Tensor, fill_picture: Tensor) -> Tile:
        shade = peaks(self._cut(gone[None]).byte().numpy(), self._step)[..., None]
        traces = self._traces(torch.where(gone, fill, self._x))
        return replace(self.input, pixels=self.input.pixels - 30 * shade, traces=traces)


def scene_from(
    x: Tensor,
    picture: Tensor,
    display: Display,
    *,
    mask: Tensor | None = None,
    region: Tensor | None = None,
    spacing: tuple[float, ...] | None = None,
    leading: Tensor | None = None,
) -> Scene:
    display = display.for_input(x)
    if x.ndim - 1 == VOLUME:
        scene: Scene = Slice(picture, display, spacing, leading)
    else:
        scene = Traces(x, display) if x.ndim - 1 == SIGNAL else Scene(picture, display, x.shape[1] / x.shape[2])
    scene.input = replace(scene.input, outline=scene.outline(mask), region=scene.outline(region))
    return scene


def scene_of(record: Record, display: Display) -> Scene:
    leading = record.attributions.get(leading_map(record) or "")
    return scene_from(
        record.input,
        record.picture,
        display,
        mask=record.mask,
        region=record.region,
        spacing=record.spacing,
        leading=leading,
    )


def fitted(display: Display, record: Record) -> Display:
    """The screen's options may date from an input of another shape."""
    if record.input.ndim - 1 != VOLUME:
        return replace(display, axis=None, slice=None)
    count = record.input.shape[1 + (first_axis(record.spacing) if display.axis is None else display.axis)]
    return replace(display, slice=display.slice and min(display.slice, count - 1))


def where_in_words(record: Record, scene: Scene) -> str:
    """A sentence on which slice a figure shows. Empty for any other input."""
    if not isinstance(scene, Slice):
        return ""
    why = f", where {record.titles[leading_map(record) or '']} is strongest" if scene.is_strongest else ""
    return f" Shown: {scene.place} (0 to {scene.count - 1}){why}."
