"""A segmenter's f is the mean of the class's logit over a region.

Vinogradova et al., "Towards Interpretable Semantic Segmentation via Gradient-Weighted Class Activation Mapping" (2020).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from xai_widgets.axes import resized, size_in_words
from xai_widgets.errors import InputError
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.head.classification import most_unlike
from xai_widgets.models.head.meaning import AS_THEY_ARE, SIGMOID, SOFTMAX, VALUE, probabilities_of, with_other_class
from xai_widgets.models.head.task import Findings, Namer, NothingToExplain, Subject, Task
from xai_widgets.records import Prediction, in_words

Size = tuple[int, ...]
Extent = tuple[tuple[int, int], ...]  # along each axis of the input, the first pixel and the one after the last
GROWTH = 32  # pixels by which an input is enlarged, to see how a grid follows; a multiple of the usual strides
_BACKGROUNDS = ("background", "bg", "unlabeled", "unlabelled", "void", "none", "class 0")
_NAMED_IN_MESSAGE = 5


@dataclass(frozen=True)
class Segmentation(Task):
    """The output's cells are laid bilinearly on their extent, as the libraries do it."""

    name = "segmenter"
    size: Size  # of the input
    grid: Size  # of the output
    extent: Extent
    reading: str
    weights: Tensor | None = field(default=None, compare=False)  # each cell's share in the region's mean

    def scores(self, output: Any, inputs: Tensor) -> Tensor:
        return self.means(output.reshape(len(inputs), -1, math.prod(self.grid)))

    def means(self, cells: Tensor) -> Tensor:
        """(N, classes), from (N, channels, cells)."""
        # Not a matrix product, whose rounding over so many terms would drown infidelity's small drops.
        means = cells.mean(2) if self.weights is None else (cells * self.weights.to(cells.device)).sum(2)
        return with_other_class(means, self.reading)

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in self.extent)

    @property
    def is_cropped(self) -> bool:
        return self.extent != whole_extent(self.size)

    def on_extent(self, cells: Tensor) -> Tensor:
        """(channels, *extent), from (channels, cells)."""
        return resized(cells.view(1, -1, *self.grid), [stop - start for start, stop in self.extent])[0]

    def fixed_on(self, region: Tensor, dtype: torch.dtype) -> Segmentation:
        """Upsampling is linear, so the region is brought down to the cells once, and no pass upsamples."""
        with exact_autograd(region.device):
            cells = torch.zeros(math.prod(self.grid), dtype=torch.float64, device=region.device, requires_grad=True)
            (weights,) = torch.autograd.grad(self.on_extent(cells)[0][region[self.window].clone()].mean(), cells)
            return replace(self, weights=weights.to(dtype))

    def findings(self, clean: Tensor, label: Namer) -> Findings:
        return Segments(self, clean, label)


def whole_extent(size: Size) -> Extent:
    return tuple((0, length) for length in size)


