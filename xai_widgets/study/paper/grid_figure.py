"""A paper's qualitative figure: images by methods, at its printed size, with nothing but headings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from xai_widgets.axes import SIGNAL
from xai_widgets.checks import choice, short
from xai_widgets.errors import InputError, suggest
from xai_widgets.export.display import DIVERGING, SEQUENTIAL, Display, DisplayKeywords, Painted, colour_tables
from xai_widgets.export.figure import checked_width
from xai_widgets.export.page import MATH_FONT, Page, ReportFigure, abridged, font_families, text_width
from xai_widgets.export.scene import Scene, Slice, Traces, scene_of
from xai_widgets.export.wording import number
from xai_widgets.records import Record
from xai_widgets.study.paper.mathtext import FORMULA

_WIDTHS = {"column": 3.25, "page": 6.75}  # inches, as all lengths here
_EDGE, _GAP, _BAR = 0.01, 0.025, 0.05
_FONT = "STIXGeneral"  # matplotlib's own Times, like most papers' text
_UNDERLAYS = {"colour": 0.55, "color": 0.55, "grey": 0.7, "gray": 0.7, "none": 1.0}  # each with the map's opacity
_OVER_COLOUR = "turbo"  # inferno is lost on a warm photo
_OPTIONS = (
    "models",
    "methods",
    "titles",
    "row_labels",
    "width",
    "cmap",
    "colour_bars",
    "underlay",
    *DisplayKeywords.__annotations__,
)
_LONGEST_HEADING = 0.9  # when it has to stand upright


@dataclass(frozen=True)
class Look:
    width: float
    display: Display
    table: NDArray[np.uint8]
    in_colour: bool
    bars: str  # "none", "one" or "each"
    given: frozenset[str]  # the options that the author chose

    @classmethod
    def of(cls, width: Any, cmap: Any, colour_bars: Any, underlay: Any, display: dict[str, Any]) -> Look:
        for unknown in set(display) - set(DisplayKeywords.__annotations__):
            raise InputError(f"A grid has no option {unknown!r}. {suggest(unknown, _OPTIONS)}")
        inches = _WIDTHS[choice("width", width, list(_WIDTHS))] if isinstance(width, str) else checked_width(width)
        underlay = choice("underlay", underlay, list(_UNDERLAYS))
        shown = Display.of({"mode": "positive", "overlay": _UNDERLAYS[underlay]} | display)
        in_colour = underlay.startswith("col")
        given = frozenset(display if cmap is None else [*display, "cmap"])
        if cmap is None:
            cmap = DIVERGING if shown.mode == "signed" else _OVER_COLOUR if in_colour else SEQUENTIAL
        if not isinstance(cmap, matplotlib.colors.Colormap):
            if not isinstance(cmap, str) or cmap not in matplotlib.colormaps:
                raise InputError(
                    f"matplotlib has no colour map {short(cmap)}. {suggest(str(cmap), matplotlib.colormaps)}"
                )
            cmap = matplotlib.colormaps[cmap]
        if colour_bars not in (False, True, "each"):
            raise InputError(f"colour_bars is {short(colour_bars)}. Give False, True for one bar, or 'each'.")
        bars = {False: "none", True: "one", "each": "each"}[colour_bars]
        return cls(inches, shown, cmap(np.linspace(0, 1, 256), bytes=True)[:, :3], in_colour, bars, given)

    @property
    def size(self) -> float:
        """The size of the type, in points."""
        return 7 if self.width < 5 else 8

    def scene(self, record: Record) -> Scene:
        """Nothing lies under a signal's map, whose usual colours are pale already."""
        is_opaque = record.input.ndim - 1 == SIGNAL and not self.given & {"cmap", "overlay"}
        return scene_of(record, replace(self.display, overlay=1) if is_opaque else self.display)

    def colours(self, scene: Scene) -> NDArray[np.uint8]:
        if isinstance(scene, Traces) and "cmap" not in self.given:
            return colour_tables(SIGNAL)[self.display.mode != "signed"]
        return self.table

    def painted(self, scene: Scene, attribution: Tensor) -> Painted:
        plane, floor = scene.values(attribution), 0.0
        if self.display.mode != "signed":  # from its own lowest value, or RISE's offset would fill the scale
            floor = max(0.0, float(plane.min()))
        found = scene.paint(plane - floor, table=self.colours(scene), in_colour=self.in_colour)
        return replace(found, low=found.low + floor, high=found.high + floor)


