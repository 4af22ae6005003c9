"""Measures which part of the picture a feature map covers, in a model that crops or pads its input."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from xai_widgets.models.feature_maps.survey import CandidateTensor
from xai_widgets.models.graph.ops import graph_nodes, operation

Extent = tuple[int, ...]  # each axis's start, then each one's end; outside the picture where the model pads it
Crop = tuple[int, int, int, int]  # the axis, its first cell that is kept, how many are, and how many it had
_CUTS: tuple[str, ...] = (
    "Slice",
    "Split",
    "Index",
    "Narrow",
    "AsStrided",
    "Cat",
    "ConstantPad",
    "Reflection",
    "Replication",
)
_CUTS += ("torch::autograd::CopySlices",)  # padding by a copy into a larger tensor
_POINTS = 12
_FAINT = 0.2  # of the strongest link; standardising ties each pixel weakly to all others
_LEAST_LATER_CROP = 0.2  # of a side; less may only trim what a padded kernel added


def whole(size: Sequence[int]) -> Extent:
    return (*(0 for _ in size), *size)


def ends_of(box: Extent) -> list[tuple[int, int]]:
    """Its start and end along each axis."""
    return list(zip(box[: len(box) // 2], box[len(box) // 2 :], strict=True))


def _extent(ends: Iterable[Sequence[float]]) -> Extent:
    return tuple(round(place) for side in zip(*ends, strict=True) for place in side)


def margins_of(box: Extent, size: Sequence[int]) -> list[int]:
    """What it leaves out at each end of each axis. Negative where it reaches beyond the picture."""
    return [one for (start, end), length in zip(ends_of(box), size, strict=True) for one in (start, length - end)]


def covered_box(picture: Tensor, first: CandidateTensor, least_padding: float) -> Extent | None:
    """The part of the picture that a feature map covers; None if that is just the picture, or is hardly padded."""
    nodes = list(graph_nodes(first.edge.node))
    if not first.guess or not any(operation(node).startswith(_CUTS) for node in nodes):
        return None
    convolutions = [node for node in nodes if operation(node) == "Convolution"]
    box = _frame_of(convolutions[0], picture, least_padding) if len(convolutions) == 1 else None
    box, size = box or _pixels_read(picture, first), picture.shape[2:]
    # An unpadded stride leaves out less than one cell.
    sides = zip((end - start for start, end in ends_of(box)), size, first.guess.grid, strict=True)
    is_cropped = any((all_ - kept) * cells >= kept for kept, all_, cells in sides)
    return box if is_cropped or min(margins_of(box, size)) < 0 else None


def _pixels_read(picture: Tensor, first: CandidateTensor) -> Extent:
    mix = torch.rand(first.site.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(picture)
    read = torch.autograd.grad([first.edge], picture, [mix], retain_graph=True)[0][0].any(0).cpu()
    if not bool(read.any()):
        return whole(read.shape)
    places = (read.movedim(axis, 0).reshape(length, -1).any(1).nonzero() for axis, length in enumerate(read.shape))
    return _extent((int(along.min()), int(along.max()) + 1) for along in places)


def _frame_of(convolution: Any, picture: Tensor, least_padding: float) -> Extent | None:
    """Where the convolution's input lies on the picture, from the pixels that points on its diagonal come from.

    A line through them holds however the model flips or turns the picture. None if they lie on no line.
    """
    node, number = convolution.next_functions[0]
    if node is None or len(shape := tuple(node._input_metadata[number].shape)) != picture.ndim or shape[0] != 1:
        return None
    sides = np.array(shape[2:])
    points = ((np.arange(_POINTS)[:, None] + 0.5) / _POINTS * sides).astype(int)
    links = np.array([_source(GradientEdge(node, number), shape, point, picture) for point in points])
    linked = links[:, -1] > _FAINT * links[:, -1].max()
    shares, sources = ((points + 0.5) / sides)[linked], links[linked, :-1]
    found = (_span(shares, along, size, sides) for along, size in zip(sources.T, picture.shape[2:], strict=True))
    if len(spans := list(filter(None, found))) < len(sides):
        return None
    # Padding that the kernel uses up moves no cell.
    strides = np.array(convolution._saved_stride)
    used_up = np.maximum(sides - strides * np.array(convolution._input_metadata[0].shape[2:]), 0) + strides
    ends = []
    for (low, high), size in zip(spans, picture.shape[2:], strict=True):
        slack = max(float((used_up / sides).max()), least_padding) * (high - low)
        ends.append((low, high) if max(-low, high - size) > slack else (max(low, 0), min(high, size)))
    return _extent(ends)


def _source(edge: GradientEdge, shape: tuple[int, ...], point: np.ndarray, picture: Tensor) -> tuple[float, ...]:
    """The place on the picture that one pixel of a tensor comes from, and the strength of that link."""
    pixel = picture.new_zeros(shape)
    pixel[0].movedim(0, -1)[tuple(point)] = 1
    (slopes,) = torch.autograd.grad([edge], picture, [pixel], retain_graph=True, materialize_grads=True)
    strength = slopes[0].abs().sum(0).nan_to_num(0, 0, 0).cpu().double().numpy()
    if not (peak := strength.max()):
        return (0,) * (len(point) + 1)
    places = np.nonzero(strength > _FAINT * peak)
    return *(np.average(along + 0.5, weights=strength[places]) for along in places), peak


def _span(shares: np.ndarray, sources: np.ndarray, size: int, sides: np.ndarray) -> tuple[int, int] | None:
    """Where a tensor's two ends lie along one of the picture's axes. Any of its own may run along that.

    Most points must lie on one line. Those in reflected or repeated padding do not.
    """
    fits = []
    for along, side in zip(shares.T, sides, strict=True):
        for run in (slice(*ends) for ends in itertools.combinations(range(len(along) + 1), 2)):
            if 2 * len(along[run]) > len(along) and len(set(along[run])) > 2:
                slope, start = np.polyfit(along[run], sources[run], 1)
                miss = abs(start + slope * along[run] - sources[run]).max()
                step = abs(slope) / side  # a shrunken pixel's place is known no better than this
                if miss < max(step / 2, 0.6) and abs(slope) >= 1:
                    fits.append((-len(along[run]), miss, sorted((round(start), round(start + slope))), step))
    if not fits:
        return None
    (low, high), step = min(fits)[2:]
    return 0 if abs(low) < 0.9 * step else low, size if abs(high - size) < 0.9 * step else high


def after_centred_crops(box: Extent, crops: list[Crop]) -> Extent:
    """What is left of the box."""
    ends = [[float(start), float(end)] for start, end in ends_of(box)]
    for axis, start, kept, size in crops:
        low, high = ends[axis]
        ends[axis] = [low + (high - low) * cell / size for cell in (start, start + kept)]
    return _extent(ends)


def centred_crop(node: Any, maps: list[CandidateTensor]) -> Crop | None:
    """The crop, if the autograd node cuts the middle out of one of the maps. The probe finds only other crops."""
    if operation(node) != "Slice" or node._saved_step != 1:
        return None
    before = node._saved_self_sym_sizes
    axis, after = node._saved_dim % len(before), node._input_metadata[0].shape
    size, kept = before[axis], after[axis]
    start = (node._saved_start or 0) % 2**64
    start = start if start < 2**63 else start - 2**64 + size  # autograd gives a negative one unsigned
    if axis < 2 or size - kept < max(2, _LEAST_LATER_CROP * size) or abs(2 * start + kept - size) > 1:
        return None
    upright = (one.site.shape for one in maps if one.guess and one.guess.is_plain)
    if not any(len(shape) == len(before) and (shape[1], shape[axis]) == (before[1], size) for shape in upright):
        return None
    return axis - 2, start, kept, size


def resamples(node: Any) -> bool:
    """Whether the autograd node reads at coordinates, which may differ from image to image."""
    name = node.name().lower().replace("_", "")
    return any(word in name for word in ("gridsampler", "roialign", "roipool"))
