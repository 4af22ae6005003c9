"""Reads the attention weights of a forward pass, also where a fused operator would never form them."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def _unfused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,  # a model that drops out in eval mode has been refused
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Tensor]:
    """The result of `scaled_dot_product_attention`, and its weights."""
    if enable_gqa:
        key, value = (one.repeat_interleave(query.shape[-3] // one.shape[-3], -3) for one in (key, value))
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None:
        scores = scores.where(attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    weights = torch.ops.aten._safe_softmax(scores, -1)  # zeros, as when fused, for a query that is wholly masked
    return weights @ value, weights


class Attentions(TorchFunctionMode):
    """Collects each attention's weights in a batch of `images`, as the very tensors that multiply the values.

    Each is (images, heads, queries, keys), perhaps with the first two axes merged. If the images are `tracked` by
    autograd, attention that is not is left out: it is not theirs, as in CLIP's tower for text.
    """

    def __init__(self, images: int, *, tracked: bool = True) -> None:
        super().__init__()
        self._images, self._tracked = images, tracked
        self.found: list[Tensor] = []
        self.has_windows = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            output, weights = _unfused(*args, **kwargs)
            self._keep(weights, self._sequences(weights))
            return output
        if func is F.multi_head_attention_forward:
            return self._multi_head(func, inspect.signature(func).bind(*args, **kwargs).arguments)
        output = func(*args, **kwargs)
        is_softmax = getattr(func, "__name__", "") == "softmax"
        if is_softmax and (output.ndim == 4 or (output.ndim == 3 and output.shape[1] == output.shape[2])):
            self._keep(output, self._sequences(output))
        return output

    def _multi_head(self, func: Any, given: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        output, weights = func(**given | {"need_weights": True, "average_attn_weights": False})
        self._keep(weights._base, self._sequences(weights))  # torch returns a view, which no gradient passes through
        if not given.get("need_weights", True):
            return output, None
        return output, weights.mean(-3) if given.get("average_attn_weights", True) else weights

    def _sequences(self, weights: Tensor) -> int:
        """How many sequences of tokens attend apart. Three axes do not tell them from heads."""
        return math.prod(weights.shape[:-3]) if weights.ndim > 3 else min(len(weights), self._images)

    def _keep(self, weights: Tensor, sequences: int) -> None:
        if self._tracked and not weights.requires_grad:
            return
        self.has_windows |= sequences > self._images
        is_whole = self._tracked or sequences != self._images  # without gradients, the mean saves memory
        self.found.append(weights if is_whole else self.mean_of_heads(weights))

    def mean_of_heads(self, weights: Tensor) -> Tensor:
        """The mean over the heads, as (images, queries, keys)."""
        return weights.reshape(self._images, -1, *weights.shape[-2:]).mean(1)
