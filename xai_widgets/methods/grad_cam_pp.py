"""Grad-CAM++. Chattopadhay et al., "Grad-CAM++" (2018).

Grad-CAM with the weights Σᵢⱼ α ReLU(g), where g = ∂f/∂Aₖ and α = g² / (2g² + g³ Σᵢⱼ Aₖ).
"""

from __future__ import annotations

import torch
from torch import Tensor

from xai_widgets.axes import spatial_axes
from xai_widgets.methods.grad_cam import GradCam

# pytorch-grad-cam's value. It is as large as g² in a ResNet, so published maps cannot be matched without it.
_EPSILON = 1e-6


class GradCamPlusPlus(GradCam):
    name = "grad_cam_pp"
    title = "Grad-CAM++"
    references = (
        "Chattopadhay et al. (2018), Grad-CAM++: Generalized Gradient-Based Visual Explanations for Deep "
        "Convolutional Networks, WACV",
    )

    def weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        cubes, cells = gradients**3, spatial_axes(gradients)
        terms = cubes / (2 * gradients**2 + cubes * activations.sum(cells, keepdim=True) + _EPSILON)
        return torch.where(gradients > 0, terms, 0).sum(cells, keepdim=True)
