"""The one interface through which methods and the engine run a model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from xai_widgets.errors import InputError, Unavailable, describe, suggest
from xai_widgets.models.devices import default_batch, exact_autograd
from xai_widgets.models.layers import Layer, find_layers, tap
from xai_widgets.models.outputs import find_head
from xai_widgets.models.rectifiers import RELU, guided, rectifiers
from xai_widgets.models.routes import Route, gradient_of, scores_of
from xai_widgets.models.speedups import fastest_route

if TYPE_CHECKING:
    from xai_widgets.models.network import Network

_WORKING_COPIES = 12  # input-sized tensors that the metrics hold for each image of a batch
_SHRUNK = "Memory ran out, so the batch was made smaller. The numbers are the same."
NOT_DIFFERENTIABLE = (
    "the model's output cannot be differentiated with respect to its input. Remove no_grad(), detach() or "
    "quantisation from its forward, or use a method that needs no gradient, such as Captum's Occlusion"
)


class Classifier:
    """A model examined on inputs of one shape.

    Call its methods inside `exact_autograd`, with at most `batch` images.
    """

    def __init__(self, network: Network, x: Tensor) -> None:
        self.module, self.device = network.module, network.device
        self.checkpoint: Callable[[], None] = lambda: None  # called before each pass; raises to cancel
        self.largest_call = network.batch_size or math.inf  # a firm limit, where `batch` may be only our choice
        with exact_autograd(self.device):
            self._x = x[None].to(self.device)
            try:
                self._examine(network)
            except InputError:
                raise
            except Exception as error:
                raise InputError(_failure_message(error, x, network.channels)) from error

    def _examine(self, network: Network) -> None:
        random_state = torch.get_rng_state()
        self.head, self._hides_relu, self.notes = find_head(
            self.module, self._x, multi_label=network.metadata.multi_label
        )
        self.plain = Route(self.module, self.head)
        leaf = self._x.clone().requires_grad_()
        logits, saved_bytes = self._measured_pass(leaf)
        self.classes = logits.shape[1]
        self.activations = {kind for _, kind in rectifiers(logits)}
        self.differentiable = logits.requires_grad and self._backward_works(logits, leaf)
        self.batch = network.batch_size or default_batch(self.device, saved_bytes + _WORKING_COPIES * self._x.nbytes)
        with torch.no_grad():
            if self.batch > 1 and self._batches_work(logits):
                return
            if not _agree(self.plain.logits(self._x), logits):
                torch.set_rng_state(random_state)
                raise InputError(
                    "The model gives different outputs for the same input, even in eval mode. Make it deterministic: "
                    "a common cause is F.dropout without training=self.training, or tracing in train mode."
                )
        if self.batch > 1:
            self.batch = self.largest_call = 1
            self.notes.append("The model fails or gives other logits on a batch, so it runs one image at a time.")

    def _measured_pass(self, leaf: Tensor) -> tuple[Tensor, int]:
        """The logits, and the bytes that autograd keeps for one image."""
        saved: dict[int, Tensor] = {}

        def pack(tensor: Tensor) -> Tensor:
            if tensor.requires_grad or not tensor.is_floating_point():  # the weights are frozen
                saved[id(tensor)] = tensor
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            logits = self.plain.logits(leaf)
        size = sum(tensor.numel() * tensor.element_size() for tensor in saved.values())
        saved.clear()
        return logits, size

    def _backward_works(self, logits: Tensor, leaf: Tensor) -> bool:
        try:
            return torch.autograd.grad(logits[0, 0], leaf, allow_unused=True)[0] is not None
        except (RuntimeError, NotImplementedError) as error:
            if "not implemented" in str(error) or "modified by an inplace" in str(error):
                self.notes.append(f"The model's backward pass fails ({describe(error)[:200]}).")
                return False
            raise

    def _batches_work(self, logits: Tensor) -> bool:
        other = self._x.flip(2, 3) * 0.5 + 0.25
        try:
            return _agree(self.plain.logits(torch.cat([self._x, other])), torch.cat([logits, self.plain.logits(other)]))
        except Exception:  # any failure means no
            return False

    @functools.cached_property
    def route(self) -> Route:
        """The fastest verified way to get logits and plain gradients."""
        return fastest_route(self.plain, self._x, min(self.batch, 2)) if self.differentiable else self.plain

    def shrink(self) -> None:
        """Halves the batch after memory ran out."""
        self.batch //= 2
        if _SHRUNK not in self.notes:
            self.notes.append(_SHRUNK)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def logits(self, inputs: Tensor) -> Tensor:
        route = self.route
        self.checkpoint()
        with torch.no_grad():
            return route.logits(inputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        if self.head.probabilities == "as they are":
            return logits
        return logits.sigmoid() if self.head.probabilities == "sigmoid" else logits.softmax(-1)

    def gradients(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """f and ∇f at each input."""
        self.require_gradients()
        self.checkpoint()
        return self.route.gradients(inputs, targets)

    def path_gradients(self, starts: Tensor, ends: Tensor, targets: Tensor, alphas: Tensor, weights: Tensor) -> Tensor:
        """Σₖ weightsₖ ∇f(start + alphasₖ (end − start)), for each pair."""
        self.require_gradients()
        return self.route.path_gradients(starts, ends, targets, alphas, weights, self.batch, self.checkpoint)

    def require_gradients(self) -> None:
        if not self.differentiable:
            raise Unavailable(NOT_DIFFERENTIABLE)

    def require_guided_rule(self) -> None:
        self.require_gradients()
        if self._hides_relu:
            raise Unavailable("an in-place activation inside TorchScript cannot be reached. Pass the Python model")
        if not self.activations:
            raise Unavailable("the model has no ReLU or similar activation for the guided rule to act on")

    @property
    def other_activations(self) -> list[str]:
        return sorted(self.activations - {RELU})

    @functools.cached_property
    def _layers(self) -> tuple[dict[str, Layer], str | None]:
        with exact_autograd(self.device):
            return find_layers(self.module, self.plain.logits, self._x)

    @property
    def layers(self) -> dict[str, Layer]:
        return self._layers[0]

    def layer(self, name: str | None) -> Layer | None:
        """The named feature map, or by default the last one; None if the model has none."""
        layers, default = self._layers
        if name is None:
            return None if default is None else layers[default]
        if name not in layers:
            options = suggest(name, reversed(layers)) if layers else "This model has none that can be named."
            raise InputError(f"The layer {name!r} gives no spatial feature map that reaches the output. {options}")
        return layers[name]


class Trace:
    """One forward pass of the untouched model, from which several methods take their backward passes."""

    def __init__(self, classifier: Classifier, inputs: Tensor, targets: Tensor, layer: Layer | None) -> None:
        classifier.checkpoint()
        self._layer = layer
        self._inputs = inputs.detach().requires_grad_()
        with tap(classifier.module, layer) if layer else nullcontext() as read:
            logits = classifier.plain.logits(self._inputs)
        self._features = read() if read else None
        self._total = scores_of(logits, targets).sum()

    @functools.cached_property
    def gradient(self) -> Tensor:
        return gradient_of(self._total, self._inputs, keep=True)

    @functools.cached_property
    def guided_gradient(self) -> Tensor:
        with guided(self._total):
            return gradient_of(self._total, self._inputs, keep=True)

    @functools.cached_property
    def features(self) -> tuple[Tensor, Tensor]:
        """The layer's activations and their gradients, each (N, C, h, w)."""
        if self._layer is None or self._features is None:
            raise Unavailable("the model has no spatial feature map that reaches its output")
        value, edge = self._features
        (gradient,) = torch.autograd.grad(self._total, [edge], retain_graph=True)
        return self._layer.layout.as_nchw(value), self._layer.layout.as_nchw(gradient)


def _agree(got: Tensor, wanted: Tensor) -> bool:
    if got.shape != wanted.shape:
        return False
    got, wanted = got.detach().cpu(), wanted.detach().cpu()
    return float((got - wanted).abs().max()) <= 1e-4 * float(wanted.abs().max()) + 1e-7


def _failure_message(error: Exception, x: Tensor, channels: int | None) -> str:
    message = f"The model failed on an input of shape {(1, *x.shape)}: {describe(error)}"
    if channels is not None and channels != len(x):
        return (
            f"The input has {len(x)} channels, but the model takes {channels}. "
            f"Pass a picture, or a ({channels}, H, W) tensor. {message}"
        )
    return f"{message}. Check that model(x) runs on such a batch, or pass preprocess to give it the size that it takes."
