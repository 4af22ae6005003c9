"""The one form that every picture is brought to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.errors import InputError

MAX_PIXELS = 150_000_000
MAX_INPUT_SIDE = 4096
TWELVE_BIT_NOTE = (
    "The 16-bit picture uses only the lowest sixteenth of its range, as 12-bit data do, so the model sees it almost "
    "black. If it is 12-bit, multiply it by 16 first."
)


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, opaque sRGB or grey pixels: (H, W, 1 or 3), uint8, or float32 in 0..1 when 8 bits would lose depth."""

    pixels: NDArray[Any]
    notes: tuple[str, ...] = ()

    @property
    def is_deep(self) -> bool:
        return bool(self.pixels.dtype != np.uint8)

    def with_channels(self, channels: int) -> NDArray[Any]:
        if self.pixels.shape[2] == channels:
            return self.pixels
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


def check_input_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_INPUT_SIDE**2:
        raise InputError(
            f"The model's input would be {width}×{height}; it must hold from one pixel to 4096×4096. Resize or crop it."
        )
