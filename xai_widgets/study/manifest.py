"""Reads a study's manifest, of any version, into the form of the current one."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from xai_widgets.columns import MethodInfo
from xai_widgets.engine.scorers.names import scorers_for
from xai_widgets.errors import InputError, describe
from xai_widgets.from_plain import from_plain
from xai_widgets.methods.names import StoredName, method_info
from xai_widgets.result_files import with_current_ranking
from xai_widgets.settings import BACKGROUNDS, DECLARED, Settings
from xai_widgets.study.fingerprints import tensor_hash
from xai_widgets.study.layout import FIRST_METRICS, Kind, StoredMetric, columns_of

FORMAT, VERSION = "xai-widgets-study", 3
Manifest = dict[str, Any]
Sketch = tuple[float, ...]
_LARGEST = 64 * 2**20  # bytes; fifty models with 21,000 labels each take half of that
_GUESSED = "The model does not say how to preprocess, so this was assumed"
_NEEDED_SETTINGS = (
    "target", "noise_std", "radius", "n_samples", "sensitivity_samples", "perturbation", "square_size", "baseline",
    "ig_steps", "estimator", "seed", "precision", "fill", "mask_label",
)  # fmt: skip


@dataclass(frozen=True)
class StoredMethod:
    title: str
    kind: str
    code: str | None  # a hash, for a user's own
    info: MethodInfo


@dataclass(frozen=True)
class Probe:
    """A made-up input, and sketches of what the model and the user's own code gave for it."""

    shape: tuple[int, int, int]
    low: float
    high: float
    target: int
    machine: str
    logits: Sketch
    gradient: Sketch | None
    methods: Mapping[str, Sketch]  # an empty sketch is of code that never repeats itself
    metrics: Mapping[str, Sketch]


@dataclass(frozen=True)
class StoredModel:
    weights: str
    architecture: str
    preprocess: tuple[float, ...] | str | None
    layer: str | None
    spec: str | None
    labels: tuple[str, ...] | None
    images: int
    targets: bool | None  # whether classes were given; None where only the rows can tell
    probe: Probe | None
    output: str = "auto"
    truth: bool | None = None  # whether true classes were ever given, or follow the targets; None as for `targets`
    window: tuple[float, float] | None = None
    scales: Mapping[str, float] | None = None  # its σ and r, where its units make them differ from the study's


_PARTS: dict[str, Any] = {
    "id": str | None,
    "versions": Mapping[str, str],
    "settings": Mapping[str, str | int | float | tuple[int | str, ...] | None],
    "methods": Mapping[str, StoredMethod],
    "metrics": Mapping[str, StoredMetric],
    "models": Mapping[str, StoredModel],
    "details": Mapping[str, Kind],
    "image_root": str | None,
    "inputs": tuple[str, ...],
    "inherited": tuple[str, ...],
    "revisions": Mapping[str, Mapping[str, int]],
}


def plain(value: Any) -> Any:
    """A dataclass as JSON gives it back."""
    return json.loads(json.dumps(asdict(value)))


def settings_of(manifest: Mapping[str, Any]) -> Settings:
    """The shared settings. Tensors are not stored, and placeholders stand for them."""
    stored = manifest["settings"]
    tensors = {name: torch.zeros(()) for name in BACKGROUNDS if stored.get(name, "").startswith("tensor")}
    return Settings.of(stored | tensors)


def stored_background(value: str | torch.Tensor) -> str:
    """A baseline or a fill, as a manifest holds it."""
    return value if isinstance(value, str) else f"tensor {tensor_hash(value)}"


def method_names(manifest: Manifest) -> dict[str, str]:
    """Each as `methods` takes it, so that a user's "smooth_occlusion" is never run as ours."""
    return {name: StoredName(name) if one["info"].get("own") else name for name, one in manifest["methods"].items()}


def read_manifest(path: Path) -> Manifest:
    """An older manifest keeps its `format_version`, and one of version 1 has no `id`, until a run calls `migrated`."""
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError(f"it is over {_LARGEST // 2**20} MB")
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT or (version := from_plain(int, manifest["format_version"])) < 1:
            raise ValueError("it is of another format")
        if version <= VERSION:
            for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
                manifest = upgrade(manifest)
            return _checked(manifest)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, OSError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else describe(error)[:200]
        raise InputError(
            f"{path} is damaged, or is not a study's manifest ({reason}). Restore it, or choose another folder."
        ) from error
    raise InputError(f"The study in {path.parent} has format version {version}, which is newer. Upgrade xai-widgets.")


