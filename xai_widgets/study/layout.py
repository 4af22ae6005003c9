"""Which columns a study's rows have. They follow from the metrics that its manifest describes."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from xai_widgets.columns import MetricInfo
from xai_widgets.engine.scorers.base import Scorer
from xai_widgets.from_plain import from_plain
from xai_widgets.settings import Settings

Row = dict[str, Any]
Kind = Literal["text", "integer", "number", "flag"]
KEY = ["model", "image", "method"]
TYPES: dict[str, pa.DataType] = {"text": pa.string(), "integer": pa.int64(), "number": pa.float64(), "flag": pa.bool_()}
FIRST_METRICS = ("infidelity", "sensitivity")  # those of every version 1 study
FIRST_COLUMNS = (
    *KEY, "target", "seed", "infidelity", "scaled_infidelity", "explained", "sensitivity", "sensitivity_abs", "error",
    "infidelity_low", "infidelity_high", "explained_low", "explained_high", "controls", "ceiling", "best", "predicted",
    "confidence", "correct", "target_label", "predicted_label", "estimator", "notes", "digest", "path",
)  # fmt: skip
SINCE_VERSION_3 = ("cam_layer", "note_tags", "revisions")
COMMON: dict[str, Kind] = {
    **dict.fromkeys((*KEY, "error", "target_label", "predicted_label", "notes", "digest", "path"), "text"),
    **dict.fromkeys(("target", "seed", "predicted", "truth"), "integer"),
    "confidence": "number",
    "correct": "flag",
    **dict.fromkeys(("truth_label", "metrics", "input_digest", "mask_digest", "mask_path"), "text"),
    **dict.fromkeys(("map_digest", "input_size", *SINCE_VERSION_3), "text"),
}


@dataclass(frozen=True)
class StoredMetric:
    """A metric as a manifest describes it."""

    info: MetricInfo
    facts: Mapping[str, Kind]  # what it finds about a whole image
    code: str | None = None  # a hash, for a user's own

    @classmethod
    def of(cls, scorer: Scorer, settings: Settings, code: str | None = None) -> StoredMetric:
        facts: dict[str, Kind] = {name: "text" if kind is str else "number" for name, kind in scorer.facts.items()}
        return cls(scorer.info(settings, {}), facts, code)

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
        """All that belong to it."""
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
    """Version 1's columns keep their order, in front; the bookkeeping comes last."""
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
