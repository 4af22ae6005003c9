"""The mask of each image of a study, and the digest by which a changed one is noticed."""

from __future__ import annotations

import copy
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from xai_widgets.errors import InputError
from xai_widgets.images.mask import Mask, optional_mask
from xai_widgets.images.read import printable
from xai_widgets.study.folders import files_in
from xai_widgets.study.items import Collection, Item, absolute, content_digest, file_digest, relative_name
from xai_widgets.study.names import Names
from xai_widgets.study.table import has_picture_suffix

_TAG = re.compile(r"[_.\- ](mask|seg|segmentation|gt)$", re.IGNORECASE)
NOT_AT_HAND = Mask(optional=True, failure="the study's mask has moved, has changed or was no file. Pass it in masks")


@dataclass(frozen=True, eq=False)
class LoadedMask:
    """A mask as it travels to a worker."""

    digest: str | None = None  # None where there is no mask at all
    path: str | None = None
    content: Mask | None = None


def load_mask(source: Any) -> LoadedMask:
    if source is None:
        return LoadedMask()
    path = absolute(source) if isinstance(source, str | os.PathLike) else None
    content = optional_mask(source if path is None else path)
    if path is not None:
        return LoadedMask(file_digest(path), printable(str(path)), content)
    region = content.failure or content.region
    data = repr(region).encode() if isinstance(region, str | tuple) else repr(region.shape).encode() + region.tobytes()
    return LoadedMask(content_digest(data), None, content)