@dataclass(frozen=True, eq=False)
class GridRow:
    model: str  # a heading above it, if it differs from the row before
    label: str
    record: Record


class Mathtext(str):
    """A heading whose dollar signs enclose formulas. Any other text is printed as it stands."""


def _characters(text: str) -> list[str]:
    """A formula counts as one, so that it is never cut."""
    return re.findall(rf"\\\$|{FORMULA}|.", text) if isinstance(text, Mathtext) else list(" ".join(text.split()))


class _Sheet:
    def __init__(self, look: Look) -> None:
        self.page, self.size, self.line = Page(look.width), look.size, 1.1 * look.size / 72

    def lines(self, text: str, room: float, most: int) -> list[str]:
        """Broken at spaces, hyphens, dots and changes of case. What exceeds `most` lines is abridged."""
        kind, words, lines = Mathtext if isinstance(text, Mathtext) else str, [""], [""]
        for before, character in itertools.pairwise(["", *_characters(text)]):
            if re.fullmatch("[-_ /.]", before) or re.fullmatch("[a-z][A-Z]", before + character):
                words.append("")
            words[-1] += character
        for word in words:
            if lines[-1] and self.width(kind((lines[-1] + word).rstrip())) > room:
                lines.append("")
            lines[-1] += word
        lines = [*lines[: most - 1], "".join(lines[most - 1 :])][: len(lines)]
        return [self._shortened(kind(line.strip()), room) for line in lines]

    def _shortened(self, line: str, room: float) -> str:
        return next((text for text in map(type(line), abridged(_characters(line))) if self.width(text) <= room), "…")

    def width(self, text: str) -> float:
        return text_width(text, self.size, first_font=_FONT, is_math=isinstance(text, Mathtext))

    def write(self, x: float, y: float, text: str, align: str = "center", *, upright: bool = False) -> None:
        """Writes the text with its baseline through (x, y)."""
        self.page.text(x, y - self.size / 72, text, self.size, "black", align=align)
        self.page.figure.texts[-1].set(family=[_FONT, *font_families()], rotation=90 * upright, rotation_mode="anchor")
        self.page.figure.texts[-1].set(parse_math=isinstance(text, Mathtext), math_fontfamily=MATH_FONT)

    def beside(self, x: float, y: float, lines: Sequence[str], align: str) -> None:
        """Upright lines, centred on x."""
        for place, text in enumerate(lines):
            self.write(x + (place + 0.75 - len(lines) / 2) * self.line, y, text, align, upright=True)

    def headings(self, titles: Sequence[str], middles: Sequence[float], tile: float) -> float:
        """Level if they all fit, and else upright. Returns the y below them."""
        level = [self.lines(title, tile, 3) for title in titles]
        if not any("…" in line for lines in level for line in lines):
            bottom = _EDGE + self.line * max(map(len, level))
            for x, lines in zip(middles, level, strict=True):
                for place, text in enumerate(reversed(lines)):
                    self.write(x, bottom - (place + 0.2) * self.line, text)
            return bottom + _GAP
        upright = [self.lines(title, _LONGEST_HEADING, max(1, int(tile / self.line))) for title in titles]
        bottom = _EDGE + max(self.width(line) for lines in upright for line in lines)
        for x, lines in zip(middles, upright, strict=True):
            self.beside(x, bottom, lines, "left")
        return bottom + _GAP

    def bar(self, x: float, y: float, width: float, colours: NDArray[np.uint8], low: str, high: str) -> None:
        self.page.image(x, y, width, _BAR, colours[None])
        if self.width(f"{low}   {high}") <= width:
            self.write(x, y + _BAR + self.line, low, "left")
        if self.width(high) <= width:
            self.write(x + width, y + _BAR + self.line, high, "right")


