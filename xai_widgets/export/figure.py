"""The figure of one result, and the grid of several."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xai_widgets.errors import InputError
from xai_widgets.export import wording
from xai_widgets.export.display import Display, paint, pixels_of, plane_of
from xai_widgets.export.page import ACCENT, BAND, INK, LINE_HEIGHT, MUTED, WARNING, Page, ReportFigure, text_width, wrap
from xai_widgets.export.wording import number, number_range, percent_range
from xai_widgets.records import Record, Score, control_level, percent, target_of

MARGIN, GAP = 0.08, 0.12
_ROW = 0.17


def checked_width(width: float) -> float:
    if not isinstance(width, int | float) or not 3 <= width <= 40:
        raise InputError(f"width is {width!r}. Give the figure's width in inches, from 3 to 40.")
    return float(width)


def tile_size(record: Record, cell: float) -> tuple[float, float]:
    aspect = record.input.shape[1] / record.input.shape[2]
    return (cell, cell * aspect) if aspect <= 1.5 else (cell * 1.5 / aspect, cell * 1.5)


def _title(record: Record, name: str) -> str:
    return record._titles[name] + (" ★" if record.verdict.best == name else "")


def _draw_map(
    page: Page, record: Record, name: str, x: float, y: float, cell: float, display: Display, size: float
) -> None:
    """A map with its colour bar, or the reason why there is none."""
    width, height = tile_size(record, cell)
    if name not in record.attributions:
        reason = record.scores[name].unavailable if name in record.scores else None
        page.box(x, y, cell, height, "#f2f4f6")
        lines = max(1, int((height - 0.08) / (size * LINE_HEIGHT)))
        text = f"Unavailable: {reason}" if reason else "Not computed"
        page.paragraph(x + 0.04, y + 0.04, cell - 0.08, text, size, MUTED, most=lines)
        return
    painted = paint(plane_of(record.attributions[name]), pixels_of(record._picture), display)
    page.image(x, y, width, height, painted.pixels, display.zoom)
    page.image(x, y + height + 0.04, cell, 0.045, painted.bar[None])
    low, high = number(painted.low, 2), number(painted.high, 2)
    if text_width(f"{low}  {high}", size) <= cell:
        page.text(x, y + height + 0.095, low, size, MUTED)
    elif painted.low:
        high = f"±{high}"
    page.text(x + cell, y + height + 0.095, wrap(high, cell, size, most=1)[0], size, MUTED, align="right")


def _draw_value(page: Page, x: float, y: float, cell: float, value: str, detail: str) -> None:
    page.text(x, y, value, 7.5)
    size = min(6.5, 6.5 * (cell - text_width(value, 7.5) - 0.05) / (text_width(detail, 6.5) or 1))
    if detail:
        page.text(x + cell, y + (7.5 - size) / 72, detail, size, MUTED, align="right")


def _draw_scores(page: Page, record: Record, score: Score, x: float, y: float, cell: float) -> None:
    _draw_value(page, x, y, cell, percent(score.explained), percent_range(score.explained_interval))
    if score.explained is not None:
        page.box(x, y + 0.15, cell, 0.1, "#eef0f3")
        page.box(x, y + 0.15, cell * (control_level(record) or 0), 0.1, BAND)
        page.box(x, y + 0.17, cell * score.explained, 0.06, ACCENT)
        if (interval := score.explained_interval) and interval[1] > 0.002:
            page.line(
                [x + cell * end for end in interval],
                [y + 0.2] * 2,
                INK,
                0.7,
                marker="|",
                markersize=4,
                markeredgewidth=0.7,
            )
        if record.ceiling is not None:
            page.line([x + cell * record.ceiling] * 2, [y + 0.14, y + 0.26], MUTED, 0.7, linestyle=(0, (1, 1)))
    _draw_value(page, x, y + 0.31, cell, number(score.infidelity), number_range(score.infidelity_interval))
    draws = f"max of {score.sensitivity_draws:,}" if score.sensitivity is not None else ""
    _draw_value(page, x, y + 0.31 + _ROW, cell, number(score.sensitivity), draws)


def _display_line(display: Display) -> str:
    return f"Maps: {display.mode}, summed over channels, clipped at {display.clip:g}%."


def result_figure(record: Record, display: Display, width: float = 7.0) -> ReportFigure:
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    names = list(record.scores)
    room = max(1, int(inner / 1.3) - 1)
    per_row = math.ceil(len(names) / math.ceil(len(names) / room))
    cell = min(2.4, (inner - per_row * GAP) / (per_row + 1))
    tile_width, tile_height = tile_size(record, cell)
    inner = min(inner, max(3, (per_row + 1) * cell + per_row * GAP))
    page.width = inner + 2 * MARGIN

    y = page.paragraph(MARGIN, MARGIN, inner, wording.headline(record), 9, bold=True, most=3)
    if not record.finished:
        y = page.paragraph(MARGIN, y, inner, wording.UNFINISHED, 8, WARNING, bold=True)
    y = page.paragraph(MARGIN, y + 0.02, inner, record.verdict.text, 8) + 0.1
    for first in range(0, len(names), per_row):
        row = names[first : first + per_row]
        titles = [wrap(_title(record, name), cell, 7.5, True, 3) for name in row]
        top = y + max(map(len, titles)) * 7.5 * LINE_HEIGHT + 0.02
        scores_top = top + tile_height + 0.27
        if first == 0:
            page.text(MARGIN, top - 0.02 - 7.5 * LINE_HEIGHT, "Input", 7.5, bold=True)
            page.image(MARGIN, top, tile_width, tile_height, pixels_of(record._picture), display.zoom)
        for label, offset in (("Explained ↑", 0), ("Infidelity ↓", 0.31), ("Max-sensitivity ↓", 0.31 + _ROW)):
            page.text(MARGIN, scores_top + offset, label, 7.5, MUTED)
            page.line([MARGIN, MARGIN + inner], [scores_top + offset - 0.02] * 2)
        for column, (name, lines) in enumerate(zip(row, titles, strict=True), start=1):
            x = MARGIN + column * (cell + GAP)
            for up, line in enumerate(reversed(lines), start=1):
                page.text(x, top - 0.02 - up * 7.5 * LINE_HEIGHT, line, 7.5, bold=True)
            _draw_map(page, record, name, x, top, cell, display, 6)
            _draw_scores(page, record, record.scores[name], x, scores_top, cell)
        y = scores_top + 0.31 + 2 * _ROW + 0.08
    legend = f"Brackets and whiskers: 95% intervals. Grey band: the controls ({percent(control_level(record))})."
    if record.ceiling is not None:
        legend += f" Dotted line: the most that any map could explain ({percent(record.ceiling)})."
    footer = f"{wording.settings_line(record)}. {legend} {_display_line(display)}"
    return page.finish(page.paragraph(MARGIN, y, inner, footer, 6.3, MUTED) + MARGIN)


def grid_figure(records: Sequence[Record], display: Display, width: float) -> ReportFigure:
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    titles = {name: title for record in records for name, title in record._titles.items()}
    gap = min(0.08, 0.06 * inner / len(titles))
    cell = (inner - len(titles) * gap) / (len(titles) + 1)
    size = min(7.0, max(4.0, cell * 8.5))
    step = size * LINE_HEIGHT
    lefts = [MARGIN + column * (cell + gap) for column in range(len(titles) + 1)]
    heads = zip(lefts, ["Input", *titles.values()], strict=True)
    y = max(page.paragraph(x, MARGIN, cell, title, size, bold=True, most=4) for x, title in heads) + 0.03
    for record in records:
        tile_width, height = tile_size(record, cell)
        page.image(MARGIN, y, tile_width, height, pixels_of(record._picture), display.zoom)
        target = target_of(record)
        ends = [
            page.paragraph(
                MARGIN, y + height + 0.04, cell, f"{target.label} {percent(target.probability)}", size, most=3
            )
        ]
        if any(other._model_name != record._model_name for other in records):
            ends[0] = page.paragraph(MARGIN, ends[0], cell, record._model_name, size, MUTED, most=2)
        if not record.finished:
            ends[0] = page.paragraph(MARGIN, ends[0], cell, "Unfinished", size, WARNING, bold=True)
        for x, name in zip(lefts[1:], titles, strict=True):
            _draw_map(page, record, name, x, y, cell, display, size - 1)
            score, best = record.scores.get(name, Score()), record.verdict.best == name
            explained = f"E {percent(score.explained)} {percent_range(score.explained_interval)}{' ★' * best}"
            below = page.paragraph(x, y + height + 0.11 + step, cell, explained, size, bold=best)
            ends.append(page.paragraph(x, below, cell, f"S {number(score.sensitivity)}", size))
        y = max(ends) + 0.08
    lines = [wording.settings_line(record) for record in records]
    settings = lines[0] if len(set(lines)) == 1 else ". ".join(f"Row {n}: {line}" for n, line in enumerate(lines, 1))
    legend = (
        "E: explained, with its 95% interval (higher is better). S: max-sensitivity (lower is better). ★: "
        "the verdict's winner."
    )
    footer = f"{legend} {settings}. {_display_line(display)}"
    return page.finish(page.paragraph(MARGIN, y, inner, footer, min(size, 6.3), MUTED, most=1000) + MARGIN)
