"""Pictures that arrive as files, bytes or PIL images."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError, describe
from xai_widgets.images.arrays import picture_from_array
from xai_widgets.images.picture import TWELVE_BIT_NOTE, Picture, check_picture_size

_PHOTOMETRIC = 262  # a TIFF tag
_DICOM = "a DICOM file. Read it with pydicom.dcmread(path).pixel_array, apply your window, and pass the array"
_HEIC = "a HEIC file. Export it as JPEG or PNG, or install pillow-heif and call pillow_heif.register_heif_opener()"
_VOLUME = "a {} volume. Read it with nibabel or SimpleITK, and pass one 2-D slice scaled to 0..1"
_SIGNATURES = (
    (128, b"DICM", _DICOM),
    *((4, b"ftyp" + brand, _HEIC) for brand in (b"heic", b"heix", b"hevc", b"mif1", b"msf1")),
    (344, b"n+1", _VOLUME.format("NIfTI")),
    (4, b"n+2", _VOLUME.format("NIfTI")),
    (0, b"NRRD", _VOLUME.format("NRRD")),
    (0, b"\x93NUMPY", "a NumPy file. Pass numpy.load(path) instead"),
)
REFUSED_SUFFIXES = {
    **dict.fromkeys((".dcm", ".dicom"), _DICOM),
    **dict.fromkeys((".heic", ".heif"), _HEIC),
    **dict.fromkeys((".nii", ".nii.gz"), _VOLUME.format("NIfTI")),
    **dict.fromkeys((".mha", ".mhd"), _VOLUME.format("MetaImage")),
    ".nrrd": _VOLUME.format("NRRD"),
}


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file for reading, or an InputError."""
    try:
        with usable_path(path).open("rb") as file:
            yield file
    except OSError as error:
        fix = "Give one picture, or use compare() for a folder." if path.is_dir() else "Check the path."
        if str(path).startswith(("http:", "https:")):
            fix = "Addresses are not fetched: download the picture first."
        raise InputError(f"Cannot open {str(path)[:300]!r}: {error.strerror}. {fix}") from error


def rewound(file: IO[bytes], name: str) -> IO[bytes]:
    """A seekable binary file at its start, or an InputError."""
    if isinstance(file, io.TextIOBase):
        raise InputError(f"{name} was opened as text. Open it with mode 'rb', or pass its path.")
    if getattr(file, "closed", False):
        raise InputError(f"{name} is closed. Pass an open file, or its path.")
    if not getattr(file, "seekable", lambda: False)():
        file = io.BytesIO(file.read())
    file.seek(0)
    return file


@contextmanager
def image_in(file: IO[bytes], name: str) -> Iterator[Image.Image]:
    """The file's image, to be decoded within the block, where any damage becomes an InputError."""
    file = rewound(file, name)
    head = file.read(352)
    with strict_decoding(name):
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            raise InputError(f"{name} is {_what_it_is(head, name)}.") from None
        yield image


def picture_from_path(path: Path) -> Picture:
    with opened(path) as file:
        return picture_from_file(file, path.name)


def picture_from_file(file: IO[bytes], name: str) -> Picture:
    with image_in(file, name) as image:
        return _decode(image)


def picture_from_pil(image: Image.Image) -> Picture:
    with strict_decoding("The PIL image"):
        return _decode(image)


def _what_it_is(head: bytes, name: str) -> str:
    kinds = [text for offset, magic, text in _SIGNATURES if head[offset:].startswith(magic)]
    kinds += [text for suffix, text in REFUSED_SUFFIXES.items() if name.lower().endswith(suffix)]
    if kinds:
        return kinds[0]
    return ("not a picture that can be read" if head else "empty") + ". Give a PNG, JPEG, WebP, TIFF, GIF or BMP file"


@contextmanager
def strict_decoding(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises, or would paper over, into an InputError."""
    # Training scripts often switch this on, and Pillow then fills the missing part with grey.
    lenient = ImageFile.LOAD_TRUNCATED_IMAGES
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit applies
            yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of 150 megapixels. Crop or shrink it first.") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        raise InputError(
            f"{name} is truncated, damaged or closed ({describe(error)}). Download, export or open it again."
        ) from error
    finally:
        if lenient:
            ImageFile.LOAD_TRUNCATED_IMAGES = True


def _decode(image: Image.Image) -> Picture:
    check_picture_size(image.height, image.width)
    notes = []
    # Pillow keeps only the high byte of 16-bit colour, and says so nowhere but in the tile.
    was_16_bit = any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    if getattr(image, "is_animated", False) and image.format != "MPO":  # n_frames would read every page's header
        notes.append(f"The file has several frames or pages; number {image.tell() + 1} was used.")
    zero_is_white = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0  # which Pillow applies only up to 8 bits
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        array = np.asarray(image)
        if image.mode == "I" and array.min() >= 0 and (was_16_bit or array.max() > 255) and array.max() < 65536:
            array = array.astype(np.uint16)
        if zero_is_white:
            array = (1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max) - array
        if array.dtype.itemsize == 2 and "transparency" in image.info:
            array = np.dstack([array, np.where(array == image.info["transparency"], 0, 65535)]).astype(np.uint16)
    else:
        array = np.asarray(_to_srgb(image, notes))
        if was_16_bit and 0 < np.atleast_3d(array)[..., :3].max() < 16:
            notes.append(TWELVE_BIT_NOTE)
    picture = picture_from_array(array, channels_first=False)
    return replace(picture, notes=(*notes, *picture.notes))


def _to_srgb(image: Image.Image, notes: list[str]) -> Image.Image:
    """To L, LA, RGB or RGBA, through the embedded colour profile if there is one."""
    profile = image.info.get("icc_profile")
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert(mode + "A")
        alpha = image.getchannel("A")
    colour = image if image.mode == "CMYK" else image.convert(mode)
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            colour = (
                ImageCms.profileToProfile(colour, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or colour
            )
        except (ImageCms.PyCMSError, OSError):
            notes.append("The picture's colour profile could not be applied, so its colours were taken as sRGB.")
    elif image.mode == "CMYK":
        notes.append("The CMYK picture has no colour profile, so it was converted to RGB by the plain formula.")
    colour = colour.convert(mode)
    if alpha is not None:
        colour.putalpha(alpha)
    return colour
