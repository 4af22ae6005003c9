"""The draws behind the scores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xai_widgets.analysis.base import Analysis, analyse
from xai_widgets.engine.batching import Piece, method_batch
from xai_widgets.engine.job import Job, MapEntry, MethodState
from xai_widgets.engine.run import advance
from xai_widgets.export.charts import draws_figure
from xai_widgets.export.page import ReportFigure
from xai_widgets.metrics.draws import infidelity_draws, sensitivity_draws
from xai_widgets.models.devices import exact_autograd
from xai_widgets.records import Frozen
from xai_widgets.result import result_of
from xai_widgets.settings import whole_number


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Analysis):
    """The frame has a row for each method and infidelity draw, with the `predicted` and the `actual` drop."""

    worst: Mapping[str, Tensor]  # each method's map at its worst sensitivity draw

    def perturbed(self, draw: int) -> Tensor:
        """x − I for one infidelity draw."""
        result = self.result
        draw = whole_number("draw", draw, 0, result.settings.n_samples - 1)
        return (
            result.input
            - infidelity_draws(result.settings, range(draw, draw + 1), result.input, result._baseline)[0][0]
        )

    def figure(self) -> ReportFigure:
        return draws_figure(self.result, self._frame, self.worst)


def _worst_map(job: Job, state: MethodState) -> Tensor:
    settings, prepared = job.settings, job.prepared
    index = int(state.distances.head(settings.sensitivity_draws).argmax())
    entry = prepared.cache.entry(("worst", state.key, settings.seed, settings.radius, index), MapEntry)
    if not entry.ready:
        piece = Piece(job, range(index, index + 1), slice(1))
        with exact_autograd(prepared.classifier.device):
            moved = prepared.x + sensitivity_draws(settings, piece.draws, prepared.x)
            batch = method_batch([piece], moved, scoring=False, with_layer=state.algorithm.uses_layer)
            found = state.algorithm.maps(batch).attribution[0]
            entry.fill(found, torch.zeros(1), 1)
    return entry.on_cpu.clone()


def draws_steps(job: Job) -> Iterator[Draws | None]:
    yield from advance([job])
    count = job.settings.n_samples
    rows = [
        (state.algorithm.name, draw, predicted, actual)
        for state in job.mapped
        for draw, (predicted, actual) in enumerate(
            zip(job.drops.methods[state.key].head(count)[:, 0], job.drops.shared.head(count)[:, 0], strict=True)
        )
    ]
    frame, result = pd.DataFrame(rows, columns=["method", "draw", "predicted", "actual"]), result_of(job)
    worst: dict[str, Tensor] = {}
    yield Draws(result, "", frame, Frozen(worst))
    for state in job.mapped:
        if job.sensitivity_wanted(state):
            worst[state.algorithm.name] = _worst_map(job, state)
            yield Draws(result, "", frame, Frozen(worst))


def inspect_draws(model: Any, img: Any, **settings: Any) -> Draws:
    """Predicted against actual drops, and each method's map at its worst sensitivity draw.

    Keywords as for `evaluate`.
    """
    return analyse(draws_steps, model, img, settings)
