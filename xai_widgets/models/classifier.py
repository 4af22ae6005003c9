"""The one interface through which methods and the engine run a model."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from xai_widgets.errors import InputError, Unavailable, is_out_of_memory, suggest, too_large
from xai_widgets.models.anatomy import Anatomy
from xai_widgets.models.feature_maps.blocks import Blocks
from xai_widgets.models.feature_maps.layers import NO_FEATURE_MAP, Layer
from xai_widgets.models.graph.continuity import Continuity
from xai_widgets.models.graph.rectifiers import RELU, guided
from xai_widgets.models.head.meaning import VALUE, probabilities_of
from xai_widgets.models.head.task import Task
from xai_widgets.models.routes import Route, gradient_of, scores_of
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic

_ONE_AT_A_TIME = "The model fails or gives other logits on a batch, so it runs one image at a time."
_SHRUNK = "Memory ran out, so the batch was made smaller. The numbers are the same."
NOT_DIFFERENTIABLE = (
    "the model's output cannot be differentiated with respect to its input. Remove no_grad(), detach() or "
    "quantisation from its forward, or use a method that needs no gradient, such as 'occlusion' or 'rise'"
)


class Classifier:
    """Runs a model on the images for which its examination came out the same.

    Call its methods inside `exact_autograd`, with at most `batch` images.
    """

    def __init__(self, anatomy: Anatomy, route: Route, batch: int, limit: int | None, *, batches_work: bool) -> None:
        self._anatomy = anatomy
        self.plain = anatomy.plain
        self.route = route  # the fastest verified way to get logits and plain gradients
        self.module, self.head, self.device = self.plain.module, self.plain.head, anatomy.x.device
        self.classes, self.differentiable = anatomy.classes, anatomy.differentiable
        self.backward_failure = anatomy.backward_failure
        self.bytes_per_image = anatomy.bytes_per_image
        self.checkpoint: Callable[[], None] = lambda: None  # called before each pass; raises to cancel
        self.batch = batch if batches_work else 1
        self.largest_call = (limit or math.inf) if batches_work else 1  # firm, where `batch` may be only our choice
        self.notes = [*anatomy.notes] if batches_work else [*anatomy.notes, _ONE_AT_A_TIME]

    def unfixed(self) -> Classifier:
        """The classifier of the whole image, which is the same for all regions and boxes."""
        return self

    def shrink(self) -> None:
        """Halves the batch after memory ran out."""
        self.batch //= 2
        if _SHRUNK not in self.notes:
            self.notes.append(_SHRUNK)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def logits(self, inputs: Tensor, arithmetic: Arithmetic = FULL) -> Tensor:
        self.checkpoint()
        with torch.no_grad(), arithmetic.forward():
            return self.route.logits(inputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        """The classes' probabilities. Unless the model `gives_probabilities`, these are its values as they stand."""
        return probabilities_of(logits, self.head.probabilities)

    @property
    def gives_probabilities(self) -> bool:
        return self.head.probabilities != VALUE

    def gradients(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """f and ∇f at each input."""
        self.require_gradients()
        self.checkpoint()
        return self.route.gradients(inputs, targets)

    def path_gradients(
        self,
        starts: Tensor,
        ends: Tensor,
        targets: Tensor,
        alphas: Tensor,
        weights: Tensor,
        arithmetic: Arithmetic = FULL,
    ) -> Tensor:
        """Σₖ weightsₖ ∇f(start + alphasₖ (end − start)), for each pair."""
        self.require_gradients()
        path = (alphas, weights, self.batch, self.checkpoint)
        sums = self.route.path_gradients(starts, ends, targets, *path, arithmetic)
        if arithmetic is not FULL and bool((overflowed := ~sums.isfinite().flatten(1).all(1)).any()):
            sums[overflowed] = self.route.path_gradients(
                starts[overflowed], ends[overflowed], targets[overflowed], *path
            )
        return sums

    def require_gradients(self) -> None:
        if not self.differentiable:
            raise Unavailable(NOT_DIFFERENTIABLE)

    def continuity(self, x: Tensor) -> Continuity:
        """Whether the gradient accounts for all changes of the logits around x, which is (C, H, W)."""
        self.checkpoint()
        try:
            return self._anatomy.continuity(x)
        except Exception as error:
            if is_out_of_memory(error):
                return Continuity()
            raise

    def require_one_readout(self) -> None:
        """For a method that follows the attention back from the one token that the head reads."""
        if self.head.task:
            raise Unavailable("it follows a class token, and this model gives an output for each of many tokens")

    def require_guided_rule(self) -> None:
        self.require_gradients()
        if self._anatomy.hides_relu:
            if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
                raise Unavailable("an in-place activation inside TorchScript cannot be reached. Pass the Python model")
            raise Unavailable("an in-place activation inside compiled code cannot be reached. Turn its inplace off")
        if not self._anatomy.activations:
            raise Unavailable("the model has no ReLU or similar activation for the guided rule to act on")

    @property
    def other_activations(self) -> list[str]:
        return sorted(self._anatomy.activations - {RELU})

    @property
    def layers(self) -> list[str]:
        """The names that `layer` takes."""
        self.layer(None)
        return self._anatomy.layer_names

    @property
    def why_no_layer(self) -> str:
        """Why `layer` found no feature map."""
        return self._anatomy.why_no_layer

    def check_layer(self, name: str) -> None:
        """Refuses a name that is no layer. Once the default layer is known, this does not run the model."""
        if name not in self.layers:
            raise self._no_such_layer(name)

    def layer(self, name: str | None) -> Layer | None:
        """The named feature map, or by default the last one; None if the model has none."""
        try:
            layer = self._anatomy.layer(name, self.batch)
        except Exception as error:
            if is_out_of_memory(error):
                raise too_large(self._anatomy.x.shape[1:], self.device.type, error) from error
            raise
        if layer is None and name is not None:
            raise self._no_such_layer(name)
        return layer

    def stage_ends(self) -> list[str]:
        """The names of up to three layers before the default one: the last stages' ends, or evenly spaced blocks."""
        return self._anatomy.stage_ends(self.batch)

    def blocks(self) -> Blocks:
        """The residual blocks of a transformer, or of a model like one."""
        return self._anatomy.blocks(self.batch)

    @property
    def known_blocks(self) -> Blocks | None:
        """The same without running the model, once `blocks` was called."""
        return self._anatomy.known_blocks

    def _no_such_layer(self, name: str) -> InputError:
        if reason := self._anatomy.refusals.get(name):
            return InputError(f"The layer {name!r} cannot be used: {reason}.")
        others = [other for other in reversed(self.layers) if other != name]
        options = suggest(name, others) if others else "This model has none that can be named."
        if not others and self.why_no_layer != NO_FEATURE_MAP:
            return InputError(f"The layer {name!r} cannot be used: {self.why_no_layer}.")
        return InputError(f"The layer {name!r} gives no spatial feature map that reaches the output. {options}")


class FixedClassifier(Classifier):
    """A segmenter or a detector as a classifier of one region or box. Images with another cannot share its batches.

    All but its scores belong to the classifier that it is made from, so that they shrink and are cancelled together.
    """

    def __init__(self, whole: Classifier, task: Task) -> None:
        plain, route = copy.copy(whole.plain), copy.copy(whole.route)
        plain.head = route.head = replace(whole.head, task=task)
        vars(self).update(_whole=whole, head=plain.head, plain=plain, route=route)

    def unfixed(self) -> Classifier:
        return self._whole

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_whole"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._whole, name, value)


class Trace:
    """One forward pass of the untouched model, from which several methods take their backward passes."""

    def __init__(self, classifier: Classifier, inputs: Tensor, targets: Tensor, layers: Iterable[Layer]) -> None:
        classifier.checkpoint()
        self._classifier = classifier
        self._inputs = inputs.detach().requires_grad_()
        with ExitStack() as stack:
            readers = {layer: stack.enter_context(layer.tapped(classifier.module)) for layer in dict.fromkeys(layers)}
            logits = classifier.plain.logits(self._inputs)
        self._tapped = {layer: read() for layer, read in readers.items()}
        scores = scores_of(logits, targets)
        self.scores, self._total = scores.detach(), scores.sum()

    @functools.cached_property
    def gradient(self) -> Tensor:
        return gradient_of(self._total, self._inputs, keep=True)

    @functools.cached_property
    def guided_gradient(self) -> Tensor:
        with guided(self._total):
            return gradient_of(self._total, self._inputs, keep=True)

    def features(self, layer: Layer | None) -> list[tuple[Tensor, Tensor]]:
        """For each of the layer's branches, its activations and their gradients, each (N, C, h, w)."""
        if layer is None:
            self._classifier.require_gradients()
            raise Unavailable(self._classifier.why_no_layer)
        parts = zip(layer.branches, self._tapped[layer], self._slopes[layer], strict=True)
        return [(branch.layout.as_nchw(value), branch.layout.as_nchw(slope)) for branch, (value, _), slope in parts]

    @functools.cached_property
    def _slopes(self) -> dict[Layer, list[Tensor]]:
        """The gradients at all the layers, from one backward pass."""
        values, edges = zip(*(branch for branches in self._tapped.values() for branch in branches), strict=True)
        found = torch.autograd.grad(self._total, edges, retain_graph=True, allow_unused=True)
        # A detector that finds no box may leave a level unread.
        slopes = (torch.zeros_like(value) if one is None else one for value, one in zip(values, found, strict=True))
        return {layer: [next(slopes) for _ in layer.branches] for layer in self._tapped}
