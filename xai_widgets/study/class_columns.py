"""Which column of a table holds the classes. Where two fit and disagree, the user is asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from xai_widgets.engine.classes import ClassNames
from xai_widgets.errors import InputError
from xai_widgets.study.table import CLASS_HEADERS, Line, Table, folded

Written = dict[str, list[tuple[object, str]]]  # for each image: its class as written, and where; once for each mention
_SET, _UNSET = ("1", "1.0", "1,0", "true"), ("0", "0.0", "0,0", "false", "")


class ClassColumns:
    def __init__(self, table: Table, chosen: str | None, keyword: str) -> None:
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
