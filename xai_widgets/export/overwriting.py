"""Keeps an output from taking the place of an input, or of an author's own LaTeX."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from xai_widgets.errors import InputError

# How every release's report and paper's table begin and end. A text that one was pasted into has more around it.
_OUR_LATEX = re.compile(
    rb"\\makeatletter\s+\\ifx\\documentclass\\@twoclasseserror.*\\xaiend"
    rb"|% Needs \\usepackage\{booktabs\}\. With graphicx(?:(?!\\end\{table).)*\\end\{table\*?\}",
    re.DOTALL,
)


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


def refuse_to_overwrite(path: Path, inputs: Iterable[str]) -> None:
    """Also under another spelling, or through a link. Those of `inputs` that are no files are passed over."""
    for other in inputs if path.exists() else ():
        with contextlib.suppress(OSError, ValueError):
            if path.samefile(os.path.expanduser(other)):
                break
    else:
        return
    raise InputError(f"{path} is one of the inputs, and saving there would destroy it. Choose another name.")
