"""LibraGrad's rules, applied to the autograd graph, where every way of writing an operator looks the same.

Each rule makes an operator linear in the backward pass, so that input × gradient is the same on both of its sides.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from xai_widgets.models.graph.ops import graph_nodes, operation

Gradients = tuple[Any, ...]  # tensors, and None where there is none
Rule = Callable[[Any, Gradients, Tensor], Gradients]  # from a node, its plain gradients and its output's gradient

_SOFTMAX = frozenset({"Softmax", "SafeSoftmax"})
_GATES = _SOFTMAX | {"Sigmoid", "Tanh", "Erf", "Hardsigmoid", "Hardtanh", "Clamp", "Rsqrt", "Reciprocal"}
_KEEP_A_GATE = frozenset(
    {"Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Clone", "ToCopy", "Alias", "Expand", "Repeat", "Select", "Slice"}
    | {"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Permute", "Transpose", "T"}
)
# Where the two factors are among each product's arguments.
_PRODUCTS = {"Mul": (0, 1), "Mm": (0, 1), "Bmm": (0, 1), "Addcmul": (1, 2), "Addmm": (1, 2), "Baddbmm": (1, 2)}
_SELF_GATES: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Gelu": lambda node, x: torch.where(x == 0, 0.5, F.gelu(x, approximate=node._saved_approximate) / x),
    "Silu": lambda _, x: x.sigmoid(),
    "Mish": lambda _, x: F.softplus(x).tanh(),
    "Hardswish": lambda _, x: F.hardsigmoid(x),
}


def _varying(node: Any) -> list[int]:
    """The places of the arguments that depend on the model's input. Its weights are frozen."""
    return [place for place, (parent, _) in enumerate(node.next_functions) if parent is not None]


def is_attention(node: Any) -> bool:
    return operation(node) in _SOFTMAX or operation(node).startswith("ScaledDotProduct")


def _is_gate(node: Any) -> bool:
    """Whether a factor only weighs the other: attention, a sigmoid, or one over a norm."""
    gates = _GATES
    while (name := operation(node)) not in gates:
        if name == "Pow" and len(node.next_functions) == 1:
            return bool(node._saved_exponent < 0)
        places = _varying(node)
        if name in ("Mm", "Addmm"):  # talking heads mix the attention weights
            gates = _SOFTMAX
        elif name not in _KEEP_A_GATE:
            return False
        if len(places) > 1 and name != "Div":
            return False
        node = node.next_functions[places[0]][0]
    return True


def _scaled(shares: dict[int, float], _: Any, plain: Gradients, __: Tensor) -> Gradients:
    """Each argument's share of its plain gradient. With none, the argument is a constant."""
    pairs = ((one, shares.get(place, 1)) for place, one in enumerate(plain))
    return tuple(None if one is None or not share else one if share == 1 else one * share for one, share in pairs)


def _self_gated(node: Any, _: Gradients, gradient: Tensor) -> Gradients:
    return (gradient * _SELF_GATES[operation(node)](node, node._saved_self),)


def _glu(node: Any, plain: Gradients, _: Tensor) -> Gradients:
    axis = (node._saved_dim + 2**63) % 2**64 - 2**63  # autograd gives a negative axis as unsigned
    values, gates = plain[0].chunk(2, axis)
    return (torch.cat([values, torch.zeros_like(gates)], axis),)


def _centred(gradient: Tensor, inverse_std: Tensor) -> Tensor:
    """The gradient of (x − mean) / std with a constant std. Each value of `inverse_std` has one run of values."""
    rows = gradient.reshape(inverse_std.numel(), -1)
    return ((rows - rows.mean(1, keepdim=True)) * inverse_std.reshape(-1, 1)).view(gradient.shape)


def _layer_norm(node: Any, plain: Gradients, gradient: Tensor) -> Gradients:
    weight = node._saved_weight
    return _centred(gradient if weight is None else gradient * weight, node._saved_result2), *plain[1:]


def _group_norm(node: Any, plain: Gradients, gradient: Tensor) -> Gradients:
    if (weight := node._saved_weight) is not None:
        gradient = gradient * weight.view(-1, *[1] * (gradient.ndim - 2))
    return _centred(gradient, node._saved_result2), *plain[1:]


def _rms_norm(node: Any, plain: Gradients, gradient: Tensor) -> Gradients:
    weight, inverse_rms = node._saved_weight, node._saved_result1
    rows = (gradient if weight is None else gradient * weight).reshape(inverse_rms.numel(), -1)
    return (rows * inverse_rms.reshape(-1, 1)).view(gradient.shape), *plain[1:]


_FUSED: dict[str, Rule] = {
    "NativeLayerNorm": _layer_norm,
    "NativeGroupNorm": _group_norm,
    "FusedRmsNorm": _rms_norm,
    "Glu": _glu,
    **dict.fromkeys(_SELF_GATES, _self_gated),
}


def rule_of(node: Any) -> Rule | None:
    """LibraGrad's rule for an operator, or None if it keeps its plain gradient."""
    name, places = operation(node), _varying(node)
    if name in _FUSED:
        return _FUSED[name] if 0 in places else None
    if name.startswith("ScaledDotProduct"):  # query, key, value and mask
        return functools.partial(_scaled, {0: 0, 1: 0, 3: 0})
    if name == "Div" and places == [0, 1]:
        return functools.partial(_scaled, {1: 0})
    if name == "Pow" and len(node.next_functions) == 1 and node._saved_exponent > 0:  # a square is a product too
        return functools.partial(_scaled, {0: 1 / node._saved_exponent})
    if (factors := _PRODUCTS.get(name)) and set(factors) <= set(places):
        gates = [place for place in factors if _is_gate(node.next_functions[place][0])]
        return functools.partial(_scaled, {gates[0]: 0} if len(gates) == 1 else dict.fromkeys(factors, 0.5))
    return None


def _apply(rule: Rule, node: Any, plain: Gradients, arriving: Gradients) -> Gradients:
    return plain if all(one is None for one in plain) or arriving[0] is None else rule(node, plain, arriving[0])


@contextmanager
def balanced(output: Tensor) -> Iterator[None]:
    """Within the block, backward passes from the output follow LibraGrad's rules."""
    with ExitStack() as hooks:
        for node in graph_nodes(output):
            if rule := rule_of(node):
                hooks.enter_context(node.register_hook(functools.partial(_apply, rule, node)))
        yield
