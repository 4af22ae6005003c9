"""Gives a run's files the names that the study knows them by."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xai_widgets.study.inputs.items import ImageSet, Item, relative_name


def named_as_before(
    images: ImageSet, root: Path | None, known: Mapping[str, tuple[str, str | None]], *, overwrite: bool
) -> tuple[ImageSet, Path | None]:
    """The images, and the study's image root from now on. `known` has the digest and the path of each stored name."""
    if images.root is None or not known:
        return images, root or images.root
    by_place = {place: name for name, (_, place) in known.items() if place}
    is_nested = root is not None and (root.is_relative_to(images.root) or images.root.is_relative_to(root))
    base = root if root and is_nested else images.root
    if root is not None and not is_nested:
        namesakes = [item for item in images.items if item.path and item.name in known and item.place not in by_place]
        if any(item.path and by_place.get(item.place or "") == relative_name(item.path, root) for item in images.items):
            base = root
        elif namesakes and (overwrite or any(item.digest() == known[item.name][0] for item in namesakes)):
            root = images.root  # the folder has moved
        elif namesakes:  # a second folder, whose names are told apart as ../other/0.png
            base = root
    taken = {by_place[item.place] for item in images.items if item.place in by_place}

    def name_of(item: Item) -> str:
        if item.path is None or item.place is None:
            return item.name
        usual = relative_name(item.path, base)
        if item.place in by_place:
            return usual if usual in known and known[usual][1] == item.place else by_place[item.place]
        return item.place if usual in taken else usual

    items = [item.renamed(name_of(item)) for item in images.items]
    return replace(images, items=items, root=base if is_nested else images.root), root or images.root
