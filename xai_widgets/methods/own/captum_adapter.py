"""Calls a Captum attribution class so that its maps mean what ours do, and finds what it would get wrong."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.axes import LETTERS, LINEAR_MODES, resized
from xai_widgets.errors import Caution, InputError, Unavailable, suggest
from xai_widgets.methods.base import GRADIENT, RELEVANCE, Batch, Maps
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.graph.rectifiers import rectifiers
from xai_widgets.models.guest import GuestModel
from xai_widgets.random_state import borrowed_random_state

_KINDS = {
    **dict.fromkeys(("Saliency", "GuidedBackprop", "Deconvolution", "GuidedGradCam"), GRADIENT),
    **dict.fromkeys(("IntegratedGradients", "DeepLift", "DeepLiftShap", "GradientShap"), GRADIENT),
    **dict.fromkeys(("InputXGradient", "Occlusion", "FeatureAblation", "LayerGradCam", "LRP"), RELEVANCE),
    **dict.fromkeys(("ShapleyValueSampling", "ShapleyValues", "KernelShap", "Lime"), RELEVANCE),
}
_RANDOM = ("GradientShap", "ShapleyValueSampling", "KernelShap", "Lime")
_GUIDED = ("GuidedBackprop", "Deconvolution", "GuidedGradCam")
_OURS_TOO = ("integrated_gradients", "guided_backprop", "guided_grad_cam")
_FROM_SETTINGS = {"n_steps": "ig_steps", "baselines": "baseline"}
_SET_BY_US = ("inputs", "target", "return_convergence_delta")
_DEEP_LIFT = (nn.ReLU, nn.ELU, nn.LeakyReLU, nn.Softplus)
# The modules that each method's rule hooks on to. It takes the plain gradient through any other activation.
_REACHES = {
    **dict.fromkeys(("GuidedBackprop", "Deconvolution", "GuidedGradCam"), (nn.ReLU,)),
    **dict.fromkeys(("DeepLift", "DeepLiftShap"), _DEEP_LIFT),
}


def _parameters(function: Any, skip: int) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[skip:])


@dataclass(frozen=True, eq=False)
class CaptumCall:
    """A Captum class with the user's arguments, split between its constructor and its `attribute`."""

    attribution: Any
    constructor: dict[str, Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, attribution: Any, given: dict[str, Any]) -> CaptumCall:
        if not issubclass(type(attribution), type) or not hasattr(attribution, "attribute"):
            raise InputError(f"from_captum got {attribution!r}. Pass the class itself, such as captum.attr.Occlusion.")
        if attribution.__name__ == "NoiseTunnel":
            raise InputError("NoiseTunnel wraps another method. List that method, and 'smooth_<its name>' after it.")
        builds, takes = _parameters(attribution.__init__, 2), _parameters(attribution.attribute, 1)
        named = {k: p for k, p in (builds | takes).items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        for key in given:
            if key in _SET_BY_US:
                raise InputError(f"{key} is set for each call, so it cannot be given to from_captum. Leave it out.")
            if key not in named and not any(p.kind is p.VAR_KEYWORD for p in takes.values()):
                raise InputError(f"{attribution.__name__} takes no argument {key!r}. {suggest(key, named)}")
        needed = [k for k, p in named.items() if p.default is p.empty and k not in (*given, *_SET_BY_US, "baselines")]
        if needed:
            raise InputError(f"{attribution.__name__} needs {' and '.join(needed)}. Pass that to from_captum.")
        constructor = {key: value for key, value in given.items() if key in builds}
        return cls(attribution, constructor, {key: value for key, value in given.items() if key not in builds})

    @property
    def family(self) -> str | None:
        """The class's name, if it is Captum's own. A subclass may compute anything."""
        known = self.attribution.__module__.startswith("captum.") and self.attribution.__name__ in _KINDS
        return self.attribution.__name__ if known else None

    @property
    def kind(self) -> str | None:
        return _KINDS.get(self.family or "")

    @property
    def name(self) -> str:
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", self.attribution.__name__).lower()
        return f"captum_{name}" if name in _OURS_TOO else name

    @property
    def is_deterministic(self) -> bool:
        return self.family is not None and self.family not in _RANDOM

    @property
    def multiplies_by_inputs(self) -> bool:
        can = "multiply_by_inputs" in _parameters(self.attribution.__init__, 2)
        return can and bool(self.constructor.get("multiply_by_inputs", True))

    @property
    def depends_on(self) -> tuple[str, ...]:
        """The settings that fill in arguments which the user left out."""
        open_arguments = _parameters(self.attribution.attribute, 1).keys() - self.arguments.keys()
        return tuple(setting for key, setting in _FROM_SETTINGS.items() if key in open_arguments)

    def __call__(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.attribution(model, **self.constructor).attribute(inputs, target=targets, **self.arguments)

    def maps(self, model: GuestModel, batch: Batch, kind: str, module_name: Callable[[Any], str]) -> Maps:
        if self.family in _GUIDED and not any(isinstance(module, nn.ReLU) for module in model.modules()):
            raise Unavailable(
                "Captum's rule acts on nn.ReLU modules alone, and this model has none. Use 'guided_backprop'"
            )

        if (
            isinstance(layer := self.constructor.get("layer"), str | nn.Module)
            and "attribute_to_layer_input" not in self.arguments
        ):
            require_plain_layout(self.family, batch.classifier, module_name(layer))

        def localised(key: str, value: Any) -> Any:
            if isinstance(value, nn.Module) or (key == "layer" and isinstance(value, str)):
                return model.get_submodule(module_name(value))
            if isinstance(value, list):
                return [localised(key, item) for item in value]
            if isinstance(value, Tensor):
                return value.to(batch.inputs if value.is_floating_point() else batch.inputs.device)
            return value

        constructor = {key: localised(key, value) for key, value in self.constructor.items()}
        given = {key: localised(key, value) for key, value in self.arguments.items()}
        parts = []
        size = self._images_at_once(model, batch, given)
        for first in range(0, len(batch.inputs), size):
            part = batch.rows(slice(first, first + size))
            arguments = self._defaults(part) | given
            shown = scored = self._attribute(model, part, constructor, arguments)
            if part.scoring and kind == GRADIENT and self.multiplies_by_inputs:
                scored = self._attribute(model, part, constructor | {"multiply_by_inputs": False}, arguments)
            parts.append((shown, scored))
        return Maps(torch.cat([shown for shown, _ in parts]), torch.cat([scored for _, scored in parts]))

    def _images_at_once(self, model: GuestModel, batch: Batch, given: dict[str, Any]) -> int:
        if not self.is_deterministic:
            return 1
        if self.family not in ("DeepLift", "DeepLiftShap"):
            return len(batch.inputs)
        # DeepLift's hooks need inputs and baselines in one model call.
        references = len(given["baselines"]) if isinstance(given.get("baselines"), Tensor) else 2
        needed = 2 if self.family == "DeepLift" else 2 * references
        if needed > batch.classifier.largest_call:
            raise Unavailable(
                f"{self.family} needs {needed} images in one model call, which batch_size or the model forbids"
            )
        model.keep_batches_whole()
        return max(1, batch.classifier.batch // 2) if self.family == "DeepLift" else 1

    def _defaults(self, batch: Batch) -> dict[str, Any]:
        limit = batch.classifier.batch
        defaults = {
            "baselines": torch.cat([batch.baselines] * 2) if self.family == "DeepLiftShap" else batch.baselines,
            "n_steps": batch.settings.ig_steps,
            "abs": False,
            "internal_batch_size": limit,
            "perturbations_per_eval": max(1, limit // len(batch.inputs)),
            "relu_attributions": True,
            "interpolate_mode": LINEAR_MODES[batch.inputs.ndim - 2],
        }
        takes = _parameters(self.attribution.attribute, 1)
        return {key: value for key, value in defaults.items() if key in takes}

    def _attribute(
        self, model: GuestModel, batch: Batch, constructor: dict[str, Any], arguments: dict[str, Any]
    ) -> Tensor:
        inputs = batch.inputs.clone().requires_grad_()
        # Seeded for each call, so that the multiplied and the unmultiplied map see the same draws.
        with nullcontext() if self.is_deterministic else borrowed_random_state(device=inputs.device):
            maps = self.attribution(model, **constructor).attribute(inputs, target=batch.targets, **arguments)
        if self.family == "LayerGradCam":
            maps = resized(maps, inputs.shape[2:])
        return maps.detach()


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
    if found is not None and not (layout := found.only_branch.layout).is_plain:
        held = "tokens" if layout.is_tokens else "its channels last" if layout.has_channels_last else "a turned map"
        ours = "grad_cam" if family == "LayerGradCam" else "guided_grad_cam"
        raise Unavailable(
            f"Captum reads a layer as (N, C, {LETTERS[len(layout.grid)]}), and {layer} holds {held}. "
            f"Use {ours!r}, with layer={layer!r}"
        )
