"""DICOM pictures, multi-frame files and series, through pydicom."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from xai_widgets.errors import InputError, require
from xai_widgets.images.picture import check_picture_size
from xai_widgets.images.scans.scan import EXTRA, Scan, check_header, damaged, decoding, native

SUFFIXES = (".dcm", ".dicom")
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_SAME_PLACE = 1e-3  # mm
_UNEVEN = 0.2  # of a step, by which a slice may miss its place on an even grid; positions are rounded
_RESCALE = ("ModalityLUTSequence", "RescaleSlope", "RescaleIntercept")
_WINDOW = ("VOILUTSequence", "WindowCenter", "WindowWidth", "VOILUTFunction")
# Where an enhanced multi-frame file has each frame's elements.
_GROUPS = {
    "PixelValueTransformationSequence": _RESCALE,
    "FrameVOILUTSequence": _WINDOW,
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelMeasuresSequence": ("PixelSpacing",),
}


def has_signature(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def is_dicom_file(path: Path) -> bool:
    """By its suffix or its content, since scanners write files with no suffix. Their index does not count."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or not os.path.isfile(path):
        return False
    if path.name.lower().endswith(SUFFIXES):
        return True
    try:
        with path.open("rb") as file:
            return has_signature(file.read(132))
    except OSError:
        return False


def files_of_series(folder: Path) -> list[Path]:
    return sorted(filter(is_dicom_file, folder.iterdir()))


def has_several_frames(path: Path) -> bool:
    try:
        with _reading(path.name):
            header = _dataset(path, stop_before_pixels=True)
            return _frame_count(header) > 1 and not _is_no_image(header)
    except InputError:  # which reading it will report
        return False


def read_dicom(file: IO[bytes], name: str) -> Scan:
    with _reading(name):
        _check(_dataset(file, stop_before_pixels=True), name)
        file.seek(0)
        return scan_of_dataset(_dataset(file), name)


def scan_of_dataset(dataset: Any, name: str) -> Scan:
    with _reading(name):
        _check(dataset, name)
        return _stacked([_Part(name, dataset, lambda: dataset)], name)


def read_series(folder: Path, name: str) -> Scan:
    """The folder's one series. Messages name no file and no series, since exporters name those by their UIDs."""
    parts = []
    for number, path in enumerate(files_of_series(folder), 1):
        with _reading(place := f"{name} has a file, number {number} in the order of their names, that"):
            if not _is_no_image(header := _dataset(path, stop_before_pixels=True)):
                parts.append(_Part(place, header, functools.partial(_dataset, path)))
    if not parts:
        raise InputError(f"{name} has no DICOM image. Give one file or series, or use compare() for a folder of them.")
    with _reading(name):
        parts = [part for part in parts if not _is_extra(part.header)] or parts
        for part in parts:
            with decoding(part.name):
                _check(part.header, part.name)
        counts = sorted(Counter(part.header.get("SeriesInstanceUID") for part in parts).values(), reverse=True)
        if len(counts) > 1:
            raise InputError(
                f"{name} holds {len(counts)} series, of {', '.join(map(str, counts[:8]))} files. Put each series in a "
                "folder of its own. For DICOM pictures, pass one file, or use compare()."
            )
        return _stacked(parts, name)


@dataclass(frozen=True)
class _Part:
    """One file of a scan."""

    name: str
    header: Any
    whole: Callable[[], Any]  # with its pixels


def _pydicom() -> ModuleType:
    require("pydicom.pixels", EXTRA, "A DICOM file")  # which pydicom 2 lacks
    return require("pydicom", EXTRA, "A DICOM file")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    with _pydicom().config.disable_value_validation(), decoding(name):  # which would log the values
        yield


def _dataset(source: Path | IO[bytes], **options: bool) -> Any:
    pydicom = _pydicom()
    dataset = pydicom.dcmread(source, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:  # an old file, with no preamble
        dataset.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
        }.get(dataset.original_encoding, pydicom.uid.ExplicitVRBigEndian)
    return dataset


def _frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _is_no_image(header: Any) -> bool:
    """Whether it is a report, a plan, a dose or the like. An image that is cut off before its size is not."""
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return bool(kind and "Storage" in kind.keyword and not any(word in kind.keyword for word in ("Image", "Volume")))


def _is_extra(header: Any) -> bool:
    """Whether it is a localiser or a saved screen, such as a dose report, which scanners put beside the slices."""
    is_capture = header.get("SOPClassUID") == _pydicom().uid.SecondaryCaptureImageStorage
    is_marked = any(kind in (header.get("ImageType") or ()) for kind in ("LOCALIZER", "SCREEN SAVE"))
    return is_marked or bool(is_capture and header.get("Rows") and not header.get("ImagePositionPatient"))


