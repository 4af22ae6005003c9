"""Reads the forms of `mask`, and lays one over the model's input."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.axes import KINDS, PICTURE, SIGNAL, VOLUME, size_in_words
from xai_widgets.checks import short
from xai_widgets.errors import InputError
from xai_widgets.images.box import Box, painted, read_boxes
from xai_widgets.images.files import image_in, opened, rewound, strict_decoding
from xai_widgets.images.geometry import Step, is_mostly_lost, transform_mask
from xai_widgets.images.mask_values import (
    Label,
    MaskLabels,
    NotAPicture,
    not_a_picture,
    read_array,
    read_grid,
    read_picture,
)
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import file_of, is_of_library, name_of
from xai_widgets.images.scans import nifti
from xai_widgets.images.scans.files import read_scan
from xai_widgets.images.scans.geometry import ScanToInput, aligned, followed
from xai_widgets.images.scans.scan import Scan

# What the model's input was made of, and by which step. A scan has none if no voxel moves.
Source = tuple[Picture, Step] | tuple[Scan, ScanToInput | None]

_FORMS = "Give an (H, W) array or tensor, an image, a file, Box(left, top, right, bottom) or a list of boxes or files."
_MOSTLY_LOST = (
    "Over half of the mask is missing from the model's input: the crop cuts it off, or it is too thin for the resize. "
    "Only the rest counts as inside. To keep all of it, pass a preprocess that does not crop, or a thicker mask."
)
_OF_THE_INPUT = "The mask has the size of the model's input, not the picture's, so it was used as it is."
_BOX_TEXT = re.compile(r"\s*,\s*".join([r"(-?\d+\.?\d*)"] * 4))


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    """Where the evidence is: booleans, or boxes. It is a private copy, and never changes."""

    region: NDArray[np.bool_] | tuple[Box, ...] = ()  # of a label map, all but its background
    notes: tuple[str, ...] = ()
    laid_on: torch.Tensor | None = None  # the input whose grid `region` is on already, as in a result
    original: Mask | None = None  # what was laid there
    chosen: tuple[Label, ...] | None = None  # and which of its labels
    optional: bool = False  # whether a misfit leaves empty cells, as in a study, rather than raising
    failure: str | None = None  # why an optional mask has no region
    reading: MaskLabels | None = None  # the labels of its pixels
    as_grid: NDArray[Any] | None = None  # an array that was read as a picture, but may be a volume or a signal
    is_placed: bool = False  # whether it is a medical file, whose affine says where it lies
    affine: NDArray[np.float64] | None = None
    parts: tuple[Mask, ...] = ()  # of a union, which has no region of its own
    name: str | None = None  # the class of a box from an annotation
    drawn_on: tuple[int, int] | None = None  # and the (H, W) of that annotation's picture
    files: tuple[str, ...] = ()  # where it was read from, so that nothing is saved over them

    @property
    def names(self) -> list[str]:
        """The classes of its boxes."""
        return sorted({part.name for part in (self.original or self).parts if part.name is not None})

    def __repr__(self) -> str:
        if isinstance(self.region, tuple):
            return f"Mask({self.failure or list(self.parts or self.region)!r})"
        return f"Mask({size_in_words(self.region.shape)}, {self.region.mean():.1%} inside)"


def checked_label(name: str, value: Any) -> Label | tuple[Label, ...]:
    """The setting `mask_label`: one label or word, or several labels in order."""
    value = value.tolist() if isinstance(value, np.ndarray | torch.Tensor) else value
    listed = list(value) if isinstance(value, list | tuple | set | range) else [value]
    labels = {one if isinstance(one, str) else int(one) for one in listed if _is_label(one)}
    if not (listed and all(map(_is_label, listed))) or (len(labels) > 1 and labels & {"any", "target"}):
        raise InputError(f"{name} is {short(value)}. Give a label such as 3, a list of labels, 'target' or 'any'.")
    return labels.pop() if len(labels) == 1 else tuple(sorted(labels, key=lambda one: (isinstance(one, str), one)))


def _is_label(value: Any) -> bool:
    return bool(value) if isinstance(value, str) else isinstance(value, Integral) and int(value) >= 0


def label_from_text(text: str) -> list[Label]:
    """A flag's value, such as "3", "1,2" or "target"."""
    return [int(part) if part.isdecimal() else part for part in map(str.strip, text.split(","))]


