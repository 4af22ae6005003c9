"""Which draws of a path method may be the worst, judged from the steps that have been computed.

Evenly spread steps are a coarser quadrature of the same integral. As with any quadrature, the change from one
refinement to the next estimates the error that is left. docs/reference/metrics.md has the rule in words.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from xai_widgets.numerics import Array

Draws = NDArray[np.intp]
SCREEN_PARTS = 2  # every draw gets these: the second shows how far the first can be trusted
_FEWEST_DRAWS = 5  # to measure an error on
_CONFIDENCE = 0.99
_SAFETY = 1.5  # on ResNet-50, the error that is left can be 1.4 times its estimate
_POOR_GUIDE = 0.05  # with a larger error, single steps dominate, and one that was not computed may be far larger
_ALLOWANCE = 0.005  # a draw that could pass the leader by only this is not worth finishing
# A part gives a draw 2 or 2.5 times its steps. On ResNets and ViTs, later ones lengthen its distance 1.7 to 2.6 times.
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 3.0


def contenders(distances: Array) -> list[Draws]:
    """The draws that need each part of the path, as far as can be told yet.

    `distances` is (draws, parts): each draw's distance over the path's first parts, and NaN where it is not known. What
    is known of a draw that is out is never read, so earlier work cannot change the outcome.
    """
    count, parts = distances.shape
    needs, error = [np.arange(count)] * min(parts, SCREEN_PARTS), 0.0
    for part in range(SCREEN_PARTS - 1, parts):
        live = needs[-1]
        if np.isnan(known := distances[live, part - 1 : part + 1]).any():
            break
        if part >= SCREEN_PARTS and not _grew_with_the_steps(*known.T):
            return [np.arange(count)] * parts
        if part == parts - 1:
            break
        if count >= _FEWEST_DRAWS and len(live) > 1 and known.all():
            before, now = np.log(known).T
            change = float(np.std(now - before, ddof=1))  # a change that all draws share does not alter their order
            # Twice the steps halve the error. A few survivors may agree by luck, so the earlier figure counts too.
            error = max(error, change) / 2 if error else change
            if change < _POOR_GUIDE:
                margin = max(0, _SAFETY * stdtrit(count - 1, _CONFIDENCE) * error - _ALLOWANCE)
                live = live[now + margin >= now.max()]
        needs.append(live)
    return needs


def _grew_with_the_steps(before: Array, now: Array) -> bool:
    """If not, a single step dominates, as at a steep gate, and the draws were ranked by something else."""
    return bool(((_LEAST_GROWTH * before <= now) & (now <= _MOST_GROWTH * before)).all())
