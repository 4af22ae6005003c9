"""Which class to explain for each image of a study."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xai_widgets.engine.classes import class_index
from xai_widgets.errors import InputError
from xai_widgets.settings import checked
from xai_widgets.study.images import Collection, Item
from xai_widgets.study.target_file import read_target_file

_FOLDERS = ("folders", "folder", "subfolders")


def _parts(path: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", path).casefold()
    return tuple(part for part in re.split(r"[\\/]", text) if part not in ("", "."))


class _Names:
    """Finds an image from a path as someone wrote it: longer or shorter, with backslashes, in any case, or with no
    suffix.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self._exact = {item.name for item in items}
        self._whole: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._endings: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for item in items:
            parts = _parts(item.name)
            self._whole[parts].add(item.name)
            for start in range(len(parts)):
                for last in (parts[-1], os.path.splitext(parts[-1])[0]):
                    self._endings[(*parts[start:-1], last)].add(item.name)

    def __call__(self, written: str) -> str | None:
        if written in self._exact:
            return written
        parts = _parts(written)
        longest = next(
            (self._whole[parts[start:]] for start in range(len(parts)) if parts[start:] in self._whole), None
        )
        found = longest or self._endings.get(parts, set())
        return next(iter(found)) if len(found) == 1 else None


class Targets:
    """The classes as the user wrote them. Each model reads them through its own labels."""

    def __init__(self, targets: Any, images: Collection, selected: Sequence[Item]) -> None:
        self._folders: list[str] | None = None
        self._written: dict[str, tuple[Any, str]] = {}
        self._from_text = False
        self.given = targets is not None
        if targets is None:
            return
        if isinstance(targets, str) and targets.lower() in _FOLDERS:
            self._read_folders(images)
        elif isinstance(targets, str) and targets.lower() == "dataset":
            self._written = {
                item.name: (item.dataset_class(), "the Dataset") for item in selected if item.dataset_class
            }
        elif isinstance(targets, str | os.PathLike):
            self._written, self._from_text = (
                dict(read_target_file(Path(targets).expanduser(), _Names(images.items))),
                True,
            )
        elif isinstance(targets, Mapping):
            named, by_place = _Names(images.items), dict(enumerate(item.name for item in images.items))
            names = {key: by_place.get(key) if isinstance(key, int) else named(str(key)) for key in targets}
            self._written = {name: (targets[key], f"targets[{key!r}]") for key, name in names.items() if name}
        elif hasattr(targets, "__len__") and len(targets) == len(images.items):
            self._written = {item.name: (value, "targets") for item, value in zip(images.items, targets, strict=True)}
        else:
            raise InputError(
                "targets must be 'folders', 'dataset', a CSV file, a mapping, or a list with a class for each image."
            )
        if missing := [item.name for item in selected if self._written.get(item.name, (None,))[0] is None]:
            raise InputError(
                f"targets gives no class for {len(missing)} of the images, such as {missing[0]!r}. "
                "Add them (with their "
                "folder, if several share a file name), or leave those images out."
            )
        self._written = {item.name: self._written[item.name] for item in selected}

    def _read_folders(self, images: Collection) -> None:
        for item in images.items:
            folder, _, rest = item.name.partition("/")
            if not rest or folder == "..":
                raise InputError(
                    f"With targets='folders' each image must lie in a class's subfolder, and {item.name!r} does not."
                )
            self._written[item.name] = (folder, f"the folder {folder}")
        self._folders = sorted({folder for folder, _ in self._written.values()})

    def for_model(
        self, model: str, labels: tuple[str, ...] | None, classes: int, *, own_labels: bool
    ) -> dict[str, int]:
        indices = self._folder_indices(model, labels, classes, own_labels) if self._folders else {}
        found = {}
        for name, (value, place) in self._written.items():
            try:
                key = checked("target", value)
                if key not in indices:
                    indices[key] = self._index(key, labels, classes)
            except InputError as error:
                raise InputError(f"{place}, for the model {model}: {error}") from error
            found[name] = indices[key]
        return found

    def _index(self, value: int | str, labels: tuple[str, ...] | None, classes: int) -> int:
        number = re.fullmatch(r"\+?(\d+)([.,]0+)?", value) if self._from_text and isinstance(value, str) else None
        if number is None:
            return class_index(value, labels, classes)
        if labels and value in labels and labels.index(str(value)) != int(number[1]):
            raise InputError(
                f"{value} could be a class's name or an index. Pass targets as a mapping: "
                "names as text, indices as integers."
            )
        return class_index(int(number[1]), labels, classes)

    def _folder_indices(
        self, model: str, labels: tuple[str, ...] | None, classes: int, own_labels: bool
    ) -> dict[Any, int]:
        folders = self._folders or []

        def is_label(folder: str) -> bool:
            try:
                class_index(folder, labels, classes)
            except InputError:
                return False
            return True

        if own_labels or (labels and any(map(is_label, folders))):
            return {}  # each is then looked up by name
        if len(folders) != classes:
            raise InputError(
                f"There are {len(folders)} class folders, but the model {model} has {classes} outputs, so their order "
                "cannot give the classes. Pass labels that include the folders' names."
            )
        return {folder: index for index, folder in enumerate(folders)}
