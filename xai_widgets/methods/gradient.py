"""The plain gradient, signed: Φ = ∇f(x). Simonyan et al., "Deep Inside Convolutional Networks" (2014)."""

from __future__ import annotations

from xai_widgets.methods.base import Algorithm, Batch, Maps


class Gradient(Algorithm):
    name = "gradient"
    title = "Gradient"
    references = (
        "Simonyan et al. (2014), Deep Inside Convolutional Networks: Visualising Image Classification Models and "
        "Saliency Maps, ICLR Workshop",
    )

    def maps(self, batch: Batch) -> Maps:
        batch.classifier.require_gradients()
        return Maps.same(batch.trace.gradient)
