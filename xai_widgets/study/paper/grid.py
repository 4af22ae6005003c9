"""Computes the maps of a paper's qualitative figure again, as the study did."""

from __future__ import annotations

import numbers
import os
from typing import Any

from xai_widgets.checks import short, whole_number
from xai_widgets.columns import MethodInfo
from xai_widgets.errors import InputError, suggest, warn
from xai_widgets.export.page import ReportFigure
from xai_widgets.paths import without_suffix
from xai_widgets.records import target_of
from xai_widgets.study.paper.chosen import Chosen, listed
from xai_widgets.study.paper.grid_figure import GridRow, Look, Mathtext, grid_figure
from xai_widgets.study.paper.mathtext import as_mathtext
from xai_widgets.study.report.selection import Selection

_MOST_ROWS = 60


def _image_names(chosen: Chosen, images: Any) -> list[str]:
    frame = chosen.view.frame
    if isinstance(images, Selection):
        return list(images.to_frame().image.unique())
    if isinstance(images, numbers.Integral):
        scored = frame[frame.model.isin(chosen.models) & frame.predicted.notna()]
        models = scored.groupby("image", sort=False).model.nunique()
        return list(models.index[models == len(chosen.models)][: whole_number("images", images, 1, _MOST_ROWS)])
    known, paths, found = list(frame.image.unique()), dict(zip(frame.path, frame.image, strict=True)), []
    for name in listed("images", images):
        fitting = [name] if name in known else [one for one in known if name in _short_forms(one)]
        fitting = fitting or [paths[path] for path in [os.path.abspath(name)] if path in paths]
        if len(fitting) != 1:
            problem = f"could be {' or '.join(fitting[:3])}. Give one of those." if fitting else None
            raise InputError(f"The image {name!r} {problem or f'is not in the study. {suggest(name, known)}'}")
        found += fitting
    return found


def _short_forms(name: str) -> set[str]:
    """The name, also without its suffix, its folders, or both."""
    return {form for one in (name, os.path.basename(name)) for form in (one, without_suffix(one))}


def study_grid(chosen: Chosen, images: Any, row_labels: Any, look: Look) -> ReportFigure:
    view, names = chosen.view, _image_names(chosen, images)
    pairs = [(model, name) for model in chosen.models for name in names]
    if not 0 < len(pairs) <= _MOST_ROWS:
        raise InputError(f"The figure would have {len(pairs):,} rows. Choose 1 to {_MOST_ROWS} scored images.")
    if not isinstance(row_labels, bool) and not (
        isinstance(row_labels, list | tuple) and len(row_labels) == len(names)
    ):
        raise InputError(f"row_labels is {short(row_labels)}. Give True, False, or a list of {len(names)}.")
    stored = view.frame[view.frame["method"].isin(list(chosen.methods))]
    for model, name in set(pairs) - set(zip(stored.model, stored.image, strict=True)):
        raise InputError(f"{name} is not yet scored on {model}. Finish the study, or choose another image.")
    rows, selection = [], Selection(view, method=list(chosen.methods))
    for (model, name), case in zip(pairs, selection.cases(pairs), strict=True):
        if isinstance(record := case.record, str):
            raise InputError(f"{name} has no maps on {model}: {record or case.rows[0]['error']}")
        for method in (one for one in chosen.methods if one not in record.attributions):
            reason = record.scores[method].unavailable if method in record.scores else "it is not yet scored"
            warn(f"{method} has no map of {name} on {model}: {reason}")
        class_name = _class_name(chosen, model, target_of(record).label)
        label = class_name if row_labels is True else "" if row_labels is False else row_labels[names.index(name)]
        rows.append(GridRow(chosen.title(model, model) if len(chosen.models) > 1 else "", str(label), record))
    titles = {}
    for name, info in chosen.methods.items():
        titles[name] = _heading(info, chosen.title(name, info.title))
    return grid_figure(rows, titles, look)


def _class_name(chosen: Chosen, model: str, label: str) -> str:
    """ImageNet's labels go on with synonyms after a comma. The user's own stay whole, as do two that start alike."""
    rows, first = chosen.of_model(model), label.split(",")[0]
    others = {one for name in ("target", "predicted", "truth") for one in rows[f"{name}_label"].dropna()} - {label}
    stored = chosen.view.manifest["models"][model]
    is_needed = stored["labels"] or stored["prompts"] or any(one.split(",")[0] == first for one in others)
    return label if is_needed else first


def _heading(method: MethodInfo, title: str) -> str:
    """The method's heading, as in the table: the author's title, or else its LaTeX."""
    if not method.latex or title != method.title:
        return title
    if (mathtext := as_mathtext(method.latex)) is None:
        warn(
            f"matplotlib cannot draw the LaTeX of {method.name}, {method.latex}, so the figure calls it {title}. "
            f"To choose another heading, pass titles={{{method.name!r}: ...}}."
        )
    return title if mathtext is None else Mathtext(mathtext)
