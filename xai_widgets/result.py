"""The public face of a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import torch
from matplotlib.figure import Figure

from xai_widgets.checks import choice, usable_path
from xai_widgets.columns import rankings_of
from xai_widgets.engine.assemble import record_of
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.export import formats, html, tables, wording
from xai_widgets.export.atomic import checked_destination, save_file
from xai_widgets.export.display import Display, DisplayKeywords
from xai_widgets.export.figure import grid_figure, result_figure
from xai_widgets.export.overwriting import refuse_to_overwrite
from xai_widgets.metrics.draws import infidelity_draws, sensitivity_draws
from xai_widgets.records import Record
from xai_widgets.result_files import read_record


@dataclass(frozen=True, eq=False, repr=False)
class Result(Record):
    """Maps, scores, a verdict and notes for one image. Immutable; docs/api.md lists the members."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Result:
        """Read a result that was saved as .json."""
        return cls(**vars(read_record(usable_path(path))))

    def draws(self, metric: str) -> torch.Tensor:
        """The run's perturbations, (n, C, H, W): each I for "infidelity", each y − x for "sensitivity"."""
        if choice("metric", metric, ("infidelity", "sensitivity")) == "infidelity":
            return infidelity_draws(self.settings, range(self.settings.n_samples), self.input, self._baseline)[0]
        return sensitivity_draws(self.settings, range(self.settings.sensitivity_draws), self.input)

    def to_frame(self) -> pd.DataFrame:
        """The scores, with a row for each method."""
        return tables.score_frame(self)

    def figure(self, *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Figure:
        """A figure for a paper, at most `width` inches wide."""
        return result_figure(self, Display.of(display), width)

    def save(self, path: str | os.PathLike[str], *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Path:
        """Write .png, .svg, .pdf, .html, .csv, .json, .tex, .md or .npz, as the suffix says; never over an input."""
        path = checked_destination(path, formats.SUFFIXES)
        refuse_to_overwrite(path, self._inputs)
        return save_file(path, formats.encode(self, path.suffix.lower(), Display.of(display), width))

    def __repr__(self) -> str:
        table = tables.score_table(self)
        body = pd.DataFrame(table.rows, columns=table.header).to_string(index=False)
        lines = [
            wording.headline(self),
            wording.UNFINISHED * (not self.finished),
            *wording.verdict_lines(self.verdicts, rankings_of(self._metrics), self.advice),
            body,
            wording.settings_line(self),
            *(f"- {note}" for note in self.notes),
        ]
        return "\n".join(filter(None, lines))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return html.snapshot(self) | {"text/plain": repr(self)}


def result_of(job: Job) -> Result:
    """What the job has so far."""
    return Result(**vars(record_of(job)))


def figure_grid(results: Iterable[Result], *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Figure:
    """One images × methods figure of several results, `width` inches wide."""
    listed = [results] if isinstance(results, Result) else list(results)
    if not listed or not all(isinstance(result, Result) for result in listed):
        raise InputError("figure_grid needs a list of one or more Results, as evaluate() returns them.")
    return grid_figure(listed, Display.of(display), width)
