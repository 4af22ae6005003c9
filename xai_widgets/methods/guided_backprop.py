"""Guided Backprop. Springenberg et al., "Striving for Simplicity" (2015).

The gradient, (C, H, W), where each ReLU passes only positive gradient, and only where it was active.
"""

from __future__ import annotations

from xai_widgets.methods.base import Algorithm, Batch, Maps
from xai_widgets.models.classifier import Classifier


class GuidedBackprop(Algorithm):
    name = "guided_backprop"
    title = "Guided Backprop"
    references: tuple[str, ...] = (
        "Springenberg et al. (2015), Striving for Simplicity: The All Convolutional Net, ICLR Workshop",
    )

    def maps(self, batch: Batch) -> Maps:
        batch.classifier.require_guided_rule()
        return Maps.same(batch.trace.guided_gradient)

    def notes(self, classifier: Classifier) -> list[str]:
        if not classifier.other_activations:
            return []
        return [
            "Guided Backprop is defined for ReLU, and was generalised to "
            f"{' and '.join(classifier.other_activations)}: "
            "each passes the positive part of the gradient times the positive part of its slope."
        ]
