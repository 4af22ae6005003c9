"""Grad-CAM. Selvaraju et al., "Grad-CAM: Visual Explanations from Deep Networks" (2017).

Φ = ReLU(Σₖ mean(∂f/∂Aₖ) Aₖ) over a layer's channels Aₖ, upsampled linearly to (1, *size).
"""

from __future__ import annotations

from torch import Tensor

from xai_widgets.axes import spatial_axes
from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps


class GradCam(Algorithm):
    """The other CAMs differ only in their `weights`."""

    name = "grad_cam"
    title = "Grad-CAM"
    references: tuple[str, ...] = (
        "Selvaraju et al. (2017), Grad-CAM: Visual Explanations from Deep Networks via Gradient-based "
        "Localization, ICCV",
    )
    kind = RELEVANCE
    depends_on = ("layer",)

    def weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        """What multiplies the activations. All three are (N, C, *grid), or broadcast to that."""
        return gradients.mean(spatial_axes(gradients), keepdim=True)

    def maps(self, batch: Batch) -> Maps:
        features = batch.trace.features(batch.layer)
        coarse = [(self.weights(values, slopes) * values).sum(1, keepdim=True) for values, slopes in features]
        assert batch.layer is not None  # or there would have been no features
        return Maps.same(batch.layer.positive_sum(coarse, batch.inputs.shape[2:]))
