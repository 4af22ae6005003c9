"""Occlusion. Zeiler and Fergus, "Visualizing and Understanding Convolutional Networks" (2014).

Φ is the fall of the logit when a square is set to b, averaged over the squares that cover a pixel: (1, H, W).
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from xai_widgets.methods.base import Batch, Maps
from xai_widgets.methods.masking import Masking
from xai_widgets.settings import Settings

_STRIDES = 14  # to the shorter side; a square is two strides wide


def _stride(like: Tensor) -> int:
    return max(1, round(min(like.shape[2:]) / _STRIDES))


def _places(like: Tensor) -> list[int]:
    """How many squares fit down and across. The last may reach over the edge."""
    return [max(1, math.ceil(length / _stride(like)) - 1) for length in like.shape[2:]]


class Occlusion(Masking):
    name = "occlusion"
    title = "Occlusion"
    references = ("Zeiler and Fergus (2014), Visualizing and Understanding Convolutional Networks, ECCV",)

    def masks(self, indices: slice, like: Tensor) -> Tensor:
        index, across = torch.arange(indices.start, indices.stop, device=like.device)[:, None], _places(like)[1]

        def covered(place: Tensor, length: int) -> Tensor:
            strides = torch.arange(length, device=like.device) // _stride(like)
            return (strides == place) | (strides == place + 1)

        rows, columns = covered(index // across, like.shape[2]), covered(index % across, like.shape[3])
        return (rows[:, :, None] & columns[:, None]).to(like)

    def maps(self, batch: Batch) -> Maps:
        clean, count = batch.classifier.logits(batch.inputs)[:, None], math.prod(_places(batch.inputs))
        return Maps.same(self.weighted_mean(batch, count, lambda logits: clean - logits, hides=True))

    def passes(self, settings: Settings) -> int:
        return (_STRIDES - 1) ** 2 + 1

    def details(self, settings: Settings) -> tuple[str, ...]:
        return (f"squares of 1/{_STRIDES // 2} of the shorter side that overlap by half, {settings.baseline_in_words}",)
