"""A result's scores as a data frame and as a table for print."""

from __future__ import annotations

from typing import Any

import pandas as pd

from xai_widgets.export import wording
from xai_widgets.export.markup import Table
from xai_widgets.export.wording import number, number_range, percent_range
from xai_widgets.records import Record, Score, percent, target_of

METRICS = ("infidelity", "scaled_infidelity", "explained", "sensitivity", "sensitivity_abs")
BOUNDS = ("infidelity_low", "infidelity_high", "explained_low", "explained_high")
_CONTROL_TITLES = {
    "uniform": "Control: uniform",
    "centre": "Control: centre blob",
    "random": "Control: best of 100 random",
}


def score_columns(score: Score) -> dict[str, Any]:
    bounds = (*(score.infidelity_interval or (None, None)), *(score.explained_interval or (None, None)))
    return {name: getattr(score, name) for name in METRICS} | dict(zip(BOUNDS, bounds, strict=True))


def score_frame(record: Record) -> pd.DataFrame:
    rows = [
        {
            "method": name,
            **score_columns(score),
            "infidelity_draws": score.infidelity_draws,
            "sensitivity_draws": score.sensitivity_draws,
            "unavailable": score.unavailable,
        }
        for name, score in record.scores.items()
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys((*METRICS, *BOUNDS), float))


def frame_with_settings(record: Record) -> pd.DataFrame:
    """Each row says how it was made, so that files can be stacked."""
    settings = {
        name: record.settings[name]
        for name in ("perturbation", "noise_std", "square_size", "radius", "ig_steps", "layer", "seed")
    }
    baseline = record.settings.baseline
    return score_frame(record).assign(
        best=[name == record.verdict.best for name in record.scores],
        model=record._model_name,
        image=record._image_name,
        target=record.target,
        label=target_of(record).label,
        **settings,
        baseline=baseline if isinstance(baseline, str) else "tensor",
        estimator=record.estimator,
        finished=record.finished,
    )


def score_table(record: Record) -> Table:
    def row(title: str, score: Score) -> list[str]:
        if score.unavailable:
            return [title, "unavailable", "–", "–"]
        explained = f"{percent(score.explained)} {percent_range(score.explained_interval)}"
        infidelity = f"{number(score.infidelity)} {number_range(score.infidelity_interval)}"
        return [title, explained.strip(), infidelity.strip(), number(score.sensitivity)]

    rows = [row(record._titles[name], score) for name, score in record.scores.items()]
    rows += [row(_CONTROL_TITLES[name], score) for name, score in record.controls.items()]
    caption = f"{wording.headline(record)}. {'' if record.finished else wording.UNFINISHED} {record.verdict.text}"
    return Table(caption, ["Method", "Explained ↑", "Infidelity ↓", "Max-sensitivity ↓"], rows)


def paragraphs(record: Record) -> list[str]:
    subject = f"the logit of the class {target_of(record).label} in {record._model_name}"
    methods = wording.methods_paragraph(
        subject, dict(record._titles), record.settings, stein=record.estimator == "stein"
    )
    return [methods, *(["Notes: " + " ".join(record.notes)] if record.notes else [])]
