"""Tells when classes or masks belong to other pictures of the same names, such as those of another split."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from xai_widgets.errors import InputError
from xai_widgets.study.inputs.image_table import listed_path
from xai_widgets.study.inputs.items import Item, file_digest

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
    """Those that do not hold `other` too, since a project may lie in a folder called test; but at least `least`."""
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
    """`names` are as a table or a mapping has them, each with the image that it was matched to."""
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
