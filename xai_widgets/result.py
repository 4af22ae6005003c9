"""The public face of a run."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

import pandas as pd
import torch
from matplotlib.figure import Figure

from xai_widgets.checks import choice, usable_path
from xai_widgets.columns import rankings_of
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError, Note, describe
from xai_widgets.export import formats, html, stored, tables, wording
from xai_widgets.export.display import Display, DisplayKeywords
from xai_widgets.export.figure import grid_figure, result_figure
from xai_widgets.export.files import checked_destination, refuse_to_overwrite, save_file
from xai_widgets.methods.names import StoredName
from xai_widgets.metrics.built_in import BUILT_IN_COLUMNS
from xai_widgets.metrics.draws import infidelity_draws, sensitivity_draws
from xai_widgets.migrations.results import upgraded_result
from xai_widgets.records import Frozen, Member, Prediction, Record, Score, Verdict
from xai_widgets.scoring.assemble import record_of
from xai_widgets.settings import Settings

_PARSED_UNSEEN_BYTES = 32 * 2**20  # a larger file must name our format at its start, as ours do
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError, zlib.error)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Maps, scores, verdicts and notes for one image, as `evaluate` returns them. Immutable.

    Example:
        result = evaluate(model, "cat.jpg")
        result.scores["grad_cam"].removal_gain
        result.save("cat.html")
    """

    record: Record  # for the package's own use, and no part of the API

    input = Member[torch.Tensor]("The model's input, (C, H, W).")
    target = Member[int]("The index of the class that is explained; for a detector, the detection's place.")
    region = Member[torch.Tensor | None]("The region or box that is explained, as booleans; None for a classifier.")
    settings = Member[Settings]("The run's keywords: `evaluate(model, img, **result.settings)` repeats it.")
    attributions = Member[Mapping[str, torch.Tensor]]("Each method's map, (C or 1, H, W).")
    scores = Member[Mapping[str, Score]]("Each method's numbers.")
    verdicts = Member[Mapping[str, Verdict]]("The verdict of each metric that ranks.")
    verdict = Member[Verdict]("The removal test's verdict; without that metric, infidelity's.")
    advice = Member[str | None]("Which map to use for what, and the next step. None while there is no verdict.")
    disagreement = Member[str | None]("`advice`, if the verdicts point to different methods; else None.")
    notes = Member[tuple[Note, ...]]("What to know before trusting the numbers.")
    predictions = Member[tuple[Prediction, ...]]("The top classes, found classes or detections, with the target.")
    finished = Member[bool]("Whether all the draws are in.")

    @property
    def controls(self) -> Mapping[str, Score]:
        """The scores of infidelity's controls."""
        return self.record.control_scores.get("infidelity", Frozen())

    @property
    def ceiling(self) -> float | None:
        """The most that any map could explain, where Stein's identity is used."""
        return cast(float | None, self.record.facts.get("ceiling"))

    @property
    def estimator(self) -> str | None:
        """How infidelity was really estimated: "stein" or "sampling"."""
        return cast(str | None, self.record.facts.get("estimator"))

    @property
    def precision(self) -> str:
        """The arithmetic of sensitivity's path gradients: "float32", as for all else, or a checked faster one."""
        return str(self.record.facts.get("precision") or "float32")

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Result:
        """Read a saved result, of this or an earlier release.

        Args:
            path: A .json file from `save`.

        Returns:
            The result as it was saved.

        Example:
            Result.open("cat.json").figure()
        """
        return cls(_read_record(usable_path(path)))

    def draws(self, metric: str) -> torch.Tensor:
        """Give the run's perturbations, to replay them in another library.

        Args:
            metric: "infidelity" for each I, or "sensitivity" for each y − x.

        Returns:
            A tensor of shape (n, C, H, W).

        Example:
            perturbed = result.input - result.draws("infidelity")
        """
        if choice("metric", metric, ("infidelity", "sensitivity")) == "infidelity":
            return infidelity_draws(self.settings, range(self.settings.n_samples), self.input, self.record.baseline)[0]
        return sensitivity_draws(self.settings, range(self.settings.sensitivity_draws), self.input)

    def to_frame(self) -> pd.DataFrame:
        """Give the scores as a table.

        Returns:
            A frame with a row for each method.

        Example:
            result.to_frame().sort_values("removal_gain")
        """
        return tables.score_frame(self.record)

    def figure(self, *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Figure:
        """Draw the maps with their scores.

        Args:
            width: The most that it may take, in inches.
            **display: `mode`, `overlay`, `clip`, `zoom`, `axis` and `slice`; see docs/reference/formats.md.

        Returns:
            A matplotlib figure.

        Example:
            result.figure(width=5).savefig("cat.pdf")
        """
        return result_figure(self.record, Display.of(display), width)

    def save(self, path: str | os.PathLike[str], *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Path:
        """Write the result to a file, but never over one of its inputs.

        Args:
            path: Its suffix says what to write: .png, .svg, .pdf, .html, .csv, .json, .tex, .md or .npz.
            width, **display: As for `figure`.

        Returns:
            The path that was written.

        Example:
            result.save("cat.html")
        """
        path = checked_destination(path, formats.SUFFIXES)
        refuse_to_overwrite(path, self.record.inputs, self.record.image_name)
        return save_file(path, formats.encode(self.record, path.suffix.lower(), Display.of(display), width))

    def __repr__(self) -> str:
        table = tables.score_table(self.record)
        body = pd.DataFrame(table.rows, columns=table.header).to_string(index=False)
        lines = [
            wording.headline(self.record),
            "" if self.finished else wording.UNFINISHED,
            *wording.verdict_lines(self.verdicts, rankings_of(self.record.metrics), self.advice),
            body,
            wording.settings_line(self.record),
            *(f"- {note}" for note in self.notes),
        ]
        return "\n".join(filter(None, lines))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return html.snapshot(self.record) | {"text/plain": repr(self)}


def result_of(job: Job) -> Result:
    """What the job has so far."""
    return Result(record_of(job))


def figure_grid(results: Iterable[Result], *, width: float = 7.0, **display: Unpack[DisplayKeywords]) -> Figure:
    """Draw several results as one figure of images by methods.

    Args:
        results: As `evaluate` returns them, one for each row.
        width: In inches.
        **display: How the maps are drawn, as for `Result.figure`.

    Returns:
        A matplotlib figure.

    Example:
        figure_grid([evaluate(model, file) for file in files]).savefig("grid.pdf")
    """
    listed = [results] if isinstance(results, Result) else list(results)
    if not listed or not all(isinstance(result, Result) for result in listed):
        raise InputError("figure_grid needs a list of one or more Results, as evaluate() returns them.")
    return grid_figure([result.record for result in listed], Display.of(display), width)


def _read_record(path: Path) -> Record:
    try:
        with path.open("rb") as file:
            head = file.read(4096)
            if path.stat().st_size > _PARSED_UNSEEN_BYTES and stored.FORMAT.encode() not in head:
                raise ValueError("it is a large file of another kind")
            document = json.loads(head + file.read())
        if document["format"] != stored.FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["format_version"]) < 1:
            raise ValueError(f"its version is {version}")
        if version <= stored.VERSION:
            record = stored.record_from(upgraded_result(document), BUILT_IN_COLUMNS)
            names = [StoredName(name) if method.own else name for name, method in record.methods.items()]
            return replace(record, settings=record.settings.changed(methods=names))
    except OSError as error:
        raise InputError(f"Cannot open {str(path)!r}: {error.strerror}. Check the path.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} is not a whole xai-widgets result ({describe(error)}). Give a .json file from Result.save."
        ) from error
    raise InputError(f"{path.name} has format version {version}, which is newer. Upgrade xai-widgets.")
