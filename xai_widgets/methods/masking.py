"""The base of methods that only run the model forward, on masked copies of the input."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch


class Masking(Algorithm):
    kind = RELEVANCE
    depends_on = ("baseline",)
    is_costly = True

    @abstractmethod
    def masks(self, indices: slice, like: Tensor) -> Tensor:
        """(n, *size), from 0 to 1. They depend on the input's size alone, so that sensitivity does not count them."""

    def weighted_mean(self, batch: Batch, count: int, score: Callable[[Tensor], Tensor], *, hides: bool) -> Tensor:
        """(N, 1, *size): at each pixel, the mean score of the masked inputs, weighted by the masks there.

        `score` turns (N, n, classes) logits into the same shape. A mask `hides` the input, or else shows it.
        """
        inputs, images = batch.inputs, len(batch.inputs)
        start, end = (inputs, batch.baselines) if hides else (batch.baselines, inputs)
        total, cover = torch.zeros_like(inputs[:, 0]), torch.zeros_like(inputs[0, 0])
        at_once = max(1, batch.classifier.batch // images)
        for first in range(0, count, at_once):
            masks = self.masks(slice(first, min(count, first + at_once)), inputs)
            masked = torch.lerp(start[:, None], end[:, None], masks[None, :, None])
            scores = score(batch.classifier.logits(masked.flatten(0, 1)).unflatten(0, (images, -1)))
            own = scores.take_along_dim(batch.targets.view(-1, 1, 1), 2)
            total += (own * masks.flatten(1)).sum(1).view_as(total)
            cover += masks.sum(0)
        return (total / cover)[:, None]
