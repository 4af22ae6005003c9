"""Follows the input through one recorded pass, to see whether the gradient accounts for all changes of the logits.

It does not if the input reaches them through a jump or a detach. Stein's identity needs it to.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from xai_widgets.models.graph.ops import graph_nodes
from xai_widgets.models.graph.pointwise import Formula, Leaf
from xai_widgets.modes import OperatorMode

JUMP, DETACH = "rounding or a comparison", "a detach"
_STEPS = frozenset(
    {"round", "floor", "ceil", "trunc", "frac", "floor_divide", "remainder", "fmod"}
    | {"sign", "sgn", "copysign", "heaviside", "threshold", "hardshrink"}
)
_POINTWISE = _STEPS | {"_to_copy", "masked_fill", "where"}  # beside those that torch tags so
# What ResNets and ViTs are made of. A sigmoid, a clamp or a quotient is not, since each can make a steep gate.
_GENTLE = frozenset(
    {"convolution", "_convolution", "mm", "addmm", "bmm", "baddbmm", "add", "sub", "rsub", "neg", "mul", "mean", "sum"}
    | {"relu", "leaky_relu", "gelu", "silu", "cat", "stack", "clone", "copy", "_unsafe_view", "flip", "roll"}
)
_GENTLE_KINDS = ("batch_norm", "layer_norm", "group_norm", "pool2d", "pool3d", "_pad", "upsample", "scaled_dot_product")
_LEAVE_TORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr)
_LEAST_EFFECT = 1e-4  # of the largest logit


@dataclass(frozen=True)
class Continuity:
    """What one pass shows of whether the gradient accounts for all changes of the logits."""

    broken_by: str = ""  # JUMP or DETACH
    is_certain: bool = False  # if not, the model may hold a steep gate, or a jump outside torch's operators


GENTLE = Continuity(is_certain=True)  # made of the gentle operators alone


def continuity_of(logits_of: Callable[[Tensor], Tensor], x: Tensor) -> Continuity:
    """Watches one pass on x, a batch of one, for what its gradient would miss."""
    if x.device.type in ("lazy", "xla"):  # their tensors have no memory to follow, and asking for it crashes
        return Continuity()
    logits, recorder = _record(logits_of, x, nudges=False)
    flow = recorder.flow_of(logits)
    if flow is None:
        return Continuity()
    if flow.jumps():
        return Continuity(JUMP, is_certain=True)
    if flow.has_detach:  # which does no harm if its value cancels out, as a softmax's maximum does
        nudged, is_finite = _record(logits_of, x, nudges=True)[0], logits.isfinite()
        if not bool((nudged - logits)[is_finite].abs().max() <= _LEAST_EFFECT * logits[is_finite].abs().max()):
            return Continuity(DETACH, is_certain=True)
    has_own_backward = any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in graph_nodes(logits))
    return Continuity(is_certain=flow.is_gentle and not (flow.has_detach or recorder.lost_sight or has_own_backward))


def _record(logits_of: Callable[[Tensor], Tensor], x: Tensor, *, nudges: bool) -> tuple[Tensor, _Recorder]:
    x = x.detach().clone().requires_grad_()
    recorder = _Recorder(x, nudges=nudges)
    with _Exits(recorder), recorder:
        return logits_of(x), recorder


@dataclass(eq=False)
class _Flow:
    """How the values in one piece of memory came from the input."""

    has_jump: bool = False  # before `formula`
    has_detach: bool = False
    is_gentle: bool = True
    has_gradient: bool = True
    formula: Formula | None = None  # the pointwise operators that made it, where a jump may still be mended
    view: Hashable = None  # the part that `formula` describes
    leaves: dict[Hashable, Leaf] = field(default_factory=dict)

    def jumps(self) -> bool:
        if self.formula and self.formula.has_step and not self.formula.jumps:
            self.formula = None  # so that no later chain tests it again
        return self.has_jump or bool(self.formula and self.formula.jumps)


def _memory(tensor: Tensor) -> object:
    """The tensor's storage, which its views and its detached aliases share."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _view(tensor: Tensor) -> Hashable:
    return (tensor.storage_offset(), tensor.shape, tensor.stride()) if tensor.layout == torch.strided else None


def _tensors(values: Any) -> list[Tensor]:
    """Those among an operator's arguments or results, which are nested at most once."""
    outer = values if isinstance(values, tuple | list) else (values,)
    inner = (one for value in outer for one in (value if isinstance(value, tuple | list) else (value,)))
    return [value for value in inner if isinstance(value, Tensor)]


