"""Integrated Gradients. Sundararajan et al., "Axiomatic Attribution for Deep Networks" (2017).

Φ = (x − b) ⊙ ∫₀¹ ∇f(b + α(x − b)) dα, (C, H, W), by Gauss-Legendre quadrature. Infidelity scores the integral alone.
"""

from __future__ import annotations

import functools

import torch
from scipy.special import roots_legendre

from xai_widgets.methods.base import Algorithm, Batch, Maps
from xai_widgets.settings import Settings


@functools.lru_cache(maxsize=32)
def quadrature(
    steps: int, device: torch.device, dtype: torch.dtype, only: tuple[int, ...] = ()
) -> tuple[torch.Tensor, torch.Tensor]:
    """Points and weights on 0..1: all, or those at the places in `only`."""
    points, weights = (values[list(only or range(steps))] for values in roots_legendre(steps))
    return torch.tensor((points + 1) / 2, dtype=dtype).to(device), torch.tensor(weights / 2, dtype=dtype).to(device)


class IntegratedGradients(Algorithm):
    name = "integrated_gradients"
    title = "Integrated Gradients"
    references = ("Sundararajan et al. (2017), Axiomatic Attribution for Deep Networks, ICML",)
    includes_input = True
    follows_paths = True
    depends_on = ("ig_steps", "baseline")

    def maps(self, batch: Batch) -> Maps:
        path = quadrature(batch.settings.ig_steps, batch.inputs.device, batch.inputs.dtype, batch.steps)
        mean = batch.classifier.path_gradients(batch.baselines, batch.inputs, batch.targets, *path, batch.arithmetic)
        return Maps(attribution=(batch.inputs - batch.baselines) * mean, scored=mean)

    def passes(self, settings: Settings) -> int:
        return settings.ig_steps

    def details(self, settings: Settings) -> tuple[str, ...]:
        return (f"{settings.ig_steps} Gauss-Legendre steps, {settings.baseline_in_words}, scored by its mean gradient",)
