"""Gradient × attention. Chefer, Gur and Wolf, "Generic Attention-model Explainability" (2021).

With Āₗ the mean over block l's heads of max(0, ∂f/∂Aₗ ⊙ Aₗ), Φ is the class token's row of Πₗ (Āₗ + I) over the
patches: (1, H, W), upsampled.
"""

from __future__ import annotations

import torch

from xai_widgets.errors import Unavailable
from xai_widgets.methods.attention_rollout import class_token_map, token_layout_of
from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps
from xai_widgets.models.graph.attention import Attentions
from xai_widgets.models.graph.ops import WithoutRecomputation
from xai_widgets.models.routes import scores_of
from xai_widgets.settings import Settings


class GradientAttention(Algorithm):
    name = "gradient_attention"
    title = "Gradient × attention"
    references = (
        "Chefer et al. (2021), Generic Attention-model Explainability for Interpreting Bi-Modal and Encoder-Decoder "
        "Transformers, ICCV",
    )
    kind = RELEVANCE

    def maps(self, batch: Batch) -> Maps:
        classifier = batch.classifier
        classifier.require_gradients()
        classifier.checkpoint()
        with WithoutRecomputation(), Attentions(len(batch.inputs)) as attentions:
            logits = classifier.plain.logits(batch.inputs.detach().requires_grad_())
        layout, weights = token_layout_of(attentions, batch), attentions.found
        total = scores_of(logits, batch.targets).sum()
        gradients = torch.autograd.grad(total, weights, materialize_grads=True)
        if gradients[-1].any() and not gradients[-1][..., 0, :].any():
            raise Unavailable("the model's output reads no class token: it pools its patches")
        pairs = zip(weights, gradients, strict=True)
        blocks = [attentions.mean_of_heads((one.detach() * gradient).relu_()) for one, gradient in pairs]
        return Maps.same(class_token_map(blocks, layout, batch.inputs))

    def passes(self, settings: Settings) -> int:
        return 2  # a forward and a backward pass that it shares with no other method
