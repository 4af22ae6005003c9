"""One draw of the removal test, laid open: the picture without its top cells, and the model's score at each share."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xai_widgets.analysis.base import Analysis, analyse
from xai_widgets.checks import real_number
from xai_widgets.engine.batching import Piece, in_batches
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError, suggest
from xai_widgets.export.charts import removal_figure
from xai_widgets.export.page import ReportFigure
from xai_widgets.export.wording import in_terms_of, score_of
from xai_widgets.images.colours import to_screen
from xai_widgets.metrics.removal.cells import RemovalDraw
from xai_widgets.metrics.removal.scorer import CONTROLS_BY_ROW, REMOVAL, scores_with_kept
from xai_widgets.numerics import Array
from xai_widgets.records import Frozen
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance

SHARES = np.arange(21) / 20  # all are computed at once, so that scrubbing through them needs no kernel
_TEXT = (
    "Each map's highest cells are replaced by the {}. A map that finds what the model needs makes the logit fall "
    "quickly as they are removed, and rise quickly when only they are kept. This is the test's first draw."
)


@dataclass(frozen=True, eq=False, repr=False)
class Removal(Analysis):
    """The frame has a row for each `method` or control and `share`: the logit with the top `kept` or `removed`."""

    _middles: Mapping[str, Tensor]  # by method: the share from which a pixel is among the top
    _controls: Mapping[str, str]  # their titles, by their names in the frame
    _fill: Tensor  # as a picture

    def top(self, method: str, share: float) -> Tensor:
        """Give a map's highest cells.

        Args:
            method: Its name.
            share: The part of the area that they cover, from 0 to 1.

        Returns:
            Booleans on the input's grid, such as (H, W).

        Example:
            inspect_removal(model, "cat.jpg").top("grad_cam", 0.2)
        """
        if method not in self._middles:
            raise InputError(f"There is no map called {method!r}. {suggest(str(method), self._middles)}")
        return self._middles[method] <= real_number("share", share, 1.0)

    def figure(self, *, share: float = 0.2) -> ReportFigure:
        """Draw each method's picture without its top cells, above the curves.

        Args:
            share: The part of the area to remove. It is rounded to the nearest 0.05.

        Returns:
            A matplotlib figure.

        Example:
            inspect_removal(model, "cat.jpg").figure(share=0.4)
        """
        share = float(SHARES[np.abs(SHARES - real_number("share", share, 1.0)).argmin()])
        tops = {name: self.top(name, share) for name in self._middles}
        return removal_figure(self.result.record, self._frame, self.text, tops, self._fill, self._controls, share)


def _curve_steps(job: Job, draw: RemovalDraw, importance: Array, scores: Series) -> Iterator[None]:
    """Fills `scores` with a row for each share: f with the top kept, and with it removed."""

    def work(pieces: list[Piece]) -> None:
        for _, steps, _ in pieces:
            top = draw.middles(importance) <= SHARES[list(steps)].reshape(-1, *(1,) * importance.ndim)
            kept = draw.to_pixels(np.concatenate([top, ~top]), job.prepared.x.device)
            scores.extend(steps.start, scores_with_kept([(job, kept)]).reshape(2, -1).T)

    return in_batches([job], lambda _: range(len(scores), len(SHARES)), work, 2)


def removal_steps(job: Job) -> Iterator[Removal | None]:
    yield from (None for _ in advance([job]))
    result, draw = result_of(job), RemovalDraw(job.settings.seed, 0, *job.prepared.x.shape[1:])
    blind = REMOVAL.controls(job) if job.mapped else {}
    planes = {method.name: (method.key, method.importance) for method in job.mapped}
    planes |= {name: (name, blind[one.name].importance(draw)) for name, one in CONTROLS_BY_ROW.items() if blind}
    rows: list[tuple[str, float, float, float]] = []
    analysis = functools.partial(
        Removal,
        result,
        in_terms_of(score_of(job.settings.output, job.prepared.task), _TEXT.format(job.settings.fill_in_words)),
        _middles=Frozen({method.name: draw.to_pixels(draw.middles(method.importance)) for method in job.mapped}),
        _controls=Frozen({name: control.title for name, control in CONTROLS_BY_ROW.items()}),
        _fill=_as_picture(job),
    )
    yield analysis(_frame(rows))
    for name, (key, importance) in planes.items():
        scores = REMOVAL.memory(job, Series, "curve", key)
        yield from _curve_steps(job, draw, importance, scores)
        rows += [
            (name, share, kept, gone) for share, (kept, gone) in zip(SHARES, scores.head(len(SHARES)), strict=True)
        ]
        yield analysis(_frame(rows))


def _frame(rows: list[tuple[str, float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["method", "share", "kept", "removed"])


def _as_picture(job: Job) -> Tensor:
    """The fill in the input's colours. Where those are not known, both are stretched together."""
    source = job.prepared.source
    fill = job.fill.on_cpu if source.colours else job.fill.on_cpu.clamp(source.x.min(), source.x.max())
    return to_screen(torch.cat([source.x, fill], 1), source.colours)[source.x.shape[1] :]


def inspect_removal(model: Any, img: Any, **settings: Any) -> Removal:
    """Show each method's picture without its top cells, and the logit against the share removed.

    Args:
        model, img, **settings: As for `evaluate`.

    Returns:
        An analysis, with `text`, `figure()`, `to_frame()` and the run's `result`.

    Example:
        inspect_removal(model, "cat.jpg", methods="grad_cam").figure()
    """
    return analyse(removal_steps, model, img, settings | {"metrics": settings.get("metrics") or REMOVAL.name})
