"""Attention rollout. Abnar and Zuidema, "Quantifying Attention Flow in Transformers" (2020).

With Aₗ the mean of block l's heads, Φ is the class token's row of Πₗ (Aₗ + I)/2 over the patches: (1, H, W), upsampled.
"""

from __future__ import annotations

import inspect
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps, upsampled
from xai_widgets.models.classifier import Classifier
from xai_widgets.settings import Settings


def _fused_weights(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Fused attention returns its weights if its values are the identity, whatever its mask and scale."""
    identity = torch.eye(key.shape[-2], dtype=key.dtype, device=key.device).expand(*key.shape[:-1], -1)
    return F.scaled_dot_product_attention(query, key, identity, *args, **kwargs)


class _Attentions(TorchFunctionMode):
    """Collects each attention's weights, (N, queries, keys), as the mean of its heads."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        if func is F.scaled_dot_product_attention:
            self.found.append(_fused_weights(*args, **kwargs).mean(1))
        elif func is F.multi_head_attention_forward:
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            again: Any = func
            self.found.append(again(**given | {"need_weights": True, "average_attn_weights": True})[1])
        elif getattr(func, "__name__", "") == "softmax" and output.ndim == 4:
            self.found.append(output.mean(1))
        return output


class AttentionRollout(Algorithm):
    name = "attention_rollout"
    title = "Attention rollout"
    references = ("Abnar and Zuidema (2020), Quantifying Attention Flow in Transformers, ACL",)
    kind = RELEVANCE

    def maps(self, batch: Batch) -> Maps:
        batch.classifier.checkpoint()
        with torch.no_grad(), _Attentions() as attentions:
            batch.classifier.plain.logits(batch.inputs)
        if not (blocks := attentions.found):
            raise Unavailable("no attention was seen in the model. It needs a vision transformer, run as Python code")
        tokens = blocks[0].shape[-1]
        if any(block.shape != (len(batch.inputs), tokens, tokens) for block in blocks):
            raise Unavailable("the model attends within windows or pools its tokens, so its blocks do not multiply")
        layer = batch.classifier.layer(None)
        layout = layer.only_branch.layout if layer else None
        if layout is None or not layout.is_tokens or not layout.first_patch:
            raise Unavailable("no class token was found before the model's patches")
        if layout.first_patch + math.prod(layout.grid) != tokens:
            raise Unavailable("the model's attention is not over its class token and patches")
        row = torch.zeros_like(blocks[0][:, :1])
        row[:, :, 0] = 1
        for block in reversed(blocks):
            row = (row @ block + row) / 2
        return Maps.same(upsampled(replace(layout, order="NCT").as_nchw(row), batch.inputs))

    def passes(self, settings: Settings) -> int:
        return 2

    def notes(self, classifier: Classifier) -> list[str]:
        return ["Attention rollout gives the same map for every class."]
