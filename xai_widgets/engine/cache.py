"""Bounded memory of finished work."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

import numpy as np

from xai_widgets.numerics import Array


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class Cache:
    """Forgets the least recently used entries. Whoever still holds one can go on using it."""

    def __init__(self, max_entries: int = 512, max_bytes: int = 256 * 2**20) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def entry(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._entries:
            total = self.nbytes
            while self._entries and (len(self._entries) >= self._max_entries or total > self._max_bytes):
                total -= self._entries.popitem(last=False)[1].nbytes
            self._entries[key] = make()
        self._entries.move_to_end(key)
        return self._entries[key]

    def discard(self, unwanted: Callable[[Any], bool]) -> None:
        self._entries = OrderedDict((key, entry) for key, entry in self._entries.items() if not unwanted(entry))

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)


class Series:
    """Scalars for draws 0, 1, 2, …, which only ever grow at the end."""

    failure: str | None = None  # why there are no more

    def __init__(self) -> None:
        self._rows: Array = np.empty(0)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def extend(self, first: int, rows: Array) -> None:
        """Adds the draws from `first` on, less those that are already here."""
        rows = rows[self._length - first :]
        end = self._length + len(rows)
        if end > len(self._rows):
            grown = np.empty((max(end, 2 * self._length), *rows.shape[1:]))
            if self._length:
                grown[: self._length] = self._rows[: self._length]
            self._rows = grown
        self._rows[self._length : end] = rows
        self._length = end

    def head(self, count: int) -> Array:
        return self._rows[: min(count, self._length)]
