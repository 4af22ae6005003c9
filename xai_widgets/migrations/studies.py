"""A study's manifest and rows of versions 1 and 2."""

from __future__ import annotations

import functools
import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from xai_widgets.from_plain import plain
from xai_widgets.migrations.descriptions import VERSION_1_METRICS, method_info, tags_by_words, with_current_ranking
from xai_widgets.settings import DECLARED, Settings

STUDY_VERSION = 3
_Manifest = dict[str, Any]
FIRST_COLUMNS = (
    "model", "image", "method", "target", "seed",
    "infidelity", "scaled_infidelity", "explained", "sensitivity", "sensitivity_abs", "error",
    "infidelity_low", "infidelity_high", "explained_low", "explained_high", "controls", "ceiling", "best", "predicted",
    "confidence", "correct", "target_label", "predicted_label", "estimator", "notes", "digest", "path",
)  # fmt: skip
_SINCE_VERSION_3 = ("cam_layer", "note_tags", "revisions")
_GUESSED = "The model does not say how to preprocess, so this was assumed"
# Every manifest has these. One that lacks any other setting is older than it, and was computed at its default.
_NEEDED_SETTINGS = (
    "target", "noise_std", "radius", "n_samples", "sensitivity_samples", "perturbation", "square_size", "baseline",
    "ig_steps", "estimator", "seed", "precision", "fill", "mask_label",
)  # fmt: skip


def upgraded_manifest(manifest: _Manifest) -> _Manifest:
    """The manifest in the current form, with the value that was in force for every setting."""
    if manifest["format_version"] > 1 and not manifest["id"]:
        raise KeyError("id")
    for upgrade in (_from_version_1, _from_version_2)[manifest["format_version"] - 1 :]:
        manifest = upgrade(manifest)
    stored = manifest["settings"]
    if lost := [name for name in _NEEDED_SETTINGS if name not in stored]:
        raise KeyError(lost[0])
    added = [name for name, setting in DECLARED.items() if setting.scope == "run" and name not in stored]
    models = {name: {"prompts": None} | model for name, model in manifest["models"].items()}
    return manifest | {"settings": stored | {name: Settings().plain()[name] for name in added}, "models": models}


def _from_version_1(manifest: _Manifest) -> _Manifest:
    is_tensor = manifest["settings"]["baseline"].startswith("tensor")
    settings = Settings.of(manifest["settings"] | ({"baseline": torch.zeros(())} if is_tensor else {}))
    metrics = {
        scorer.name: {"info": plain(scorer.info(settings, {})), "facts": scorer.stored_facts, "code": None}
        for scorer in VERSION_1_METRICS
    }
    return manifest | {
        "id": None,
        "settings": manifest["settings"] | {"precision": "full"},
        "methods": {
            name: method | {"info": method_info(name, method["title"], settings)}
            for name, method in manifest["methods"].items()
        },
        "metrics": metrics,
        "models": {name: model | {"targets": None, "probe": None} for name, model in manifest["models"].items()},
        "details": {},
        "inputs": [],
        "inherited": [],
    }


def _from_version_2(manifest: _Manifest) -> _Manifest:
    """Version 2's removal test filled with the baseline, and all labels of a mask counted as inside."""
    uses_masks = any("mask" in metric["info"]["depends_on"] for metric in manifest["metrics"].values())
    settings = manifest["settings"] | {"fill": manifest["settings"]["baseline"]}
    settings["mask_label"] = "any" if uses_masks else None
    metrics = {
        name: _without_hash(metric) | {"info": with_current_ranking(metric["info"], settings)}
        for name, metric in manifest["metrics"].items()
    }
    plain_pixels = {(1,): "0..1", (255,): "0..255"}  # the marks of a model that normalises its input itself
    models = {
        name: {"output": "auto", "window": None}
        | model
        | {"preprocess": plain_pixels.get(tuple(model["preprocess"] or ()), model["preprocess"])}
        for name, model in manifest["models"].items()
    }
    methods = {name: _without_hash(method) for name, method in manifest["methods"].items()}
    return manifest | {"settings": settings, "methods": methods, "metrics": metrics, "models": models, "revisions": {}}