def _check(header: Any, name: str) -> None:
    if not (header.get("Rows") and header.get("Columns")):
        if _is_no_image(header):
            raise InputError(f"{name} is a DICOM file with no image, such as a report or a waveform. Pass an image.")
        raise damaged(name, "its DICOM header gives no size")
    check_header(name, (_frame_count(header), header.Rows, header.Columns))
    check_picture_size(header.Rows, header.Columns)
    syntax = header.file_meta.TransferSyntaxUID
    try:
        decoder = _pydicom().pixels.get_decoder(syntax)
    except NotImplementedError:
        raise InputError(
            f"{name} is a video, or compressed in a way that pydicom cannot undo. Export it again."
        ) from None
    if not decoder.is_available:
        raise _no_decoder(name, syntax)


def _no_decoder(name: str, syntax: Any) -> InputError:
    return InputError(
        f"{name} is compressed as {syntax.name}, and no installed decoder reads it. Run: pip install pylibjpeg "
        "pylibjpeg-libjpeg pylibjpeg-openjpeg. If that does not help, it is truncated or damaged."
    )


def _frames_of(header: Any) -> list[Any]:
    """For each frame, a dataset of just the elements that place and scale it."""
    shared = list(header.get("SharedFunctionalGroupsSequence") or ())
    own = header.get("PerFrameFunctionalGroupsSequence")
    frames = []
    for index in range(_frame_count(header)):
        frames.append(frame := _pydicom().Dataset())
        frame.set_original_encoding(False, header.file_meta.TransferSyntaxUID.is_little_endian)
        groups = [*shared, own[index]] if own else shared
        for sequence, keywords in _GROUPS.items():
            for source in (header, *(group.get(sequence)[0] for group in groups if group.get(sequence))):
                for keyword in (one for one in keywords if one in source and not source[one].is_empty):
                    frame[keyword] = source[keyword]
    return frames


def _stacked(parts: Sequence[_Part], name: str) -> Scan:
    first = parts[0].header
    kinds = {(part.header.Rows, part.header.Columns, part.header.PhotometricInterpretation) for part in parts}
    if len(kinds) > 1:
        raise InputError(
            f"{name} has slices that differ in size or colour. Keep only those of one volume in the folder."
        )
    by_part = [_frames_of(part.header) for part in parts]
    frames = [frame for own in by_part for frame in own]
    is_grey = first.PhotometricInterpretation.startswith("MONOCHROME")
    shape = (len(frames), first.Rows, first.Columns, *(() if is_grey else (3,)))
    check_header(name, shape)
    places, affine = _geometry(frames, name, is_one_file=len(parts) == 1)
    is_rescaled = is_grey and any(map(_is_rescaled, frames))
    values, place = None, iter(places)
    for part, own in zip(parts, by_part, strict=True):
        with decoding(part.name):
            for pixels, frame in zip(_pixels(part).reshape(len(own), *shape[1:]), own, strict=True):
                if values is None:
                    values = np.empty(shape, np.float32 if is_rescaled else pixels.dtype)
                values = values.astype(np.float32 if is_rescaled else np.result_type(values, pixels), copy=False)
                values[next(place)] = _pydicom().pixels.apply_modality_lut(pixels, frame) if is_rescaled else pixels
    assert values is not None
    windows = [_window_of(frame) for frame in frames] if is_grey else [None]
    is_shared = all(window == windows[0] for window in windows)
    bits = 16 if first.PhotometricInterpretation == "PALETTE COLOR" else first.BitsStored
    is_stated = values.dtype == np.uint16 and (bits < 16 or not is_grey)  # 16 bits of grey are often not all used
    return Scan(
        values[0] if len(frames) == 1 else values,
        "DICOM",
        None if is_grey else -1,
        affine,
        voi=functools.partial(_through_window, windows[0]) if is_shared and windows[0] else None,
        inverted=first.PhotometricInterpretation == "MONOCHROME1",
        white=2**bits - 1 if is_stated else None,
        doubt=None if is_shared else "The slices have different windows, so none of them serves the volume.",
    )


def _is_rescaled(frame: Any) -> bool:
    return "ModalityLUTSequence" in frame or (frame.get("RescaleSlope", 1), frame.get("RescaleIntercept", 0)) != (1, 0)


def _pixels(part: _Part) -> NDArray[Any]:
    dataset, pixels = part.whole(), _pydicom().pixels
    try:
        values = pixels.pixel_array(dataset, allow_excess_frames=False)
    except RuntimeError:  # every decoder failed, as Pillow does on a sound 12-bit JPEG
        raise _no_decoder(part.name, dataset.file_meta.TransferSyntaxUID) from None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, dataset)[..., :3]
    return native(values)


