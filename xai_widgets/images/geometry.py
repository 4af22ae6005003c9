"""Takes a region through any preprocessing, by measuring where its pixels land."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xai_widgets.errors import InputError
from xai_widgets.images.picture import Picture
from xai_widgets.images.recipe import Recipe

Step = Callable[[Picture], Tensor]
_PURE = 0.02  # of the way from black to white
_LEAST_PICTURE = 0.01  # of the input; the rest may be padding
_LEAST_AREA = 16  # pixels of the input: a smaller region can lose half by rounding alone
_MISMATCH = 0.05  # RMS, as a share of the input's range; a cubic resize rings by less


def transform_mask(inside: NDArray[np.bool_], picture: Picture, step: Step, x: Tensor) -> Tensor:
    """Which pixels of x = step(picture) come mostly from `inside`. Padding comes from nowhere, and so is outside.

    The region and its complement go through `step` as white on black. Since `step` may treat those otherwise than the
    picture, as a crop to the content does, the answer is then checked on the picture itself.
    """
    try:
        own, other = _whiteness(inside, step, x)
        if not isinstance(step, Recipe):
            white_padding = (own > 1 - _PURE) & (other > 1 - _PURE)
            _check_unmoved(picture, step, x, painted_over=inside, where=(own < _PURE) | white_padding)
            _check_unmoved(picture, step, x, painted_over=~inside, where=(other < _PURE) | white_padding)
    except InputError as error:
        raise InputError(
            "The mask cannot follow preprocess, which does not move every picture's pixels in the same way. Pass the "
            f"model's input as a float tensor, with a mask of its size ({x.shape[2]}×{x.shape[1]})."
        ) from error
    return (own > 0.5) & (own > other)


def is_mostly_lost(inside: NDArray[np.bool_], laid: Tensor, step: Step, x: Tensor) -> bool:
    """Whether `laid` has under half of the area that all of `inside` would, at the scale of a square in the middle."""
    height, width = inside.shape
    side = max(1, min(height, width) // 4)
    top, left = (height - side) // 2, (width - side) // 2
    square = np.zeros_like(inside)
    square[top : top + side, left : left + side] = True
    try:
        scale = float(_whiteness(square, step, x)[0].clamp(0, 1).sum()) / side**2
    except InputError:  # the crop leaves out the middle
        return False
    whole = scale * int(inside.sum())
    return whole >= _LEAST_AREA and int(laid.sum()) < whole / 2


def _response(picture: Picture, step: Step, x: Tensor) -> Tensor:
    response = step(picture)
    if response.shape != x.shape:
        raise InputError("The input's size depends on the picture's content.")
    return response.float()


def _whiteness(inside: NDArray[np.bool_], step: Step, x: Tensor) -> tuple[Tensor, Tensor]:
    """(H, W) from 0 to 1: how white each pixel comes out when the region is white, and when all else is."""

    def response(white: NDArray[np.bool_]) -> Tensor:
        return _response(Picture(white[..., None] * np.uint8(255)), step, x).mean(0)

    shown = torch.stack([response(inside), response(~inside)])
    try:
        black, white = response(np.zeros_like(inside)), response(np.ones_like(inside))
    except InputError:  # such as division by a plain picture's zero spread
        black = white = torch.zeros_like(shown[0])
    low, high = shown.amin((1, 2), keepdim=True), shown.amax((1, 2), keepdim=True)
    span = white - black
    if span.abs().max() > _PURE * (high - low).max():
        is_picture = span.abs() > span.abs().max() / 2
        if is_picture.float().mean() < _LEAST_PICTURE:
            raise InputError("Brightness reaches only a few of the input's values, as in a spectrum.")
        own, other = torch.where(is_picture, (shown - black) / span, 0)
    elif (high > low).all():  # each picture is normalised by its own statistics
        own, other = (shown - low) / (high - low)
    else:
        raise InputError("The input does not depend on brightness.")
    if (own - other).abs().max() < 0.5:
        raise InputError("The region and its complement come out alike.")
    return own, other


def _check_unmoved(picture: Picture, step: Step, x: Tensor, *, painted_over: NDArray[np.bool_], where: Tensor) -> None:
    """Painting over one part of the picture must leave x as it was `where`, up to each channel's scale and offset."""
    if not where.any():
        return
    before, after = x.float()[:, where], _response(picture.painted(painted_over), step, x)[:, where]
    before, after = before - before.mean(1, keepdim=True), after - after.mean(1, keepdim=True)
    scale = (before * after).sum(1, keepdim=True) / after.square().sum(1, keepdim=True).clamp_min(1e-30)
    spread = (x.amax((1, 2)) - x.amin((1, 2))).max()
    if (before - scale.clamp_min(0) * after).square().mean().sqrt() > _MISMATCH * spread + 1e-5 * x.abs().max():
        raise InputError("Pixels land elsewhere when the picture changes.")
