"""How the scores, and their ranking, move with the size of the perturbation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xai_widgets.analysis.base import Analysis, analyse
from xai_widgets.engine.job import Job
from xai_widgets.export.charts import sweep_figure
from xai_widgets.export.page import ReportFigure
from xai_widgets.metrics.infidelity.scorer import INFIDELITY
from xai_widgets.metrics.names import scorers_for
from xai_widgets.metrics.sensitivity.scorer import SENSITIVITY
from xai_widgets.records import control_level
from xai_widgets.result import Result, result_of
from xai_widgets.scoring.schedule import advance

_GRIDS = {
    "noise_std": (0.003, 0.01, 0.03, 0.1, 0.3),
    "square_size": (0.1, 0.2, 0.35, 0.5, 0.7),
    "radius": (0.002, 0.006, 0.02, 0.06, 0.2),
}
_COLUMNS = ["metric", "setting", "at_value", "method", "value", "low", "high", "controls"]


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Analysis):
    """The frame has a row for each metric, value of its setting and method."""

    def figure(self) -> ReportFigure:
        return sweep_figure(self.result.record, self._frame, self.text)


def _grid(job: Job, setting: str) -> list[float]:
    # σ and r are in the input's units, so the grid follows inputs that are far from unit scale.
    unit, spread = job.prepared.source.unit, job.prepared.spread
    scale = 1 if setting == "square_size" else unit if unit != 1 else 10 ** (len(str(int(spread * 2))) - 1)
    return sorted({float(f"{value * scale:.9g}") for value in _GRIDS[setting]} | {job.settings[setting]} - {0})


def _winner(result: Result) -> str | None:
    return result.record.titles[best] if (best := result.verdicts[INFIDELITY.name].best) else None


def _comparison(gaussian: Result, square: Result) -> str:
    noise, squares = _winner(gaussian), _winner(square)
    if noise and noise == squares:
        return f"Gaussian noise and square removal agree on the winner: {noise}."
    if noise and squares:
        return f"Gaussian noise and square removal disagree: noise names {noise}, and squares name {squares}."
    if noise:
        return f"Gaussian noise names {noise}, and square removal leaves it open."
    if squares:
        return f"Square removal names {squares}, and Gaussian noise leaves it open."
    return "Gaussian noise and square removal both leave it open."


def sweep_steps(job: Job) -> Iterator[Sweep | None]:
    pair = [job.varied(perturbation=name, metrics=INFIDELITY.name) for name in ("gaussian", "square")]
    for one in pair:
        yield from (None for _ in advance([one]))
    text = _comparison(*map(result_of, pair))
    rows: list[tuple[Any, ...]] = []

    def so_far() -> Sweep:
        frame = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[4:], float))
        return Sweep(result_of(job), text, frame)

    setting = "noise_std" if job.settings.perturbation == "gaussian" else "square_size"
    leaders = []
    for value in _grid(job, setting):
        point = job.varied(**{setting: value}, metrics=INFIDELITY.name)
        yield from (None for _ in advance([point]))
        result = result_of(point)
        controls = control_level(result.record, INFIDELITY.name)
        for name in result.attributions:
            score = result.scores[name]
            low, high = score.explained_interval or (None, None)
            rows.append(("explained", setting, value, name, score.explained, low, high, controls))
        leaders += [(value, winner)] if (winner := _winner(result)) else []
        yield so_far()
    if len({title for _, title in leaders}) > 1:
        winners = ", ".join(f"{title} at {value:g}" for value, title in leaders)
        text += f" The winner changes with {setting}: {winners}."
    has_sensitivity = SENSITIVITY in scorers_for(job.settings) and job.settings.sensitivity_draws
    for value in _grid(job, "radius") if has_sensitivity else ():
        point = job.varied(radius=value, metrics=SENSITIVITY.name)
        yield from (None for _ in advance([point]))
        for method in point.mapped:
            if len(distances := SENSITIVITY.per_draw(point, method)) and method.map.norm > 0:
                # The least is known only if every draw was finished.
                low, high = distances.min() / method.map.norm, np.nanmax(distances) / method.map.norm
                rows.append(("sensitivity", "radius", value, method.algorithm.name, high, low, high, None))
        yield so_far()
    yield from (None for _ in advance([job]))
    yield so_far()


def sweep(model: Any, img: Any, **settings: Any) -> Sweep:
    """Measure explained against σ or the square size, and sensitivity against r.

    Args:
        model, img, **settings: As for `evaluate`.

    Returns:
        An analysis, with `text`, `figure()`, `to_frame()` and the run's `result`.

    Example:
        sweep(model, "cat.jpg", methods="grad_cam").figure()
    """
    return analyse(sweep_steps, model, img, settings)
