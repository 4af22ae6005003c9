"""The one number for each pixel by which removal and the mask scores rank a map."""

from __future__ import annotations

from torch import Tensor

from xai_widgets.metrics.dots import Array


def importance(attribution: Tensor, *, signed: bool) -> Array:
    """(H, W), from a map on the CPU. A bare gradient's sign does not say whether a pixel speaks for the class."""
    values = attribution.double()
    return (values if signed else values.abs()).sum(0).numpy()
