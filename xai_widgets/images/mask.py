"""Reads the forms of `mask`, and lays one over the model's input."""

from __future__ import annotations

import io
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.errors import InputError
from xai_widgets.images.box import Box, painted
from xai_widgets.images.files import image_in, opened, rewound, strict_decoding
from xai_widgets.images.geometry import Step, followed, is_mostly_lost
from xai_widgets.images.mask_values import Reading, inside_of_array, inside_of_image
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import name_of

_FORMS = "Give an (H, W) array or tensor, an image, a file, Box(left, top, right, bottom) or a list of boxes."
_MOSTLY_LOST = (
    "Over half of the mask is missing from the model's input: the crop cuts it off, or it is too thin for the resize. "
    "Only the rest counts as inside. To keep all of it, pass a preprocess that does not crop, or a thicker mask."
)
_BOX_TEXT = re.compile(r"\s*,\s*".join([r"(-?\d+\.?\d*)"] * 4))


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    """Where the evidence is: (H, W) booleans, or boxes. It is a private copy, and never changes."""

    region: NDArray[np.bool_] | tuple[Box, ...] = ()
    notes: tuple[str, ...] = ()
    laid_on: torch.Tensor | None = None  # the input whose grid `region` is on already, as in a result
    original: Mask | None = None  # what was laid there
    optional: bool = False  # whether a misfit leaves empty cells, as in a study, rather than raising
    failure: str | None = None  # why an optional mask has no region

    def __repr__(self) -> str:
        if isinstance(self.region, tuple):
            return f"Mask({self.failure or list(self.region)!r})"
        return f"Mask({_size(self.region.shape)}, {self.region.mean():.1%} inside)"


def mask_from_text(text: str) -> str | list[Box]:
    """A flag's value: boxes such as "10,20,90,80;0,0,5,5", or else a path."""
    found = [_BOX_TEXT.fullmatch(part.strip()) for part in text.split(";")]
    return [Box(*map(float, box.groups())) for box in found if box] if all(found) else text


def optional_mask(mask: Any) -> Mask:
    """For one image of many: whatever is wrong with it becomes the reason in that image's empty cells."""
    try:
        return replace(read_mask(mask), optional=True)
    except InputError as error:
        return Mask(optional=True, failure=str(error))


def read_mask(mask: Any) -> Mask:
    """Raises InputError if it cannot be read, or is empty."""
    if isinstance(mask, Mask):
        return mask
    listed = mask if isinstance(mask, list | tuple) else [mask]
    if not listed:
        raise InputError("The mask is an empty list. Give at least one Box.")
    if all(isinstance(box, Box) for box in listed):
        return Mask(tuple(listed))
    inside, notes = _read_pixels(mask)
    if not inside.any():
        empty = "The mask is empty: no pixel is inside it."
        raise InputError(" ".join([empty, *notes, "Mark the evidence with True, 1 or white."]))
    if inside.all():
        notes.append("The mask covers the whole picture, so every map lies inside it.")
    elif all(edge.all() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1])):
        notes.append("The mask holds the picture's whole rim. If it marks the evidence in black, invert it.")
    return Mask(inside, tuple(notes))


def _read_pixels(mask: Any) -> Reading:
    if isinstance(mask, torch.Tensor):
        mask = mask.detach().cpu()
        return inside_of_array((mask.float() if mask.is_floating_point() else mask).numpy())
    if isinstance(mask, np.ndarray | list | tuple):
        try:
            array = np.asarray(mask)
        except ValueError as error:
            raise InputError(f"The mask is a list of unlike things. {_FORMS}") from error
        return inside_of_array(array)
    if isinstance(mask, Image.Image):
        with strict_decoding("The mask"):
            return inside_of_image(mask)
    if isinstance(mask, str | os.PathLike):
        with opened(Path(os.fsdecode(mask))) as file:
            return _read_file(file, f"The mask {name_of(mask)}")
    if isinstance(mask, bytes | bytearray | memoryview):
        return _read_file(io.BytesIO(mask), "The mask")
    if hasattr(mask, "read"):
        return _read_file(mask, "The mask")
    raise InputError(f"mask is of type {type(mask).__name__}. {_FORMS}")


def _read_file(file: IO[bytes], name: str) -> Reading:
    file = rewound(file, name)
    if file.read(6) == np.lib.format.MAGIC_PREFIX:
        with strict_decoding(name):
            return inside_of_array(np.load(rewound(file, name)))
    with image_in(file, name) as image:
        return inside_of_image(image)


def lay_over(mask: Mask, x: torch.Tensor, source: tuple[Picture, Step] | None) -> Mask:
    """The mask on the grid of the input x.

    `source` is the picture and the step that made x of it, or None if the user gave x itself.
    """
    if mask.failure:
        raise InputError(mask.failure)
    if (earlier := mask.laid_on) is not None:
        if earlier.shape == x.shape and (source is None or torch.allclose(earlier.to(x), x, atol=0.05)):
            return mask
        if mask.original is None:
            raise InputError("This mask is a stored result's, and fits that result's input alone. Pass your own mask.")
        mask = mask.original
    inside, notes = _on_grid(mask, x, source)
    return Mask(inside, notes, laid_on=x, original=mask)


def _on_grid(
    mask: Mask, x: torch.Tensor, source: tuple[Picture, Step] | None
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    size = tuple(x.shape[1:])
    own_size = size if source is None else source[0].pixels.shape[:2]
    inside, notes = painted(mask.region, *own_size) if isinstance(mask.region, tuple) else (mask.region, mask.notes)
    if source is not None and inside.shape == own_size:
        laid = followed(inside, *source, x)
        if not laid.any():
            raise InputError(
                f"Nothing of the mask is left in the model's {_size(size)} input: the crop cuts it off, or it shrinks "
                "to less than a pixel. Pass a preprocess that keeps it, or a larger mask."
            )
        if is_mostly_lost(inside, laid, source[1], x):
            notes = (*notes, _MOSTLY_LOST)
        return laid.numpy(), notes
    if inside.shape != size:
        raise InputError(_misfit(inside.shape, own_size, size, is_tensor=source is None))
    if source is not None:
        notes = (*notes, "The mask has the size of the model's input, not the picture's, so it was used as it is.")
    return inside, notes


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"


def _misfit(mask: tuple[int, ...], picture: tuple[int, ...], size: tuple[int, ...], *, is_tensor: bool) -> str:
    if mask[1] == 4:
        fix = "If it holds coordinates, give Box(left, top, right, bottom), or a list of those."
    elif mask == picture[::-1]:
        fix = "Its sides are swapped: a mask is (H, W), on the picture as it stands upright after its EXIF turn."
    elif is_tensor:
        fix = "Pass the picture itself as img, so that the mask can follow its resize and crop."
    else:
        fix = "Give the mask that was drawn on this picture, at its size."
    sizes = "" if is_tensor else f"the picture is {_size(picture)} and "
    return f"The mask is {_size(mask)}, but {sizes}the model's input is {_size(size)}. {fix}"
