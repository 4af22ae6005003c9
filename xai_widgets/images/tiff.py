"""The TIFFs that Pillow cannot read, or reads with bits or bands missing."""

from __future__ import annotations

from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.depth import picture_of
from xai_widgets.images.picture import MAX_PIXELS, SEVERAL_FRAMES_NOTE, BandOrder, Picture, check_picture_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZERO_IS_WHITE, _ZERO_IS_BLACK, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2


class NeedsCodecs(InputError):
    """tifffile cannot undo this compression alone."""


def picture_from_tiff(file: IO[bytes], name: str, index: int = 0) -> Picture | None:
    """Reads a TIFF. None for those that Pillow reads whole: 8-bit grey or colour, palettes, CMYK and the like."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        page: Any = tiff.pages[index]
        colours = 3 if page.photometric == _RGB else 1
        has_alpha = page.samplesperpixel == colours + 1 and tuple(page.extrasamples) == (_ALPHA,)
        is_picture = has_alpha or page.samplesperpixel == colours
        is_plain = is_picture and page.bitspersample <= 8 and page.sampleformat == 1 and page.shaped[0] == 1
        if is_plain or page.photometric > _RGB or tuple(page.extrasamples) == (_PREMULTIPLIED_ALPHA,):
            return None
        values = _upright(_values(page, name), page.tags.valueof("Orientation", 1))
        layout: BandOrder = "picture" if is_picture else "rgb and bands" if colours == 3 else "bands"
        white = stated_white(page.bitspersample, page.tags.valueof("MaxSampleValue"), values)
        picture = picture_of(values, layout, white=white, inverted=page.photometric == _ZERO_IS_WHITE)
        if index or len(tiff.pages[:2]) > 1:
            return replace(picture, notes=(SEVERAL_FRAMES_NOTE.format(index + 1), *picture.notes))
        return picture


def _values(page: Any, name: str) -> NDArray[Any]:
    planes, depth, height, width, samples = page.shaped
    check_picture_size(height, width)
    if depth > 1:
        raise InputError(f"{name} is a volume of {depth} slices. Read it with tifffile, and pass one slice.")
    if planes * samples * height * width > 4 * MAX_PIXELS:
        raise InputError(f"{name} has {planes * samples} bands of {width}×{height}, which is too much. Crop it first.")
    try:
        values = page.asarray().reshape(page.shaped)
    except (ValueError, NotImplementedError, ImportError) as error:
        if "imagecodecs" not in str(error):
            raise
        raise NeedsCodecs(
            f"{name} is a compressed TIFF with {planes * samples} bands of {page.bitspersample} bits. To read it, run: "
            "pip install imagecodecs"
        ) from error
    return np.moveaxis(values[:, 0], 0, 2).reshape(height, width, -1)


def stated_white(bits: int, largest: Any, values: NDArray[Any]) -> int | None:
    """The white level by BitsPerSample or MaxSampleValue. The second may be just this picture's peak."""
    if values.dtype.kind != "u" or values.dtype.itemsize != 2:
        return None
    white = 2**bits - 1 if bits < 16 else int(np.max(largest or 0))
    return white if white in (255, 1023, 4095, 16383, 32767) and values.max() <= white else None


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
