"""A rectangle as a mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError


@dataclass(frozen=True)
class Box:
    """A rectangle in the upright picture's pixels, from its top left corner. `right` and `bottom` lie just outside."""

    left: float
    top: float
    right: float
    bottom: float

    def __post_init__(self) -> None:
        for field in fields(self):
            try:
                edge = float(getattr(self, field.name))
            except (TypeError, ValueError, OverflowError):
                edge = math.nan
            if not math.isfinite(edge):
                raise InputError(f"The box's {field.name} is not a finite number. Give its four edges in pixels.")
            object.__setattr__(self, field.name, int(edge) if edge.is_integer() else edge)
        if self.right <= self.left or self.bottom <= self.top:
            raise InputError(f"{self} is empty. For x, y, width and height, give Box(x, y, x + width, y + height).")
        if all(edge <= 1 for edge in astuple(self)) and any(0 < edge < 1 for edge in astuple(self)):
            raise InputError(f"{self} is in shares of the picture. Multiply them by its width and height.")


def painted(boxes: Sequence[Box], height: int, width: int) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    """The pixels whose centres lie in any box, and a note on each box that overhangs the picture."""
    inside, notes = np.zeros((height, width), bool), []
    for box in boxes:
        left, top, right, bottom = (max(0, math.ceil(edge - 0.5)) for edge in astuple(box))
        part = inside[top:bottom, left:right]
        if part.size == 0:
            raise InputError(f"{box} holds no pixel of the {width}×{height} picture. Give it in that picture's pixels.")
        part[...] = True
        # Many data sets count from 1, and so overhang by a pixel.
        if max(-box.left, -box.top, box.right - width, box.bottom - height) > 1:
            notes.append(f"{box} reaches beyond the {width}×{height} picture, and was cut to fit.")
    return inside, tuple(notes)
