"""Runs a user's method, and checks what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.axes import spatial_axes
from xai_widgets.errors import InputError, Unavailable, describe, is_out_of_memory
from xai_widgets.methods.base import Batch, Maps, upsampled
from xai_widgets.methods.own.captum_adapter import CaptumCall, activation_notes
from xai_widgets.methods.own.diagnostics import MethodDiagnostics
from xai_widgets.methods.own.grad_cam_adapter import GradCamCall
from xai_widgets.methods.own.method import Method, Own
from xai_widgets.methods.own.shapes import returned_maps
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.feature_maps.layers import Layer
from xai_widgets.models.guest import GuestModel
from xai_widgets.modes import users_default_device
from xai_widgets.random_state import borrowed_random_state, can_seed_globally
from xai_widgets.settings import Settings


class OwnFunction(Own):
    """A `Method`, with what has been learnt about its function on one model."""

    def __init__(self, method: Method, module_name: Callable[[Any], str]) -> None:
        super().__init__(method)
        if isinstance(call := method.fn, CaptumCall):
            self.includes_input, self.depends_on = call.multiplies_by_inputs, call.depends_on
            if method.name == call.name:
                self.title = call.attribution.__name__
        elif _names_layer(call):
            self.depends_on = ("layer",)
        if isinstance(call, GradCamCall) and method.name == call.name:
            self.title = call.title
        self._diagnostics = MethodDiagnostics()
        self._module_name = module_name
        self._guest: tuple[Classifier, GuestModel] | None = None
        self._limits: dict[Classifier, list[str]] = {}
        self._examined = False
        self._random = False
        self._batches = True

    def maps(self, batch: Batch) -> Maps:
        if self._guest is None or self._guest[0] is not batch.classifier:
            self._guest = batch.classifier, GuestModel(batch.classifier)
        model, fn = self._guest[1], self.method.fn
        try:
            if isinstance(fn, CaptumCall):
                both = fn.maps(model, batch, self.kind, self._module_name)
                if (unfixed := batch.classifier.unfixed()) not in self._limits:
                    if not (fn.is_deterministic or (fn.family and can_seed_globally())):
                        again = fn.maps(
                            model, replace(batch.rows(slice(1)), scoring=False), self.kind, self._module_name
                        )
                        self.repeatable = _close(again.attribution, both.attribution[:1])
                    self._limits[unfixed] = activation_notes(fn.family, batch.classifier, batch.inputs[:1])
                return Maps(*(upsampled(returned_maps(maps, batch.inputs), batch.inputs) for maps in both))
            maps = self._run(model, batch)
            if batch.scoring:
                self._diagnostics.see(maps)
            return Maps.same(upsampled(maps, batch.inputs))
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error) and batch.classifier.batch > 1:
                raise
            if isinstance(error, InputError) and isinstance(fn, CaptumCall):
                raise
            raise Unavailable(describe(error)) from error

    def _run(self, model: GuestModel, batch: Batch) -> Tensor:
        if not self._examined:
            first = self._examine(model, batch.rows(slice(1)))
            if len(batch.inputs) == 1:
                return first
        if self._batches:
            return self._call(model, batch)
        return torch.cat([self._call(model, batch.rows(slice(i, i + 1))) for i in range(len(batch.inputs))])

    def _call(self, model: GuestModel, batch: Batch) -> Tensor:
        fn = self.method.fn
        more: dict[str, Any] = {"layer": _layer_module(model, batch.layer)} if self.uses_layer else {}
        if isinstance(fn, GradCamCall) and batch.layer:
            more["layout"] = batch.layer.only_branch.layout
        device = batch.inputs.device
        with borrowed_random_state(device=device) if self._random else nullcontext(), users_default_device(device):
            return returned_maps(fn(model, batch.inputs.clone(), batch.targets.clone(), **more), batch.inputs)

    def _examine(self, model: GuestModel, one: Batch) -> Tensor:
        """Learns whether the function is random, and whether an image's map depends on the rest of its batch."""
        with borrowed_random_state(device=one.inputs.device) as was_drawn_from, self._diagnostics.watching(model):
            first = self._call(model, one)
            self._random = was_drawn_from(surely=True)
        self._batches = self._try_another_input(model, one, first)
        self.repeatable = self._batches or _close(self._call(model, one), first)
        self._examined = True
        return first

    def _try_another_input(self, model: GuestModel, one: Batch, first: Tensor) -> bool:
        """Notes whether its map differs. Returns whether the two get the same maps in one batch as alone."""
        pair = one.rows(torch.zeros(2, dtype=torch.long).to(one.inputs.device))
        other = replace(one, inputs=one.inputs.flip(spatial_axes(one.inputs)) * 0.5 + 0.25)
        try:
            second = self._call(model, other)
            self._diagnostics.see(second)
            self._diagnostics.ignores_input = bool(first.any()) and torch.equal(second, first)
            self._diagnostics.try_larger_gradients(model, first, lambda: self._call(model, one))
            if self._random or one.classifier.batch == 1:
                return False
            both = self._call(model, replace(pair, inputs=torch.cat([one.inputs, other.inputs])))
            return _close(both[:1], first) and _close(both[1:], second)
        except (Exception, SystemExit):  # any failure means no
            return False

    def passes(self, settings: Settings) -> int:
        return 10  # unknown; enough to keep it apart from the quick methods

    def notes(self, classifier: Classifier) -> list[str]:
        notes = self._diagnostics.notes(self.title) if self._examined else []
        notes += self._limits.get(classifier.unfixed(), [])
        if self.method._kind_assumed:
            notes.append(
                f"{self.title} was given no kind, and is scored as a gradient map. Pass kind to Method to settle it."
            )
        if self._random:
            notes.append(f"{self.title} is random, so it runs one image a call under a fixed seed.")
        return notes

    def comparison_notes(self) -> list[str]:
        return self._diagnostics.comparison_notes(self.title)


def _close(got: Tensor, wanted: Tensor) -> bool:
    return got.shape == wanted.shape and not bool((got - wanted).norm() > 1e-3 * wanted.norm())


def _names_layer(fn: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(getattr(fn, "forward", fn)).parameters.values())
    except (TypeError, ValueError):  # a compiled function has no signature
        return False
    later = [one for place, one in enumerate(parameters) if place > 2 or one.kind is one.KEYWORD_ONLY]
    return any(one.name == "layer" and one.default is one.empty for one in later)


def _layer_module(model: GuestModel, layer: Layer | None) -> nn.Module:
    if layer is None:
        raise Unavailable("it takes a layer, and the model has no spatial feature map that reaches its output")
    if (site := layer.only_branch.site).place != "output" or site.call:
        raise Unavailable(f"it takes a module, and Grad-CAM's layer ({layer.name}) is not one. Name one with layer=")
    return model.get_submodule(site.owner)
