"""torch's modes, kept to the thread that uses them: those that watch operators, and the default device."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

from xai_widgets.errors import operator_failure

_torch: Any = torch
_caller_has_default = ContextVar("the caller has a default device", default=False)


class OperatorMode(TorchDispatchMode):
    """Stands between this thread and torch's operators. Autograd carries it into backward passes.

    torch's own `__enter__` also saves and sets flags of the whole process. Other threads would see those, and two
    threads that overlap would leave them set for good.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dispatch = cls.__torch_dispatch__

        def noting_failures(*args: Any) -> Any:
            try:
                return dispatch(*args)
            except Exception as error:
                operator_failure.set(str(error))
                raise

        cls.__torch_dispatch__ = noting_failures  # type: ignore[method-assign]

    def __enter__(self) -> Self:
        _torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_: object) -> None:
        _torch._C._pop_torch_dispatch_stack(None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first use imports torch._dynamo, which takes seconds


def _swap_function_modes(modes: list[Any]) -> None:
    while _torch._C._len_torch_function_stack():
        _torch._C._pop_torch_function_stack()
    for mode in modes:
        _torch._C._push_on_torch_function_stack(mode)


@contextmanager
def default_device(device: torch.device | None) -> Iterator[None]:
    """This thread's default device within the block. Unlike `torch.set_default_device`, it writes no global."""
    found, record = _torch.overrides._get_current_function_mode_stack(), _torch._GLOBAL_DEVICE_CONTEXT  # thread-local
    recorded = getattr(record, "device_context", None)
    others = [mode for mode in found if not isinstance(mode, DeviceContext)]
    token = _caller_has_default.set(_caller_has_default.get() or len(others) < len(found))
    record.device_context = None
    _swap_function_modes(others if device is None else [DeviceContext(device), *others])
    try:
        yield
    finally:
        _swap_function_modes(found)
        record.device_context = recorded
        _caller_has_default.reset(token)


def needs_default_device(device: torch.device) -> bool:
    """Whether the user's code may count on new tensors being made on this device, as they were before it called us."""
    return device.type != "cpu" and _caller_has_default.get()


def users_default_device(device: torch.device) -> AbstractContextManager[None]:
    """For the user's own method or metric, whose inputs are on this device."""
    return default_device(device) if needs_default_device(device) else nullcontext()


def shield_from_default_device(*entrances: Any) -> None:
    """Makes these functions and classes of the package run without the caller's default device.

    All our code takes a tensor that names no device to be on the CPU. A class has its methods replaced, with those that
    it inherits from the package. A function is replaced in the package, and in its module, where pickle looks for it.
    """
    for owner in {base for one in entrances if inspect.isclass(one) for base in one.__mro__}:
        for name, member in list(vars(owner).items()) if owner.__module__.startswith(f"{__package__}.") else ():
            if inspect.isfunction(member):
                setattr(owner, name, _shielded(member))
            elif isinstance(member, classmethod):
                setattr(owner, name, classmethod(_shielded(member.__func__)))
    for function in filter(inspect.isfunction, entrances):
        shielded = _shielded(function)
        for module in (function.__module__, __package__):
            if vars(sys.modules[module]).get(function.__name__) is function:
                setattr(sys.modules[module], function.__name__, shielded)


def _shielded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def shielded(*args: Any, **kwargs: Any) -> Any:
        if not _torch._C._len_torch_function_stack():
            return function(*args, **kwargs)
        with default_device(None):
            return function(*args, **kwargs)

    return shielded
