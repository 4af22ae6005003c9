"""Runs a user's method, and checks what it returns."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_widgets.errors import InputError, Unavailable, describe, is_out_of_memory
from xai_widgets.methods.base import Algorithm, Batch, Maps
from xai_widgets.methods.captum_adapter import CaptumCall
from xai_widgets.methods.method import Method
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.guest import GuestModel
from xai_widgets.random_state import RandomState, borrowed_random_state


class Custom(Algorithm):
    """A `Method`, with what has been learnt about its function on one model."""

    def __init__(self, method: Method, module_name: Callable[[Any], str]) -> None:
        self.method = method
        self.name = self.title = method.name
        self.kind = method.kind
        if isinstance(call := method.fn, CaptumCall):
            self.includes_input, self.depends_on = call.multiplies_by_inputs, call.depends_on
            if method.name == call.name:
                self.title = call.attribution.__name__
        self._module_name = module_name
        self._guest: tuple[Classifier, GuestModel] | None = None
        self._examined = False
        self._random = False
        self._batches = True

    def maps(self, batch: Batch) -> Maps:
        if self._guest is None or self._guest[0] is not batch.classifier:
            self._guest = batch.classifier, GuestModel(batch.classifier)
        model, fn = self._guest[1], self.method.fn
        try:
            if isinstance(fn, CaptumCall):
                shown, scored = fn.maps(model, batch, self.kind, self._module_name)
                return Maps(_checked(shown, batch.inputs), _checked(scored, batch.inputs))
            return Maps.same(self._run(model, batch))
        except Exception as error:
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
        with borrowed_random_state(device=batch.inputs.device) if self._random else nullcontext():
            return _checked(self.method.fn(model, batch.inputs.clone(), batch.targets.clone()), batch.inputs)

    def _examine(self, model: GuestModel, one: Batch) -> Tensor:
        """Learns whether the function is random, and whether an image's map depends on the rest of its batch."""
        found = RandomState(one.inputs.device)
        # Beside a running cell, the draws may be the user's own, which must not be undone.
        is_alone = threading.current_thread() is threading.main_thread()
        try:
            first = self._call(model, one)
            self._random = found.was_drawn_from() and (is_alone or not torch.equal(self._call(model, one), first))
        finally:
            if is_alone or self._random:
                found.restore()
        if self._random:
            first = self._call(model, one)
        self._batches = not self._random and one.classifier.batch > 1 and self._batch_agrees(model, one, first)
        self.repeatable = self._batches or _close(self._call(model, one), first)
        self._examined = True
        return first

    def _batch_agrees(self, model: GuestModel, one: Batch, first: Tensor) -> bool:
        pair = one.rows(torch.zeros(2, dtype=torch.long).to(one.inputs.device))
        other = replace(one, inputs=one.inputs.flip(2, 3) * 0.5 + 0.25)
        try:
            both = self._call(model, replace(pair, inputs=torch.cat([one.inputs, other.inputs])))
            return _close(both[:1], first) and _close(both[1:], self._call(model, other))
        except Exception:  # any failure means no
            return False

    def passes(self, ig_steps: int) -> int:
        return 10  # unknown; enough to keep it apart from the quick methods

    def notes(self, classifier: Classifier) -> list[str]:
        notes = []
        if self.method._kind_assumed:
            notes.append(
                f"{self.title} was given no kind, and is scored as a gradient map. Pass kind to Method to settle it."
            )
        if self._random:
            notes.append(f"{self.title} is random, so it runs one image a call under a fixed seed.")
        return notes


def _close(got: Tensor, wanted: Tensor) -> bool:
    return got.shape == wanted.shape and not bool((got - wanted).norm() > 1e-3 * wanted.norm())


def _checked(maps: Any, inputs: Tensor) -> Tensor:
    if isinstance(maps, np.ndarray):
        maps = torch.from_numpy(maps.copy())
    count, channels, height, width = inputs.shape
    if not isinstance(maps, Tensor) or maps.shape not in (inputs.shape, (count, 1, height, width)):
        got = f"shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
        raise Unavailable(
            f"it returned {got}, where a tensor of shape ({count}, {channels} or 1, {height}, {width}) was expected"
        )
    return maps.detach().to(inputs, copy=True)
