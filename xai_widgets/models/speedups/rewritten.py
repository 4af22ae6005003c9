"""A second copy of a model, rewritten to compute the same with less work."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

from xai_widgets.models.private_copy import Copier
from xai_widgets.models.routes import Route
from xai_widgets.models.speedups.arithmetic import in_bfloat16
from xai_widgets.models.speedups.input_readers import Readers, Value
from xai_widgets.models.speedups.packed_convolution import PackedConvolution, bfloat16_convolution, packing_pays
from xai_widgets.models.speedups.wide_linear import WideLinear, onednn_pays
from xai_widgets.models.speedups.winograd import Winograd, winograd_pays

ModuleT = TypeVar("ModuleT", bound=nn.Module)

ALL_REWRITES = ("channels-last", "folded norms", "stem", "pooling first", "wide linears", "packed", "winograd")
_AFFINE_NODES = ("Clone", "Sub", "Add", "Mul", "Div", "ToCopy", "Expand", "Repeat", "ConstantPadNd")


def is_worth_rewriting(model: nn.Module, x: Tensor) -> bool:
    """A transformer's one convolution would not repay the check, but its linear layers may."""
    parts = list(model.modules())
    linears = (part for part in parts if isinstance(part, nn.Linear) and _is(nn.Linear, part))
    return sum(map(_is_plain_conv, parts)) > 1 or any(onednn_pays(linear, x.shape) for linear in linears)


