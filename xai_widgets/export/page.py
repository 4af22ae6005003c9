"""A matplotlib figure laid out in inches from the top left, with measured text, so that nothing overlaps."""

from __future__ import annotations

import functools
import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.textpath import TextToPath
from matplotlib.transforms import Affine2D, BboxTransformTo, ScaledTranslation
from PIL import ExifTags, Image

from xai_widgets.export.scene import Tile

INK, MUTED, RULE, ACCENT, BAND, WARNING = "#1b1f24", "#59636e", "#d5dae0", "#0072B2", "#b4bac2", "#a33a00"
LINE_HEIGHT = 1.35 / 72  # inches for each point of font size
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
MATH_FONT = "stix"
SCREEN_DPI = 130
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Hiragino Sans", "Arial Unicode MS")
_TAG = "Software: xai-widgets"
_TAG_KEYWORDS = {  # how Pillow takes a text for each format
    **dict.fromkeys(("jpg", "jpeg", "gif"), "comment"),
    **dict.fromkeys(("tif", "tiff"), "description"),
    **dict.fromkeys(("webp", "avif"), "exif"),
}
_saving = threading.RLock()  # rcParams are global, and an explorer's worker saves too
_measure = TextToPath()


@functools.cache
def font_families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


@contextmanager
def _style(wanted: Any) -> Iterator[None]:
    """Unlike rc_context, this restores only these keys, and so cannot undo what another thread sets meanwhile."""
    with _saving:
        found = {key: matplotlib.rcParams[key] for key in wanted}
        matplotlib.rcParams.update(wanted)
        try:
            yield
        finally:
            matplotlib.rcParams.update(found)


