"""Copies a model so that nothing we do can reach the user's own.

`copy.deepcopy` is not enough: it fails on locks and on `weight_norm`, and it leaves closures pointing at the original.
"""

from __future__ import annotations

import contextlib
import copy
import dis
import functools
import types
from collections import OrderedDict, UserDict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_MOVED = (nn.Module, torch.Tensor, torch.device)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_HELPER_DEPTH = 4
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_SET_ASIDE = "_xai_backward_hooks"


def unwrapped(model: Any) -> Any:
    """The model inside DataParallel and torch.compile."""
    while True:
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif type(model).__name__ == "OptimizedModule":
            model = model._orig_mod
        elif isinstance(model, types.FunctionType) and hasattr(model, "_torchdynamo_orig_callable"):
            model = model._torchdynamo_orig_callable
        else:
            return model


def restore_backward_hooks(copied: nn.Module) -> None:
    """Puts back the hooks that a `Copier` set aside."""
    for part in copied.modules():
        vars(part).update(vars(part).pop(_SET_ASIDE, {}))


def _unfuse(module: nn.Module) -> None:
    """Keeps torch's transformer layers on the way that they take with gradients.

    Without gradients they switch to operators that compute something else: on CUDA the tanh form of GELU, and
    everywhere zeros for padded tokens. These two attributes serve only that switch.
    """
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    for name in ("activation_relu_or_gelu", "use_nested_tensor"):
        if hasattr(module, name) if is_scripted else name in vars(module):
            setattr(module, name, type(getattr(module, name))(0))


class FunctionModel(nn.Module):
    """A plain callable as a module, with the modules that it uses as children."""

    def __init__(self, function: Callable[..., Any], parts: dict[str, nn.Module]) -> None:
        super().__init__()
        self._function = function
        for name, part in parts.items():
            self.add_module(f"{name}_" if hasattr(self, name) else name, part)

    def forward(self, x: torch.Tensor) -> Any:
        return self._function(x)


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _global_names(constant)
    return tuple(names)


def _holds(value: Any, kinds: Any) -> bool:
    if isinstance(value, UserDict):  # as a tokenizer's output is
        value = value.data
    if type(value) in (list, tuple, dict):
        return any(isinstance(item, kinds) for item in (value.values() if type(value) is dict else value))
    return isinstance(value, kinds) or isinstance(getattr(value, "__self__", None), nn.Module)


def _holds_module(value: Any) -> bool:
    return _holds(value, nn.Module)


def _is_holder(value: Any) -> bool:
    """Whether it is a plain object with a module among its attributes."""
    attributes = getattr(value, "__dict__", None)
    is_plain = type(attributes) is dict and not isinstance(value, types.ModuleType | types.FunctionType)
    return is_plain and any(map(_holds_module, vars(value).values()))


