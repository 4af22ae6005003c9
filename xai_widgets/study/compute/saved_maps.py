"""Saved maps in a study. Each row remembers its map, since a file can change while the method's code does not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xai_widgets.errors import Unavailable
from xai_widgets.methods.own.method import Method
from xai_widgets.methods.own.saved_maps import SavedMaps
from xai_widgets.study.inputs.items import content_digest
from xai_widgets.study.store.layout import Row


def sources_in(methods: Iterable[Any]) -> dict[str, SavedMaps]:
    return {one.name: one.fn for one in methods if isinstance(one, Method) and isinstance(one.fn, SavedMaps)}


def map_digest(source: SavedMaps, model: str, image: str) -> str | None:
    """A hash of the image's saved map; None if the map is not there."""
    try:
        return content_digest(source(image, model).values.float().squeeze())
    except Unavailable:
        return None


def with_map_digests(rows: list[Row], methods: Iterable[Any]) -> list[Row]:
    sources = sources_in(methods)
    for row in rows:
        if row["method"] in sources and not row["error"]:
            row["map_digest"] = map_digest(sources[row["method"]], row["model"], row["image"])
    return rows


def with_row_maps(methods: Iterable[Any], model: str, image: str) -> list[Any]:
    """The methods for an explorer: saved maps are narrowed to the row's, and left out if it has none."""
    methods = list(methods)
    sources = sources_in(methods)

    def narrowed(one: Any) -> list[Any]:
        if not isinstance(one, Method) or one.name not in sources:
            return [one]
        try:
            method = Method.from_maps(sources[one.name](image, model).values, one.name, one.kind)
        except Unavailable:
            return []
        sources_in([method])[one.name].files = sources[one.name].files
        return [method]

    return [kept for one in methods for kept in narrowed(one)] or methods
