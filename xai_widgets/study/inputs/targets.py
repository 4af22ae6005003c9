"""A class for each image of a study: the one to explain (`targets`), or the true one (`truth`)."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from xai_widgets.engine.classes import ClassNames
from xai_widgets.errors import InputError
from xai_widgets.settings import checked
from xai_widgets.study.inputs.datasets import DataClass, DataClasses
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, relative_name
from xai_widgets.study.inputs.names import Names
from xai_widgets.study.inputs.splits import shared_subfolders, split_of
from xai_widgets.study.inputs.table import CLASS_HEADERS, InputTable, Line, TableOptions, folded, read_table

Written = dict[str, list[tuple[object, str]]]  # for each image: its class as written, and where; once for each mention
_SET, _UNSET = ("1", "1.0", "1,0", "true"), ("0", "0.0", "0,0", "false", "")
_FOLDERS = ("folders", "folder", "subfolders")
_COLUMN_KEYWORDS = {"targets": "target_column", "truth": "truth_column"}
_SYNSET = re.compile(r"n\d{8}")  # ImageNet's folders, whose sorted order is that of its classes
_PLACEHOLDER = re.compile(r"(label|class|output)[_ ]?\d+", re.IGNORECASE)


class ClassColumns:
    def __init__(self, table: InputTable, chosen: str | None, keyword: str) -> None:
        self._table, self._keyword = table, keyword
        self.lines: Mapping[str, list[Line]] = {}  # those that count, by image
        self._flags: list[int] = []  # columns of 0 and 1, which may each stand for a class
        if chosen is not None:
            self._columns = [table.column(chosen, keyword)]
            return
        headers = {c: folded(cell) for c, cell in enumerate(table.header.cells) if c != table.files}
        known = CLASS_HEADERS[:-1] if "x" in headers.values() else CLASS_HEADERS  # beside "x", "y" is a coordinate
        self._columns = [c for wanted in known for c, header in headers.items() if header == wanted]
        if self._columns:
            # Beside a better header, "y" is no class; and "class" yields to nothing but "target".
            rivals = ("class",) if headers[self._columns[0]] == "class" else CLASS_HEADERS[:-1]
            self._columns[1:] = [column for column in self._columns[1:] if headers[column] in rivals]
        elif len(table.others) == 1:
            self._columns = table.others
        self._flags = [
            column
            for column in table.others
            if table.header.at(column) and all(line.at(column).casefold() in _SET + _UNSET for line in table.body)
        ]
        if not self._columns and len(self._flags) < 2:
            raise self._unclear()

    def _unclear(self) -> InputError:
        table = self._table
        return InputError(
            f"{table.name} has {len(table.others)} columns beside the file names: {table.shown(table.others) or 'none'}"
            f". Head the one with the classes 'class', or name it with {self._keyword}. For one column a class, pass "
            "labels that include their headers."
        )

    def indices(self, classes: ClassNames, resolve: Callable[[Written], dict[str, int]]) -> dict[str, int]:
        table = self._table
        flags = [column for column in self._flags if classes.called(table.title(column))]
        if len(flags) > 1 and set(self._columns) <= set(flags):
            return resolve(self._written(lambda line: self._flagged(line, flags)))
        if not self._columns:
            raise self._unclear()
        first, *rivals = self._columns
        if first in flags and not table.title(first).isdigit() and classes.called(table.title(first)) != [1]:
            raise InputError(
                f"The column {table.title(first)!r} of {table.name} is headed by a class, so its 1 could mean that "
                "class or the index 1. Write the classes' names, under the header 'class'."
            )
        found = resolve(self._written(lambda line: line.at(first)))
        for rival in rivals:
            try:
                other = resolve(self._written(lambda line, rival=rival: line.at(rival)))  # type: ignore[misc]
            except InputError:  # it holds something else
                continue
            if other != found:
                raise InputError(
                    f"Two columns of {table.name} hold classes, and they disagree: {table.shown([first, rival])}. "
                    f"Say which with {self._keyword}."
                )
        return found

    def _flagged(self, line: Line, flags: list[int]) -> str:
        marked = [self._table.title(column) for column in self._flags if line.at(column).casefold() in _SET]
        known = [self._table.title(column) for column in flags if line.at(column).casefold() in _SET]
        if len(known) != 1:
            raise InputError(
                f"{self._table.place(line)} marks {len(known)} of the model's classes ({', '.join(marked) or 'none'}). "
                "Mark exactly one for each image."
            )
        return known[0]

    def _written(self, value_of: Callable[[Line], str]) -> Written:
        return {name: [(value_of(line), self._table.place(line)) for line in own] for name, own in self.lines.items()}


class Targets:
    """The classes as the user wrote them. Each model reads them through its own labels."""

    def __init__(
        self,
        given: Any,
        images: ImageSet,
        selected: Sequence[Item],
        *,
        keyword: str = "targets",
        column: str | None = None,
        reading: TableOptions | None = None,
    ) -> None:
        self._keyword, self._are_folders = keyword, False
        self._columns: ClassColumns | None = None
        self._written: Written = {}
        self.file: Path | None = None
        self.table: Any = None  # that file, or a data frame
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
            self._read_table(given, images, selected, column, reading or TableOptions())
            return
        elif (assigned := Names(images).assigned(given, keyword)) is not None:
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
        self, given: Any, images: ImageSet, selected: Sequence[Item], column: str | None, reading: TableOptions
    ) -> None:
        self.file = None if isinstance(given, pd.DataFrame) else absolute(given)
        names, self.table = Names(images), self.file or given
        table = read_table(self.table, names, reading, least_columns=2, titles=[column] if column else [])
        self._columns = ClassColumns(table, column, _COLUMN_KEYWORDS[self._keyword])
        lines = names.listed(((line.at(table.files), line) for line in table.body), self._keyword, self.file)
        self._columns.lines = self._of(selected, lines)

    def refuse_beside(self, target: int | str | None) -> None:
        if self.given and target is not None:
            raise InputError("Both target and targets are given. Give one class for all images, or a class for each.")

    def _read_folders(self, images: ImageSet) -> None:
        folders, paths = {}, []
        for item in images.items:
            name = relative_name(item.path, images.root) if item.path and images.root else item.name
            folder, _, rest = name.partition("/")
            if not rest or folder == "..":
                raise InputError(
                    f"With {self._keyword}='folders' each image must lie in a class's subfolder, and {name!r} does not."
                )
            folders[item.name] = folder
            paths.append(name)
        classes = DataClasses(tuple(sorted(set(folders.values()))), are_folders=True, inner=shared_subfolders(paths))
        indices = {folder: index for index, folder in enumerate(classes.names)}
        for name, folder in folders.items():
            self._written[name] = [(DataClass(indices[folder], classes), f"the folder {folder}")]
        self._are_folders = True

    def for_model(self, model: str, classes: ClassNames, *, own_labels: bool) -> dict[str, int]:
        """The class index of each selected image."""
        known: dict[Any, int] = {}
        # Labels that the user gave beside class folders are meant to name them.
        by_name_only = own_labels and self._are_folders
        keeps_order = functools.cache(lambda data: _keeps_order(data, classes, model, by_name_only=by_name_only))

        def index_of(name: str, value: Any, place: str) -> int:
            if isinstance(value, DataClass):
                value = value.index if keeps_order(value.among) else value.among.names[value.index]
            if isinstance(value, str) and not value:
                raise InputError(f"{place}: {name} has no class. Fill it in.")
            try:
                if (key := checked("target", value)) not in known:
                    known[key] = self._index(key, classes)
            except InputError as error:
                fix = " If the folders are its classes, give their names as labels, in the classes' order."
                raise InputError(f"{place}, for the model {model}: {error}{fix if by_name_only else ''}") from error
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


def _keeps_order(data: DataClasses, classes: ClassNames, model: str, *, by_name_only: bool) -> bool:
    """Whether the data's indices are the model's. If not, each class is looked up by its name."""
    names = data.names
    labels = () if all(map(_PLACEHOLDER.fullmatch, classes.labels or ())) else classes.labels or ()
    found = [classes.called(name) if classes.labels else [] for name in names]
    is_complete = len(names) == classes.count
    if not data.are_folders:
        agree = all(index in places for index, places in enumerate(found) if places)
        return agree and (is_complete or not (labels or any(found)))
    if any(len(places) == 1 for places in found):
        return False
    splits = [name for name in names if split_of([name])]
    if len(splits) >= min(2, len(names)):
        raise InputError(
            f"The folders {', '.join(splits)} are splits, and not classes. Pass one of them as images, such as "
            f"its path with /{splits[-1]} added."
        )
    if by_name_only:
        return False
    if len(data.inner) > 1:
        raise InputError(
            f"The folders {', '.join(names[:3])} have the same subfolders ({', '.join(data.inner[:3])}), so either "
            "could be the classes. If the folders are splits or folds, pass one of them as images. If they are the "
            "classes, pass their names as labels, in the order of the model's outputs."
        )
    are_numbers = all(name.isdecimal() for name in names)
    if are_numbers and list(map(int, names)) != sorted(map(int, names)):
        raise InputError(
            f"The class folders are numbers, so their order is open for the model {model}: ImageFolder sorts them as "
            f"text ({', '.join(names[:4])}, …). Pass labels with the folders' names in the order of its outputs: "
            "sorted(names) if it was trained with ImageFolder, or range(n) if the numbers are its indices."
        )
    are_indices = are_numbers and list(map(int, names)) == list(range(len(names)))
    if not (is_complete or are_indices):
        raise InputError(
            f"There are {len(names)} class folders, but the model {model} has {classes.count} outputs, so "
            "their order cannot give the classes. Pass labels that include the folders' names."
        )
    if labels and not (are_numbers or all(map(_SYNSET.fullmatch, names))):
        raise InputError(
            f"No class of the model {model} ({', '.join(labels[:3])}, …) is called as a folder is "
            f"({', '.join(names[:3])}, …). Pass labels with the folders' names in the order of its outputs."
        )
    return True
