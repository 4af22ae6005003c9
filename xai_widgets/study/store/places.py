"""A study stores paths relative to its folder, so that it can move with its images."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from xai_widgets.export.files import write_atomically
from xai_widgets.from_plain import from_plain
from xai_widgets.images.read import printable

Convert = Callable[[str], str]
_HOMES = ".locks/homes"  # beside the other files that matter only on this machine
_HERE = "{study}/"  # starts a path within a text, where a plain relative one would be the user's own
_ABSOLUTE = re.compile(r"(?:^|(?<=[@:]))(?:[A-Za-z]:)?[/\\][^@:]*[^@:/\\]")  # a whole cell, or a part of a SPEC
_FROM_HERE = re.compile(re.escape(_HERE) + "([^@:]*)")
_PATHS = ("path", "mask_path")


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

    def stored_text(self, text: str) -> str:
        """A SPEC, or a cell of the user's table, with its absolute paths counted from the study."""
        return _ABSOLUTE.sub(lambda path: path[0] if (own := self.stored(path[0])) == path[0] else _HERE + own, text)

    def absolute_text(self, stored: str) -> str:
        return _FROM_HERE.sub(lambda path: self.absolute(path[1]), stored)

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
    """Records where the study lies, so that it still finds its images when it is moved or copied without them."""
    homes = list(dict.fromkeys([os.path.abspath(folder), *_homes(folder)]))
    with contextlib.suppress(OSError):  # a full disk is reported when the rows are written
        write_atomically(folder / _HOMES, json.dumps(homes).encode())


def converted_rows(table: pa.Table, convert: Convert) -> pa.Table:
    return _converted(table, set(_PATHS).intersection(table.column_names), convert)


def converted_texts(table: pa.Table, convert: Convert) -> pa.Table:
    """An image's name stays as it is: were it to change with the study's place, the image would be scored twice."""
    texts = (field.name for field in table.schema if field.type == pa.string() and field.name not in (*_PATHS, "image"))
    names = [name for name in texts if pc.any(pc.match_substring_regex(table[name], r"(^|[@:}])[/\\]")).as_py()]
    return _converted(table, names, convert)


def _converted(table: pa.Table, names: Iterable[str], convert: Convert) -> pa.Table:
    convert = functools.cache(convert)
    for name in names:
        paths = pa.array([path and convert(path) for path in table[name].to_pylist()], pa.string())
        table = table.set_column(table.column_names.index(name), name, paths)
    return table


def converted_manifest(manifest: Mapping[str, Any], convert: Convert, convert_text: Convert) -> dict[str, Any]:
    root = manifest["image_root"]
    models = {
        convert_text(name): model | {"spec": model["spec"] and convert_text(model["spec"])}
        for name, model in manifest["models"].items()
    }
    return {
        **manifest,
        "image_root": root and convert(root),
        "inputs": list(map(convert, manifest["inputs"])),
        "models": models,
    }
