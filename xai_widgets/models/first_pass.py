"""The one watched pass that every image gets, from which the model's examination starts."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.errors import is_out_of_memory
from xai_widgets.models.devices import NARROW_TYPES, SKIPPED_NOTE, STILL_NARROW_NOTE, WithoutAutocast
from xai_widgets.models.graph.hooks import MUTED_NOTE, WithoutTensorHooks
from xai_widgets.models.graph.ops import OutOfPlace, Watch, hides_activation
from xai_widgets.models.head import zero_shot
from xai_widgets.models.head.hints import Hints
from xai_widgets.models.head.outputs import Steps, find_head
from xai_widgets.random_state import PrivateDraws

_LATEST = 16  # operators that may come between a segmenter's logits and its output


class FirstPass:
    """Runs the model on x, a batch of one, and finds the logits in what it returns."""

    def __init__(self, model: nn.Module, x: Tensor, hints: Hints, classes: int | None) -> None:
        self.x = x.detach().requires_grad_()
        self._overwrites = False  # whether the model writes into a tensor that its backward pass needs
        self._run(model, hints, classes)
        if self._overwrites:  # again, with copies of those
            self._run(model, hints, classes)
        if self._is_narrow:
            try:
                self._run(model, hints, classes, WithoutAutocast(x.device))
                if self.head.skips_autocast and self.logits.requires_grad:
                    _ = self.gradient
            except RuntimeError as error:  # it needs autocast: to match a cast of its own, or to recompute a checkpoint
                if is_out_of_memory(error):
                    raise
                self._run(model, hints, classes)

    def _run(self, model: nn.Module, hints: Hints, classes: int | None, mode: WithoutAutocast | None = None) -> None:
        for out_of_place in (False, True):
            output, operators, vectors, latest = self._watch(model, out_of_place, mode)
            if not self.hides_activation:
                break
        skips_autocast = mode is not None and mode.was_needed
        if zero_shot.is_prompted(model):
            (head, self.notes), self.logits = zero_shot.head_of(model, hints.output), output
            self.clean = output[0].detach()
        else:
            head, self.logits, self.clean, self.notes = find_head(
                model, self.x, output, vectors, latest, hints, classes
            )
        self.head = replace(
            head,
            out_of_place=out_of_place,
            mutes_hooks=self._muted.was_needed,
            skips_autocast=skips_autocast,
            draws=self._draws.was_drawn_from,
            copies_saved=self._overwrites,
        )
        if self._is_narrow or skips_autocast:
            self.notes.append(STILL_NARROW_NOTE if self._is_narrow else SKIPPED_NOTE)
        self.notes += [MUTED_NOTE] if self._muted.has_muted else []
        # Equal for two images exactly if they take the same way through the model, and its output is read the same.
        self.course: Hashable = (self.x.shape, tuple(operators), self.head, tuple(self.notes))

    def _watch(
        self, model: nn.Module, out_of_place: bool, mode: WithoutAutocast | None
    ) -> tuple[Any, list[str], Steps, Steps]:
        """The output, the operators' names, and those of their results that could be class scores or their maps."""
        operators: list[str] = []
        vectors: list[tuple[str, Tensor]] = []
        latest: deque[tuple[str, Tensor]] = deque(maxlen=_LATEST)
        saved: dict[int, tuple[Tensor, int]] = {}  # each with its version
        self.hides_activation = self.hides_relu = False  # from autograd
        self._is_narrow = False
        self._muted, self._draws = WithoutTensorHooks(), PrivateDraws()

        def see(name: str, tensor: Tensor) -> None:
            operators.append(name)
            self._is_narrow |= tensor.dtype in NARROW_TYPES
            if hides_activation(name, tensor):
                self.hides_activation = True
                self.hides_relu |= name != "sigmoid_"  # as in a GRU's gates, which the guided rule leaves alone
            if tensor.is_floating_point() and tensor.numel() == max(tensor.shape, default=1):
                vectors.append((name, tensor))
            if tensor.is_floating_point():
                latest.append((name, tensor))

        def pack(tensor: Tensor) -> Tensor:
            if tensor.is_floating_point() and not tensor.requires_grad:  # a weight
                return tensor
            saved.setdefault(id(tensor), (tensor, tensor._version))
            return tensor.detach().clone() if self._overwrites else tensor.detach()

        inputs = self.x.clone()  # some models normalise their input in place
        hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
        try:
            apart = OutOfPlace() if out_of_place else nullcontext()
            with hooks, self._muted, mode or nullcontext(), apart, self._draws, Watch(see):
                output = model(inputs)
            self.saved_bytes = sum(tensor.numel() * tensor.element_size() for tensor, _ in saved.values())
            self._overwrites |= any(one.requires_grad and one._version != version for one, version in saved.values())
        finally:
            saved.clear()  # a cycle through autograd's graph, which Python could never collect
        return output, operators, vectors, list(latest)

    @functools.cached_property
    def gradient(self) -> Tensor | None:
        """The gradient of the highest logit. None if that does not depend on x through autograd."""
        top = self.logits.gather(1, self.logits.argmax(1, keepdim=True)).sum()
        return torch.autograd.grad(top, self.x, allow_unused=True)[0]
