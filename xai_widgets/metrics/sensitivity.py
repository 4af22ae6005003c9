"""Max-sensitivity: how far a map moves, at most, when its input moves a little."""

from __future__ import annotations

from torch import Tensor

from xai_widgets.metrics.dots import Array, as_float64, to_numpy


def distances(moved: Tensor, original: Tensor) -> Array:
    """‖Φ(y) − Φ(x)‖₂ for each map of a batch."""
    return to_numpy((as_float64(moved) - as_float64(original)).flatten(1).norm(dim=1))


def max_sensitivity(per_draw: Array, norm: float) -> tuple[float | None, float]:
    """Relative, which a blank map does not have, and absolute. `norm` is ‖Φ(x)‖₂."""
    worst = float(per_draw.max())
    return (worst / norm if norm > 0 else None), worst
