"""The one form that every picture is brought to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.errors import InputError

MAX_PIXELS = 150_000_000
MAX_INPUT_SIDE = 4096
MAX_INPUT_VALUES = 4 * MAX_INPUT_SIDE**2
OVER_WHITE_NOTE = "The picture's transparent parts were laid over white."
SEVERAL_FRAMES_NOTE = "The file has several frames or pages; number {} was used."
# A "picture" is grey or RGB, and any further band is alpha. Other bands are measurements, such as infrared.
BandOrder = Literal["picture", "rgb and bands", "bands"]


@dataclass(frozen=True, eq=False)
class Stored:
    """A picture's own values, (H, W, C), where they are not 8-bit."""

    values: NDArray[Any]
    layout: BandOrder = "picture"
    inverted: bool = False  # whether 0 is white
    white: float | None = None
    doubt: str | None = None  # why they cannot be scaled without the user's word


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, opaque sRGB or grey pixels: (H, W, 1 or 3), uint8, or float32 in 0..1 when 8 bits would lose depth.

    While `doubt` is set, only their shape counts.
    """

    pixels: NDArray[Any]
    notes: tuple[str, ...] = ()
    bands: NDArray[Any] | None = None  # all of them, scaled alike, if there are more: alpha, depth or infrared
    has_colours: bool = True  # or else `pixels` are merely its first bands
    stored: Stored | None = None
    file: str | None = None  # where it was read from, so that nothing is saved over it
    array: NDArray[Any] | None = None  # that it was given as, which a model may take as a signal or a volume instead
    affine: NDArray[np.float64] | None = None  # of the scan that it shows

    @property
    def is_deep(self) -> bool:
        return bool(self.pixels.dtype != np.uint8)

    @property
    def doubt(self) -> str | None:
        return self.stored.doubt if self.stored else None

    @property
    def band_count(self) -> int:
        return int((self.pixels if self.bands is None else self.bands).shape[2])

    def painted(self, where: NDArray[np.bool_]) -> Picture:
        """A copy with the picture's mean colour at `where`."""

        def paint(pixels: NDArray[Any]) -> NDArray[Any]:
            return np.where(where[..., None], pixels[::4, ::4].mean((0, 1)).astype(pixels.dtype), pixels)

        stored = self.stored and replace(self.stored, values=paint(self.stored.values))
        return Picture(paint(self.pixels), (), None if self.bands is None else paint(self.bands), stored=stored)

    def with_channels(self, channels: int) -> NDArray[Any]:
        """Bands that it lacks are made up, which serves only the pictures by which a preprocessing is measured."""
        if self.pixels.shape[2] == channels:
            return self.pixels
        if self.bands is not None and self.band_count == channels:
            return self.bands
        if channels == 4:
            opaque = np.full_like(self.pixels[..., :1], 1 if self.is_deep else 255)
            return np.concatenate([self.with_channels(3), opaque], axis=2)
        if channels > 1:
            return np.repeat(self.with_channels(1), channels, axis=2)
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
