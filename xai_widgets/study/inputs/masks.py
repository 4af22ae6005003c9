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

import numpy as np
import pandas as pd
import pyarrow as pa

from xai_widgets.errors import InputError
from xai_widgets.images.mask import Mask, chosen_parts, optional_mask
from xai_widgets.images.read import printable
from xai_widgets.images.scans import nifti
from xai_widgets.paths import without_suffix
from xai_widgets.study.inputs.folders import files_in
from xai_widgets.study.inputs.image_table import is_mask_file, listed_path
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, content_digest, file_digest, relative_name
from xai_widgets.study.inputs.names import Names
from xai_widgets.study.inputs.splits import Namesakes, is_flat, refuse_masks_of_another_split

_TAG = re.compile(r"[_.\- ](mask|seg|segmentation|gt)([_.\- ]?\d+)?$", re.IGNORECASE)
NOT_AT_HAND = Mask(
    optional=True, failure="the study's mask has moved, has changed or was no single file. Pass it in masks"
)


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
    return LoadedMask(content_digest(_as_bytes(content)), None, content)


def _as_bytes(mask: Mask) -> bytes:
    if mask.parts:
        return b"".join(sorted(f"{part.name} {content_digest(_as_bytes(part))}".encode() for part in mask.parts))
    if mask.failure or isinstance(mask.region, tuple):
        return repr(mask.failure or mask.region).encode()
    pixels, labels = mask.region, mask.reading.labels if mask.reading else mask.region
    if not any(np.array_equal(labels, pixels * white) for white in (1, 255)):
        pixels = labels
    return repr(pixels.shape).encode() + pixels.tobytes() + (b"" if mask.affine is None else mask.affine.tobytes())


class Masks:
    """A study's masks, from a folder with matching names, a mapping or a list. `shared` is one for all images."""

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
        self._sources: dict[str, Any] = {}
        self._remembered: dict[str, LoadedMask] = {}

    def apart_from(self, images: ImageSet, folders: Iterable[Path] = (), files: Iterable[str] = ()) -> ImageSet:
        """The images of a folder without these masks, and without those in `folders` and `files`."""
        if not images.scanned:
            return images
        listed = self._given.values() if isinstance(self._given, dict) else self._given
        listed = listed if isinstance(self._given, dict | list | tuple | pd.Series) else ()
        files = {*files, *(printable(str(absolute(file))) for one in listed for file in _files_of(one))}
        files |= {self._shared.path} if self._shared and self._shared.path else set()
        folders = [*folders, *filter(None, [self.folder])]
        stems = {one for item in images.items if item.path for one in (item.path, Path(without_suffix(str(item.path))))}
        items = [
            item
            for item in images.items
            if item.path and item.place not in files and not _is_mask(item.path, folders, images.root, stems)
        ]
        if not items:
            raise InputError("All the pictures in images are masks. Give the folder of the images themselves.")
        return replace(images, items=items)

    def matched(self, images: ImageSet) -> Masks:
        other = copy.copy(self)
        if self._given is not None:
            other._match(images)
        return other

    def remembering(self, rows: pa.Table, moved: Mapping[str, str]) -> Masks:
        """An image that the run has no mask for, or whose file is away, goes on with the one of its rows."""
        if self._shared is not None:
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
            if own.keys() != {None} and not self._has(image)
        }
        return other

    def _has(self, image: str) -> bool:
        source = self._sources.get(image)
        return source is not None and all(absolute(file).exists() for file in _files_of(source))

    def is_lost(self, item: Item) -> bool:
        """Whether the study has a mask for it that this run cannot read again."""
        before = self._remembered.get(item.name)
        return before is not None and (before.path is None or file_digest(Path(before.path)) != before.digest)

    def _match(self, images: ImageSet) -> None:
        names = Names(images)
        if self.folder is not None:
            self._sources = _in_folder(self.folder, images, names)
        elif (assigned := names.assigned(self._given, "masks")) is not None:
            table, self._sources = images.table.source if images.table else None, {}
            for name, own in assigned.items():
                masks = [_found(mask, table) for mask, _ in own if not _is_gap(mask)]
                self._sources[name] = _union(masks, [place for mask, place in own if not _is_gap(mask)])
            files = [file for mask in self._sources.values() for file in _files_of(mask)]
            if files and not any(map(os.path.exists, files)):
                raise InputError(
                    f"None of the mask files is there, such as {files[0]}. Write their paths relative to the table in "
                    "images, or to the current folder."
                )
        else:
            raise InputError(
                f"masks must be a folder, a mapping, or a list with a mask for each of {len(images.items):,} images. "
                "One mask for all images goes in mask."
            )
        if not self._sources:
            example = without_suffix(images.items[0].own_name)
            raise InputError(
                f"None of the masks has the name of an image. Name each as its image, such as {example}.png; or, if "
                f"they share a folder, {example}_mask.png."
            )

    def load(self, item: Item) -> LoadedMask:
        if self._shared is not None:
            return self._shared
        if before := self._remembered.get(item.name):
            return before if self.is_lost(item) else load_mask(before.path)
        return load_mask(self._sources.get(item.name))

    def refuse_unclear(self, items: Iterable[Item]) -> None:
        """Refuses masks that need `mask_label`. The images with one label alone would be no fair sample."""
        for item in items:
            if (mask := self.load(item).content) is not None and not mask.failure:
                try:
                    chosen_parts(mask, None)
                except InputError as error:
                    raise InputError(f"{item.name}: {error}") from error
            if self._shared is not None:
                return

    def identify(self, item: Item) -> LoadedMask:
        """The digest and the path that `load` gives, without decoding a file."""
        if item.name in self._remembered:
            return self._remembered[item.name]
        if isinstance(source := self._sources.get(item.name), str | os.PathLike):
            return LoadedMask(file_digest(absolute(source)), printable(str(absolute(source))))
        return self.load(item)


