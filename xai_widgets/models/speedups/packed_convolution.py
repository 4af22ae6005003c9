"""Convolutions whose weights are kept in oneDNN's layout. torch's own rearrange them in every call."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.models.graph.float32 import cpu_rounds, unread_margins
from xai_widgets.models.speedups.arithmetic import backward_dtype, in_bfloat16

_FEWEST_WEIGHTS = 2**14  # below this, the call through Python costs more than it saves
_LAYOUTS_KEPT = 4  # a layout suits one direction and one batch size, and a path's parts come in two sizes
_onednn: Any = torch.ops.mkldnn


def packing_pays(conv: nn.Conv2d) -> bool:
    """Whether this is a case in which packing the weights was measured to be faster."""
    weight = conv.weight
    if isinstance(conv.padding, str) or conv.groups > 1 or weight.numel() < _FEWEST_WEIGHTS:
        return False
    return weight.is_cpu and weight.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX512"


def bfloat16_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    """`F.conv2d` without a gradient. Autocast would round the bias too, an error that all pixels share."""
    stride, padding, dilation, groups = geometry
    if isinstance(padding, str):
        return torch.conv2d(x, weight, bias, *geometry)
    operands = x.bfloat16(), weight.bfloat16(), bias
    return _onednn._convolution_pointwise(*operands, padding, stride, dilation, groups, "none", [], "")


class _Function(torch.autograd.Function):
    """The convolution, and its gradient with respect to the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: PackedConvolution) -> Tensor:
        ctx.layer, ctx.shape = layer, x.shape
        return layer.forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient.to(backward_dtype()), ctx.shape).float(), None


class PackedConvolution:
    """A frozen convolution on channels-last inputs."""

    def __init__(self, conv: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight, bias
        self._stride, self._dilation = conv.stride, conv.dilation
        self._padding: Any = conv.padding
        self._packed = functools.lru_cache(_LAYOUTS_KEPT)(functools.partial(_pack, weight))

    def __call__(self, x: Tensor) -> Tensor:
        if in_bfloat16():
            return self.forward(x.bfloat16())
        if cpu_rounds("conv"):  # `full_float32` can reroute only torch's own operators
            return torch.conv2d(x, self._weight, self._bias, self._stride, self._padding, self._dilation)
        return _Function.apply(x, self)

    def forward(self, x: Tensor) -> Tensor:
        geometry = (self._padding, self._stride, self._dilation, 1)
        weight = self._packed(_onednn._reorder_convolution_weight, x.dtype, *geometry, x.shape)
        return _onednn._convolution_pointwise(x, weight, self._bias, *geometry, "none", [], "")

    def backward(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        unread = unread_margins(shape, self._weight.shape, self._stride, self._padding, self._dilation)
        geometry = (self._padding, unread, self._stride, self._dilation, 1)
        weight = self._packed(_onednn._reorder_convolution_transpose_weight, gradient.dtype, *geometry, gradient.shape)
        return _onednn._convolution_transpose_pointwise(gradient, weight, None, *geometry, "none", [], "")


def _pack(weight: Tensor, reorder: Any, dtype: torch.dtype, *geometry: Any) -> Tensor:
    return reorder(weight.to(dtype), *geometry)