def _is_unhooked(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _is(kind: type[ModuleT], module: nn.Module) -> TypeGuard[ModuleT]:
    return type(module) is kind and _is_unhooked(module)


def _is_plain_conv(module: nn.Module) -> bool:
    return _is(nn.Conv2d, module) and module.padding_mode == "zeros"


def _can_be_rewritten(module: nn.Module) -> bool:
    if getattr(module, "return_indices", False):
        return False
    others = (nn.Linear, nn.ReLU, nn.MaxPool2d)
    return _is_plain_conv(module) or _after_norm(module) is not None or any(_is(kind, module) for kind in others)


def _after_norm(module: Any) -> Callable[[Tensor], Tensor] | None:
    """What a batch norm still does once folded away; None if it cannot be folded."""
    if getattr(module, "running_var", None) is None or not _is_unhooked(module):
        return None
    if type(module).__name__ in ("BatchNorm2d", "FrozenBatchNorm2d", "SyncBatchNorm"):
        return lambda x: x
    return module.act if type(module).__name__ == "BatchNormAct2d" else None  # timm's


class _StemReached(Exception):
    """Ends a forward pass after its first convolution."""


class _Root(torch.autograd.Function):
    """Starts a graph at a tensor. Unlike a leaf, the result may be changed in place."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, box: list[Tensor]) -> Tensor:
        return box[0].detach()


class _Path:
    """What the rewritten convolutions need to know about the pass that is running."""

    active = False
    stem: Callable[[Callable[[], Tensor]], Tensor] | None = None


class _Convolution:
    """Stands in for a convolution's `forward`, with the norm after it folded in."""

    def __init__(self, conv: nn.Conv2d, norm: Any, memory_format: torch.memory_format, path: _Path) -> None:
        weight: Tensor = conv.weight
        bias: Tensor | None = conv.bias
        if norm is not None:
            scale = (norm.running_var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
            bias = ((0 if bias is None else bias) - norm.running_mean) * scale + (0 if norm.bias is None else norm.bias)
            weight = weight * scale.view(-1, 1, 1, 1)
        weight = weight.contiguous(memory_format=memory_format)
        self.weight, self.bias = weight, bias
        geometry: Any = (conv.stride, conv.padding, conv.dilation, conv.groups)
        self._path = path
        self.is_stem = False

        def unpacked(x: Tensor) -> Tensor:
            return (bfloat16_convolution if in_bfloat16() else F.conv2d)(x, weight, bias, *geometry)

        self.direct: Callable[[Tensor], Tensor] = unpacked
        self.on_path: Callable[[Tensor], Tensor] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.is_stem and self._path.stem is not None:
            return self._path.stem(functools.partial(self.direct, x))
        return self.on_path(x) if self.on_path is not None and self._path.active else self.direct(x)


class _Wiring:
    """How the modules that could be rewritten are connected, from one pass."""

    def __init__(self, route: Route, x: Tensor) -> None:
        calls: list[tuple[nn.Module, torch.Size, Any, Value | None, int]] = []
        made: dict[Value | None, nn.Module] = {}
        leaf = x.clone().requires_grad_()
        readers = Readers(leaf)

        def before(part: nn.Module, args: Any) -> None:
            calls.append((part, args[0].shape, args[0].grad_fn, readers.value_of(args[0]), len(readers.values)))

        with ExitStack() as hooks:
            for part in list(filter(_can_be_rewritten, route.module.modules())):
                hooks.enter_context(part.register_forward_pre_hook(before))
                hooks.enter_context(part.register_forward_hook(lambda m, _, y: made.update({readers.value_of(y): m})))
            with readers:
                route.logits(leaf)
        times = Counter(call[0] for call in calls)
        self.input_shapes = {part: shape for part, shape, *_ in calls}
        self.only_reader: dict[nn.Module, nn.Module] = {}
        self.stem = None  # the convolution that is affine in the input, and alone reads it
        if readers.branches:  # a point on the path may be wired otherwise than the image
            return
        for part, _, node, value, earlier in calls:
            if times[part] > 1 or value is None or value.reads > 1:
                continue
            if value in made and times[made[value]] == 1:
                self.only_reader[made[value]] = part
            if self.stem is None and _is_plain_conv(part) and node is not None and _is_affine_chain(node):
                self.stem = part if all(one.reads == 1 for one in readers.values[:earlier]) else None


class RewrittenRoute(Route):
    """Runs a second copy, so that Grad-CAM, Guided Backprop and users' methods never see a rewrite."""

    def __init__(self, plain: Route, x: Tensor, allowed: tuple[str, ...]) -> None:
        super().__init__(Copier(lambda tensor: tensor).model(plain.module), plain.head)
        self._path = _Path()
        wiring = _Wiring(self, x)
        applied = set()
        convolutions = [part for part in wiring.input_shapes if isinstance(part, nn.Conv2d)]
        if "channels-last" in allowed and x.device.type in ("cpu", "cuda") and len(convolutions) > 1:
            self.memory_format = torch.channels_last
            applied.add("channels-last")
        for part, shape in wiring.input_shapes.items():
            reader = wiring.only_reader.get(part)
            if isinstance(part, nn.Conv2d):
                applied |= self._rewrite_convolution(part, wiring, allowed)
            elif isinstance(part, nn.ReLU) and isinstance(reader, nn.MaxPool2d) and "pooling first" in allowed:
                vars(part)["forward"] = lambda x: x
                vars(reader)["forward"] = lambda x, pool=reader: nn.MaxPool2d.forward(pool, x).relu()
                applied.add("pooling first")
            elif isinstance(part, nn.Linear) and "wide linears" in allowed and onednn_pays(part, shape):
                vars(part)["forward"] = lambda x, layer=part: WideLinear.apply(x, layer)
                applied.add("wide linears")
        self.rewrites = tuple(name for name in ALL_REWRITES if name in applied)

    def _rewrite_convolution(self, conv: nn.Conv2d, wiring: _Wiring, allowed: tuple[str, ...]) -> set[str]:
        applied = set()
        norm = wiring.only_reader.get(conv) if "folded norms" in allowed else None
        if (rest := _after_norm(norm)) is not None:
            vars(norm)["forward"] = rest
            applied.add("folded norms")
        rewritten = _Convolution(conv, None if rest is None else norm, self.memory_format, self._path)
        if conv is wiring.stem and "stem" in allowed:
            rewritten.is_stem = True
            applied.add("stem")
        elif "winograd" in allowed and winograd_pays(conv, wiring.input_shapes[conv]):
            rewritten.on_path = Winograd(rewritten.weight, rewritten.bias)
            applied.add("winograd")
        elif "packed" in allowed and packing_pays(conv):
            rewritten.direct = PackedConvolution(conv, rewritten.weight, rewritten.bias)
            applied.add("packed")
        vars(conv)["forward"] = rewritten
        return applied

    def _stem_output(self, inputs: Tensor) -> Tensor:
        outputs = []

        def stop(direct: Callable[[], Tensor]) -> Tensor:
            outputs.append(direct())
            raise _StemReached

        self._path.stem = stop
        try:
            self.logits(inputs)
        except _StemReached:
            pass
        finally:
            self._path.stem = None
        return outputs[0]

    def _enter_path(self, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
        if "stem" not in self.rewrites:
            return super()._enter_path(starts, ends)
        ends = ends.detach().requires_grad_()
        start, end = self._stem_output(starts), self._stem_output(ends)
        return start, end.detach() - start, lambda gradient: torch.autograd.grad(end, ends, gradient)[0].contiguous()

    def _along_path(self, points: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor | GradientEdge]:
        self._path.active = True
        try:
            if "stem" not in self.rewrites:
                return super()._along_path(points, shape)
            root = _Root.apply(points.new_zeros(()).requires_grad_(), [points])
            edge = get_gradient_edge(root)
            self._path.stem = lambda _: root
            unread = points.new_zeros(()).expand(len(points), *shape)
            return self.head.logits(self.module, unread), edge
        finally:
            self._path.active, self._path.stem = False, None


def _is_affine_chain(node: Any) -> bool:
    """Whether a single line of affine steps leads from the input to this node."""
    while "AccumulateGrad" not in node.name():
        parents = [parent for parent, _ in node.next_functions if parent is not None]
        is_divisor = node.name().startswith("Div") and node.next_functions[0][0] is None
        if len(parents) != 1 or is_divisor or node.name().partition("Backward")[0] not in _AFFINE_NODES:
            return False
        node = parents[0]
    return True
