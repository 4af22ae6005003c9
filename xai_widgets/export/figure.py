"""The figure of one result, and the grid of several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xai_widgets.columns import Column, rankings_of, shown_columns
from xai_widgets.errors import InputError
from xai_widgets.export import wording
from xai_widgets.export.bars import Bar, Mark, bars_of
from xai_widgets.export.display import SERIES, Display
from xai_widgets.export.page import (
    ACCENT,
    BAND,
    INK,
    LINE_HEIGHT,
    MUTED,
    WARNING,
    Page,
    ReportFigure,
    text_width,
    wrap,
)
from xai_widgets.export.scene import Scene, Slice, Traces, scene_of, where_in_words
from xai_widgets.export.tiles import (
    draw_colours,
    draw_input,
    draw_lanes,
    draw_map,
    draw_reason,
    lanes_height,
    tile_size,
    why_no_map,
)
from xai_widgets.records import Cell, Record

MARGIN, GAP = 0.08, 0.12
_ROW, _ROW_WITH_BAR = 0.17, 0.33
_SMALLEST_DETAIL = 4.5  # points
_MARKERS: dict[str, dict[str, Any]] = {
    "triangle": {"marker": "^", "markersize": 3.6, "markeredgewidth": 0},
    "ring": {"marker": "o", "markersize": 3, "markeredgewidth": 0.7, "markerfacecolor": "white"},
    "tick": {"marker": "|", "markersize": 4, "markeredgewidth": 1.1},
}


def checked_width(width: float | str) -> float:
    if not isinstance(width, int | float) or not 3 <= width <= 40:
        raise InputError(f"width is {width!r}. Give the figure's width in inches, from 3 to 40.")
    return float(width)


def _title_lines(record: Record, name: str, width: float) -> list[str]:
    """A winner's marks never stand on a line of their own."""
    marks = f" {wording.marks_of(record, name)}".rstrip()
    *lines, last = wrap(record.titles[name], width - text_width(marks, 7.5, True), 7.5, True, 3)
    return [*lines, last + marks]


def _draw_value(page: Page, x: float, y: float, width: float, column: Column, cell: Cell) -> None:
    if cell.failure:
        page.paragraph(x, y + 1 / 72, width, cell.failure, 6.5, WARNING, most=1)
        return
    value, detail = wording.value_text(column, cell.value), wording.detail_text(column, cell)
    page.text(x, y, value, 7.5)
    if detail:
        room = width - text_width(value, 7.5) - 0.05
        size = min(6.5, max(_SMALLEST_DETAIL, 0.98 * 6.5 * room / text_width(detail, 6.5)))
        page.text(x + width, y + (7.5 - size) / 72, wrap(detail, room, size, most=1)[0], size, MUTED, align="right")


def _draw_whisker(page: Page, left: float, right: float, y: float) -> None:
    page.line([left, right], [y, y], INK, 0.7, marker="|", markersize=4, markeredgewidth=0.7)


def _draw_mark(page: Page, mark: Mark, start: float, at: float, top: float) -> None:
    """Draws a mark on a bar that is 0.1 high. Only a band uses `start`."""
    if mark.shape == "band":
        page.box(start, top, at - start, 0.1, BAND)
    elif mark.shape == "dotted":
        page.line([at, at], [top - 0.01, top + 0.11], MUTED, 0.7, linestyle=(0, (1, 1)))
    else:
        page.line([at], [top + 0.095], INK, zorder=3, **_MARKERS[mark.shape])


def _draw_bar(page: Page, x: float, top: float, width: float, bar: Bar, cell: Cell) -> None:
    if cell.value is None:
        return
    zero, end = (x + width * bar.place(value) for value in (0, cell.value))
    page.box(x, top, width, 0.1, "#eef0f3")
    for mark in bar.marks:
        _draw_mark(page, mark, zero, x + width * bar.place(mark.value), top)
    page.box(min(zero, end), top + 0.02, abs(end - zero), 0.06, ACCENT if cell.value >= 0 else SERIES[1][0])
    if bar.low < 0:
        page.line([zero, zero], [top, top + 0.1], BAND)
    low, high = map(bar.place, cell.interval or (0, 0))
    if high - low > 0.004:
        _draw_whisker(page, x + width * low, x + width * high, top + 0.05)


