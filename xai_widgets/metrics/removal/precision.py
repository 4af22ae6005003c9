"""Chooses the arithmetic of the removal test's passes, by trying it on the image."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xai_widgets.engine.job import Job
from xai_widgets.errors import is_out_of_memory
from xai_widgets.metrics.removal.cells import SHARES
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic, faster_logits
from xai_widgets.numerics import Array

_FEWEST_BYTES = 2**22  # of one image's activations. A smaller model gains no time.
_TOLERANCE = 0.05  # of the differences that gains are made from. A gain averages many, and so errs far less.


class Choice:
    """The arithmetic for one image, class, seed and fill. It is None until the trial, if one is needed."""

    nbytes = 0

    def __init__(self, job: Job) -> None:
        is_worth_trying = job.settings.precision == "auto" and job.prepared.classifier.bytes_per_image >= _FEWEST_BYTES
        self._candidates = faster_logits(job.prepared.x) if is_worth_trying else ()
        self.arithmetic: Arithmetic | None = None if self._candidates else FULL

    def settle(self, scores: Callable[[Arithmetic], Array]) -> None:
        """`scores` gives f of the pictures of some maps in one draw."""
        right = _differences(scores, FULL)

        def agrees(arithmetic: Arithmetic) -> bool:
            return bool(np.linalg.norm(_differences(scores, arithmetic) - right) < _TOLERANCE * np.linalg.norm(right))

        self.arithmetic = next(filter(agrees, self._candidates), FULL)


def _differences(scores: Callable[[Arithmetic], Array], arithmetic: Arithmetic) -> Array:
    """Between the two pictures of each share; NaN if the model fails, which the draws will report."""
    try:
        return np.diff(scores(arithmetic).reshape(-1, 2, SHARES), axis=1)
    except Exception as failure:  # such as an operator that lacks the narrower type
        if is_out_of_memory(failure):
            raise
        return np.full(1, np.nan)
