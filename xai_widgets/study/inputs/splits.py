"""Tells when classes or masks belong to other pictures of the same names, such as those of another split."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath

import numpy as np
from PIL import Image

from xai_widgets.errors import InputError
from xai_widgets.paths import without_suffix
from xai_widgets.study.inputs.image_table import listed_path
from xai_widgets.study.inputs.items import Item, file_digest
from xai_widgets.study.inputs.table import has_picture_suffix

_SPLIT = re.compile(
    r"(.*[_\- ])?(?:(?P<train>train(ing)?)|(?P<val>val(id(ation)?)?)|(?P<test>test(ing)?))"
    r"([_\- ]?(\d+|set|data|images?|imgs?|masks?|labels?|annotations?|gt|input|groundtruth))*",
    re.IGNORECASE,
)
_PICTURES_COMPARED = 8


def split_of(folders: Sequence[str]) -> str | None:
    """The split that the innermost such folder is named for: train, val or test."""
    found = next(filter(None, map(_SPLIT.fullmatch, reversed(folders))), None)
    return found and next(split for split, written in found.groupdict().items() if written)


def _own_folders(path: Path, other: Path, least: int = 0) -> Sequence[str]:
    """The path's folders that do not hold `other` too, but at least `least`: a project may lie in one called test."""
    folders = path.parent.parts
    shared = sum(itertools.takewhile(bool, map(str.__eq__, folders, other.parent.parts)))
    return folders[max(0, min(shared, len(folders) - least)) :]


def _differ(item: Item, path: Path, written_folders: Sequence[str] = ()) -> bool:
    if item.path is None:
        return False
    ours = split_of(_own_folders(item.path, path, least=item.own_name.count("/") + 1))
    return bool(ours) and (split_of(written_folders) or split_of(_own_folders(path, item.path))) not in (None, ours)


def refuse_masks_of_another_split(files: Iterable[tuple[Path, Item]]) -> None:
    for file, item in files:
        if _differ(item, file):
            raise InputError(
                f"{file} has the name of {item.place}, but is of another split. Pass the masks of these images; or, "
                "if these are theirs, a mapping from each image's name to its mask."
            )


def refuse_names_of_another_split(keyword: str, names: Iterable[tuple[str, Item]], table: Path | None = None) -> None:
    """Refuses names that belong to another split than their images.

    `names` are as a table or a mapping has them, each with the image that it was matched to.
    """
    folder, compared = table.parent if table else Path.cwd(), 0
    for written, item in names:
        path, named = listed_path(written, folder), PurePosixPath(written.replace("\\", "/"))
        if item.path is None or path == item.path:
            continue
        if table and not path.is_file() and (inner := listed_path(written, folder / table.stem)).is_file():
            path = inner  # train.csv lists the files of train/
        if not path.is_file():
            is_other = bool(named.parent.name) and _differ(
                item, path, () if named.is_absolute() else named.parent.parts
            )
        elif _differ(item, path):
            is_other = file_digest(path) != file_digest(item.path)
        elif is_other := bool(named.parent.name) and compared < _PICTURES_COMPARED:
            is_other, compared = not _look_alike(path, item.path), compared + 1
        if is_other:
            raise InputError(
                f"{keyword} lists {written}{f' in {table.name}' if table else ''}, which is of another split or "
                f"folder than {item.place}. Pass the {keyword} of these images; or, if these are theirs, a mapping by "
                f"the names that they have here, such as {item.own_name!r}."
            )


class Namesakes:
    """Finds the picture that a path is really about: `images/cat/1.png` for `masks/cat/1.png`, beside `images/dog`."""

    def __init__(self) -> None:
        self._pictures = functools.cache(_pictures_by_stem)

    def __call__(self, path: PurePath, item: Item) -> Path | None:
        if item.path is None or item.own_name == path.as_posix():
            return None
        for depth, (ours, theirs) in enumerate(zip(item.path.parents, path.parents, strict=False)):
            if ours.name and theirs.name not in ("", "..", ours.name):
                folder = ours.with_name(theirs.name).joinpath(*item.path.parts[-1 - depth : -1])
                other = None if folder == path.parent else self._pictures(folder).get(without_suffix(item.path.name))
                return None if other is None or is_flat(other) or _look_alike(other, item.path) else other
        return None


def _pictures_by_stem(folder: Path) -> dict[str, Path]:
    return {without_suffix(file.name): file for file in folder.glob("*") if has_picture_suffix(file.name)}


def is_flat(path: Path) -> bool:
    """Whether it has as few colours as a mask."""
    try:
        with Image.open(path) as image:
            return image.getcolors(16) is not None
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def shared_subfolders(names: Iterable[str]) -> tuple[str, ...]:
    """Those that recur in the images' top folders, as classes do in fold1/cat/1.png and fold2/cat/1.png."""
    holders = defaultdict(set)
    for top, *rest in (name.split("/") for name in names):
        if len(rest) > 1 and not split_of(rest[:1]):
            holders[rest[0]].add(top)
    return tuple(sorted(inner for inner, tops in holders.items() if len(tops) > 1))


def _look_alike(first: Path, second: Path) -> bool:
    """Whether one may be a resized or recompressed copy of the other."""

    def thumbnail(path: Path) -> np.typing.NDArray[np.float32]:
        with Image.open(path) as image:
            return np.asarray(image.convert("F").resize((8, 8), Image.Resampling.BILINEAR)).ravel()

    if file_digest(first) == file_digest(second):
        return True
    try:
        one, other = thumbnail(first), thumbnail(second)
    except (OSError, ValueError, Image.DecompressionBombError):  # as for the DICOM file that a PNG was made from
        return True
    return bool(np.abs(one - other).mean() <= 0.1 * max(one.std(), other.std()) + 1)
