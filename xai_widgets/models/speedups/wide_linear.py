"""Linear layers through oneDNN. torch's own products use MKL, which leaves AVX-512 unused on AMD's processors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets.models.graph.float32 import cpu_rounds
from xai_widgets.models.speedups.arithmetic import in_bfloat16

_FEWEST_WEIGHTS, _FEWEST_ROWS = 2**16, 32


def onednn_pays(linear: nn.Linear, shape: torch.Size) -> bool:
    """Whether the layer is wide and runs on many tokens of each image. `shape` is its input's, for one image."""
    weight = linear.weight
    is_large = weight.numel() >= _FEWEST_WEIGHTS and shape[:-1].numel() >= _FEWEST_ROWS
    is_cpu_float = weight.is_cpu and weight.dtype == torch.float32
    return is_large and is_cpu_float and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if in_bfloat16():
        x, weight = x.bfloat16(), weight.bfloat16()
    elif cpu_rounds("matmul"):  # `full_float32` can reroute only torch's own operators
        return F.linear(x, weight, bias).detach()
    # Detached, so that the result counts as no view, and may be changed in place.
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").detach()


class WideLinear(torch.autograd.Function):
    """`F.linear` with frozen weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: nn.Linear) -> Tensor:
        ctx.layer = layer
        return _linear(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _linear(gradient, ctx.layer.weight.T, None), None
