"""Grad-CAM's layer: where to read it, and how its cells lie on the image."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

from xai_widgets.axes import resized, size_in_words
from xai_widgets.errors import Unavailable
from xai_widgets.models.feature_maps.coverage import Extent, ends_of, whole
from xai_widgets.models.feature_maps.layouts import Layout
from xai_widgets.models.feature_maps.sites import Site, tap
from xai_widgets.models.feature_maps.trimming import Ends

NO_FEATURE_MAP = "the model has no spatial feature map that reaches its output"


@dataclass(frozen=True)
class Branch:
    """One feature map."""

    site: Site
    layout: Layout
    box: Extent | None = None  # where it lies on the image, if it does not cover just that
    trimmed: Ends = ()  # what unpadded kernels left without cells


@dataclass(frozen=True)
class Layer:
    """A feature map; or one from each separate branch of a model, such as an ensemble's members."""

    name: str
    branches: tuple[Branch, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def only_branch(self) -> Branch:
        """The layer's one branch, for a method that can read no more than one map of the whole image."""
        if len(self.branches) > 1:
            raise Unavailable(f"it reads one feature map, and {self.name} has several branches. Name one with layer=")
        if self.branches[0].box:
            raise Unavailable("it would stretch its map over the whole image, and the model crops or pads its input")
        return self.branches[0]

    @property
    def grid_in_words(self) -> str:
        return " and ".join(dict.fromkeys(size_in_words(one.layout.upright_grid) for one in self.branches))

    @contextmanager
    def tapped(self, model: nn.Module) -> Iterator[Callable[[], list[tuple[Tensor, GradientEdge]]]]:
        """Yields a function that, after a pass within the block, gives each branch's value and place in the graph."""
        seen: dict[Site, Any] = {}

        def see(site: Site, tensor: Tensor) -> None:
            # An operator's result gets its place only after it returns; a module's may later be changed in place.
            seen[site] = tensor if site.place == "operator" else (tensor.detach().clone(), get_gradient_edge(tensor))

        def read() -> list[tuple[Tensor, GradientEdge]]:
            found = (seen[branch.site] for branch in self.branches)
            return [(one.detach(), get_gradient_edge(one)) if isinstance(one, Tensor) else one for one in found]

        with tap(model, (branch.site for branch in self.branches), see):
            yield read

    def positive_sum(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """ReLU of the sum of one coarse (N, 1, *grid) map for each branch, upsampled on an image of this size."""
        boxes = [branch.box or whole(size) for branch in self.branches]
        trims = [branch.trimmed for branch in self.branches]
        if len(set(zip((coarse.shape for coarse in maps), boxes, trims, strict=True))) == 1:
            return laid_on_image(sum(maps[1:], maps[0]).relu(), boxes[0], size, trims[0])
        # A cell's value is what its whole area adds to the logit.
        areas = [math.prod(_sides(box)) / math.prod(m.shape[2:]) for m, box in zip(maps, boxes, strict=True)]
        parts = zip(maps, boxes, areas, trims, strict=True)
        fine = [laid_on_image(coarse * min(areas) / area, box, size, trim) for coarse, box, area, trim in parts]
        return torch.stack(fine).sum(0).relu()


def _sides(box: Extent) -> list[int]:
    return [end - start for start, end in ends_of(box)]


def _fading_out(coarse: Tensor, size: Sequence[int], trimmed: Ends) -> Tensor:
    """The outer cells also read the trimmed ends, though less and less."""
    fine = resized(coarse, [n - sum(ends) for n, ends in zip(size, trimmed, strict=True)])
    for axis, (n, (start, end)) in enumerate(zip(size, trimmed, strict=True), 2):
        places = torch.arange(n, device=fine.device)
        ramp = torch.minimum((places + 1) / (start + 1), (n - places) / (end + 1)).clamp(max=1)
        fine = (fine.movedim(axis, -1)[..., (places - start).clamp(0, n - start - end - 1)] * ramp).movedim(-1, axis)
    return fine.contiguous()


def laid_on_image(coarse: Tensor, box: Extent, size: Sequence[int], trimmed: Ends = ()) -> Tensor:
    if trimmed:
        return _fading_out(coarse, size, trimmed)
    fine = resized(coarse, _sides(box))
    margins = [one for (start, end), n in zip(ends_of(box)[::-1], size[::-1], strict=True) for one in (start, n - end)]
    return F.pad(fine, margins) if any(margins) else fine
