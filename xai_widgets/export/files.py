"""Writes a file whole or not at all, and never over an input or an author's own LaTeX."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError

# How every release's report and paper's table begin and end. A text that one was pasted into has more around it.
_OUR_LATEX = re.compile(
    rb"\\makeatletter\s+\\ifx\\documentclass\\@twoclasseserror.*\\xaiend"
    rb"|% Needs \\usepackage\{booktabs\}\. With graphicx(?:(?!\\end\{table).)*\\end\{table\*?\}",
    re.DOTALL,
)
# The tags that open our PNG figures. The first release left matplotlib's, which a data set's pictures may have too.
OUR_TAG, MATPLOTLIB_TAG = b"tEXtSoftware\0xai-widgets", b"tEXtSoftware\0Matplotlib"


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


def refuse_foreign_latex(path: Path) -> None:
    """paper.tex is an easy slip for the name of a table."""
    if path.suffix.lower() != ".tex" or not path.is_file():
        return
    with contextlib.suppress(OSError):
        if not (content := path.read_bytes().strip()) or _OUR_LATEX.fullmatch(content):
            return
    raise InputError(
        f"{path} holds LaTeX that xai-widgets did not write, and saving there would destroy it. Choose another name."
    )


def _refuse_foreign_picture(path: Path, image_name: str) -> None:
    """A result that was reopened, or made from an array, does not know where its picture and its mask lie."""
    head = b""
    with contextlib.suppress(OSError), path.open("rb") as file:
        head = file.read(256)
    is_figure = OUR_TAG in head or (MATPLOTLIB_TAG in head and path.name != image_name)
    if head.startswith((b"\x89PNG", b"\xff\xd8")) and not is_figure:
        raise InputError(
            f"{path} is a picture that xai-widgets did not draw, and saving would destroy it. Choose another name."
        )


def refuse_to_overwrite(path: Path, inputs: Iterable[str], image_name: str = "") -> None:
    """Refuses a path that is one of the inputs, also under another spelling or through a link."""
    for other in inputs if path.exists() else ():
        with contextlib.suppress(OSError, ValueError):
            if path.samefile(os.path.expanduser(other)):
                break
    else:
        _refuse_foreign_picture(path, image_name)
        return
    raise InputError(f"{path} is one of the inputs, and saving there would destroy it. Choose another name.")
