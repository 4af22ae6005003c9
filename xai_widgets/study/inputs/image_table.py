"""Takes a run's images from a table, with their other cells."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from xai_widgets.errors import InputError
from xai_widgets.images.scans import nifti
from xai_widgets.images.scans.dicom import files_of_series, is_dicom_file
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, common_folder, named_from
from xai_widgets.study.inputs.table import (
    InputTable,
    NoImageNamed,
    TableOptions,
    folded,
    has_picture_suffix,
    read_table,
)

_CELL_TYPES = {"integer": r"-?(0|[1-9]\d{0,14})", "number": r"-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]\d+)?"}
_NO_NUMBER = {"NA", "NaN", "nan", "N/A", "#N/A", "NULL"}  # as R, numpy, Excel and databases write a gap
_BOX_HEADER = re.compile(r"(b?box)?([xy](min|max|\d)?|[wh]|width|height|left|top|right|bottom)|b?box")


def listed_path(cell: str, folder: Path) -> Path:
    """macOS decomposes the accents in file names, and a keyboard does not."""
    text = os.path.expanduser(cell.replace("\\", "/"))
    paths = [absolute(folder / form) for form in (text, *(unicodedata.normalize(f, text) for f in ("NFC", "NFD")))]
    return paths[0] if text.isascii() else next(filter(os.path.exists, paths), paths[0])


def is_mask_file(name: str) -> bool:
    return has_picture_suffix(name) or name.lower().endswith((".npy", ".xml"))


def _type_of(cells: set[str]) -> str:
    """A number such as "007" is text, so that it stays as it is."""
    cells = cells - _NO_NUMBER or cells
    return next((kind for kind, form in _CELL_TYPES.items() if all(re.fullmatch(form, c) for c in cells)), "text")


def _read(source: Any, folder: Path, reading: TableOptions) -> InputTable:
    """Arrays, DICOM files with no suffix and series count only where no picture is named: they may be its masks."""

    def is_scan(cell: str) -> bool:
        path = listed_path(cell, folder)
        is_series = bool(cell) and os.path.isdir(path) and bool(files_of_series(path))
        return is_series or cell.lower().endswith(".npy") or is_dicom_file(path)

    def table_of(is_image: Callable[[str], bool]) -> InputTable:
        return read_table(source, lambda cell: cell if is_image(cell) else None, reading, least_columns=1)

    if reading.file_column is not None:
        return table_of(lambda cell: has_picture_suffix(cell) or is_scan(cell))
    try:
        table = table_of(has_picture_suffix)
    except NoImageNamed:
        return table_of(is_scan)
    # A column of series may stand beside one of NIfTI masks.
    first = table.body[0]
    is_nifti = first.at(table.files).lower().endswith(nifti.SUFFIXES)
    if is_nifti and any(is_scan(c) and not is_mask_file(c) for c in first.cells):
        return table_of(is_scan)
    return table


def from_table(source: Any, reading: TableOptions) -> ImageSet:
    """Paths are relative to the table's file, or for a data frame to the current folder."""
    folder = Path.cwd() if isinstance(source, pd.DataFrame) else source.parent
    table = _read(source, folder, reading)
    for line in table.skipped:
        if line.at(table.files) and sum(map(bool, line.cells)) >= min(2, table.body[0].width):
            raise InputError(
                f"{table.place(line)}: {line.at(table.files)!r} is not a picture's file name. "
                "Write it with its suffix, or remove the line."
            )
    types = {column: _type_of({line.at(column) for line in table.body} - {""}) for column in table.others}

    def value(cell: str, column: int) -> str | None:
        return None if not cell or (types[column] != "text" and cell in _NO_NUMBER) else cell

    titles = {column: table.title(column) for column in table.others}
    uses = Counter(titles.values())
    titles = {column: title if uses[title] == 1 else f"{title} {column + 1}" for column, title in titles.items()}
    # An image has a line for each of its boxes or mask files, and then no one value in their columns.
    of_masks = {
        title
        for column, title in titles.items()
        if _BOX_HEADER.fullmatch(folded(title)) or any(is_mask_file(line.at(column)) for line in table.body)
    }
    cells: dict[Path, dict[str, str | None]] = {}
    for line in table.body:
        if not (cell := line.at(table.files)):
            raise InputError(f"{table.place(line)} names no image. Fill it in, or remove the line.")
        details = {title: value(line.at(column), column) for column, title in titles.items()}
        earlier = cells.setdefault(listed_path(cell, folder), details)
        differing = {title for title in details if details[title] != earlier[title]}
        if differing - of_masks:
            raise InputError(
                f"{table.place(line)} lists {cell} again, with another {min(differing - of_masks)!r}. "
                "Keep one line an image, or leave that column out."
            )
        earlier.update(dict.fromkeys(differing))
    items = {path: Item("", path, details=details) for path, details in cells.items()}
    if not any(path.exists() for path in items):
        raise InputError(
            f"None of the files in {table.name} is there, such as {next(iter(items))}. Write their paths relative to "
            f"{folder}."
        )
    root = folder if all(path.is_relative_to(folder) for path in items) else common_folder(list(items))
    named = named_from(list(items.values()), root)
    return replace(named, table=table, detail_types={titles[column]: kind for column, kind in types.items()})
