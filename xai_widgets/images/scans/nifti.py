"""NIfTI files, through nibabel."""

from __future__ import annotations

import gzip
import os
from typing import IO, Any

import numpy as np

from xai_widgets.errors import InputError, require
from xai_widgets.images.scans.scan import EXTRA, Scan, check_header, damaged, decoding, native

SUFFIXES = (".nii", ".nii.gz")
GZIP = b"\x1f\x8b"


def version_of(head: bytes) -> int | None:
    return 1 if head[344:347] == b"n+1" else 2 if head[4:7] == b"n+2" else None


def read_nifti(file: IO[bytes], name: str) -> Scan:
    nibabel = require("nibabel", EXTRA, f"{name} is a NIfTI file, which")
    with decoding(f"{name}, a NIfTI file,"):
        is_packed = file.read(2) == GZIP
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file
        if (version := version_of(stream.read(348))) is None:
            if is_packed:
                raise InputError(
                    f"{name} is packed with gzip, and holds no NIfTI file. Unpack it first; or, if it is a volume such "
                    "as .mgz, pass nibabel.load(path)."
                )
            raise damaged(name, "it has no NIfTI header")
        stream.seek(0)
        kind = nibabel.Nifti1Image if version == 1 else nibabel.Nifti2Image
        scan = scan_of_image(kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False), name)
        stream.seek(0, os.SEEK_END)  # gzip checks its sum only at the end
        return scan


def scan_of_image(image: Any, name: str) -> Scan:
    """A nibabel image's array, with a fourth axis as its channels."""
    check_header(name, image.shape, image.dataobj.dtype)
    spatial, further = image.shape[:3], tuple(length for length in image.shape[3:] if length > 1)
    if len(further) > 1:
        raise InputError(f"{name} has the shape {image.shape}. Save one volume of it, with at most one further axis.")
    if spatial[2:] == (1,):
        spatial = spatial[:2]
    with decoding(name):
        values = native(np.asarray(image.dataobj)).reshape(spatial + further)
    # Without either code, nibabel makes an affine up.
    is_placed = image.header.get("sform_code", 1) or image.header.get("qform_code", 1)
    affine = np.array(image.affine, float) if is_placed and image.affine is not None else None
    if affine is not None and not (np.isfinite(affine).all() and np.linalg.det(affine)):
        affine = None
    return Scan(values, "NIfTI", -1 if further else None, affine)
