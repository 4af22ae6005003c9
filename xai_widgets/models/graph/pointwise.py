"""Tells whether a chain of pointwise operators jumps, by running it again on both sides of its steps.

`where(x > 0, x, a * x)` and `x + (x > 0)` make the same comparison, and only their values tell them apart.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_SAMPLES = 512
_HALVINGS = 64
_LARGEST_SEAM = 1e-5  # of the values: pieces with float32 constants meet no better than this


@dataclass(eq=False)
class Leaf:
    """A tensor that a chain starts from."""

    value: Tensor
    varies: bool  # with the model's input


@dataclass(eq=False)
class Formula:
    """One operator, whose tensor arguments are leaves or other formulas."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: torch.Size
    is_step: bool  # it rounds or compares

    def __post_init__(self) -> None:
        self.has_step: bool = self.is_step or any(isinstance(one, Formula) and one.has_step for one in self.args)

    @functools.cached_property
    def jumps(self) -> bool:
        if not self.has_step:
            return False
        try:
            return _Replay(self).finds_jump()
        except (RuntimeError, TypeError):  # it cannot be run again, so nothing speaks for its pieces meeting
            return True


Values = dict[Leaf | Formula, Tensor]


class _Replay:
    """Some of a formula's elements, in float64."""

    def __init__(self, formula: Formula) -> None:
        self._formula, self._generator = formula, torch.Generator().manual_seed(0)
        self._places = torch.randint(formula.shape.numel(), (_SAMPLES,), generator=self._generator, device="cpu")
        self._actual: Values = {}
        self._value(formula, self._actual)
        self._leaves = [one for one in self._actual if isinstance(one, Leaf)]
        self._steps = [one for one in self._actual if isinstance(one, Formula) and one.is_step]

    def _value(self, node: Leaf | Formula, known: Values) -> Tensor:
        if node not in known:
            known[node] = self._sampled(node) if isinstance(node, Leaf) else self._applied(node, known)
        return known[node]

    def _sampled(self, leaf: Leaf) -> Tensor:
        value = leaf.value.cpu()
        if value.ndim or leaf.varies:
            value = value.expand(self._formula.shape).take(self._places)
        return value.double() if value.is_floating_point() else value

    def _applied(self, node: Formula, known: Values) -> Tensor:
        args = [self._value(one, known) if isinstance(one, Leaf | Formula) else one for one in node.args]
        if node.func is torch.ops.aten._to_copy.default:
            dtype = node.kwargs.get("dtype") or args[0].dtype
            return args[0].to(torch.float64 if dtype.is_floating_point else dtype)
        if node.func._schema.is_mutable:
            args[0] = args[0].expand(_SAMPLES).clone()
        return node.func(*args, **node.kwargs)

    def _at(self, leaves: Values) -> Values:
        known = dict(leaves)
        self._value(self._formula, known)
        return known

    def _moved(self, leaf: Leaf) -> Tensor:
        """The leaf, moved by a hundredth of its size up to a thousand times that, so as to cross any threshold."""
        value = self._actual[leaf]
        if not (leaf.varies and value.is_floating_point()):
            return value
        signs, powers = torch.rand((2, _SAMPLES), generator=self._generator, dtype=torch.float64, device="cpu")
        return value + (signs - 0.5).sign() * 10 ** (5 * powers - 2) * (_size(value) or 1)

    def _change(self, one: Values, other: Values) -> Tensor:
        return sum(((one[step].double() - other[step].double()).abs() for step in self._steps), torch.tensor(0.0))

    def finds_jump(self) -> bool:
        """Closes in on a step from both sides, for each element, and compares the formula's values there."""
        low, high = self._actual, self._at({leaf: self._moved(leaf) for leaf in self._leaves})
        moving = [leaf for leaf in self._leaves if high[leaf] is not low[leaf]]
        fixed: Values = {leaf: low[leaf] for leaf in self._leaves}
        for _ in range(_HALVINGS):
            halfway: Values = {leaf: (low[leaf] + high[leaf]) / 2 for leaf in moving}
            middle = self._at({**fixed, **halfway})
            is_below = self._change(low, middle) >= self._change(middle, high)
            nodes: list[Leaf | Formula] = [*moving, *self._steps, self._formula]
            low = {node: torch.where(is_below, low[node], middle[node]) for node in nodes}
            high = {node: torch.where(is_below, middle[node], high[node]) for node in nodes}
        before, after = low[self._formula].double(), high[self._formula].double()
        allowed = _LARGEST_SEAM * (_size(self._actual[self._formula]) + torch.minimum(before.abs(), after.abs()))
        return bool(((after - before).abs() > allowed).any())


def _size(values: Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).abs().mean())
