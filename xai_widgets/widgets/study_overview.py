"""The upper part of a StudyExplorer: the summary, and the images that the user has sorted and filtered."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xai_widgets.columns import Column, shown_columns
from xai_widgets.errors import InputError
from xai_widgets.export.view import Blobs, verdicts_view
from xai_widgets.export.wording import interval_text, value_text
from xai_widgets.paths import file_name, from_here
from xai_widgets.study.compute.saved_maps import with_row_maps
from xai_widgets.study.inputs.items import file_digest
from xai_widgets.study.report.reopen import image_of, missing_metrics, model_of, refuse_changed_maps, row_keywords
from xai_widgets.study.report.selection import Selection
from xai_widgets.study.report.view import View
from xai_widgets.study.resume.checks import stored_probe
from xai_widgets.study.resume.dropping import stored_name
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.widgets.base import ViewWidget
from xai_widgets.widgets.explorer import MetricExplorer
from xai_widgets.widgets.origins import Named
from xai_widgets.widgets.thumbnails import thumbnail

_POINTS_A_METHOD = 150
_CONFIDENCE = Column("confidence", "Confidence", "The model's probability for its top class.", None, "percent")


@dataclass(frozen=True)
class Choice:
    """The keywords of `study.select` that the screen has controls for."""

    model: str
    method: str
    sort: str
    descending: bool
    limit: int = 12
    target: int | None = None
    truth: int | None = None
    correct: bool | None = None


class Overview(ViewWidget):
    def __init__(self, study: View, show: Callable[[MetricExplorer], None]) -> None:
        self._show, self._study = show, study
        self._origin = self._study.origin
        self.summary, self.holds_explorer = self._study.summary(), False
        shown = shown_columns(self._study.metrics)
        has_confidence = bool(self._study.frame.confidence.notna().any())  # a regression has none
        self._columns = {column.key: column for column in (*shown, *([_CONFIDENCE] if has_confidence else []))}
        self._table = [self._row_view(row) for row in self.summary.table.to_dict("records")]
        manifest = self._study.manifest
        self._details = {name: Column(name, name, "", None) for name in manifest["details"]}  # from the user's table
        self._model = functools.lru_cache(1)(functools.partial(model_of, manifest=manifest, origin=self._origin))
        self._thumbnails: dict[str, str | None] = {}
        self._cell = contextvars.copy_context()  # marimo refuses a widget that belongs to no cell
        self._opened: dict[str, str] | None = None
        leader = next(filter(None, (verdict.leader for verdict in self.summary.verdicts.values())), None)
        model, method = next(iter(manifest["models"])), leader or next(iter(self.summary.record.titles))
        self._choose(Choice(model, method, shown[0].key, descending=shown[0].better == "lower"))
        super().__init__("study")
        self._flush()

    def _row_view(self, row: Mapping[str, Any]) -> dict[str, Any]:
        marks = {r.column: r.mark for r in self.summary.record.rankings.values() if row[f"{r.prefix}best"]}
        cells = {
            column.key: {
                "text": value_text(column, row[column.key]),
                "interval": interval_text(column, (row[f"{column.key}_low"], row[f"{column.key}_high"])),
                "images": int(row[f"{column.key}_images"]),
                "mark": marks.get(column.key, ""),
            }
            for column in self.summary.record.columns
        }
        return {"model": row["model"], "method": row["method"], "cells": cells}

    def _chance_view(self) -> dict[str, dict[str, str]]:
        """For each model, what a blind map scores in the columns that have such a level."""
        means = self.summary.record.for_print()
        return {
            model: {c.key: value_text(c, level) for c in means.columns if (level := means.chance(model, c)) is not None}
            for model in self._study.manifest["models"]
        }

    def _thumbnail(self, row: Any) -> str | None:
        if row.image not in self._thumbnails:
            manifest = self._study.manifest
            probe, window = stored_probe(manifest, row.model), manifest["models"][row.model].get("window")
            shape = probe.shape if probe else None
            try:
                self._thumbnails[row.image] = thumbnail(image_of(row, self._origin), shape, window)
            except InputError:
                return None
        return self._thumbnails[row.image]

    def _choose(self, choice: Choice) -> None:
        """Changes nothing if the choice is refused."""
        selection, column = Selection(self._study, **asdict(choice)), (self._columns | self._details)[choice.sort]
        is_score = choice.sort in self._columns
        rows = self._study.frame[self._study.frame.model == choice.model]
        images = [
            {
                "image": row.image,
                "text": value_text(column, row[column.key]) if is_score else _as_written(row[column.key]),
                "label": "" if pd.isna(row.target_label) else row.target_label,
                "correct": None if pd.isna(row.correct) else bool(row.correct),
                "mistake": _mistake(row),
                "thumbnail": self._thumbnail(row),
            }
            for _, row in selection.to_frame().iterrows()
        ]
        self._detail = {
            "choice": asdict(choice),
            "classes": _classes(rows, "target"),
            "trueClasses": _classes(rows, "truth"),
            "isValue": self._study.manifest["models"][choice.model].get("output") == "value",
            "hasTruth": bool(rows.correct.notna().any()),
            "matching": int(selection.matching),
            "images": images,
            **self._charts(rows, column.key if is_score else next(iter(self._columns))),
        }
        self._choice, self.selection = choice, selection

    def _charts(self, rows: pd.DataFrame, key: str) -> dict[str, Any]:
        """The column's spread for each method, and a sample of its values against another column."""
        rows = rows.dropna(subset=key)
        ranked = (ranking.column for ranking in self.summary.record.rankings.values())
        against = next((other for other in (*ranked, *self._columns) if other != key), key)
        # Seeds are hashes, so the lowest are a random sample, and the same images for every method.
        sample = rows.dropna(subset=against).sort_values("seed").groupby("method").head(_POINTS_A_METHOD)
        return {
            "boxes": [
                {"method": name, "quantiles": np.quantile(part[key], [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()}
                for name, part in rows.groupby("method")
            ],
            "plotted": key,
            "against": against,
            "points": sample[["method", "image"]].assign(x=sample[against], y=sample[key]).to_dict("records"),
        }

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        summary = self.summary
        view = {
            "questions": [
                {"name": name, "question": ranking.question, "symbol": ranking.mark, "ignores": []}
                for name, ranking in summary.record.rankings.items()
            ],
            "verdicts": verdicts_view(summary.verdicts),
            "advice": summary.advice,
            "status": summary.status,
            "models": list(self._study.manifest["models"]),
            "methods": [{"name": name, "title": title} for name, title in summary.record.titles.items()],
            "columns": [
                {"key": c.key, "label": c.heading, "help": c.help, "better": c.better, "format": c.format}
                for c in (self._columns | self._details).values()
            ],
            "rows": self._table,
            "chance": self._chance_view(),
            "opened": self._opened,
            "holdsExplorer": self.holds_explorer,
        }
        return view | self._detail, Blobs()

    def _on_select(self, message: Mapping[str, Any]) -> None:
        changes = dict(message["changes"])
        if changes.get("model", self._choice.model) != self._choice.model:
            changes = {"target": None, "truth": None} | changes  # another model may number its classes otherwise
        self._choose(replace(self._choice, **changes))

    def _on_export(self, message: Mapping[str, Any]) -> None:
        self._reply(message, self.selection.html_page)

    def _on_open(self, message: Mapping[str, Any]) -> None:
        context = self._cell if self.holds_explorer else contextvars.copy_context()
        context.run(self.open_row, self._choice.model, str(message["image"]))

    def open_row(self, name: str, image: str) -> MetricExplorer:
        frame, manifest = self._study.frame, self._study.manifest
        name = stored_name(manifest, "models", name) or name
        rows = frame[(frame.model == name) & (frame.image == image) & frame.predicted.notna()]
        if rows.empty:
            raise InputError(
                f"The study has no scores for the model {name!r} on the image {image!r}. See study.to_frame()."
            )
        row = rows.iloc[0]
        refuse_changed_maps(rows.to_dict("records"), self._origin)
        model, keywords = self._model(name)
        methods = _without_variants_of_other_models(keywords["methods"], manifest, frame[frame.model == name])
        keywords = keywords | {"methods": with_row_maps(methods, name, image)}
        source = self._origin.models.get(name, manifest["models"][name]["spec"])
        picture = Named(image_of(row, self._origin), image, _unchanged_file(row.path, row.digest))
        keywords |= row_keywords(row, self._origin, manifest)
        # A study stores this number even if it only followed n_samples, which the slider must go on moving.
        if keywords["sensitivity_samples"] == keywords["n_samples"]:
            keywords["sensitivity_samples"] = None
        if (mask := keywords.get("mask")) is not None:
            boxes = list(mask.region) if isinstance(mask.region, tuple) else None
            keywords["mask"] = Named(mask, image, boxes or _unchanged_file(row.mask_path, row.mask_digest))
        explorer = MetricExplorer(Named(model, name, source, missing_metrics(manifest, keywords)), picture, **keywords)
        self._opened = {"model": name, "image": image, "id": explorer.model_id, **explorer._snapshot.view()}
        self._show(explorer)
        self._publish()
        return explorer


def _without_variants_of_other_models(methods: list[Any], manifest: Manifest, rows: pd.DataFrame) -> list[Any]:
    """An explorer refuses a layer that its model lacks, so a variant stays only if it has a map among these rows."""
    at_own_layer = {name for name, method in manifest["methods"].items() if method["info"].get("layer")}
    unmapped = at_own_layer - set(rows["method"][rows.error.isna()])
    return [one for one in methods if one not in unmapped] or methods


def _unchanged_file(path: Any, digest: Any) -> str | None:
    """The path in a row, if the file there is still the one that was scored."""
    return from_here(path) if isinstance(path, str) and file_digest(Path(path)) == digest else None


def _classes(rows: pd.DataFrame, column: str) -> list[dict[str, str]]:
    found = rows[[column, f"{column}_label"]].dropna().drop_duplicates(column).sort_values(f"{column}_label")
    return [{"name": str(int(index)), "title": label} for index, label in found.itertuples(index=False)]


def _mistake(row: pd.Series) -> str:
    """The side of a wrong prediction that the explained class does not already tell."""
    if pd.isna(row.correct) or row.correct:
        return ""
    return f"true: {row.truth_label}" if row.target == row.predicted else f"predicted: {row.predicted_label}"


def _as_written(cell: Any) -> str:
    """A cell's text, unrounded, as it may be a year or an identifier."""
    return "–" if pd.isna(cell) else file_name(str(cell)).removesuffix(".0" if isinstance(cell, float) else "")
