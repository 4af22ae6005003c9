"""Small pictures of a study's images, made without its models."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from xai_widgets.axes import PICTURE, SIGNAL, VOLUME
from xai_widgets.errors import InputError
from xai_widgets.export.display import Display
from xai_widgets.export.scene import first_axis, scene_from
from xai_widgets.images.colours import to_screen
from xai_widgets.images.picture import Picture, to_pil
from xai_widgets.images.read import AnyImage
from xai_widgets.images.scans.scan import Scan

_SIDE = 160


def thumbnail(image: AnyImage, shape: Sequence[int] | None, window: tuple[float, float] | None) -> str:
    """A JPEG as a data URL. `shape` is that of an input of the model, which tells a signal from a picture."""
    axes = len(shape) - 1 if shape else PICTURE
    if isinstance(image, Picture) and axes != PICTURE and image.array is not None:
        image = Scan(image.array)
    if isinstance(image, Picture):
        picture = to_pil(image.pixels)
    elif isinstance(image, Scan):
        picture = _of_scan(image.for_model(axes, shape[0] if shape else None), window)
    else:
        picture = _of_tensor(image.detach().cpu().float().reshape(-1, *image.shape[-axes:]))
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _of_scan(scan: Scan, window: tuple[float, float] | None) -> Image.Image:
    if len(scan.shape) > VOLUME:
        raise InputError("An array with so many axes cannot be drawn.")
    spacing, axis = None, None
    if len(scan.shape) == VOLUME:  # only the middle slice is converted, as the file may be huge
        if scan.affine is not None:
            spacing = tuple(np.linalg.norm(scan.affine[:3, :3], axis=0).tolist())
        axis = first_axis(spacing)
        scan = scan.with_planes(scan.planes.take([scan.shape[axis] // 2], axis + 1))
    if len(scan.shape) != SIGNAL and (window or scan.voi):
        scan = scan.windowed(window)
    x = torch.from_numpy(np.nan_to_num(scan.planes.astype(np.float32)))
    return _of_tensor(-x if scan.inverted else x, spacing, axis)


def _of_tensor(x: torch.Tensor, spacing: tuple[float, ...] | None = None, axis: int | None = None) -> Image.Image:
    return scene_from(x, to_screen(x, None), Display(axis=axis), spacing=spacing).input.thumbnail(_SIDE)