def _in_folder(folder: Path, images: ImageSet, names: Names) -> dict[str, Any]:
    own = {item.path for item in images.items}

    def image_named(file: Path) -> str:
        stem = without_suffix(relative_name(file, folder))
        return stem if names(stem) else _TAG.sub("", stem)

    files = (file for file in files_in(folder) if file not in own and is_mask_file(file.name))
    found = names.matched(((image_named(file), file) for file in files), "masks")
    refuse_masks_of_another_split((file, item) for item in images.items for file in found.get(item.name, ()))
    if placed := [item for item in images.items if item.name in found and item.dataset_class and not item.path]:
        raise InputError(
            f"The Dataset names no files, so nothing says that {found[placed[0].name][0].name} is the mask of its "
            f"image number {placed[0].own_name}. Pass masks as a list in the Dataset's order."
        )
    sources, namesake, others = {}, Namesakes(), []
    for item in images.items:
        owners = {file: namesake(file, item) for file in found.get(item.name, ())}
        others += [f"{file} goes with {owner}" for file, owner in owners.items() if owner]
        if kept := [file for file, owner in owners.items() if not owner]:
            sources[item.name] = _union(kept, [relative_name(file.parent, folder) for file in kept])
    if others and not sources:
        raise InputError(
            f"The masks are those of other pictures with the same names: {others[0]}. Pass the masks of these "
            "images; or, if these are theirs, a mapping from each image's name to its mask."
        )
    return sources


def _union(masks: list[Any], places: list[str]) -> Any:
    """Masks from several places, such as cats/7.png and dogs/7.png, may be those of two images."""
    if len(different := list(dict.fromkeys(places))) > 1:
        return Mask(optional=True, failure=f"masks in both {different[0]} and {different[1]} fit this image. Keep one")
    return masks if len(masks) > 1 else next(iter(masks), None)


def _found(mask: Any, table: Any) -> Any:
    """The mask with its paths relative to the table of images, where they lead to a file."""
    if isinstance(mask, str | os.PathLike) and isinstance(table, Path):
        return path if (path := listed_path(os.fspath(mask), table.parent)).exists() else mask
    return [_found(one, table) for one in mask] if isinstance(mask, list | tuple) and _files_of(mask) else mask


def _files_of(mask: Any) -> list[Any]:
    return [one for one in (mask if isinstance(mask, list | tuple) else [mask]) if isinstance(one, str | os.PathLike)]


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
    """Whether the mask is None, or a table's empty cell."""
    return bool(pd.api.types.is_scalar(mask) and pd.isna(mask))


def _is_mask(path: Path, folders: list[Path], root: Path | None, stems: set[Path]) -> bool:
    """Where a folder of masks holds the images too, only files such as `cat_mask.png` are masks."""
    apart = [folder for folder in folders if not (root and root.is_relative_to(folder))]
    if any(map(path.is_relative_to, apart)):
        return True
    tagged = without_suffix(path.name)
    if (stem := _TAG.sub("", tagged)) == tagged:
        return False
    has_image = path.parent / stem in stems
    if len(apart) < len(folders):
        return has_image or not tagged[-1].isdigit()  # face_mask_1.png is a photo
    return has_image and (path.name.lower().endswith((*nifti.SUFFIXES, ".npy")) or is_flat(path))