def _window_of(frame: Any) -> Any:
    """A dataset with just the frame's first window or table. None if it has neither."""
    window = _pydicom().Dataset()
    window.set_original_encoding(*frame.original_encoding)
    if "VOILUTSequence" in frame:
        window.VOILUTSequence = frame.VOILUTSequence[:1]
    elif "WindowCenter" in frame and (width := float(np.ravel(frame.get("WindowWidth", 0))[0])) > 0:
        window.WindowCenter, window.WindowWidth = float(np.ravel(frame.WindowCenter)[0]), width
        function = str(frame.get("VOILUTFunction", "LINEAR")).upper()
        window.VOILUTFunction = function if function == "SIGMOID" else "LINEAR_EXACT" if width < 1 else function
        if window.VOILUTFunction not in ("LINEAR", "LINEAR_EXACT", "SIGMOID"):
            return None
        # pydicom spreads a window over the range of the stored bits, which for one bit is 0..1.
        window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 1, 0
    return window or None


def _through_window(window: Any, values: NDArray[Any]) -> NDArray[np.float32]:
    def through(plane: NDArray[Any]) -> NDArray[Any]:
        if "VOILUTSequence" not in window:
            return _pydicom().pixels.apply_voi_lut(plane, window)
        entries, first, bits = window.VOILUTSequence[0].LUTDescriptor
        # pydicom wraps values that lie far beyond the table.
        indices = np.rint(plane.astype(float)).clip(first, first + (entries or 2**16) - 1).astype(np.int32)
        return _pydicom().pixels.apply_voi_lut(indices, window) / (2**bits - 1)

    with decoding("The DICOM file's window"):
        planes = values.reshape(-1, *values.shape[-2:])  # one at a time, since pydicom computes in float64
        return np.stack([through(plane).astype(np.float32) for plane in planes]).reshape(values.shape).clip(0, 1)


def _geometry(frames: Sequence[Any], name: str, *, is_one_file: bool) -> tuple[list[int], NDArray[np.float64] | None]:
    """Each frame's place in the stack, and the affine. The frames of a clip have no positions, and keep their order."""
    as_stored = list(range(len(frames)))
    if not all("ImagePositionPatient" in frame and "ImageOrientationPatient" in frame for frame in frames):
        if is_one_file:
            return as_stored, None
        raise InputError(
            f"{name} has files with no position or orientation, so they cannot be ordered into a volume. "
            "For DICOM pictures, pass one file, or use compare()."
        )
    positions = np.array([frame.ImagePositionPatient for frame in frames], float)
    planes = np.array([[*frame.ImageOrientationPatient, *frame.get("PixelSpacing", (1, 1))] for frame in frames], float)
    if np.ptp(planes, axis=0).max() > 1e-3:
        raise InputError(
            f"{name} has slices that differ in orientation or pixel spacing, as a localiser does. Keep only those "
            "of one volume."
        )
    rightward, downward, (row_step, column_step) = planes[0, :3], planes[0, 3:6], planes[0, 6:]
    normal, in_plane = np.cross(rightward, downward), [downward * row_step, rightward * column_step]
    if len(frames) == 1:
        return as_stored, _affine([*in_plane, normal], positions[0])
    if is_one_file and np.ptp(positions, axis=0).max() < _SAME_PLACE:
        return as_stored, None
    order = np.argsort(positions @ normal)
    steps = np.diff(positions[order], axis=0)
    if twice := int((steps @ normal < _SAME_PLACE).sum()):
        raise InputError(
            f"{name} has duplicate slices: {twice} of its {len(frames)} lie where another does, as copies, echoes or "
            "time points do. Keep one slice for each position."
        )
    even = np.linspace(positions[order[0]], positions[order[-1]], len(frames))
    if np.linalg.norm(positions[order] - even, axis=1).max() > _UNEVEN * np.linalg.norm(steps.mean(0)):
        usual = steps[np.argsort(steps @ normal)[(len(steps) - 1) // 2]]
        gap = int(np.linalg.norm(steps - usual, axis=1).argmax())
        raise InputError(
            f"{name} has missing slices, or uneven ones: most are {np.linalg.norm(usual):.3g} mm apart, but slices "
            f"{gap + 1} and {gap + 2} are {np.linalg.norm(steps[gap]):.3g} mm. Add the missing files, or resample the "
            "series to a NIfTI file."
        )
    return np.argsort(order).tolist(), _affine([steps.mean(0), *in_plane], positions[order[0]])


def _affine(steps: Sequence[NDArray[Any]], origin: NDArray[Any]) -> NDArray[np.float64] | None:
    affine = _LPS_TO_RAS @ np.vstack([np.column_stack([*steps, origin]), [0, 0, 0, 1]])
    return affine if np.isfinite(affine).all() and np.linalg.det(affine) else None
