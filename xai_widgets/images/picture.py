"""The one form that every picture is brought to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.errors import InputError

MAX_PIXELS = 150_000_000
MAX_INPUT_SIDE = 4096
MAX_INPUT_VALUES = 4 * MAX_INPUT_SIDE**2
OVER_WHITE_NOTE = "The picture's transparent parts were laid over white."
TWELVE_BIT_NOTE = (
    "The 16-bit picture uses only the lowest sixteenth of its range, as 12-bit data do, so the model sees it almost "
    "black. If it is 12-bit, multiply it by 16 first."
)


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, opaque sRGB or grey pixels: (H, W, 1 or 3), uint8, or float32 in 0..1 when 8 bits would lose depth."""

    pixels: NDArray[Any]
    notes: tuple[str, ...] = ()
    four_bands: NDArray[Any] | None = None  # as they came, if there were four: the last may be depth or infrared

    @property
    def is_deep(self) -> bool:
        return bool(self.pixels.dtype != np.uint8)

    def painted(self, where: NDArray[np.bool_]) -> Picture:
        """With its mean colour there."""

        def paint(pixels: NDArray[Any]) -> NDArray[Any]:
            return np.where(where[..., None], pixels[::4, ::4].mean((0, 1)).astype(pixels.dtype), pixels)

        return Picture(paint(self.pixels), (), None if self.four_bands is None else paint(self.four_bands))

    def with_channels(self, channels: int) -> NDArray[Any]:
        if self.pixels.shape[2] == channels:
            return self.pixels
        if channels == 4:
            if self.four_bands is not None:
                return self.four_bands
            opaque = np.full_like(self.pixels[..., :1], 1 if self.is_deep else 255)
            return np.concatenate([self.with_channels(3), opaque], axis=2)
        if channels == 3:
            return np.repeat(self.pixels, 3, axis=2)
        if self.is_deep:
            return self.pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow's "L"
        return np.asarray(Image.fromarray(self.pixels).convert("L"))[..., None]


def to_8_bit(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels * 255).astype(np.uint8)


def to_pil(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(to_8_bit(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def check_picture_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"The picture is {width}×{height}, over the limit of 150 megapixels. Crop or shrink it first.")
    if height * width == 0:
        raise InputError(f"The picture is empty ({width}×{height}). Check the crop or slice that made it.")


def check_value_count(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise InputError(
            f"{name} has shape {tuple(shape)}, over the limit of 4×4096×4096 values. If it is a volume or a batch, "
            "pass one slice or image; or else resize it, or keep fewer bands."
        )


def check_input_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_INPUT_SIDE**2:
        raise InputError(
            f"The model's input would be {width}×{height}; it must hold from one pixel to 4096×4096. Resize or crop it."
        )
