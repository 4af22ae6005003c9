"""Keeps float32 operators at full precision on this thread, without writing any of torch's global flags.

The flags belong to the user, whose cells run beside the explorer's thread. No way of saving and restoring them is safe:
their own change can look like ours, and torch raises on reading some mixtures.

With torch's default flags only cuDNN rounds. Its few operators are then caught as autocast catches its own: by a
dispatch key that this thread turns on, and that all other operators pass in C++. Flags that round matrix products need
a mode, which sends every operator through Python.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import BaseTorchFunctionMode

from xai_widgets.modes import OperatorMode

_aten: Any = torch.ops.aten
_backends: Any = torch.backends
_HAS_PRECISION_FLAGS = hasattr(_backends, "fp32_precision")  # from torch 2.9
_FULL = ("ieee", "none")
_C: Any = torch._C
_KEY_NAME = "DeferredInit"  # torch keeps it for modes from outside, and registers nothing on it
_KEY = _C.DispatchKeySet(_C._parse_dispatch_key(_KEY_NAME))
_registering = threading.Lock()
_TF32_BITS = -(2**13)  # the sign, the exponent and ten bits of the fraction


def cpu_rounds(operator: str) -> bool:
    """Whether the user has allowed oneDNN to round float32 operands, in a way that this CPU has units for."""
    if not _HAS_PRECISION_FLAGS:
        return operator == "matmul" and torch.get_float32_matmul_precision() == "medium"
    allowed = getattr(_backends.mkldnn, operator).fp32_precision
    return allowed == "bf16" or (allowed == "tf32" and torch.cpu._is_amx_fp16_supported())


def _is_cuda(device: torch.device) -> bool:
    """Asked in this one place, so that the tests can send a CPU down CUDA's branches."""
    return device.type == "cuda"


def _cuda_rounds_products() -> bool:
    matmul = _backends.cuda.matmul
    return matmul.fp32_precision not in _FULL if _HAS_PRECISION_FLAGS else matmul.allow_tf32


def recast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    """An operator's arguments or results, with the tensors of one type turned into another."""
    if isinstance(value, tuple | list):
        return type(value)(recast(item, old, new) for item in value)
    return value.to(new) if isinstance(value, Tensor) and value.dtype == old else value


def _in_float64(func: Any, *args: Any, **kwargs: Any) -> Any:
    return recast(func(*recast(args, torch.float32, torch.float64), **kwargs), torch.float64, torch.float32)


