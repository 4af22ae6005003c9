"""Finds out what reads a model's input, also in ways that autograd does not record, such as `x > 0`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from xai_widgets.models.ops import OperatorMode


class _Chain(OperatorMode):
    """Follows the input from operator to operator, up to a convolution."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._links = {id(x): x}  # holds them, so that no id is reused
        self._open_end: Tensor | None = x
        self.is_single = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        given = tree_leaves((args, kwargs)) if kwargs or (args and type(args[0]) is list) else args
        read = [value for value in given if id(value) in self._links]
        takes_only_the_shape = name.startswith("new_") or name.endswith("_like")
        if read and not takes_only_the_shape:
            if name == "detach":  # autograd's own, as it saves a tensor; a model that uses the result is caught then
                self._links[id(output)] = output
                return output
            self.is_single &= len(read) == 1 and read[0] is self._open_end and isinstance(output, Tensor)
            self._open_end = None if "conv" in name or not self.is_single else output
            if self._open_end is not None:
                self._links[id(output)] = output
        return output


def only_a_convolution_reads(run: Callable[[Tensor], object], x: Tensor) -> bool:
    """Whether all that `run` learns of x's values goes down one line of operators into one convolution."""
    with _Chain(x) as chain:
        run(x)
    return bool(chain.is_single)
