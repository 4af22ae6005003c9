"""A study as it was at one moment, for several questions without reading its folder again."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from xai_widgets.columns import MethodInfo, MetricInfo
from xai_widgets.errors import InputError
from xai_widgets.export import wording
from xai_widgets.from_plain import from_plain
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.migrations.studies import with_stored_columns
from xai_widgets.paths import short_names, without_folders
from xai_widgets.records import in_words
from xai_widgets.study.inputs.folders import is_foreign_png
from xai_widgets.study.inputs.items import file_digest
from xai_widgets.study.report.reopen import Origin
from xai_widgets.study.report.status import status_of
from xai_widgets.study.report.summary import Summary, SummaryRecord
from xai_widgets.study.resume.dropping import without_outdated
from xai_widgets.study.store.folder import Store, damage_error, frame_of
from xai_widgets.study.store.layout import metrics_of
from xai_widgets.study.store.manifest import Manifest, settings_of
from xai_widgets.study.store.planned import Intent, Pair, read_planned
from xai_widgets.study.store.scales import other_scales_in_words


def _no_study(store: Store) -> InputError:
    return InputError(
        f"There is no study in {store.folder}: it has no manifest.json. Give the folder that compare wrote."
    )


def manifest_in(store: Store) -> Manifest:
    if (manifest := store.manifest()) is None:
        raise _no_study(store)
    return manifest


def _with_later_names(rows: pa.Table, models: Mapping[str, Any]) -> pa.Table:
    """Rows that were scored before a model got `labels` have only numbers for its classes."""
    labels = {name: model["labels"] for name, model in models.items() if model["labels"]}
    for key in ("target", "predicted", "truth") if labels else ():
        cells = zip(*rows.select(["model", key, column := f"{key}_label"]).to_pydict().values(), strict=True)
        names = [
            labels[model][index] if name == f"class {index}" and index < len(labels.get(model, ())) else name
            for model, index, name in cells
        ]
        rows = rows.set_column(rows.column_names.index(column), column, pa.array(names, pa.string()))
    return rows


class View:
    def __init__(self, store: Store, origin: Origin) -> None:
        if (contents := store.read()) is None:
            raise _no_study(store)
        if contents.damaged:
            raise damage_error(contents.damaged)
        # A model that was given no name goes by its SPEC, which may hold the user's folders.
        self._names = short_names(models := contents.manifest["models"])
        self.store, self.origin = store, origin.renamed(self._names)
        shown = {self._names[name]: model | {"given_as": name} for name, model in models.items()}
        self.manifest = contents.manifest | {"models": shown}
        contents = replace(contents, rows=_with_later_names(contents.rows, models))
        self._stored, current = contents, without_outdated(contents.rows, contents.manifest)
        self.frame = self._without_folders(frame_of(current))  # so that no mean mixes old and new code

    def stored_frame(self) -> pd.DataFrame:
        """The rows as they are stored, with the outdated cells too."""
        return with_stored_columns(self._without_folders(self._stored.frame()), self.manifest)

    def _without_folders(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Earlier releases stored whole paths in errors and notes."""
        texts = ["error", "notes", *(metric.error for metric in metrics_of(self.manifest).values())]
        changes = {name: {text: without_folders(text) for text in frame[name].dropna().unique()} for name in texts}
        for name, shorter in (changes | {"model": self._names}).items():
            if any(text != short for text, short in shorter.items()):
                frame[name] = frame[name].map(shorter, na_action="ignore")
        return frame

    def summary(self) -> Summary:
        return Summary(SummaryRecord(self.frame, self.manifest, self._planned()))

    def status(self) -> str:
        return status_of(self.frame, self.manifest, self._planned(), duplicates=0)

    def _planned(self) -> Mapping[Pair, Intent] | None:
        if (planned := read_planned(self.store)) is None:
            return None
        return {(self._names.get(model, model), image): intent for (model, image), intent in planned.items()}

    @property
    def score(self) -> str:
        """The word for what the models' maps explain."""
        words = {wording.score_of(model["output"], model.get("task")) for model in self.manifest["models"].values()}
        return words.pop() if len(words) == 1 else "score"

    @functools.cached_property
    def metrics(self) -> list[MetricInfo]:
        """The study's metrics. Ours are described by what most rows found, such as the estimator that was used."""
        ours, settings, found = {scorer.name: scorer for scorer in BUILT_IN}, settings_of(self.manifest), []
        for name, metric in metrics_of(self.manifest).items():
            facts: dict[str, Any] = {fact: next(iter(self.frame[fact].mode()), None) for fact in metric.facts}
            told = ours[name].info(settings, facts) if name in ours and not metric.own else metric.info
            columns = tuple(replace(one, help=wording.in_terms_of(self.score, one.help)) for one in metric.info.columns)
            found.append(replace(metric.info, columns=columns, summary=told.summary, description=told.description))
        return found

    def settings_line(self) -> str:
        settings, models = settings_of(self.manifest), {name: name for name in self.manifest["models"]}
        parts = [*(m.summary for m in self.metrics), other_scales_in_words(self.manifest, models)]
        parts += [settings.baseline_in_words, self.layers(models)]
        line = " · ".join(filter(None, [*parts, f"seed {settings.seed}"]))
        return f"{line[0].upper()}{line[1:]}."

    def layers(self, models: Mapping[str, str]) -> str:
        """Where the plain CAMs were taken, in words; empty without one. `models` maps names to titles."""
        methods = {name: method["info"] for name, method in self.manifest["methods"].items()}
        if not (plain := [name for name, info in methods.items() if "layer" in info["settings"]]):
            return ""
        cams = "CAMs by default" if any(info.get("layer") for info in methods.values()) else "CAMs"
        found = self.frame[self.frame["method"].isin(plain)].groupby("model").cam_layer.first().dropna()
        layers = {
            model: self.manifest["models"][model]["layer"] or found.get(model, "the last feature map")
            for model in models
        }
        if len(set(layers.values())) == 1:
            return f"{cams} at {next(iter(layers.values()))}"
        return f"{cams} at {in_words(f'{layer} in {models[model]}' for model, layer in layers.items())}"

    def methods_paragraph(self) -> str:
        score = self.score
        subject = (
            f"one {score} for each of {self.frame.image.nunique():,} images in {', '.join(self.manifest['models'])}"
        )
        methods = [from_plain(MethodInfo, method["info"]) for method in self.manifest["methods"].values()]
        if others := other_scales_in_words(self.manifest, {name: name for name in self.manifest["models"]}):
            subject += f" (with {others})"
        return wording.methods_paragraph(subject, methods, self.metrics, self.manifest["settings"]["seed"], score)

    def inputs(self, output: Path) -> set[str]:
        """The files that the study was made from. `output` is one if it is a picture of theirs with no row yet, or
        one that has moved."""
        frame, manifest = self.frame, self.manifest
        files = {*manifest["inputs"], *frame.path.dropna().unique(), *frame.mask_path.dropna().unique()}
        files |= {intent.path for intent in (self._planned() or {}).values() if intent.path}
        if images := self.origin.images:
            files |= {str(one) for one in (images.table and images.table.source, *(i.path for i in images.items))}
        folders = map(os.path.realpath, filter(None, [manifest["image_root"], *manifest["inputs"]]))
        is_among_them = is_foreign_png(output) and any(map(output.resolve().is_relative_to, folders))
        has_moved = file_digest(output) in {*frame.digest.dropna(), *frame.mask_digest.dropna()} - {""}
        return files | {str(output)} if is_among_them or has_moved else files
