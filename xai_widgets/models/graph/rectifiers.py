"""Guided Backprop's rule, applied to the autograd graph, where every way of calling a ReLU looks the same."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xai_widgets.models.graph.ops import graph_nodes, operation

RELU = "ReLU"
HAND_WRITTEN = "a hand-written activation"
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
_GATES = frozenset({"Sigmoid", "Tanh", "Erf", "Hardtanh", "Hardsigmoid", "Clamp"})
_POINTWISE = _GATES | {"Add", "Mul", "Div", "Neg", "Pow", "Exp", "Log", "Log1P", "Softplus", "Clone"}
_MOST_STEPS = 12  # GELU's tanh form takes nine


def rectifier_kind(node: Any) -> str | None:
    """The name of the activation that this one node is, if it is one."""
    name = operation(node)
    if name == "Hardtanh":
        is_relu = node._saved_min_val == 0
    elif name == "Threshold":
        is_relu = node._saved_threshold == 0
    elif name in ("Clamp", "ClampMin"):  # a clamp to 0..1 guards a range, and is no activation
        is_relu = _is_zero(node._saved_min) and _is_none_or_six(getattr(node, "_saved_max", None))
    elif name == "Maximum":
        sides = zip(node.next_functions, (node._saved_self, node._saved_other), strict=True)
        is_relu = any(parent is None and _is_zero(value) for (parent, _), value in sides)
    elif isinstance(node, torch.autograd.function.BackwardCFunction):  # opaque, as memory-saving versions are
        return next((kind for kind in ("Swish", "Mish") if kind in name), None)
    else:
        return _ALWAYS.get(name)
    return RELU if is_relu else None


def _is_zero(value: Any) -> bool:
    return not bool(value.any()) if isinstance(value, Tensor) else value == 0


def _is_none_or_six(value: Any) -> bool:
    return value is None or (not isinstance(value, Tensor) and value == 6)


@dataclass(frozen=True)
class _SelfGated:
    """x times a pointwise gate of the same x: Swish, Mish, Hardswish or GELU written out."""

    steps: list[Any]  # latest first

    @classmethod
    def ending_at(cls, node: Any) -> _SelfGated | None:
        if operation(node) != "Mul" or any(parent is None for parent, _ in node.next_functions):
            return None
        steps, open_ends = [node], set(node.next_functions)
        while len(open_ends) > 1:
            latest = max(open_ends, key=lambda edge: edge[0]._sequence_nr())
            if operation(latest[0]) not in _POINTWISE or len(steps) == _MOST_STEPS:
                return None
            steps.append(latest[0])
            open_ends = open_ends - {latest} | {edge for edge in latest[0].next_functions if edge[0] is not None}
        return cls(steps) if any(operation(step) in _GATES for step in steps) else None

    def where_rising(self, gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        """The positive gradient where the slope is positive. The steps' own backward passes then apply that slope."""
        if gradients[0] is None:
            return gradients
        arriving: dict[Any, Tensor] = {self.steps[0]: torch.ones_like(gradients[0])}
        for step in self.steps:
            parts = step(arriving.pop(step))
            for (parent, _), part in zip(step.next_functions, parts if type(parts) is tuple else [parts], strict=True):
                if parent is not None:
                    arriving[parent] = arriving.get(parent, 0) + part
        (slope,) = arriving.values()
        return (gradients[0].clamp_min(0) * (slope > 0),)


def _activations(output: Tensor) -> tuple[list[tuple[Any, str]], list[_SelfGated]]:
    nodes = list(graph_nodes(output))
    gated = [found for node in nodes if (found := _SelfGated.ending_at(node))]
    inside = {step for one in gated for step in one.steps[1:]}
    single = [(node, kind) for node in nodes if node not in inside and (kind := rectifier_kind(node))]
    return single, [one for one in gated if one.steps[0] not in inside]


def rectifiers(output: Tensor) -> list[tuple[Any, str]]:
    """The graph's activations that the rule applies to, each as its last node and its name."""
    single, gated = _activations(output)
    return [*single, *((one.steps[0], HAND_WRITTEN) for one in gated)]


def _positive(gradients: tuple[Tensor | None, ...], *_: object) -> tuple[Tensor | None, ...]:
    return tuple(None if gradient is None else gradient.clamp_min(0) for gradient in gradients)


@contextmanager
def guided(output: Tensor) -> Iterator[None]:
    """Within the block, each activation passes max(gradient, 0) × max(its slope, 0).

    For a ReLU that is the paper's rule.
    """
    single, gated = _activations(output)
    with ExitStack() as hooks:
        for node, kind in single:
            hooks.enter_context(node.register_prehook(_positive))
            if kind != RELU:
                hooks.enter_context(node.register_hook(_positive))
        for one in gated:
            hooks.enter_context(one.steps[0].register_prehook(one.where_rising))
        yield
