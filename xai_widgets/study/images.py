"""Finds the images of a run, and names them."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from xai_widgets.errors import InputError
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.study.items import Collection, Item, absolute, relative_name
from xai_widgets.study.table import TABLE_SUFFIXES, Reading, has_picture_suffix, read_table

_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__")
# The tags that open our PNG figures. The first release left matplotlib's, which a data set's pictures may have too.
_OUR_TAG, _MATPLOTLIB_TAG = b"tEXtSoftware\0xai-widgets", b"tEXtSoftware\0Matplotlib"
_AT_300_DPI = b"pHYs" + 2 * (11811).to_bytes(4, "big")
_CELL_TYPES = {"integer": r"-?(0|[1-9]\d{0,14})", "number": r"-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]\d+)?"}


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FOLDERS


def files_in(folder: Path) -> Iterable[Path]:
    """Recursively and in order, without hidden and system files."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(filter(_is_visible, folders))  # links can form a loop
        if real not in seen:
            yield from (Path(parent, name) for name in sorted(filter(_is_visible, files)))
        seen.add(real)


def _is_our_figure(path: Path, root: Path) -> bool:
    if path.suffix.lower() != ".png":
        return False
    try:
        with path.open("rb") as file:
            head = file.read(256)
    except OSError:
        return False
    if _MATPLOTLIB_TAG in head and _AT_300_DPI in head:
        folders = itertools.takewhile(lambda folder: folder != root, path.parents)
        return any((folder / "manifest.json").is_file() and (folder / "rows").is_dir() for folder in folders)
    return _OUR_TAG in head


def _named_from(items: Sequence[Item], root: Path) -> Collection:
    return Collection([replace(i, name=relative_name(i.path, root)) if i.path else i for i in items], root)


def _from_text(text: str) -> Collection:
    path = absolute(text)
    if path.is_file():
        return _named_from([Item("", path)], path.parent)
    if path.is_dir():
        root, files = path, files_in(path)
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = (Path(match) for match in sorted(glob.glob(str(path), recursive=True)))
        files = (m for m in matches if m.is_file() and all(map(_is_visible, m.relative_to(root).parts)))
    pictures = [file for file in files if has_picture_suffix(file.name) and not _is_our_figure(file, root)]
    if not pictures:
        raise InputError(
            f"No pictures were found at {text!r}. Give a folder, a glob or a table with PNG, JPEG or similar files."
        )
    return Collection([Item(relative_name(file, root), file) for file in pictures], root, scanned=True)


def _from_table(source: Any, reading: Reading) -> Collection:
    """Paths are relative to the table's file, or for a data frame to the current folder."""
    folder = Path.cwd() if isinstance(source, pd.DataFrame) else source.parent
    table = read_table(source, lambda cell: cell if has_picture_suffix(cell) else None, reading, least_columns=1)
    for line in table.skipped:
        if line.at(table.files) and sum(map(bool, line.cells)) >= min(2, table.body[0].width):
            raise InputError(
                f"{table.place(line)}: {line.at(table.files)!r} is not a picture's file name. Write it with its suffix."
            )
    types = {}
    for column in table.others:
        cells = {line.at(column) for line in table.body} - {""}
        fitting = (kind for kind, form in _CELL_TYPES.items() if all(re.fullmatch(form, cell) for cell in cells))
        types[column] = next(fitting, "text")  # "007" is text, so that it stays as it is
    titles = {column: table.title(column) for column in table.others}
    uses = Counter(titles.values())
    titles = {column: title if uses[title] == 1 else f"{title} {column + 1}" for column, title in titles.items()}
    items: dict[Path, Item] = {}
    for line in table.body:
        if not (cell := line.at(table.files)):
            raise InputError(f"{table.place(line)} names no image. Fill it in, or remove the line.")
        path = absolute(folder / os.path.expanduser(cell.replace("\\", "/")))
        item = Item("", path, details={title: line.at(column) or None for column, title in titles.items()})
        if items.setdefault(path, item).details != item.details:
            raise InputError(f"{table.place(line)} lists {cell} again, with other values. Keep one line an image.")
    if not any(path.exists() for path in items):
        raise InputError(
            f"None of the files in {table.name} is there, such as {next(iter(items))}. Write their paths relative to "
            f"{folder}."
        )
    root = folder if all(path.is_relative_to(folder) for path in items) else _common_folder(list(items))
    named = _named_from(list(items.values()), root)
    return replace(named, table=table, detail_types={titles[column]: kind for column, kind in types.items()})


