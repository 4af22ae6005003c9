"""Occlusion. Zeiler and Fergus, "Visualizing and Understanding Convolutional Networks" (2014).

Φ is the fall of the logit when a square is set to b, averaged over the squares that cover a pixel: (1, *size).
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME, cell_sides
from xai_widgets.methods.base import Batch, Maps
from xai_widgets.methods.masking import Masking
from xai_widgets.settings import Settings

_STRIDES = 14  # to a picture's shorter side; a square is two strides wide
# Strides in all, so that a signal or a volume takes about as many passes as a picture. A cube's 14 a side take 2,197.
_CELLS = {SIGNAL: 170, VOLUME: 6**3}
_FEWEST_STRIDES = 4  # along an axis: with two, every window would span all of it


def _strides(like: Tensor) -> tuple[int, ...]:
    if len(size := like.shape[2:]) == PICTURE:
        return (max(1, round(min(size) / _STRIDES)),) * PICTURE
    return cell_sides(size, _CELLS[len(size)], _FEWEST_STRIDES)


def _places(like: Tensor) -> list[int]:
    """How many squares fit along each axis. The last may reach over the edge."""
    return [max(1, math.ceil(n / stride) - 1) for n, stride in zip(like.shape[2:], _strides(like), strict=True)]


class Occlusion(Masking):
    name = "occlusion"
    title = "Occlusion"
    references = ("Zeiler and Fergus (2014), Visualizing and Understanding Convolutional Networks, ECCV",)

    def masks(self, indices: slice, like: Tensor) -> Tensor:
        index, places = torch.arange(indices.start, indices.stop, device=like.device)[:, None], _places(like)
        covered = torch.ones_like(index[:, 0], dtype=torch.bool)
        for axis, (length, stride) in enumerate(zip(like.shape[2:], _strides(like), strict=True)):
            place = index // math.prod(places[axis + 1 :]) % places[axis]
            strides = torch.arange(length, device=like.device) // stride
            along = (strides == place) | (strides == place + 1)
            covered = covered[..., None] & along.view(-1, *(1,) * axis, length)
        return covered.to(like)

    def maps(self, batch: Batch) -> Maps:
        clean, count = batch.classifier.logits(batch.inputs)[:, None], math.prod(_places(batch.inputs))
        return Maps.same(self.weighted_mean(batch, count, lambda logits: clean - logits, hides=True))

    def passes(self, settings: Settings) -> int:
        return (_STRIDES - 1) ** 2 + 1

    def details(self, settings: Settings) -> tuple[str, ...]:
        if settings.axes != PICTURE:
            grid = f"a grid of about {_CELLS[settings.axes]} cells"
            return (f"windows two cells wide that overlap by half, on {grid}, {settings.baseline_in_words}",)
        return (f"squares of 1/{_STRIDES // 2} of the shorter side that overlap by half, {settings.baseline_in_words}",)
