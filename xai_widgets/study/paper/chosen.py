"""The models, methods and columns of a study that a paper shows, in the author's order."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from xai_widgets.checks import short
from xai_widgets.columns import Column, MethodInfo, MetricInfo, shown_columns
from xai_widgets.errors import InputError, suggest, warn
from xai_widgets.from_plain import from_plain
from xai_widgets.methods.own import diagnostics
from xai_widgets.records import counted
from xai_widgets.study.report.summary import without_duplicates
from xai_widgets.study.report.verdict import by_image
from xai_widgets.study.report.view import View
from xai_widgets.study.resume.dropping import stored_name
from xai_widgets.study.store.layout import notes_in


def listed(keyword: str, given: Any) -> list[str]:
    """One name or several, each as text or as the object that bears it."""
    found = list(given) if pd.api.types.is_list_like(given) else [given]
    if not found:
        raise InputError(f"{keyword} is empty. Give at least one name, or leave it out.")
    return [str(one if isinstance(one, os.PathLike) else getattr(one, "name", one)) for one in found]


class Chosen:
    def __init__(
        self, view: View, *, models: Any = None, methods: Any = None, metrics: Any = None, titles: Any = None
    ) -> None:
        self.view = view
        self.models = self.names("models", models)
        self.methods = {
            name: from_plain(MethodInfo, view.manifest["methods"][name]["info"])
            for name in self.names("methods", methods)
        }
        self._metrics, self._titles = metrics, self.by_name("titles", titles)

    def names(self, kind: str, given: Any) -> list[str]:
        """The given "models" or "methods", as the study spells them. None stands for all."""
        manifest, found = self.view.manifest, []
        for name in manifest[kind] if given is None else listed(kind, given):
            if (stored := stored_name(manifest, kind, name)) is None:
                raise InputError(f"The study has no {kind[:-1]} called {name!r}. {suggest(name, manifest[kind])}")
            found.append(stored)
        return list(dict.fromkeys(found))

    def _columns_called(self, name: str) -> list[Column]:
        """A metric stands for the columns that a summary averages."""
        metrics, metric = self.view.metrics, stored_name(self.view.manifest, "metrics", name)
        if metric is not None:
            return [column for column in shown_columns(m for m in metrics if m.name == metric) if column.averaged]
        return [column for metric in metrics for column in metric.columns if column.key == name]

    def by_name(self, keyword: str, given: Any) -> dict[str, Any]:
        """A mapping whose keys are the study's own names of models, methods and columns."""
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"{keyword} is {short(given)}. Give a dict by name, such as {{'grad_cam': ...}}.")
        manifest = self.view.manifest
        found: dict[str, Any] = {}
        for key, value in (given or {}).items():
            (name,) = listed(keyword, [key])
            meant = [stored_name(manifest, kind, name) for kind in ("models", "methods")]
            if not any(meant := [*meant, *(column.key for column in self._columns_called(name))]):
                options = [one for kind in ("models", "methods", "metrics") for one in manifest[kind]]
                raise InputError(f"{keyword} names {name!r}, which the study does not have. {suggest(name, options)}")
            found |= dict.fromkeys(filter(None, meant), value)
        return found

    def title(self, name: str, default: str) -> str:
        return str(self._titles.get(name, default))

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """The rows of the chosen models and methods. Each picture counts once, as in a summary."""
        values = [column.key for metric in self.view.metrics for column in metric.columns]
        rows, _ = without_duplicates(self.view.frame, values)
        return rows[rows.model.isin(self.models) & rows["method"].isin(list(self.methods))]

    @functools.cached_property
    def columns(self) -> list[Column]:
        """The columns that were asked for, or else those of a summary that have a number."""
        if self._metrics is None:
            found = [c for c in shown_columns(self.view.metrics) if c.averaged and self.rows[c.key].notna().any()]
        else:
            found = []
            for name in listed("metrics", self._metrics):
                if not (called := self._columns_called(name)):
                    raise InputError(
                        f"The study has no metric called {name!r}. {suggest(name, self.view.manifest['metrics'])} "
                        "To add one, run compare again with it in metrics."
                    )
                found += called
        if not any(self.rows[column.key].notna().any() for column in found):
            raise InputError(f"The study has no such scores yet. {self.view.status()}")
        return list(dict.fromkeys(found))

    def metric_of(self, column: Column) -> MetricInfo:
        return next(metric for metric in self.view.metrics if column in metric.columns)

    def of_model(self, model: str) -> pd.DataFrame:
        return self.rows[self.rows.model == model]

    def values(self, model: str, column: Column) -> pd.DataFrame:
        """A row for each image, and a column for each method."""
        return by_image(self.of_model(model), column.key, list(self.methods))

    def unseen(self, model: str, column: Column) -> pd.Series:
        """For each scored image, why the column's test cannot see its evidence; null where it can."""
        ranking, rows = self.metric_of(column).ranking, self.of_model(model)
        if ranking is None or ranking.column != column.key or ranking.blind not in rows:
            return pd.Series(dtype=object)
        return rows[rows[column.key].notna()].groupby("image")[ranking.blind].first()

    def is_blind(self, model: str, column: Column) -> bool:
        """Whether the test cannot see most images."""
        return bool(2 * (reasons := self.unseen(model, column)).count() > len(reasons))

    def chance(self, model: str, column: Column) -> pd.Series | None:
        """What a blind map scores on each scored image. None unless all have it: version 1 rows do not."""
        if not column.chance:
            return None
        rows = self.of_model(model)
        blind = rows[rows[column.key].notna()].groupby("image")[column.chance[0]].first().astype(float)
        return blind if len(blind) and blind.notna().all() else None

    @functools.cached_property
    def _codes(self) -> dict[tuple[str, str, str | None], str | None]:
        """By model, method and code, the metric that the note is about. From the method's own rows."""
        told = self.rows[["model", "method", "notes", "note_tags"]].dropna().drop_duplicates()
        return {
            (model, method, note.code): note.metric
            for model, method, *cells in told.itertuples(index=False)
            for note in notes_in(*cells)
            if method in note.methods
        }

    def noted(self, model: str, code: str, metric: str | None = None) -> list[str]:
        """The methods that got a note with that code on the model, about that metric or about their maps."""
        return [name for name in self.methods if self._codes.get((model, name, code), "") == metric]

    def unranked(self, model: str, column: Column) -> dict[str, str]:
        """The methods whose numbers do not compare with the others', each with its note's code."""
        metric = self.metric_of(column).name
        constant, scaled = (
            self.noted(model, one, metric) for one in (diagnostics.IGNORES_INPUT, diagnostics.IS_SCALED)
        )
        are_alike = set(self.values(model, column).dropna(axis=1, how="all")) <= {*scaled, *constant}
        notes = dict.fromkeys(() if are_alike else scaled, diagnostics.IS_SCALED)
        return notes | dict.fromkeys(constant, diagnostics.IGNORES_INPUT)

    def _failures(self) -> list[str]:
        """A sentence for each method that failed on images that the model could read."""
        failed = self.rows[self.rows.error.notna() & self.rows.predicted.notna()]
        return [
            f"{self.methods[name].title} has no map of {counted(len(own), 'image')} on {model}. "
            f"For {own.image.iloc[0]}: {own.error.iloc[0]}"
            for model in self.models
            for name in self.methods
            if len(own := failed[(failed.model == model) & (failed["method"] == name)])
        ]

    def warn_of_doubts(self) -> None:
        """What an author must know, and a reader must not find in print."""
        notes = [diagnostics.IGNORES_MODEL, diagnostics.SHARED_BY_IMAGES]
        notes += [diagnostics.SHARED_BY_MODELS] if len(self.models) > 1 else []
        found = [(name, note) for model in self.models for note in notes for name in self.noted(model, note)]
        found += [pair for model in self.models for c in self.columns for pair in self.unranked(model, c).items()]
        doubts = [str(diagnostics.doubt(code, self.methods[name].title)) for name, code in dict.fromkeys(found)]
        doubts += self._failures()
        if (status := self.view.status()).startswith("Unfinished"):
            doubts.append(status)
        for doubt in doubts:
            warn(doubt)