def mask_from_text(text: str) -> str | list[Box]:
    """A flag's value: boxes such as "10,20,90,80;0,0,5,5", or else a path."""
    found = [_BOX_TEXT.fullmatch(part.strip()) for part in text.split(";")]
    return [Box(*map(float, box.groups())) for box in found if box] if all(found) else text


def optional_mask(mask: Any) -> Mask:
    """Reads the mask of one image of many. Whatever is wrong with it becomes the reason in that image's empty cells."""
    try:
        return replace(read_mask(mask), optional=True)
    except InputError as error:
        return Mask(optional=True, failure=str(error))


def read_mask(mask: Any) -> Mask:
    """Reads any form of `mask`. Raises InputError if it cannot be read, or is empty."""
    found = _read(mask)
    is_filled = (len(one.region) if one.reading is None else one.reading.labels.any() for one in found.parts or [found])
    if not (found.failure or any(is_filled)):
        empty = "The mask is empty: nothing is inside it."
        raise InputError(" ".join([empty, *found.notes, "Mark the evidence with True, 1 or white."]))
    return found if found is mask else replace(found, files=_files(mask))


def _files(mask: Any) -> tuple[str, ...]:
    if isinstance(mask, list | tuple):
        return tuple(file for one in mask if _is_whole_mask(one) for file in _files(one))
    return (mask.original or mask).files if isinstance(mask, Mask) else tuple(filter(None, [file_of(mask)]))


def _read(mask: Any) -> Mask:
    if isinstance(mask, Mask):
        return mask
    if isinstance(mask, Box):
        return Mask((mask,))
    if isinstance(mask, list | tuple):
        return _read_list(mask)
    if isinstance(mask, torch.Tensor):
        mask = mask.detach().cpu()
        return _of_array((mask.float() if mask.is_floating_point() else mask).numpy())
    if isinstance(mask, np.ndarray):
        return _of_array(mask)
    if isinstance(mask, Image.Image):
        with strict_decoding("The mask"):
            return _of_pixels(read_picture(mask))
    if isinstance(mask, str | os.PathLike):
        with opened(Path(os.fsdecode(mask))) as file:
            return _read_file(file, f"The mask {name_of(mask)}")
    if isinstance(mask, bytes | bytearray | memoryview):
        return _read_file(io.BytesIO(mask), "The mask")
    if is_of_library(mask, "nibabel."):
        return _of_scan(nifti.scan_of_image(mask, "The mask"))
    if hasattr(mask, "read"):
        return _read_file(mask, "The mask")
    raise InputError(f"mask is of type {type(mask).__name__}. {_FORMS}")


def _read_list(listed: Sequence[Any]) -> Mask:
    """Several masks, which are their union, or else the rows of one."""
    if not listed:
        raise InputError("The mask is an empty list. Give at least one Box.")
    if all(isinstance(box, Box) for box in listed):
        return Mask(tuple(listed))
    if all(map(_is_whole_mask, listed)):
        masks = list(map(_read, listed))
        if alone := masks if len(masks) == 1 else [one for one in masks if one.failure]:
            return alone[0]
        return Mask(parts=tuple(part for one in masks for part in one.parts or (one,)))
    try:
        array = np.asarray(listed)
    except ValueError as error:
        raise InputError(f"The mask is a list of unlike things. {_FORMS}") from error
    return _of_array(array)


def _is_whole_mask(one: Any) -> bool:
    if isinstance(one, list | tuple):
        return bool(one) and all(map(_is_whole_mask, one))
    return isinstance(one, Box | Mask | Image.Image | str | os.PathLike | bytes) or getattr(one, "ndim", 0) >= 2


def _of_array(array: NDArray[Any]) -> Mask:
    """Reads it as a picture if it can be one. Only the input can say whether three planes are colours or slices."""
    may_be_grid = (grid := array.squeeze()).ndim in (SIGNAL, VOLUME)
    try:
        return replace(_of_pixels(read_array(array)), as_grid=grid.copy() if may_be_grid else None)
    except NotAPicture:
        if not may_be_grid:
            raise
    return _of_pixels(read_grid(grid))


def _of_scan(scan: Scan) -> Mask:
    if scan.format == "DICOM" and len(scan.shape) == VOLUME:
        raise InputError("The mask is a DICOM file with several frames, such as a SEG. Convert it to NIfTI.")
    if scan.format == "array" or (scan.format == "DICOM" and scan.affine is None):
        return _of_array(scan.values)
    if scan.channel_axis is not None:
        raise InputError(f"The mask has shape {scan.values.shape}: several masks. Save one, or a map of their labels.")
    return replace(_of_pixels(read_grid(scan.values)), is_placed=True, affine=scan.affine)


