"""Reads a table of file and class, as spreadsheets and people really save it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from xai_widgets.errors import InputError

_CLASS_HEADERS = (
    "target",
    "class",
    "label",
    "classname",
    "classindex",
    "classid",
    "labelname",
    "labelid",
    "category",
    "y",
)
Row = tuple[int, list[str]]  # the line number, and the cells


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot open the targets file {str(path)!r}: {error.strerror}. "
            "Give a CSV of file and class, 'folders' or a mapping."
        ) from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path.name} is a spreadsheet workbook. Save it as CSV.")
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data.count(0) > len(data) // 4:
        encodings = ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding).replace("\ufeff", "").rstrip("\x1a\0")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path.name} is not text in an encoding that can be recognised. Save it as UTF-8 CSV.")


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [(line, cells) for line, cells in rows if any(cells)]


def read_target_file(path: Path, image_named: Callable[[str], str | None]) -> dict[str, tuple[str, str]]:
    """For each image that the file names: its class as written, and where it says so."""
    text = _text(path)

    def file_columns(rows: list[Row]) -> Counter[int]:
        return Counter(c for _, cells in rows if len(cells) > 1 for c, cell in enumerate(cells) if image_named(cell))

    rows = max((_rows(text, delimiter) for delimiter in ",;\t| "), key=lambda rows: file_columns(rows).total())
    if not (columns := file_columns(rows)):
        raise InputError(
            f"No row of {path.name} names one of the images. It needs a column of file names and a column of classes."
        )
    # A class such as "3" can also be an image's name without its suffix; the file column names more different images.
    file_column = max(
        columns, key=lambda c: len({image_named(cells[c]) for _, cells in rows if c < len(cells)} - {None})
    )
    named = [
        (line, cells, name)
        for line, cells in rows
        if file_column < len(cells) and (name := image_named(cells[file_column]))
    ]
    above = [cells for line, cells in rows if line < named[0][0]]
    class_column = _class_column(path, above, [cells for _, cells, _ in named], file_column)
    found: dict[str, tuple[str, str]] = {}
    for line, cells, name in named:
        value, place = cells[class_column] if class_column < len(cells) else "", f"{path.name}, line {line}"
        if not value:
            raise InputError(f"{place}: {name} has no class. Fill it in.")
        if found.setdefault(name, (value, place))[0] != value:
            raise InputError(
                f"{place}: {name} is {value!r} here, but {found[name][0]!r} in {found[name][1]}. Keep one."
            )
    return found


def _class_column(path: Path, above: list[list[str]], body: list[list[str]], file_column: int) -> int:
    filled = sorted({column for cells in body for column, cell in enumerate(cells) if cell} - {file_column})
    for cells in reversed(above):
        headers = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
        for wanted in _CLASS_HEADERS if len(headers) > 1 else ():
            if wanted in headers and headers.index(wanted) != file_column:
                return headers.index(wanted)
    if len(filled) == 1:
        return filled[0]
    raise InputError(
        f"{path.name} has {len(filled)} columns beside the file names. Head the one with the classes 'class'."
    )
