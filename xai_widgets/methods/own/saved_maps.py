"""Maps that were computed elsewhere: arrays, files and folders."""

from __future__ import annotations

import functools
import glob
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.checks import short, usable_path
from xai_widgets.errors import InputError, Unavailable, describe
from xai_widgets.methods.own.shapes import as_tensor
from xai_widgets.paths import without_suffix

_FORMS = "Give an array, a tensor or a .npy file; or for several images a folder, a .npz or a mapping by image name."
_MOST_PARTS_SEARCHED = 20  # more are classes, not models


class Found(NamedTuple):
    values: Tensor
    place: str  # for messages
    by_image: bool
    by_model: bool


def _checked(source: Any) -> Any:
    """The source with absolute paths, text keys and private copies, so that it means the same later and elsewhere."""
    if isinstance(source, Mapping):
        return {PurePosixPath(str(key).replace("\\", "/")).as_posix(): _checked(one) for key, one in source.items()}
    if isinstance(source, str | os.PathLike):
        path = usable_path(source).absolute()
        if not path.exists():
            raise InputError(f"from_maps got {str(path)!r}, which does not exist. Check the path.")
        if not path.is_dir() and path.suffix.lower() not in (".npy", ".npz"):
            raise InputError(f"from_maps cannot read {path.name}. Save the map with numpy.save. {_FORMS}")
        return path
    if (values := as_tensor(source)) is None:
        raise InputError(f"from_maps got {short(source)}. {_FORMS}")
    return values.to("cpu", torch.float32, copy=True)


class _Reopening(io.RawIOBase):
    """A file that is open only while it is read, so that a kept index neither locks it nor shares it with a fork."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = self._path.stat().st_size if whence == os.SEEK_END else self._position if whence == os.SEEK_CUR else 0
        if start + offset < 0:
            raise OSError("the file is too short")
        self._position = start + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._path.open("rb") as file:
            file.seek(self._position)
            count = file.readinto(buffer)
        self._position += count
        return count


@functools.lru_cache(maxsize=16)
def _indexed(path: Path, *_edition: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(_Reopening(path))


def _archive(path: Path) -> zipfile.ZipFile:
    """The archive, kept open: reading its index for each image would take time in the square of their number."""
    state = path.stat()
    return _indexed(path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)


def _has(archive: zipfile.ZipFile, key: str) -> bool:
    with suppress(KeyError):
        return bool(archive.getinfo(f"{key}.npy"))
    return False


def _read(path: Path, key: str | None = None) -> Tensor:
    try:
        if key is None:
            loaded = np.load(path)
        else:
            with _archive(path).open(f"{key}.npy") as member:
                loaded = np.lib.format.read_array(member)
    except Exception as error:  # numpy raises many kinds for a damaged file
        raise Unavailable(f"{path} cannot be read ({describe(error)})") from error
    if (values := as_tensor(loaded)) is None:
        raise Unavailable(f"{path} does not hold an array of real numbers")
    return values


def _part(source: Any, name: str) -> Any:
    """What a mapping or a folder holds under a model's name, if anything."""
    if isinstance(source, dict):
        return source.get(name)
    if _is_folder(source):
        return next((path for path in (source / name, source / f"{name}.npz") if path.exists()), None)
    return None


def _find(source: Any, image: str) -> Found:
    if isinstance(source, Tensor):
        return Found(source, "the array", False, False)
    if isinstance(source, Path) and source.is_file() and source.suffix.lower() == ".npy":
        return Found(_read(source), str(source), False, False)
    if not image:
        raise Unavailable("its maps go by image name, and this image has none. Pass the image's file, or its one map")
    keys = list(dict.fromkeys([image, without_suffix(image)]))
    if isinstance(source, dict):
        if (key := next((key for key in keys if key in source), None)) is None:
            raise Unavailable(f"the mapping has no map under {' or '.join(map(repr, keys))}")
        if isinstance(source[key], Tensor):
            return Found(source[key], f"the map of {key!r}", True, False)
        return _find(source[key], image)._replace(by_image=True)
    if source.is_dir():
        files = [source / f"{key}.npy" for key in keys]
        if (file := next((file for file in files if file.is_file()), None)) is None:
            stem = files[-1].stem
            other = min(files[-1].parent.glob(f"{glob.escape(stem)}.*"), default=None)
            advice = f". {other.name} is there, but maps are read as numpy.save writes them" if other else ""
            raise Unavailable(f"there is no file {files[-1]}{advice}")
        return Found(_read(file), str(file), True, False)
    try:
        key = next((key for key in keys if _has(_archive(source), key)), None)
    except Exception as error:
        raise Unavailable(f"{source} cannot be read ({describe(error)})") from error
    if key is None:
        raise Unavailable(f"{source} has no array called {' or '.join(map(repr, keys))}")
    return Found(_read(source, key), f"{key!r} in {source}", True, False)


def _part_with(source: Any, image: str) -> str | None:
    """The name of a subfolder or inner mapping that has the image's map, as one with a misspelt model's name has."""
    parts: dict[str, Any] = {}
    if isinstance(source, dict):
        parts = {name: part for name, part in source.items() if isinstance(part, dict) or _is_folder(part)}
    elif _is_folder(source):
        with os.scandir(source) as entries:
            parts = {entry.name: Path(entry.path) for entry in entries if entry.is_dir()}
    for name in sorted(parts)[:_MOST_PARTS_SEARCHED]:
        with suppress(Unavailable):
            _find(parts[name], image)
            return name
    return None


def _files(source: Any) -> Iterator[Path]:
    """The source's files that a result could be saved over. No result has the suffix .npy."""
    if isinstance(source, dict):
        yield from (file for part in source.values() for file in _files(part))
    elif isinstance(source, Path) and source.suffix.lower() == ".npz":
        yield source


def _is_folder(source: Any) -> bool:
    return isinstance(source, Path) and source.is_dir()


class SavedMaps:
    """Finds an image's map. Files are read when they are needed."""

    def __init__(self, source: Any) -> None:
        self._source = _checked(source)
        self.files = tuple(dict.fromkeys(map(str, _files(self._source))))

    def __call__(self, image: str, model: str | None = None) -> Found:
        """The image's map, for the `model` of that name in a study. Raises Unavailable if there is none."""
        if model is not None and (own := _part(self._source, model)) is not None:
            return _find(own, image)._replace(by_model=True)
        try:
            return _find(self._source, image)
        except Unavailable as error:
            if model is None or (other := _part_with(self._source, image)) is None:
                raise
            raise Unavailable(
                f"{error}. {other!r} has a map of that name, but this model's own would be under {model!r}"
            ) from error
