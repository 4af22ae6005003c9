"""SmoothGrad, for any method. Smilkov et al., "SmoothGrad: removing noise by adding noise" (2017).

The mean map over noisy copies. The noise is the same for every input, so that sensitivity does not count it.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
import torch

from xai_widgets.axes import per_sample
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Algorithm, Batch, Maps
from xai_widgets.models.classifier import Classifier
from xai_widgets.settings import Settings

COPIES = 25
NOISE_SHARE = 0.15
_REFERENCE = "Smilkov et al. (2017), SmoothGrad: Removing Noise by Adding Noise, arXiv:1706.03825"
_STREAM = 0x500D
_CACHED_ELEMENTS = 2**19


def _generate(copy: int, shape: tuple[int, ...]) -> torch.Tensor:
    generator = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(_STREAM, copy)))
    return torch.from_numpy(generator.standard_normal(shape, dtype=np.float32))


_remembered = functools.lru_cache(maxsize=COPIES)(_generate)


def unit_noise(copies: range, shape: torch.Size) -> torch.Tensor:
    make = _remembered if shape.numel() <= _CACHED_ELEMENTS else _generate
    return torch.stack([make(copy, tuple(shape)) for copy in copies])


class Smooth(Algorithm):
    def __init__(self, inner: Algorithm) -> None:
        self.inner, self.follows_paths = inner, inner.follows_paths
        self.name = f"smooth_{inner.name}"
        self.title = f"Smooth {inner.title}"
        self.references = (*inner.references, _REFERENCE)
        self.kind, self.includes_input, self.depends_on = inner.kind, inner.includes_input, inner.depends_on
        self.is_own, self.is_costly, self.overrides = inner.is_own, inner.is_costly, inner.overrides

    def maps(self, batch: Batch) -> Maps:
        if not self.inner.is_computed:
            raise Unavailable("saved maps cannot be computed again on noisy copies")
        count, limit = len(batch.inputs), batch.classifier.batch
        at_once = min(COPIES, max(1, limit // count))
        sums = [torch.zeros((), dtype=batch.inputs.dtype, device=batch.inputs.device)] * 2
        for first in range(0, COPIES, at_once):
            noise = unit_noise(range(first, min(COPIES, first + at_once)), batch.inputs.shape[1:]).to(batch.inputs)
            noisy = batch.inputs[:, None] + NOISE_SHARE * per_sample(batch.ranges, batch.inputs)[:, None] * noise
            owners = torch.arange(count).repeat_interleave(len(noise)).to(batch.inputs.device)
            maps = self.inner.maps(replace(batch.rows(owners), inputs=noisy.flatten(0, 1)))
            sums = [total + part.unflatten(0, (count, -1)).sum(1) for total, part in zip(sums, maps, strict=True)]
        self.repeatable = self.inner.repeatable
        return Maps(sums[0] / COPIES, sums[1] / COPIES)

    def passes(self, settings: Settings) -> int:
        return COPIES * self.inner.passes(settings)

    def notes(self, classifier: Classifier) -> list[str]:
        return self.inner.notes(classifier)

    def comparison_notes(self) -> list[str]:
        return self.inner.comparison_notes()

    def details(self, settings: Settings) -> tuple[str, ...]:
        return self.inner.details(settings)