def grid_figure(rows: Sequence[GridRow], titles: dict[str, str], look: Look) -> ReportFigure:
    sheet, count = _Sheet(look), 1 + len(titles)
    page = sheet.page

    def tile_beside(label_lines: int) -> float:
        return (look.width - 2 * _EDGE - (label_lines * sheet.line + _GAP) * bool(label_lines) + _GAP) / count - _GAP

    if tile_beside(2) < 1.5 * sheet.line:
        raise InputError(f"{len(titles)} methods do not fit {look.width:g} inches. Choose fewer, or width='page'.")
    scenes = [look.scene(row.record) for row in rows]
    labels = [
        sheet.lines(row.label, scene.input.size(tile_beside(2))[1], 2) for row, scene in zip(rows, scenes, strict=True)
    ]
    tile = tile_beside(max(len(lines) * any(lines) for lines in labels))
    lefts = [look.width - _EDGE + _GAP - (count - place) * (tile + _GAP) for place in range(count)]
    y = sheet.headings(["Input", *titles.values()], [left + tile / 2 for left in lefts], tile)
    for place, (row, scene, label) in enumerate(zip(rows, scenes, labels, strict=True)):
        if row.model != (rows[place - 1].model if place else ""):
            (title,) = sheet.lines(row.model, 0.8 * (look.width - lefts[0]), 1)
            sheet.write(lefts[0], y + sheet.line - 0.01, title, "left")
            page.line(
                [lefts[0] + sheet.width(title) + 0.04, lefts[-1] + tile], [y + 0.7 * sheet.line] * 2, "black", 0.4
            )
            y += sheet.line + 1.5 * _GAP
        height = scene.input.size(tile)[1]
        sheet.beside((lefts[0] - _GAP + _EDGE) / 2, y + height / 2, list(filter(None, label)), "center")
        _draw_row(sheet, row.record, scene, list(titles), look, lefts, y, tile)
        y += height + _GAP + (_BAR + sheet.line + 2 * _GAP) * (look.bars == "each")
    if look.bars == "one":
        ends = ("Negative", "Positive") if look.display.mode == "signed" else ("Low", "High")
        width = min(1.6, lefts[-1] + tile - lefts[1])
        sheet.bar((lefts[1] + lefts[-1] + tile - width) / 2, y + _GAP, width, look.colours(scenes[0]), *ends)
        y += _BAR + sheet.line + 3 * _GAP
    is_pale = look.display.mode == "signed" or isinstance(scenes[0], Traces)
    for axes in page.figure.axes:
        axes.spines[:].set_visible(is_pale)  # a white map needs an edge
    return page.finish(y - _GAP + _EDGE)


def _draw_row(
    sheet: _Sheet,
    record: Record,
    scene: Scene,
    methods: Sequence[str],
    look: Look,
    lefts: Sequence[float],
    y: float,
    tile: float,
) -> None:
    width, height = scene.input.size(tile)
    sheet.page.tile(lefts[0] + (tile - width) / 2, y, width, height, scene.input)
    if isinstance(scene, Slice) and sheet.width(place := f"slice {scene.index}") < width - 2 * _GAP:
        sheet.write(lefts[0] + (tile - width) / 2 + _GAP, y + height - 1.5 * _GAP, place, "left")
        sheet.page.figure.texts[-1].set(color="white", bbox={"color": "black", "alpha": 0.6, "pad": 1, "linewidth": 0})
    for x, method in zip(lefts[1:], methods, strict=True):
        if method not in record.attributions:
            sheet.page.box(x + (tile - width) / 2, y, width, height, "#f2f2f2")
            sheet.write(x + tile / 2, y + (height + sheet.line / 2) / 2, "n/a")
            continue
        painted = look.painted(scene, record.attributions[method])
        sheet.page.tile(x + (tile - width) / 2, y, width, height, replace(scene.tile(painted), outline=None))
        if look.bars == "each":
            ends = number(painted.low, 2), number(painted.high, 2)
            sheet.bar(x + _GAP, y + height + _GAP, tile - 2 * _GAP, painted.bar, *ends)
