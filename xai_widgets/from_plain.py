"""Builds our dataclasses from parsed JSON, checking each value against its annotation; and the reverse."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal

from xai_widgets.checks import short
from xai_widgets.records import Frozen

_hints = functools.cache(typing.get_type_hints)


def from_plain(kind: Any, value: Any) -> Any:
    """The reverse of `dataclasses.asdict`, for any nesting of tuples and mappings. A misfit raises TypeError."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for part in parts:
            try:
                return from_plain(part, value)
            except TypeError:
                continue
    elif origin is Literal:
        if value in parts:
            return value
    elif origin is tuple:
        if isinstance(value, list) and (parts[-1] is ... or len(parts) == len(value)):
            return tuple(map(from_plain, parts[:1] * len(value) if parts[-1] is ... else parts, value))
    elif origin is Mapping:
        if isinstance(value, dict):
            return Frozen({key: from_plain(parts[1], item) for key, item in value.items()})
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        if isinstance(value, dict) and value.keys() <= _hints(kind).keys():
            return kind(**{key: from_plain(_hints(kind)[key], item) for key, item in value.items()})
    elif kind is float:
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    elif type(value) is kind:
        return value
    raise TypeError(f"{short(value)} is no {getattr(kind, '__name__', kind)}")


def plain(value: Any) -> Any:
    """A dataclass as JSON gives it back."""
    return json.loads(json.dumps(asdict(value)))
