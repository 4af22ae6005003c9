"""Which columns a study's rows have, and how a row holds its notes."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from xai_widgets.columns import MetricInfo
from xai_widgets.errors import Note
from xai_widgets.export.stored import note_from, tags_of
from xai_widgets.from_plain import from_plain
from xai_widgets.metrics.base import Scorer
from xai_widgets.migrations.studies import FIRST_COLUMNS
from xai_widgets.settings import Settings

Row = dict[str, Any]
Kind = Literal["text", "integer", "number", "flag"]
KEY = ["model", "image", "method"]
TYPES: dict[str, pa.DataType] = {"text": pa.string(), "integer": pa.int64(), "number": pa.float64(), "flag": pa.bool_()}
COMMON: dict[str, Kind] = {
    **dict.fromkeys((*KEY, "error", "target_label", "predicted_label", "notes", "digest", "path"), "text"),
    **dict.fromkeys(("target", "seed", "predicted", "truth"), "integer"),
    "confidence": "number",
    "correct": "flag",
    **dict.fromkeys(("truth_label", "metrics", "input_digest", "mask_digest", "mask_path"), "text"),
    **dict.fromkeys(("map_digest", "input_size", "cam_layer", "note_tags", "revisions"), "text"),
}


@dataclass(frozen=True)
class StoredMetric:
    """A metric as a manifest describes it."""

    info: MetricInfo
    facts: Mapping[str, Kind]  # what it finds about a whole image
    own: bool = False  # whether it is the user's

    @classmethod
    def of(cls, scorer: Scorer, settings: Settings) -> StoredMetric:
        return cls(scorer.info(settings, {}), scorer.stored_facts, not isinstance(scorer.as_setting, str))

    @property
    def uses_mask(self) -> bool:
        return "mask" in self.info.depends_on

    @property
    def values(self) -> list[str]:
        return [column.key for column in self.info.columns]

    @property
    def error(self) -> str:
        """The column that says why its cells are empty."""
        return f"{self.info.name}_error"

    @functools.cached_property
    def columns(self) -> dict[str, Kind]:
        """All the columns that belong to the metric."""
        numbers = self.values + [c.key + end for c in self.info.columns if c.has_interval for end in ("_low", "_high")]
        columns: dict[str, Kind] = dict.fromkeys(numbers, "number")
        if ranking := self.info.ranking:
            controls = ("controls", *(control.name for control in ranking.controls))
            columns |= {ranking.prefix + name: "number" for name in controls}
            columns[f"{ranking.prefix}best"] = "flag"
        return {**columns, **self.facts, self.error: "text"}


def metrics_of(manifest: Mapping[str, Any]) -> dict[str, StoredMetric]:
    return {name: from_plain(StoredMetric, metric) for name, metric in manifest["metrics"].items()}


def columns_of(manifest: Mapping[str, Any]) -> list[tuple[str, Kind]]:
    own = (column for metric in metrics_of(manifest).values() for column in metric.columns.items())
    return [*COMMON.items(), *own, *manifest["details"].items()]


def schema_of(manifest: Mapping[str, Any]) -> pa.Schema:
    """The rows' schema. The main columns come first, in a fixed order, and the bookkeeping last."""
    kinds = dict(columns_of(manifest))
    names = sorted(
        kinds, key=lambda name: FIRST_COLUMNS.index(name) if name in FIRST_COLUMNS else 99 + (name in COMMON)
    )
    return pa.schema((name, TYPES[kinds[name]]) for name in names)


def joined(metrics: Iterable[str]) -> str:
    """The column `metrics`, which tells a cell that is empty from one that is not computed yet."""
    return json.dumps(sorted(metrics), ensure_ascii=False)


@functools.lru_cache(maxsize=256)
def split(metrics: str) -> frozenset[str]:
    return frozenset(json.loads(metrics))


@functools.lru_cache(maxsize=1024)
def notes_in(text: str | None, tags: str | None) -> tuple[Note, ...]:
    return tuple(map(note_from, text.split("\n"), json.loads(tags))) if text and tags else ()


def notes_of(row: Row) -> tuple[Note, ...]:
    return notes_in(row.get("notes"), row.get("note_tags"))


def note_cells(notes: Iterable[Note]) -> Row:
    notes = list(notes)
    return {
        "notes": "\n".join(note.replace("\n", " ") for note in notes),
        "note_tags": json.dumps(list(map(tags_of, notes)), ensure_ascii=False),
    }
