"""Rewrites that make a model faster, each used only if it agrees with the untouched model."""

from __future__ import annotations

from contextlib import suppress

import torch
from torch import Tensor

from xai_widgets.models.first_pass import FirstPass
from xai_widgets.models.routes import Route, gradient_of, scores_of
from xai_widgets.models.speedups.rewritten import ALL_REWRITES, RewrittenRoute, is_worth_rewriting

_TOLERANCES = (1e-4, 5e-3, 5e-3)  # of logits, gradients and path gradients, relative to their norms
_LADDER = (ALL_REWRITES, ALL_REWRITES[:3], ALL_REWRITES[1:4], ALL_REWRITES[:2], ALL_REWRITES[:1], ("wide linears",))


class Rewrites:
    """A model's rewritten copies. Each is built once, and checked on every image that is to use it."""

    def __init__(self, plain: Route) -> None:
        self._plain = plain
        self._built: dict[tuple[str, ...], Route] = {}

    def fastest_route(self, first: FirstPass, batch: int) -> Route:
        """The route with the most rewrites that gives the plain route's logits and gradients on the image."""
        plain, x, target = self._plain, first.x.detach(), first.logits.argmax(1)
        if not (self._built or is_worth_rewriting(plain.module, x)) or first.gradient is None:
            return plain
        right = {1.0: [first.logits.detach(), first.gradient, _path_reading(plain, x, target, batch)]}

        def agrees(route: Route) -> bool:
            # Rounding can flip a ReLU that sits at zero, and one flip can move a gradient by 3%. A fault shows always.
            for scale in (1.0, 0.99, 0.98):
                if scale not in right:
                    right[scale] = _readings(plain, x * scale, target, batch)
                pairs = zip(_readings(route, x * scale, target, batch), right[scale], _TOLERANCES, strict=True)
                close = [(got - wanted).norm() <= limit * wanted.norm() for got, wanted, limit in pairs]
                logits, *gradients = torch.stack(close).tolist()
                if not logits or all(gradients):
                    return bool(logits)
            return False

        # Where a detector finds no box, no graph may lead from its score to the stem.
        barred = "stem" if plain.head.task and plain.head.task.jumps_at else None
        for rewrites in (tuple(name for name in rung if name != barred) for rung in _LADDER):
            with suppress(Exception):  # such as .view() on a channels-last tensor
                if rewrites not in self._built:
                    self._built[rewrites] = RewrittenRoute(plain, x, rewrites)
                if agrees(self._built[rewrites]):
                    return self._built[rewrites]
        return plain


def _path_reading(route: Route, x: Tensor, target: Tensor, batch: int) -> Tensor:
    alphas = torch.arange(2, dtype=x.dtype, device=x.device) / 2 + 0.4
    return route.path_gradients(x.flip(-1) * 0.25, x, target, alphas, 1 - alphas, batch, lambda: None)


def _readings(route: Route, x: Tensor, target: Tensor, batch: int) -> list[Tensor]:
    leaf = x.detach().requires_grad_()
    logits = route.logits(leaf)
    gradient = gradient_of(scores_of(logits, target).sum(), leaf)
    return [logits.detach(), gradient, _path_reading(route, x, target, batch)]
