"""Pictures and model inputs that arrive as arrays or tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.depth import BAD_PIXELS, picture_of
from xai_widgets.images.picture import Picture, check_input_size, check_picture_size, check_value_count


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
    picture = picture_of(array)
    if picture.stored and not picture.is_deep and not picture.doubt and array.dtype.itemsize > 2:
        return replace(picture, stored=None)  # an 8-bit picture after arithmetic, such as a division by 255
    return picture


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


def check_tensor_size(tensor: torch.Tensor) -> None:
    """Refuses a tensor that is too large, by its shape alone, and so before any copy is made."""
    if 2 <= tensor.ndim <= 4 and tensor.shape[:-2].numel() <= 4:
        check_input_size(*tensor.shape[-2:])
    check_value_count("The input", tensor.shape)
    if not tensor.numel():
        raise InputError(f"The input is empty, of shape {tuple(tensor.shape)}. Check the crop or slice that made it.")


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
    return finite_copy(tensor), notes


def finite_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A plain copy on the CPU, of a tensor with no NaN or infinite value. MONAI's would bring its file's header."""
    tensor = tensor.detach().as_subclass(torch.Tensor).cpu().clone(memory_format=torch.contiguous_format)
    if not bool(tensor.isfinite().all()):
        raise InputError(BAD_PIXELS)
    return tensor
