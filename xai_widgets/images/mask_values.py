"""A mask's labels and background, from its values, colours, palette or transparency."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from xai_widgets.axes import PICTURE
from xai_widgets.errors import InputError
from xai_widgets.images.picture import check_picture_size
from xai_widgets.images.scans.scan import check_header

Label = int | str

_VOID, _VOID_COLOUR = 255, (224, 224, 192)  # Pascal VOC's unlabelled border
_MOST_CLASSES = 63  # beside higher values, 255 is one more grey level
_VOID_NOTE = "The mask's border of 255 means 'unlabelled', as in Pascal VOC, and was counted as outside."
_CHOOSE = "Pass a boolean array, such as values == 1."
_WHITES = (1, 255, 65535)  # beside 0, these mark the inside by convention
_MOST_COLOURS = 16  # of a drawing; a cut-out photo has more


class NotAPicture(InputError):
    """The array is no mask of a picture, by its shape."""


@dataclass(frozen=True, eq=False)
class MaskLabels:
    """A mask's pixels, or its samples or voxels."""

    labels: NDArray[Any]  # booleans have none: True says what is inside
    marked: NDArray[np.bool_] | None  # all but the background; None if nothing can be the background
    has_several: bool = False  # labels, beside the background
    may_be_inverted: bool = False
    in_colour: bool = False  # the labels are 0xRRGGBB
    notes: tuple[str, ...] = ()

    def inside(self, wanted: Sequence[Label] | None) -> NDArray[np.bool_]:
        """The pixels with a wanted label; ("any",) takes all but the background. None needs a mask with no choice."""
        if self.labels.dtype == bool:
            return self.labels
        if wanted is not None and tuple(wanted) != ("any",):
            colours = {f"#{value:06x}": value for value in np.unique(self.labels)} if self.in_colour else {}
            values = [colours.get(one.lower(), -1) if isinstance(one, str) else one for one in wanted]
            return np.isin(self.labels, values)
        if self.marked is not None and (wanted or not (self.has_several or self.may_be_inverted)):
            return self.marked
        found = f"The mask holds the labels {self.listed()}"
        example = f"mask_label={self.listed().removesuffix(', …').split(', ')[-1]}"
        if self.marked is None:
            none = "black" if self.in_colour else "0"
            fix = " If matplotlib's imsave coloured it, save it with cmap='gray'." if self.in_colour else ""
            raise InputError(
                f"{found} and no {none}, so its background is not known. Say which labels are inside, such as "
                f"{example}.{fix}"
            )
        doubt = "" if self.has_several else ", and the one that looks like its background is not 0"
        raise InputError(
            f"{found}{doubt}. Say which are inside with mask_label (--mask-label): a label or a list of them, 'target' "
            "for the explained class's index, or 'any' for all but 0."
        )

    def listed(self) -> str:
        values = np.unique(self.labels)
        shown = (f"'#{value:06x}'" if self.in_colour else str(int(value)) for value in values[:8])
        return ", ".join(shown) + (", …" if len(values) > 8 else "")

    def noting(self, note: str) -> MaskLabels:
        return replace(self, notes=(*self.notes, note))


def read_picture(image: Image.Image) -> MaskLabels:
    """Reads a mask from a picture. Its values are labels, so no colour profile is applied."""
    check_picture_size(image.height, image.width)
    is_lossy = image.format in ("JPEG", "MPO")
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode == "P":
        return _from_palette(image)
    if image.mode == "1":
        image = image.convert("L")
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    return _from_channels(np.atleast_3d(np.asarray(image)), is_lossy)


def not_a_picture(shape: tuple[int, ...]) -> NotAPicture:
    if len(shape) < PICTURE:
        return NotAPicture(f"The mask has shape {shape}. Give (H, W) pixels, or Box(left, top, right, bottom).")
    return NotAPicture(f"The mask has shape {shape}: several masks. Pass one, or their union, such as masks.any(0).")


def read_grid(array: NDArray[Any]) -> MaskLabels:
    """A signal's or a volume's mask: booleans, labels or soft values, with no axis of colours."""
    check_header("The mask", array.shape)
    if array.dtype == bool:
        return MaskLabels(inside := array.copy(), inside)
    _check_values(array)
    values = np.unique(array)
    if (values % 1).any() and values[-1] > 0.5 and np.abs(values - values.round()).max() < 0.02:
        return read_grid(array.round())  # labels that a NIfTI file has stored through its slope
    if (values % 1).any():
        return _thresholded(array, values[-1] if values[-1] > 1 + 1e-4 else 1)
    has_background = len(values) < 2 or values[0] == 0
    return MaskLabels(array.copy(), array > 0 if has_background else None, has_several=len(values) > 2)


