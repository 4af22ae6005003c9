"""Rows of a study, filtered and sorted, as a frame or as a page of their images."""

from __future__ import annotations

import functools
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Unpack

import pandas as pd
from tqdm.auto import tqdm

from xai_widgets.checks import whole_number
from xai_widgets.columns import shown_columns
from xai_widgets.engine.classes import ClassNames
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import Sample
from xai_widgets.errors import InputError, describe, suggest
from xai_widgets.export import markup
from xai_widgets.export.display import Display, DisplayKeywords
from xai_widgets.export.files import checked_destination, refuse_to_overwrite, save_file
from xai_widgets.export.study_gallery import Case, gallery_page
from xai_widgets.paths import file_name, without_folders
from xai_widgets.records import Record
from xai_widgets.scoring.assemble import record_of
from xai_widgets.scoring.schedule import drain, maps_only
from xai_widgets.settings import MAX_SEED
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.report.reopen import entry_of, image_of, refuse_changed_maps, row_keywords
from xai_widgets.study.report.view import View
from xai_widgets.study.resume.dropping import stored_name

SUFFIXES = (".html", ".csv")
_PAIR = ["model", "image"]
_CLASS_COLUMNS = ("target", "predicted", "truth")
_PAGE_IMAGES = 100  # unless there is a limit: each has its maps computed again
_BOUND = re.compile(r"\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER_FORMS = "a number, a list of numbers, a bound such as '<0.2', or bounds such as ['>=0.1', '<0.2']"


def _listed(wanted: Any) -> list[Any]:
    return list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]


def _bounds(values: pd.Series, wanted: Any) -> list[tuple[str, float]]:
    """The signs and edges that are wanted. Empty unless the column holds numbers, and all are bounds."""
    found = [_BOUND.fullmatch(one) if isinstance(one, str) else None for one in _listed(wanted)]
    if not pd.api.types.is_numeric_dtype(values) or not all(found):
        return []
    return [(bound[1], float(bound[2])) for bound in found if bound]


def _unless_all_are_lost(cases: Iterator[Case]) -> Iterator[Case]:
    """A page says so of a picture that is lost, but is refused if none is left."""
    reason, has_picture = "", False
    for case in cases:
        has_picture |= isinstance(case.record, Record)
        reason = reason or (case.record if isinstance(case.record, str) else "")
        yield case
    if reason and not has_picture:
        raise InputError(f"The page would have no picture. {reason}")


def _as_written(cells: pd.Series, wanted: list[Any]) -> list[Any]:
    """A column of text may hold True as "TRUE", or 8 as "8"."""
    words = {str(one).casefold() for one in wanted if not isinstance(one, str)}
    return [*wanted, *(cell for cell in cells.dropna().unique() if str(cell).casefold() in words)]