def completed_from_rows(manifest: _Manifest, rows: pa.Table) -> _Manifest:
    """The manifest with what versions 1 and 2 said of a model only in its rows."""
    models = {name: dict(model) for name, model in manifest["models"].items()}
    for name, model in models.items():
        own = rows.select(["notes", "predicted", "correct", "truth"]).filter(pc.equal(rows["model"], name))
        if model["preprocess"] is None:
            model["preprocess"] = _guessed_scaling(own["notes"])
        if model["targets"] is None and _has_values(own["predicted"]):
            model["targets"] = _has_values(own["correct"])
        if model.get("truth") is None:
            model["truth"] = _has_values(own["truth"])
    return manifest | {"models": models}


def _has_values(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count < len(column))


def _guessed_scaling(notes: pa.ChunkedArray) -> str | None:
    """The name of the preprocessing that was assumed, where no one gave any."""
    if not len(guessed := notes.filter(pc.match_substring(notes, _GUESSED))):
        return None
    guess = guessed[0].as_py().partition(_GUESSED)[2].partition("\n")[0]
    return "imagenet" if "mean 0.485" in guess else "0..255" if "0..255" in guess else "0..1"


def _without_hash(stored: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 told a user's method or metric by a hash of its code."""
    return {key: value for key, value in stored.items() if key != "code"} | {"own": bool(stored["code"])}


def upgraded_rows(table: pa.Table, manifest: Mapping[str, Any]) -> pa.Table:
    """Version 1's rows get the names of their metrics, and those of versions 1 and 2 their notes' tags."""
    if "metrics" not in table.column_names:
        names = json.dumps(sorted(scorer.name for scorer in VERSION_1_METRICS))
        table = table.append_column("metrics", pa.array([names] * len(table), pa.string()))
    if "note_tags" in table.column_names:
        return table
    methods = {name: method["title"] for name, method in manifest["methods"].items()}
    metrics = {name: metric["info"]["title"] for name, metric in manifest["metrics"].items()}

    @functools.cache
    def tags(text: str | None) -> str | None:
        found = [tags_by_words(line, methods, metrics) for line in text.split("\n")] if text else []
        return None if text is None else json.dumps(found, ensure_ascii=False)

    return table.append_column("note_tags", pa.array(list(map(tags, table["notes"].to_pylist())), pa.string()))


def missing_columns(table: pa.Table, common: Iterable[str], values: Mapping[str, Sequence[str]]) -> list[str]:
    """The columns that a shard lacks, though its version wrote them. `values` has each metric's columns."""
    needed = list(FIRST_COLUMNS)
    if "metrics" in table.column_names:
        computed = {name for names in table["metrics"].unique().to_pylist() for name in json.loads(names)}
        needed = [column for column in common if column not in _SINCE_VERSION_3]
        needed += [column for name, columns in values.items() if name in computed for column in columns]
    return [column for column in needed if column not in table.column_names]


def methods_in_every_shard(manifest: Mapping[str, Any]) -> set[str]:
    """A version 1 study could not grow, so each of its shards has all its methods."""
    return set() if manifest["id"] else set(manifest["methods"])


def with_stored_columns(frame: pd.DataFrame, manifest: _Manifest) -> pd.DataFrame:
    """The frame with just the columns of version 1, for a study that no run has migrated."""
    return frame if manifest["id"] else frame[list(FIRST_COLUMNS)]


def migrated(manifest: _Manifest, shards: list[Path]) -> _Manifest:
    """The manifest that makes the study one of the current version. Its old shards stay readable as they are."""
    if manifest["id"]:
        return manifest | {"format_version": STUDY_VERSION}
    return manifest | {"format_version": STUDY_VERSION, "id": new_id(), "inherited": [shard.name for shard in shards]}


def new_id() -> str:
    return uuid.uuid4().hex[:12]
