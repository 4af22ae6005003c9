"""A row's notes: their text in `notes`, one a line, and what each is about in `note_tags`."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from xai_widgets.errors import Note
from xai_widgets.export.stored_notes import note_from, tags_by_words, tags_of
from xai_widgets.study.layout import Row


@functools.lru_cache(maxsize=1024)
def notes_in(text: str | None, tags: str | None) -> tuple[Note, ...]:
    return tuple(map(note_from, text.split("\n"), json.loads(tags))) if text and tags else ()


def notes_of(row: Row) -> tuple[Note, ...]:
    return notes_in(row.get("notes"), row.get("note_tags"))


def note_cells(notes: Iterable[Note]) -> Row:
    notes = list(notes)
    return {
        "notes": "\n".join(note.replace("\n", " ") for note in notes),
        "note_tags": json.dumps(list(map(tags_of, notes)), ensure_ascii=False),
    }


def with_note_tags(table: pa.Table, manifest: Mapping[str, Any]) -> pa.Table:
    """The rows of versions 1 and 2 get theirs from the notes' words."""
    if "note_tags" in table.column_names:
        return table
    methods = {name: method["title"] for name, method in manifest["methods"].items()}
    metrics = {name: metric["info"]["title"] for name, metric in manifest["metrics"].items()}

    @functools.cache
    def tags(text: str | None) -> str | None:
        found = [tags_by_words(line, methods, metrics) for line in text.split("\n")] if text else []
        return None if text is None else json.dumps(found, ensure_ascii=False)

    return table.append_column("note_tags", pa.array(list(map(tags, table["notes"].to_pylist())), pa.string()))
