"""One image of a study: its name, its content, and the digest by which it is known again."""

from __future__ import annotations

import functools
import hashlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import AnyImage, image_from_file, printable, read_image
from xai_widgets.images.scans.dicom import files_of_series, is_dicom_file, read_series
from xai_widgets.images.scans.files import SUFFIXES
from xai_widgets.images.scans.scan import Scan
from xai_widgets.study.inputs.table import InputTable

_LENGTH = 24  # of a digest, in hexadecimal digits
_LARGEST_HELD = 32 * 2**20  # a larger file is never in memory whole: only its decoded picture is


@dataclass(frozen=True, eq=False)
class Loaded:
    """An image as it travels to a worker: a file's bytes, or pixels."""

    name: str
    path: str | None
    digest: str  # empty if it could not be read
    content: bytes | AnyImage | None
    error: str | None = None

    @functools.cached_property
    def decoded(self) -> AnyImage | str:
        """The image, or why there is none."""
        if self.content is None:
            return self.error or ""
        if not isinstance(self.content, bytes):
            return self.content
        try:
            return replace(image_from_file(io.BytesIO(self.content), self.name), file=self.path)
        except InputError as error:
            return describe(error)


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """An image that is not read yet."""

    name: str  # in the study's rows
    path: Path | None
    fetch: Callable[[], Any] | None = None  # for an image that is not just its file
    dataset_class: Callable[[], Any] | None = None
    found_as: str | None = None  # its name in this run's `images`, if the study knows it by another
    details: Mapping[str, Any] | None = None  # its other cells in the table that chose it

    @property
    def own_name(self) -> str:
        return self.found_as or self.name

    @property
    def place(self) -> str | None:
        return None if self.path is None else printable(str(self.path))

    @property
    def is_scan(self) -> bool:
        """Whether it is a medical file, a series or a NumPy file."""
        path = self.path
        return path is not None and (
            path.name.lower().endswith((*SUFFIXES, ".npy")) or path.is_dir() or is_dicom_file(path)
        )

    def renamed(self, name: str) -> Item:
        return replace(self, name=name, found_as=self.own_name)

    def digest(self) -> str:
        """The digest that `load` gives, without holding or decoding a file."""
        return file_digest(self.path) if self.path and self.fetch is None else self.load().digest

    def load(self) -> Loaded:
        digest = ""
        try:
            source: Any = self.path if self.fetch is None else self.fetch()
            if isinstance(source, Mapping) and source.keys() & {"bytes", "path"}:  # Hugging Face's undecoded image
                source = source.get("bytes") or source.get("path")
            if isinstance(source, str | os.PathLike) and (digest := _series_digest(Path(source))):
                return Loaded(self.name, self.place, digest, read_series(Path(source), f"The folder {self.name}"))
            if isinstance(source, str | os.PathLike):
                with open(source, "rb") as file:
                    if os.fstat(file.fileno()).st_size > _LARGEST_HELD:
                        digest = hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
                        return Loaded(
                            self.name, self.place, digest, replace(image_from_file(file, self.name), file=self.place)
                        )
                    source = file.read()
            content = source if isinstance(source, bytes) else read_image(source)
            content = content.detach().cpu() if isinstance(content, torch.Tensor) else content  # for any worker
        except Exception as error:  # a Dataset may raise anything
            return Loaded(self.name, self.place, digest, None, describe(error))
        return Loaded(self.name, self.place, content_digest(content), content)


def file_digest(path: Path) -> str:
    """A hash of the file, or of a folder's DICOM files; empty if it cannot be read."""
    try:
        if digest := _series_digest(path):
            return digest
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
    except OSError:
        return ""


def _series_digest(path: Path) -> str:
    files = files_of_series(path) if path.is_dir() else []
    return content_digest(" ".join(sorted(map(file_digest, files))).encode()) if files else ""


def content_digest(content: bytes | AnyImage) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:_LENGTH]
    if isinstance(content, Scan):
        place = b"" if content.affine is None else content.affine.tobytes()
        return content_digest(
            f"{content.values.dtype}{content.values.shape}".encode() + content.values.tobytes() + place
        )
    array = content.pixels if isinstance(content, Picture) else content.detach().cpu().double().numpy()
    return content_digest(f"{array.dtype}{array.shape}".encode() + array.tobytes())


def stable_number(*parts: object) -> int:
    """48 bits that depend on the parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6], "big")


def relative_name(path: Path, root: Path) -> str:
    return printable(Path(os.path.relpath(path, root)).as_posix())


def absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


@dataclass(frozen=True)
class ImageSet:
    """The images of a run, in the order given."""

    items: list[Item]
    root: Path | None = None  # what the files' names are relative to; None where the user chose the names
    scanned: bool = False  # found in a folder, rather than listed by the user
    table: InputTable | None = None  # the one that lists them
    detail_types: Mapping[str, str] = field(default_factory=dict)  # "integer", "number" or "text", by column
    is_renumbered: bool = False  # named by their places in a Subset, which are not their numbers in the data set


def named_from(items: Sequence[Item], root: Path) -> ImageSet:
    return ImageSet([replace(i, name=relative_name(i.path, root)) if i.path else i for i in items], root)


def shuffled(items: list[Item], seed: int) -> list[Item]:
    """In an order that follows from their names, so that adding images leaves the others' order as it is."""
    return sorted(items, key=lambda item: stable_number(seed, item.name))


def common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def tensor_hash(*tensors: torch.Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        plain = (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu().contiguous()
        digest.update(repr(tuple(plain.shape)).encode())
        digest.update(plain.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:24]
