"""Adds cells to the rows of one model and image, or takes some away, and keeps their comparisons true."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from xai_widgets.study.layout import COMMON, Row, StoredMetric, joined, split
from xai_widgets.study.rows import Part

Metrics = Mapping[str, StoredMetric]


def has_numbers(row: Row, metrics: Iterable[StoredMetric]) -> bool:
    return any(row.get(column) is not None for metric in metrics for column in metric.values)


def without_metrics(row: Row, metrics: Sequence[StoredMetric]) -> Row:
    """The row as if those had never been computed."""
    left = split(row["metrics"]) - {metric.info.name for metric in metrics}
    failed = {name for name in split(row["metrics"]) if row.get(f"{name}_error") == row["error"]}
    error = None if failed and not failed & left else row["error"]
    emptied = dict.fromkeys(column for metric in metrics for column in metric.columns)
    return row | emptied | {"metrics": joined(left), "error": error}


def missing_parts(rows: Sequence[Row], methods: Sequence[str], metrics: Sequence[str]) -> tuple[Part, ...]:
    """Each metric is in one part, so that a new one compares all methods at once."""
    done = {row["method"]: split(row["metrics"]) for row in rows}
    lacking = defaultdict(list)
    for metric in metrics:
        lacking[tuple(method for method in methods if metric not in done.get(method, ()))].append(metric)
    return tuple(Part(own, tuple(names)) for own, names in lacking.items() if own)


def grown(rows: Sequence[Row], computed: Sequence[Row], metrics: Metrics) -> list[Row]:
    """The stored rows with the computed cells put in. No stored number changes."""
    merged = {row["method"]: dict(row) for row in rows}
    for new in computed:
        row = merged.setdefault(new["method"], {"metrics": joined([]), "error": None})
        added = [metrics[name] for name in split(new["metrics"])]
        is_scored = has_numbers(row, metrics.values())
        row |= {key: value for key, value in new.items() if key in COMMON and key != "error" and row.get(key) is None}
        row |= {column: new.get(column) for metric in added for column in metric.columns}
        row["metrics"] = joined(split(row["metrics"]) | split(new["metrics"]))
        for caution in new.get("cautions", ()):
            if caution not in row["notes"]:
                row["notes"] = f"{row['notes']}\n{caution}".lstrip("\n")
        if not is_scored:
            row["error"] = row["error"] or new["error"]
        elif new["error"]:  # the row stays a scored one, and the reason goes to the cells
            row |= {
                metric.error: row[metric.error] or new["error"] for metric in added if not has_numbers(row, [metric])
            }
    for name, metric in metrics.items():
        joining = {row["method"] for row in computed if name in split(row["metrics"])}
        if metric.info.ranking and joining:
            _after_joining(list(merged.values()), metric, joining)
    return list(merged.values())


def _ranked(rows: Sequence[Row], metric: StoredMetric) -> tuple[str, list[Row], list[Row]]:
    """The column that names the winner, the rows that have a value, and those among them with the best."""
    ranking = metric.info.ranking
    if ranking is None:
        return "", [], []
    sign = -1 if next(c.better for c in metric.info.columns if c.key == ranking.column) == "lower" else 1
    valued = [row for row in rows if row.get(ranking.column) is not None]
    top = max((sign * row[ranking.column] for row in valued), default=None)
    return f"{ranking.prefix}best", valued, [row for row in valued if sign * row[ranking.column] == top]


def _after_joining(rows: Sequence[Row], metric: StoredMetric, joining: set[str]) -> None:
    """A winner beats every rival draw by draw, and draws are not stored: against new rivals that is not known."""
    best, valued, leaders = _ranked(rows, metric)
    if len({row["method"] in joining for row in valued}) > 1:
        for row in valued:
            may_win = len(leaders) == 1 and row is leaders[0] and row[best] is not False
            row[best] = None if may_win else False


def without_methods(rows: Sequence[Row], methods: Iterable[str], metrics: Metrics) -> list[Row]:
    """With a rival gone, a leader that was no winner may be one."""
    leaving = set(methods)
    left = [dict(row) for row in rows if row["method"] not in leaving]
    for metric in metrics.values():
        best, valued, leaders = _ranked(left, metric)
        if len(valued) < len(_ranked(rows, metric)[1]) and len(leaders) == 1 and not leaders[0][best]:
            leaders[0][best] = None
    return left
