"""Undoes preprocessing, so that the screen shows the model's input in true colours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from xai_widgets.errors import InputError
from xai_widgets.images.picture import Picture
from xai_widgets.images.recipe import Recipe

_PROBE = (200, 120, 40)


@dataclass(frozen=True, eq=False)
class Colours:
    """Where black and white land in the model's units, each (C, 1, 1), and which channels hold red, green and blue."""

    black: torch.Tensor
    white: torch.Tensor
    order: tuple[int, ...]

    @classmethod
    def of(cls, preprocess: Callable[[Picture], torch.Tensor], side: int = 256) -> Colours | None:
        """Measures any function on plain pictures. None if it is not affine in each channel."""

        def response(colour: tuple[int, ...]) -> torch.Tensor:
            x = preprocess(Picture(np.full((side, side, 3), colour, np.uint8)))
            return x[:, x.shape[1] // 2, x.shape[2] // 2].float()[:, None, None]

        try:
            black, white, probe = response((0, 0, 0)), response((255, 255, 255)), response(_PROBE)
        except InputError:  # such as division by a plain picture's zero spread
            return None
        seen = ((probe - black) / (white - black)).flatten() * 255
        if len(seen) == 3:
            order = seen.argsort(descending=True)
            if bool(((seen[order] - torch.tensor(_PROBE)).abs() < 2).all()):
                return cls(black, white, tuple(order.tolist()))
        is_grey = bool(((seen - 130).abs() < 12).all())  # the probe's luminance, under any usual weights
        return cls(black, white, (0,)) if is_grey else None

    @classmethod
    def of_recipe(cls, recipe: Recipe) -> Colours:
        mean, std = (torch.tensor(values)[:, None, None] for values in (recipe.mean, recipe.std))
        return cls((0 - mean) / std, (1 - mean) / std, (0, 1, 2) if len(mean) >= 3 else (0,))

    @property
    def span(self) -> float:
        """The distance from black to white."""
        return float((self.white - self.black).abs().mean())

    @property
    def is_usual(self) -> bool:
        """Whether this is 0..1, or a normalisation of that."""
        zero = -self.black / (self.white - self.black)
        return 0.9 < self.span < 8 and bool(((zero > -0.01) & (zero < 0.7)).all())

    def undo(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(len(x), -1, x.shape[-1])
        return ((rows - self.black) / (self.white - self.black))[list(self.order)].reshape(-1, *x.shape[1:])

    def fits(self, x: torch.Tensor) -> bool:
        if len(self.black) != len(x):
            return False
        low, high = self.undo(x).aminmax()
        return float(low) > -0.25 and float(high) < 1.25


def to_screen(x: torch.Tensor, colours: Colours | None) -> torch.Tensor:
    """(*size, 3) uint8. With no known colours, the input is stretched over the screen's range."""
    if colours is not None:
        unit = colours.undo(x)
    else:
        unit = x if len(x) == 3 else x.mean(0, keepdim=True)
        unit = (unit - unit.min()) / (unit.max() - unit.min()).clamp_min(1e-30)
    return (unit.clamp(0, 1) * 255).round().to(torch.uint8).expand(3, *x.shape[1:]).movedim(0, -1).contiguous()
