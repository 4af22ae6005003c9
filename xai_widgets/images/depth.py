"""From a picture's stored values, of any type and depth, to pixels that run from black to white."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.picture import OVER_WHITE_NOTE, BandOrder, Picture, Stored, to_8_bit

BAD_PIXELS = "The input has NaN or infinite values. Replace them first, for example with nan_to_num."
FULL_16_BITS = 65535
_LEAST_16_BIT_PEAK = 2**14  # 14-bit data stay under it


def picture_of(
    values: NDArray[Any], layout: BandOrder = "picture", *, white: float | None = None, inverted: bool = False
) -> Picture:
    """The picture of (H, W, C) values. `white` is their largest possible value, if the file states that."""
    if values.dtype.kind == "b":
        values = values.astype(np.uint8) * 255
    if values.dtype == np.uint8:
        return _arranged(255 - values if inverted else values, layout)
    if values.dtype.kind not in "uif":
        raise InputError(f"The array holds {values.dtype}. Give whole or floating-point numbers.")
    values = values.astype(values.dtype.newbyteorder("="))
    if not np.isfinite([values.min(), values.max()]).all():
        raise InputError(BAD_PIXELS)
    stored = Stored(values, layout, inverted, white)
    stored = stored if white else _with_usual_white(stored)
    if stored.white is None:
        return replace(_arranged(values.astype(np.float32), "bands"), stored=stored)
    return replace(_scaled(stored, 0, stored.white), stored=stored)


def windowed(picture: Picture, window: tuple[float, float] | None) -> Picture:
    """A deep picture with these two values as black and white. Nothing is then left in doubt."""
    if window is None or picture.stored is None:
        return picture
    scaled = _scaled(picture.stored, *window)
    return replace(scaled, notes=tuple(dict.fromkeys((*picture.notes, *scaled.notes))))


def _has_alpha(values: NDArray[Any], layout: BandOrder) -> bool:
    return layout == "picture" and values.shape[2] in (2, 4)


def _with_usual_white(stored: Stored) -> Stored:
    """Takes the white level from the values' type, with a doubt if they do not bear that out."""
    values = stored.values[..., :-1] if _has_alpha(stored.values, stored.layout) else stored.values
    low, high = float(values.min()), float(values.max())
    own_scaling = "or a function as preprocess, which gets the values as they are"
    if values.dtype == np.uint16:
        high = _usual_peak(values)
        if high >= _LEAST_16_BIT_PEAK or not (values % 257).any():  # 8-bit data are widened by that factor
            return replace(stored, white=FULL_16_BITS)
        bits = next(bits for bits in (8, 10, 12, 14) if high < 2**bits)
        subject = "picture reaches" if stored.layout == "picture" else f"picture's {values.shape[2]} bands reach"
        doubt = (
            f"The 16-bit {subject} only {high:g} of 65535, stray pixels aside, so the model would see it nearly "
            "black. Pass the "
            f"values that are black and white, such as window=(0, {2**bits - 1}) for {bits}-bit data or "
            f"window=(0, 65535) if it is meant to be dark; {own_scaling}."
        )
        return replace(stored, white=FULL_16_BITS, doubt=doubt)
    if values.dtype.kind == "f" and low >= -1e-4 and high <= 1 + 1e-4:
        return replace(stored, white=1)
    if values.dtype.kind != "f" and low >= 0 and 1 < high <= 255:
        return replace(stored, white=255)
    doubt = (
        f"The {values.dtype} picture runs from {low:g} to {high:g}, so its range is ambiguous. Pass window=(low, high) "
        f"with the values that are black and white, {own_scaling}. If it is already the model's input, pass a float "
        "torch tensor."
    )
    return replace(stored, doubt=doubt)


def _usual_peak(values: NDArray[Any]) -> float:
    """Without a black background, saturated markers or no-data values, and the brightest thousandth of the rest."""
    measured = values[(values > 0) & (values < FULL_16_BITS)]
    return float(np.quantile(measured, 0.999, method="lower")) if measured.size else 0


def _scaled(stored: Stored, low: float, high: float) -> Picture:
    values = stored.values
    unit = ((values.astype(np.float32) - np.float32(low)) / np.float32(high - low)).clip(0, 1)
    if stored.inverted:
        unit = 1 - unit
    if _has_alpha(values, stored.layout):  # which has its own range, whatever the window
        alpha = values[..., -1].astype(np.float32)
        unit[..., -1] = (alpha / max(stored.white or 0, alpha.max(), 1)).clip(0, 1)
    # 8-bit data in a deeper type take the 8-bit route, and so give the very same tensor.
    rounded = to_8_bit(unit)
    return _arranged(rounded if np.abs(unit * 255 - rounded).max() < 1e-3 else unit, stored.layout)


def _arranged(bands: NDArray[Any], layout: BandOrder) -> Picture:
    count = bands.shape[2]
    if count in (1, 3):
        return Picture(np.ascontiguousarray(bands))
    if not _has_alpha(bands, layout):
        shown = np.ascontiguousarray(bands[..., : 3 if count > 3 else 1])
        return Picture(shown, (), bands.copy(), has_colours=layout == "rgb and bands")
    colour, alpha = bands[..., :-1], bands[..., -1:]
    kept = bands.copy() if count == 4 else None
    if alpha.min() == (255 if bands.dtype == np.uint8 else 1):
        return Picture(np.ascontiguousarray(colour), (), kept)
    if bands.dtype == np.uint8:
        laid = (255 - ((255 - colour).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    else:
        laid = 1 - (1 - colour) * alpha
    return Picture(np.ascontiguousarray(laid), (OVER_WHITE_NOTE,), kept)
