"""A result as the JavaScript view takes it: JSON, with arrays apart as bytes. js/src/types.ts mirrors this."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xai_widgets.columns import Column, MetricInfo, rankings_of, shown_columns
from xai_widgets.export import wording
from xai_widgets.export.bars import bars_of
from xai_widgets.export.display import DIVERGING, SEQUENTIAL, colour_table, outline_of, pixels_of, plane_of
from xai_widgets.records import Cell, Record, Score, Verdict, shown_score


class Blobs(dict[str, bytes]):
    """Bytes named by their content, so that each travels once."""

    def add(self, content: bytes | NDArray[Any]) -> str:
        data = content if isinstance(content, bytes) else content.astype(content.dtype.newbyteorder("<")).tobytes()
        name = hashlib.blake2b(data, digest_size=8).hexdigest()
        self[name] = data
        return name


def metrics_view(
    metrics: Sequence[MetricInfo], output: str, ignores: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """The score rows and the verdicts' headings. `ignores` has, by metric, the settings that cannot change it."""
    rankings, score = rankings_of(metrics), wording.score_of(output)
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


def _method_view(record: Record, name: str, score: Score, blobs: Blobs) -> dict[str, Any]:
    has_map = name in record.attributions
    return {
        "name": name,
        "title": record.titles[name],
        "map": blobs.add(plane_of(record.attributions[name])) if has_map else None,
        "unavailable": None if has_map else score.unavailable,
        "blank": wording.why_blank(record, name),
        "cells": {column.key: _cell_view(column, score.cell(column.key)) for column in shown_columns(record.metrics)},
    }


@functools.cache
def _colours() -> bytes:
    return np.concatenate([colour_table(DIVERGING), colour_table(SEQUENTIAL)]).tobytes()


def result_view(record: Record, blobs: Blobs) -> dict[str, Any]:
    pixels = pixels_of(record.picture)
    return {
        "picture": {"blob": blobs.add(pixels), "width": pixels.shape[1], "height": pixels.shape[0]},
        "colours": blobs.add(_colours()),
        "outline": None if record.mask is None else blobs.add(outline_of(record.mask)),
        "size": [record.input.shape[2], record.input.shape[1]],
        "device": record.settings.device,
        "layer": record.settings.layer,
        "model": record.model_name,
        "image": record.image_name,
        "target": record.target,
        "isValue": record.settings.output == "value",
        "classes": [
            {"index": p.index, "label": p.label, "share": shown_score(record, p).replace("-", "−")}
            for p in record.predictions
        ],
        "methods": [_method_view(record, name, score, blobs) for name, score in record.scores.items()],
        "bars": {key: asdict(bar) for key, bar in bars_of(record).items()},
        "advice": record.advice,
        "verdicts": verdicts_view(record.verdicts),
        "notes": [{"text": note, "severity": note.severity} for note in record.notes],
        "finished": record.finished,
    }
