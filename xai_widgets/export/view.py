"""A result as the JavaScript view takes it: JSON, with arrays apart as bytes. js/src/types.ts mirrors this."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from xai_widgets.axes import PICTURE, VOLUME
from xai_widgets.columns import Column, MetricInfo, rankings_of, shown_columns
from xai_widgets.export import wording
from xai_widgets.export.bars import bars_of
from xai_widgets.export.display import Display, colour_tables, outline_of
from xai_widgets.export.scene import leading_map, weights_of
from xai_widgets.export.screen_arrays import PictureArrays, arrays_of
from xai_widgets.records import Cell, Record, Score, Verdict, shown_score


class Blobs(dict[str, bytes]):
    """Bytes named by their content, so that each travels once."""

    def add(self, content: bytes | NDArray[Any]) -> str:
        data = content if isinstance(content, bytes) else content.astype(content.dtype.newbyteorder("<")).tobytes()
        name = hashlib.blake2b(data, digest_size=8).hexdigest()
        self[name] = data
        return name


def metrics_view(
    metrics: Sequence[MetricInfo], score: str, ignores: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """The score rows and the verdicts' headings. `ignores` has, by metric, the settings that cannot change it."""
    rankings = rankings_of(metrics)
    ranked = {ranking.column for ranking in rankings.values()}
    ignored = {column.key: list((ignores or {}).get(m.name, ())) for m in metrics for column in m.columns}
    return {
        "columns": [
            {
                "key": c.key,
                "label": c.heading,
                "help": wording.in_terms_of(score, c.help),
                "hasBar": c.key in ranked,
                "ignores": ignored[c.key],
            }
            for c in shown_columns(metrics)
        ],
        "questions": [
            {"name": name, "question": ranking.question, "symbol": ranking.mark, "ignores": ignored[ranking.column]}
            for name, ranking in rankings.items()
        ],
    }


def verdicts_view(verdicts: Mapping[str, Verdict]) -> dict[str, Any]:
    return {name: {"state": one.state, "best": one.best, "text": one.text} for name, one in verdicts.items()}


def _cell_view(column: Column, cell: Cell) -> dict[str, Any]:
    return {
        "value": cell.value,
        "text": wording.value_text(column, cell.value),
        "detail": wording.detail_text(column, cell),
        "interval": cell.interval,
        "reason": cell.failure,
        "done": cell.draws,
        "wanted": cell.wanted,
    }


def _weights_view(attribution: Tensor | None, blobs: Blobs) -> str | None:
    if attribution is None or attribution.ndim - 1 != VOLUME:
        return None
    return blobs.add(np.concatenate(weights_of(attribution)))


def _method_view(record: Record, name: str, score: Score, arrays: PictureArrays, blobs: Blobs) -> dict[str, Any]:
    has_map = name in record.attributions
    return {
        "name": name,
        "title": record.titles[name],
        "map": blobs.add(arrays.map(record.attributions[name])) if has_map else None,
        "weights": _weights_view(record.attributions.get(name), blobs),
        "unavailable": None if has_map else score.unavailable,
        "blank": wording.why_blank(record, name),
        "cells": {column.key: _cell_view(column, score.cell(column.key)) for column in shown_columns(record.metrics)},
    }


@functools.cache
def _colours(axes: int) -> bytes:
    return np.concatenate(colour_tables(axes)).tobytes()


def _edge_view(mask: Tensor, arrays: PictureArrays, blobs: Blobs) -> str:
    """A picture's outline. Any other depends on what is in sight, so the view gets the mask's bits."""
    return blobs.add(outline_of(mask) if mask.ndim == PICTURE else np.packbits((arrays.means(mask) > 0).numpy()))


def result_view(record: Record, blobs: Blobs) -> dict[str, Any]:
    arrays, mask, shape = arrays_of(record), record.mask, record.input.shape[1:]
    pixels = arrays.input(record.input, record.picture)
    height, width = pixels.shape[:2] if len(shape) == PICTURE else pixels.shape[-2:]
    return {
        "picture": {"blob": blobs.add(pixels), "width": width, "height": height},
        **arrays.layout(),
        "colours": blobs.add(_colours(len(shape))),
        "clip": Display().for_input(record.input).clip,
        "outline": None if mask is None else _edge_view(mask, arrays, blobs),
        "region": None if record.region is None else _edge_view(record.region, arrays, blobs),
        "maskWeights": _weights_view(None if mask is None else mask[None], blobs),
        "leading": leading_map(record),
        "size": list(reversed(shape)),
        "device": record.settings.device,
        "layer": record.settings.layer,
        "model": record.model_name,
        "image": record.image_name,
        "target": record.target,
        "task": record.task,
        "words": {
            "noun": wording.noun_of(record),
            "score": wording.score_of(record.settings.output, record.task),
            "axis": wording.score_title(record),
        },
        "classes": [
            {"index": p.index, "label": p.label, "share": shown_score(record, p).replace("-", "−")}
            for p in record.predictions
        ],
        "methods": [_method_view(record, name, score, arrays, blobs) for name, score in record.scores.items()],
        "bars": {key: asdict(bar) for key, bar in bars_of(record).items()},
        "advice": record.advice,
        "verdicts": verdicts_view(record.verdicts),
        "notes": [{"text": note, "severity": note.severity} for note in record.notes],
        "finished": record.finished,
    }
