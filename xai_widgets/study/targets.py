"""A class for each image of a study: the one to explain (`targets`), or the true one (`truth`)."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from xai_widgets.engine.classes import ClassNames
from xai_widgets.errors import InputError
from xai_widgets.settings import checked
from xai_widgets.study.class_columns import ClassColumns, Written
from xai_widgets.study.image_table import listed_path
from xai_widgets.study.items import Collection, Item, absolute, file_digest, relative_name
from xai_widgets.study.names import Names, is_from_elsewhere, is_of_another_split
from xai_widgets.study.table import Reading, read_table

_FOLDERS = ("folders", "folder", "subfolders")
_COLUMN_KEYWORDS = {"targets": "target_column", "truth": "truth_column"}


def _names_another_picture(written: str, item: Item, folder: Path) -> bool:
    digest = file_digest(listed_path(written, folder)) if is_from_elsewhere(written, item) else ""
    return digest != item.digest() if digest else is_of_another_split(written, item)


class Targets:
    """The classes as the user wrote them. Each model reads them through its own labels."""

    def __init__(
        self,
        given: Any,
        images: Collection,
        selected: Sequence[Item],
        *,
        keyword: str = "targets",
        column: str | None = None,
        reading: Reading | None = None,
    ) -> None:
        self._keyword, self._folders = keyword, list[str]()
        self._columns: ClassColumns | None = None
        self._written: Written = {}
        self.file: Path | None = None
        if given is None and column is not None:
            if images.table is None:
                raise InputError(f"{_COLUMN_KEYWORDS[keyword]} names a column of a table. Pass that as {keyword}.")
            given = images.table.source
        self.given = given is not None
        if given is None:
            return
        if isinstance(given, str) and given.lower() in _FOLDERS:
            self._read_folders(images)
        elif isinstance(given, str) and given.lower() == "dataset":
            self._written = {i.name: [(i.dataset_class(), "the Dataset")] for i in selected if i.dataset_class}
        elif isinstance(given, str | os.PathLike | pd.DataFrame):
            self._read_table(given, images, selected, column, reading or Reading())
            return
        elif (assigned := Names(images.items).assigned(given, keyword)) is not None:
            self._written = assigned
        else:
            raise InputError(
                f"{keyword} must be 'folders', 'dataset', a table, a mapping, or a list with a class for each of the "
                f"{len(images.items):,} images."
            )
        self._written = self._of(selected, {n: own for n, own in self._written.items() if own[0][0] is not None})

    def _of(self, selected: Sequence[Item], by_name: dict[str, Any]) -> dict[str, Any]:
        if missing := [item.own_name for item in selected if item.name not in by_name]:
            raise InputError(
                f"{self._keyword} gives no class for {len(missing)} of the images, such as {missing[0]!r}. Add them "
                "(with their folder, if several share a file name), or pass the table as images to leave them out."
            )
        return {item.name: by_name[item.name] for item in selected}

    def _read_table(
        self, given: Any, images: Collection, selected: Sequence[Item], column: str | None, reading: Reading
    ) -> None:
        self.file = None if isinstance(given, pd.DataFrame) else absolute(given)
        names = Names(images.items)
        table = read_table(self.file or given, names, reading, least_columns=2, titles=[column] if column else [])
        self._columns = ClassColumns(table, column, _COLUMN_KEYWORDS[self._keyword])
        self._columns.lines = self._of(selected, names.matched((line.at(table.files), line) for line in table.body))
        for item in selected:
            line = self._columns.lines[item.name][0]
            if _names_another_picture(line.at(table.files), item, self.file.parent if self.file else Path.cwd()):
                # No refusal: the images may be resized copies of the table's.
                warnings.warn(
                    f"{item.place} gets the class of {line.at(table.files)} ({table.place(line)}), which is another "
                    f"file of the same name. If {self._keyword} lists another split, the classes are wrong.",
                    stacklevel=5,
                )
                break

    def _read_folders(self, images: Collection) -> None:
        for item in images.items:
            name = relative_name(item.path, images.root) if item.path and images.root else item.name
            folder, _, rest = name.partition("/")
            if not rest or folder == "..":
                raise InputError(
                    f"With {self._keyword}='folders' each image must lie in a class's subfolder, and {name!r} does not."
                )
            self._written[item.name] = [(folder, f"the folder {folder}")]
        self._folders = sorted({str(own[0][0]) for own in self._written.values()})

    def for_model(self, model: str, classes: ClassNames, *, own_labels: bool) -> dict[str, int]:
        """The class index of each selected image."""
        known: dict[Any, int] = self._folder_indices(model, classes, own_labels) if self._folders else {}

        def index_of(name: str, value: Any, place: str) -> int:
            if isinstance(value, str) and not value:
                raise InputError(f"{place}: {name} has no class. Fill it in.")
            try:
                if (key := checked("target", value)) not in known:
                    known[key] = self._index(key, classes)
            except InputError as error:
                raise InputError(f"{place}, for the model {model}: {error}") from error
            return known[key]

        def resolve(written: Written) -> dict[str, int]:
            found = {name: index_of(name, *own[0]) for name, own in written.items()}
            for name, (first, *others) in written.items():
                for value, place in others:
                    if index_of(name, value, place) != found[name]:
                        raise InputError(
                            f"{place}: {name} is {value!r} here, but {first[0]!r} in {first[1]}. Keep one."
                        )
            return found

        return self._columns.indices(classes, resolve) if self._columns else resolve(self._written)

    def _index(self, value: int | str, classes: ClassNames) -> int:
        number = re.fullmatch(r"\+?(\d+)([.,]0+)?", value) if self._columns and isinstance(value, str) else None
        if number is None:
            return classes.index(value)
        if classes.called(str(value)) not in ([], [int(number[1])]):
            raise InputError(
                f"{value} could be a class's name or an index. Pass {self._keyword} as a mapping: "
                "names as text, indices as integers."
            )
        return classes.index(int(number[1]))

    def _folder_indices(self, model: str, classes: ClassNames, own_labels: bool) -> dict[Any, int]:
        if own_labels or (classes.labels and any(len(classes.called(folder)) == 1 for folder in self._folders)):
            return {}  # each is then looked up by name
        if len(self._folders) != classes.count:
            raise InputError(
                f"There are {len(self._folders)} class folders, but the model {model} has {classes.count} outputs, so "
                "their order cannot give the classes. Pass labels that include the folders' names."
            )
        return {folder: index for index, folder in enumerate(self._folders)}
