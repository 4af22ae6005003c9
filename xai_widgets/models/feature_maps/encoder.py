"""Finds Grad-CAM's layer in a segmenter or a detector, whose last feature maps are its output or a cropped box."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from xai_widgets.axes import keeps_each_axis
from xai_widgets.models.feature_maps.coverage import Extent
from xai_widgets.models.feature_maps.layers import Layer
from xai_widgets.models.feature_maps.lineage import first_met
from xai_widgets.models.feature_maps.search import LayerSearch
from xai_widgets.models.feature_maps.sites import tap
from xai_widgets.models.feature_maps.survey import CandidateTensor
from xai_widgets.models.graph.ops import operation
from xai_widgets.models.head.segmentation import Segmentation, Size, measured_extent
from xai_widgets.models.head.task import Task

_ENCODERS = (("backbone",), ("encoder", "bottleneck"))  # in DETR, the "encoder" comes after the backbone
_HEAD = re.compile(r"(?<!multi)(?<!multi_)head|decod|classifier")


class EncoderSearch(LayerSearch):
    """The default layer is where the encoder or the backbone ends."""

    least_padding = 0.0  # a detector pads to a multiple of its stride, which is several cells of its finest level
    several = "Grad-CAM adds up the maps of {} levels of the feature pyramid, each by its share of the score."

    def __init__(
        self, model: nn.Module, logits_of: Callable[[Tensor], Tensor], x: Tensor, batch: int, task: Task
    ) -> None:
        super().__init__(model, logits_of, x, batch)
        self._model, self._logits_of, self._task = model, logits_of, task
        self._is_cropped = isinstance(task, Segmentation) and task.is_cropped

    @functools.cached_property
    def default(self) -> Layer | None:
        for words in _ENCODERS:
            names = [name for name, _ in self._model.named_modules() if name.rpartition(".")[2] in words]
            if layer := self._ends_of(self._within(*names), names[0] if len(names) == 1 else None):
                return layer
        return self._ends_of(self._history(end), None) if (end := self._bottleneck()) else None

    def named(self, name: str) -> Layer | None:
        """A module that returns several levels stands for all of them."""
        own = [one for one in self._within(name) if one.name == name]
        return super().named(name) if own and not own[-1].is_bundled else self._ends_of(self._within(name), name)

    def _within(self, *modules: str) -> list[CandidateTensor]:
        prefixes = tuple(f"{name}." for name in modules)
        return [one for one in self._outside if one.site.place == "output" and f"{one.name}.".startswith(prefixes)]

    def _ends_of(self, maps: list[CandidateTensor], name: str | None) -> Layer | None:
        """The layer of those maps that the rest of the model reads. `name` is for them all, if there are several."""
        maps = [one for one in maps if one.site.place == "output" or not self._is_cropped]
        if not (ends := self._last_maps(maps)):
            return None
        repeated = {
            one
            for end in ends
            for one in self._history(end)
            if one in ends and one is not end and self._cells(one) == self._cells(end)
        }
        levels = [one for one in ends if one not in repeated]
        deepest = min(levels, key=self._cells)
        # A detector reads each box from the level that suits its size. A segmenter's skips only sharpen the outline.
        if isinstance(self._task, Segmentation) and set(levels) <= set(self._history(deepest)):
            levels = [deepest]
        chosen = [self._before_the_class_token(one, self._history(one)) for one in levels]
        joined = " + ".join(sorted({one.name for one, _ in chosen}))
        return self._layer(name if name and levels[1:] else joined, [*zip(levels, chosen, strict=True)], [])

    def _cells(self, one: CandidateTensor) -> int:
        layout = self._reading(one).layout
        return math.prod(layout.grid) if layout else 0

    def _bottleneck(self) -> CandidateTensor | None:
        """The last map before the grid grows again or forks into heads, for a model that names no encoder."""
        output, bare = (self._survey.logits.grad_fn, self._survey.logits.output_nr), set()

        def has_weights(edge: tuple[torch.autograd.graph.Node, int]) -> bool:
            bare.add(edge)  # it reaches the output through no weights, so it is the output in another form
            return any(word in edge[0].name().lower() for word in ("conv", "mm", "linearbackward"))

        first_met([output], has_weights)
        coarsest: list[CandidateTensor] = []
        fewest: Size = ()
        for one in (one for one in self._outside if one.site.place != "input" and one.key not in bare):
            grid = one.guess.grid if one.guess else ()
            if (one.site.place == "output" and _HEAD.search(one.name)) or _is_pooled_to_a_grid(one):
                if any(earlier.site.place == "output" for earlier in coarsest):  # some call their stem the head
                    break
            elif not grid or not keeps_each_axis(grid, self._survey.image):
                continue
            elif not fewest or math.prod(grid) <= math.prod(fewest):
                coarsest, fewest = [*coarsest, one] if grid == fewest else [one], grid
            elif _is_upsampled(grid, fewest) and coarsest[0].edge.node in self._lineage.ancestors(one.edge.node):
                break

        def is_before_the_fork(one: CandidateTensor) -> bool:  # into a detector's towers for classes and for boxes
            return first_met([output], {one.key, coarsest[0].key}.__contains__) == [one.key]

        is_segmenter = isinstance(self._task, Segmentation)
        return next((one for one in reversed(coarsest) if is_segmenter or is_before_the_fork(one)), None)

    def _box(self, last: CandidateTensor) -> Extent | None:
        """The unpadded kernels that crop the output have cropped the layer too."""
        if not (self._is_cropped and last.guess and last.guess.is_plain and last.site.place == "output"):
            return super()._box(last)
        if last not in self._boxes:
            extent = measured_extent(self._survey.image, last.guess.grid, functools.partial(self._grid_at, last))
            self._boxes[last] = sum(zip(*extent, strict=True), ()) if extent else None
        return self._boxes[last]

    def _grid_at(self, one: CandidateTensor, size: Size) -> Size | None:
        seen: list[Tensor] = []
        picture = self._survey.picture
        # The task cannot read an output of another size, but by then the layer has run.
        with suppress(Exception), torch.no_grad(), tap(self._model, [one.site], lambda _, value: seen.append(value)):
            self._logits_of(picture.new_zeros(1, picture.shape[1], *size))
        return tuple(seen[0].shape[2:]) if seen else None


def _is_upsampled(grid: Size, earlier: Size) -> bool:
    """Whether it has grown by more than padding adds."""
    return any(now >= max(2, 2 * before - 1) for now, before in zip(grid, earlier, strict=True))


def _is_pooled_to_a_grid(one: CandidateTensor) -> bool:
    """Whether it begins a branch of pyramid pooling, which is coarser than the encoder and no part of it."""
    return operation(one.edge.node).startswith("Adaptive") and one.guess is not None and min(one.guess.grid) > 1
