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
_CACHE_BYTES_A_THREAD = 2**20


def winograd_pays(conv: nn.Conv2d, shape: torch.Size) -> bool:
    """Whether this case was measured to be faster. Wider vectors help direct convolution, and not the transforms."""
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    fits = geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(shape[2:]) >= 7
    is_cpu_float = conv.weight.device.type == "cpu" and conv.weight.dtype == torch.float32
    wide = min(conv.in_channels, conv.out_channels) >= 128
    return fits and wide and is_cpu_float and torch.backends.cpu.get_cpu_capability() == "AVX2"


@functools.cache
def _transforms() -> tuple[Tensor, ...]:
    """For the data (6×6), the kernel (36×9) and the output (4×6), by Toom-Cook interpolation."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(6)).T, np.kron(evaluation(3), evaluation(3)), evaluation(4).T
    return tuple(torch.from_numpy(matrix).float().contiguous() for matrix in matrices)


def _on_both_axes(matrix: Tensor, tiles: Tensor) -> Tensor:
    rows = len(matrix)
    return torch.bmm(matrix.expand(rows, -1, -1), (matrix @ tiles.reshape(6, -1)).view(rows, 6, -1))


def _convolve(x: Tensor, kernels: Tensor, bias: Tensor | None, data: Tensor, output: Tensor) -> Tensor:
    """`kernels` is (36, from, to)."""
    count, channels, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    result = x.new_empty(count, rows, 4, columns, 4, kernels.shape[2])
    # As few images at once as stay in the cache, unless reading the kernels again would cost more.
    room = max(_CACHE_BYTES_A_THREAD * torch.get_num_threads(), 2 * kernels.nbytes)
    at_once = max(1, room // (36 * rows * columns * channels * 4))
    for part, target in zip(x.split(at_once), result.split(at_once), strict=True):
        padded = F.pad(part.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = torch.bmm(_on_both_axes(data, tiles).view(36, -1, channels), kernels)
        blocks = _on_both_axes(output, products).view(4, 4, len(part), rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        if bias is None:
            target.copy_(blocks)
        else:
            torch.add(blocks, bias, out=target)
    cropped = result.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)
    return cropped.contiguous(memory_format=torch.channels_last).detach()


class _Function(torch.autograd.Function):
    """The convolution, and its gradient with respect to the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Winograd) -> Tensor:
        ctx.layer = layer
        data, _, output = _transforms()
        return _convolve(x, layer.kernels.mT, layer.bias, data, output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # A convolution with the mirrored kernel. Mirroring the tiles instead lets both passes share the kernels.
        data, _, output = _transforms()
        return _convolve(gradient, ctx.layer.kernels, None, data.flip(1), output.flip(0)), None


class Winograd:
    """A frozen convolution with stride 1 and padding 1."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.bias = bias
        self.kernels = (_transforms()[1] @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])

    def __call__(self, x: Tensor) -> Tensor:
        return _Function.apply(x, self)
