"""Finds the inputs of a transformer's blocks by their skip connections, and how their cells lie on the image."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge

from xai_widgets.errors import Unavailable, is_out_of_memory
from xai_widgets.models.feature_maps.coverage import Extent
from xai_widgets.models.feature_maps.layers import Layer
from xai_widgets.models.feature_maps.layouts import Grid, Layout, map_layout, possible_layouts, token_layout
from xai_widgets.models.feature_maps.probe import LayoutProbe
from xai_widgets.models.feature_maps.sites import Site
from xai_widgets.models.graph.libra import is_attention, rule_of
from xai_widgets.models.graph.ops import operation
from xai_widgets.modes import OperatorMode

_WEIGHTED = frozenset({"Mm", "Addmm", "Bmm", "Convolution"})


def _branch(start: GradientEdge, end: Any) -> set[Any]:
    """The nodes since `start` that lead to `end`. Empty unless `end` is computed from `start`."""
    stack, seen, is_joined = [end], {end}, False
    while stack:
        for parent, place in stack.pop().next_functions:
            is_joined |= parent is start.node and place == start.output_nr
            if parent is not None and parent not in seen and parent._sequence_nr() > start.node._sequence_nr():
                seen.add(parent)
                stack.append(parent)
    return seen if is_joined else set()


class BlockInputs(OperatorMode):
    """Collects each x of a sum x + branch(x) whose branch has weights, and attention, a layer norm or a gate.

    An attention and the MLP after it are one block.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Tensor] = []
        self.edges: list[GradientEdge] = []
        self.grids: list[Grid] = []  # of the convolutions' results
        self._follows_attention = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in ("add", "add_", "addcmul", "addcmul_"):
            terms = [one for one in args if isinstance(one, Tensor) and one.grad_fn is not None]
            if len(terms) == 2 and terms[0].shape == terms[1].shape:
                self._see_sum(*sorted(terms, key=lambda one: one.grad_fn._sequence_nr()))  # type: ignore[union-attr]
        output = func(*args, **(kwargs or {}))
        if name.endswith("convolution") and output.ndim > 2:
            self.grids.append(tuple(output.shape[2:]))
        return output

    def _see_sum(self, skip: Any, other: Tensor) -> None:
        branch = _branch(edge := GradientEdge(skip.grad_fn, skip.output_nr), other.grad_fn)
        if _WEIGHTED.isdisjoint(map(operation, branch)):
            return
        attends = any(map(is_attention, branch))
        if attends or (not self._follows_attention and any(map(rule_of, branch))):
            self.values.append(skip.detach().clone())  # the sum may be in place
            self.edges.append(edge)
        self._follows_attention = attends


def _blocks_of(logits_of: Callable[[Tensor], Tensor], images: Tensor) -> BlockInputs:
    with torch.enable_grad(), BlockInputs() as blocks:
        logits_of(images.detach().requires_grad_())
    return blocks


class _BlockProbe(LayoutProbe):
    """Its sites are blocks' inputs, by their number."""

    def _run(self, sites: list[Site]) -> dict[Site, list[Tensor]]:
        try:
            batches = [_blocks_of(self._logits_of, images).values for images in self._images().split(self._batch)]
            return {site: [values[site.call] for values in batches] for site in sites}
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}  # a model that cannot run on noise gives no evidence


@dataclass(frozen=True)
class Blocks:
    """How the blocks' inputs lie on the image."""

    layouts: tuple[Layout | None, ...]  # None where the cells have no place on it
    box: Extent | None  # where they lie, if they do not cover just the image


def find_blocks(
    model: nn.Module, logits_of: Callable[[Tensor], Tensor], x: Tensor, batch: int, layer: Layer | None
) -> Blocks:
    """x is a batch of one, and `layer` the model's last feature map."""
    boxes = {branch.box for branch in layer.branches} if layer else {None}
    if len(boxes) > 1:
        raise Unavailable("the model's branches crop or pad the image differently, so their blocks do not line up")
    (box,), image = boxes, tuple(x.shape[2:])
    found = _blocks_of(logits_of, x)
    grids = [grid for grid in found.grids if len(grid) == len(image)]
    sites = [Site("block", "", number, tuple(value.shape)) for number, value in enumerate(found.values)]
    maps = [one for one in sites if len(one.shape) in (3, x.ndim) and 1 in one.shape[: 1 + (len(one.shape) == 3)]]
    probe = _BlockProbe(model, logits_of, x, batch)
    probe.watch(maps)
    known = {branch.site.shape: branch.layout for branch in layer.branches} if layer else {}
    layouts: dict[Site, Layout] = {}
    is_reordered = False
    for site in maps:
        guess = known.get(site.shape) or (
            token_layout(site.shape, image, grids)
            if len(site.shape) == 3
            else map_layout(site.shape, image, prefer_channels_last=False)
        )
        fit = probe.best_fit(site, guess, functools.partial(possible_layouts, site.shape, image, grids), box)
        is_reordered |= bool(fit and fit.is_refuted)
        # Deep cells see the whole image, so they neither confirm nor refute the order of the blocks before them.
        if fit and (fit.is_confirmed or (layouts and not is_reordered)):
            layouts[site] = known[site.shape] = fit.layout
    return Blocks(tuple(map(layouts.get, sites)), box)
