"""Brings a value that a user gave to its plain form, or raises an InputError that names it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError


def short(value: object) -> str:
    """The value, as a message can quote it."""
    try:
        return repr(value)[:80]
    except ValueError:  # Python refuses to print a huge integer
        return "a huge number"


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


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"{name} is {short(value)}. Give one of {', '.join(map(repr, options))}.")
    return value.lower()