class ReportFigure(Figure):
    """Saves with real text, and shows itself in a notebook without pyplot."""

    def draw(self, renderer: Any) -> None:
        with _style({"text.hinting": "no_hinting"}):  # hinted text is wider than was measured
            super().draw(renderer)

    def savefig(self, fname: Any, **kwargs: Any) -> None:
        # Tagged, so that no study takes it for an image.
        if (kind := (kwargs.get("format") or str(fname).rpartition(".")[2]).lower()) == "png":
            kwargs.setdefault("metadata", {"Software": "xai-widgets"})
        elif kind in _TAG_KEYWORDS:
            exif = Image.Exif()
            exif[ExifTags.Base.ImageDescription] = _TAG
            tag = {_TAG_KEYWORDS[kind]: exif.tobytes() if _TAG_KEYWORDS[kind] == "exif" else _TAG}
            kwargs["pil_kwargs"] = tag | (kwargs.get("pil_kwargs") or {})
        with _style({"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42, "savefig.bbox": None}):
            super().savefig(fname, **{"dpi": 300, "facecolor": "white", **kwargs})

    def encoded(self, kind: str, dpi: int = 300) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png", SCREEN_DPI)


@functools.lru_cache(maxsize=4096)
def text_width(text: str, size: float, bold: bool = False, first_font: str = "", is_math: bool = False) -> float:
    families, weight = [*filter(None, [first_font]), *font_families()], "bold" if bold else "normal"
    font = FontProperties(family=families, size=size, weight=weight, math_fontfamily=MATH_FONT)
    with _saving:
        return 1.02 * _measure.get_text_width_height_descent(text, font, ismath=is_math)[0] / 72


def wrap(text: str, width: float, size: float, bold: bool = False, most: int = 12) -> list[str]:
    """Lines that fit the width. A word that is too long is broken, and what exceeds `most` lines is cut with '…'."""
    rest = _tidy(text)
    lines: list[str] = []
    while rest and len(lines) < most:
        suffix = "…" if len(lines) == most - 1 else ""
        if len(rest) < 400 and text_width(rest, size, bold) <= width:
            return [*lines, rest]
        fits, too_long = 1, min(len(rest), 400)
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            fits, too_long = (
                (middle, too_long) if text_width(rest[:middle] + suffix, size, bold) <= width else (fits, middle)
            )
        space = rest.rfind(" ", 0, fits + 1)
        cut = space if space > 0 and not suffix else fits
        lines.append(rest[:cut].rstrip() + suffix)
        rest = rest[cut:].lstrip()
    return lines


def abridged(characters: Sequence[str]) -> Iterator[str]:
    """The text, then ever shorter forms with '…' for its middle. The end stays, since variants differ only there."""
    yield "".join(characters)
    for length in range(min(len(characters) - 1, 200), 0, -1):
        yield "".join(characters[: length // 2]).rstrip() + "…" + "".join(characters[length // 2 - length :]).lstrip()


def one_line(title: str, width: float, size: float) -> str:
    """A method's title, abridged to fit the width."""
    return next((text for text in abridged(_tidy(title)) if text_width(text, size) <= width), "…")


def _tidy(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class Page:
    """Draw from the top down, then call `finish` with the height used."""

    def __init__(self, width: float) -> None:
        self.width = width
        self.figure = ReportFigure(figsize=(width, 1), facecolor="white")
        self.figure.set_layout_engine("none")
        top_left = ScaledTranslation(0, 1, BboxTransformTo(self.figure.bbox))
        self._inches = Affine2D().scale(1, -1) + self.figure.dpi_scale_trans + top_left
        self._axes: list[tuple[Axes, tuple[float, float, float, float]]] = []

    def text(
        self, x: float, y: float, text: str, size: float, colour: str = INK, bold: bool = False, align: str = "left"
    ) -> None:
        """Draws one line, whose top is at y."""
        style: dict[str, Any] = {
            "size": size,
            "color": colour,
            "weight": "bold" if bold else "normal",
            "family": font_families(),
        }
        self.figure.text(x, y + size / 72, text, transform=self._inches, ha=align, va="baseline", **style, **PLAIN_TEXT)

    def paragraph(
        self,
        x: float,
        y: float,
        width: float,
        text: str,
        size: float,
        colour: str = INK,
        bold: bool = False,
        most: int = 12,
    ) -> float:
        """Draws wrapped text, and returns the y below it."""
        for line in wrap(text, width, size, bold, most):
            self.text(x, y, line, size, colour, bold)
            y += size * LINE_HEIGHT
        return y

    def box(self, x: float, y: float, width: float, height: float, colour: str, **style: Any) -> None:
        self.figure.add_artist(
            Rectangle((x, y), width, height, transform=self._inches, facecolor=colour, linewidth=0, **style)
        )

    def line(self, xs: list[float], ys: list[float], colour: str = RULE, width: float = 0.5, **style: Any) -> None:
        self.figure.add_artist(Line2D(xs, ys, transform=self._inches, color=colour, linewidth=width, **style))

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="white")
        self._axes.append((axes, (x, y, width, height)))
        for spine in axes.spines.values():
            spine.set(color=RULE, linewidth=0.5, visible=True)
        axes.grid(False)
        return axes

    def chart(self, x: float, y: float, width: float, height: float, across: str, up: str) -> Axes:
        axes = self.axes(x, y, width, height)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=6.5, color=RULE, labelcolor=MUTED, length=2, pad=2)
        axes.grid(True, color="#eceff2", linewidth=0.5)
        axes.set_axisbelow(True)
        axes.set_xlabel(across, size=7, color=MUTED, labelpad=2, **PLAIN_TEXT)
        axes.set_ylabel(up, size=7, color=MUTED, labelpad=2, **PLAIN_TEXT)
        return axes

    def image(self, x: float, y: float, width: float, height: float, pixels: Any) -> Axes:
        axes = self.axes(x, y, width, height)
        axes.imshow(pixels, extent=(0, 1, 1, 0), aspect="auto", origin="upper", interpolation="none")
        axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
        return axes

    def tile(self, x: float, y: float, width: float, height: float, tile: Tile) -> None:
        axes = self.image(x, y, width, height, tile.pixels_within(SCREEN_DPI * width))
        if tile.traces is not None:
            thickness = min(0.45, max(0.15, 0.1 * width))  # or crowded traces would hide the map
            axes.add_collection(LineCollection(list(tile.traces), colors=INK, linewidths=thickness, joinstyle="round"))
        for segments, *colours in tile.edges():
            for colour, thickness in zip(colours, (1.5, 0.7), strict=True):
                edges = list(segments.reshape(-1, 2, 2))
                axes.add_collection(LineCollection(edges, colors=colour, linewidths=thickness, capstyle="projecting"))
        left, top, size = tile.zoom
        axes.set(xlim=(left, left + size), ylim=(top + size, top))

    def finish(self, height: float) -> ReportFigure:
        self.figure.set_size_inches(self.width, height)
        for axes, (x, y, width, tall) in self._axes:
            axes.set_position((x / self.width, 1 - (y + tall) / height, width / self.width, tall / height))
        return self.figure
