"""How a pass's feature maps descend from the picture, and reach the output, read from its autograd graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor

from xai_widgets.models.feature_maps.coverage import resamples
from xai_widgets.models.feature_maps.survey import CandidateTensor
from xai_widgets.models.graph.ops import graph_nodes, operation

Edge = tuple[Any, int]


def shape_of(edge: Edge) -> tuple[int, ...]:
    return tuple(edge[0]._input_metadata[edge[1]].shape)


def _parents(node: Any) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def _values_read(node: Any) -> list[Edge]:
    """Its parents, without the coordinates at which it reads: a map that only steers a warp holds no class evidence."""
    read = node.next_functions[:1] if resamples(node) else node.next_functions
    return [edge for edge in read if edge[0] is not None]


def first_met(
    start: Iterable[Edge], stops: Callable[[Edge], bool], parents_of: Callable[[Any], list[Edge]] = _parents
) -> list[Edge]:
    """The edges at which the ways back stop."""
    stack = list(start)
    seen, found = set(stack), []
    while stack:
        if stops(edge := stack.pop()):
            found.append(edge)
            continue
        parents = [parent for parent in parents_of(edge[0]) if parent not in seen]
        seen.update(parents)
        stack += parents
    return found


class Lineage:
    """Which tensors of one surveyed pass are computed from which."""

    def __init__(self, picture: Tensor, logits: Tensor) -> None:
        self._picture, self._output = picture, (logits.grad_fn, logits.output_nr)
        self.ancestors: Callable[[Any], set[Any]] = functools.cache(lambda node: set(graph_nodes(node)))

    def _is_picture(self, node: Any) -> bool:
        return getattr(node, "variable", None) is self._picture

    def is_of_the_picture(self, candidate: CandidateTensor) -> bool:
        """A second tower's maps are not, nor are those after a cut in the graph."""
        return any(map(self._is_picture, self.ancestors(candidate.edge.node)))

    def has_weights(self, candidate: CandidateTensor) -> bool:
        """Whether it is more than the picture itself."""

        def brings_weights(node: Any) -> bool:
            is_past_a_cut = hasattr(node, "variable") and not self._is_picture(node)
            return is_past_a_cut or any(word in node.name().lower() for word in ("conv", "mm", "linear"))

        return any(map(brings_weights, graph_nodes(candidate.edge.node)))

    def is_pooled(self, candidate: CandidateTensor) -> bool:
        """Whether all that it knows of the picture came through a vector, which has no room for positions."""
        values = self._picture.numel()
        most = values - 1 if values == max(self._picture.shape) else math.inf  # one lead is a vector itself

        def is_vector(edge: Edge) -> bool:
            return math.prod(shape := shape_of(edge)) == max(shape, default=1) <= most

        ends = first_met([candidate.key], lambda edge: not _parents(edge[0]) or is_vector(edge))
        return all(_parents(node) for node, _ in ends)

    def is_warped(self, candidate: CandidateTensor) -> bool:
        """Whether all that it knows of the picture was read at coordinates."""
        ends = first_met([candidate.key], lambda edge: resamples(edge[0]) or not _parents(edge[0]))
        return any(resamples(node) for node, _ in ends) and not any(self._is_picture(node) for node, _ in ends)

    def is_only_way(self, node: Any, to: CandidateTensor) -> bool:
        """Whether all that it knows of the picture came through the node."""
        ends = first_met([to.key], lambda edge: edge[0] is node or not _parents(edge[0]))
        return not any(self._is_picture(end) for end, _ in ends)

    def last_maps(self, maps: Mapping[Edge, CandidateTensor]) -> list[CandidateTensor]:
        """Those of the maps that reach the output through no other, latest first."""
        found = first_met([self._output], maps.__contains__, _values_read)
        return sorted((maps[edge] for edge in found), key=lambda candidate: -candidate.time)

    def weighings(self, last: list[CandidateTensor]) -> set[CandidateTensor]:
        """Those of the last maps that only multiply a larger one, as attention pooling's weights do."""
        by_edge = {candidate.key: candidate for candidate in last}
        products = []

        def stops(edge: Edge) -> bool:
            if edge not in by_edge and operation(edge[0]) in ("Mul", "Bmm", "Mm") and len(_parents(edge[0])) == 2:
                products.append(_parents(edge[0]))
            return edge in by_edge

        def size(edge: Edge) -> int:
            return math.prod(shape_of(edge))

        first_met([self._output], stops)
        found = set()
        for factors in products:
            small, large = sorted(factors, key=size)
            weights, weighed = (set(first_met([factor], by_edge.__contains__)) for factor in (small, large))
            if size(small) < size(large) and size(large) in map(size, weighed):
                found |= {by_edge[edge] for edge in weights - weighed}
        return found