def _common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _from_list(images: list[Any]) -> Collection:
    items = []
    copies: Counter[str] = Counter()
    for image in images:
        if isinstance(image, str | os.PathLike):
            items.append(Item("", absolute(image)))
            continue
        fetch = functools.partial(lambda held: held, image)
        name = f"image-{Item('', None, fetch).load().digest[:12] or 'unreadable'}"  # not its place, which may change
        copies[name] += 1
        items.append(Item(name if copies[name] == 1 else f"{name}-{copies[name]}", None, fetch))
    paths = [item.path for item in items if item.path]
    return _named_from(items, _common_folder(paths)) if paths else Collection(items)


def _from_dataset(dataset: Any) -> Collection:
    def part(index: int, keys: tuple[str, ...], place: int) -> Any:
        sample = dataset[index]
        if isinstance(sample, Mapping):
            return next((sample[key] for key in keys if key in sample), None)
        sample = sample if isinstance(sample, tuple | list) else (sample,)
        return sample[place] if place < len(sample) else None

    samples = getattr(dataset, "samples", None)  # ImageFolder's
    has_files = isinstance(samples, list) and all(isinstance(s, tuple) and isinstance(s[0], str) for s in samples[:1])
    items = [
        Item(
            str(index),
            absolute(samples[index][0]) if has_files and samples else None,
            functools.partial(part, index, ("image", "img", "pixel_values"), 0),
            functools.partial(part, index, ("label", "labels", "target"), 1),
        )
        for index in range(len(dataset))
    ]
    digests = set()
    for seed in range(8 if items else 0):
        with borrowed_random_state(seed) as was_drawn_from:
            digests.add(items[0].load().digest)
            if seed and not was_drawn_from():
                break
    if len(digests) > 1:
        raise InputError(
            "The Dataset gives another image each time it is read. Use the evaluation transform, without augmentation."
        )
    paths = [item.path for item in items if item.path]
    if not paths:
        return Collection(items)
    return _named_from(items, absolute(getattr(dataset, "root", None) or _common_folder(paths)))


def _from_mapping(images: Mapping[Any, Any]) -> Collection:
    def item(name: Any) -> Item:
        if isinstance(images, dict) and isinstance(images[name], str | os.PathLike):  # another mapping may be lazy
            return Item(str(name), absolute(images[name]))
        return Item(str(name), None, functools.partial(images.__getitem__, name))

    return Collection(list(map(item, images)))


def find_images(images: Any, reading: Reading | None = None) -> Collection:
    """From a folder, a glob, a table, a list, a mapping or a Dataset."""
    if isinstance(images, pd.DataFrame):
        found = _from_table(images, reading or Reading())
    elif isinstance(images, str | os.PathLike):
        path = absolute(images)
        is_table = path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()
        found = _from_table(path, reading or Reading()) if is_table else _from_text(os.fspath(images))
    elif isinstance(images, Mapping):
        found = _from_mapping(images)
    elif not isinstance(images, list | tuple) and hasattr(images, "__getitem__") and hasattr(images, "__len__"):
        found = _from_dataset(images)
    elif isinstance(images, Iterable) and not isinstance(
        images, torch.utils.data.DataLoader | torch.utils.data.IterableDataset
    ):
        found = _from_list(list(images))
    else:
        raise InputError(
            f"images is of type {type(images).__name__}. Give a folder, a glob, a table, a list, a mapping from "
            "names to images, or a Dataset with a length (for a DataLoader, its .dataset)."
        )
    if not found.items:
        raise InputError("images is empty. Give at least one image.")
    return replace(found, items=list({item.name: item for item in found.items}.values()))
