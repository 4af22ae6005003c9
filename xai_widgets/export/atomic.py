"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection
from pathlib import Path

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError
from xai_widgets.export.overwriting import refuse_foreign_latex


def write_atomically(path: Path, content: bytes) -> None:
    path = Path(os.path.realpath(path))  # write through a link, and leave it a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")  # hidden, so that readers of the folder skip it
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def checked_destination(path: str | os.PathLike[str], suffixes: Collection[str]) -> Path:
    path = usable_path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot save {path.name!r}: the suffix chooses the format. Use one of {' '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"Cannot save to {str(path)!r}, which is a folder. Give a file name.")
    refuse_foreign_latex(path)
    return path


def save_file(path: Path, content: bytes) -> Path:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(
            f"Cannot write {str(path)!r}: {error.strerror}. Choose another place, or free some space."
        ) from error
    return path
