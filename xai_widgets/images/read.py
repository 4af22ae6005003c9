"""Tells the forms of `img` apart."""

from __future__ import annotations

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from xai_widgets.checks import check_filled_in
from xai_widgets.errors import InputError
from xai_widgets.images.arrays import check_tensor_size, picture_from_array
from xai_widgets.images.files import picture_from_file, picture_from_path, picture_from_pil
from xai_widgets.images.picture import Picture


def read_image(img: Any) -> Picture | torch.Tensor:
    """A Picture, still to be preprocessed; or a float tensor, which is the model's input as it stands."""
    image = _read(img)
    return replace(image, file=file) if isinstance(image, Picture) and (file := file_of(img)) else image


def _read(img: Any) -> Picture | torch.Tensor:
    check_filled_in("img", img)
    if isinstance(img, Picture):
        return img
    if isinstance(img, torch.Tensor):
        if img.is_floating_point():
            check_tensor_size(img)
            return img
        return picture_from_array(img.detach().cpu().numpy(), channels_first=True)
    if isinstance(img, np.ndarray):
        return picture_from_array(np.asarray(img))
    if isinstance(img, Image.Image):
        return picture_from_pil(img)
    if isinstance(img, str | os.PathLike):
        return picture_from_path(Path(os.fsdecode(img)))
    if isinstance(img, bytes | bytearray | memoryview):
        return picture_from_file(io.BytesIO(img), "The data")
    if hasattr(img, "read"):
        return picture_from_file(img, name_of(img) or "The file")
    if isinstance(img, list | tuple):
        raise InputError(
            f"img is a {type(img).__name__} of {len(img)} items. Pass one image, such as img[0], "
            "or use compare() for a batch of several."
        )
    raise InputError(f"img is of type {type(img).__name__}. Give a path, bytes, file, PIL image, array or tensor.")


def file_of(source: Any) -> str | None:
    """The absolute path behind a path, an open file or a PIL image."""
    for candidate in (source, getattr(source, "filename", None), getattr(source, "name", None)):
        if isinstance(candidate, str | os.PathLike) and (path := os.fsdecode(candidate)):
            return str(Path(os.path.expanduser(path)).absolute())
    return None


def name_of(img: Any) -> str:
    """The file name, where `img` has one."""
    return printable(Path(file_of(img) or "").name)


def printable(name: str) -> str:
    """File names that are not UTF-8 reach Python with surrogates, which no output format takes."""
    return name.encode("utf-8", "backslashreplace").decode()
