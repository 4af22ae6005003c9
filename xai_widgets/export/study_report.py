"""A study's summary as tables and as a figure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from xai_widgets.columns import Column, Ranking
from xai_widgets.export.charts import PERCENTS, SHORT_NUMBERS, series_style
from xai_widgets.export.figure import MARGIN, checked_width
from xai_widgets.export.markup import Table
from xai_widgets.export.page import BAND, MUTED, Page, ReportFigure, one_line, text_width
from xai_widgets.export.wording import interval_text, number, value_text
from xai_widgets.records import percent

_ROW = 0.16  # inches, as all lengths here
_NARROWEST_PANEL = 1.25
_COLUMNS_A_TABLE = 3  # more would run off a printed page
Row = Mapping[str, Any]


def _share(value: Any) -> str:
    return percent(None if pd.isna(value) else value)


@dataclass(frozen=True, eq=False)
class Means:
    """A summary's table, with what it takes to print it."""

    table: pd.DataFrame
    controls: pd.DataFrame
    titles: Mapping[str, str]
    columns: Sequence[Column]
    rankings: Mapping[str, Ranking]

    def marks(self, row: Row) -> str:
        return "".join(ranking.mark for ranking in self.rankings.values() if row[f"{ranking.prefix}best"])

    def chance(self, model: str, column: Column) -> float | None:
        """What a blind map scores, for a column that has no controls."""
        if not column.chance or column.chance[0] not in self.table:
            return None
        level = self.table[self.table.model == model][column.chance[0]].mean()
        return None if pd.isna(level) else float(level)

    def _control_rows(self, model: str, columns: Sequence[Column]) -> list[list[str]]:
        means: dict[str, dict[str, float]] = {}  # two metrics may have the same control
        for row in self.controls[self.controls.model == model].dropna().to_dict("records"):
            ranking = self.rankings[row["metric"]]
            title = next(control.title for control in ranking.controls if control.name == row["control"])
            means.setdefault(title, {})[ranking.column] = row["mean"]
        cells = {
            title: [value_text(c, own[c.key]) if c.key in own else "" for c in columns] for title, own in means.items()
        }
        return [[model, f"Control: {title}", *own, "", ""] for title, own in cells.items() if any(own)]

    def as_table(self, caption: str = "", columns: Sequence[Column] | None = None) -> Table:
        columns = self.columns if columns is None else columns

        def cell(row: Row, column: Column) -> str:
            interval = interval_text(column, (row[f"{column.key}_low"], row[f"{column.key}_high"]))
            count = row[f"{column.key}_images"]
            text = f"{value_text(column, row[column.key])} {interval}".strip()
            return text + (f", n = {count:,}" if count and count != row["images"] else "")

        rows = []
        for model, part in self.table.groupby("model", sort=False):
            rows += [
                [
                    row["model"],
                    f"{self.titles[row['method']]} {self.marks(row)}".strip(),
                    *(cell(row, column) for column in columns),
                    f"{row['images']:,}",
                    f"{row['errors']:,}",
                ]
                for row in part.to_dict("records")
            ]
            rows += self._control_rows(str(model), columns)
            levels = [(column, self.chance(str(model), column)) for column in columns]
            blind = ["" if level is None else value_text(column, level) for column, level in levels]
            rows += [[str(model), "Chance", *blind, "", ""]] if any(blind) else []
        return Table(caption, ["Model", "Method", *(column.heading for column in columns), "Images", "Errors"], rows, 2)

    def as_tables(self, caption: str) -> list[Table]:
        count = math.ceil(len(self.columns) / _COLUMNS_A_TABLE) or 1
        size = math.ceil(len(self.columns) / count)
        return [
            self.as_table(caption + (" (continued)" if part > 0 else ""), self.columns[part * size : (part + 1) * size])
            for part in range(count)
        ]


def summary_tables(means: Means, wins: pd.DataFrame, split: pd.DataFrame | None) -> list[Table]:
    tables = means.as_tables("Means over images, with 95% intervals")
    for correct, part in () if split is None else split.groupby("correct", sort=False):
        some = replace(means, table=part, controls=means.controls[:0])  # the controls' means are of all images
        tables += some.as_tables(f"Images that the model gets {'right' if correct else 'wrong'}")
    return tables + [_contest_table(means, wins, ranking) for ranking in means.rankings.values()]


def _contest_table(means: Means, wins: pd.DataFrame, ranking: Ranking) -> Table:
    rates = wins.set_index(["model", "method", "opponent"])[f"{ranking.prefix}win_rate"].to_dict()
    opponents = list(means.titles) if len(means.titles) > 1 else []
    rows = [
        [
            row["model"],
            means.titles[row["method"]],
            number(row[f"{ranking.prefix}mean_rank"], 2),
            _share(row[f"{ranking.prefix}beats_controls"]),
            *(_share(rates.get((row["model"], row["method"], other))) for other in opponents),
        ]
        for row in means.table.to_dict("records")
    ]
    caption = f"{ranking.question}: mean rank, and the share of images on which the row's method beats the column's"
    return Table(caption, ["Model", "Method", "Rank", "Controls", *(means.titles[name] for name in opponents)], rows, 2)


