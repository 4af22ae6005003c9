"""Pictures and model inputs that arrive as arrays or tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.picture import (
    OVER_WHITE_NOTE,
    TWELVE_BIT_NOTE,
    Picture,
    check_input_size,
    check_picture_size,
    check_value_count,
    to_8_bit,
)

_BAD_PIXELS = "The image has NaN or infinite pixels. Replace them first, for example with nan_to_num."


def _one_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 4 and shape[0] == 1:
        return shape[1:]
    if len(shape) == 4:
        raise InputError(
            f"The image has shape {shape}: a batch of {shape[0]} images, or a volume. Pass one image or slice, "
            "such as img[0], or use compare() for many."
        )
    if len(shape) > 4:
        raise InputError(f"The image has shape {shape}: a volume or a video. Pass one 2-D slice or frame.")
    if len(shape) < 2:
        raise InputError(f"The image has shape {shape}. Reshape it to (H, W), (H, W, C) or (C, H, W).")
    return shape


def picture_from_array(array: NDArray[Any], *, channels_first: bool | None = None) -> Picture:
    """`channels_first` settles a shape that reads both ways; with None such a shape is refused."""
    array = array.reshape(_one_image(array.shape))
    array = array[..., None] if array.ndim == 2 else _channels_last(array, channels_first)
    check_picture_size(*array.shape[:2])
    pixels, notes = _unit_range(array)
    four_bands = pixels.copy() if pixels.shape[2] == 4 else None
    if pixels.shape[2] in (2, 4):
        pixels, alpha_notes = _over_white(pixels)
        notes += alpha_notes
    return Picture(np.ascontiguousarray(pixels), tuple(notes), four_bands)


def _channels_last(array: NDArray[Any], channels_first: bool | None) -> NDArray[Any]:
    first, last = 0 < array.shape[0] <= 4, 0 < array.shape[2] <= 4
    if first and last and channels_first is None:
        raise InputError(
            f"The array's shape {array.shape} is ambiguous: the channels could come first or last. "
            "Pass PIL.Image.fromarray of the (H, W, C) array, or a (C, H, W) torch tensor."
        )
    if not first and not last:
        check_picture_size(*array.shape[:2])
        raise InputError(
            f"The array's shape {array.shape} has no axis of 1 to 4 channels, so it is a volume, a batch or a "
            "many-band image. Pass one 2-D slice, or the model's own input as a float (C, H, W) torch tensor."
        )
    return np.moveaxis(array, 0, 2) if first and (channels_first or not last) else array


def _unit_range(array: NDArray[Any]) -> tuple[NDArray[Any], list[str]]:
    if array.dtype == np.uint8:
        return array, []
    if array.dtype.kind == "b":
        return array.astype(np.uint8) * 255, []
    if array.dtype.kind not in "uif":
        raise InputError(f"The array holds {array.dtype}. Give uint8, uint16, or floats from 0 to 1.")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise InputError(_BAD_PIXELS)
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        colour = array[..., : 1 if array.shape[2] < 3 else 3]
        return _least_depth(array.astype(np.float32) / 65535), [TWELVE_BIT_NOTE] if 0 < colour.max() < 4096 else []
    if array.dtype.kind == "f" and low >= -1e-4 and high <= 1 + 1e-4:
        return _least_depth(array.astype(np.float32).clip(0, 1)), []
    if array.dtype.kind != "f" and low >= 0 and 1 < high <= 255:
        return array.astype(np.uint8), [f"The {array.dtype} picture lies within 0..255, and was read as 8-bit."]
    raise InputError(
        f"The {array.dtype} picture runs from {low:g} to {high:g}, so its range is ambiguous. Give uint8, uint16, or "
        "floats from 0 to 1 (divide 0..255 by 255). If it is already the model's input, pass a float torch tensor."
    )


def _least_depth(pixels: NDArray[Any]) -> NDArray[Any]:
    """8-bit data in a deeper type take the 8-bit route, and so give the very same tensor."""
    rounded = to_8_bit(pixels)
    return rounded if np.abs(pixels * 255 - rounded).max() < 1e-3 else pixels


def _over_white(pixels: NDArray[Any]) -> tuple[NDArray[Any], list[str]]:
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    full = 255 if pixels.dtype == np.uint8 else 1
    if alpha.min() == full:
        return colour, []
    if pixels.dtype == np.uint8:
        laid = (255 - ((255 - colour).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    else:
        laid = 1 - (1 - colour) * alpha
    return laid, [OVER_WHITE_NOTE]


def check_tensor_size(tensor: torch.Tensor) -> None:
    """From its shape alone, so before any copy is made."""
    if tensor.ndim == 2 or (tensor.ndim >= 3 and tensor.shape[-3] <= 4):
        check_input_size(*tensor.shape[-2:])
    check_value_count("The input", _one_image(tuple(tensor.shape)))


def input_from_tensor(tensor: torch.Tensor, channels: int | None) -> tuple[torch.Tensor, tuple[str, ...]]:
    """A float tensor as a (C, H, W) copy on the CPU, its values untouched. `channels` is the model's, if known."""
    check_tensor_size(tensor)
    tensor = tensor.detach().reshape(_one_image(tuple(tensor.shape)))
    notes: tuple[str, ...] = ()
    if tensor.ndim == 2:
        tensor = tensor[None]
    elif (
        tensor.shape[0] > 4 and tensor.shape[0] != channels and tensor.shape[2] in ((channels,) if channels else (1, 3))
    ):
        notes = (f"The tensor's shape {tuple(tensor.shape)} was read as (H, W, C); its values were used as they are.",)
        tensor = tensor.permute(2, 0, 1)
    check_input_size(*tensor.shape[1:])
    tensor = tensor.cpu().clone(memory_format=torch.contiguous_format)
    if not bool(tensor.isfinite().all()):
        raise InputError(_BAD_PIXELS)
    return tensor, notes
