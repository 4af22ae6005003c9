"""Brings a value that a user gave to its plain form, or raises an InputError that names it."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError


def short(value: object) -> str:
    """The value, as a message can quote it."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print a huge integer
        return "a huge number"
    return text if len(text) <= 80 else f"{text[:79]}…"


def check_filled_in(name: str, value: object) -> None:
    """A copied Python call has `...` for what it cannot name."""
    if any(item is ... for item in (value if isinstance(value, list | tuple) else [value])):
        raise InputError(
            f"{name} {'is' if value is ... else 'holds'} `...`, which is a placeholder to fill in. In a copied call, "
            "the comment beside it says what belongs there."
        )


def _plain(value: Any) -> Any:
    is_scalar_array = isinstance(value, torch.Tensor | np.ndarray) and math.prod(value.shape) == 1
    return value.item() if is_scalar_array else value


def real_number(name: str, value: Any, high: float) -> float:
    number: Any = _plain(value)
    if isinstance(number, bool) or not isinstance(number, int | float | np.number) or not 0 <= number <= high:
        raise InputError(f"{name} is {short(value)}. Give a finite number from 0 to {high:g}.")
    return float(number)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    number = _plain(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or not low <= int(number) <= high:
        raise InputError(f"{name} is {short(value)}. Give a whole number from {low} to {high:,}.")
    return int(number)


def usable_path(given: str | os.PathLike[str]) -> Path:
    """The path with ~ expanded. It need not exist, but the system must take its name."""
    quoted = repr(os.fspath(given)[:200])
    try:
        path = Path(given).expanduser()
    except RuntimeError as error:
        raise InputError(
            f"The path {quoted} starts with ~ and the name of no user. Write ~/ for your home folder, or ./~ for a "
            "name that starts with ~."
        ) from error
    try:
        # The system stops at the first part that is missing, so each name is also tried alone.
        for part in (str(path), *path.parts):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                os.stat(part)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The system rejects the path {quoted}: {reason}. Give another.") from error
    return path


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"{name} is {short(value)}. Give one of {', '.join(map(repr, options))}.")
    return value.lower()
