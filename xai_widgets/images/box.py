"""A rectangle as a mask, and the boxes of a Pascal VOC or ImageNet annotation."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import IO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError


@dataclass(frozen=True)
class Box:
    """A rectangle as a mask, in the upright picture's pixels from its top left corner.

    Args:
        left, top: Its first column and row.
        right, bottom: The column and the row just outside it.

    Example:
        evaluate(model, "cat.jpg", mask=Box(40, 20, 300, 260))
    """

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


def read_boxes(file: IO[bytes], name: str) -> tuple[list[tuple[str, Box]], tuple[int, int] | None]:
    """Each object's class and box, and the (H, W) of the picture that they were drawn on, if the file says."""
    try:
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it holds <{root.tag}>, not <annotation>")
        height, width = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("height", "width"))
        boxes = [_named_box(one) for one in root.findall("object")]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise InputError(
            f"{name} is not Pascal VOC or ImageNet XML ({error}). Mend it, or give Box(left, top, right, bottom)."
        ) from error
    return boxes, (height, width) if height and width else None


def _named_box(element: ElementTree.Element) -> tuple[str, Box]:
    name = (element.findtext("name") or "").strip()
    edges = [element.findtext(f"bndbox/{edge}") or "" for edge in ("xmin", "ymin", "xmax", "ymax")]
    if not all(edges):
        raise ValueError(f"its object {name!r} has no whole <bndbox>")
    # Both give the last pixel inside. ImageNet, whose classes are synsets, counts from 0, and Pascal VOC from 1.
    first = 0 if re.fullmatch(r"n\d{8}", name) else 1
    left, top, right, bottom = (float(edge) - first for edge in edges)
    return name, Box(left, top, right + 1, bottom + 1)
