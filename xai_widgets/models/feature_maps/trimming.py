"""Finds the ends of a signal or a volume that unpadded kernels leave without cells of their own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from xai_widgets.models.feature_maps.lineage import Edge, shape_of
from xai_widgets.models.graph.ops import graph_nodes, operation

Ends = tuple[tuple[int, int], ...]  # for each axis, a length at its start and one at its end
_WINDOWS = ("Convolution", "MaxPool", "AvgPool")


def trimmed_ends(picture: Tensor, last: Edge, grid: Sequence[int]) -> Ends:
    """How far the map's cells stay from the input's ends.

    Stretched over the whole input, they would move outward by up to that much. It is empty if that is no more than a
    cell, or if anything but kernels changes the size on the way.
    """
    size, axes = np.array(picture.shape[2:]), len(grid)
    cells, start, side = size, np.zeros(axes), np.ones(axes)
    for node, source in reversed(list(_windows_back_from(last, picture))):
        if shape_of(source)[-axes:] != tuple(cells) or getattr(node, "_saved_transposed", False):
            return ()
        kernel = getattr(node, "_saved_kernel_size", None) or node._saved_weight.shape[2:]
        given = (kernel, node._saved_stride or kernel, node._saved_padding, getattr(node, "_saved_dilation", (1,)))
        width, stride, padding, dilation = (np.resize(values[-axes:], axes) for values in given)
        start += side * ((dilation * (width - 1) + 1 - stride) / 2 - padding)
        cells, side = np.array(shape_of((node, 0))[-axes:]), side * stride
    if tuple(cells) != tuple(grid):
        return ()
    ends = np.array([start, size - start - cells * side]).clip(0)
    ends = (ends * (ends.max(0) > side)).astype(int)
    return tuple(zip(*ends.tolist(), strict=True)) if ends.any() else ()


def _windows_back_from(edge: Edge, picture: Tensor) -> Iterator[tuple[Any, Edge]]:
    """Each convolution or pooling with its input, on the way through the largest tensors: a gate's are small."""
    of_the_picture: set[Any] = set()
    for node in sorted(graph_nodes(edge[0]), key=lambda node: (bool(node.next_functions), node._sequence_nr())):
        if getattr(node, "variable", None) is picture or any(one in of_the_picture for one, _ in node.next_functions):
            of_the_picture.add(node)
    while parents := [parent for parent in edge[0].next_functions if parent[0] in of_the_picture]:
        node, edge = edge[0], max(parents, key=lambda parent: math.prod(shape_of(parent)))
        if operation(node).startswith(_WINDOWS):
            yield node, edge
