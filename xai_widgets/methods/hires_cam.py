"""HiResCAM. Draelos and Carin, "Use HiResCAM instead of Grad-CAM" (2020).

Φ = ReLU(Σₖ ∂f/∂Aₖ ⊙ Aₖ), upsampled to (1, H, W). Just before global average pooling, this is Grad-CAM.
"""

from __future__ import annotations

from torch import Tensor

from xai_widgets.methods.grad_cam import GradCam


class HiResCam(GradCam):
    name = "hires_cam"
    title = "HiResCAM"
    references = (
        "Draelos and Carin (2020), Use HiResCAM instead of Grad-CAM for Faithful Explanations of Convolutional "
        "Neural Networks, arXiv:2011.08891",
    )

    def weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        return gradients
