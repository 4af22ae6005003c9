"""LayerCAM. Jiang et al., "LayerCAM" (2021). Φ = ReLU(Σₖ ReLU(∂f/∂Aₖ) ⊙ Aₖ), upsampled to (1, H, W)."""

from __future__ import annotations

from torch import Tensor

from xai_widgets.methods.grad_cam import GradCam


class LayerCam(GradCam):
    name = "layer_cam"
    title = "LayerCAM"
    references = ("Jiang et al. (2021), LayerCAM: Exploring Hierarchical Class Activation Maps for Localization, TIP",)

    def weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        return gradients.relu()