def _check_values(array: NDArray[Any]) -> None:
    if not np.isfinite(array).all() or array.min(initial=0) < 0:
        raise InputError(f"The mask has negative, NaN or infinite values. {_CHOOSE}")


def read_array(array: NDArray[Any]) -> MaskLabels:
    """(H, W), with or without axes of 1, or with the channels of a picture first or last."""
    if array.dtype.kind not in "buif":
        raise InputError(f"The mask holds {array.dtype}, not numbers. {_CHOOSE}")
    shape = array.shape
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] > 4 and len(array) in (3, 4):
        array = np.moveaxis(array, 0, 2)
    if array.ndim < 2:
        raise not_a_picture(shape)
    if array.ndim == 2 and array.shape[1] == 4 and (array[:, 2:] > 0).all() and len(np.unique(array)) > 2:
        raise InputError(
            f"The mask has shape {shape}, and seems to hold coordinates. Give Box(left, top, right, bottom) for each "
            "row, as in [Box(*row) for row in boxes]."
        )
    array = np.atleast_3d(array)
    # Channels that differ, and hold only 0 and 1, are one mask for each object or class.
    is_stack = array.dtype.kind != "f" and array.max(initial=0) <= 1 and (array != array[..., :1]).any()
    if array.ndim > 3 or array.shape[2] > 4 or is_stack:
        raise not_a_picture(shape)
    check_picture_size(*array.shape[:2])
    _check_values(array)
    if array.dtype == bool and array.shape[2] in (1, 3):
        return MaskLabels(inside := array[..., 0].copy(), inside)
    return _from_channels(array.astype(np.uint8) if array.dtype == bool else array, is_lossy=False)


def _from_palette(image: Image.Image) -> MaskLabels:
    """Inside is what is neither black nor transparent; or, in a palette with neither, what is not index 0."""
    indices, colours = np.asarray(image), np.asarray(image.convert("RGBA"))
    used, first = np.unique(indices, return_index=True)
    palette = colours.reshape(-1, 4)[first]
    # An optimiser reorders a palette, so the colours decide wherever they show a background.
    has_background = (palette[:, :3].max(1) == 0).any() or np.ptp(palette[:, 3]) > 0
    is_plain = np.ptp(palette[:, :3], axis=1).max() == 0 and palette[:, :3].any()
    if (has_background and len(np.unique(palette, axis=0)) == len(used) > 1) or (len(used) == 1 and is_plain):
        void = (indices == _VOID) & (np.ptp(colours[..., :3], axis=2) > 0)
        if has_void := len(used) > 2 and void.any():
            colours = np.where(void[..., None], np.array([0, 0, 0, palette[:, 3].min()], np.uint8), colours)
        reading = replace(_from_channels(colours, is_lossy=False), labels=indices, in_colour=False)
        return reading.noting(_VOID_NOTE) if has_void else reading
    return _from_levels(indices, is_lossy=False)


def _from_channels(pixels: NDArray[Any], is_lossy: bool) -> MaskLabels:
    colour = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    if pixels.shape[2] in (2, 4) and (alpha := pixels[..., -1]).min() < alpha.max():
        opaque = colour[alpha == alpha.max()]
        levels = opaque.max(1)
        is_white_on_black = np.mean(levels == 0) >= 0.1 and 0 < np.mean(levels > 0) < 2 * np.mean(
            levels == levels.max()
        )
        has_labels = levels.all() and 1 < len(np.unique(opaque, axis=0)) <= _MOST_COLOURS
        if not (is_white_on_black or has_labels):
            return _from_levels(alpha, is_lossy).noting("The mask's transparent part was counted as outside.")
        colour = np.where(alpha[..., None] > 0, colour, 0)
    levels = colour.max(2)
    if is_lossy and _shows_several_labels(colour, levels):
        raise InputError(
            "The mask is a JPEG with several shades or colours, like a photo or a label map whose labels are blurred. "
            "Save it as a PNG, or threshold it and pass the boolean array."
        )
    if (colour == colour[..., :1]).all():
        return _from_levels(levels, is_lossy)
    if colour.dtype.kind == "f" and colour.max() <= 1 + 1e-4:
        colour = np.rint(colour * 255)
        levels = colour.max(2)
    values = np.unique(levels)
    if len(values) > 2 and (is_lossy or _is_blurred(levels, values)):
        return _thresholded(levels, values[-1])
    labels = colour.astype(np.int64) @ np.array([2**16, 2**8, 1])
    if levels.min() > 0:
        return MaskLabels(labels, None, in_colour=True)
    void = (colour == _VOID_COLOUR).all(2)
    has_void = bool(void.any() and levels[~void].any())
    marked = (levels > 0) & ~void if has_void else levels > 0
    has_several, notes = len(np.unique(labels[marked])) > 1, (_VOID_NOTE,) if has_void else ()
    return MaskLabels(labels, marked, has_several, _surrounds(marked), in_colour=True, notes=notes)