class Selection:
    """Rows of a study, filtered and sorted, as `Study.select` returns them."""

    def __init__(
        self, view: View, *, sort: str | None = None, descending: bool = False, limit: int | None = None, **equal: Any
    ) -> None:
        self._view, self._sort, self._descending = view, sort, descending
        self._limit = None if limit is None else whole_number("limit", limit, 1, MAX_SEED)
        self._equal = {column: wanted for column, wanted in equal.items() if wanted is not None}
        rows = view.frame
        for column in (*self._equal, *filter(None, [sort])):
            if not isinstance(column, str):
                raise InputError(f"sort is {column!r}. Give the name of one column.")
            if column not in rows:
                raise InputError(f"The study has no column {column!r}. {suggest(str(column), rows.columns)}")
        for column, wanted in self._equal.items():
            rows = rows[self._matches(column, wanted).loc[rows.index]]
        if sort is not None:  # empty cells come last
            rows = rows.sort_values(sort, ascending=not descending, kind="stable")
        places = rows.groupby(_PAIR, sort=False).ngroup()
        self.matching = places.nunique()
        self._rows = (rows if self._limit is None else rows[places < self._limit]).reset_index(drop=True)

    def _matches(self, column: str, wanted: Any) -> pd.Series:
        frame, manifest = self._view.frame, self._view.manifest
        listed = _listed(wanted)
        if bounds := _bounds(frame[column], wanted):
            held = [_COMPARISONS[sign](frame[column].astype(float), edge) for sign, edge in bounds]
            return functools.reduce(operator.and_, held)
        if column in ("model", "method"):
            given = [str(getattr(one, "name", one)) for one in listed]
            listed = [stored_name(manifest, f"{column}s", name) for name in given]
            if None in listed:
                name = given[listed.index(None)]
                raise InputError(f"The study has no {column} called {name!r}. {suggest(name, manifest[f'{column}s'])}")
        elif column in ("correct", "truth") and frame[column].isna().all():
            raise InputError(f"The study has no true classes, and so no {column!r}. Run compare again with truth=...")
        elif any(callable(one) or isinstance(one, slice) for one in listed):
            raise InputError(f"{column} is given as a function or a slice. Give values, or a bound such as '<0.2'.")
        elif isinstance(wanted, tuple) and len(wanted) == 2 and pd.api.types.is_float_dtype(frame[column]):
            raise InputError(f"{column} is {wanted!r}, which could be a range or two values. Give {_NUMBER_FORMS}.")
        is_numeric = pd.api.types.is_numeric_dtype(frame[column]) and column not in _CLASS_COLUMNS
        if is_numeric and any(isinstance(one, str) for one in listed):
            kind = "True or False" if pd.api.types.is_bool_dtype(frame[column]) else _NUMBER_FORMS
            raise InputError(f"{column} is {wanted!r}. Give {kind}.")
        if column not in _CLASS_COLUMNS:
            for bound in (one for one in listed if isinstance(one, str) and _BOUND.fullmatch(one)):
                if not frame[column].isin([bound]).any():  # "<18" can also be a group's name
                    raise InputError(
                        f"{column} holds text, so {bound!r} cannot bound it. Give the values to keep; or, in the "
                        "table, write plain numbers such as 1200.5 under a new header."
                    )
            return frame[column].isin(listed if is_numeric else _as_written(frame[column], listed))
        labels = tuple(
            dict.fromkeys(label for one in _CLASS_COLUMNS for label in frame[f"{one}_label"].dropna().unique())
        )
        classes, names = ClassNames(labels, len(labels)), []
        for name in (one for one in listed if isinstance(one, str)):
            if not (found := classes.called(name)):
                raise InputError(f"No row of the study has a class called {name!r}. {suggest(name, labels)}")
            names += [labels[index] for index in found]
        return frame[column].isin([one for one in listed if not isinstance(one, str)]) | frame[f"{column}_label"].isin(
            names
        )

    def to_frame(self) -> pd.DataFrame:
        """Give the selected rows.

        Returns:
            A frame with the study's columns, in the selection's order.

        Example:
            study.select(correct=False).to_frame()
        """
        return self._rows.copy()

    def __len__(self) -> int:
        return len(self._rows)

    def save(self, path: str | os.PathLike[str], **display: Unpack[DisplayKeywords]) -> Path:
        """Write the selection to a file.

        Args:
            path: .csv for the rows, or .html for a page with each image's maps (computed again), mask and scores.
            **display: How the maps are drawn, as for `Result.figure`.

        Returns:
            The path that was written.

        Example:
            study.select(sort="removal_gain", limit=10).save("worst.html")
        """
        path, shown = checked_destination(path, SUFFIXES), Display.of(display)
        refuse_to_overwrite(path, self._view.inputs(path))
        return save_file(path, markup.csv(self._to_send()) if path.suffix.lower() == ".csv" else self.html_page(shown))

    def _to_send(self) -> pd.DataFrame:
        """The rows, with files by their names alone: ours, and those in the columns of the user's table."""
        details = [name for name, kind in self._view.manifest["details"].items() if kind == "text"]
        shorteners: dict[str, Callable[[str], str]] = dict.fromkeys(("path", "mask_path"), without_folders)
        shorteners |= dict.fromkeys(("image", *details), file_name)
        return self._rows.assign(**{n: self._rows[n].map(one, na_action="ignore") for n, one in shorteners.items()})

    def html_page(self, display: Display | None = None) -> bytes:
        view, pairs = self._view, list(self._rows[_PAIR].drop_duplicates().itertuples(index=False, name=None))
        pairs = pairs[: self._limit or _PAGE_IMAGES]
        titles = {name: method["title"] for name, method in view.manifest["methods"].items()}
        columns = shown_columns(view.metrics)
        words = [self._in_words(len(pairs), titles, {column.key: column.label for column in columns})]
        cases = tqdm(_unless_all_are_lost(self.cases(pairs)), total=len(pairs), unit="image", delay=2, leave=False)
        paragraphs = words, [view.methods_paragraph()]
        title = f"Images from the study {view.store.folder.name}"
        return gallery_page(title, paragraphs, cases, titles, columns, self._sort, display or Display())

    def _in_words(self, shown: int, titles: Mapping[str, str], labels: Mapping[str, str]) -> str:
        def condition(column: str, wanted: Any) -> str:
            if column == "correct" and isinstance(wanted, bool):
                return f"the prediction is {'right' if wanted else 'wrong'}"
            if bounds := _bounds(self._rows[column], wanted):
                return f"{labels.get(column, column)} {' and '.join(f'{sign} {edge:g}' for sign, edge in bounds)}"
            listed = _listed(wanted)
            if column == "method":
                listed = [title for name, title in titles.items() if name in set(self._rows["method"])] or listed
            elif column in _CLASS_COLUMNS and len(listed) == 1:  # by name, also if it was chosen by index
                listed = list(self._rows[f"{column}_label"].dropna().unique()) or listed
            elif column == "model":
                listed = list(self._rows.model.unique()) or listed
            noun = "the output" if self._view.score == "value" else "the class"
            subject = {"target": noun, "truth": "the true class"}.get(column, column)
            return f"{subject} is {' or '.join(file_name(str(one)) for one in listed)}"

        count = f"The first {shown:,} of {self.matching:,}" if shown < self.matching else f"{shown:,}"
        where = " where " + " and ".join(map(condition, self._equal, self._equal.values())) if self._equal else ""
        order = f"{'highest' if self._descending else 'lowest'} {labels.get(self._sort or '', self._sort)} first"
        return f"{count} image{'s' if self.matching != 1 else ''}{where}{f', {order}' if self._sort else ''}."

    def cases(self, pairs: list[tuple[str, str]]) -> Iterator[Case]:
        """Each pair's rows and maps: of all its methods, unless some were chosen."""
        view = self._view
        rows = view.frame[pd.MultiIndex.from_frame(view.frame[_PAIR]).isin(pairs)]
        methods = [m for m in view.manifest["methods"] if "method" not in self._equal or m in set(self._rows["method"])]
        by_key = {
            (row["model"], row["image"], row["method"]): row
            for row in rows.astype(object).where(rows.notna(), None).to_dict("records")
        }
        entry = functools.cache(lambda model: entry_of(model, view.manifest, view.origin, methods)[0])
        for pair in pairs:
            own = [by_key[(*pair, method)] for method in methods if (*pair, method) in by_key]
            refuse_changed_maps(own, view.origin)
            own.sort(key=lambda row: row["predicted"] is None)
            yield Case(own, "" if own[0]["predicted"] is None else self._maps(entry(pair[0]), own))

    def _maps(self, entry: StudyModel, rows: list[dict[str, Any]]) -> Record | str:
        row, origin = SimpleNamespace(**rows[0]), self._view.origin
        try:
            own = row_keywords(row, origin, self._view.manifest)
            sample = Sample(image_of(row, origin), row.image, own["target"], own.get("mask"))
            prepared = entry.bench.prepare(sample, passes=0)
            job = Job(prepared, prepared.settings.changed(methods=[one["method"] for one in rows], seed=own["seed"]))
            drain(maps_only([job]))
            return record_of(job)
        except InputError as error:
            return describe(error)

    def _shown(self) -> pd.DataFrame:
        values = [column.key for column in shown_columns(self._view.metrics)]
        names = [*_PAIR, "method", *filter(None, [self._sort]), "target_label", "correct", *values]
        return self._to_send()[list(dict.fromkeys(names))]

    def __repr__(self) -> str:
        if not len(self):
            return "No row of the study fits."
        return str(self._shown().to_string(index=False, max_rows=60, na_rep="–", float_format="{:.4g}".format))

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._shown().to_html(max_rows=30, na_rep="–")}</div>'
