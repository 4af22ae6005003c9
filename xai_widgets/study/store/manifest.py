"""What a study's manifest holds, and how it is read and checked."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from xai_widgets.axes import PICTURE
from xai_widgets.columns import MethodInfo
from xai_widgets.errors import InputError, describe
from xai_widgets.from_plain import from_plain
from xai_widgets.methods.names import StoredName
from xai_widgets.migrations.studies import STUDY_VERSION, upgraded_manifest
from xai_widgets.records import TaskName
from xai_widgets.settings import BACKGROUNDS, DECLARED, Settings
from xai_widgets.study.inputs.items import tensor_hash
from xai_widgets.study.store.layout import Kind, StoredMetric, columns_of

FORMAT, VERSION = "xai-widgets-study", STUDY_VERSION
Manifest = dict[str, Any]
Sketch = tuple[float, ...]
_LARGEST = 64 * 2**20  # bytes; fifty models with 21,000 labels each take half of that


@dataclass(frozen=True)
class StoredMethod:
    title: str
    kind: str
    own: bool  # whether the user has to pass it as a Method
    info: MethodInfo


@dataclass(frozen=True)
class Probe:
    """A made-up input, and sketches of what the model and the user's own code gave for it."""

    shape: tuple[int, ...]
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
    output: str
    truth: bool | None = None  # whether true classes were ever given, or follow the targets; None as for `targets`
    window: tuple[float, float] | None = None
    prompts: tuple[str | tuple[int, ...], ...] | None = None
    task: TaskName | None = None  # None if it has taken no image, or is a classifier of an earlier version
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


def axes_of(manifest: Mapping[str, Any]) -> int:
    """The spatial axes of the study's inputs."""
    probes = (model.get("probe") for model in manifest["models"].values())
    return next((len(probe["shape"]) - 1 for probe in probes if probe), PICTURE)


def settings_of(manifest: Mapping[str, Any]) -> Settings:
    """The shared settings. Tensors are not stored, and placeholders stand for them."""
    stored = manifest["settings"]
    tensors = {name: torch.zeros(()) for name in BACKGROUNDS if stored.get(name, "").startswith("tensor")}
    return Settings(axes=axes_of(manifest)).changed(**stored | tensors)


def stored_background(value: str | torch.Tensor) -> str:
    """A baseline or a fill, as a manifest holds it."""
    return value if isinstance(value, str) else f"tensor {tensor_hash(value)}"


def method_names(manifest: Manifest) -> dict[str, str]:
    """Each method's name as `methods` takes it, so that a user's "smooth_occlusion" is never run as ours."""
    return {name: StoredName(name) if one["info"].get("own") else name for name, one in manifest["methods"].items()}


def read_manifest(path: Path) -> Manifest:
    """The checked manifest, in the current form. Its stored version and id change only when a run calls `migrated`."""
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError(f"it is over {_LARGEST // 2**20} MB")
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT or (version := from_plain(int, manifest["format_version"])) < 1:
            raise ValueError("it is of another format")
        if version <= VERSION:
            return _checked(upgraded_manifest(manifest))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, OSError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else describe(error)[:200]
        raise InputError(
            f"{path} is damaged, or is not a study's manifest ({reason}). Restore it, or choose another folder."
        ) from error
    raise InputError(f"The study in {path.parent} has format version {version}, which is newer. Upgrade xai-widgets.")


def _checked(manifest: Manifest) -> Manifest:
    parts = {key: from_plain(kind, manifest[key]) for key, kind in _PARTS.items()}
    if not all(name in DECLARED and DECLARED[name].scope == "run" for name in manifest["settings"]):
        raise ValueError("it has a setting that is not known")
    settings_of(manifest)
    if not (parts["methods"] and parts["metrics"] and parts["models"]):
        raise ValueError("it needs at least one method, metric and model")
    for name, metric in parts["metrics"].items():
        shown = [column.key for column in metric.info.columns if column.place is not None]
        if name != metric.info.name or (metric.info.ranking and metric.info.ranking.column not in shown):
            raise ValueError(f"its metric {name} contradicts itself")
    for model in parts["models"].values():
        if model.probe and not (
            2 <= len(model.probe.shape) <= 4
            and min(model.probe.shape) > 0
            and torch.Size(model.probe.shape).numel() <= 2**28
        ):
            raise ValueError("its probe has an impossible size")
    if repeated := repeated_column(manifest):
        raise ValueError(f"it has two columns called {repeated}")
    return manifest


def repeated_column(manifest: Manifest) -> str | None:
    return next((name for name, count in Counter(name for name, _ in columns_of(manifest)).items() if count > 1), None)
