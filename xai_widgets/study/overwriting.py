"""Keeps an output from taking the place of an input."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from xai_widgets.errors import InputError


def refuse_to_overwrite(path: Path, inputs: Iterable[str]) -> None:
    """Also under another spelling, or through a link. Those of `inputs` that are no files are passed over."""
    for other in inputs if path.exists() else ():
        with contextlib.suppress(OSError, ValueError):
            if path.samefile(os.path.expanduser(other)):
                break
    else:
        return
    raise InputError(f"{path} is one of the inputs, and saving there would destroy it. Choose another name.")
