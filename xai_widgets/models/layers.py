"""Finds Grad-CAM's layer by running the model, and reads that layer in later passes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from xai_widgets.models.layouts import Grid, Layout, map_layout, token_layout
from xai_widgets.models.ops import Watch, graph_nodes

_COPIES = ("clone", "copy_", "_to_copy", "empty_like", "constant_pad_nd", "bernoulli_")


@dataclass(frozen=True)
class Layer:
    """Where to read a feature map during a forward pass."""

    name: str
    place: str  # "output" or "input" of a module, or an "operator"
    owner: str  # the module's or the operator's name
    call: int  # which of the owner's calls
    shape: tuple[int, ...]  # for one image
    layout: Layout


@dataclass
class _Sighting:
    """One tensor of the surveyed pass, with its place in the graph."""

    layer: Layer
    tensor: Tensor | None  # operators get their place in the graph only after they return
    edge: GradientEdge | None
    in_attention: bool
    is_bundled: bool  # one of several things that its module returns
    gradient: Tensor | None = None


def _first_tensor(value: Any) -> Tensor | None:
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list) and value:
        value = value[0]
    return value if isinstance(value, Tensor) and value.is_floating_point() else None


def _is_attention(module: nn.Module) -> bool:
    name = type(module).__name__.lower()
    return ("attention" in name or "attn" in name) and "block" not in name and "layer" not in name


def _hookable(model: nn.Module) -> dict[str, nn.Module]:
    return {name: part for name, part in model.named_modules() if name and not isinstance(part, torch.jit.ScriptModule)}


def _attached(output: Any) -> Any:
    """A module's output, made fit to differentiate against: a later in-place step would orphan a view's place."""
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.ndim < 3:
        return output
    if not output.requires_grad:  # the model cut the graph before this point
        with torch.enable_grad():
            return output.detach().requires_grad_().clone()
    return output.clone() if output._is_view() else output


class _Survey:
    """Notes, in order, every tensor of one forward pass that could be a feature map."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        self.modules = _hookable(model)
        self.image: Grid = (x.shape[2], x.shape[3])
        self.sightings: list[_Sighting] = []
        self._calls: Counter[Any] = Counter()
        self._running: list[str] = []
        self._grids: list[Grid] = []
        self._last_finished = ""
        self._weights_applied = False  # before that, a tensor is only the picture

    def enter(self, name: str, args: Any) -> None:
        self._sight(f"{name} (input)", "input", name, _first_tensor(args))
        self._running.append(name)

    def leave(self, name: str, output: Any) -> Any:
        self._running.pop()
        self._last_finished = name
        output = _attached(output) if self._weights_applied else output
        self._sight(name, "output", name, _first_tensor(output), bundled=not isinstance(output, Tensor))
        return output

    def operator(self, name: str, tensor: Tensor) -> None:
        self._weights_applied |= "conv" in name or name in ("mm", "addmm", "bmm", "linear")
        inside_leaf = bool(self._running) and not self.modules[self._running[-1]]._modules
        if tensor.ndim == 4 and tensor.is_floating_point() and name not in _COPIES:
            label = name.strip("_") + (f" after {self._last_finished}" if self._last_finished else " (last map)")
            self._sight(label, "operator", name, tensor, keep=not inside_leaf)

    def _sight(
        self, label: str, place: str, owner: str, tensor: Tensor | None, keep: bool = True, bundled: bool = False
    ) -> None:
        key = (place, owner, tuple(tensor.shape[1:]) if place == "operator" and tensor is not None else None)
        call = self._calls[key]
        self._calls[key] += 1
        if tensor is None or not keep or not self._weights_applied:
            return
        in_attention = any(_is_attention(self.modules[name]) for name in self._running)
        layout = self._layout(tensor, place, owner)
        if layout is None or (place != "operator" and not tensor.requires_grad):
            return
        if place == "output" and not layout.is_tokens and not in_attention and self.modules[owner]._parameters:
            self._grids.append(layout.grid)
        layer = Layer(label, place, owner, call, tuple(tensor.shape), layout)
        held, edge = (tensor, None) if place == "operator" else (None, get_gradient_edge(tensor))
        self.sightings.append(_Sighting(layer, held, edge, in_attention, bundled))

    def _layout(self, tensor: Tensor, place: str, owner: str) -> Layout | None:
        if tensor.ndim == 3:
            is_transposed_for_pooling = place == "input" and tensor.stride(2) != 1
            return None if is_transposed_for_pooling else token_layout(tensor.shape, self.image, self._grids)
        last = self.sightings[-1].layer if self.sightings else None
        module = None if place == "operator" else self.modules[owner]
        if type(module) in (nn.LayerNorm, nn.Linear):
            channels_last = True
        elif isinstance(module, nn.Conv2d | nn.BatchNorm2d) or last is None:
            channels_last = False
        else:  # a cube reads both ways, so follow the tensor before it
            channels_last = last.layout.order == "NHWC" and tensor.is_contiguous()
        return map_layout(tensor.shape, self.image, prefer_channels_last=channels_last)