def measured_extent(size: Size, grid: Size, grid_at: Callable[[Size], Size | None]) -> Extent | None:
    """Where a grid lies on the input. None if that cannot be told.

    Half as many cells may cover it all, or only its middle. How many more a larger input gets tells their stride.
    """
    round_size = tuple(-(-length // GROWTH) * GROWTH for length in size)
    first = grid if round_size == size else grid_at(round_size)
    second = grid_at(tuple(length + GROWTH for length in round_size))
    if first is None or second is None:  # the model takes just this size
        stride = round(size[0] / grid[0]) or 1
        return (
            whole_extent(size) if all(abs(n - g * stride) < stride for n, g in zip(size, grid, strict=True)) else None
        )
    if first == second:  # the model resizes its input
        return whole_extent(size)
    extent = []
    for length, cells, round_length, before, after in zip(size, grid, round_size, first, second, strict=True):
        if after <= before:
            return None
        stride, rest = divmod(GROWTH, after - before)
        if rest or abs(spare := length - cells * stride) < stride:
            extent.append((0, length))
        elif spare < 0:  # the model pads its input, on one side or on both
            return None
        else:  # unpadded kernels take from both ends, and pooling an odd length from the far end alone
            start = max(0, min(spare, round_length - before * stride)) // 2
            extent.append((start, start + cells * stride))
    return tuple(extent)


class Segments(Findings):
    """The classes of one image, with their pixels."""

    def __init__(self, task: Segmentation, cells: Tensor, label: Namer) -> None:
        self._task, self._cells, self._label = task, cells, label
        values = task.on_extent(cells)
        if len(cells) == 1:
            values = with_other_class(values[None], task.reading)[0]
        adds_up = task.reading == AS_THEY_ARE and bool(((cells.sum(0) - 1).abs() < 1e-3).all())
        is_exclusive = task.reading == SOFTMAX or adds_up or (len(cells) == 1 and task.reading != VALUE)
        # Each pixel's class; or, where several can hold at once, each class's pixels.
        self._classes = values.max(0).indices if is_exclusive else None
        least = {SIGMOID: 0, AS_THEY_ARE: 0.5}.get(task.reading, -math.inf)
        self._holds = None if is_exclusive else values > least
        counts = (
            (values > least).flatten(1).sum(1)
            if self._classes is None
            else self._classes.flatten().bincount(minlength=len(values))
        )
        self._areas: list[float] = (counts.double() / math.prod(task.size)).tolist()
        names = (label(index).strip("_").casefold() for index in range(len(values)))
        # An unnamed class 0 is the background only where every pixel must have a class.
        words = _BACKGROUNDS if is_exclusive else _BACKGROUNDS[:-1]
        self._background = {index for index, name in enumerate(names) if name in words}
        self._background |= {0} if len(values) > len(cells) else set()

    def _pixels(self, index: int) -> Tensor:
        pixels = torch.zeros(self._task.size, dtype=torch.bool, device="cpu")
        pixels[self._task.window] = self._classes == index if self._holds is None else self._holds[index]
        return pixels

    def _subject(self, index: int, region: Tensor) -> Subject:
        task = self._task.fixed_on(region, self._cells.dtype)
        logits = task.means(self._cells[None])[0]
        probability = float(probabilities_of(logits.double(), task.reading)[index])
        prediction = Prediction(index, self._label(index), probability, index, area=self._areas[index])
        return Subject((index, np.packbits(region.numpy()).tobytes()), prediction, logits, task, region)

    @functools.cached_property
    def _present(self) -> list[int]:
        """The largest class first, and the background last."""
        present = (index for index, area in enumerate(self._areas) if area)
        return sorted(present, key=lambda index: (index in self._background, -self._areas[index]))

    @functools.cached_property
    def found(self) -> tuple[Prediction, ...]:
        return tuple(self._subject(index, self._pixels(index)).prediction for index in self._present)

    def subject(self, target: int | None, region: Tensor | None = None) -> Subject:
        if region is not None:
            covered = torch.zeros_like(region)
            covered[self._task.window] = region[self._task.window]
            if not covered.any():
                raise InputError(f"region lies outside the model's output. {extent_note(self._task)}")
            return self._subject(self._likeliest_in(covered) if target is None else int(target), covered)
        objects = [index for index in self._present if index not in self._background]
        if target is None and not objects:
            raise NothingToExplain(
                "The segmenter finds nothing but background in this image. To explain a class there all the same, "
                "pass target and region to evaluate or an explorer."
            )
        index = objects[0] if target is None else int(target)
        if not self._areas[index]:
            names = [repr(self._label(one)) for one in objects[:_NAMED_IN_MESSAGE]]
            names += ["others"] if len(objects) > len(names) else []
            raise NothingToExplain(
                f"The segmenter finds no {self._label(index)!r} in this image, but only "
                f"{in_words(names or ['background'])}. To explain that class all the same, pass region to evaluate or "
                "an explorer."
            )
        return self._subject(index, self._pixels(index))

    def _likeliest_in(self, region: Tensor) -> int:
        """The largest class there other than the background; or, if there is none, the likeliest."""
        counts = {index: int((self._pixels(index) & region).sum()) for index in self._present}
        logits = self._subject(0, region).logits.tolist()
        return max(range(len(logits)), key=lambda one: (one not in self._background, counts.get(one, 0), logits[one]))

    def other_class(self, subject: Subject) -> Subject | None:
        other = most_unlike(subject)
        return None if other is None else self.subject(other, subject.region)

    def at(self, pixel: Sequence[int]) -> tuple[int, Tensor | None]:
        place = tuple(pixel)
        smallest_first = (index for index in reversed(self._present) if index not in self._background)
        if (index := next((index for index in smallest_first if self._pixels(index)[place]), None)) is None:
            raise NothingToExplain("The segmenter finds no object there.")
        parts, count = ndimage.label(self._pixels(index).numpy(), np.ones((3,) * len(place)))
        return index, torch.from_numpy(parts == parts[place]) if count > 1 else None


def extent_note(task: Segmentation) -> str:
    """How the output lies on the input, if they differ in size."""
    if task.grid == task.size:
        return ""
    grid, size = size_in_words(task.grid), size_in_words(task.size)
    if not task.is_cropped:
        return f"The model's {grid} output is stretched over its {size} input."
    covered = size_in_words([stop - start for start, stop in task.extent])
    return f"The model's {grid} output covers only {covered} of its {size} input, and leaves out the border."
