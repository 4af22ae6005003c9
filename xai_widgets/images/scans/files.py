"""Tells DICOM, NIfTI and NumPy files from pictures, by their content or else by their suffix."""

from __future__ import annotations

from typing import IO

import numpy as np

from xai_widgets.images.files import rewound
from xai_widgets.images.scans import dicom, nifti
from xai_widgets.images.scans.scan import Scan, check_header, decoding, native

SUFFIXES = (*dicom.SUFFIXES, *nifti.SUFFIXES)
_HEAD = 348  # bytes
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff")  # which a slip may have given one of our suffixes


def read_scan(file: IO[bytes], name: str) -> Scan | None:
    """None for any other kind of file."""
    file = rewound(file, name)
    head = file.read(_HEAD)
    file.seek(0)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_npy(file, name)
    if dicom.has_signature(head):
        return dicom.read_dicom(file, name)
    if nifti.version_of(head) or head.startswith(nifti.GZIP):
        return nifti.read_nifti(file, name)
    if not head or head.startswith(_PICTURES):
        return None
    if name.lower().endswith(dicom.SUFFIXES):
        return dicom.read_dicom(file, name)
    return nifti.read_nifti(file, name) if name.lower().endswith(nifti.SUFFIXES) else None


def _read_npy(file: IO[bytes], name: str) -> Scan:
    with decoding(name):
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
        check_header(name, shape, dtype)
        file.seek(0)
        return Scan(native(np.load(file)))