def find_layers(
    model: nn.Module, logits_of: Callable[[Tensor], Tensor], x: Tensor
) -> tuple[dict[str, Layer], str | None]:
    """The feature maps that reach the output, by name, and the name of the one for Grad-CAM."""
    survey, picture = _Survey(model, x), x.clone().requires_grad_()
    with ExitStack() as stack:
        for name, module in survey.modules.items():
            stack.enter_context(module.register_forward_pre_hook(lambda _, args, name=name: survey.enter(name, args)))
            stack.enter_context(module.register_forward_hook(lambda _, __, out, name=name: survey.leave(name, out)))
        stack.enter_context(Watch(survey.operator))
        logits = logits_of(picture)
    reached = _reaching_the_output(survey.sightings, logits)
    layers = {sighting.layer.name: sighting.layer for sighting in reached if sighting.layer.place == "output"}
    outside = [sighting for sighting in reached if not sighting.in_attention]
    # By when each tensor was made: a late module, such as a side head, may be handed an early one.
    outside.sort(key=lambda sighting: sighting.edge.node._sequence_nr() if sighting.edge else 0)
    while outside and (_is_only_the_picture(outside[-1], picture) or _is_the_heads_pooling(outside[-1])):
        outside.pop()
    if not outside:
        return layers, None
    chosen = _choose(outside, survey.modules)
    if chosen.layout.is_tokens and chosen.layout.first_patch == 0:
        layers = {
            name: replace(layer, layout=chosen.layout) if layer.shape[:2] == chosen.shape[:2] else layer
            for name, layer in layers.items()
        }
    return layers | {chosen.name: chosen}, chosen.name


def _is_the_heads_pooling(sighting: _Sighting) -> bool:
    """VGG pools to 7×7 whatever its input, which adds no features and may stretch them."""
    return sighting.edge is not None and sighting.edge.node.name().startswith("AdaptiveAvgPool")


def _is_only_the_picture(sighting: _Sighting, picture: Tensor) -> bool:
    def brings_weights(node: Any) -> bool:
        is_past_a_cut = getattr(node, "variable", picture) is not picture
        return is_past_a_cut or any(word in node.name().lower() for word in ("conv", "mm", "linear"))

    return sighting.edge is None or not any(map(brings_weights, graph_nodes(sighting.edge.node)))


def _reaching_the_output(sightings: list[_Sighting], logits: Tensor) -> list[_Sighting]:
    for sighting in sightings:
        if sighting.tensor is not None and sighting.tensor.requires_grad:
            sighting.edge = get_gradient_edge(sighting.tensor)
    edges = [sighting.edge for sighting in sightings if sighting.edge is not None]
    if not edges or not logits.requires_grad:
        return []
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
    gradients = iter(torch.autograd.grad(logits, edges, mix, allow_unused=True))
    for sighting in sightings:
        sighting.gradient = None if sighting.edge is None else next(gradients)
    return [sighting for sighting in sightings if sighting.gradient is not None]


def _choose(sightings: list[_Sighting], modules: dict[str, nn.Module]) -> Layer:
    last = sightings[-1]
    layout = last.layer.layout
    if layout.is_tokens and last.gradient is not None:
        used = last.gradient.abs().sum(2).flatten().cpu() > 0
        if bool(used.any()) and not bool(used[: math.prod(layout.grid)].any()):  # the class token comes last
            layout = replace(layout, first_patch=0)

        def feeds_patches(sighting: _Sighting) -> bool:
            same = sighting.layer.shape == last.layer.shape and sighting.gradient is not None
            return same and sighting.gradient is not None and bool(layout.as_nchw(sighting.gradient).any())

        if not feeds_patches(last):  # only the class token is read, so go back to before the last attention
            useful = [sighting for sighting in sightings if feeds_patches(sighting)]
            norms = [
                s
                for s in useful
                if s.layer.place == "output" and "norm" in type(modules[s.layer.owner]).__name__.lower()
            ]
            return replace((norms or useful or [last])[-1].layer, layout=layout)

    def rank(sighting: _Sighting) -> tuple[int, bool, int]:
        return (
            ("output", "input", "operator").index(sighting.layer.place),
            sighting.is_bundled,
            sighting.layer.owner.count("."),
        )

    # One tensor has many names; the outermost module's is the one that people know.
    names = [s for s in sightings if s.edge and last.edge and s.edge[:2] == last.edge[:2]]
    return replace(min(names, key=rank).layer, layout=layout)


@contextmanager
def tap(model: nn.Module, layer: Layer) -> Iterator[Callable[[], tuple[Tensor, GradientEdge]]]:
    """Yields a function that, after a forward pass within the block, gives the layer's value and place in the graph."""
    calls: list[Any] = []

    def keep(tensor: Tensor | None) -> None:
        wanted = len(calls) == layer.call and tensor is not None
        calls.append((tensor.detach().clone(), get_gradient_edge(tensor)) if wanted and tensor is not None else None)

    def after(_: nn.Module, __: Any, output: Any) -> Any:
        output = _attached(output)
        keep(_first_tensor(output))
        return output

    def operator(name: str, tensor: Tensor) -> None:
        if name == layer.owner and tuple(tensor.shape[1:]) == layer.shape[1:]:
            calls.append(tensor)

    if layer.place == "operator":
        with Watch(operator):
            yield lambda: (calls[layer.call].detach(), get_gradient_edge(calls[layer.call]))
        return
    module = model.get_submodule(layer.owner)
    if layer.place == "output":
        handle = module.register_forward_hook(after)
    else:
        handle = module.register_forward_pre_hook(lambda _, args: keep(_first_tensor(args)))
    with handle:
        yield lambda: calls[layer.call]
