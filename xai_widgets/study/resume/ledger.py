"""The rows that a study had when a run began: which of them still hold, and what each pair lacks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from xai_widgets.study.resume.dropping import Drop
from xai_widgets.study.resume.growth import has_numbers, without_cells, without_methods
from xai_widgets.study.store.layout import Row, metrics_of, split
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.planned import Pair
from xai_widgets.study.store.revisions import OF_ANOTHER_MASK, Revisions, stamped


class StoredPair(NamedTuple):
    """What the rows of one model and image have in common."""

    places: range
    digest: str
    path: str | None
    target: int | None
    is_scored: bool


class ValidRows(NamedTuple):
    """The stored rows of a pair as a run finds them."""

    rows: list[Row]
    due: dict[str, set[str]]  # by method, the metrics whose cells the run is to replace
    new_maps: set[str]  # the methods whose maps may differ from those that were scored


class Wanted(NamedTuple):
    """What a run computes."""

    methods: Sequence[str]
    metrics: Sequence[str]
    again: Drop  # what it was told to recompute
    retry_errors: bool
    saved_map: Callable[[str, str, str], str | None]  # its digest, by method, model and image


class Ledger:
    def __init__(self, manifest: Manifest, rows: pa.Table) -> None:
        self.manifest, self.metrics, self._table = manifest, metrics_of(manifest), rows
        self.revisions = Revisions(manifest)
        self._columns: dict[str, list[Any]] = {}
        is_scored = ~self._filled(["error"]) | self._filled([c for m in self.metrics.values() for c in m.values])
        self._has_error = self._filled(["error", *(metric.error for metric in self.metrics.values())])
        self.pairs: dict[Pair, StoredPair] = {}
        self._by_content: dict[tuple[str, str], list[Pair]] = {}
        start = 0
        keys = zip(rows["model"].to_pylist(), rows["image"].to_pylist(), strict=True)
        for pair, members in itertools.groupby(keys):
            places = range(start, start := start + len(list(members)))
            scored = [place for place in places if is_scored[place]]
            first = (scored or places)[0]
            shared = (self._column(name)[first] for name in ("digest", "path", "target"))
            self.pairs[pair] = stored = StoredPair(places, *shared, bool(scored))  # type: ignore[call-arg]
            if scored:
                self._by_content.setdefault((pair[0], stored.digest), []).append(pair)

    def _filled(self, columns: Sequence[str]) -> Any:
        return np.any([np.zeros(len(self._table), bool), *(self._table[c].is_valid().to_numpy() for c in columns)], 0)

    def _column(self, name: str) -> list[Any]:
        if name not in self._columns:
            known = name in self._table.column_names
            self._columns[name] = self._table[name].to_pylist() if known else [None] * len(self._table)
        return self._columns[name]

    def rows(self, pair: Pair) -> list[Row]:
        places = self.pairs[pair].places
        return self._table.slice(places.start, len(places)).to_pylist()

    def value(self, pair: Pair, column: str) -> Any:
        return self._column(column)[self.pairs[pair].places.start]

    def scored_images(self, model: str) -> Iterator[str]:
        return (image for (own, image), stored in self.pairs.items() if own == model and stored.is_scored)

    def saved_maps(self, method: str) -> Iterator[tuple[str, str, str]]:
        """The model, the image and the map's digest, for each row of the method that was scored on a saved map."""
        columns = zip(*map(self._column, ("model", "image", "map_digest", "method")), strict=True)
        return ((model, image, digest) for model, image, digest, own in columns if own == method and digest)

    def labels(self, model: str) -> list[tuple[int, str]]:
        """The names that the model's rows give to classes."""
        found = set()
        for name in ("target", "predicted", "truth"):
            named = self._table.group_by(["model", name, f"{name}_label"]).aggregate([]).to_pylist()
            found |= {(one[name], one[f"{name}_label"]) for one in named if one["model"] == model}
        return sorted((index, label) for index, label in found if label is not None)

    def has_numbers(self, kind: str, name: str) -> bool:
        """Whether any row has one of that method, or of that metric."""
        if kind == "metrics":
            return name in self.metrics and bool(self._filled(self.metrics[name].values).any())
        filled = self._filled([column for metric in self.metrics.values() for column in metric.values])
        return any(method == name for method in itertools.compress(self._column("method"), filled))

    def is_settled(self, pair: Pair, known: Row, wanted: Wanted) -> bool:
        """Whether the pair has all its cells, up to date, and the values of `known`."""
        places, states = self.pairs[pair].places, list(map(self._column, ("method", "metrics", "revisions")))
        return (
            not wanted.again
            and len(places) == len(wanted.methods)
            and all(split(self._column("metrics")[place]).issuperset(wanted.metrics) for place in places)
            and all(self.revisions.outdated(*(s[place] for s in states)).isdisjoint(wanted.metrics) for place in places)
            and all(self._column(name)[place] == value for name, value in known.items() for place in places)
            and not (wanted.retry_errors and self._has_error[places.start : places.stop].any())
        )

    def valid_rows(self, pair: Pair, known: Row, wanted: Wanted) -> ValidRows:
        """The stored rows that are of the pair as it is now. A renamed or copied picture brings its own along."""
        candidates = [pair, *self._by_content.get((pair[0], known["digest"]), ())]

        def fits(stored: StoredPair | None) -> bool:
            if stored is None or stored.digest != known["digest"]:
                return False
            return known.get("target", stored.target) == stored.target

        if (source := next((one for one in candidates if fits(self.pairs.get(one))), None)) is None:
            return ValidRows([], {}, set())
        rows = self._own(pair, known, wanted) if source == pair else self._carried(source, pair, known, wanted)
        due = {row["method"]: self._due(row, wanted) for row in rows}
        if wanted.retry_errors:  # version 1 did not say which metric had failed
            rows = [row if any(row[m.error] for m in self.metrics.values()) else row | {"error": None} for row in rows]
        new_maps = {row["method"] for row in rows if self.revisions.has_old_map(row)} | wanted.again.methods
        return ValidRows(rows, due, new_maps)

    def _own(self, pair: Pair, known: Row, wanted: Wanted) -> list[Row]:
        """A row of errors has nothing to lose, and makes way at once if any of it is to be computed."""
        rows = self.rows(pair)

        def is_tried_again(row: Row) -> bool:
            return bool(self._due(row, wanted)) or not split(row["metrics"]).issuperset(wanted.metrics)

        leaving = [row["method"] for row in rows if self._has_failed(row) and is_tried_again(row)]
        return [
            stamped(row, dict.fromkeys(self._of_another_mask(row, known), OF_ANOTHER_MASK))
            for row in without_methods(rows, leaving, self.metrics)
        ]

    def _carried(self, source: Pair, pair: Pair, known: Row, wanted: Wanted) -> list[Row]:
        """The rows of `source` for `pair`, without its saved maps, its mask, and what a table or `truth` said."""
        rows = self.rows(source)

        def has_another_map(row: Row) -> bool:
            return bool(row["map_digest"]) and wanted.saved_map(row["method"], *pair) not in (row["map_digest"], None)

        leaving = [row["method"] for row in rows if self._has_failed(row) or has_another_map(row)]
        rows = without_methods(rows, leaving, self.metrics)
        rows = without_cells(rows, {row["method"]: self._of_another_mask(row, known) for row in rows}, self.metrics)
        unsaid = dict.fromkeys([*self.manifest["details"], "truth", "truth_label", "path"])
        return [row | unsaid | {"image": pair[1]} for row in rows]

    def _has_failed(self, row: Row) -> bool:
        return row["error"] is not None and not has_numbers(row, self.metrics.values())

    def _due(self, row: Row, wanted: Wanted) -> set[str]:
        again = self.metrics.keys() if row["method"] in wanted.again.methods else wanted.again.metrics
        due = {*again, *self.revisions.outdated_in(row)}
        for name, metric in self.metrics.items() if wanted.retry_errors else ():
            if (row[metric.error] or row["error"]) and not has_numbers(row, [metric]):
                due.add(name)
        return due.intersection(split(row["metrics"]), wanted.metrics)

    def _of_another_mask(self, row: Row, known: Row) -> list[str]:
        if self._has_failed(row) or known.get("mask_digest", row["mask_digest"]) == row["mask_digest"]:
            return []
        return [name for name, metric in self.metrics.items() if metric.uses_mask and name in split(row["metrics"])]