def _split(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """A part that TF32 holds exactly, and the rest."""
    high = ((tensor.view(torch.int32) + 2**12) & _TF32_BITS).view(torch.float32)
    return high, tensor - high


def product_in_parts(func: Any, *args: Tensor, **kwargs: Any) -> Tensor:
    """A matrix product as three in TF32, which keep float32's accuracy. Most cards are far too slow in float64."""
    (a, a_rest), (b, b_rest) = _split(args[-2]), _split(args[-1])
    total = func(*args[:-2], a_rest, b, **kwargs)
    add = total.addmm_ if total.ndim == 2 else total.baddbmm_
    add(a, b_rest, alpha=kwargs.get("alpha", 1))
    return add(a, b, alpha=kwargs.get("alpha", 1))


def _product(tf32: bool, func: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_cuda(args[0].device) and not tf32 and _cuda_rounds_products():
        return product_in_parts(func, *args, **kwargs)
    return _in_float64(func, *args, **kwargs) if args[0].is_cpu and cpu_rounds("matmul") else func(*args, **kwargs)


def convolve(*args: Any, tf32: bool) -> Tensor:
    """`aten.convolution` through the one entrance that takes cuDNN's settings as arguments, and not from the flags."""
    benchmark, deterministic = False, True
    return torch._convolution(*args[:9], benchmark, deterministic, _backends.cudnn.enabled, tf32)  # type: ignore[call-overload]


def unread_margins(shape: torch.Size, weight: torch.Size, *geometry: Sequence[int]) -> tuple[int, ...]:
    """What a convolution's last stride leaves over on each axis. `geometry` is its stride, padding and dilation."""
    axes = zip(shape[2:], weight[2:], *geometry, strict=True)
    return tuple((size + 2 * pad - gap * (kernel - 1) - 1) % step for size, kernel, step, pad, gap in axes)


@functools.lru_cache(maxsize=4096)
def _transposed(shape: torch.Size, weight: torch.Size, *geometry: tuple[int, ...]) -> tuple[Any, ...]:
    """The arguments of a transposed convolution, from its stride to its output padding."""
    geometry = tuple(sizes * ((len(shape) - 2) // len(sizes)) for sizes in geometry)
    return *geometry, True, unread_margins(shape, weight, *geometry)


def input_gradient(gradient: Tensor, x: Tensor, weight: Tensor, *geometry: Any, tf32: bool) -> Tensor:
    """A convolution's backward pass, which reads the flags, as a transposed convolution, which need not."""
    stride, padding, dilation, _, _, groups = geometry
    transposed = _transposed(x.shape, weight.shape, tuple(stride), tuple(padding), tuple(dilation))
    return convolve(gradient, weight, None, *transposed, groups, tf32=tf32)


def _convolution(tf32: bool, func: Any, *args: Any) -> Any:
    if _is_cuda(args[0].device):
        return convolve(*args, tf32=tf32)
    return _in_float64(func, *args) if args[0].is_cpu and cpu_rounds("conv") else func(*args)


def _convolution_backward(tf32: bool, func: Any, *args: Any) -> Any:
    gradient, x, weight, _, *geometry, wanted = args
    if _is_cuda(x.device) and not geometry[3] and not any(wanted[1:]):  # not transposed, and frozen
        return input_gradient(gradient, x, weight, *geometry, tf32=tf32), None, None
    return _in_float64(func, *args) if _is_cuda(x.device) or (x.is_cpu and cpu_rounds("conv")) else func(*args)


def _fused_attention(tf32: bool, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Its products are out of our reach. Only TorchScript gets here, and only without gradients."""
    return func(*args, **kwargs) if tf32 else _in_float64(func, *args, **kwargs)


def _recurrent(tf32: bool, func: Any, *args: Any) -> Any:
    """cuDNN refuses the backward pass in eval mode. Train mode without dropout computes the same."""
    named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=True))
    if not named["train"]:
        named |= {"train": True, "dropout": 0.0}
    return _in_float64(func, *named.values()) if args[0].dtype == torch.float32 else func(*named.values())


_HANDLERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default), _product),
    _aten.convolution.default: _convolution,
    _aten._convolution.default: _convolution,  # what torch.jit.trace records
    _aten.convolution_backward.default: _convolution_backward,
    _aten._native_multi_head_attention.default: _fused_attention,
    _aten._transformer_encoder_layer_fwd.default: _fused_attention,
    _aten._cudnn_rnn.default: _recurrent,
    _aten._cudnn_rnn_backward.default: _recurrent,
}


def _caught(handler: Callable[..., Any], func: Any, *args: Any) -> Any:
    with _C._ExcludeDispatchKeyGuard(_KEY):
        return handler(False, func, *args) if args[0].dtype == torch.float32 or handler is _recurrent else func(*args)


@functools.cache  # which also keeps the libraries, and so their registrations
def _register_key() -> tuple[torch.library.Library, ...]:
    """The key comes before autograd, so a recurrent layer's backward pass follows its rerouted forward pass."""
    everything, aten = torch.library.Library("_", "IMPL", _KEY_NAME), torch.library.Library("aten", "IMPL", _KEY_NAME)
    everything.fallback(torch.library.fallthrough_kernel)
    for func in (_aten.convolution, _aten._convolution, _aten.convolution_backward, _aten._cudnn_rnn):
        aten.impl(func.default, functools.partial(_caught, _HANDLERS[func.default], func.default))
    return everything, aten


def _with_key() -> AbstractContextManager[Any]:
    with _registering:
        _register_key()
    return _C._IncludeDispatchKeyGuard(_KEY.highestPriorityTypeId())


class _FullFloat32(OperatorMode):
    """Reroutes the operators that the flags would round."""

    tf32 = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(func)
        if handler is _recurrent or (handler is not None and args[0].dtype == torch.float32):
            return handler(self.tf32, func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


_mode: ContextVar[_FullFloat32 | None] = ContextVar("mode", default=None)


@contextmanager
def _in_mode() -> Iterator[_FullFloat32]:
    if (mode := _mode.get()) is not None:
        yield mode
        return
    token = _mode.set(mode := _FullFloat32())
    try:
        # Under any function mode, torch's attention layers keep to the products that we can reach.
        with _C._ExcludeDispatchKeyGuard(_KEY), BaseTorchFunctionMode(), mode:
            yield mode
    finally:
        _mode.reset(token)


def full_float32(device: torch.device) -> AbstractContextManager[Any]:
    """Within the block, float32 means float32 on this thread. It costs nothing on a CPU with torch's defaults."""
    if _is_cuda(device):
        return _in_mode() if _cuda_rounds_products() else _with_key()
    return _in_mode() if device.type == "cpu" and (cpu_rounds("matmul") or cpu_rounds("conv")) else nullcontext()


@contextmanager
def allowing_tf32() -> Iterator[None]:
    """Inside `full_float32` on CUDA, lets convolutions use TF32."""
    with _in_mode() as mode:
        mode.tf32 = True
        try:
            yield
        finally:
            mode.tf32 = False
