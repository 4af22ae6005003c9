"""Hands a deep picture's stored values to a function that scales them itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.errors import InputError
from xai_widgets.images.colours import Colours
from xai_widgets.images.picture import Picture, Stored


def _as_pil(values: NDArray[Any]) -> Image.Image:
    """The values as Image.open gives those of a deep file."""
    if values.shape[2] != 1:
        raise InputError("Pillow has no deep picture with several bands.")
    is_kept = values.dtype in (np.uint8, np.uint16)
    kind = values.dtype if is_kept else np.float32 if values.dtype.kind == "f" else np.int32
    return Image.fromarray(values[..., 0].astype(kind))


def _as_array(values: NDArray[Any]) -> NDArray[Any]:
    return (values[..., 0] if values.shape[2] == 1 else values).copy()


def _as_tensor(values: NDArray[Any]) -> torch.Tensor:
    planes = values.transpose(2, 0, 1)
    return torch.from_numpy(planes.astype(np.int32) if values.dtype == np.uint16 else planes.copy())


class OwnValues:
    """`function` on pictures like `stored`, in the first form that it takes. Raises InputError if there is none."""

    def __init__(self, function: Callable[[Any], torch.Tensor], stored: Stored, channels: int | None) -> None:
        self._function, self._stored = function, stored
        failure, misfit = None, None
        for repeats in (1, 3) if stored.values.shape[2] == 1 else (1,):
            for form in (_as_pil, _as_array, _as_tensor, np.copy)[stored.values.shape[2] > 1 :]:
                self._repeats, self._form = repeats, form
                try:
                    self.x = self._on(stored.values)
                except InputError as error:
                    failure = failure or error
                    continue
                if len(self.x) == channels or (channels is None and len(self.x) <= max(4, stored.values.shape[2])):
                    return
                misfit = misfit or (repeats, form, self.x)
        if misfit is None:
            raise InputError(f"On this picture's own {stored.values.dtype} values, {failure}") from failure
        self._repeats, self._form, self.x = misfit  # the model will say whether it takes this

    def _on(self, values: NDArray[Any]) -> torch.Tensor:
        return self._function(self._form(np.repeat(values, self._repeats, axis=2)))

    def __call__(self, picture: Picture) -> torch.Tensor:
        """A picture with no stored values, such as a mask, is spread over the range of ours."""
        if picture.stored is not None:
            return self._on(picture.stored.values)
        values, white = self._stored.values, self._stored.white
        low, high = min(0, float(values.min())), white if white and not self._stored.doubt else float(values.max())
        unit = picture.with_channels(values.shape[2]) / (1 if picture.is_deep else 255)
        return self._on((low + unit * (high - low)).astype(values.dtype))

    def takes_them_for_8_bits(self, colours: Colours | None) -> bool:
        """Whether the function clips them at 255, as convert("RGB") does, or divides them by 255.

        `colours` is what it makes of 8-bit pictures.
        """
        values = self._stored.values
        if values.min() < 0 and self._stored.doubt:
            return False
        if colours is not None and colours.is_usual:
            tolerance = 0.005 * colours.span
            if values.min() >= 0 and not colours.fits(self.x.float()):
                return True
        elif np.median(values) > 255:
            tolerance = 0
        else:
            return False
        clipped = self._on(values.clip(0, 255).round())
        return clipped.shape == self.x.shape and float((clipped - self.x).abs().max()) <= tolerance
