"""Libra FullGrad+. Mehri et al., "LibraGrad" (2025).

Φ = Σₗ Σ_channels xₗ ⊙ ∇xₗ over the blocks' inputs xₗ, with the gradients of `models.graph.libra`, upsampled.
The paper's bias terms are left out.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.feature_maps.blocks import BlockInputs
from xai_widgets.models.feature_maps.coverage import whole
from xai_widgets.models.feature_maps.layers import laid_on_image
from xai_widgets.models.feature_maps.layouts import Grid
from xai_widgets.models.graph.libra import balanced
from xai_widgets.models.graph.ops import WithoutRecomputation
from xai_widgets.models.routes import scores_of
from xai_widgets.settings import Settings


class LibraGrad(Algorithm):
    name = "libra_grad"
    title = "LibraGrad"
    references = (
        "Mehri et al. (2025), LibraGrad: Balancing Gradient Flow for Universally Better Vision Transformer "
        "Attributions, CVPR",
    )
    kind = RELEVANCE

    def maps(self, batch: Batch) -> Maps:
        classifier, size = batch.classifier, batch.inputs.shape[2:]
        classifier.require_gradients()
        blocks = classifier.blocks()
        if not blocks.layouts:
            raise Unavailable(
                "the model has no residual block with attention, a layer norm or a gate for its rules to act on. It "
                "needs a transformer, or a model like ConvNeXt"
            )
        if not any(blocks.layouts):
            misplaced = "the tokens of the model's blocks do not lie on a grid over the image"
            raise Unavailable(misplaced if classifier.layer(None) else classifier.why_no_layer)
        classifier.checkpoint()
        with WithoutRecomputation(), BlockInputs() as seen:
            logits = classifier.plain.logits(batch.inputs.detach().requires_grad_())
        if len(seen.edges) != len(blocks.layouts):
            raise Unavailable("the model runs other blocks on some inputs than on others")
        total = scores_of(logits, batch.targets).sum()
        with balanced(total):
            # The rules read what their nodes saved, after the nodes have run.
            gradients = torch.autograd.grad(total, seen.edges, retain_graph=True, allow_unused=True)
        sums: dict[Grid, Tensor] = {}
        for layout, value, gradient in zip(blocks.layouts, seen.values, gradients, strict=True):
            if layout and gradient is not None:
                cells = layout.as_nchw(value * gradient).sum(1, keepdim=True)
                sums[layout.upright_grid] = sums.get(layout.upright_grid, 0) + cells
        # A cell's value is what its whole area adds to the logit, so a larger cell spreads it thinner.
        finest, box = max(map(math.prod, sums), default=1), blocks.box or whole(size)
        parts = (laid_on_image(cells * (math.prod(grid) / finest), box, size) for grid, cells in sums.items())
        return Maps.same(sum(parts, torch.zeros_like(batch.inputs[:, :1])))

    def passes(self, settings: Settings) -> int:
        return 2  # a forward and a backward pass that it shares with no other method

    def notes(self, classifier: Classifier) -> list[str]:
        layouts = classifier.known_blocks.layouts if classifier.known_blocks else ()
        if all(layouts) or not any(layouts):
            return []
        return [
            f"LibraGrad leaves out {layouts.count(None)} of the model's {len(layouts)} blocks, whose tokens do not "
            "lie on a grid over the image."
        ]
