"""Measures whether a model normalises its input itself, so that a picture is not normalised twice."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.modes import OperatorMode


class _Reached(Exception):
    """The rest of the pass is not needed."""


class _FirstConvolution(OperatorMode):
    """Keeps the middle pixel of what it is given."""

    pixel: Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "convolution" in func.overloadpacket.__name__ and args[0].ndim == 4:
            self.pixel = args[0][0, :, args[0].shape[2] // 2, args[0].shape[3] // 2].cpu().double()
            raise _Reached
        return func(*args, **(kwargs or {}))


def internal_pixel_scale(model: nn.Module, like: Tensor) -> float | None:
    """1 or 255, if the model scales or centres plain pixels that run up to that before its first convolution."""
    pixels = []
    for level in (0.0, 0.5, 1.0):
        with contextlib.suppress(Exception), torch.no_grad(), _FirstConvolution() as first:
            model(torch.full_like(like, level))
        if first.pixel is None:
            return None
        pixels.append(first.pixel)
    black, grey, white = pixels
    slope = white - black
    if not bool((slope > 0).all()) or not torch.allclose(grey - black, slope / 2, rtol=0.01):
        return None
    if not black.any():
        return 255.0 if bool(((255 * slope - 1).abs() < 0.01).all()) else None
    # A learned norm of inputs that are normalised already has a slope near 1, but not of exactly 1.
    is_fixed_shift = bool(((slope - 1).abs() < 1e-3).all())
    tops = [top for top in (1.0, 255.0) if is_fixed_shift or float(slope.min()) * top > 1.9]
    centre = -black / slope  # the level that becomes 0, which for a normalisation is a middling grey
    return next((top for top in tops if bool(((centre / top - 0.5).abs() < 0.25).all())), None)