def _of_pixels(reading: MaskLabels) -> Mask:
    region = np.ones(reading.labels.shape, bool) if reading.marked is None else reading.marked
    return Mask(region, reading.notes, reading=reading)


def _read_file(file: IO[bytes], name: str) -> Mask:
    file = rewound(file, name)
    if (scan := read_scan(file, name)) is not None:
        return _of_scan(scan)
    start = file.read(64)
    if start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<"):
        boxes, size = read_boxes(rewound(file, name), name)
        return Mask(parts=tuple(Mask((box,), name=label, drawn_on=size) for label, box in boxes))
    with image_in(file, name) as image:
        return _of_pixels(read_picture(image))


def chosen_parts(mask: Mask, labels: tuple[Label, ...] | None) -> list[Mask]:
    """The pixels and boxes that count as inside. Raises InputError if that is not clear, or if there are none."""
    if labels is None and len(mask.names) > 1:
        raise InputError(
            f"The mask has boxes of {short(mask.names)}. Say which are inside with mask_label (--mask-label): a name "
            "or a list of them, 'target' for the explained class's, or 'any'."
        )
    parts, chosen = mask.parts or (mask,), []
    for part in parts:
        if part.reading is not None:
            notes = part.notes if labels in (None, ("any",)) else ()
            if (inside := part.reading.inside(labels)).any():
                chosen.append(Mask(inside, notes, is_placed=part.is_placed, affine=part.affine))
        elif part.name is None or labels in (None, ("any",)) or part.name in map(str, labels or ()):
            chosen.append(part)
    if not chosen:
        held = "; ".join([*map(repr, mask.names), *(part.reading.listed() for part in parts if part.reading)])
        wanted = " or ".join(map(repr, labels or ()))
        raise InputError(f"The mask is empty: it has no label {wanted}, but only {held}. Check mask_label.")
    return chosen


def lay_over(mask: Mask, x: torch.Tensor, source: Source | None, labels: tuple[Label, ...] | None = None) -> Mask:
    """The mask on the grid of the input x, with `labels` as its inside.

    `source` is None if the user gave x itself.
    """
    if mask.failure:
        raise InputError(mask.failure)
    if (earlier := mask.laid_on) is not None:
        fits = earlier.shape == x.shape and (source is None or torch.allclose(earlier.to(x), x, atol=0.05))
        if fits and (mask.original is None or labels in (None, mask.chosen)):
            return mask
        if mask.original is None:
            raise InputError("This mask is a stored result's, and fits that result's input alone. Pass your own mask.")
        mask, labels = mask.original, labels or mask.chosen
    image = None if source is None else source[0]
    size = tuple(x.shape[1:]) if image is None else image.shape if isinstance(image, Scan) else image.pixels.shape[:2]
    parts = chosen_parts(replace(mask, parts=tuple(_fitted(one, size, x) for one in mask.parts or (mask,))), labels)
    parts = _joined([_aligned(part, image, size) if part.is_placed else part for part in parts], size)
    on_grid: Any = _on_scans_grid if isinstance(image, Scan) else _on_grid
    laid = [on_grid(part, x, source) for part in parts]
    inside = np.any([region for region, _ in laid], axis=0)
    notes = [note for _, own in laid for note in own]
    if inside.all():
        notes.append("The mask covers the whole input, so every map lies inside it.")
    return Mask(inside, tuple(dict.fromkeys(notes)), laid_on=x, original=mask, chosen=labels)


def _fitted(part: Mask, size: tuple[int, ...], x: torch.Tensor) -> Mask:
    """One part, read with the image's number of axes. A signal's or a volume's must have its `size`, or the input's."""
    if part.is_placed:
        return part
    if len(size) == PICTURE:
        if not isinstance(part.region, tuple) and part.region.ndim != PICTURE:
            raise not_a_picture(part.region.shape)
        return part
    fix = f"Give an array of shape {size}, with its axes in that order."
    if isinstance(part.region, tuple):
        raise InputError(f"A Box is a rectangle on a picture, and the input is a {KINDS[len(size)]}. {fix}")
    if part.as_grid is not None:
        part = _of_pixels(read_grid(part.as_grid))
    if not _has_size(part, size) and not _is_for_input(shape := np.asarray(part.region).squeeze().shape, size, x):
        fix += " All channels share one mask, such as mask.any(0)." if shape[1:] == size else ""
        raise InputError(f"The mask has shape {shape}, and the {KINDS[len(size)]} has {size}. {fix}")
    return part


