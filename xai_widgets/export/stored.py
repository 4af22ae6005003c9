"""The JSON form of a result. docs/formats.md describes it; every released version must keep opening."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import platform
import zipfile
import zlib
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.records import Frozen, Prediction, Record, Score, Verdict
from xai_widgets.settings import Settings

FORMAT, VERSION = "xai-widgets-result", 1


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("xai-widgets", "torch", "numpy", "scipy", "captum", "pillow", "torchvision", "timm", "transformers"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _packed(tensor: torch.Tensor) -> dict[str, Any]:
    array = tensor.contiguous().numpy()
    data = zlib.compress(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def _unpacked(packed: dict[str, Any]) -> torch.Tensor:
    dtype = np.dtype(packed["dtype"])
    array = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), dtype.newbyteorder("<"))
    return torch.from_numpy(array.astype(dtype).reshape(packed["shape"]))


def to_json(record: Record) -> bytes:
    settings = {name: value for name, value in record.settings.items() if name not in ("preprocess", "device")}
    settings["methods"] = list(record.scores)
    if not isinstance(record.settings.baseline, str):
        settings["baseline"] = "tensor"
    document = {
        "format": FORMAT,
        "format_version": VERSION,
        "versions": dict(record._versions) or library_versions(),
        "model": record._model_name,
        "image": record._image_name,
        "device": record.settings.device,
        "own_preprocess": record.settings.preprocess is not None,
        "finished": record.finished,
        "estimator": record.estimator,
        "settings": settings,
        "target": record.target,
        "predictions": [asdict(prediction) for prediction in record.predictions],
        "titles": dict(record._titles),
        "scores": {name: asdict(score) for name, score in record.scores.items()},
        "controls": {name: asdict(score) for name, score in record.controls.items()},
        "ceiling": record.ceiling,
        "verdict": asdict(record.verdict),
        "notes": list(record.notes),
        "arrays": {
            "input": _packed(record.input),
            "baseline": _packed(record._baseline),
            "picture": _packed(record._picture),
            "attributions": {name: _packed(attribution) for name, attribution in record.attributions.items()},
        },
    }
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode()


def from_json(content: bytes, name: str) -> dict[str, Any]:
    """The fields of a Record."""
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["format_version"] > VERSION:
            raise InputError(
                f"{name} has format version {document['format_version']}, which is newer. Upgrade xai-widgets."
            )
        return _fields(document)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError(
            f"{name} is not a whole xai-widgets result ({describe(error)}). Give a file from Result.save."
        ) from error


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    def scores(stored: dict[str, Any]) -> Frozen[Score]:
        return Frozen({name: Score(**{key: plain(value) for key, value in s.items()}) for name, s in stored.items()})

    arrays, settings = document["arrays"], document["settings"]
    baseline = _unpacked(arrays["baseline"])
    # Black depends on the preprocessing, and the user's own is not stored.
    if settings["baseline"] == "tensor" or (settings["baseline"] == "black" and document["own_preprocess"]):
        settings["baseline"] = baseline
    return {
        **{name: document[name] for name in ("target", "ceiling", "estimator", "finished")},
        "input": _unpacked(arrays["input"]),
        "settings": Settings.of({**settings, "device": document["device"]}),
        "attributions": Frozen({name: _unpacked(packed) for name, packed in arrays["attributions"].items()}),
        "scores": scores(document["scores"]),
        "controls": scores(document["controls"]),
        "verdict": Verdict(**document["verdict"]),
        "notes": tuple(document["notes"]),
        "predictions": tuple(Prediction(**prediction) for prediction in document["predictions"]),
        "_titles": Frozen(document["titles"]),
        "_picture": _unpacked(arrays["picture"]),
        "_baseline": baseline,
        "_model_name": document["model"],
        "_image_name": document["image"],
        "_versions": Frozen(document["versions"]),
    }


def to_npz(record: Record) -> bytes:
    """The raw maps under their methods' names; the other keys start with an underscore."""
    arrays = {name: attribution.numpy() for name, attribution in record.attributions.items()}
    extras: dict[str, Any] = {
        "_input": record.input.numpy(),
        "_target": record.target,
        "_finished": record.finished,
        "_format_version": 1,
    }
    buffer = io.BytesIO()
    # Not numpy.savez, which takes the names as keywords and so cannot store a method called "file".
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in (extras | arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()
