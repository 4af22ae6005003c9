"""Keeps the user's folders out of what is shown, saved and passed on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

# Not the slash of a URL, a fraction, a closing tag or a relative path.
_ROOT = r"file:///?|(?<![\w./\\<>)\]}~%*-])(?:/|\\{2,4}(?=\w)|[A-Za-z]:(?:\\{1,2}|/(?!/)))"
# A folder's name may have spaces and apostrophes. After a file's suffix, a colon or another root, the path is over.
_END = r"\.[A-Za-z]\w*[,.;)]*\s|\.py:|:\s|[\s@=](?:[A-Za-z]:)?[/\\]"
_FOLDER = rf"""(?!\s)(?:(?!{_END})[^/\\\n"'<>|]|(?<=\w)'(?=\w))+(?:/+|\\{{1,2}})"""
_FOLDERS = re.compile(rf"(?:{_ROOT})(?:{_FOLDER})+")


def without_folders(text: str) -> str:
    """A message or a SPEC with each absolute path cut to its last name. The paths may be another machine's."""

    def rest(found: re.Match[str]) -> str:
        has_more = re.match(r"[^\s'\")]", text[found.end() :])
        return "" if has_more else PureWindowsPath(found[0]).name

    return _FOLDERS.sub(rest, text)


def file_name(cell: str) -> str:
    """The last part of a cell that is an absolute path. A label such as "/m/01g317" is none: it has no suffix."""
    path = PureWindowsPath(cell)  # which takes both separators
    return path.name if path.root and (path.suffix or os.path.exists(cell)) else cell


def without_suffix(name: str) -> str:
    """The name or path without its suffix, of which .nii.gz is one."""
    return name[:-7] if name.lower().endswith(".nii.gz") else os.path.splitext(name)[0]


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its folders. Those that would then be alike are numbered."""
    found = {name: name for name in names}
    for name in found:
        if (short := without_folders(name)) != name:
            numbered = (f"{short} ({number})" for number in range(2, len(found) + 2))
            found[name] = next(one for one in (short, *numbered) if one not in found.values())
    return found


def from_here(path: str | os.PathLike[str]) -> str:
    """Relative to the current folder, unless it is on another drive."""
    try:
        return os.path.relpath(path)
    except ValueError:
        return os.fspath(path)