def _draw_key(page: Page, y: float, marks: Sequence[Mark]) -> float:
    """Draws the key to the bars' marks, and returns the y below it."""
    _draw_whisker(page, MARGIN + 0.01, MARGIN + 0.12, y + 0.055)
    page.text(MARGIN + 0.17, y, "95% interval", 6.3, MUTED)
    x = MARGIN + 0.29 + text_width("95% interval", 6.3)
    for mark in marks:
        if x + 0.12 + text_width(mark.text, 6.3) > page.width - MARGIN:
            x, y = MARGIN, y + 0.14
        is_point = mark.shape in _MARKERS
        _draw_mark(page, mark, x, x + (0.09 if mark.shape == "band" else 0.05), y - 0.04 * is_point + 0.005)
        page.text(x + 0.12, y, mark.text, 6.3, MUTED)
        x += 0.24 + text_width(mark.text, 6.3)
    return y + 0.16


def _draw_verdicts(page: Page, record: Record, top: float, inner: float) -> float:
    """The advice, then the verdicts, side by side where there is room. Returns the y below them."""
    if record.advice:
        top = page.paragraph(MARGIN, top, inner, record.advice, 7.5, bold=True) + 0.06
    rankings = list(rankings_of(record.metrics).items())
    abreast = max(1, min(len(rankings), int(inner / 2.2)))
    width, ends = (inner + 2 * GAP) / abreast - 2 * GAP, [top]
    for place, (metric, ranking) in enumerate(rankings):
        top = top if place % abreast else max(ends)
        x = MARGIN + (place % abreast) * (width + 2 * GAP)
        y = page.paragraph(x, top, width, f"{ranking.mark} {ranking.question}", 7.5, ACCENT, bold=True)
        ends.append(page.paragraph(x, y, width, record.verdicts[metric].text, 7.5) + 0.04)
    return max(ends)


def _display_line(records: Sequence[Record], scenes: Sequence[Scene]) -> str:
    display, kinds = scenes[0].display, set(map(type, scenes))
    zoomed = f", enlarged {1 / display.zoom[2]:.3g} times" if display.zoom[2] < 1 else ""
    channels = "behind each channel's trace" if kinds == {Traces} else "summed over channels"
    clips = " or ".join(dict.fromkeys(f"{scene.display.clip:g}%" for scene in scenes))
    sentences = {
        f"Maps: {display.mode}, {channels}, clipped at {clips}{zoomed}.": True,
        "All slices share a map's colour scale. Beside it: its weight in each slice, from the top.": Slice in kinds,
        wording.outlines_in_words(records): True,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies and sentence)


def _draw_score(page: Page, x: float, y: float, width: float, column: Column, cell: Cell, bar: Bar | None) -> None:
    _draw_value(page, x, y, width, column, cell)
    if bar:
        _draw_bar(page, x, y + 0.15, width, bar, cell)


def _draw_cards(page: Page, record: Record, scene: Scene, y: float, cell: float, per_row: int) -> float:
    """The input and each map above its scores. Returns the y below them."""
    names, bars = list(record.scores), bars_of(record)
    lefts = [MARGIN + place * (cell + GAP) for place in range(1, per_row + 1)]
    for first in range(0, len(names), per_row):
        row = dict(zip(names[first : first + per_row], lefts, strict=False))
        titles = {name: _title_lines(record, name, cell) for name in row}
        top = y + max(map(len, titles.values())) * 7.5 * LINE_HEIGHT + 0.02
        y = top + tile_size(scene, cell)[1] + 0.27
        if first == 0:
            page.text(MARGIN, top - 0.02 - 7.5 * LINE_HEIGHT, "Input", 7.5, bold=True)
            draw_input(page, record, scene, MARGIN, top, cell)
            if isinstance(scene, Slice):
                page.paragraph(MARGIN, y - 0.23, cell, scene.place.capitalize(), 6, MUTED, most=1)
        for name, x in row.items():
            for up, line in enumerate(reversed(titles[name]), start=1):
                page.text(x, top - 0.02 - up * 7.5 * LINE_HEIGHT, line, 7.5, bold=True)
            draw_map(page, record, scene, name, x, top, cell, 6)
        for column in shown_columns(record.metrics):
            below = page.paragraph(MARGIN, y, cell, column.heading, 7.5, MUTED)
            page.line([MARGIN, page.width - MARGIN], [y - 0.02] * 2)
            for name, x in row.items():
                _draw_score(page, x, y, cell, column, record.scores[name].cell(column.key), bars.get(column.key))
            y = max(below + 0.02, y + (_ROW_WITH_BAR if column.key in bars else _ROW))
        y += 0.06
    return y


