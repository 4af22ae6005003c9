"""Reads the boxes of a Pascal VOC or ImageNet annotation."""

from __future__ import annotations

import re
from typing import IO
from xml.etree import ElementTree

from xai_widgets.errors import InputError
from xai_widgets.images.box import Box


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
