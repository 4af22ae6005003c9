"""Measures which part of the picture a feature map covers, in a model that crops or pads its input."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from xai_widgets.models.feature_maps.survey import CandidateTensor
from xai_widgets.models.graph.ops import graph_nodes, operation

Extent = tuple[int, int, int, int]  # top, left, bottom, right; outside the picture where the model pads it
Crop = tuple[int, int, int, int]  # the axis, its first cell that is kept, how many are, and how many it had
_CUTS = ("Slice", "Split", "Index", "Narrow", "AsStrided", "Cat", "ConstantPad", "Reflection", "Replication")
_POINTS = 12
_FAINT = 0.2  # of the strongest link; standardising ties each pixel weakly to all others
_LEAST_PADDING = 0.05  # of a side; less only feeds later unpadded kernels
_LEAST_LATER_CROP = 0.2  # of a side; less may only trim what a padded kernel added


def covered_box(picture: Tensor, first: CandidateTensor) -> Extent | None:
    """The part of the picture that a feature map covers; None if that is just the picture."""
    nodes = list(graph_nodes(first.edge.node))
    if not first.guess or not any(operation(node).startswith(_CUTS) for node in nodes):
        return None
    convolutions = [node for node in nodes if operation(node) == "Convolution"]
    box = _frame_of(convolutions[0], picture) if len(convolutions) == 1 else None
    top, left, bottom, right = box or _pixels_read(picture, first)
    # An unpadded stride leaves out less than one cell.
    sides = zip((bottom - top, right - left), picture.shape[2:], first.guess.grid, strict=True)
    is_cropped = any((all_ - kept) * cells >= kept for kept, all_, cells in sides)
    is_padded = min(top, left, picture.shape[2] - bottom, picture.shape[3] - right) < 0
    return (top, left, bottom, right) if is_cropped or is_padded else None


def _pixels_read(picture: Tensor, first: CandidateTensor) -> Extent:
    mix = torch.rand(first.site.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(picture)
    read = torch.autograd.grad([first.edge], picture, [mix], retain_graph=True)[0][0].any(0).cpu()
    if not bool(read.any()):
        return 0, 0, read.shape[0], read.shape[1]
    rows, columns = read.any(1).nonzero(), read.any(0).nonzero()
    return int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1


def _frame_of(convolution: Any, picture: Tensor) -> Extent | None:
    """Where the convolution's input lies on the picture, from the pixels that points on its diagonal come from.

    A line through them holds however the model flips or turns the picture. None if they lie on no line.
    """
    node, number = convolution.next_functions[0]
    if node is None or len(shape := tuple(node._input_metadata[number].shape)) != 4 or shape[0] != 1:
        return None
    sides = np.array(shape[2:])
    points = ((np.arange(_POINTS)[:, None] + 0.5) / _POINTS * sides).astype(int)
    links = np.array([_source(GradientEdge(node, number), shape, point, picture) for point in points])
    linked = links[:, 2] > _FAINT * links[:, 2].max()
    shares, sources = ((points + 0.5) / sides)[linked], links[linked, :2]
    spans = [_span(shares, sources[:, axis], picture.shape[2 + axis], sides) for axis in (0, 1)]
    if spans[0] is None or spans[1] is None:
        return None
    # Padding that the kernel uses up moves no cell.
    strides = np.array(convolution._saved_stride)
    used_up = np.maximum(sides - strides * np.array(convolution._input_metadata[0].shape[2:]), 0) + strides
    ends = []
    for (low, high), size in zip((spans[0], spans[1]), picture.shape[2:], strict=True):
        slack = max(float((used_up / sides).max()), _LEAST_PADDING) * (high - low)
        ends.append((low, high) if max(-low, high - size) > slack else (max(low, 0), min(high, size)))
    return ends[0][0], ends[1][0], ends[0][1], ends[1][1]


def _source(edge: GradientEdge, shape: tuple[int, ...], point: np.ndarray, picture: Tensor) -> tuple[float, ...]:
    """The row and column of the picture that one pixel of a tensor comes from, and the strength of that link."""
    pixel = picture.new_zeros(shape)
    pixel[0, :, point[0], point[1]] = 1
    (slopes,) = torch.autograd.grad([edge], picture, [pixel], retain_graph=True, materialize_grads=True)
    strength = slopes[0].abs().sum(0).nan_to_num(0, 0, 0).cpu().double().numpy()
    if not (peak := strength.max()):
        return 0, 0, 0
    rows, columns = np.nonzero(strength > _FAINT * peak)
    weights = strength[rows, columns]
    return np.average(rows + 0.5, weights=weights), np.average(columns + 0.5, weights=weights), peak


def _span(shares: np.ndarray, sources: np.ndarray, size: int, sides: np.ndarray) -> tuple[int, int] | None:
    """Where a tensor's two ends lie along one of the picture's axes. Either of its own may run along that.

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
    ends = [[float(box[0]), float(box[2])], [float(box[1]), float(box[3])]]
    for axis, start, kept, size in crops:
        low, high = ends[axis]
        ends[axis] = [low + (high - low) * cell / size for cell in (start, start + kept)]
    return round(ends[0][0]), round(ends[1][0]), round(ends[0][1]), round(ends[1][1])


def centred_crop(node: Any, maps: list[CandidateTensor]) -> Crop | None:
    """The crop, if the autograd node cuts the middle out of one of the maps. The probe finds only other crops."""
    if operation(node) != "Slice" or node._saved_step != 1 or len(before := node._saved_self_sym_sizes) != 4:
        return None
    axis, after = node._saved_dim % 4, node._input_metadata[0].shape
    size, kept = before[axis], after[axis]
    start = (node._saved_start or 0) % 2**64
    start = start if start < 2**63 else start - 2**64 + size  # autograd gives a negative one unsigned
    if axis < 2 or size - kept < max(2, _LEAST_LATER_CROP * size) or abs(2 * start + kept - size) > 1:
        return None
    upright = (one.site.shape for one in maps if one.guess and one.guess.order == "NCHW")
    if not any((shape[1], shape[axis]) == (before[1], size) for shape in upright):
        return None
    return axis - 2, start, kept, size


def resamples(node: Any) -> bool:
    """Whether the autograd node reads at coordinates, which may differ from image to image."""
    name = node.name().lower().replace("_", "")
    return any(word in name for word in ("gridsampler", "roialign", "roipool"))
