"""Finds the images of a run, and names them."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from xai_widgets.errors import InputError
from xai_widgets.study.inputs.datasets import from_dataset
from xai_widgets.study.inputs.folders import from_folder
from xai_widgets.study.inputs.image_table import from_table
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, common_folder, named_from
from xai_widgets.study.inputs.table import TABLE_SUFFIXES, TableOptions


def _from_list(images: list[Any]) -> ImageSet:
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
    return named_from(items, common_folder(paths)) if paths else ImageSet(items)


def _from_mapping(images: Mapping[Any, Any]) -> ImageSet:
    def item(name: Any) -> Item:
        if isinstance(images, dict) and isinstance(images[name], str | os.PathLike):  # another mapping may be lazy
            return Item(str(name), absolute(images[name]))
        return Item(str(name), None, functools.partial(images.__getitem__, name))

    items = list(map(item, images))
    paths = [one.path for one in items if one.path and os.path.isabs(one.name) and absolute(one.name) == one.path]
    # Files that are named by their whole paths go as a list of them does, so that the rows hold no folders.
    return named_from(items, common_folder(paths)) if paths and len(paths) == len(items) else ImageSet(items)


def find_images(
    images: Any, reading: TableOptions | None = None, takes_volumes: Callable[[], bool] = lambda: False
) -> ImageSet:
    """Lists the images of a folder, a glob, a table, a list, a mapping or a Dataset.

    `takes_volumes` is asked only about a folder with DICOM files, which are either pictures or the slices of a series.
    """
    if isinstance(images, pd.DataFrame):
        found = from_table(images, reading or TableOptions())
    elif isinstance(images, str | os.PathLike):
        path = absolute(images)
        is_table = path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()
        found = (
            from_table(path, reading or TableOptions()) if is_table else from_folder(os.fspath(images), takes_volumes)
        )
    elif isinstance(images, pd.Series):  # no Dataset: series[0] is not its first
        found = _from_mapping(dict(images.items())) if images.index.is_unique else _from_list(list(images))
    elif isinstance(images, Mapping):
        found = _from_mapping(images)
    elif not isinstance(images, list | tuple) and hasattr(images, "__getitem__") and hasattr(images, "__len__"):
        found = from_dataset(images)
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
