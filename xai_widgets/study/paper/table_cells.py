"""The cells of a paper's table in LaTeX, each with the width that it will take."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xai_widgets.columns import Column
from xai_widgets.export.markup import latex_text

# In ems of Computer Modern at 8 pt, rounded up. Times is narrower.
_WIDTHS = {"0123456789": 0.532, " .,:;!'()[]-/fijlt": 0.37, "mwMW%": 1.0, "abcdeghknopqrsuvxyz↑↓": 0.56}
_OTHER_WIDTH, _BOLD = 0.83, 1.16
_WIDENING = 1.075  # its letters at 7 pt are wider for their size
_WIDEST_HEADING = 8
SMALL = 7  # points, of the intervals
_ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}


def ems(text: str) -> float:
    return sum(next((width for some, width in _WIDTHS.items() if one in some), _OTHER_WIDTH) for one in text)


class Snippet(NamedTuple):
    """LaTeX source, and its width: one part follows the type size, and the other is in points."""

    source: str
    ems: float = 0.0
    points: float = 0.0

    def width(self, size: float) -> float:
        return self.ems * max(size, _WIDENING * SMALL) + self.points


def _lines(text: str, room: float) -> list[str]:
    """The text in as many lines as it takes to fit `room`, in ems."""
    text, lines = " ".join(text.split()), [""]
    glued = re.sub(r" (?=[↑↓])", "\0", text)  # an arrow never stands alone
    for length in range(len(text), 0, -1):
        lines = [line.replace("\0", " ") for line in textwrap.wrap(glued, length)]
        if max(map(ems, lines)) <= room:
            break
    return lines


def text_snippet(text: str, room: float, side: str) -> Snippet:
    """A heading, which grows upwards."""
    lines = _lines(text, room)
    sources = [latex_text(line) for line in lines]
    stacked = rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}" + r"\\".join(sources) + r"\end{tabular}"
    return Snippet(stacked if len(lines) > 1 else sources[0], max(map(ems, lines)))


def name_snippet(text: str, room: float, citation: Snippet) -> Snippet:
    """A row's name. Later lines hang below its numbers, indented, so that they do not read as another row."""
    lines = _lines(text, room)
    sources, widths = [latex_text(line) for line in lines], [ems(line) + bool(at) for at, line in enumerate(lines)]
    sources[-1] += citation.source
    widths[-1] += citation.ems
    hanging = r"\begin{tabular}[t]{@{}l@{}}" + r"\\\quad ".join(sources) + r"\end{tabular}"
    return Snippet(hanging if len(lines) > 1 else sources[0], max(widths))


def source_snippet(source: str) -> Snippet:
    """The author's own LaTeX. A command counts as a wide letter."""
    return Snippet(f"{{{source}}}", ems(re.sub(r"[{}$^_]", "", re.sub(r"\\[a-zA-Z]+", "M", source))))


@dataclass(frozen=True)
class TableEntry:
    """One number of the table. NaN stands for none."""

    mean: float = math.nan
    half: float = math.nan  # of its interval
    ranked: bool = True
    mark: str = ""  # in math mode
    shared: tuple[float, ...] = ()  # its mean over the images that it shares with each method of its column


@dataclass(frozen=True)
class Notation:
    """How a column's numbers are printed."""

    column: Column
    power: int  # of ten, by which they are divided
    decimals: int

    @classmethod
    def of(cls, column: Column, entries: Sequence[TableEntry], decimals: int | None = None) -> Notation:
        """About three digits of the largest mean, and one more if most intervals would print as 0."""
        largest = max((abs(entry.mean) for entry in entries if not math.isnan(entry.mean)), default=0) or 0.5
        digit = math.floor(math.log10(largest))
        if column.format == "percent":
            power, wanted = -2, 1
        else:
            power = 0 if -2 <= digit <= 3 else digit
            wanted = min(3, max(0, 2 - digit + power))
        halves = [entry.half / 10**power for entry in entries if entry.half > 0]
        wanted += bool(halves and round(float(np.median(halves)), wanted) == 0)
        return cls(column, power, wanted if decimals is None else decimals)

    def text(self, value: float) -> str:
        return f"{value / 10**self.power:z.{self.decimals}f}".replace("-", "−")

    def heading(self, label: str, room: float) -> Snippet:
        unit = " (%)" if self.column.format == "percent" else (f" (×1e{self.power})" if self.power else "")
        text = label + unit + _ARROWS[self.column.better]
        breaks = [found.start() for found in re.finditer(r"(?<=-)| (?![↑↓])|$", text)]
        in_two_lines = min(max(ems(text[:at]), ems(text[at:].strip())) for at in breaks)
        piece = text_snippet(text, max(room, min(in_two_lines + 0.01, _WIDEST_HEADING)), "r")
        power = rf"($\times10^{{{self.power}}}$)"
        return piece._replace(source=piece.source.replace(rf"($\times$1e{self.power})", power))

    def places(self, entries: Sequence[TableEntry]) -> list[int | None]:
        """0 for the best and 1 for the second: each is as good as all that are left, on the images that they share.

        Means that would print alike share a place. Where methods beat each other in a circle, none has it.
        """
        sign = -1 if self.column.better == "lower" else 1

        def printed(own: int, other: int) -> float:
            return sign * round(entries[own].shared[other] / 10**self.power, self.decimals)

        left = {at for at, entry in enumerate(entries) if entry.ranked and not math.isnan(entry.mean)}
        places: dict[int, int] = {}
        for place in (0, 1) if self.column.better and len(left) > 1 else ():
            places |= {own: place for own in left if all(printed(own, other) >= printed(other, own) for other in left)}
            left -= places.keys()
        return [places.get(at) for at in range(len(entries))]

    def cells(self, entries: Sequence[TableEntry]) -> list[Snippet]:
        halves = ["" if math.isnan(entry.half) else self.text(entry.half) for entry in entries]
        longest, pieces = max(map(len, halves)), []
        for entry, half, place in zip(entries, halves, self.places(entries), strict=True):
            if math.isnan(entry.mean):
                pieces.append(Snippet("--", 0.6))
                continue
            text = self.text(entry.mean)
            mean = text.replace("−", "$-$")
            source = {0: rf"\textbf{{{mean}}}", 1: rf"\underline{{{mean}}}"}.get(-1 if place is None else place, mean)
            if half:
                padding = rf"\phantom{{{'0' * (longest - len(half))}}}" if len(half) < longest else ""
                source += rf"{{\xaismall$\pm${half}{padding}}}"
            source += rf"\rlap{{$^{{{entry.mark}}}$}}" if entry.mark else ""
            interval = _WIDENING * SMALL * ems("±" + max(halves, key=len)) * bool(half)
            pieces.append(Snippet(source, ems(text) * (_BOLD if place == 0 else 1), interval))
        return pieces
