"""The one form that a medical file or an array is brought to. Of a header it keeps only geometry and the window."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.arrays import picture_from_array
from xai_widgets.images.depth import picture_of
from xai_widgets.images.files import strict_decoding
from xai_widgets.images.picture import BandOrder, Picture, Stored, check_picture_size

MAX_SCAN_VALUES = 1024**3
EXTRA = '"xai-widgets[medical]"'


@dataclass(frozen=True, eq=False)
class Scan:
    """A signal, picture or volume in its file's own values, with the axes in the order that its library gives."""

    values: NDArray[Any]
    format: Literal["array", "DICOM", "NIfTI"] = "array"
    channel_axis: Literal[0, -1] | None = None  # a plain array's is not known until it meets a model
    affine: NDArray[np.float64] | None = None  # from its spatial indices, padded to three, to RAS millimetres
    voi: Callable[[NDArray[Any]], NDArray[np.float32]] | None = None  # the file's own window, to 0..1
    inverted: bool = False  # whether low values are white
    white: float | None = None  # the largest value of the depth that the file states
    doubt: str | None = None  # why the file's own window cannot be used
    file: str | None = None

    @property
    def planes(self) -> NDArray[Any]:
        """A view of the values with the channels first."""
        return self.values[None] if self.channel_axis is None else np.moveaxis(self.values, self.channel_axis, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the spatial axes."""
        return self.planes.shape[1:]

    def with_planes(self, planes: NDArray[Any]) -> Scan:
        values = planes[0] if self.channel_axis is None else np.moveaxis(planes, 0, self.channel_axis)
        return replace(self, values=values)

    def for_model(self, axes: int, channels: int | None) -> Scan:
        """With a plain array's channels found, for a model of so many spatial axes."""
        if self.format != "array" or self.channel_axis is not None:
            return self
        values = self.values[0] if self.values.ndim == axes + 2 and len(self.values) == 1 else self.values
        if values.ndim != axes + 1:
            return replace(self, values=values)
        first, last = values.shape[0], values.shape[-1]
        is_first = first == channels if channels in (first, last) else first <= last
        return replace(self, values=values, channel_axis=0 if is_first else -1)

    def picture(self) -> Picture:
        """A scan with two spatial axes as a picture, through its file's own window."""
        if self.format == "array":
            return picture_from_array(self.values)
        values = np.atleast_3d(self.values)
        check_picture_size(*values.shape[:2])
        if self.voi is not None:
            picture = picture_of(np.atleast_3d(self.windowed(None).values))
        else:
            layout: BandOrder = "bands" if self.format == "NIfTI" else "picture"
            picture = picture_of(values, layout, white=self.white, inverted=self.inverted)
            if picture.stored is not None or values.shape[2] > 1:
                return picture
        return replace(picture, stored=Stored(values, inverted=self.inverted, white=self.white))

    def windowed(self, window: tuple[float, float] | None) -> Scan:
        """With float values from 0 for black to 1 for white: by `window`, the file's own, or the type's range."""
        if window is None and self.voi is not None:
            unit = self.voi(self.values)
        else:
            low, high = window or (0, self._white())
            unit = ((self.values.astype(np.float32) - np.float32(low)) / np.float32(high - low)).clip(0, 1)
        return replace(self, values=1 - unit if self.inverted else unit, voi=None, inverted=False, white=1, doubt=None)

    def _white(self) -> float:
        low, high = float(np.nanmin(self.values)), float(np.nanmax(self.values))
        if not self.doubt and (self.white or self.values.dtype == np.uint8):
            return self.white or 255
        if not self.doubt and self.values.dtype.kind in "bf" and low >= -1e-4 and high <= 1 + 1e-4:
            return 1
        found = (
            self.doubt or f"The {self.values.dtype} values run from {low:g} to {high:g}, so their range is ambiguous."
        )
        raise InputError(
            f"{found} Pass window=(low, high) with the values that are black and white, or a function as preprocess, "
            "which gets the values as they are."
        )


def check_header(name: str, shape: Sequence[int], dtype: np.dtype[Any] | None = None) -> None:
    """Refuses a file by what its header declares, and so before its values are read."""
    size = "×".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise InputError(f"{name} is empty: its shape is {tuple(shape)}. Export it again.")
    if math.prod(map(int, shape)) > MAX_SCAN_VALUES:
        raise InputError(f"{name} has {size} values, over the limit of 1024×1024×1024. Crop or resample it first.")
    if dtype is not None and dtype.kind not in "buif":
        kind = "complex numbers" if dtype.kind == "c" else "records, text or objects"
        raise InputError(f"{name} holds {kind}. Save it with whole or floating-point numbers.")


def native(values: NDArray[Any]) -> NDArray[Any]:
    """In this machine's byte order, which torch needs."""
    return np.asarray(values, values.dtype.newbyteorder("="))


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turns damage into an InputError. The libraries' errors and warnings quote the header, so none is passed on."""
    with strict_decoding(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except InputError:
            raise
        except MemoryError:
            raise InputError(f"{name} does not fit in memory. Crop or resample it first.") from None
        except Exception as error:
            raise damaged(name, type(error).__name__) from None


def damaged(name: str, sign: str) -> InputError:
    return InputError(f"{name} is truncated or damaged ({sign}). Download or export it again.")
