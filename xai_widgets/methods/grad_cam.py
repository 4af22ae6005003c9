"""Grad-CAM. Selvaraju et al., "Grad-CAM: Visual Explanations from Deep Networks" (2017).

Φ = ReLU(Σₖ mean(∂f/∂Aₖ) Aₖ) over a layer's channels Aₖ, upsampled bilinearly to (1, H, W).
"""

from __future__ import annotations

from torch.nn import functional as F

from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps


class GradCam(Algorithm):
    name = "grad_cam"
    title = "Grad-CAM"
    references = (
        "Selvaraju et al. (2017), Grad-CAM: Visual Explanations from Deep Networks via Gradient-based "
        "Localization, ICCV",
    )
    kind = RELEVANCE
    depends_on = ("layer",)

    def maps(self, batch: Batch) -> Maps:
        activations, gradients = batch.trace.features
        coarse = (gradients.mean((2, 3), keepdim=True) * activations).sum(1, keepdim=True).relu()
        return Maps.same(F.interpolate(coarse, size=batch.inputs.shape[2:], mode="bilinear", align_corners=False))
