"""From a medical file or an array to the model's input, where it does not go the way of an ordinary picture."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME, looks_like_signal
from xai_widgets.errors import Caution, InputError
from xai_widgets.images.picture import Picture
from xai_widgets.images.recipe import SCALINGS
from xai_widgets.images.scans.geometry import ScanToInput, spacing_after
from xai_widgets.images.scans.preprocess import OWN_SCALINGS, ScanFunction, check_fit, scaled
from xai_widgets.images.scans.scan import Scan
from xai_widgets.models.network import Network

UNKNOWN_SCALING = (
    "The model does not say how its inputs were scaled in training, and a wrong guess gives wrong classes and maps. "
    'Pass preprocess="raw" (the values as they are), "z-score" or "min-max"; "0..1" or "centred" with '
    "window=(low, high); or the evaluation transform itself, such as MONAI's. On the command line, that is "
    "--preprocess."
)
FILES_WINDOW = "The DICOM file's own window was applied. Pass window=(low, high) for another."
NOT_INVERTED = Caution(
    "The DICOM file is MONOCHROME1, so its low values are white, and preprocess got its own values. To have them "
    "inverted first, pass window=(low, high)."
)
_AS_LOADED = "preprocess got the DICOM data as MONAI's LoadImage gives them: (column, row{}), with their affine."
_ORDERS = {
    "DICOM": "The volume's axes were read as (slice, row, column), as pydicom and SimpleITK give them.",
    "NIfTI": "The NIfTI file's axes were read in their stored order, as nibabel and MONAI's LoadImage give them.",
}


@dataclass(frozen=True, eq=False)
class ScanInput:
    x: Tensor
    notes: list[str]
    made_from: tuple[Scan, ScanToInput | None]  # with no step if no voxel moves
    spacing: tuple[float, ...] | None


class ScanIntake:
    def __init__(self, network: Network, preprocess: Any, window: tuple[float, float] | None) -> None:
        self._network, self._preprocess, self._window = network, preprocess, window

    @functools.cached_property
    def function(self) -> ScanFunction:
        return ScanFunction(self._preprocess)

    def scan_of(self, image: Picture | Scan) -> Scan | None:
        """The image with its channels known. None for a picture that is meant as one."""
        network = self._network
        if isinstance(image, Scan):
            return image.for_model(network.axes or _own_axes(image), network.first_channels)
        if (array := image.array) is not None:
            axes = network.axes or (SIGNAL if looks_like_signal(array.shape) else None)
            is_signal = axes == SIGNAL and array.squeeze().ndim <= 2
            if is_signal or (network.axes == VOLUME and array.ndim > VOLUME):
                return self.scan_of(Scan(array, file=image.file))
        if not (isinstance(self._preprocess, str) and self._preprocess in OWN_SCALINGS):
            return None
        values = image.pixels if image.stored is None else image.stored.values
        return Scan(values, channel_axis=-1, inverted=bool(image.stored and image.stored.inverted), file=image.file)

    def is_picture(self, scan: Scan) -> bool:
        """Whether it is meant as a picture, or is an array that can only be refused as one."""
        axes = self._network.axes or _own_axes(scan)
        return axes == PICTURE and (len(scan.shape) == PICTURE or scan.format == "array")

    def check_fit(self, scan: Scan) -> None:
        check_fit(scan, self._network.axes or _own_axes(scan), self._network.first_channels)

    def prepare(self, scan: Scan) -> ScanInput:
        axes, channels = self._network.axes or _own_axes(scan), self._network.first_channels
        name = self._preprocess if isinstance(self._preprocess, str) else None
        notes = [_ORDERS.get(scan.format, "") if len(scan.shape) == VOLUME else ""]
        if self._window or name in SCALINGS:
            notes.append(FILES_WINDOW if scan.voi and not self._window else "")
            scan = scan.windowed(self._window)
        notes.append(NOT_INVERTED if scan.inverted and scan.format == "DICOM" else "")
        if name is not None:
            x = scaled(scan, name, axes, channels)
            if name == "raw" and self._window:  # which keeps its units
                x = self._window[0] + x * (self._window[1] - self._window[0])
            return ScanInput(x, notes, (scan, None), spacing_after(scan, None, x))
        try:
            step, x, output = self.function.on(scan, axes, channels)
        except InputError as error:
            if len(scan.shape) == axes or len(scan.shape) != VOLUME:
                raise
            try:  # the first layer is only a hint: a model may run it on each slice
                step, x, output = self.function.on(scan, VOLUME, None)
            except InputError:
                raise error from error.__cause__
        if step.is_monai and scan.format == "DICOM":
            notes[0] = _AS_LOADED.format(", slice" if len(scan.shape) == VOLUME else "")
        affine = getattr(output, "affine", None) if step.is_monai else None
        return ScanInput(x, notes, (scan, step), spacing_after(scan, step, x, affine))

    def on_fixed_scan(self) -> Tensor | None:
        """What the user's function makes of a made-up scan, with values of many sizes. None if it fails on that."""
        axes, channels = self._network.axes or VOLUME, self._network.first_channels or 1
        size = {SIGNAL: (5000,), PICTURE: (256, 320), VOLUME: (40, 48, 56)}[axes]
        planes = np.sinh(np.random.RandomState(0).uniform(-8, 9, (channels, *size))).astype(np.float32)
        affine = np.diag([-1.0, -1.5, 2, 1])
        forms: list[tuple[Any, Any]] = [(planes[0], None), (planes, 0), (np.moveaxis(planes, 0, -1), -1)]
        for values, channel_axis in forms if channels == 1 else forms[1:]:
            try:
                return self.function.on(Scan(values, "NIfTI", channel_axis, affine), axes, channels)[1]
            except InputError:
                continue
        return None


def _own_axes(scan: Scan) -> int:
    """Its spatial axes, for a model that declares none."""
    shape = scan.shape
    if scan.format == "array" and scan.channel_axis is None and looks_like_signal(shape):
        return SIGNAL
    if scan.format != "array" or scan.channel_axis is not None or len(shape) < VOLUME:
        return len(shape)
    return PICTURE if len(shape) == VOLUME and min(shape[0], shape[-1]) <= 4 else VOLUME
