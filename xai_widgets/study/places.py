"""A study stores paths relative to its folder, so that it can move with its images and names no home folder."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from xai_widgets.images.read import printable

Convert = Callable[[str], str]


class Places:
    """Converts between the stored form of a path and the absolute one that the rest of the package uses.

    Make one for each reading or writing, as it remembers where links lead.
    """

    def __init__(self, folder: Path) -> None:
        self._as_named, self._real = os.path.abspath(folder), os.path.realpath(folder)
        self._start = functools.cache(self._start_for)

    def _start_for(self, climbs: int) -> str:
        """The folder as the user spells it, unless ".." would then pass a link, and so lead elsewhere."""
        named, real = (os.path.normpath(os.path.join(f, *[".."] * climbs)) for f in (self._as_named, self._real))
        return printable(self._as_named if os.path.realpath(named) == real else self._real)

    def absolute(self, stored: str) -> str:
        """Versions 1 and 2 stored absolute paths, which stay as they are."""
        if os.path.isabs(stored):
            return stored
        climbs = len(list(itertools.takewhile("..".__eq__, stored.split("/"))))
        return os.path.normpath(os.path.join(self._start(climbs), stored))

    def stored(self, path: str) -> str:
        """What shares only the root with the study, such as /datasets, does not move with it, and stays absolute."""
        for start in map(printable, (self._as_named, self._real)) if os.path.isabs(path) else ():
            if PurePath(path).parts[:2] == PurePath(start).parts[:2]:
                relative = os.path.relpath(path, start).replace(os.sep, "/")
                if self.absolute(relative) == path:
                    return relative
        return path


def converted_rows(table: pa.Table, convert: Convert) -> pa.Table:
    convert = functools.cache(convert)
    for name in {"path", "mask_path"}.intersection(table.column_names):
        paths = pa.array([path and convert(path) for path in table[name].to_pylist()], pa.string())
        table = table.set_column(table.column_names.index(name), name, paths)
    return table


def converted_manifest(manifest: Mapping[str, Any], convert: Convert) -> dict[str, Any]:
    root = manifest["image_root"]
    return {**manifest, "image_root": root and convert(root), "inputs": list(map(convert, manifest["inputs"]))}
