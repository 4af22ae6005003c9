"""The usual evaluation preprocessing (resize, centre crop, normalise), at the picture's full depth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.images.picture import Picture, check_input_size, to_pil

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MAX_ASPECT = 16
# The names that `preprocess` takes, each with its mean and std.
SCALINGS = {
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
    "0..1": ((0.0,), (1.0,)),
    "centred": ((0.5,), (0.5,)),
    "0..255": ((0.0,), (1 / 255,)),
}


@dataclass(frozen=True)
class Recipe:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int] | None = None  # (H, W); None keeps the whole picture
    resize: tuple[int, int] | None = None  # the box that the picture must cover before the crop
    interpolation: str = "bilinear"
    squash: bool = False
    # The library's own transform, which these fields describe. It cannot take a deep picture.
    library_call: Callable[[Image.Image], torch.Tensor] | None = field(default=None, compare=False)
    longest: int | None = None  # with neither size nor resize, the side to which a larger picture is shrunk

    @classmethod
    def named(cls, name: str, channels: int) -> Recipe:
        mean, std = SCALINGS[name]
        return cls(per_channel(mean, channels), per_channel(std, channels))

    def __call__(self, picture: Picture) -> torch.Tensor:
        shrunk = self.shrunk(picture)
        check_input_size(*(self.size or self.resize or shrunk or picture.pixels.shape[:2]))
        channels = len(self.mean)
        if self.library_call and self.size and not picture.is_deep and channels in (1, 3):
            return self.library_call(to_pil(self._not_too_thin(picture.with_channels(channels))))
        pixels = picture.with_channels(channels if picture.band_count > 1 else 1)
        if self.size is not None:
            pixels = _centre(self._resized(pixels, self.resize or self.size), *self.size)
        elif box := self.resize or shrunk:
            pixels = replace(self, squash=shrunk is not None)._resized(pixels, box)
        unit = pixels.astype(np.float32) / np.float32(1 if picture.is_deep else 255)
        normalised = (unit - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return torch.from_numpy(np.ascontiguousarray(normalised.transpose(2, 0, 1)))

    def shrunk(self, picture: Picture) -> tuple[int, int] | None:
        """The picture's size under `longest`, if it is larger."""
        height, width = picture.pixels.shape[:2]
        if not self.longest or (scale := self.longest / max(height, width)) >= 1:
            return None
        return max(1, round(height * scale)), max(1, round(width * scale))

    def unnormalised(self, white: float) -> Recipe:
        """The same geometry, with values from 0 to `white`."""
        channels = len(self.mean)
        return replace(self, mean=(0.0,) * channels, std=(1 / white,) * channels, library_call=None)

    def _not_too_thin(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """A thin strip would be blown up to gigabytes, only to be cropped away."""
        longest = _MAX_ASPECT * min(pixels.shape[:2])
        return pixels if self.squash else _centre(pixels, min(pixels.shape[0], longest), min(pixels.shape[1], longest))

    def _resized(self, pixels: NDArray[Any], box: tuple[int, int]) -> NDArray[Any]:
        height, width = box
        if not self.squash:
            pixels = self._not_too_thin(pixels)
            rows, columns = pixels.shape[:2]
            if box[0] * columns >= box[1] * rows:
                width = box[0] * columns // rows
            else:
                height = box[1] * rows // columns
        resample = Image.Resampling[self.interpolation.upper()]
        if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):  # Pillow would weigh by a fourth band, as alpha
            return np.atleast_3d(np.asarray(to_pil(pixels).resize((width, height), resample)))
        planes = [Image.fromarray(plane).resize((width, height), resample) for plane in np.moveaxis(pixels, 2, 0)]
        resized = np.dstack([np.asarray(plane) for plane in planes])
        return resized if pixels.dtype == np.uint8 else resized.clip(0, 1)

    def __str__(self) -> str:
        if self.size is None and self.resize:
            geometry = f"{self.interpolation} resize to {self.resize[0]} on the shorter side"
        elif self.size is None:
            geometry = "the picture's own size"
        elif self.squash and self.resize is None:
            geometry = f"{self.interpolation} resize to {self.size[1]}×{self.size[0]}"
        else:
            box = self.resize or self.size
            resize = f"{box[1]}×{box[0]}" if self.squash or box[0] != box[1] else f"{box[0]} on the shorter side"
            geometry = f"{self.interpolation} resize to {resize}, centre crop to {self.size[1]}×{self.size[0]}"
        if not any(self.mean) and set(self.std) in ({1}, {1 / 255}):
            return f"{geometry}, values in 0..{1 / self.std[0]:g}"
        mean, std = (" ".join(f"{value:.3g}" for value in values) for values in (self.mean, self.std))
        return f"{geometry}, mean {mean}, std {std}"


def per_channel(values: Any, channels: int) -> tuple[float, ...]:
    """A value for each channel. They are averaged if they are for another number of channels."""
    values = tuple(float(value) for value in values)
    return values if len(values) == channels else (sum(values) / len(values),) * channels


def _centre(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]
