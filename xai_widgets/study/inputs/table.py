"""Reads a table with a column of image files, as spreadsheets and people really save it."""

from __future__ import annotations

import codecs
import csv
import functools
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd
from PIL import Image

from xai_widgets.errors import InputError
from xai_widgets.images.files import REFUSED_SUFFIXES
from xai_widgets.images.scans.files import SUFFIXES as SCAN_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")
CLASS_HEADERS = (
    "target", "class", "label", "classname", "classindex", "classid", "labelname", "labelid", "category", "y",
)  # fmt: skip
_FILE_HEADER = re.compile(r"(image|img|photo|picture)?(file)?(name|path|id)?")
_INDEX_HEADERS = ("", "unnamed0", "index")  # as pandas and R head the row numbers
_NOT_PICTURES = (".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".grib", ".bufr")  # though Pillow lists them
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_DELIMITERS = "\t;,| "
_CELL, _WORD = (re.compile(rf'"[^"]*"|[^"{between}]+') for between in (_DELIMITERS[:-1], _DELIMITERS))
Naming = Callable[[str], Hashable | None]  # the image that a cell names


class NoImageNamed(InputError):
    """No cell of a table names an image."""


class Line(NamedTuple):
    number: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return max((column + 1 for column, cell in enumerate(self.cells) if cell), default=0)


@dataclass(frozen=True)
class TableOptions:
    """What the user said about their tables."""

    encoding: str | None = None
    file_column: str | None = None


@dataclass(frozen=True, eq=False)
class InputTable:
    name: str
    source: Any  # the file's path, or the data frame
    header: Line  # with no cells if there is none
    body: list[Line]  # the lines that name an image
    files: int  # the column of files
    others: list[int]  # the filled columns that hold neither files nor row numbers
    skipped: Sequence[Line] = ()  # the lines under the header that name no image

    def place(self, line: Line) -> str:
        return f"{self.name}, line {line.number}"

    def title(self, column: int) -> str:
        return self.header.at(column) or f"column {column + 1}"

    def shown(self, columns: Sequence[int]) -> str:
        """The columns, each with its first value, for a message."""
        return ", ".join(f"{self.title(column)!r} ({self.body[0].at(column)[:40]}, …)" for column in columns[:12])

    def column(self, title: str, keyword: str) -> int:
        """The column that the user named."""
        columns = range(max(self.header.width, self.body[0].width))
        found = [column for column in columns if self.title(column) == title]
        found = found or [column for column in columns if folded(self.title(column)) == folded(title)]
        if len(found) != 1:
            raise InputError(
                f"{keyword} is {title!r}, and {self.name} has {len(found) or 'no'} columns of that name. "
                f"Name one of {self.shown(columns)}."
            )
        return found[0]


@functools.cache
def _picture_suffixes() -> tuple[str, ...]:
    # Formats that we refuse are listed too, so that they become error rows and are not silently left out.
    return (*(set(Image.registered_extensions()) - set(_NOT_PICTURES)), *SCAN_SUFFIXES, *REFUSED_SUFFIXES)


def has_picture_suffix(name: str) -> bool:
    return name.lower().endswith(_picture_suffixes())


def folded(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _heads_files(header: str) -> bool:
    return bool(folded(header) and _FILE_HEADER.fullmatch(folded(header)))


def _text(path: Path, encoding: str | None) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot open the table {str(path)!r}: {error.strerror}. Check the path.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path.name} is a spreadsheet workbook. Save it as CSV.")
    try:
        allowed = [codecs.lookup(encoding).name] if encoding else _ENCODINGS
    except LookupError as error:
        raise InputError(f"encoding is {encoding!r}, which is not known. Give one such as 'shift_jis'.") from error
    readings = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise InputError(
            f"{path.name} is not text in {encoding or 'UTF-8, UTF-16, UTF-32 or Windows-1252'}. "
            "Save it as UTF-8 CSV, or pass its encoding, such as encoding='shift_jis'."
        )
    # The library ranks by how much like prose they look, which for a short table can put valid UTF-8 second.
    # Read as UTF-8, UTF-16 is half NULs.
    text = str(min(readings, key=lambda one: (str(one).count("\0") > len(data) / 4, one.encoding != "utf_8")))
    return text.replace("\ufeff", "").rstrip("\x1a\0")


def _delimiter(text: str, naming: Naming, least_columns: int) -> str:
    """Sniffed from what stands around a file name, since titles, ragged rows and decimal commas mislead the Sniffer."""

    def named(form: re.Pattern[str], line: str) -> list[re.Match[str]]:
        return [cell for cell in form.finditer(line) if naming(cell[0].strip('" ')) is not None]

    samples = [
        f"{line[: cell.start()][-1:]}file{line[cell.end() :][:1]}"
        for line in text.splitlines()
        for cell in named(_CELL, line) or (named(_WORD, line) if least_columns > 1 else ())
    ]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    usual = Counter(sample for sample in samples if set(sample) & set(_DELIMITERS)).most_common(1)
    return sniffer.sniff(usual[0][0], _DELIMITERS).delimiter if usual else ","


def _lines(text: str, delimiter: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        lines = [Line(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [line for line in lines if line.width]


def read_table(
    source: Any, naming: Naming, reading: TableOptions, *, least_columns: int, titles: Sequence[str] = ()
) -> InputTable:
    """Reads a table from a path or a data frame. `titles` are headers that the user has named."""
    naming = functools.cache(naming)
    if isinstance(source, pd.DataFrame):
        name, lines = "The data frame", _lines(source.to_csv(), ",")
    else:
        text = _text(source, reading.encoding)
        name, lines = source.name, _lines(text, _delimiter(text, naming, least_columns))
    named = (len(line.cells) >= least_columns and any(map(naming, line.cells)) for line in lines)
    first = next((index for index, is_named in enumerate(named) if is_named), None)
    if first is None:
        raise NoImageNamed(
            f"No row of {name} names one of the images. It needs a column of file names"
            f"{' and a column of classes' if least_columns > 1 else ' with their suffixes'}. "
            "If it is not in UTF-8, pass its encoding."
        )
    wanted = [*titles, *filter(None, [reading.file_column])]
    header = _header(lines[:first], lines[first], wanted)
    table = _with_columns(InputTable(name, source, header, lines[first:], 0, []), naming, reading)
    known = {line.number for line in table.body}
    start = header.number or table.body[0].number
    return replace(table, skipped=[line for line in lines if line.number > start and line.number not in known])


def _header(above: list[Line], first: Line, titles: Sequence[str]) -> Line:
    """Above the first row that we need may stand titles, the header, and rows of other images."""
    lines = [line for line in above if not any(map(has_picture_suffix, line.cells))]
    for wanted in (set(map(folded, titles)), set(CLASS_HEADERS)):
        for line in reversed(lines):
            if min(first.width, 2) <= len(line.cells) and wanted & set(map(folded, line.cells)):
                return line
    full = [line for line in lines if sum(map(bool, line.cells)) >= max(first.width - 1, min(first.width, 2))]
    headed = [line for line in reversed(lines) if line.width > 1 and any(map(_heads_files, line.cells))]
    return next(iter(headed or full[::-1]), Line(0, []))


def _with_columns(table: InputTable, naming: Naming, reading: TableOptions) -> InputTable:
    """Lines the header up with the rows, and finds the column of files."""
    images: dict[int, set[Hashable]] = defaultdict(set)
    with_suffix = set()
    for line in table.body:
        for column, cell in enumerate(line.cells):
            if (image := naming(cell)) is not None:
                images[column].add(image)
                with_suffix |= {column} if has_picture_suffix(cell) else set()
    # A class or a row number such as "3" can also be an image's name without its suffix.
    fitting = sorted(with_suffix or images)
    named = [line for line in table.body if any(naming(line.at(column)) is not None for column in fitting)]
    header = table.header
    is_short = header.cells and all(line.width == len(header.cells) + 1 for line in named)
    if is_short and any(_heads_files(header.at(column - 1)) for column in fitting if column):
        header = Line(header.number, ["", *header.cells])  # R writes no header over its row names
    table = InputTable(table.name, table.source, header, named[:1], 0, [])
    is_index = bool(header.cells) and folded(header.at(0)) in _INDEX_HEADERS
    if reading.file_column is not None:
        files = table.column(reading.file_column, "file_column")
    else:
        fitting = [c for c in fitting if folded(header.at(c)) not in CLASS_HEADERS] or fitting
        fitting = [c for c in fitting if c or not is_index] or fitting
        fitting = [c for c in fitting if _heads_files(header.at(c))] or fitting
        most = max(len(images[column]) for column in fitting)
        files, *rivals = (column for column in fitting if len(images[column]) == most)
        if any(naming(line.at(rival)) != naming(line.at(files)) for rival in rivals for line in named):
            raise InputError(
                f"Several columns of {table.name} could name the images: {table.shown([files, *rivals])}. "
                "Say which with file_column (--file-column)."
            )
    filled = {column for line in named for column, cell in enumerate(line.cells) if cell}
    others = sorted(filled - {files} - ({0} if is_index else set()))
    for line in named if header.cells and len(others) > 1 else ():
        if line.width > len(header.cells):
            raise InputError(
                f"{table.place(line)} has {line.width} fields ({', '.join(line.cells)[:200]}), but the header has "
                f"{len(header.cells)} ({', '.join(header.cells)[:200]}). Head every column, and put quotes around a "
                "value that holds the delimiter."
            )
    return InputTable(table.name, table.source, header, named, files, others)
