"""Input × Gradient: Φ = x ⊙ ∇f(x), (C, H, W). Shrikumar et al., "Not Just a Black Box" (2016)."""

from __future__ import annotations

from xai_widgets.methods.base import RELEVANCE, Algorithm, Batch, Maps


class InputTimesGradient(Algorithm):
    name = "input_x_gradient"
    title = "Input × Gradient"
    references = (
        "Shrikumar et al. (2016), Not Just a Black Box: Learning Important Features Through Propagating Activation "
        "Differences, arXiv:1605.01713",
    )
    kind = RELEVANCE

    def maps(self, batch: Batch) -> Maps:
        batch.classifier.require_gradients()
        return Maps.same(batch.inputs * batch.trace.gradient)
