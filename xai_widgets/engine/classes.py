"""Finds a class by its index or name."""

from __future__ import annotations

from xai_widgets.errors import InputError, suggest


def class_index(target: int | str, labels: tuple[str, ...] | None, classes: int) -> int:
    if isinstance(target, int):
        if target >= classes:
            raise InputError(
                f"target is {target}, but the model has {classes} classes. Give an index from 0 to {classes - 1}."
            )
        return target
    names = labels or tuple(f"class {index}" for index in range(classes))
    wanted = _folded(target)
    found = [index for index, name in enumerate(names) if name == target]
    found = found or [index for index, name in enumerate(names) if _folded(name) == wanted]
    # ImageNet's names are lists of synonyms in some libraries, and only the first of them in others.
    found = found or [index for index, name in enumerate(names) if wanted in map(_folded, name.split(","))]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"Classes {' and '.join(map(str, found))} are all called {target!r}. Give the index instead.")
    if labels is None:
        raise InputError(f"target is {target!r}, but the model's class names are not known. Pass labels, or an index.")
    raise InputError(f"There is no class called {target!r}. {suggest(target, labels)}")


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