class _Recorder(OperatorMode):
    """Gives a `_Flow` to all that depends on x. With `nudges`, each value is changed where it loses its gradient."""

    def __init__(self, x: Tensor, *, nudges: bool) -> None:
        super().__init__()
        self._flows: Any = WeakIdKeyDictionary()
        self._flows[_memory(x)] = _Flow()
        self._nudges = nudges
        self.lost_sight = False  # a value went to Python or numpy

    def flow_of(self, tensor: Tensor) -> _Flow | None:
        return self._flows.get(_memory(tensor))

    def _is_detached_here(self, tensor: Tensor) -> bool:
        flow = self.flow_of(tensor)
        # Forward gradients are off inside an autograd.Function, which brings a backward pass of its own.
        is_recorded = (tensor.requires_grad and torch.is_grad_enabled()) or not torch._C._is_fwd_grad_enabled()
        return flow is not None and flow.has_gradient and not is_recorded

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        read = [(tensor, flow) for tensor in _tensors((*args, *kwargs.values())) if (flow := self.flow_of(tensor))]
        reads_only_shapes = name.endswith("_like") or name.startswith("new_")
        if not read or func.is_view or torch.Tag.inplace_view in func.tags or reads_only_shapes:
            return func(*args, **kwargs)
        detached = [tensor for tensor, _ in read if self._is_detached_here(tensor)]
        has_gradient = sum(flow.has_gradient for _, flow in read) > len(detached)
        is_gentle = self._is_gentle(name, args, kwargs) and all(flow.is_gentle for _, flow in read)
        has_detach = bool(detached) or any(flow.has_detach for _, flow in read)
        recipe = self._pointwise(func, name, args, kwargs)  # before an in-place operator overwrites its arguments
        if self._nudges and detached:
            changed = {id(tensor) for tensor in detached} - ({id(args[0])} if func._schema.is_mutable else set())
            args = tree_map_only(Tensor, lambda tensor: 1.1 * tensor + 0.1 if id(tensor) in changed else tensor, args)
        output = func(*args, **kwargs)
        results = _tensors(output)
        self.lost_sight |= not results
        has_jump = any(flow.has_jump if recipe else flow.jumps() for _, flow in read) or "quantize" in name
        for result in results:
            is_whole = not (result.is_floating_point() or result.is_complex())  # truth values or indices
            flow = _Flow(has_jump or (is_whole and not recipe), has_detach, is_gentle, has_gradient and not is_whole)
            if recipe and result.numel():
                is_step = is_whole or name in _STEPS or bool(kwargs.get("rounding_mode"))
                flow.formula, flow.view = Formula(*recipe, kwargs, result.shape, is_step), _view(result)
            self._flows[_memory(result)] = flow
        return output

    def _is_gentle(self, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        if name == "div":
            return not kwargs.get("rounding_mode") and not any(map(self.flow_of, _tensors(args[1])))
        if name == "_to_copy":
            return kwargs.get("dtype") in (None, torch.float32, torch.float64)
        return name in _GENTLE or any(kind in name for kind in _GENTLE_KINDS)

    def _pointwise(self, func: Any, name: str, args: Any, kwargs: Any) -> tuple[Any, tuple[Any, ...]] | None:
        """The operator and its arguments for a `Formula`, if it works on each element alone."""
        if name == "index_put" and _fills_a_mask(*args):  # x[x < 0] = 0
            func, args = torch.ops.aten.where.self, (args[1][0], args[2], args[0])
        elif not (torch.Tag.pointwise in func.tags or name in _POINTWISE) or _tensors([*kwargs.values()]):
            return None
        return func, tuple(self._operand(one) if isinstance(one, Tensor) else one for one in args)

    def _operand(self, tensor: Tensor) -> Leaf | Formula:
        if (flow := self.flow_of(tensor)) is None:
            return Leaf(tensor.detach().clone(), varies=False)
        if flow.formula and flow.view == _view(tensor):
            return flow.formula
        flow.has_jump = flow.jumps()  # a view of it ends its chain
        if _view(tensor) not in flow.leaves:
            flow.leaves[_view(tensor)] = Leaf(tensor.detach().clone(), varies=True)
        return flow.leaves[_view(tensor)]


def _fills_a_mask(target: Tensor, indices: list[Tensor | None], value: Tensor, accumulate: bool = False) -> bool:
    mask = indices[0]
    is_mask = mask is not None and mask.dtype == torch.bool and mask.shape == target.shape
    return is_mask and value.ndim == 0 and not accumulate


class _Exits(TorchFunctionMode):
    """Sees values leave torch in the ways that run no operator."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVE_TORCH and self._recorder.flow_of(args[0]):
            self._recorder.lost_sight = True
        return func(*args, **(kwargs or {}))
