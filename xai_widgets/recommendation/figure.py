"""A race's standing as a table, and as a figure: the ranking, and the winner's maps."""

from __future__ import annotations

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from xai_widgets.export.charts import SHORT_NUMBERS
from xai_widgets.export.figure import GAP, MARGIN, checked_width
from xai_widgets.export.markup import Table
from xai_widgets.export.page import ACCENT, BAND, INK, MUTED, Page, ReportFigure, text_width, wrap
from xai_widgets.export.wording import number, number_range
from xai_widgets.metrics.removal.race import CONTROLS, EDGES
from xai_widgets.recommendation.standing import Standing

_ROW, _SIZE = 0.16, 7  # inches, and points


def _title(standing: Standing, name: str) -> str:
    return f"{standing.titles[name]} ★" if name == standing.method else standing.titles[name]


def _state(standing: Standing, row: dict[str, object]) -> str:
    if row["method"] in standing.tied:
        return "as good"
    if isinstance(row["why_it_left"], str):
        return row["why_it_left"]
    return "" if row["method"] in (standing.leader, *CONTROLS) else "not ruled out"


def standing_table(standing: Standing) -> Table:
    def estimate(row: dict[str, float], key: str) -> str:
        ends = row[f"{key}_low"], row[f"{key}_high"]
        return f"{number(row[key])} {number_range(ends if pd.notna(ends[0]) and ends[0] < ends[1] else None)}".strip()

    rows = [
        [
            _title(standing, row["method"]),
            _state(standing, row),
            estimate(row, "removal_gain"),
            "" if row["method"] == standing.leader else estimate(row, "behind"),
            f"{row['images']:,}",
        ]
        for row in standing.frame.to_dict("records")
    ]
    header = ["Method", "State", "Removal gain ↑", "Behind the leader", f"{standing.unit.capitalize()}s"]
    return Table(standing.footer, header, rows, 2)


def standing_figure(standing: Standing, title: str, width: float) -> ReportFigure:
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    y = page.paragraph(MARGIN, MARGIN, inner, title, 9, bold=True, most=2) + 0.02
    y = page.paragraph(MARGIN, y, inner, standing.text, 8, most=30) + 0.04
    y = page.paragraph(MARGIN, y, inner, standing.code or "", _SIZE, MUTED) + 0.08
    if standing.leader is None:
        return page.finish(y)
    y = _maps(page, standing, _ranking(page, standing, y, inner), inner)
    key = (
        f"Lines: 95% intervals over {standing.unit}s. Grey: no better than the edge detector. Methods that left early "
        f"have fewer {standing.unit}s, so compare them by the right panel, which uses those that both had. "
    )
    return page.finish(page.paragraph(MARGIN, y, inner, f"{key}{standing.footer}.", 6.3, MUTED, most=20) + MARGIN)


def _ranking(page: Page, standing: Standing, y: float, inner: float) -> float:
    rows = standing.frame.to_dict("records")
    names = min(0.3 * inner, max(text_width(_title(standing, row["method"]), _SIZE, True) for row in rows) + 0.15)
    states = 0.27 * inner if inner > 5 else 0
    panel, counts = (inner - names - states - 0.4) / 2, MARGIN + inner - states - 0.1
    headings = {"removal_gain": "Removal gain ↑", "behind": "Behind the leader"}
    lefts = {key: MARGIN + names + place * panel for place, key in enumerate(headings)}
    top = max(page.paragraph(lefts[key], y, panel - 0.1, headings[key], _SIZE, bold=True, most=2) for key in headings)
    page.text(counts, y, "n", _SIZE, bold=True, align="right")
    for line, row in enumerate(rows):
        is_chosen, at = row["method"] == standing.method, top + line * _ROW + 0.015
        label = wrap(_title(standing, row["method"]), names - 0.08, _SIZE, is_chosen, most=1)[0]
        page.text(MARGIN, at, label, _SIZE, MUTED if row["method"] in CONTROLS else INK, is_chosen)
        page.text(counts, at, f"{row['images']:,}", _SIZE, MUTED, align="right")
        page.paragraph(counts + 0.1, at, states, _state(standing, row) if states else "", 6.5, MUTED, most=1)
    for key, left in lefts.items():
        _panel(page.chart(left, top, panel - 0.2, len(rows) * _ROW, "", ""), standing, key)
    return top + len(rows) * _ROW + 0.26


def _panel(axes: Axes, standing: Standing, key: str) -> None:
    frame, ends = standing.frame, [f"{key}_low", key, f"{key}_high"]
    values = pd.Series([0.0, *frame[ends].to_numpy(float).flat])
    margin = 0.04 * (values.max() - values.min()) or 1.0
    low, high, edges = values.min() - margin, values.max() + margin, frame[key][frame.method == EDGES].mean()
    axes.axvspan(*((low, edges) if key == "removal_gain" else (edges, high)), color=BAND, alpha=0.3, linewidth=0)
    for line, row in enumerate(frame.to_dict("records")):
        is_in = row["method"] in (standing.method, *standing.tied)
        marker = "^" if row["method"] in CONTROLS else "o"
        style: Any = {"color": ACCENT if is_in else MUTED, "linewidth": 1, "marker": marker, "markersize": 3.2}
        axes.plot([row[end] for end in ends], [line + 0.5] * 3, markevery=[1], **style)
    axes.set(ylim=(len(frame), 0), yticks=[], xlim=(low, high))
    axes.xaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=SHORT_NUMBERS)


def _maps(page: Page, standing: Standing, y: float, inner: float) -> float:
    """Each picture beside the winner's map of it."""
    examples = [
        by_name[standing.method] for by_name in standing.examples if standing.method and standing.method in by_name
    ]
    if standing.method is None or not examples:
        return y
    examples = examples[: 4 if inner > 5 else 2]
    y = page.paragraph(MARGIN, y, inner, f"Maps of {standing.titles[standing.method]}", 7.5, bold=True, most=2) + 0.03
    if examples[0].map.traces is not None:  # a signal needs the width, and shows through its map
        for example in examples[:2]:
            tall = 1.6 * example.map.aspect
            page.tile(MARGIN, y, inner, tall, example.map)
            y = page.paragraph(MARGIN, y + tall + 0.03, inner, example.label, 6.5, MUTED, most=1) + 0.04
        return y + 0.04
    pair = (inner + GAP) / max(2, len(examples))
    side, ends = (pair - GAP - 0.02) / 2, []
    for place, example in enumerate(examples):
        left, (wide, tall) = MARGIN + place * pair, example.input.size(side)
        page.tile(left, y, wide, tall, example.input)
        page.tile(left + side + 0.02, y, wide, tall, example.map)
        ends.append(page.paragraph(left, y + tall + 0.03, 2 * side, example.label, 6.5, MUTED, most=1))
    return max(ends) + 0.08
