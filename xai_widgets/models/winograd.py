"""3×3 convolution by Winograd's F(4×4, 3×3): a quarter of the multiplications, still in float32.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# These points round less than the usual 0, ±1, ±2. The sixth point is infinity.
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)


def winograd_pays(conv: nn.Conv2d, shape: torch.Size) -> bool:
    """The transforms cost memory traffic, which only wide layers on a CPU earn back."""
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    fits = geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(shape[2:]) >= 7
    narrowest = 128 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 256
    wide = min(conv.in_channels, conv.out_channels) >= narrowest
    return fits and wide and conv.weight.device.type == "cpu" and conv.weight.dtype == torch.float32


@functools.cache
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For the data (36×36), the kernel (36×9) and the output (16×36), by Toom-Cook interpolation."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    data, kernel, output = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    data_2d, kernel_2d, output_2d = (torch.from_numpy(np.kron(m, m)).float() for m in (data, kernel, output))
    return data_2d, kernel_2d, output_2d


def _convolve(x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    data, _, output = _transforms()
    count, channels, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
    products = torch.bmm((data @ tiles).view(36, -1, channels), kernels)
    blocks = (output @ products.view(36, -1)).view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
    result = blocks.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)
    if bias is not None:
        return result + bias.view(1, -1, 1, 1)
    return result.contiguous(memory_format=torch.channels_last).detach()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Winograd) -> Tensor:
        ctx.layer = layer
        return _convolve(x, layer.forward_kernels, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _convolve(gradient, ctx.layer.backward_kernels, None), None


class Winograd:
    """A frozen convolution with stride 1 and padding 1. Its backward pass is another such convolution."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        def transformed(kernels: Tensor) -> Tensor:  # (3, 3, from, to)
            return (_transforms()[1] @ kernels.reshape(9, -1)).view(36, *kernels.shape[2:])

        self.bias = bias
        self.forward_kernels = transformed(weight.permute(2, 3, 1, 0))
        self.backward_kernels = transformed(weight.flip(2, 3).permute(2, 3, 0, 1))

    def __call__(self, x: Tensor) -> Tensor:
        return _Function.apply(x, self)
