"""Finds the image that someone means by a path, or by a place in a list."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import pandas as pd

from xai_widgets.errors import InputError
from xai_widgets.paths import without_suffix
from xai_widgets.study.inputs.items import ImageSet, Item
from xai_widgets.study.inputs.splits import Namesakes, refuse_names_of_another_split

V = TypeVar("V")
Parts = tuple[str, ...]


def parts_of(path: str) -> Parts:
    text = unicodedata.normalize("NFKC", path).casefold()  # a screenshot's narrow space is typed as a plain one
    return tuple(part for part in re.split(r"[\\/]", text) if part not in ("", "."))


def _without_suffix(parts: Parts) -> Parts:
    return (*parts[:-1], without_suffix(parts[-1])) if parts else parts


class Names:
    """Takes paths as people write them: longer or shorter, with backslashes, in any case, or with no suffix."""

    def __init__(self, images: ImageSet) -> None:
        self._images = images
        self._items = items = images.items
        self._by_name = {item.name: item for item in items}
        self._exact = {item.own_name: item for item in items}
        self._whole: dict[Parts, set[Item]] = defaultdict(set)
        self._endings: dict[Parts, set[Item]] = defaultdict(set)
        for item in items:
            parts = parts_of(item.own_name)
            for spelling in (parts, _without_suffix(parts)):
                self._whole[spelling].add(item)
                for start in range(1, len(parts)):
                    self._endings[spelling[start:]].add(item)

    def __call__(self, written: str) -> Item | None:
        if written in self._exact:
            return self._exact[written]
        parts = parts_of(written)
        longer = (self._whole[parts[start:]] for start in range(1, len(parts)) if parts[start:] in self._whole)
        found = self._whole.get(parts) or self._endings.get(parts) or next(longer, set())
        return next(iter(found)) if len(found) == 1 else None

    def listed(self, entries: Iterable[tuple[str, V]], keyword: str, table: Path | None = None) -> dict[str, list[V]]:
        """As `matched`, for the paths of the images themselves, which must not be another split's."""
        found = self.matched(((written, (written, value)) for written, value in entries), keyword)
        paths = ((written, self._by_name[name]) for name, own in found.items() for written, _ in own)
        refuse_names_of_another_split(keyword, paths, table)
        namesake = Namesakes()
        kept = {
            name: [value for written, value in own if not namesake(PureWindowsPath(written), self._by_name[name])]
            for name, own in found.items()
        }
        return {name: values for name, values in kept.items() if values}

    def matched(self, entries: Iterable[tuple[str, V]], keyword: str) -> dict[str, list[V]]:
        """By image name, the values of the paths that fit it best: `val/0.png` before `train/0.png`, in `val`."""
        found = [(item, _agreement(written, item), value) for written, value in entries if (item := self(written))]
        if found and self._images.is_renumbered:
            raise InputError(
                f"{keyword} goes by names, but the images are a part of a Dataset that names no files, and so have "
                f"only their places in that part. Pass {keyword} as a list in its order."
            )
        knows_the_folder = any(agreement > 0 for _, agreement, _ in found)
        best: dict[str, tuple[int, list[V]]] = {}
        for item, agreement, value in found:
            if agreement < 0 and knows_the_folder:
                continue
            rank = max(agreement, 0)
            if item.name not in best or rank > best[item.name][0]:
                best[item.name] = rank, []
            if rank == best[item.name][0]:
                best[item.name][1].append(value)
        return {name: values for name, (_, values) in best.items()}

    def assigned(self, given: Any, keyword: str) -> dict[str, list[tuple[Any, str]]] | None:
        """What a mapping, a Series or a list holds for each image, and where. None if `given` is none of these."""
        if isinstance(given, Mapping):
            numbers = {str(key): key for key in given if isinstance(key, Integral)}
            are_names = self._exact.keys() <= numbers.keys()  # as where two columns of one frame are given
            keys = (numbers[item.own_name] if are_names else place for place, item in enumerate(self._items))
            placed = {
                item.name: [(given[key], f"{keyword}[{key}]")]
                for key, item in zip(keys, self._items, strict=True)
                if str(key) in numbers
            }
            if placed and not are_names:
                self._refuse_open_order(keyword)
            return placed | self._by_key(((k, v) for k, v in given.items() if not isinstance(k, Integral)), keyword)
        in_order = None
        if hasattr(given, "__len__") and len(given) == len(self._items):
            in_order = {item.name: [(value, keyword)] for item, value in zip(self._items, given, strict=True)}
        is_by_place = not isinstance(given, pd.Series) or (
            self._images.is_renumbered and pd.api.types.is_numeric_dtype(given.index)
        )
        if is_by_place or not (named := self._by_key(given.items(), keyword)):
            if in_order and len({value if isinstance(value, Hashable) else id(value) for value in given}) > 1:
                self._refuse_open_order(keyword)
            return in_order
        if in_order is None or not pd.api.types.is_numeric_dtype(given.index):
            return named
        if len(named) == len(in_order) and any(str(named[n][0][0]) != str(in_order[n][0][0]) for n in named):
            raise InputError(
                f"The numbers in the index of {keyword} could be the images' names, but they are not in the images' "
                "order. Pass series.rename(str) to go by name, or series.tolist() to go by position."
            )
        return in_order

    def _by_key(self, entries: Iterable[tuple[Any, Any]], keyword: str) -> dict[str, list[tuple[Any, str]]]:
        return self.listed(((str(key), (value, f"{keyword}[{key!r}]")) for key, value in entries), keyword)

    def _refuse_open_order(self, keyword: str) -> None:
        names = [item.own_name for item in self._items] if self._images.scanned else []
        for first, second in itertools.pairwise(names):
            if _as_people_sort(first) > _as_people_sort(second) and first < second:
                raise InputError(
                    f"{keyword} goes by position, but the order of the files is open: as text, {first} comes before "
                    f"{second}. Pass {keyword} as a mapping by file name, or images as a list in its order."
                )


def _as_people_sort(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(30), name)


def _agreement(written: str, item: Item) -> int:
    """How many of the folders written before the image's name are really above it; −1 if the nearest is not."""
    length = len(parts_of(item.own_name))
    before = parts_of(written)[:-length]
    if not before or item.path is None:
        return 0
    above = parts_of(str(item.path))[:-length]
    return len(list(itertools.takewhile(bool, map(str.__eq__, before[::-1], above[::-1])))) or -1
