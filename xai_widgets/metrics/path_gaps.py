"""Where along a path the slopes of f fail to add up to its change."""

from __future__ import annotations

import numpy as np

from xai_widgets.metrics.dots import Array

# No stretch gets shorter. Draws would hardly ever land on a steeper rise, so to Stein's identity it is a jump.
_SHORTEST = 1 / 64


class SampledPath:
    """The drop so far, and its slope, at some places from 0 to 1 of the way."""

    def __init__(self, drop: float, start_slope: float, end_slope: float, *, largest_spike: float) -> None:
        """`largest_spike` is the most of a drop that one narrow spike in the slope may account for."""
        self._points = np.array([(0, 0, start_slope), (1, drop, end_slope)], dtype=float)
        self._largest_spike = largest_spike

    def add(self, place: float, drop: float, slope: float) -> None:
        self._points = np.insert(self._points, np.searchsorted(self._points[:, 0], place), (place, drop, slope), axis=0)

    def gaps(self) -> Array:
        """For each stretch between two places, the slopes' integral less the drop across it."""
        lengths, drops, _ = np.diff(self._points, axis=0).T
        first, last = lengths * self._points[:-1, 2], lengths * self._points[1:, 2]
        # A ViT's slope has spikes too narrow to resolve. So on a short stretch, any slope between its ends' will do.
        nearest = np.clip(drops, np.minimum(first, last), np.maximum(first, last))
        flatter = np.where(np.abs(first) < np.abs(last), first, last)
        nearest = np.clip(nearest, flatter - self._largest_spike, flatter + self._largest_spike)
        return np.where(lengths <= 2 * _SHORTEST, nearest, (first + last) / 2) - drops

    def rise_beyond(self, slope: float) -> float:
        """How much of the drop, up or down, is due to its being steeper than that."""
        lengths, drops, _ = np.diff(self._points, axis=0).T
        most = slope * lengths
        return abs(float((drops - drops.clip(-most, most)).sum()))

    def middles(self) -> list[tuple[float, float]]:
        """The size of the gap, and the middle, of each stretch that can still be halved."""
        stretches = zip(np.abs(self.gaps()), self._points[:-1, 0], self._points[1:, 0], strict=True)
        return [(gap, (start + end) / 2) for gap, start, end in stretches if end - start > _SHORTEST]