class Masks:
    """From a folder with matching names, a mapping or a list. `shared` is one mask for all images."""

    def __init__(self, given: Any, shared: Any = None) -> None:
        if given is not None and shared is not None:
            raise InputError("Both mask and masks are given. Give one mask for all images, or a mask for each.")
        if isinstance(shared, str | os.PathLike) and os.path.isdir(shared):
            raise InputError(f"mask is the folder {str(shared)!r}. For a mask for each image, pass masks (--masks).")
        self._given, self._shared = given, None if shared is None else load_mask(shared)
        if self._shared and self._shared.content and self._shared.content.failure:  # it would fail on every image
            raise InputError(self._shared.content.failure)
        self.given = given is not None or shared is not None
        self.folder = absolute(given) if isinstance(given, str | os.PathLike) else None
        if self.folder is not None and not self.folder.is_dir():
            raise InputError(
                f"masks is {str(given)!r}, which is no folder. Give a folder, a list, or a mapping such as a table's "
                "table.set_index('file')['mask']. One mask for all images goes in mask."
            )
        self._sources: dict[str, list[Any]] = {}
        self._remembered: dict[str, LoadedMask] = {}

    def apart_from(self, images: Collection, folders: Iterable[Path] = (), files: Iterable[str] = ()) -> Collection:
        """The images of a folder without these masks, and without those in `folders` and `files`."""
        if not images.scanned:
            return images
        listed = self._given.values() if isinstance(self._given, dict) else self._given
        listed = listed if isinstance(self._given, dict | list | tuple | pd.Series) else ()
        files = {*files, *(printable(str(absolute(one))) for one in listed if isinstance(one, str | os.PathLike))}
        files |= {self._shared.path} if self._shared and self._shared.path else set()
        folders = [*folders, *filter(None, [self.folder])]
        items = [
            item
            for item in images.items
            if item.path
            and item.place not in files
            and not any(_is_mask(item.path, one, images.root) for one in folders)
        ]
        if not items:
            raise InputError("All the pictures in images are masks. Give the folder of the images themselves.")
        return replace(images, items=items)

    def matched(self, images: Collection) -> Masks:
        other = copy.copy(self)
        if self._given is not None:
            other._match(images)
        return other

    def remembering(self, rows: pa.Table, moved: Mapping[str, str]) -> Masks:
        """A run that is given no masks goes on with those of the study's rows."""
        if self.given:
            return self
        used: dict[str, dict[str | None, LoadedMask]] = defaultdict(dict)
        columns = rows.select(["image", "mask_digest", "mask_path"]).to_pydict().values()
        for image, digest, path in zip(*columns, strict=True):
            used[image][digest] = LoadedMask(digest, moved.get(path, path), NOT_AT_HAND)
        other = copy.copy(self)
        other._remembered = {
            # Where an image's rows were scored on different masks, only the user can say which holds.
            image: next(iter(own.values())) if len(own) == 1 else LoadedMask(content=NOT_AT_HAND)
            for image, own in used.items()
            if own.keys() != {None}
        }
        return other

    def is_lost(self, item: Item) -> bool:
        """Whether the study has a mask for it that this run cannot read again."""
        before = self._remembered.get(item.name)
        return before is not None and (before.path is None or file_digest(Path(before.path)) != before.digest)

    def _match(self, images: Collection) -> None:
        names = Names(images.items)
        if self.folder is not None:
            own = {item.path for item in images.items}
            files = [
                file
                for file in files_in(self.folder)
                if file not in own and (has_picture_suffix(file.name) or file.suffix.lower() == ".npy")
            ]

            def image_named(file: Path) -> str:
                stem = os.path.splitext(relative_name(file, self.folder or file))[0]
                return stem if names(stem) else _TAG.sub("", stem)

            self._sources = names.matched((image_named(file), file) for file in files)
        elif (assigned := names.assigned(self._given, "masks")) is not None:
            self._sources = {name: [mask for mask, _ in own if not _is_gap(mask)] for name, own in assigned.items()}
        else:
            raise InputError(
                f"masks must be a folder, a mapping, or a list with a mask for each of {len(images.items):,} images. "
                "One mask for all images goes in mask."
            )
        if not self._sources:
            example = os.path.splitext(images.items[0].own_name)[0]
            raise InputError(
                f"None of the masks has the name of an image. Name each as its image, such as {example}.png; or, if "
                f"they share a folder, {example}_mask.png."
            )

    def load(self, item: Item) -> LoadedMask:
        if self._shared is not None:
            return self._shared
        if before := self._remembered.get(item.name):
            return before if self.is_lost(item) else load_mask(before.path)
        first, *others = self._sources.get(item.name) or [None]
        if others:
            both = " and ".join(mask.name if isinstance(mask, Path) else "a mask" for mask in (first, others[0]))
            return LoadedMask(
                content_digest(both.encode()),
                None,
                Mask(optional=True, failure=f"both {both} fit this image. Keep one"),
            )
        return load_mask(first)

    def identify(self, item: Item) -> LoadedMask:
        """The digest and the path that `load` gives, without decoding a file."""
        if item.name in self._remembered:
            return self._remembered[item.name]
        sources = self._sources.get(item.name, ())
        if len(sources) == 1 and isinstance(sources[0], str | os.PathLike):
            return LoadedMask(file_digest(absolute(sources[0])), printable(str(absolute(sources[0]))))
        return self.load(item)


def moved_masks(rows: pa.Table, folders: Iterable[str], before: str | None, now: Path | None) -> dict[str, str]:
    """The new places of the masks, and of their folders, that went with the image folder from `before` to `now`."""
    if before is None or now is None or Path(before) == now:
        return {}

    def followed(path: str) -> Path:
        return absolute(now / relative_name(Path(path), Path(before)))

    stored = set(zip(*rows.select(["mask_path", "mask_digest"]).to_pydict().values(), strict=True))
    files = [path for path, digest in stored if path and digest and file_digest(followed(path)) == digest]
    folders = [folder for folder in folders if any(Path(file).is_relative_to(folder) for file in files)]
    return {path: printable(str(followed(path))) for path in (*files, *folders)}


def _is_gap(mask: Any) -> bool:
    """None, or a table's empty cell."""
    return bool(pd.api.types.is_scalar(mask) and pd.isna(mask))


def _is_mask(path: Path, folder: Path, root: Path | None) -> bool:
    """Where that folder holds the images too, only files such as `cat_mask.png` are masks."""
    if root is not None and root.is_relative_to(folder):
        return bool(_TAG.search(path.stem))
    return path.is_relative_to(folder)