def _draw_strips(page: Page, record: Record, scene: Traces, y: float) -> float:
    """A signal needs the page's width, so each method gets a line of scores above its traces. Returns the y below."""
    inner, columns, bars = page.width - 2 * MARGIN, shown_columns(record.metrics), bars_of(record)
    room = max(2, int(inner / 1.3))
    is_table = len(columns) < room  # else the scores go under the title, each with its own label
    abreast = len(columns) + 1 if is_table else math.ceil(len(columns) / math.ceil(len(columns) / room))
    cell = (inner - (abreast - 1) * GAP) / abreast
    lefts = [MARGIN + place * (cell + GAP) for place in range(is_table, abreast)]
    lines = [list(zip(lefts, columns[at:], strict=False)) for at in range(0, len(columns), len(lefts))]

    def draw_labels(line: list[tuple[float, Column]], y: float, size: float) -> float:
        return max(page.paragraph(x, y, cell, column.heading, size, MUTED) for x, column in line)

    y = draw_labels(lines[0], y, 7.5) if is_table else y
    for name, score in record.scores.items():
        page.line([MARGIN, MARGIN + inner], [y + 0.02] * 2)
        y = top = under_title = y + 0.05
        for text in _title_lines(record, name, cell):
            page.text(MARGIN, under_title, text, 7.5, bold=True)
            under_title += 7.5 * LINE_HEIGHT
        bar_at = (MARGIN, under_title - 0.01) if is_table else (lefts[1], top - 0.04)
        y = top if is_table else max(under_title, top + 0.2)
        for line in lines:
            y = y if is_table else draw_labels(line, y, 6.3)
            for x, column in line:
                _draw_score(page, x, y, cell, column, score.cell(column.key), bars.get(column.key))
            y += _ROW_WITH_BAR if any(column.key in bars for _, column in line) else _ROW
        y = max(y, under_title + 0.22)
        if reason := why_no_map(record, name):
            draw_reason(page, reason, MARGIN, y, inner, 0.32, 6)
            y += 0.36
        else:
            painted = scene.paint(scene.values(record.attributions[name]))
            draw_colours(page, painted, *bar_at, min(cell, 1.3), 6)
            draw_lanes(page, scene, scene.tile(painted), MARGIN, y, inner)
            y += lanes_height(scene)
    return y + 0.06


def result_figure(record: Record, display: Display, width: float = 7.0) -> ReportFigure:
    """The verdicts, then each map with its scores."""
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    scene, count = scene_of(record, display), len(record.scores)
    room = max(1, int(inner / 1.3) - 1)
    per_row = math.ceil(count / math.ceil(count / room))
    cell = min(2.4, (inner - per_row * GAP) / (per_row + 1))
    if not isinstance(scene, Traces):
        inner = min(inner, max(3, (per_row + 1) * cell + per_row * GAP))
    page.width = inner + 2 * MARGIN

    y = page.paragraph(MARGIN, MARGIN, inner, wording.headline(record), 9, bold=True, most=3)
    if not record.finished:
        y = page.paragraph(MARGIN, y, inner, wording.UNFINISHED, 8, WARNING, bold=True)
    y = _draw_verdicts(page, record, y + 0.05, inner) + 0.08
    if isinstance(scene, Traces):
        y = _draw_strips(page, record, scene, y)
    else:
        y = _draw_cards(page, record, scene, y, cell, per_row)
    if marks := [mark for bar in bars_of(record).values() for mark in bar.marks]:
        y = _draw_key(page, y, marks)
    footer = f"{wording.settings_line(record)}.{where_in_words(record, scene)} {_display_line([record], [scene])}"
    return page.finish(page.paragraph(MARGIN, y, inner, footer, 6.3, MUTED) + MARGIN)