def _variables(function: types.FunctionType, callers: tuple[types.FunctionType, ...] = ()) -> dict[str, Any]:
    """The globals, closure variables and defaults of a function that lead to a module, a tensor or a device."""
    found = {name: function.__globals__.get(name) for name in _global_names(function.__code__)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            found[name] = cell.cell_contents
    found |= {f"default{index}": value for index, value in enumerate(function.__defaults__ or ())}
    callers = (*callers, function)

    def leads_there(value: Any) -> bool:
        if isinstance(value, types.FunctionType):  # a helper beside it, not a library's
            is_helper = value.__globals__ is function.__globals__ and len(callers) < _HELPER_DEPTH
            return is_helper and value not in callers and bool(_variables(value, callers))
        return _holds(value, _MOVED) or _is_holder(value)

    return {name: value for name, value in found.items() if leads_there(value)}


class Copier:
    """Copies modules and whatever leads to them, passing each tensor through `convert`. All else is shared.

    A stored dtype follows `convert`, and a stored device becomes `device`, as if the module's `to` had been called.
    """

    def __init__(self, convert: Callable[[torch.Tensor], torch.Tensor], device: torch.device | None = None) -> None:
        self._convert, self._device = convert, device
        self._forward_variables = functools.cache(_variables)
        self._memo: dict[int, tuple[Any, Any]] = {}  # holds the original too, so that its id is not reused
        self.pairs: list[tuple[nn.Module, nn.Module]] = []
        self.dropped_backward_hooks = False

    def model(self, model: Any) -> nn.Module:
        """A frozen copy in eval mode."""
        result = self._copy(model)
        if not isinstance(result, nn.Module):
            inner = {id(child) for _, twin in self.pairs for child in twin.children()}
            roots = [twin for _, twin in self.pairs if id(twin) not in inner]
            names = ["model"] if len(roots) == 1 else [f"model{index}" for index in range(len(roots))]
            result = FunctionModel(result, dict(zip(names, roots, strict=True)))
        scripts = (twin for _, twin in self.pairs if isinstance(twin, torch.jit.ScriptModule))
        for part in (part for script in scripts for part in script.modules()):
            part.training = False
            _unfuse(part)
        if isinstance(result, FunctionModel):
            result.training = False
        return result

    def _copy(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (dict, OrderedDict, set) and not value:  # each module has a dozen, for hooks
            return self._memo.setdefault(id(value), (value, type(value)()))[1]
        value = unwrapped(value)
        if id(value) not in self._memo:
            self._memo[id(value)] = (value, value)  # ends cycles through containers
            self._memo[id(value)] = (value, self._fresh(value))
        return self._memo[id(value)][1]

    def _fresh(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            return self._script(value)
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, torch.Tensor):
            tensor = self._convert(value.detach())
            return nn.Parameter(tensor, requires_grad=False) if isinstance(value, nn.Parameter) else tensor
        if isinstance(value, torch.dtype) and value in _FLOATS:
            return self._convert(torch.empty(0, dtype=value, device="cpu")).dtype
        if isinstance(value, torch.device):
            return self._device or value
        if type(value) in (dict, OrderedDict):
            return type(value)((key, self._copy(item)) for key, item in value.items())
        if type(value) in (list, tuple):
            return type(value)(self._copy(item) for item in value)
        if type(value) is set:
            return set(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self._copy(value.__func__), self._copy(value.__self__))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, functools.partial):
            return functools.partial(self._copy(value.func), *self._copy(value.args), **self._copy(value.keywords))
        return (
            self._twin(value) if _is_holder(value) or (isinstance(value, UserDict) and _holds(value, _MOVED)) else value
        )

    def _twin(self, value: Any) -> Any:
        try:
            twin = object.__new__(type(value))
        except TypeError:  # a class with a built-in base
            twin = copy.copy(value)
        self._memo[id(value)] = (value, twin)
        twin.__dict__.update(
            {key: self._copy(item) for key, item in vars(value).items() if key != "_compiled_call_impl"}
        )
        return twin

    def _module(self, module: nn.Module) -> nn.Module:
        twin = self._twin(module)
        for hooks in _BACKWARD_HOOKS:
            if own := vars(twin).get(hooks):
                self.dropped_backward_hooks = True
                vars(twin).setdefault(_SET_ASIDE, {})[hooks] = own
            twin.__dict__[hooks] = OrderedDict()
        # Not through eval(), which calls train(): people override that, even with their training loop.
        vars(twin)["training"] = False
        if type(twin) in (nn.RNN, nn.GRU, nn.LSTM):  # cuDNN has no backward pass in eval mode
            vars(twin).update(training=True, dropout=0.0)
        _unfuse(twin)
        for name in ("device", "_device"):
            if self._device is not None and isinstance(vars(twin).get(name), str):
                vars(twin)[name] = str(self._device)
        forward = getattr(type(module), "forward", None)
        if "forward" not in vars(twin) and isinstance(forward, types.FunctionType) and self._forward_variables(forward):
            twin.forward = types.MethodType(self._function(forward), twin)
        self.pairs.append((module, twin))
        return twin

    def _script(self, module: torch.jit.ScriptModule) -> nn.Module:
        twin = copy.deepcopy(module)
        for part in twin.modules():
            for name, tensor in (*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)):
                setattr(part, name, self._convert(tensor.detach()))
        self.pairs.append((module, twin))
        return twin

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        variables = _variables(function)
        if not variables:
            return function
        code = function.__code__
        copies = {name: self._copy(value) for name, value in variables.items()}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(copies[name]) if name in copies else cell for name, cell in cells)
        replaced = {name: copies[name] for name in _global_names(code) if name in copies}
        scope = function.__globals__ | replaced if replaced else function.__globals__
        twin = types.FunctionType(code, scope, function.__name__, self._copy(function.__defaults__), closure)
        twin.__kwdefaults__ = self._copy(function.__kwdefaults__)
        return twin
