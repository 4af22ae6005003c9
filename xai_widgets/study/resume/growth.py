"""Adds cells to the rows of one model and image, or takes some away, and keeps their comparisons true."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from xai_widgets.errors import Caution, Note, merged_notes
from xai_widgets.study.compute.rows import CellBlock
from xai_widgets.study.store.layout import COMMON, Row, StoredMetric, joined, note_cells, notes_of, split
from xai_widgets.study.store.revisions import stamped

Metrics = Mapping[str, StoredMetric]
MetricsByMethod = Mapping[str, Collection[str]]  # the names of some metrics, by method


def has_numbers(row: Row, metrics: Iterable[StoredMetric]) -> bool:
    return any(row.get(column) is not None for metric in metrics for column in metric.values)


def scored_cells(rows: Iterable[Row], metrics: Metrics) -> set[tuple[str, str]]:
    """The method and the metric of each cell that has a number."""
    return {(row["method"], name) for row in rows for name, metric in metrics.items() if has_numbers(row, [metric])}


def missing_parts(
    rows: Sequence[Row], methods: Sequence[str], metrics: Sequence[str], due: MetricsByMethod
) -> tuple[CellBlock, ...]:
    """The cells that the rows lack, and those that are `due`. Each metric is in one part, to compare all at once."""
    done = {row["method"]: split(row["metrics"]).difference(due.get(row["method"], ())) for row in rows}
    lacking = defaultdict(list)
    for metric in metrics:
        lacking[tuple(method for method in methods if metric not in done.get(method, ()))].append(metric)
    return tuple(CellBlock(own, tuple(names)) for own, names in lacking.items() if own)


def grown(rows: Sequence[Row], computed: Sequence[Row], metrics: Metrics, renewed: Collection[str]) -> list[Row]:
    """The stored rows with the computed cells put in. No stored number changes.

    A row gains only the new cautions, unless its method is among the `renewed`, whose notes left with their old cells.
    """
    merged = {row["method"]: dict(row) for row in rows}
    for new in computed:
        row = merged.setdefault(new["method"], {"metrics": joined([]), "error": None})
        added = [metrics[name] for name in split(new["metrics"])]
        is_scored = has_numbers(row, metrics.values())
        row |= {key: value for key, value in new.items() if key in COMMON and key != "error" and row.get(key) is None}
        row |= {column: new.get(column) for metric in added for column in metric.columns}
        row["metrics"] = joined(split(row["metrics"]) | split(new["metrics"]))
        if gained := [note for note in notes_of(new) if isinstance(note, Caution) or new["method"] in renewed]:
            row |= note_cells(merged_notes([*notes_of(row), *gained]))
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


def without_cells(
    rows: Sequence[Row], cells: MetricsByMethod, metrics: Metrics, maps: Collection[str] = ()
) -> list[Row]:
    """The rows as if those cells had never been computed, nor the maps of the methods in `maps`."""
    if not (maps or any(cells.values())):
        return list(rows)
    left = []
    for stored in rows:
        row = _without_metrics(stored, [metrics[name] for name in cells.get(stored["method"], ())])
        if row["method"] in maps:
            row["map_digest"] = None
        if notes := notes_of(row):
            row |= note_cells(filter(None, (_what_is_left(note, row["method"], cells, maps) for note in notes)))
        left.append(row)
    for metric in metrics.values():  # with a rival gone, a leader that was no winner may be one
        best, valued, leaders = _ranked(left, metric)
        if len(valued) < len(_ranked(rows, metric)[1]) and len(leaders) == 1 and not leaders[0][best]:
            leaders[0][best] = None
    return left


def without_methods(rows: Sequence[Row], methods: Collection[str], metrics: Metrics) -> list[Row]:
    left = without_cells(rows, dict.fromkeys(methods, metrics.keys()), metrics, methods)
    return [row for row in left if row["method"] not in methods]


def _without_metrics(row: Row, metrics: Sequence[StoredMetric]) -> Row:
    names = {metric.info.name for metric in metrics}
    left = split(row["metrics"]) - names
    failed = {name for name in split(row["metrics"]) if row.get(f"{name}_error") == row["error"]}
    error = None if failed and not failed & left else row["error"]
    emptied = dict.fromkeys(column for metric in metrics for column in metric.columns)
    return stamped(row, dict.fromkeys(names, 0)) | emptied | {"metrics": joined(left), "error": error}


def _what_is_left(note: Note, own_method: str, cells: MetricsByMethod, maps: Collection[str]) -> Note | None:
    """The note for the methods that remain, or None once all that it is about has gone."""
    if not note.methods:
        return None if note.metric in cells.get(own_method, ()) else note
    methods = [m for m in note.methods if not (note.metric in cells.get(m, ()) if note.metric else m in maps)]
    return type(note)(note, note.code, methods, note.metric) if methods else None
