"""RISE. Petsiuk et al., "RISE: Randomized Input Sampling for Explanation of Black-box Models" (2018).

Φ = Σᵢ p(b + Mᵢ ⊙ (x − b)) Mᵢ / Σᵢ Mᵢ, (1, H, W), where p is the class's probability and each Mᵢ is a random 7×7 grid
of 0 and 1, upsampled and shifted. The paper divides by the expected Σᵢ Mᵢ, which has the same limit and more noise.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.axes import PICTURE
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Batch, Maps
from xai_widgets.methods.masking import Masking
from xai_widgets.settings import Settings

MASKS = 2000
_CELLS = 7
_STREAM = 0x815E


@functools.lru_cache(maxsize=4)
def _plan(height: int, width: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each mask's grid and shifts, and the cells' weights in each row and each column of the enlarged grid."""
    generator = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(_STREAM,)))
    cell = [math.ceil(length / _CELLS) for length in (height, width)]
    grids = torch.from_numpy(generator.random((MASKS, _CELLS, _CELLS)) < 0.5)
    shifts = torch.from_numpy((generator.random((MASKS, 2)) * cell).astype(np.int64))
    down, across = (F.interpolate(torch.eye(_CELLS)[None], (_CELLS + 1) * side, mode="linear")[0].T for side in cell)
    return grids.to(device, dtype), shifts.to(device), down.to(device, dtype), across.to(device, dtype)


class Rise(Masking):
    name = "rise"
    title = "RISE"
    references = ("Petsiuk et al. (2018), RISE: Randomized Input Sampling for Explanation of Black-box Models, BMVC",)

    def masks(self, indices: slice, like: Tensor) -> Tensor:
        height, width = like.shape[2:]
        grids, shifts, down, across = _plan(height, width, like.device, like.dtype)
        rows = down[shifts[indices, :1] + torch.arange(height, device=like.device)]
        columns = across[shifts[indices, 1:] + torch.arange(width, device=like.device)]
        return rows @ grids[indices] @ columns.mT

    def maps(self, batch: Batch) -> Maps:
        if batch.inputs.ndim - 2 != PICTURE:
            raise Unavailable(f"its {MASKS:,} masks of {_CELLS}×{_CELLS} cells are made for pictures. Use 'occlusion'")
        return Maps.same(self.weighted_mean(batch, MASKS, batch.classifier.probabilities, hides=False))

    def passes(self, settings: Settings) -> int:
        return MASKS

    def details(self, settings: Settings) -> tuple[str, ...]:
        return (f"{MASKS:,} masks of {_CELLS}×{_CELLS} cells, half of them kept, {settings.baseline_in_words}",)
