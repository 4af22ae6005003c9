"""Rewrites that make a model faster, each used only if it agrees with the untouched model."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

from xai_widgets.models.first_pass import FirstPass
from xai_widgets.models.ops import graph_nodes
from xai_widgets.models.private_copy import Copier
from xai_widgets.models.routes import Route, gradient_of, scores_of
from xai_widgets.models.winograd import Winograd, winograd_pays

_TOLERANCES = (1e-4, 5e-3, 5e-3)  # of logits, gradients and path gradients, relative to their norms
_AFFINE_NODES = ("Clone", "Sub", "Add", "Mul", "Div", "ToCopy", "Expand", "Repeat", "ConstantPadNd")
ALL_REWRITES = ("channels-last", "folded norms", "stem", "winograd")
_LADDER = (ALL_REWRITES, ALL_REWRITES[:3], ALL_REWRITES[1:3], ALL_REWRITES[:2], ALL_REWRITES[:1])


class Rewrites:
    """A model's rewritten copies. Each is built once, and checked on every image that is to use it."""

    def __init__(self, plain: Route) -> None:
        self._plain = plain
        self._built: dict[tuple[str, ...], Route] = {}

    @functools.cached_property
    def _is_convolutional(self) -> bool:
        return sum(map(_is_plain_conv, self._plain.module.modules())) > 1  # a transformer's one would not repay

    def fastest_route(self, first: FirstPass, batch: int) -> Route:
        """The route with the most rewrites that gives the plain route's logits and gradients on the image."""
        plain, x, target = self._plain, first.x.detach(), first.logits.argmax(1)
        if not self._is_convolutional or first.gradient is None:
            return plain
        right = {1.0: [first.logits.detach(), first.gradient, _path_reading(plain, x, target, batch)]}

        def agrees(route: Route) -> bool:
            # Rounding can flip a ReLU that sits at zero, and one flip can move a gradient by 3%. A fault shows always.
            for scale in (1.0, 0.99, 0.98):
                if scale not in right:
                    right[scale] = _readings(plain, x * scale, target, batch)
                pairs = zip(_readings(route, x * scale, target, batch), right[scale], _TOLERANCES, strict=True)
                close = [(got - wanted).norm() <= limit * wanted.norm() for got, wanted, limit in pairs]
                logits, *gradients = torch.stack(close).tolist()
                if not logits or all(gradients):
                    return bool(logits)
            return False

        for rewrites in _LADDER:
            with suppress(Exception):  # such as .view() on a channels-last tensor
                if rewrites not in self._built:
                    self._built[rewrites] = RewrittenRoute(plain, x, rewrites)
                if agrees(self._built[rewrites]):
                    return self._built[rewrites]
        return plain


def _path_reading(route: Route, x: Tensor, target: Tensor, batch: int) -> Tensor:
    alphas = torch.arange(2, dtype=x.dtype, device=x.device) / 2 + 0.4
    return route.path_gradients(x.flip(3) * 0.25, x, target, alphas, 1 - alphas, batch, lambda: None)


def _readings(route: Route, x: Tensor, target: Tensor, batch: int) -> list[Tensor]:
    leaf = x.detach().requires_grad_()
    logits = route.logits(leaf)
    gradient = gradient_of(scores_of(logits, target).sum(), leaf)
    return [logits.detach(), gradient, _path_reading(route, x, target, batch)]


def _is_unhooked(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _is_plain_conv(module: nn.Module) -> bool:
    return type(module) is nn.Conv2d and module.padding_mode == "zeros" and _is_unhooked(module)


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
        self.weight, self.bias = weight.contiguous(memory_format=memory_format), bias
        self._geometry: Any = (conv.stride, conv.padding, conv.dilation, conv.groups)
        self._path = path
        self.is_stem = False
        self.on_path: Callable[[Tensor], Tensor] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        direct = functools.partial(F.conv2d, x, self.weight, self.bias, *self._geometry)
        if self.is_stem and self._path.stem is not None:
            return self._path.stem(direct)
        return self.on_path(x) if self.on_path is not None and self._path.active else direct()


class RewrittenRoute(Route):
    """Runs a second copy, so that Grad-CAM, Guided Backprop and users' methods never see a rewrite."""

    def __init__(self, plain: Route, x: Tensor, allowed: tuple[str, ...]) -> None:
        super().__init__(Copier(lambda tensor: tensor).model(plain.module), plain.head)
        self._path = _Path()
        norms, stem, shapes = self._survey(x)
        applied = set()
        if "channels-last" in allowed and x.device.type in ("cpu", "cuda"):
            self.memory_format = torch.channels_last
            applied.add("channels-last")
        for conv, shape in shapes.items():
            norm = norms.get(conv) if "folded norms" in allowed else None
            rewritten = _Convolution(conv, norm, self.memory_format, self._path)
            if norm is not None:
                vars(norm)["forward"] = _after_norm(norm)
                applied.add("folded norms")
            if conv is stem and "stem" in allowed:
                rewritten.is_stem = True
                applied.add("stem")
            elif "winograd" in allowed and winograd_pays(conv, shape):
                rewritten.on_path = Winograd(rewritten.weight, rewritten.bias)
                applied.add("winograd")
            vars(conv)["forward"] = rewritten
        self.rewrites = tuple(name for name in ALL_REWRITES if name in applied)

    def _survey(self, x: Tensor) -> tuple[dict[nn.Module, nn.Module], nn.Module | None, dict[nn.Conv2d, torch.Size]]:
        """Norms that alone consume a convolution; the convolution that is affine in the input; and input shapes."""
        calls: list[tuple[Any, Tensor, Any]] = []
        parts = [part for part in self.module.modules() if _is_plain_conv(part) or _after_norm(part) is not None]
        made: dict[Any, Any] = {}
        with ExitStack() as hooks:
            for part in parts:
                hooks.enter_context(part.register_forward_pre_hook(lambda m, a: calls.append((m, a[0], a[0].grad_fn))))
                hooks.enter_context(part.register_forward_hook(lambda m, _, out: made.update({out.grad_fn: m})))
            logits = self.logits(x.clone().requires_grad_())
        uses = Counter(parent for node in graph_nodes(logits) for parent, _ in node.next_functions)
        times = Counter(part for part, _, _ in calls)
        shapes = {part: tensor.shape for part, tensor, _ in calls if isinstance(part, nn.Conv2d)}
        once = [(part, node) for part, _, node in calls if times[part] == 1 and node is not None and uses[node] == 1]
        norms = {
            made[node]: part
            for part, node in once
            if part not in shapes and made.get(node) in shapes and times[made[node]] == 1
        }
        stem = next((part for part, node in once if part in shapes and _is_affine_chain(node, uses)), None)
        return norms, stem, shapes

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


def _is_affine_chain(node: Any, uses: Counter[Any]) -> bool:
    """Whether a single line of affine steps leads from the input to this node."""
    while "AccumulateGrad" not in node.name():
        parents = [parent for parent, _ in node.next_functions if parent is not None]
        is_divisor = node.name().startswith("Div") and node.next_functions[0][0] is None
        if (
            len(parents) != 1
            or uses[parents[0]] != 1
            or is_divisor
            or node.name().partition("Backward")[0] not in _AFFINE_NODES
        ):
            return False
        node = parents[0]
    return True
