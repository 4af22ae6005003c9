"""Pictures that arrive as files, bytes or PIL images."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError, describe
from xai_widgets.images import tiff
from xai_widgets.images.depth import picture_of
from xai_widgets.images.picture import SEVERAL_FRAMES_NOTE, Picture, check_picture_size, to_pil

_BITS, _PHOTOMETRIC, _SAMPLES, _MAX_SAMPLE, _SAMPLE_FORMAT = 258, 262, 277, 281, 339  # TIFF tags
_PNG_HEAD = 4096  # bytes, within which its sBIT chunk is looked for
_HEIC = "a HEIC file. Export it as JPEG or PNG, or install pillow-heif and call pillow_heif.register_heif_opener()"
_VOLUME = "a {} volume. Convert it to NIfTI, as SimpleITK.WriteImage(SimpleITK.ReadImage(path), 'scan.nii.gz') does"
_SIGNATURES = (
    *((4, b"ftyp" + brand, _HEIC) for brand in (b"heic", b"heix", b"hevc", b"mif1", b"msf1")),
    (0, b"NRRD", _VOLUME.format("NRRD")),
)
REFUSED_SUFFIXES = {
    **dict.fromkeys((".heic", ".heif"), _HEIC),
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
    head = file.read(16)
    with strict_decoding(name):
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            raise InputError(f"{name} is {_what_it_is(head, name)}.") from None
        yield image


def picture_from_file(file: IO[bytes], name: str, frame: int = 0) -> Picture:
    file = rewound(file, name)
    head, lacking = file.read(_PNG_HEAD), None
    if head.startswith(tiff.SIGNATURES):
        try:
            with strict_decoding(name):
                if (picture := tiff.picture_from_tiff(file, name, frame)) is not None:
                    return _through_profile(picture, file)
        except tiff.NeedsCodecs as error:
            lacking = error
    try:
        with image_in(file, name) as image:
            check_picture_size(image.height, image.width)
            if frame:
                image.seek(frame)
            elif image.format == "PNG" and head[24] == 16:
                return _through_profile(_deep_png(image, file, head), file)
            return _decode(image) if lacking is None else _decode_in_part(image, lacking)
    except InputError:
        if lacking is None:
            raise
        raise lacking from None


def picture_from_pil(image: Image.Image) -> Picture:
    with strict_decoding("The PIL image"):
        file = getattr(image, "fp", None)
        # Until Pillow has decoded it, the file can still give the bits and bands that Pillow would drop.
        if image.format in ("PNG", "TIFF") and file and getattr(image, "tile", None):
            return picture_from_file(file, "The PIL image", image.tell())
        return _decode(image)


def _what_it_is(head: bytes, name: str) -> str:
    kinds = [text for offset, magic, text in _SIGNATURES if head[offset:].startswith(magic)]
    kinds += [text for suffix, text in REFUSED_SUFFIXES.items() if name.lower().endswith(suffix)]
    if kinds:
        return kinds[0]
    if name.lower().endswith((".hdr", ".img")):
        return "not a picture that can be read. If it is half of an Analyze or NIfTI pair, pass nibabel.load(path)"
    forms = "Give a PNG, JPEG, WebP, TIFF, GIF, BMP, DICOM, NIfTI or .npy file"
    return f"{'not a picture that can be read' if head else 'empty'}. {forms}"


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
    if getattr(image, "is_animated", False) and image.format != "MPO":  # n_frames would read every page's header
        notes.append(SEVERAL_FRAMES_NOTE.format(image.tell() + 1))
    tags = getattr(image, "tag_v2", {})
    is_signed = 2 in tags.get(_SAMPLE_FORMAT, ())
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)[..., None]
        if image.mode == "I" and not is_signed and values.min() >= 0 and 255 < values.max() < 65536:
            values = values.astype(np.uint16)  # Pillow holds some 16-bit files in this mode
        white = tiff.stated_white(tags.get(_BITS, (16,))[0], tags.get(_MAX_SAMPLE), values)
        picture = picture_of(values, white=white, inverted=tags.get(_PHOTOMETRIC) == 0)  # Pillow inverts up to 8 bits
    else:
        picture = picture_of(np.atleast_3d(np.asarray(_to_srgb(image, notes))))
    return replace(picture, notes=(*notes, *picture.notes))


def _decode_in_part(image: Any, lacking: InputError) -> Picture:
    """Pillow undoes more compressions than tifffile alone, but keeps only 8 bits of colour, and no further band."""
    bits, samples = image.tag_v2.get(_BITS, (1,))[0], image.tag_v2.get(_SAMPLES, 1)
    picture = _decode(image)
    if samples == 1 or (bits == 8 and samples == picture.band_count):
        return picture
    if image.tag_v2.get(_PHOTOMETRIC) != 2 or (bits > 8 and picture.pixels.max() < 64):
        raise lacking
    stored = picture_of(picture.pixels.astype(np.uint16) * 257).stored if bits > 8 else None
    note = f"Only the picture's 8-bit colours were read. {lacking}"
    return replace(picture, notes=(*picture.notes, note), stored=stored)


def _deep_png(image: Any, file: IO[bytes], head: bytes) -> Picture:
    codec, extent, offset, packing = image.tile[0]

    def unpacked(packing: str) -> NDArray[Any]:
        again: Any = Image.open(rewound(file, ""))
        parts = (codec, extent, offset, packing)
        again.tile = [getattr(again.tile[0], "_make", tuple)(parts)]
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(again))).astype(np.uint16)

    # Of 16-bit colour Pillow keeps the high bytes. Read in the other byte order, it keeps the low ones.
    if packing == "LA;16B":
        values = (both := unpacked("RGBA"))[..., ::2] << 8 | both[..., 1::2]
    elif packing.startswith("RGB"):
        values = unpacked(packing) << 8 | unpacked(packing.replace("16B", "16L"))
    else:
        values = unpacked(packing)
    white = _significant_white(head, values)
    if (clear := image.info.get("transparency")) is not None:
        opaque = (values != clear).any(2, keepdims=True)
        values = np.concatenate([values, opaque * np.uint16(white or 65535)], axis=2)
    return picture_of(values, white=white)


def _significant_white(head: bytes, values: NDArray[np.uint16]) -> int | None:
    """The white level by a PNG's sBIT. The standard widens such values to 16 bits, but some cameras do not."""
    chunk = head.partition(b"IDAT")[0].partition(b"sBIT")[2]
    if not chunk or not 8 <= (bits := chunk[0]) < 16:
        return None
    is_widened = values.max() >= 2**bits or (values % 2 ** (16 - bits) <= values >> bits).all()
    return 65535 if is_widened else 2**bits - 1


def _through_profile(picture: Picture, file: IO[bytes]) -> Picture:
    """Applies the file's colour profile to pixels that were read without Pillow, which can do that at 8 bits only."""
    if picture.pixels.shape[2] != 3 or not picture.has_colours or picture.doubt:
        return picture
    try:
        profile = Image.open(rewound(file, "")).info.get("icc_profile")
    except UnidentifiedImageError:
        return picture
    if not profile:
        return picture
    image, notes = to_pil(picture.pixels), list(picture.notes)
    image.info["icc_profile"] = profile
    return replace(picture, pixels=np.asarray(_to_srgb(image, notes)), notes=tuple(notes))


def _to_srgb(image: Image.Image, notes: list[str]) -> Image.Image:
    """Converts to L, LA, RGB or RGBA, through the embedded colour profile if there is one."""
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