def _grid_columns(record: Record) -> list[Column]:
    """The columns that a grid shows. Of a metric that ranks, that is only the one that it ranks by."""
    lesser = {c.key for m in record.metrics for c in m.columns if m.ranking and c.key != m.ranking.column}
    return [column for column in shown_columns(record.metrics) if column.key not in lesser]


def _draw_grid_cell(
    page: Page, x: float, y: float, width: float, size: float, record: Record, name: str, column: Column
) -> float:
    """Draws a score with its interval, and returns the y below it."""
    cell = record.scores[name].cell(column.key)
    if cell.failure:
        return page.paragraph(x, y, width, cell.failure, size, WARNING, most=2)
    rankings = rankings_of(record.metrics).items()
    mark = "".join(r.mark for metric, r in rankings if r.column == column.key and record.verdicts[metric].best == name)
    value, interval = f"{wording.value_text(column, cell.value)} {mark}", wording.interval_text(column, cell.interval)
    below = page.paragraph(x, y, width, value, size, bold=bool(mark))
    if text_width(value, size, bool(mark)) + text_width(interval, 0.9 * size) + 0.03 > width:
        return page.paragraph(x, below, width, interval, 0.9 * size, MUTED)
    page.text(x + width, y + 0.1 * size / 72, interval, 0.9 * size, MUTED, align="right")
    return below


def grid_figure(records: Sequence[Record], display: Display, width: float) -> ReportFigure:
    """A row for each result, and a column for each method."""
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    titles = {name: title for record in records for name, title in record.titles.items()}
    gap = min(0.08, 0.06 * inner / len(titles))
    cell = (inner - len(titles) * gap) / (len(titles) + 1)
    size = min(7.0, max(4.0, cell * 8.5))
    lefts = [MARGIN + column * (cell + gap) for column in range(len(titles) + 1)]
    heads = zip(lefts, ["Input", *titles.values()], strict=True)
    y = max(page.paragraph(x, MARGIN, cell, title, size, bold=True, most=4) for x, title in heads) + 0.03
    scenes = [scene_of(record, display) for record in records]
    for record, scene in zip(records, scenes, strict=True):
        below = y + tile_size(scene, cell)[1]
        draw_input(page, record, scene, MARGIN, y, cell)
        for x, name in zip(lefts[1:], titles, strict=True):
            draw_map(page, record, scene, name, x, y, cell, size - 1)
        y = page.paragraph(MARGIN, below + 0.04, cell, wording.explained(record), size, bold=True, most=3)
        if isinstance(scene, Slice):
            y = page.paragraph(MARGIN, y, cell, scene.place.capitalize(), size, MUTED, most=2)
        if any(other.model_name != record.model_name for other in records):
            y = page.paragraph(MARGIN, y, cell, record.model_name, size, MUTED, most=2)
        if not record.finished:
            y = page.paragraph(MARGIN, y, cell, "Unfinished", size, WARNING, bold=True)
        y = max(y, below + 0.11 + size * LINE_HEIGHT)
        for column in _grid_columns(record):
            ends = [page.paragraph(MARGIN, y, cell, column.heading, size, MUTED, most=3)]
            for x, name in zip(lefts[1:], titles, strict=True):
                if name in record.scores:
                    ends.append(_draw_grid_cell(page, x, y, cell, size, record, name, column))
            y = max(ends)
        y += 0.1
    lines = [wording.settings_line(record) for record in records]
    settings = lines[0] if len(set(lines)) == 1 else ". ".join(f"Row {n}: {line}" for n, line in enumerate(lines, 1))
    rankings = rankings_of(metric for record in records for metric in record.metrics).values()
    winners = "".join(f" {ranking.mark}: the winner on {ranking.question.lower()}." for ranking in rankings)
    footer = f"Brackets: 95% intervals.{winners} {settings}. {_display_line(records, scenes)}"
    return page.finish(page.paragraph(MARGIN, y, inner, footer, min(size, 6.3), MUTED, most=1000) + MARGIN)
