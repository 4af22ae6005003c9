"""Faster, rounder ways to compute path gradients and logits. None of them writes a global flag."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xai_widgets.models.graph.float32 import allowing_tf32, recast
from xai_widgets.modes import OperatorMode

_PRODUCTS = {"convolution_backward", "mm", "_linear_pointwise"}
_FIRST_WITH_FLOAT16, _FIRST_WITH_TF32 = 7, 8  # CUDA's compute capabilities


@dataclass(frozen=True)
class Arithmetic:
    """What to run a forward and a backward pass inside."""

    name: str
    forward: Callable[[], AbstractContextManager[Any]] = nullcontext
    backward: Callable[[], AbstractContextManager[Any]] = nullcontext
    gradient_scale: float = 1.0  # lifts small gradients into a narrow type's range

    @property
    def rounds_forward(self) -> bool:
        """Whether the forward pass is rounded too. Then ReLUs flip, and the error falls with the number of steps."""
        return self.forward is not nullcontext


_rounds_forward = ContextVar("bfloat16 in the forward pass", default=False)
_backward_dtype = ContextVar("backward dtype", default=torch.float32)


def in_bfloat16() -> bool:
    """Whether our own layers are to round their forward pass. Autocast does not reach them, and may be the model's."""
    return _rounds_forward.get()


def backward_dtype() -> torch.dtype:
    """For our own layers, which keep their weights rounded. A CPU's backward pass runs on the thread that asks."""
    return _backward_dtype.get()


class _Bfloat16Products(OperatorMode):
    """Rounds the operands of convolutions' backward passes and of matrix products."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name not in _PRODUCTS or args[0].dtype != torch.float32:
            return func(*args, **(kwargs or {}))
        if name == "convolution_backward" and not any(args[-1][1:]):  # then the input gives only a shape
            args = (args[0], torch.empty_like(args[1], dtype=torch.bfloat16), *args[2:])
        return recast(func(*recast(args, torch.float32, torch.bfloat16)), torch.bfloat16, torch.float32)


@contextmanager
def _bfloat16_backward() -> Iterator[None]:
    token = _backward_dtype.set(torch.bfloat16)
    try:
        with _Bfloat16Products():
            yield
    finally:
        _backward_dtype.reset(token)


@contextmanager
def _bfloat16_forward() -> Iterator[None]:
    token = _rounds_forward.set(True)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            yield
    finally:
        _rounds_forward.reset(token)


FULL = Arithmetic("float32")
FLOAT16 = Arithmetic("float16", functools.partial(torch.autocast, "cuda", torch.float16), gradient_scale=2.0**10)
TF32 = Arithmetic("tf32", allowing_tf32, allowing_tf32)
BFLOAT16_BACKWARD = Arithmetic("bfloat16", backward=_bfloat16_backward)  # after a forward pass in float32
BFLOAT16_FORWARD = Arithmetic("bfloat16", forward=_bfloat16_forward)  # for logits alone


def faster_arithmetics(x: Tensor) -> tuple[Arithmetic, ...]:
    """For path gradients: those that x's device has units for, fastest first."""
    if x.dtype != torch.float32:
        return ()
    if x.is_cuda:
        generation = torch.cuda.get_device_capability(x.device)[0]
        firsts = ((FLOAT16, _FIRST_WITH_FLOAT16), (TF32, _FIRST_WITH_TF32))
        return tuple(arithmetic for arithmetic, first in firsts if generation >= first)
    return (BFLOAT16_BACKWARD,) if _has_bfloat16_units(x) else ()


def faster_logits(x: Tensor) -> tuple[Arithmetic, ...]:
    """The same for forward passes alone. CUDA has none, as a gain there has not been measured."""
    return (BFLOAT16_FORWARD,) if x.dtype == torch.float32 and _has_bfloat16_units(x) else ()


def _has_bfloat16_units(x: Tensor) -> bool:
    return x.is_cpu and torch.cpu._is_avx512_bf16_supported()
