"""Attention rollout. Abnar and Zuidema, "Quantifying Attention Flow in Transformers" (2020).

With Aₗ the mean of block l's heads, Φ is the class token's row of Πₗ (Aₗ + I)/2 over the patches: (1, H, W), upsampled.
Where one learned query pools the tokens, as in SigLIP, its attention takes the class token's place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps, upsampled
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.feature_maps.layouts import Layout
from xai_widgets.models.graph.attention import Attentions
from xai_widgets.models.graph.ops import WithoutRecomputation
from xai_widgets.settings import Settings


def is_pooled(blocks: Sequence[Tensor]) -> bool:
    """Whether the last attention has a single query, over the tokens of those before it."""
    return len(blocks) > 1 and blocks[-1].shape[-2:] == (1, blocks[0].shape[-1])


def token_layout_of(attentions: Attentions, batch: Batch) -> Layout:
    """Raises Unavailable unless each attention is over the same class token and patches, or a last one pools them."""
    if not (blocks := attentions.found):
        raise Unavailable("no attention was seen in the model. It needs a vision transformer, run as Python code")
    batch.classifier.require_one_readout()
    tokens = blocks[0].shape[-1]
    square = blocks[:-1] if is_pooled(blocks) else blocks
    if attentions.has_windows or any(block.shape[-2:] != (tokens, tokens) for block in square):
        raise Unavailable("the model attends within windows or pools its tokens, so its blocks do not multiply")
    layer = batch.classifier.layer(None)
    layout = layer.only_branch.layout if layer else None
    if layout is None or not layout.is_tokens or not (layout.first_patch or is_pooled(blocks)):
        raise Unavailable("no class token was found before the model's patches")
    if layout.first_patch + math.prod(layout.grid) != tokens:
        raise Unavailable("the model's attention is not over its class token and patches")
    return layout


def class_token_map(blocks: Sequence[Tensor], layout: Layout, inputs: Tensor, scale: float = 1) -> Tensor:
    """The class token's row of the product of scale × (block + I), on the image. Each block is (N, tokens, tokens)."""
    row = torch.zeros_like(blocks[0][:, :1])
    row[:, :, 0] = 1
    if is_pooled(blocks):
        *blocks, row = blocks
    for block in reversed(blocks):
        row = (row @ block + row) * scale
    return upsampled(replace(layout, order="NCT").as_nchw(row), inputs)


class AttentionRollout(Algorithm):
    name = "attention_rollout"
    title = "Attention rollout"
    references = ("Abnar and Zuidema (2020), Quantifying Attention Flow in Transformers, ACL",)
    kind = RELEVANCE

    def maps(self, batch: Batch) -> Maps:
        batch.classifier.checkpoint()
        tracked = batch.classifier.differentiable
        with (
            torch.set_grad_enabled(tracked),
            WithoutRecomputation(),
            Attentions(len(batch.inputs), tracked=tracked) as attentions,
        ):
            batch.classifier.plain.logits(batch.inputs.detach().requires_grad_(tracked))
        layout = token_layout_of(attentions, batch)
        blocks = [attentions.mean_of_heads(weights.detach()) for weights in attentions.found]
        return Maps.same(class_token_map(blocks, layout, batch.inputs, scale=0.5))

    def passes(self, settings: Settings) -> int:
        return 2

    def notes(self, classifier: Classifier) -> list[str]:
        return ["Attention rollout gives the same map for every class."]
