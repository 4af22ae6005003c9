"""Which pixels of a mask are inside, from its values, colours, palette or transparency."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from xai_widgets.errors import InputError
from xai_widgets.images.picture import check_picture_size

Reading = tuple[NDArray[np.bool_], list[str]]  # (H, W), and a note on each guess

_VOID, _VOID_COLOUR = 255, (224, 224, 192)  # Pascal VOC's unlabelled border
_MOST_CLASSES = 63  # beside higher values, 255 is one more grey level
_VOID_NOTE = "The mask's border of 255 means 'unlabelled', as in Pascal VOC, and was counted as outside."
_CHOOSE = "Pass a boolean array, such as values == 1."


def inside_of_image(image: Image.Image) -> Reading:
    """No colour profile is applied: a mask's values are labels, not colours."""
    check_picture_size(image.height, image.width)
    is_lossy = image.format in ("JPEG", "MPO")
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode == "P":
        return _from_palette(image)
    if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    return _from_channels(np.atleast_3d(np.asarray(image)), is_lossy)


def inside_of_array(array: NDArray[Any]) -> Reading:
    """(H, W), with or without axes of 1, or with the channels of a picture first or last."""
    if array.dtype.kind not in "buif":
        raise InputError(f"The mask holds {array.dtype}, not numbers. {_CHOOSE}")
    shape = array.shape
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] > 4 and len(array) in (3, 4):
        array = np.moveaxis(array, 0, 2)
    if array.ndim < 2:
        raise InputError(f"The mask has shape {shape}. Give (H, W) pixels, or Box(left, top, right, bottom).")
    if array.ndim == 2 and array.shape[1] == 4 and (array[:, 2:] > 0).all() and len(np.unique(array)) > 2:
        raise InputError(
            f"The mask has shape {shape}, and seems to hold coordinates. Give Box(left, top, right, bottom) for each "
            "row, as in [Box(*row) for row in boxes]."
        )
    array = np.atleast_3d(array)
    # Channels that differ, and hold only 0 and 1, are one mask for each object or class.
    is_stack = array.dtype.kind != "f" and array.max(initial=0) <= 1 and (array != array[..., :1]).any()
    if array.ndim > 3 or array.shape[2] > 4 or is_stack:
        raise InputError(f"The mask has shape {shape}: several masks. Pass one, or their union, such as masks.any(0).")
    check_picture_size(*array.shape[:2])
    if not np.isfinite(array).all() or array.min() < 0:
        raise InputError(f"The mask has negative, NaN or infinite values. {_CHOOSE}")
    return _from_channels(array, is_lossy=False)


def _from_palette(image: Image.Image) -> Reading:
    indices, colours = np.asarray(image), np.asarray(image.convert("RGBA"))
    used, first = np.unique(indices, return_index=True)
    palette = colours.reshape(-1, 4)[first]
    # An optimiser reorders a palette, so the colours decide wherever they show a background.
    has_background = (palette[:, :3].max(1) == 0).any() or np.ptp(palette[:, 3]) > 0
    is_plain = np.ptp(palette[:, :3], axis=1).max() == 0 and palette[:, :3].any()
    if (has_background and len(np.unique(palette, axis=0)) == len(used) > 1) or (len(used) == 1 and is_plain):
        void = (indices == _VOID) & (np.ptp(colours[..., :3], axis=2) > 0)
        if len(used) > 2 and void.any():
            inside, notes = _from_channels(np.where(void[..., None], _background(palette), colours), is_lossy=False)
            return inside, [*notes, _VOID_NOTE]
        return _from_channels(colours, is_lossy=False)
    return _from_levels(indices, is_lossy=False)


def _background(palette: NDArray[Any]) -> NDArray[Any]:
    return np.array([0, 0, 0, palette[:, 3].min()], np.uint8)


def _from_channels(pixels: NDArray[Any], is_lossy: bool) -> Reading:
    colour = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    levels = colour.max(2)
    if pixels.shape[2] in (2, 4) and (alpha := pixels[..., -1]).min() < alpha.max():
        opaque = levels[alpha == alpha.max()]
        if np.mean(opaque == 0) < 0.1 or not 0 < np.mean(opaque > 0) < 2 * np.mean(opaque == opaque.max()):
            inside, notes = _from_levels(alpha, is_lossy)
            return inside, [*notes, "The mask's transparent part was counted as outside."]
        levels = np.where(alpha > 0, levels, 0)  # white on black, with a transparent margin
    if colour.shape[2] == 3 and (colour != colour[..., :1]).any():
        void = (colour == _VOID_COLOUR).all(2)
        if levels.min() > levels.max() / 8:
            raise InputError(
                "The mask is in colour and has no black, so its background is not known. Pass a boolean array, or "
                "save it as white on black (in matplotlib's imsave, with cmap='gray')."
            )
        if void.any() and levels[~void].any():
            inside, notes = _from_levels(np.where(void, 0, levels), is_lossy)
            return inside, [*notes, _VOID_NOTE]
    return _from_levels(levels, is_lossy)


def _from_levels(levels: NDArray[Any], is_lossy: bool) -> Reading:
    values = np.unique(levels)
    if len(values) == 1 or (len(values) == 2 and values[0] == 0):
        return levels > 0, []
    if levels.dtype.kind == "f" and (values % 1).any():
        if values[-1] > 1 + 1e-4:
            return _thresholded(levels, values[-1])
        eight_bit = np.rint(values * 255)  # ToTensor and imread divide labels by 255
        if np.abs(values * 255 - eight_bit).max() > 1e-3 or not _are_classes(eight_bit):
            return _thresholded(levels, 1)
        return _from_levels(np.rint(levels * 255).astype(np.uint8), is_lossy)
    if is_lossy or _is_blurred(levels, values):
        return _thresholded(levels, values[-1])
    if values[0] > 0:
        raise InputError(f"The mask holds {_listed(values)} and no 0, so its background is not known. {_CHOOSE}")
    inside, labels, notes = levels > 0, values[1:], []
    if values[-1] == _VOID and _are_classes(values):
        inside, labels, notes = inside & (levels != _VOID), labels[:-1], [_VOID_NOTE]
    if len(labels) > 1:
        notes.append(f"The mask holds several labels ({_listed(labels)}), and all were counted as inside.")
    return inside, notes


def _are_classes(values: NDArray[Any]) -> bool:
    return bool(((values <= _MOST_CLASSES) | (values == _VOID)).all())


def _is_blurred(levels: NDArray[Any], values: NDArray[Any]) -> bool:
    """A label fills an area, where a blurred edge or a JPEG's ripple changes from one pixel to the next."""
    if values[-1] <= _MOST_CLASSES:
        return False
    if values[-1] == 255 and values[-2] >= 250:
        return True
    corner = levels[:-1, :-1]
    between = (corner > values[0]) & (corner < values[-1])
    flat = (corner == levels[1:, :-1]) & (corner == levels[:-1, 1:]) & (corner == levels[1:, 1:])
    return bool((between & flat).sum() < between.sum() / 4)


def _thresholded(levels: NDArray[Any], full: float) -> Reading:
    if np.mean((levels > 0.2 * full) & (levels < 0.8 * full)) > 0.4:
        raise InputError(
            "The mask is largely half-tones, like a photo or a heat map. Threshold it, and pass the boolean array."
        )
    return levels > full / 2, [f"The mask has soft edges or values; those above {full / 2:g} were counted as inside."]


def _listed(values: NDArray[Any]) -> str:
    return ", ".join(f"{value:g}" for value in values[:6]) + ", …" * (len(values) > 6)
