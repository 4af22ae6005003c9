"""Lays a paper's table out, so that it fits a column if it can, and else the page."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from xai_widgets.export.markup import ANY_CHARACTER
from xai_widgets.study.paper.table_cells import SMALL, Snippet, text_snippet

# In points: a little under those of LaTeX's two-column article, on A4 or letter paper.
COLUMN, PAGE, _HEIGHT = 219.0, 452.0, 520.0
_TYPES = ((9, 5.0), (8, 4.0), (8, 3.0), (7, 3.0))  # the size, and the space on each side of a cell
_LINES_A_BAND, _CAPTION_LETTER = 6, 4.0 * 12  # headings and rules; and square points
_FIT = (
    r"\def\xaifit#1{\ifdefined\resizebox\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}"
)


@dataclass(frozen=True)
class Stack:
    """One model's column."""

    model: str
    model_title: str
    heading: Snippet
    cells: Sequence[Snippet]

    def width(self, size: float) -> float:
        return max(piece.width(size) for piece in (self.heading, *self.cells))


def _by_model(stacks: Sequence[Stack]) -> list[list[Stack]]:
    return [list(own) for _, own in itertools.groupby(stacks, lambda stack: stack.model)]


@dataclass(frozen=True)
class PaperTable:
    names: Sequence[Snippet]  # of the rows
    stacks: Sequence[Stack]
    has_chance: bool  # as its last row
    caption: str  # LaTeX
    label: str

    def _width(self, bands: Sequence[Sequence[Stack]], size: float, space: float) -> float:
        places = itertools.zip_longest(*([stack.width(size) for stack in band] for band in bands), fillvalue=0)
        widths = [max(name.width(size) for name in self.names), *map(max, places)]
        return sum(widths) + 2 * space * len(widths)

    def _bands(self, room: float) -> Sequence[Sequence[Stack]]:
        """As few parts as fit the room, to stand one below the other. A model is split only if it is too wide alone."""
        models = _by_model(self.stacks)

        def even_parts(count: int, parts: int) -> list[slice]:
            size = math.ceil(count / parts)
            return [slice(first, first + size) for first in range(0, count, size)]

        options = [
            [[stack for own in models[part] for stack in own] for part in even_parts(len(models), parts)]
            for parts in range(1, len(models) + 1)
        ]
        options += [
            [own[part] for own in models for part in even_parts(len(own), parts)]
            for parts in range(2, len(models[0]) + 1)
        ]
        return next((bands for bands in options if self._width(bands, *_TYPES[-1]) <= room), options[-1])

    def _lines(self, band: Sequence[Stack], size: float, space: float, places: int) -> list[str]:
        def row(pieces: Sequence[str], empty: int = places - len(band)) -> str:
            return " & ".join([*pieces, *[""] * empty]) + r" \\"

        titles, rules, first = [], [], 2
        for own in _by_model(band):
            room = sum(stack.width(size) for stack in own) + 2 * space * (len(own) - 1)
            titles.append(
                rf"\multicolumn{{{len(own)}}}{{c}}{{{text_snippet(own[0].model_title, room / size, 'c').source}}}"
            )
            rules.append(rf"\cmidrule(lr){{{first}-{first + len(own) - 1}}}")
            first += len(own)
        body = [row([name.source, *(s.cells[line].source for s in band)]) for line, name in enumerate(self.names)]
        if self.has_chance:
            body.insert(-1, r"\midrule")
        return [
            row(["", *titles]),
            " ".join(rules),
            row(["Method", *(s.heading.source for s in band)]),
            r"\midrule",
            *body,
        ]

    def _plan(self, room: float) -> tuple[Sequence[Sequence[Stack]], float, float, bool]:
        """The bands, the type size, the space beside a cell, and whether it takes both columns."""
        fits_a_column = self._width([self.stacks], *_TYPES[-2]) <= min(room, COLUMN)
        bands, limit = self._bands(room), min(room, COLUMN) if fits_a_column else room
        size, space = next((one for one in _TYPES if self._width(bands, *one) <= limit), _TYPES[-1])
        return bands, size, space, not fits_a_column and room > PAGE * 0.6

    def parts(self, room: float) -> float:
        """How many stand one below the other. Infinite if it does not fit even so."""
        bands = self._bands(room)
        return len(bands) if self._width(bands, *_TYPES[-1]) <= room else math.inf

    def is_too_tall(self, room: float) -> bool:
        bands, size, _, is_wide = self._plan(room)
        caption = len(self.caption) * _CAPTION_LETTER / (PAGE if is_wide else COLUMN)
        return caption + len(bands) * (len(self.names) + _LINES_A_BAND) * (size + 2) > _HEIGHT

    def latex(self, room: float) -> bytes:
        """The table's source. `room` is the most that it may take across, in points."""
        bands, size, space, is_wide = self._plan(room)
        places, kind = max(map(len, bands)), "table*" if is_wide else "table"
        body = "\n\\midrule[\\heavyrulewidth]\n".join("\n".join(self._lines(b, size, space, places)) for b in bands)
        lines = [
            r"% Needs \usepackage{booktabs}. With graphicx, it also shrinks to a page that is narrower than planned.",
            rf"\begin{{{kind}}}[t]",
            *([ANY_CHARACTER] if r"\xaichar" in body + self.caption else []),
            r"\centering",
            rf"\caption{{{self.caption}}}",
            rf"\label{{{self.label}}}",
            rf"\smallskip\fontsize{{{size}}}{{{size + 2}}}\selectfont\setlength{{\tabcolsep}}{{{space:g}pt}}",
            rf"\def\xaismall{{\fontsize{{{SMALL}}}{{{SMALL}}}\selectfont}}",
            _FIT,
            rf"\xaifit{{\begin{{tabular}}{{l{'r' * places}}}",
            r"\toprule",
            body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{kind}}}",
        ]
        return ("\n".join(lines) + "\n").encode()
