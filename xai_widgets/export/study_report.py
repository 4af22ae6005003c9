"""A study's summary as tables and as a figure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from xai_widgets.export.charts import PERCENTS, SHORT_NUMBERS, series_style
from xai_widgets.export.figure import MARGIN, checked_width
from xai_widgets.export.markup import Table
from xai_widgets.export.page import MUTED, Page, ReportFigure, wrap
from xai_widgets.export.wording import number, number_range, percent_range
from xai_widgets.records import percent

_ROW = 0.16


def share(value: Any) -> str:
    return percent(None if pd.isna(value) else value)


def explained_range(row: Any) -> str:
    return "" if pd.isna(row.explained_low) else percent_range((row.explained_low, row.explained_high))


def _cells(row: Any, titles: Mapping[str, str]) -> list[str]:
    spread = "" if pd.isna(row.sensitivity_low) else number_range((row.sensitivity_low, row.sensitivity_high))
    return [
        titles[row.method] + " (best)" * row.best,
        f"{share(row.explained)} {explained_range(row)}".strip(),
        f"{number(row.sensitivity)} {spread}".strip(),
        number(row.mean_rank, 2),
        share(row.beats_controls),
        f"{row.images:,}",
        f"{row.errors:,}",
    ]


def summary_tables(
    table: pd.DataFrame, wins: pd.DataFrame, split: pd.DataFrame | None, titles: Mapping[str, str]
) -> list[Table]:
    header = ["Model", "Method", "Explained ↑", "Max-sensitivity ↓", "Rank", "Beats controls", "Images", "Errors"]
    tables = [
        Table(
            "Means over images, with 95% intervals",
            header,
            [[row.model, *_cells(row, titles)] for row in table.itertuples()],
            2,
        )
    ]
    for correct, part in () if split is None else split.groupby("correct", sort=False):
        rows = [[row.model, *_cells(row, titles)] for row in part.itertuples()]
        tables.append(Table(f"Images that the model gets {'right' if correct else 'wrong'}", header, rows, 2))
    if len(wins):
        rates = wins.set_index(["model", "method", "opponent"]).win_rate
        rows = [
            [row.model, titles[row.method], *(share(rates.get((row.model, row.method, other))) for other in titles)]
            for row in table.itertuples()
        ]
        tables.append(
            Table(
                "Share of images on which the row's method explains more than the column's",
                ["Model", "Method", *titles.values()],
                rows,
                2,
            )
        )
    return tables


def study_figure(
    table: pd.DataFrame, titles: Mapping[str, str], verdict: str, footer: str, width: float
) -> ReportFigure:
    page, inner = Page(checked_width(width)), width - 2 * MARGIN
    top = page.paragraph(MARGIN, MARGIN, inner, verdict, 8.5, bold=True) + 0.1
    labels = min(1.7, 0.34 * inner)
    places: list[tuple[float, Any]] = []
    y = top
    for model, rows in table.groupby("model", sort=False):
        y = page.paragraph(MARGIN, y, labels - 0.05, str(model), 7.5, bold=True, most=3)
        for row in rows.itertuples():
            page.text(
                MARGIN + 0.06, y + 0.015, wrap(titles[row.method], labels - 0.25, 7, most=1)[0] + " ★" * row.best, 7
            )
            places.append((y + _ROW / 2, row))
            y += _ROW
        y += 0.08
    metrics = {"explained": "mean explained ↑", "sensitivity": "mean max-sensitivity ↓"}
    shown = {metric: label for metric, label in metrics.items() if table[metric].notna().any()}
    for column, (metric, label) in enumerate(shown.items()):
        slot = (inner - labels) / len(shown)
        axes = page.chart(MARGIN + labels + column * slot + 0.05, top, slot - 0.25, y - top, label, "")
        for place, row in places:
            style: Any = series_style(list(titles).index(row.method)) | {"clip_on": False, "linestyle": "-"}
            axes.plot(
                [getattr(row, f"{metric}{end}") for end in ("_low", "", "_high")], [place] * 3, markevery=[1], **style
            )
        axes.set(ylim=(y, top), yticks=[], xlim=(0, 1.05 * table[[metric, f"{metric}_high"]].max().max() or 1))
        formatter = PERCENTS if metric == "explained" else SHORT_NUMBERS
        axes.xaxis.set(major_locator=MaxNLocator(4 if slot > 1.6 else 2), major_formatter=formatter)
    key = "Lines: 95% bootstrap intervals over images. ★: the model's clear winner."
    return page.finish(page.paragraph(MARGIN, y + 0.38, inner, f"{key} {footer}", 6.3, MUTED) + MARGIN)
