"""The rows that a study had when a run began: which of them still hold, and what each pair lacks."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from xai_widgets.study.growth import has_numbers, without_metrics
from xai_widgets.study.layout import Row, metrics_of, split
from xai_widgets.study.manifest import Manifest
from xai_widgets.study.planned import Pair


class Stored(NamedTuple):
    """What the rows of one model and image have in common."""

    places: range
    digest: str
    path: str | None
    target: int | None
    is_scored: bool


class Ledger:
    def __init__(self, manifest: Manifest, rows: pa.Table) -> None:
        self.manifest, self.metrics, self._table = manifest, metrics_of(manifest), rows
        self._columns: dict[str, list[Any]] = {}
        is_scored = ~self._filled(["error"]) | self._filled([c for m in self.metrics.values() for c in m.values])
        self._has_error = self._filled(["error", *(metric.error for metric in self.metrics.values())])
        self.pairs: dict[Pair, Stored] = {}
        self._by_content: dict[tuple[str, str], list[Pair]] = {}
        start = 0
        keys = zip(rows["model"].to_pylist(), rows["image"].to_pylist(), strict=True)
        for pair, members in itertools.groupby(keys):
            places = range(start, start := start + len(list(members)))
            scored = [place for place in places if is_scored[place]]
            first = (scored or places)[0]
            shared = (self._column(name)[first] for name in ("digest", "path", "target"))
            self.pairs[pair] = stored = Stored(places, *shared, bool(scored))  # type: ignore[call-arg]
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

    def is_settled(
        self, pair: Pair, known: Row, methods: Collection[str], metrics: Collection[str], *, retry_errors: bool
    ) -> bool:
        """Whether the pair has all its cells, and the values of `known`."""
        places = self.pairs[pair].places
        return (
            len(places) == len(methods)
            and all(split(self._column("metrics")[place]).issuperset(metrics) for place in places)
            and all(self._column(name)[place] == value for name, value in known.items() for place in places)
            and not (retry_errors and self._has_error[places.start : places.stop].any())
        )

    def holding(self, pair: Pair, known: Row, metrics: Collection[str], *, retry_errors: bool) -> list[Row]:
        """The stored cells that hold for the pair as it is now. A renamed or copied picture brings its own along."""
        candidates = [pair, *self._by_content.get((pair[0], known["digest"]), ())]

        def fits(stored: Stored | None) -> bool:
            if stored is None or stored.digest != known["digest"]:
                return False
            return known.get("target", stored.target) == stored.target

        source = next((one for one in candidates if fits(self.pairs.get(one))), None)
        rows = []
        for row in self.rows(source) if source else ():
            has_failed = row["error"] is not None and not has_numbers(row, self.metrics.values())
            if has_failed and (retry_errors or source != pair or not split(row["metrics"]).issuperset(metrics)):
                continue
            has_other_mask = known.get("mask_digest", row["mask_digest"]) != row["mask_digest"]
            outdated = [
                metric
                for name, metric in self.metrics.items()
                if (metric.uses_mask and has_other_mask and not has_failed)
                or (
                    retry_errors
                    and name in metrics
                    and (row[metric.error] or row["error"])
                    and not has_numbers(row, [metric])
                )
            ]
            if retry_errors and not has_failed and not any(row[metric.error] for metric in self.metrics.values()):
                row = row | {"error": None}  # version 1 did not say which metric had failed
            if source != pair:  # what a table or `truth` said belongs to the other name
                row = row | dict.fromkeys([*self.manifest["details"], "truth", "truth_label", "path"])
            rows.append(without_metrics(row, outdated) | {"image": pair[1]})
        return rows
