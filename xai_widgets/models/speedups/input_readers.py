"""Counts what reads each tensor of a pass, also in ways that autograd does not record, such as `x > 0`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from xai_widgets.modes import OperatorMode


class Value:
    """What a tensor holds between two changes."""

    reads = 0


class Readers(OperatorMode):
    """Follows everything that is computed from x."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        x = _as_dispatched(x)
        self._now = {id(x): (x, Value())}  # holds the tensors, so that no id is reused
        self.values = [self._now[id(x)][1]]  # in the order in which they were made
        self.branches = False  # whether Python got a number from them, and so may go another way on another input

    def value_of(self, tensor: Tensor) -> Value | None:
        return self._now.get(id(_as_dispatched(tensor)), (None, None))[1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        given = [one for arg in (*args, *(kwargs or {}).values()) for one in _each(arg)]
        read = [self._now[id(one)][1] for one in given if id(one) in self._now]
        if not read or name.startswith("new_") or name.endswith("_like"):  # those take only the shape
            return output
        if name == "detach":  # the same values; autograd does it too, as it saves a tensor
            self._now[id(output)] = output, read[0]
            return output
        for value in read:
            value.reads += 1
        self.branches |= isinstance(output, bool | int | float)
        for tensor in _each(output):
            if isinstance(tensor, Tensor):
                self.values.append(Value())
                self._now[id(tensor)] = tensor, self.values[-1]
        return output


def _as_dispatched(tensor: Tensor) -> Tensor:
    """On lazy devices, operators get the tensor inside the one that Python holds."""
    return torch._from_functional_tensor(tensor) if torch._is_functional_tensor(tensor) else tensor


def _each(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)
