"""Lists every tensor of one forward pass that could be a feature map, and that reaches the output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from xai_widgets.axes import PICTURE, SIGNAL
from xai_widgets.models.feature_maps.layouts import Grid, Layout, map_layout, token_layout
from xai_widgets.models.feature_maps.sites import Site, attached, call_key, first_tensor
from xai_widgets.models.graph.ops import Watch

_COPIES = ("clone", "copy_", "_to_copy", "empty_like", "constant_pad_nd", "bernoulli_")


@dataclass(eq=False)
class CandidateTensor:
    """One name of one tensor, with its place in the graph."""

    name: str
    site: Site
    guess: Layout | None  # from its shape
    in_attention: bool
    is_bundled: bool  # one of several things that its module returns
    is_norm: bool
    is_recurrent: bool = False  # the output of an LSTM or the like
    edge: Any = None  # a GradientEdge, once the pass is over
    gradient: Any = None  # of the output, for tokens

    @property
    def key(self) -> tuple[Any, int]:
        """Its edge as a node's `next_functions` has it, which is the same for all of a tensor's names."""
        return self.edge.node, self.edge.output_nr

    @property
    def time(self) -> int:
        """When the tensor was made: a late module, such as a side head, may be handed an early one."""
        return self.edge.node._sequence_nr()


def _is_attention(module: nn.Module) -> bool:
    name = type(module).__name__.lower()
    return ("attention" in name or "attn" in name) and "block" not in name and "layer" not in name


class Survey:
    """Runs the model on x, a batch of one. It holds that pass's graph, so keep it no longer than needed."""

    def __init__(self, model: nn.Module, logits_of: Callable[[Tensor], Tensor], x: Tensor) -> None:
        parts = model.named_modules()
        self._modules = {name: part for name, part in parts if name and not isinstance(part, torch.jit.ScriptModule)}
        self.image: Grid = tuple(x.shape[2:])
        self._ranks = (x.ndim, 4)  # of the tensors that may be maps: a Conv2d also serves signals and slices
        self.grids: list[Grid] = []  # of the maps that a layer with weights made
        self.candidates: list[CandidateTensor] = []
        self.views = 0  # the size of the batch that the first convolution ran on
        self._unplaced: list[tuple[CandidateTensor, Tensor]] = []  # operators get their place only after they return
        self._calls: Counter[Any] = Counter()
        self._running: list[tuple[str, bool]] = []  # each with whether it is, or is within, an attention
        self._last_finished, self._had_channels_last = "", False
        self._channels = 0  # of the last of the `grids`
        self._weights_applied = False  # before that, a tensor is only the picture
        self.picture = x.clone().requires_grad_()
        with ExitStack() as stack:
            for name, module in self._modules.items():
                stack.enter_context(module.register_forward_pre_hook(lambda _, args, n=name: self._enter(n, args)))
                stack.enter_context(module.register_forward_hook(lambda _, __, out, n=name: self._leave(n, out)))
            stack.enter_context(Watch(self._operator))
            self.logits = logits_of(self.picture)
        self.candidates = self._reaching_the_output()

    def _enter(self, name: str, args: Any) -> None:
        self._sight(f"{name} (input)", "input", name, first_tensor(args))
        self._running.append((name, self._in_attention or _is_attention(self._modules[name])))

    @property
    def _in_attention(self) -> bool:
        return bool(self._running) and self._running[-1][1]

    def _leave(self, name: str, output: Any) -> Any:
        self._running.pop()
        self._last_finished = name
        output = attached(output) if self._weights_applied else output
        self._sight(name, "output", name, first_tensor(output), bundled=not isinstance(output, Tensor))
        return output

    def _operator(self, name: str, tensor: Tensor) -> None:
        if "conv" in name and tensor.ndim in self._ranks:
            self.views = self.views or len(tensor)
        self._weights_applied |= "conv" in name or name in ("mm", "addmm", "bmm", "linear")
        if tensor.ndim in self._ranks and tensor.is_floating_point() and name not in _COPIES:
            inside_leaf = bool(self._running) and not self._modules[self._running[-1][0]]._modules
            label = name.strip("_") + (f" after {self._last_finished}" if self._last_finished else " (last map)")
            self._sight(label, "operator", name, tensor, keep=not inside_leaf)

    def _sight(
        self, label: str, place: str, owner: str, tensor: Tensor | None, keep: bool = True, bundled: bool = False
    ) -> None:
        shape = () if tensor is None else tuple(tensor.shape)
        call = self._calls[key := call_key(place, owner, shape)]
        self._calls[key] += 1
        if tensor is None or not keep or not self._weights_applied or not (place == "operator" or tensor.requires_grad):
            return
        module = None if place == "operator" else self._modules[owner]
        is_last, is_signal = self._channels_last(module, tensor), len(self.image) == SIGNAL
        if len(shape) == 3 and (not is_signal or is_last or shape[0] != 1):
            is_transposed_for_pooling = place == "input" and tensor.stride(2) != 1
            if is_transposed_for_pooling or min(shape[:2]) != 1 or max(shape[:2]) == 1:
                return
            guess = token_layout(shape, self.image, self.grids)
        elif (guess := map_layout(shape, self.image, prefer_channels_last=is_last)) is None:
            return
        if guess:
            is_map = is_signal or not guess.is_tokens
            self._had_channels_last = is_map and guess.has_channels_last
            if is_map and place == "output" and not self._in_attention and module is not None and module._parameters:
                self.grids.append(guess.grid)
                self._channels = shape[guess.order.index("C")]
        is_norm = place == "output" and "norm" in type(module).__name__.lower()
        candidate = CandidateTensor(label, Site(place, owner, call, shape), guess, self._in_attention, bundled, is_norm)
        candidate.is_recurrent = place == "output" and isinstance(module, nn.RNNBase)
        self.candidates.append(candidate)
        if place == "operator":
            self._unplaced.append((candidate, tensor))
        else:
            candidate.edge = get_gradient_edge(tensor)

    def _channels_last(self, module: nn.Module | None, tensor: Tensor) -> bool:
        if type(module) in (nn.LayerNorm, nn.Linear) or isinstance(module, nn.RNNBase):
            return True
        if isinstance(module, nn.modules.conv._ConvNd | nn.modules.batchnorm._BatchNorm):
            return False
        first, last = (tensor.ndim > 2 and tensor.shape[axis] == self._channels for axis in (1, -1))
        if len(self.image) != PICTURE and first != last:
            return last
        return self._had_channels_last and tensor.is_contiguous()  # a cube reads both ways: follow the one before

    def _reaching_the_output(self) -> list[CandidateTensor]:
        for candidate, tensor in self._unplaced:
            candidate.edge = get_gradient_edge(tensor) if tensor.requires_grad else None
        self._unplaced.clear()
        placed = [candidate for candidate in self.candidates if candidate.edge is not None]
        if not placed or not self.logits.requires_grad:
            return []
        edges: list[GradientEdge] = [candidate.edge for candidate in placed]
        mix = torch.randn(self.logits.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(self.logits)
        gradients = torch.autograd.grad(self.logits, edges, mix, allow_unused=True, retain_graph=True)
        for candidate, gradient in zip(placed, gradients, strict=True):
            candidate.gradient = gradient if len(candidate.site.shape) == 3 else None
        return [candidate for candidate, gradient in zip(placed, gradients, strict=True) if gradient is not None]
