"""Logits, gradients and path gradients of a module, computed the plain way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from xai_widgets.axes import per_sample
from xai_widgets.models.head.outputs import Head
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic


def scores_of(logits: Tensor, targets: Tensor) -> Tensor:
    """Each row's logit of its target."""
    return logits.gather(1, targets[:, None])[:, 0]


def gradient_of(total: Tensor, inputs: Tensor, *, keep: bool = False) -> Tensor:
    return torch.autograd.grad(total, inputs, retain_graph=keep)[0]


def points_between(starts: Tensor, spans: Tensor, alphas: Tensor) -> Tensor:
    """(pairs × steps, C, *size), pair by pair."""
    return torch.addcmul(starts[:, None], per_sample(alphas, spans)[None], spans[:, None]).flatten(0, 1)


def _sum_over_steps(gradient: Tensor, steps: int) -> Tensor:
    if gradient.is_contiguous():
        return gradient.unflatten(0, (-1, steps)).sum(1)
    # In memory order: a channels-last sum is otherwise ten times slower.
    return gradient.movedim(1, -1).unflatten(0, (-1, steps)).sum(1).movedim(-1, 1)


class Route:
    """Runs a module as it is."""

    rewrites: tuple[str, ...] = ()
    memory_format = torch.contiguous_format

    def __init__(self, module: nn.Module, head: Head) -> None:
        self.module, self.head = module, head

    def logits(self, inputs: Tensor) -> Tensor:
        # A copy, because some models normalise their input in place.
        return self.head.logits(self.module, inputs.clone(memory_format=self.memory_format))

    def gradients(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """f and ∇f at each input."""
        inputs = inputs.detach().requires_grad_()
        scores = scores_of(self.logits(inputs), targets)
        return scores.detach(), gradient_of(scores.sum(), inputs)

    def path_gradients(
        self,
        starts: Tensor,
        ends: Tensor,
        targets: Tensor,
        alphas: Tensor,
        weights: Tensor,
        batch: int,
        checkpoint: Callable[[], None],
        arithmetic: Arithmetic = FULL,
    ) -> Tensor:
        """Fills each batch with whole paths if they fit, and else with even parts of one."""
        parts = math.ceil(len(alphas) / batch)
        pairs = max(1, batch // len(alphas))
        cuts = [len(alphas) * part // parts for part in range(parts + 1)]
        sums = []
        for first in range(0, len(ends), pairs):
            group = slice(first, first + pairs)
            start, span, pull_back = self._enter_path(starts[group], ends[group])
            total = torch.zeros_like(span)
            for low, high in itertools.pairwise(cuts):
                checkpoint()
                alpha, weight = alphas[low:high], weights[low:high] * arithmetic.gradient_scale
                with arithmetic.forward():
                    logits, root = self._along_path(points_between(start, span, alpha), ends.shape[1:])
                scores = scores_of(logits, targets[group, None].expand(-1, len(alpha)).flatten())
                with arithmetic.backward():
                    (gradient,) = torch.autograd.grad((scores.view(-1, len(alpha)) * weight).sum(), root)
                total += _sum_over_steps(gradient, len(alpha))
                if arithmetic.rounds_forward:  # an overflow there can leave finite, wrong gradients: make them NaN
                    total += per_sample((0 * scores.detach()).view(-1, len(alpha)).sum(1), total)
            sums.append(pull_back(total) / arithmetic.gradient_scale)
        return torch.cat(sums)

    def _enter_path(self, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
        """The start and span in the space where points are interpolated, and a gradient's way back from there."""
        return starts, ends - starts, lambda gradient: gradient

    def _along_path(
        self, points: Tensor, shape: torch.Size
    ) -> tuple[Tensor, Tensor | torch.autograd.graph.GradientEdge]:
        """The logits at the points, and what to differentiate them against."""
        points.requires_grad_()
        return self.logits(points), points