def study_figure(means: Means, verdicts: Sequence[str], footer: str, width: float) -> ReportFigure:
    """A panel for each column, in as many bands as the width needs."""
    page, inner, y = Page(checked_width(width)), width - 2 * MARGIN, MARGIN
    for line in verdicts:
        question, colon, text = line.partition(": ")
        is_headed = any(question == f"{one.mark} {one.question}" for one in means.rankings.values())
        y = page.paragraph(MARGIN, y, inner, question, 8.5, bold=True) if is_headed else y
        y = page.paragraph(MARGIN, y, inner, text if is_headed and colon else line, 7.5) + 0.06
    widest = max(text_width(title, 7) for title in means.titles.values()) + 0.12 * len(means.rankings) + 0.2
    labels = min(max(widest, 1.0), 2.4, 0.42 * inner)
    shown = [column for column in means.columns if means.table[column.key].notna().any()]
    bands = math.ceil(len(shown) / max(1, int((inner - labels) / _NARROWEST_PANEL)))
    across = math.ceil(len(shown) / bands) if bands else 1
    for first in range(0, len(shown), across):
        y = _band(page, means, shown[first : first + across], y + 0.08, labels, (inner - labels) / across)
    key = ["Lines: 95% intervals over images."]
    key += ["Grey: up to the best control's mean."] if means.controls["mean"].notna().any() else []
    has_chance = any(means.chance(model, column) is not None for model in set(means.table.model) for column in shown)
    key += ["Dotted: chance, what a blind map scores."] if has_chance else []
    if marks := " ".join(ranking.mark for ranking in means.rankings.values()):
        key.append(f"{marks}: the model's clear winner.")
    return page.finish(page.paragraph(MARGIN, y + 0.06, inner, " ".join([*key, footer]), 7, MUTED, most=30) + MARGIN)


def _band(page: Page, means: Means, columns: Sequence[Column], y: float, labels: float, slot: float) -> float:
    lefts = [MARGIN + labels + place * slot + 0.05 for place in range(len(columns))]
    headings = zip(lefts, columns, strict=True)
    y = max(page.paragraph(left, y, slot - 0.1, column.heading, 7, bold=True, most=2) for left, column in headings)
    for place, (model, part) in enumerate(groups := list(means.table.groupby("model", sort=False))):
        top = page.paragraph(MARGIN, y - 0.13 * (place == 0), labels - 0.05, str(model), 7.5, bold=True, most=3) + 0.02
        top, rows = max(top, y + 0.02), part.to_dict("records")
        for line, row in enumerate(rows):
            marks = means.marks(row)
            title = one_line(means.titles[row["method"]], labels - 0.12 - text_width(f" {marks}", 7), 7)
            page.text(MARGIN + 0.06, top + line * _ROW + 0.015, f"{title} {marks}".strip(), 7)
        for left, column in zip(lefts, columns, strict=True):
            axes = page.chart(left, top, slot - 0.25, len(rows) * _ROW, "", "")
            _panel(axes, means, column, rows, slot)
            # A unit that is one model's own gets an axis for each model.
            axes.tick_params(labelsize=7, labelbottom=not column.across_models or place == len(groups) - 1)
        y = top + len(rows) * _ROW + 0.16
    return y + 0.06


def _panel(axes: Axes, means: Means, column: Column, rows: Sequence[Row], slot: float) -> None:
    keys = [column.key + end for end in ("_low", "", "_high")]
    metric = next((name for name, ranking in means.rankings.items() if ranking.column == column.key), None)
    table, controls = means.table, means.controls[means.controls.metric == metric]
    own_controls = controls[controls.model == rows[0]["model"]]
    if not column.across_models:
        table, controls = table[table.model == rows[0]["model"]], own_controls
    values = pd.Series([0.0, *table[keys].to_numpy(float).flat, *controls["mean"]])
    values = pd.Series([*values, *(means.chance(model, column) for model in set(table.model))], dtype=float)
    low, high = 1.05 * values.min(), 1.05 * values.max()
    if column.better == "higher" and pd.notna(level := own_controls["mean"].max()):
        axes.axvspan(low, level, color=BAND, alpha=0.35, linewidth=0)
    if (blind := means.chance(rows[0]["model"], column)) is not None:
        axes.axvline(blind, color=MUTED, linewidth=0.9, linestyle=(0, (1, 1)))
    for line, row in enumerate(rows):
        style: Any = series_style(list(means.titles).index(row["method"])) | {"clip_on": False, "linestyle": "-"}
        axes.plot([row[key] for key in keys], [line + 0.5] * 3, markevery=[1], **style)
    axes.set(ylim=(len(rows), 0), yticks=[], xlim=(low, high if high > low else 1))
    formatter = PERCENTS if column.format == "percent" else SHORT_NUMBERS
    bins = 4 if slot > 1.6 else 3 if formatter is PERCENTS or 0.1 < high < 1000 else 2
    axes.xaxis.set(major_locator=MaxNLocator(bins, steps=[1, 2, 5, 10]), major_formatter=formatter)
