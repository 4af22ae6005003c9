"""The JSON and .npz forms of a result. docs/reference/formats.md describes them."""

from __future__ import annotations

import contextlib
import io
import json
import platform
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any, Literal

import numpy as np

from xai_widgets.columns import MethodInfo, MetricInfo, rankings_of
from xai_widgets.errors import Caution, Note
from xai_widgets.export.packed_arrays import pack_arrays, unpack_arrays
from xai_widgets.from_plain import from_plain
from xai_widgets.images.mask import Mask
from xai_widgets.records import Cell, Fact, Frozen, Prediction, Record, Score, TaskName, Verdict
from xai_widgets.settings import BACKGROUNDS, Settings

FORMAT, VERSION = "xai-widgets-result", 3


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("xai-widgets", "torch", "numpy", "scipy", "captum", "pillow", "torchvision", "timm", "transformers"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _plain_scores(scores: Mapping[str, Score]) -> dict[str, Any]:
    return {
        name: {"cells": {key: asdict(cell) for key, cell in score.cells.items()}, "unavailable": score.unavailable}
        for name, score in scores.items()
    }


def to_json(record: Record) -> bytes:
    settings = {name: value for name, value in record.settings.plain().items() if name != "device"}
    document = {
        "format": FORMAT,
        "format_version": VERSION,
        "versions": dict(record.versions) or library_versions(),
        "model": record.model_name,
        "image": record.image_name,
        "device": record.settings.device,
        "own_preprocess": callable(record.settings.preprocess),
        "finished": record.finished,
        "settings": settings,
        "task": record.task,
        "target": record.target,
        "own_region": record.settings.region is not None,
        "predictions": [asdict(prediction) for prediction in record.predictions],
        "methods": [asdict(method) for method in record.methods.values()],
        "metrics": [asdict(metric) for metric in record.metrics],
        "scores": _plain_scores(record.scores),
        "verdicts": {name: asdict(verdict) for name, verdict in record.verdicts.items()},
        "control_scores": {name: _plain_scores(scores) for name, scores in record.control_scores.items()},
        "facts": record.facts,
        "notes": record.notes,
        "note_tags": list(map(tags_of, record.notes)),
        "cautions": record.cautions,
        "spacing": record.spacing,
        "arrays": pack_arrays(record),
    }
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode()


def record_from(document: dict[str, Any], built_in_columns: tuple[str, ...]) -> Record:
    """Reads a document of the current version. One that is damaged raises any of the usual errors."""

    def scores(stored: dict[str, Any]) -> Frozen[Score]:
        def score(one: dict[str, Any]) -> Score:
            cells = from_plain(Mapping[str, Cell], one["cells"])
            return Score(cells, from_plain(str | None, one["unavailable"]), built_in_columns)

        return Frozen({name: score(one) for name, one in stored.items()})

    def part(key: str, kind: Any) -> Any:
        return from_plain(kind, document[key])

    arrays, settings = unpack_arrays(document["arrays"]), dict(document["settings"])
    # Black depends on the preprocessing, and the user's own is not stored.
    for name in BACKGROUNDS:
        if settings[name] == "tensor" or (settings[name] == "black" and document["own_preprocess"]):
            settings[name] = arrays[name]
    if arrays["mask"] is not None:
        settings["mask"] = Mask(arrays["mask"].numpy(), laid_on=arrays["input"])
    if part("own_region", bool):
        settings["region"] = Mask(arrays["region"].numpy(), laid_on=arrays["input"])
    record = Record(
        **arrays,
        task=part("task", TaskName),
        target=part("target", int),
        settings=Settings(axes=arrays["input"].ndim - 1).changed(**settings | {"device": document["device"]}),
        spacing=from_plain(tuple[float, ...] | None, document.get("spacing")),
        scores=scores(document["scores"]),
        verdicts=part("verdicts", Mapping[str, Verdict]),
        notes=tuple(note_from(*one) for one in zip(part("notes", tuple[str, ...]), document["note_tags"], strict=True)),
        predictions=part("predictions", tuple[Prediction, ...]),
        finished=part("finished", bool),
        methods=Frozen({method.name: method for method in part("methods", tuple[MethodInfo, ...])}),
        metrics=part("metrics", tuple[MetricInfo, ...]),
        control_scores=Frozen({name: scores(stored) for name, stored in document["control_scores"].items()}),
        facts=part("facts", Mapping[str, Fact]),
        model_name=part("model", str),
        image_name=part("image", str),
        versions=part("versions", Mapping[str, str]),
    )
    _check_that_parts_fit(record)
    return record


def _check_that_parts_fit(record: Record) -> None:
    rankings = rankings_of(record.metrics)
    named = {name for verdict in record.verdicts.values() for name in (verdict.best, verdict.leader) if name}
    columns = {column.key for metric in record.metrics for column in metric.columns}
    fits = {
        "scores": all(score.cells.keys() == columns for score in record.scores.values()),
        "methods": record.methods.keys() == record.scores.keys() >= {*record.attributions, *named},
        "verdicts": record.verdicts.keys() == record.control_scores.keys() == rankings.keys(),
        "axes": record.spacing is None or (len(record.spacing) == record.input.ndim - 1 and min(record.spacing) > 0),
        "region": (record.region is None) == (record.task == "classifier"),
        "classes": record.target in (prediction.index for prediction in record.predictions),
    }
    if not all(fits.values()):
        raise ValueError(f"its {min(fits, key=fits.__getitem__)} do not fit the rest")


def to_npz(record: Record) -> bytes:
    """The raw maps under their methods' names; the other keys start with an underscore."""
    arrays = {name: attribution.numpy() for name, attribution in record.attributions.items()}
    extras: dict[str, Any] = {
        "_input": record.input.numpy(),
        "_target": record.target,
        "_finished": record.finished,
        "_format_version": 1,
    }
    extras |= {} if record.region is None else {"_region": record.region.numpy()}
    buffer = io.BytesIO()
    # Not numpy.savez, which takes the names as keywords and so cannot store a method called "file".
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in (extras | arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


@dataclass(frozen=True)
class _Tags:
    severity: Literal["note", "caution"] = "note"
    code: str | None = None
    methods: tuple[str, ...] = ()
    metric: str | None = None


def tags_of(note: Note) -> dict[str, Any]:
    """What is stored beside a note's text: its severity, code, methods and metric, unless they are empty."""
    tags = {"severity": note.severity, "code": note.code, "methods": list(note.methods), "metric": note.metric}
    return {key: tag for key, tag in tags.items() if tag}


def note_from(text: str, tags: Any) -> Note:
    """The note with this text and these stored tags. Raises TypeError if they are damaged."""
    own = from_plain(_Tags, tags)
    return (Caution if own.severity == "caution" else Note)(text, own.code, own.methods, own.metric)