def _has_size(part: Mask, size: tuple[int, ...]) -> bool:
    return np.asarray(part.region).squeeze().shape == tuple(length for length in size if length > 1)


def _is_for_input(shape: tuple[int, ...], size: tuple[int, ...], x: torch.Tensor) -> bool:
    """Whether a mask can only be meant for x. One with the scan's lengths in another order may be the scan's."""
    return shape == x.shape[1:] and sorted(shape) != sorted(size)


def _aligned(part: Mask, image: Picture | Scan | None, size: tuple[int, ...]) -> Mask:
    inside, onto = np.asarray(part.region), None if image is None else image.affine
    is_bare_pair = isinstance(image, Scan) and image.format == "NIfTI" and onto is None and part.affine is None
    if is_bare_pair and inside.shape == size:
        return part
    inside, notes = aligned(inside, part.affine, size, onto)
    return Mask(inside, (*part.notes, *notes))


def _on_scans_grid(
    mask: Mask, x: torch.Tensor, source: tuple[Scan, ScanToInput | None]
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    (scan, step), inside = source, np.asarray(mask.region)
    if _is_for_input(inside.shape, scan.shape, x):
        return inside, (*mask.notes, _OF_THE_INPUT)
    if inside.shape != scan.shape:
        raise InputError(f"The mask has shape {inside.shape}, and the image has {scan.shape}. Give its own mask.")
    return inside if step is None else followed(inside, scan, step, x), mask.notes


def _joined(parts: list[Mask], size: tuple[int, ...]) -> list[Mask]:
    """The union of the parts of each size, as pixels. The crop may then cut off a whole part."""
    if len(size) != PICTURE:
        return [
            replace(one, region=np.asarray(one.region).reshape(size)) if _has_size(one, size) else one for one in parts
        ]
    height, width = size
    by_size: dict[tuple[int, ...], tuple[Any, tuple[str, ...]]] = {}
    for part in parts:
        if part.drawn_on not in (None, (height, width)):
            raise InputError(
                f"The XML's boxes were drawn on a picture of {size_in_words(part.drawn_on or ())}, but this one is "
                f"{size_in_words((height, width))}. Pass that picture, or each Box scaled to this one."
            )
        inside, notes = (
            painted(part.region, height, width) if isinstance(part.region, tuple) else (part.region, part.notes)
        )
        earlier, earlier_notes = by_size.get(inside.shape, (False, ()))
        by_size[inside.shape] = inside | earlier, (*earlier_notes, *notes)
    return [Mask(*one) for one in by_size.values()]


def _on_grid(
    mask: Mask, x: torch.Tensor, source: tuple[Picture, Step] | None
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    size = tuple(x.shape[1:])
    own_size = size if source is None else source[0].pixels.shape[:2]
    inside, notes = np.asarray(mask.region), mask.notes
    if source is not None and inside.shape == own_size:
        laid = transform_mask(inside, *source, x)
        if not laid.any():
            raise InputError(
                f"Nothing of the mask is left in the model's {size_in_words(size)} input: the crop cuts it off, or "
                "it shrinks to less than a pixel. Pass a preprocess that keeps it, or a larger mask."
            )
        if is_mostly_lost(inside, laid, source[1], x):
            notes = (*notes, _MOSTLY_LOST)
        return laid.numpy(), notes
    if inside.shape != size:
        raise InputError(_misfit(inside.shape, own_size, size, is_tensor=source is None))
    if source is not None:
        notes = (*notes, _OF_THE_INPUT)
    return inside, notes


def _misfit(mask: tuple[int, ...], picture: tuple[int, ...], size: tuple[int, ...], *, is_tensor: bool) -> str:
    if mask[1] == 4:
        fix = "If it holds coordinates, give Box(left, top, right, bottom), or a list of those."
    elif mask == picture[::-1]:
        fix = "Its sides are swapped: a mask is (H, W), on the picture as it stands upright after its EXIF turn."
    elif is_tensor:
        fix = "Pass the picture itself as img, so that the mask can follow its resize and crop."
    else:
        fix = "Give the mask that was drawn on this picture, at its size."
    sizes = "" if is_tensor else f"the picture is {size_in_words(picture)} and "
    return f"The mask is {size_in_words(mask)}, but {sizes}the model's input is {size_in_words(size)}. {fix}"
