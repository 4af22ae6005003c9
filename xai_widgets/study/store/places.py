"""A study stores paths relative to its folder, so that it can move with its images."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from xai_widgets.export.files import write_atomically
from xai_widgets.from_plain import from_plain
from xai_widgets.images.read import printable

Convert = Callable[[str], str]
_HOMES = ".locks/homes"  # beside the other files that matter only on this machine


class Places:
    """Converts between the stored form of a path and the absolute one that the rest of the package uses.

    Make one for each reading or writing, as it remembers where links lead.
    """

    def __init__(self, folder: Path) -> None:
        self._as_named, self._real = os.path.abspath(folder), os.path.realpath(folder)
        self._former = [home for home in _homes(folder) if home != self._as_named]
        self._start = functools.cache(self._start_for)

    def _start_for(self, climbs: int, name: str) -> str:
        """Where a path that goes up, and then into `name`, is counted from: here, unless the study has moved alone."""
        homes = [_spelt(home, climbs) for home in (self._as_named, *self._former)]
        return printable(next((home for home in homes if os.path.exists(Path(_above(home, climbs), name))), homes[0]))

    def absolute(self, stored: str) -> str:
        """Versions 1 and 2 stored absolute paths, which stay as they are."""
        if os.path.isabs(stored):
            return stored
        parts = [*stored.split("/"), ""]
        climbs = len(list(itertools.takewhile("..".__eq__, parts)))
        return os.path.normpath(os.path.join(self._start(climbs, parts[climbs] if self._former else ""), stored))

    def stored(self, path: str) -> str:
        """What shares only the root with the study, such as /datasets, does not move with it, and stays absolute."""
        for start in map(printable, (self._as_named, self._real)) if os.path.isabs(path) else ():
            if PurePath(path).parts[:2] == PurePath(start).parts[:2]:
                relative = os.path.relpath(path, start).replace(os.sep, "/")
                if self.absolute(relative) == path:
                    return relative
        return path

    def from_here(self, table: pa.Table) -> pa.Table:
        """Stored rows, with the paths that still start from a former place of the study counted from this one."""
        return converted_rows(table, lambda path: self.stored(self.absolute(path))) if self._former else table


def _above(folder: str, climbs: int) -> str:
    return os.path.normpath(os.path.join(folder, *[".."] * climbs))


def _spelt(folder: str, climbs: int) -> str:
    """The folder as the user spells it, unless ".." would then pass a link, and so lead elsewhere."""
    real = os.path.realpath(folder)
    return folder if os.path.realpath(_above(folder, climbs)) == _above(real, climbs) else real


def _homes(folder: Path) -> list[str]:
    """Where the study has been run, the latest first."""
    try:
        return list(from_plain(tuple[str, ...], json.loads((folder / _HOMES).read_bytes())))
    except (OSError, ValueError, TypeError):
        return []


def remember_home(folder: Path) -> None:
    """So that the study still finds its images when it is moved or copied without them."""
    homes = list(dict.fromkeys([os.path.abspath(folder), *_homes(folder)]))
    with contextlib.suppress(OSError):  # a full disk is reported when the rows are written
        write_atomically(folder / _HOMES, json.dumps(homes).encode())


def converted_rows(table: pa.Table, convert: Convert) -> pa.Table:
    convert = functools.cache(convert)
    for name in {"path", "mask_path"}.intersection(table.column_names):
        paths = pa.array([path and convert(path) for path in table[name].to_pylist()], pa.string())
        table = table.set_column(table.column_names.index(name), name, paths)
    return table


def converted_manifest(manifest: Mapping[str, Any], convert: Convert) -> dict[str, Any]:
    root = manifest["image_root"]
    return {**manifest, "image_root": root and convert(root), "inputs": list(map(convert, manifest["inputs"]))}
