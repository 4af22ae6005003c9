"""Sees inside a forward pass, however the model is written: its operators, and its autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.autograd.graph import Node
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from xai_widgets.errors import Unavailable
from xai_widgets.modes import OperatorMode

ACTIVATIONS = frozenset(
    {"relu", "relu6", "hardtanh", "threshold", "clamp", "clamp_min", "clip", "sigmoid"}
    | {"gelu", "silu", "mish", "hardswish", "leaky_relu", "elu", "celu", "selu"}
)


class Watch(OperatorMode):
    """Calls `see(name, output)` for each operator that makes or changes a tensor. Works in TorchScript too."""

    def __init__(self, see: Callable[[str, torch.Tensor], None]) -> None:
        super().__init__()
        self._see = see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        first = output[0] if isinstance(output, tuple) and output else output
        name = func.overloadpacket.__name__
        if isinstance(first, torch.Tensor) and not func.is_view and name != "_unsafe_view":
            self._see("convolution" if name == "_convolution" else name, first)  # one name, however it was routed
        return output


def hides_activation(name: str, output: torch.Tensor) -> bool:
    """Whether autograd buries this activation in a CopySlices node, or it is a sigmoid that overwrites its logit."""
    return name == "sigmoid_" or (name.endswith("_") and name[:-1] in ACTIVATIONS and output._is_view())


class OutOfPlace(TorchFunctionMode):
    """Computes in-place activations apart, then copies the result back, which leaves them visible to autograd."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ACTIVATIONS and kwargs.pop("inplace", False):
            plain = func
        elif name.endswith("_") and name[:-1] in ACTIVATIONS:
            plain = getattr(torch, name[:-1], None) or getattr(F, name[:-1])
        else:
            return func(*args, **kwargs)
        return args[0].copy_(plain(args[0].clone(), *args[1:], **kwargs))


class WithoutRecomputation(TorchFunctionMode):
    """Saves each operator's tensors at once. Gradient checkpointing would run it again, unwatched, to get them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: (saved.detach(), saved._version), _if_unchanged):
            return func(*args, **(kwargs or {}))


def _if_unchanged(packed: tuple[torch.Tensor, int]) -> torch.Tensor:
    """Autograd's own check, which it leaves out under hooks."""
    tensor, version = packed
    if tensor._version != version:
        raise Unavailable("the model overwrites a tensor that the backward pass needs. Make that step out of place")
    return tensor


def graph_nodes(output: torch.Tensor | Node) -> Iterator[Node]:
    """Each autograd node that leads to the output, once."""
    root = output.grad_fn if isinstance(output, torch.Tensor) else output
    stack = [] if root is None else [root]
    seen = set(stack)
    while stack:
        node = stack.pop()
        yield node
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)


def operation(node: Node) -> str:
    """What an autograd node differentiates, such as "Mul"."""
    return node.name().partition("Backward")[0]


def sources(output: torch.Tensor, through: Collection[str]) -> list[Node]:
    """The first nodes on the ways back from the output whose operation is not one of `through`."""
    stack = [] if output.grad_fn is None else [output.grad_fn]
    seen, found = set(stack), []
    while stack:
        if operation(node := stack.pop()) not in through:
            found.append(node)
            continue
        parents = {parent for parent, _ in node.next_functions if parent is not None} - seen
        seen |= parents
        stack += parents
    return found
