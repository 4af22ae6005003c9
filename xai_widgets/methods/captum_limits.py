"""Finds what a Captum method would get wrong on a model, without a word of its own."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from xai_widgets.errors import Caution, Unavailable
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.layouts import Layout
from xai_widgets.models.rectifiers import rectifiers

_DEEP_LIFT = (nn.ReLU, nn.ELU, nn.LeakyReLU, nn.Softplus)
# The modules that each method's rule hooks on to. It takes the plain gradient through any other activation.
_REACHES = {
    **dict.fromkeys(("GuidedBackprop", "Deconvolution", "GuidedGradCam"), (nn.ReLU,)),
    **dict.fromkeys(("DeepLift", "DeepLiftShap"), _DEEP_LIFT),
}


def activation_notes(family: str | None, classifier: Classifier, x: Tensor) -> list[str]:
    """Which of the activations that run on x, a batch of one, the method's rule misses."""
    if family not in _REACHES:
        return []
    reached: set[Any] = set()
    with ExitStack() as hooks:
        for part in classifier.module.modules():
            if isinstance(part, _REACHES[family]):
                hooks.enter_context(part.register_forward_hook(lambda _, __, output: reached.add(output.grad_fn)))
        found = rectifiers(classifier.plain.logits(x.detach().requires_grad_()))
    if not (missed := Counter(kind for node, kind in found if node not in reached)):
        return []
    modules = " or ".join(f"nn.{kind.__name__}" for kind in _REACHES[family])
    instead = "integrated_gradients" if family.startswith("DeepLift") else "guided_backprop"
    return [
        Caution(
            f"Captum's {family} has no rule for {missed.total()} of the model's {len(found)} activations "
            f"({', '.join(missed)}), as they are not {modules} modules. It takes the plain gradient through them. "
            f"{instead!r} needs no such modules."
        )
    ]


def require_plain_layout(family: str | None, classifier: Classifier, layer: str) -> None:
    if family not in ("LayerGradCam", "GuidedGradCam") or layer not in classifier.layers:
        return
    found = classifier.layer(layer)
    if found is not None and (layout := found.only_branch.layout) != Layout("NCHW", layout.grid):
        held = "tokens" if layout.is_tokens else "its channels last" if layout.order == "NHWC" else "a turned map"
        ours = "grad_cam" if family == "LayerGradCam" else "guided_grad_cam"
        raise Unavailable(
            f"Captum reads a layer as (N, C, H, W), and {layer} holds {held}. Use {ours!r}, with layer={layer!r}"
        )
