"""A result as the JavaScript view takes it: JSON, with arrays apart as bytes. js/src/types.ts mirrors this."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xai_widgets.export import wording
from xai_widgets.export.display import DIVERGING, SEQUENTIAL, colour_table, pixels_of, plane_of
from xai_widgets.export.wording import number, number_range, percent_range
from xai_widgets.records import Record, Score, control_level, percent
from xai_widgets.settings import Settings

LIVE_SETTINGS = (
    "noise_std",
    "radius",
    "n_samples",
    "perturbation",
    "square_size",
    "target",
    "seed",
    "methods",
    "layer",
)


class Blobs(dict[str, bytes]):
    """Bytes named by their content, so that each travels once."""

    def add(self, content: bytes | NDArray[Any]) -> str:
        data = content if isinstance(content, bytes) else content.astype(content.dtype.newbyteorder("<")).tobytes()
        name = hashlib.blake2b(data, digest_size=8).hexdigest()
        self[name] = data
        return name


def settings_view(settings: Settings) -> dict[str, Any]:
    view = {name: settings[name] for name in LIVE_SETTINGS}
    return view | {"methods": [getattr(method, "name", method) for method in settings.methods]}


def _cell(value: float | None, text: str, detail: str, done: int, wanted: int) -> dict[str, Any]:
    return {"value": value, "text": text, "detail": detail, "done": done, "wanted": wanted}


def _method_view(record: Record, name: str, score: Score, blobs: Blobs) -> dict[str, Any]:
    drawn = score.infidelity_draws, record.settings.n_samples
    count = f"max of {score.sensitivity_draws:,}" if score.sensitivity is not None else ""
    return {
        "name": name,
        "title": record._titles[name],
        "map": blobs.add(plane_of(record.attributions[name])) if name in record.attributions else None,
        "unavailable": score.unavailable,
        "interval": score.explained_interval,
        "explained": _cell(score.explained, percent(score.explained), percent_range(score.explained_interval), *drawn),
        "infidelity": _cell(
            score.infidelity, number(score.infidelity), number_range(score.infidelity_interval), *drawn
        ),
        "sensitivity": _cell(
            score.sensitivity,
            number(score.sensitivity),
            count,
            score.sensitivity_draws,
            record.settings.sensitivity_draws,
        ),
    }


def result_view(record: Record, blobs: Blobs) -> dict[str, Any]:
    pixels = pixels_of(record._picture)
    return {
        "picture": {"blob": blobs.add(pixels), "width": pixels.shape[1], "height": pixels.shape[0]},
        "colours": blobs.add(np.concatenate([colour_table(DIVERGING), colour_table(SEQUENTIAL)])),
        "size": [record.input.shape[2], record.input.shape[1]],
        "device": record.settings.device,
        "layer": record.settings.layer,
        "model": record._model_name,
        "image": record._image_name,
        "target": record.target,
        "classes": [{"index": p.index, "label": p.label, "share": percent(p.probability)} for p in record.predictions],
        "methods": [_method_view(record, name, score, blobs) for name, score in record.scores.items()],
        "controls": control_level(record),
        "ceiling": record.ceiling,
        "key": {"controls": percent(control_level(record)), "ceiling": percent(record.ceiling)},
        "verdict": {"best": record.verdict.best, "text": record.verdict.text},
        "notes": list(record.notes),
        "finished": record.finished,
        "settingsLine": wording.settings_line(record),
        "call": wording.python_call(record),
    }
