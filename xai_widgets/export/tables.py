"""A result's scores as a data frame and as a table for print."""

from __future__ import annotations

from typing import Any

import pandas as pd

from xai_widgets.columns import Column, chance_columns, rankings_of, shown_columns
from xai_widgets.export import wording
from xai_widgets.export.markup import Table
from xai_widgets.records import Cell, Record, target_of
from xai_widgets.settings import DECLARED


def score_frame(record: Record) -> pd.DataFrame:
    """Each column, then the ends of the intervals, the counts of draws, and the reasons for what is missing."""
    scores, columns = record.scores.values(), [column for metric in record.metrics for column in metric.columns]
    numbers = {column.key: [score.cell(column.key).value for score in scores] for column in columns}
    for key in (column.key for column in columns if column.has_interval):
        for place, end in enumerate(("low", "high")):
            numbers[f"{key}_{end}"] = [(score.cell(key).interval or (None, None))[place] for score in scores]
    firsts = {metric.columns[0].key: metric for metric in record.metrics}
    failures = {f"{key}_error": [score.cell(key).failure for score in scores] for key in firsts}
    table: dict[str, Any] = {
        "method": list(record.scores),
        **numbers,
        **{f"{key}_draws": [s.cell(key).draws for s in scores] for key, metric in firsts.items() if metric.counted_by},
        "unavailable": [score.unavailable for score in scores],
        **{name: reasons for name, reasons in failures.items() if any(reasons)},
    }
    return pd.DataFrame(table).astype(dict.fromkeys(numbers, float))


def frame_with_settings(record: Record) -> pd.DataFrame:
    """The scores, with the settings in every row, so that files can be stacked."""
    plain = record.settings.plain()
    made = {
        **{
            f"{ranking.prefix}best": [name == record.verdicts[metric].best for name in record.scores]
            for metric, ranking in rankings_of(record.metrics).items()
        },
        "model": record.model_name,
        "image": record.image_name,
        "target": record.target,
        "label": target_of(record).label,
        **{name: plain[name] for name, setting in DECLARED.items() if setting.scope == "run"},
        "baseline": [record.methods[name].baseline or plain["baseline"] for name in record.scores],
        "layer": [record.methods[name].layer or plain["layer"] for name in record.scores],
        "mask_label": ",".join(map(str, label)) if isinstance(label := plain["mask_label"], list) else label,
        **record.facts,  # such as the estimator that was really used
        "finished": record.finished,
    }
    return pd.concat([score_frame(record), pd.DataFrame(made, index=range(len(record.scores)))], axis=1)


def _cell_text(column: Column, cell: Cell, unavailable: str | None = None) -> str:
    if cell.failure or (cell.value is None and unavailable):
        return "unavailable"
    return f"{wording.value_text(column, cell.value)} {wording.interval_text(column, cell.interval)}".strip()


def score_table(record: Record) -> Table:
    """A row for each method, then one for each control, which has only its own metric's numbers."""
    columns = shown_columns(record.metrics)
    rows = [
        [
            f"{record.titles[name]} {wording.marks_of(record, name)}".strip(),
            *(_cell_text(column, score.cell(column.key), score.unavailable) for column in columns),
        ]
        for name, score in record.scores.items()
    ]
    controls: dict[str, dict[str, Cell]] = {}  # two metrics may have the same one
    for metric, ranking in rankings_of(record.metrics).items():
        for control in ranking.controls:
            if control.name in record.control_scores[metric]:
                controls.setdefault(control.title, {}).update(record.control_scores[metric][control.name].cells)
    for column in chance_columns(record.metrics):
        levels = (score.cell(column.chance[0]) for score in record.scores.values())
        if level := next((cell for cell in levels if cell.value is not None), None):
            controls.setdefault("chance", {})[column.key] = level
    for title, cells in controls.items():
        rows.append([f"Control: {title}", *(_cell_text(c, cells[c.key]) if c.key in cells else "" for c in columns)])
    warning = "" if record.finished else wording.UNFINISHED
    caption = f"{wording.headline(record)}. {warning} {wording.verdicts_text(record)}"
    return Table(caption, ["Method", *(column.heading for column in columns)], rows)


def paragraphs(record: Record) -> list[str]:
    score = wording.score_of(record.settings.output, record.task)
    subject = f"{wording.score_in_full(record)} in {record.model_name}"
    methods = wording.methods_paragraph(subject, record.methods.values(), record.metrics, record.settings.seed, score)
    return [methods, *(["Notes: " + " ".join(record.notes)] if record.notes else [])]