def _from_version_1(manifest: Manifest) -> Manifest:
    settings = settings_of(manifest).changed(metrics=FIRST_METRICS)
    return manifest | {
        "id": None,
        "settings": manifest["settings"] | {"precision": "full"},
        "methods": {
            name: method | {"info": plain(method_info(name, method["title"], settings))}
            for name, method in manifest["methods"].items()
        },
        "metrics": {scorer.name: plain(StoredMetric.of(scorer, settings)) for scorer in scorers_for(settings)},
        "models": {name: model | {"targets": None, "probe": None} for name, model in manifest["models"].items()},
        "details": {},
        "inputs": [],
        "inherited": [],
    }


def _from_version_2(manifest: Manifest) -> Manifest:
    """Version 2's removal test filled with the baseline, and all labels of a mask counted as inside."""
    uses_masks = any("mask" in metric["info"]["depends_on"] for metric in manifest["metrics"].values())
    settings = manifest["settings"] | {"fill": manifest["settings"]["baseline"]}
    settings["mask_label"] = "any" if uses_masks else None
    metrics = {
        name: metric | {"info": with_current_ranking(metric["info"], settings)}
        for name, metric in manifest["metrics"].items()
    }
    plain_pixels = {(1,): "0..1", (255,): "0..255"}  # the marks of a model that normalises its input itself
    models = {
        name: model | {"preprocess": plain_pixels.get(tuple(model["preprocess"] or ()), model["preprocess"])}
        for name, model in manifest["models"].items()
    }
    return manifest | {"settings": settings, "metrics": metrics, "models": models, "revisions": {}}


def with_guesses_named(manifest: Manifest, rows: pa.Table) -> Manifest:
    """Versions 1 and 2 guessed at a preprocessing that no one gave, and said so only in the rows' notes."""
    models = dict(manifest["models"])
    for name in [name for name, model in models.items() if model["preprocess"] is None]:
        notes = rows["notes"].filter(pc.equal(rows["model"], name))
        if len(guessed := notes.filter(pc.match_substring(notes, _GUESSED))):
            guess = guessed[0].as_py().partition(_GUESSED)[2].partition("\n")[0]
            scaling = "imagenet" if "mean 0.485" in guess else "0..255" if "0..255" in guess else "0..1"
            models[name] = models[name] | {"preprocess": scaling}
    return manifest | {"models": models}


def _checked(manifest: Manifest) -> Manifest:
    parts = {key: from_plain(kind, manifest[key]) for key, kind in _PARTS.items()}
    if missing := [name for name in _NEEDED_SETTINGS if name not in manifest["settings"]]:
        raise KeyError(missing[0])
    if not all(name in DECLARED and DECLARED[name].scope == "run" for name in manifest["settings"]):
        raise ValueError("it has a setting that is not known")
    settings_of(manifest)
    if not (parts["methods"] and parts["metrics"] and parts["models"]) or (manifest["format_version"] > 1) != bool(
        parts["id"]
    ):
        raise ValueError("it needs an id, and at least one method, metric and model")
    for name, metric in parts["metrics"].items():
        shown = [column.key for column in metric.info.columns if column.place is not None]
        if name != metric.info.name or (metric.info.ranking and metric.info.ranking.column not in shown):
            raise ValueError(f"its metric {name} contradicts itself")
    for model in parts["models"].values():
        if model.probe and not (min(model.probe.shape) > 0 and torch.Size(model.probe.shape).numel() <= 2**28):
            raise ValueError("its probe has an impossible size")
    if repeated := repeated_column(manifest):
        raise ValueError(f"it has two columns called {repeated}")
    return manifest


def repeated_column(manifest: Manifest) -> str | None:
    return next((name for name, count in Counter(name for name, _ in columns_of(manifest)).items() if count > 1), None)


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def migrated(manifest: Manifest, shards: list[Path]) -> Manifest:
    """Once this is written, the study is of the current version. Its old shards stay readable as they are."""
    if manifest["id"]:
        return manifest | {"format_version": VERSION}
    return manifest | {"format_version": VERSION, "id": new_id(), "inherited": [shard.name for shard in shards]}
