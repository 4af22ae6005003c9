"""The draws behind the scores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xai_widgets.analysis.base import Analysis, analyse
from xai_widgets.axes import KINDS
from xai_widgets.checks import whole_number
from xai_widgets.engine.batching import Piece, method_batch
from xai_widgets.engine.job import Job, MapEntry, MethodState
from xai_widgets.export.charts import draws_figure
from xai_widgets.export.page import ReportFigure
from xai_widgets.export.wording import score_of
from xai_widgets.metrics.draws import infidelity_draws, sensitivity_draws
from xai_widgets.metrics.infidelity.scorer import INFIDELITY
from xai_widgets.metrics.infidelity.state import DROP, drops_of
from xai_widgets.metrics.names import scorers_for
from xai_widgets.metrics.sensitivity.scorer import SENSITIVITY
from xai_widgets.models.devices import exact_autograd
from xai_widgets.records import Frozen
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Analysis):
    """The frame has a row for each method and infidelity draw, with the `predicted` and the `actual` drop."""

    worst: Mapping[str, Tensor]  # each method's map at its worst sensitivity draw

    def perturbed(self, draw: int) -> Tensor:
        """Give the input as one infidelity draw left it.

        Args:
            draw: The number in the frame's column `draw`.

        Returns:
            x − I, shaped as the input.

        Example:
            inspect_draws(model, "cat.jpg").perturbed(0)
        """
        result = self.result
        draw = whole_number("draw", draw, 0, result.settings.n_samples - 1)
        return (
            result.input
            - infidelity_draws(result.settings, range(draw, draw + 1), result.input, result.record.baseline)[0][0]
        )

    def figure(self) -> ReportFigure:
        return draws_figure(self.result.record, self._frame, self.worst)


def _worst_map(job: Job, method: MethodState, index: int) -> Tensor:
    prepared = job.prepared
    entry = SENSITIVITY.memory(job, MapEntry, "worst", method.key, index)
    if not entry.ready:
        piece = Piece(job, range(index, index + 1), slice(1))
        with exact_autograd(prepared.classifier.device):
            moved = prepared.x + sensitivity_draws(job.settings, piece.draws, prepared.x)
            batch = method_batch([job.methods.index(method)], [piece], moved, scoring=False)
            entry.fill(method.algorithm.maps(batch).attribution[0], torch.zeros(1), 1)
    return entry.on_cpu.clone()


def _text(job: Job, has_sensitivity: bool) -> str:
    change = "with noise added" if job.settings.perturbation == "gaussian" else "with a square removed"
    noun = KINDS[job.settings.axes]
    score = score_of(job.settings.output, job.prepared.task)
    points = (
        f"Each point is one draw, the {noun} {change}: how far the {score} dropped, against "
        "the drop that the map predicted. A faithful map's points lie on the dashed line."
    )
    maps = f"Beside them is the map before and after the small change of the {noun} that moved it most."
    return f"{points} {maps}" if has_sensitivity else points


def draws_steps(job: Job) -> Iterator[Draws | None]:
    scorers = scorers_for(job.settings)
    if INFIDELITY not in scorers:
        job = job.varied(metrics=[*(scorer.as_setting for scorer in scorers), INFIDELITY.name])
    yield from (None for _ in advance([job]))
    count, drops = job.settings.n_samples, drops_of(job)
    rows = [
        (method.name, draw, predicted, actual)
        for method in job.mapped
        for draw, (predicted, actual) in enumerate(
            zip(drops.methods[method.key].head(count)[:, 0], drops.shared.head(count)[:, DROP], strict=True)
        )
    ]
    frame, result = pd.DataFrame(rows, columns=["method", "draw", "predicted", "actual"]), result_of(job)
    worst: dict[str, Tensor] = {}
    text = _text(job, SENSITIVITY in scorers and job.settings.sensitivity_draws > 0)
    yield Draws(result, text, frame, Frozen(worst))
    for method in job.mapped if SENSITIVITY in scorers else ():
        if len(distances := SENSITIVITY.per_draw(job, method)):
            worst[method.name] = _worst_map(job, method, int(np.nanargmax(distances)))
            yield Draws(result, text, frame, Frozen(worst))


def inspect_draws(model: Any, img: Any, **settings: Any) -> Draws:
    """Show predicted against actual drops, and each method's map at its worst sensitivity draw.

    Args:
        model, img, **settings: As for `evaluate`.

    Returns:
        An analysis, with `text`, `figure()`, `to_frame()` and the run's `result`.

    Example:
        inspect_draws(model, "cat.jpg", methods="grad_cam").figure()
    """
    return analyse(draws_steps, model, img, settings)
