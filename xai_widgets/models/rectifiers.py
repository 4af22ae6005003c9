"""Guided Backprop's rule, applied to the autograd graph, where every way of calling a ReLU looks the same."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor

from xai_widgets.models.ops import graph_nodes

RELU = "ReLU"
_ALWAYS = {
    "Relu": RELU,
    "Gelu": "GELU",
    "Silu": "SiLU",
    "Mish": "Mish",
    "Hardswish": "Hardswish",
    "LeakyRelu": "LeakyReLU",
    "PreluKernel": "PReLU",
    "RreluWithNoise": "RReLU",
    "Elu": "ELU",
    "Celu": "CELU",
    "Softplus": "Softplus",
}


def _kind(node: Any) -> str | None:
    name = node.name().partition("Backward")[0]
    if name == "Hardtanh":
        is_relu = node._saved_min_val == 0
    elif name == "Threshold":
        is_relu = node._saved_threshold == 0
    elif name in ("Clamp", "ClampMin"):  # a clamp to 0..1 guards a range, and is no activation
        is_relu = _is_zero(node._saved_min) and _is_none_or_six(getattr(node, "_saved_max", None))
    elif name == "Maximum":
        sides = zip(node.next_functions, (node._saved_self, node._saved_other), strict=True)
        is_relu = any(parent is None and _is_zero(value) for (parent, _), value in sides)
    else:
        return _ALWAYS.get(name)
    return RELU if is_relu else None


def _is_zero(value: Any) -> bool:
    return not bool(value.any()) if isinstance(value, Tensor) else value == 0


def _is_none_or_six(value: Any) -> bool:
    return value is None or (not isinstance(value, Tensor) and value == 6)


def rectifiers(output: Tensor) -> list[tuple[Any, str]]:
    """The graph's activations that the rule applies to, each with its name."""
    return [(node, kind) for node in graph_nodes(output) if (kind := _kind(node))]


def _positive(gradients: tuple[Tensor | None, ...], *_: object) -> tuple[Tensor | None, ...]:
    return tuple(None if gradient is None else gradient.clamp_min(0) for gradient in gradients)


@contextmanager
def guided(output: Tensor) -> Iterator[None]:
    """Within the block, each activation passes max(gradient, 0) × max(its slope, 0).

    For a ReLU that is the paper's rule.
    """
    with ExitStack() as hooks:
        for node, kind in rectifiers(output):
            hooks.enter_context(node.register_prehook(_positive))
            if kind != RELU:
                hooks.enter_context(node.register_hook(_positive))
        yield