def _from_levels(levels: NDArray[Any], is_lossy: bool) -> MaskLabels:
    values = np.unique(levels)
    is_binary = len(values) == 1 or (len(values) == 2 and values[0] == 0)
    if levels.dtype.kind == "f" and (values % 1).any():
        eight_bit = np.rint(values * 255)  # ToTensor and imread divide labels by 255
        are_labels = values[-1] <= 1 + 1e-4 and np.abs(values * 255 - eight_bit).max() <= 1e-3
        if are_labels and (_are_classes(eight_bit) or (values[0] == 0 and len(values) <= 4)):
            return _from_levels(np.rint(levels * 255).astype(np.uint8), is_lossy)
        if is_binary:
            return _from_levels((levels > 0).astype(np.uint8), is_lossy)
        return _thresholded(levels, values[-1] if values[-1] > 1 + 1e-4 else 1)
    if not is_binary and (is_lossy or _is_blurred(levels, values)):
        return _thresholded(levels, values[-1])
    marked = levels > 0
    if is_binary and values[-1] in _WHITES:
        return MaskLabels(levels, marked, may_be_inverted=_surrounds(marked))
    if values[0] > 0 and not is_binary:
        return MaskLabels(levels, None)
    # Any other label that holds most of the rim may be the background's, beside a class 0.
    reading = MaskLabels(levels, marked, len(values) > 2, may_be_inverted=bool(_rim(marked).mean() > 0.5))
    if values[-1] == _VOID and _are_classes(values):
        return replace(reading, marked=marked & (levels != _VOID), has_several=len(values) > 3).noting(_VOID_NOTE)
    return reading


def _rim(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _surrounds(marked: NDArray[np.bool_]) -> bool:
    """Whether the marked part holds the corners and most of the rim, as when the evidence is drawn in black."""
    return bool(marked[[0, 0, -1, -1], [0, -1, 0, -1]].all() and _rim(marked).mean() > 0.75 and not marked.all())


def _shows_several_labels(colour: NDArray[Any], levels: NDArray[Any]) -> bool:
    """Whether the areas within the blurred edges differ."""
    full = float(levels.max())
    core = colour[ndimage.minimum_filter(levels, 7) > 0.2 * full]
    return len(core) > 0 and bool(np.ptp(np.percentile(core, [2, 98], axis=0), axis=0).max() > full / 3)


def _are_classes(values: NDArray[Any]) -> bool:
    return bool(((values <= _MOST_CLASSES) | (values == _VOID)).all())


def _is_blurred(levels: NDArray[Any], values: NDArray[Any]) -> bool:
    """A label fills an area, where a blurred edge or a JPEG's ripple changes from one pixel to the next."""
    if values[-1] <= _MOST_CLASSES:
        return False
    if values[-1] == 255 and values[-2] >= 250 and values[1] <= 5:  # ripple at both ends
        return True
    if len(values) <= 4:  # a blur has more, however thin the labels are
        return False
    corner = levels[:-1, :-1]
    between = (corner > values[0]) & (corner < values[-1])
    flat = (corner == levels[1:, :-1]) & (corner == levels[:-1, 1:]) & (corner == levels[1:, 1:])
    return bool((between & flat).sum() < between.sum() / 4)


def _thresholded(levels: NDArray[Any], full: float) -> MaskLabels:
    if np.mean((levels > 0.2 * full) & (levels < 0.8 * full)) > 0.4:
        raise InputError(
            "The mask is largely half-tones, like a photo or a heat map. Threshold it, and pass the boolean array."
        )
    marked = levels > full / 2
    note = f"The mask has soft edges or values; those above {full / 2:g} were counted as inside."
    labels = np.where(marked, np.int32(1 if full <= 1 else 255 if full <= 255 else full), np.int32(0))
    return MaskLabels(labels, marked, may_be_inverted=marked.ndim == PICTURE and _surrounds(marked), notes=(note,))
