"""Tells the forms of `img` apart."""

from __future__ import annotations

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from xai_widgets.checks import check_filled_in
from xai_widgets.errors import InputError
from xai_widgets.images.arrays import check_tensor_size, picture_from_array
from xai_widgets.images.files import opened, picture_from_file, picture_from_pil, rewound
from xai_widgets.images.picture import Picture
from xai_widgets.images.scans import dicom, nifti
from xai_widgets.images.scans.files import read_scan
from xai_widgets.images.scans.scan import MAX_SCAN_VALUES, Scan, native

AnyImage = Picture | Scan | torch.Tensor


def read_image(img: Any) -> AnyImage:
    """A Picture or a Scan, still to be preprocessed; or a float tensor, which is the model's input as it stands."""
    image = _read(img)
    return replace(image, file=file) if not isinstance(image, torch.Tensor) and (file := file_of(img)) else image


def _read(img: Any) -> AnyImage:
    check_filled_in("img", img)
    if isinstance(img, Picture | Scan):
        return img
    if isinstance(img, torch.Tensor):
        if img.is_floating_point():
            check_tensor_size(img)
            return img
        return _of_array(img.detach().cpu().numpy(), channels_first=True)
    if isinstance(img, np.ndarray):
        return _of_array(np.asarray(img))
    if isinstance(img, Image.Image):
        return picture_from_pil(img)
    if isinstance(img, str | os.PathLike):
        return _of_path(Path(os.fsdecode(img)))
    if isinstance(img, bytes | bytearray | memoryview):
        return image_from_file(io.BytesIO(img), "The data")
    if is_of_library(img, "nibabel."):
        return nifti.scan_of_image(img, "The nibabel image")
    if is_of_library(img, "pydicom."):
        return dicom.scan_of_dataset(img, "The pydicom dataset")
    if hasattr(img, "read"):
        return image_from_file(img, name_of(img) or "The file")
    if isinstance(img, list | tuple):
        raise InputError(
            f"img is a {type(img).__name__} of {len(img)} items. Pass one image, such as img[0] or the folder of a "
            "DICOM series, or use compare() for a batch of several."
        )
    raise InputError(f"img is of type {type(img).__name__}. Give a path, bytes, file, PIL image, array or tensor.")


def image_from_file(file: IO[bytes], name: str) -> Picture | Scan:
    file = rewound(file, name)
    return read_scan(file, name) or picture_from_file(file, name)


def _of_path(path: Path) -> Picture | Scan:
    if os.path.isdir(folder := os.path.expanduser(path)) and dicom.files_of_series(Path(folder)):
        return dicom.read_series(Path(folder), f"The folder {name_of(path)}")
    with opened(path) as file:
        return image_from_file(file, path.name)


def _of_array(array: NDArray[Any], channels_first: bool | None = None) -> Picture | Scan:
    """Only the model can say whether an array is a picture, a signal or a volume."""
    try:
        picture = picture_from_array(array, channels_first=channels_first)
    except InputError:
        if array.dtype.kind not in "buif" or not (array.ndim and 0 < array.size <= MAX_SCAN_VALUES):
            raise
        return Scan(native(array.copy()))
    return picture if array.dtype == np.uint8 and array.ndim < 4 else replace(picture, array=native(array.copy()))


def is_of_library(value: Any, prefix: str) -> bool:
    return type(value).__module__.startswith(prefix)


def file_of(source: Any) -> str | None:
    """The absolute path behind a path, an open file or a PIL image."""
    of_nibabel = source.get_filename() if is_of_library(source, "nibabel.") else None
    for candidate in (source, of_nibabel, getattr(source, "filename", None), getattr(source, "name", None)):
        if isinstance(candidate, str | os.PathLike) and (path := os.fsdecode(candidate)):
            return str(Path(os.path.expanduser(path)).absolute())
    return None


def name_of(img: Any) -> str:
    """The file name, where `img` has one."""
    return printable(Path(file_of(img) or "").name)


def printable(name: str) -> str:
    """File names that are not UTF-8 reach Python with surrogates, which no output format takes."""
    return name.encode("utf-8", "backslashreplace").decode()
