"""Tells the cells that are up to date from those that wait for a successor.

A `recompute` deletes nothing. Where the code may have changed, it raises the revision of that method or metric in the
manifest, and each cell remembers the revision that it was computed at. So the old cells stay wherever the run stops, or
does not reach, and are never mistaken for new ones.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from xai_widgets.study.store.layout import Row, split

OF_ANOTHER_MASK = -1  # earlier than every revision


@functools.lru_cache(maxsize=256)
def _stamps(text: str | None) -> dict[str, int]:
    return dict(json.loads(text)) if text else {}


def stamped(row: Row, revisions: Mapping[str, int]) -> Row:
    """The row with these metrics' cells at these revisions. Most cells are at 0, which is not written."""
    stamps = {name: number for name, number in {**_stamps(row.get("revisions")), **revisions}.items() if number}
    return row | {"revisions": json.dumps(stamps, ensure_ascii=False, sort_keys=True) if stamps else None}


class Revisions:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self._methods: Mapping[str, int] = manifest["revisions"].get("methods", {})
        self._metrics: Mapping[str, int] = manifest["revisions"].get("metrics", {})

    def raised(self, methods: Iterable[str], metrics: Iterable[str]) -> dict[str, dict[str, int]]:
        """The manifest's entry once these have changed. One count serves all, so a cell needs only one number."""
        number = 1 + max([0, *self._methods.values(), *self._metrics.values()])
        return {
            "methods": {**self._methods, **dict.fromkeys(sorted(methods), number)},
            "metrics": {**self._metrics, **dict.fromkeys(sorted(metrics), number)},
        }

    def current(self, method: str, metric: str) -> int:
        return max(self._methods.get(method, 0), self._metrics.get(metric, 0))

    def outdated(self, method: str, metrics: str, revisions: str | None) -> set[str]:
        """The metrics whose cells are outdated, in a row with these values."""
        stamps = _stamps(revisions)
        return {name for name in split(metrics) if stamps.get(name, 0) < self.current(method, name)}

    def outdated_in(self, row: Row) -> set[str]:
        return self.outdated(row["method"], row["metrics"], row["revisions"])

    def has_old_map(self, row: Row) -> bool:
        """Whether the method has changed since the last of the row's cells was computed."""
        return max([0, *_stamps(row["revisions"]).values()]) < self._methods.get(row["method"], 0)
