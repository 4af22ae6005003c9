"""Finds a class by its index or name."""

from __future__ import annotations

import functools
import unicodedata
from collections import defaultdict

from xai_widgets.errors import InputError, suggest


class ClassNames:
    """A model's classes, indexed once, so that a look-up does not grow with their number."""

    def __init__(self, labels: tuple[str, ...] | None, classes: int) -> None:
        self.labels, self.count = labels, classes

    def label(self, index: int) -> str:
        return self.labels[index] if self.labels else f"class {index}"

    @functools.cached_property
    def _places(self) -> dict[tuple[str, str], list[int]]:
        places = defaultdict(list)
        for index in range(self.count):
            name = self.label(index)
            places["exact", name].append(index)
            places["folded", _folded(name)].append(index)
            # ImageNet's names are lists of synonyms in some libraries, and only the first of them in others.
            for synonym in set(map(_folded, name.split(","))):
                places["synonym", synonym].append(index)
        return dict(places)

    def called(self, name: str) -> list[int]:
        """The classes that the name fits best."""
        keys = ("exact", name), ("folded", _folded(name)), ("synonym", _folded(name))
        return next((self._places[key] for key in keys if key in self._places), [])

    def index(self, target: int | str) -> int:
        if isinstance(target, int):
            if target >= self.count:
                raise InputError(
                    f"target is {target}, but the model has {self.count} classes. "
                    f"Give an index from 0 to {self.count - 1}."
                )
            return target
        found = self.called(target)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"Classes {' and '.join(map(str, found))} are all called {target!r}. Give the index instead."
            )
        if self.labels is None:
            raise InputError(
                f"target is {target!r}, but the model's class names are not known. Pass labels, or an index."
            )
        raise InputError(f"There is no class called {target!r}. {suggest(target, self.labels)}")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()
