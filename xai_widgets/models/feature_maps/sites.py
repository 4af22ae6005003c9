"""A place in a forward pass where a tensor can be read, and the reading of it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.models.graph.ops import Watch


@dataclass(frozen=True)
class Site:
    """The same in every pass that takes the same way through the model."""

    place: str  # "output" or "input" of a module, or an "operator"
    owner: str  # the module's or the operator's name
    call: int  # which of the owner's calls; of an operator's, those with this shape
    shape: tuple[int, ...]  # for one image

    @property
    def key(self) -> tuple[Any, ...]:
        return call_key(self.place, self.owner, self.shape)


def call_key(place: str, owner: str, shape: Iterable[int]) -> tuple[Any, ...]:
    """Calls are counted for each of these."""
    return place, owner, tuple(shape)[1:] if place == "operator" else None


def first_tensor(value: Any) -> Tensor | None:
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list) and value:
        value = value[0]
    return value if isinstance(value, Tensor) and value.is_floating_point() else None


def attached(output: Any) -> Any:
    """A module's output, made fit to differentiate against: a later in-place step would orphan a view's place."""
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.ndim < 3:
        return output
    if not output.requires_grad:  # the model cut the graph before this point
        with torch.enable_grad():
            return output.detach().requires_grad_().clone()
    return output.clone() if output._is_view() else output


@contextmanager
def tap(model: nn.Module, sites: Iterable[Site], see: Callable[[Site, Tensor], None]) -> Iterator[None]:
    """Calls `see` with each site's tensor, as the one forward pass within the block makes it."""
    wanted = {(site.key, site.call): site for site in sites}
    calls: Counter[Any] = Counter()
    needs_graph = torch.is_grad_enabled()

    def note(place: str, owner: str, tensor: Tensor | None) -> None:
        key = call_key(place, owner, () if tensor is None else tensor.shape)
        if tensor is not None and (key, calls[key]) in wanted:
            see(wanted[key, calls[key]], tensor)
        calls[key] += 1

    def after(owner: str, _: nn.Module, __: Any, output: Any) -> Any:
        output = attached(output) if needs_graph else output
        note("output", owner, first_tensor(output))
        return output

    def before(owner: str, _: nn.Module, args: Any) -> None:
        note("input", owner, first_tensor(args))

    owners = {(site.place, site.owner) for site in wanted.values()}
    with ExitStack() as stack:
        for place, owner in owners:
            if place == "output":
                stack.enter_context(model.get_submodule(owner).register_forward_hook(functools.partial(after, owner)))
            elif place == "input":
                hook = functools.partial(before, owner)
                stack.enter_context(model.get_submodule(owner).register_forward_pre_hook(hook))
        if any(place == "operator" for place, _ in owners):
            stack.enter_context(Watch(functools.partial(note, "operator")))
        yield
