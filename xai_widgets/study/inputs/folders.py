"""Finds the pictures in a folder, or that a glob matches."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from xai_widgets.errors import InputError
from xai_widgets.export.files import MATPLOTLIB_TAG, OUR_TAG
from xai_widgets.images.scans.dicom import files_of_series, has_several_frames, is_dicom_file
from xai_widgets.images.scans.files import SUFFIXES
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, named_from, relative_name
from xai_widgets.study.inputs.table import has_picture_suffix

_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__")
_OUR_COMMENT = b"Software: xai-widgets"  # in our figures that are not PNG
_TAGS_WITHIN = 4096  # bytes
_AT_300_DPI = b"pHYs" + 2 * (11811).to_bytes(4, "big")


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FOLDERS


def files_in(folder: Path) -> Iterable[Path]:
    """Recursively and in order, without hidden and system files."""
    seen, root = set(), folder.resolve()

    def is_searched(path: Path) -> bool:
        """A link to a folder that is searched anyway must not take that folder's place, and so rename a class."""
        if path.is_symlink() and (real := path.resolve()).is_relative_to(root):
            return _is_visible(path.name) and not all(map(_is_visible, real.relative_to(root).parts))
        return _is_visible(path.name)

    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        # Links can form a loop.
        folders[:] = [] if real in seen else sorted(name for name in folders if is_searched(Path(parent, name)))
        if real not in seen:
            yield from (Path(parent, name) for name in sorted(filter(_is_visible, files)))
        seen.add(real)


def _head(path: Path) -> bytes:
    """The part of a file that holds its tags. TIFF and WebP may have them at the end."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in (".png", ".jpg", ".jpeg"):
                return file.read(256)
            start = file.read(_TAGS_WITHIN)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAGS_WITHIN))
            return start + file.read()
    except OSError:
        return b""


def is_foreign_png(path: Path) -> bool:
    """Whether no release of ours can have saved this .png file."""
    head = _head(path) if path.suffix.lower() in (".png", ".jpg", ".jpeg") else b""
    return bool(head) and OUR_TAG not in head and MATPLOTLIB_TAG not in head


def _is_our_figure(path: Path, root: Path) -> bool:
    head = _head(path)
    if MATPLOTLIB_TAG in head and _AT_300_DPI in head:
        folders = itertools.takewhile(lambda folder: folder != root, path.parents)
        return any((folder / "manifest.json").is_file() and (folder / "rows").is_dir() for folder in folders)
    return OUR_TAG in head or _OUR_COMMENT in head


def _is_image(file: Path, root: Path) -> bool:
    return not _is_our_figure(file, root) if has_picture_suffix(file.name) else is_dicom_file(file)


def _as_series(files: list[Path], takes_volumes: Callable[[], bool]) -> list[Path]:
    """For a model that takes volumes, each folder of DICOM slices takes the place of its files."""
    dicom = {file for file in files if file.suffix.lower() not in (".png", ".jpg", ".jpeg") and is_dicom_file(file)}
    if not dicom or not takes_volumes():
        return files
    firsts = {file.parent: file for file in reversed(files) if file in dicom}
    series = {folder for folder, first in firsts.items() if not has_several_frames(first)}
    for folder in series:
        if not dicom.issuperset(files_of_series(folder)):
            raise InputError(
                f"The glob takes only some of the DICOM files in {folder.name}. Let it match whole series."
            )
    files = [file for file in files if file in dicom or file.name.lower().endswith(SUFFIXES)]  # and no previews
    return list(dict.fromkeys(file.parent if file in dicom and file.parent in series else file for file in files))


def from_folder(text: str, takes_volumes: Callable[[], bool]) -> ImageSet:
    path = absolute(text)
    if path.is_file():
        return named_from([Item("", path)], path.parent)
    if path.is_dir():
        root, files = path, list(files_in(path))
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = (Path(match) for match in sorted(glob.glob(str(path), recursive=True)))
        visible = (match for match in matches if all(map(_is_visible, match.relative_to(root).parts)))
        inner = (file for match in visible for file in (files_of_series(match) if match.is_dir() else [match]))
        files = list(dict.fromkeys(filter(Path.is_file, inner)))
    images = _as_series([file for file in files if _is_image(file, root)], takes_volumes)
    # Beside other images, arrays are masks or saved maps.
    images = images or [file for file in files if file.suffix.lower() == ".npy"]
    if not images:
        raise InputError(
            f"No pictures were found at {text!r}. Give a folder, a glob or a table with PNG, JPEG, DICOM, NIfTI, .npy "
            "or similar files."
        )
    root = root.parent if root in images else root
    return ImageSet([Item(relative_name(file, root), file) for file in images], root, scanned=True)
