"""A stored study, finished or not."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from xai_widgets.engine.scorers.names import scorers_for
from xai_widgets.errors import InputError
from xai_widgets.export import html, markup, wording
from xai_widgets.export.atomic import checked_destination, save_file
from xai_widgets.export.formats import PICTURES
from xai_widgets.export.page import ReportFigure
from xai_widgets.export.study_report import study_figure
from xai_widgets.methods.names import method_info
from xai_widgets.settings import Settings
from xai_widgets.study.images import Collection
from xai_widgets.study.store import Store
from xai_widgets.study.summary import COLUMNS, Summary, summarise

SUFFIXES = (*PICTURES, ".html", ".csv", ".tex", ".md")
_COMMONEST_NOTES = 12


@dataclass(frozen=True, eq=False)
class Origin:
    """What the user has handed over in this process, as opposed to what a folder merely names."""

    models: Mapping[str, Any] = field(default_factory=dict)
    images: Collection | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)


class Study:
    """Comes from `compare` or `Study.open`. Every call reads the folder afresh, so it follows a running study."""

    def __init__(self, store: Store, origin: Origin) -> None:
        self._store, self._origin = store, origin

    @classmethod
    def open(cls, out: str | os.PathLike[str]) -> Study:
        study = cls(Store(out), Origin())
        study._manifest()
        return study

    def _manifest(self) -> dict[str, Any]:
        if (manifest := self._store.manifest()) is None:
            raise InputError(
                f"There is no study in {self._store.folder}: it has no manifest.json. "
                "Give the folder that compare wrote."
            )
        return manifest

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, image and method."""
        return self._store.frame()

    def summary(self) -> Summary:
        """Means with bootstrap intervals, ranks, win rates and a verdict."""
        return summarise(self._store.frame(COLUMNS), self._manifest())

    def figure(self, *, width: float = 7.0) -> Figure:
        """Each method's mean explained and sensitivity, model by model."""
        return self._figure(self.summary(), width)

    def _figure(self, summary: Summary, width: float) -> ReportFigure:
        settings = self._settings()
        footer = (
            f"{summary.status} Infidelity: {wording.perturbation_in_words(settings)}, n = {settings.n_samples}. "
            f"Sensitivity: r = {settings.radius:g}, n = {settings.sensitivity_draws}. Seed {settings.seed}."
        )
        return study_figure(summary.table, summary._titles, summary.verdict.text, footer, width)

    def _settings(self) -> Settings:
        stored = self._manifest()["settings"]
        return Settings.of(stored | ({"baseline": torch.zeros(())} if stored["baseline"].startswith("tensor") else {}))

    def _paragraphs(self, summary: Summary) -> list[str]:
        frame = self._store.frame(["model", "image", "method", "estimator", "notes"]).drop_duplicates(
            ["model", "image"]
        )
        subject = f"one logit for each of {frame.image.nunique():,} images in {', '.join(self._manifest()['models'])}"
        sampled = (frame.estimator == "sampling").sum()
        settings = self._settings().changed(metrics=["infidelity", "sensitivity"])
        facts = {"estimator": "stein" if sampled < frame.estimator.count() else "sampling"}
        methods = wording.methods_paragraph(
            subject,
            [method_info(name, title, settings) for name, title in summary._titles.items()],
            [scorer.info(settings, facts) for scorer in scorers_for(settings)],
            settings.seed,
        )
        over_images = (
            "Means are over images, with percentile bootstrap intervals. "
            "A model's winner leads every other method and the controls in paired t tests."
        )
        notes = frame.assign(note=frame.notes.str.split("\n")).explode("note")
        counts = (
            notes[notes.note.str.len() > 0].groupby(["model", "note"]).size().nlargest(_COMMONEST_NOTES)
            if frame.notes.count()
            else {}
        )
        return [
            summary.verdict.text,
            summary.status,
            methods,
            over_images,
            *(f"{model}, on {n:,} images: {note}" for (model, note), n in counts.items()),
        ]

    def save(self, path: str | os.PathLike[str], *, width: float = 7.0) -> Path:
        """Write the summary as .html, .png, .svg, .pdf, .csv, .tex or .md. For all rows, use `to_frame`."""
        path, summary = checked_destination(path, SUFFIXES), self.summary()
        suffix = path.suffix.lower()
        if suffix == ".csv":
            content = markup.csv(summary.table.assign(status=summary.status))
        elif suffix in PICTURES:
            content = self._figure(summary, width).encoded(suffix[1:])
        elif suffix == ".html":
            paragraphs = self._paragraphs(summary)
            body = html.figure_tag(self._figure(summary, width), summary.verdict.text, dpi=220)[0]
            body += "".join(map(markup.html_table, summary._tables())) + markup.html_paragraphs(paragraphs)
            content = html.page(f"Saliency study: {self._store.folder.name}", body)
        else:
            content = (markup.latex if suffix == ".tex" else markup.markdown)(
                summary._tables(), self._paragraphs(summary)
            )
        return save_file(path, content)

    def __repr__(self) -> str:
        return f"Study.open({str(self._store.folder)!r})"
