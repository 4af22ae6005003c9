"""The images of a study: finding them, naming them, and knowing them again by their content."""

from __future__ import annotations

import functools
import glob
import hashlib
import io
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from xai_widgets.errors import InputError, describe
from xai_widgets.images.files import REFUSED_SUFFIXES, picture_from_file
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import printable, read_image
from xai_widgets.random_state import borrowed_random_state

_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__")
_NOT_PICTURES = (".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".grib", ".bufr")  # though Pillow lists them


@dataclass(frozen=True, eq=False)
class Loaded:
    """An image as it travels to a worker: a file's bytes, or pixels."""

    name: str
    path: str | None
    digest: str
    content: bytes | Picture | torch.Tensor | None
    error: str | None = None

    @functools.cached_property
    def decoded(self) -> Picture | torch.Tensor | str:
        """The image, or why there is none."""
        if self.content is None:
            return self.error or ""
        try:
            return (
                picture_from_file(io.BytesIO(self.content), self.name)
                if isinstance(self.content, bytes)
                else self.content
            )
        except InputError as error:
            return describe(error)


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    name: str
    path: Path | None
    fetch: Callable[[], Any] | None = None  # for an image that is not just its file
    dataset_class: Callable[[], Any] | None = None

    def load(self) -> Loaded:
        path = None if self.path is None else printable(str(self.path))
        try:
            source: Any = self.path if self.fetch is None else self.fetch()
            content = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source
            content = content if isinstance(content, bytes) else read_image(content)
        except Exception as error:  # a Dataset may raise anything
            return Loaded(self.name, path, "", None, describe(error))
        return Loaded(self.name, path, _digest(content), content)


def _digest(content: bytes | Picture | torch.Tensor) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:24]
    array = content.pixels if isinstance(content, Picture) else content.detach().cpu().double().numpy()
    return _digest(f"{array.dtype}{array.shape}".encode() + array.tobytes())


def stable_number(*parts: object) -> int:
    """48 bits that depend on the parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6], "big")


@dataclass(frozen=True)
class Collection:
    items: list[Item]
    root: Path | None = None  # what the files' names are relative to

    def without(self, folder: Path) -> Collection:
        """A study may lie inside its image folder, and the reports saved in it are not its images."""
        if self.root is None or self.root.is_relative_to(folder):
            return self
        return Collection([i for i in self.items if not (i.path and i.path.is_relative_to(folder))], self.root)

    def named_from(self, root: Path) -> Collection:
        items = [Item(_relative(i.path, root), i.path, i.fetch, i.dataset_class) if i.path else i for i in self.items]
        return Collection(items, root)


def _relative(path: Path, root: Path) -> str:
    return printable(Path(os.path.relpath(path, root)).as_posix())


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FOLDERS


def _pictures_in(folder: Path) -> Iterable[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(filter(_is_visible, folders))  # links can form a loop
        if real not in seen:
            yield from (Path(parent, name) for name in sorted(files) if _is_picture_name(name))
        seen.add(real)


@functools.cache
def _picture_suffixes() -> tuple[str, ...]:
    # Formats that we refuse are listed too, so that they become error rows and are not silently left out.
    return (*(set(Image.registered_extensions()) - set(_NOT_PICTURES)), *REFUSED_SUFFIXES)


def _is_picture_name(name: str) -> bool:
    return _is_visible(name) and name.lower().endswith(_picture_suffixes())


def _absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _from_text(text: str) -> Collection:
    path = _absolute(text)
    if path.is_dir():
        root, files = path, list(_pictures_in(path))
    elif path.is_file():
        root, files = path.parent, [path]
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = (Path(match) for match in sorted(glob.glob(str(path), recursive=True)))
        files = [
            m
            for m in matches
            if m.is_file() and _is_picture_name(m.name) and all(map(_is_visible, m.relative_to(root).parts))
        ]
    if not files:
        raise InputError(
            f"No pictures were found at {text!r}. Give a folder or a glob with PNG, JPEG or similar files."
        )
    return Collection([Item(_relative(file, root), file) for file in files], root)


def _common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _from_list(images: list[Any]) -> Collection:
    items = []
    copies: Counter[str] = Counter()
    for image in images:
        if isinstance(image, str | os.PathLike):
            items.append(Item("", _absolute(image)))
            continue
        fetch = functools.partial(lambda held: held, image)
        name = f"image-{Item('', None, fetch).load().digest[:12] or 'unreadable'}"  # not its place, which may change
        copies[name] += 1
        items.append(Item(name if copies[name] == 1 else f"{name}-{copies[name]}", None, fetch))
    paths = [item.path for item in items if item.path]
    return Collection(items).named_from(_common_folder(paths)) if paths else Collection(items)


def _from_dataset(dataset: Any) -> Collection:
    def part(index: int, keys: tuple[str, ...], place: int) -> Any:
        sample = dataset[index]
        if isinstance(sample, Mapping):
            return next((sample[key] for key in keys if key in sample), None)
        sample = sample if isinstance(sample, tuple | list) else (sample,)
        return sample[place] if place < len(sample) else None

    samples = getattr(dataset, "samples", None)  # ImageFolder's
    has_files = isinstance(samples, list) and all(isinstance(s, tuple) and isinstance(s[0], str) for s in samples[:1])
    items = [
        Item(
            str(index),
            _absolute(samples[index][0]) if has_files and samples else None,
            functools.partial(part, index, ("image", "img", "pixel_values"), 0),
            functools.partial(part, index, ("label", "labels", "target"), 1),
        )
        for index in range(len(dataset))
    ]
    digests = set()
    for seed in range(8 if items else 0):
        with borrowed_random_state(seed) as was_drawn_from:
            digests.add(items[0].load().digest)
            if seed and not was_drawn_from():
                break
    if len(digests) > 1:
        raise InputError(
            "The Dataset gives another image each time it is read. Use the evaluation transform, without augmentation."
        )
    paths = [item.path for item in items if item.path]
    return (
        Collection(items).named_from(_absolute(getattr(dataset, "root", None) or _common_folder(paths)))
        if paths
        else Collection(items)
    )


def find_images(images: Any) -> Collection:
    if isinstance(images, str | os.PathLike):
        found = _from_text(os.fspath(images))
    elif isinstance(images, Mapping):
        found = Collection([Item(str(name), None, functools.partial(images.__getitem__, name)) for name in images])
    elif not isinstance(images, list | tuple) and hasattr(images, "__getitem__") and hasattr(images, "__len__"):
        found = _from_dataset(images)
    elif isinstance(images, Iterable) and not isinstance(
        images, torch.utils.data.DataLoader | torch.utils.data.IterableDataset
    ):
        found = _from_list(list(images))
    else:
        raise InputError(
            f"images is of type {type(images).__name__}. Give a folder, a glob, a list, a mapping from "
            "names to images, "
            "or a Dataset with a length (for a DataLoader, its .dataset)."
        )
    if not found.items:
        raise InputError("images is empty. Give at least one image.")
    return Collection(list({item.name: item for item in found.items}.values()), found.root)
