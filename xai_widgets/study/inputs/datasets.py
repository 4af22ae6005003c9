"""Takes a run's images from a Dataset, with the files and the class names that it knows."""

from __future__ import annotations

import bisect
import functools
import os
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from xai_widgets.errors import InputError
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.settings import checked
from xai_widgets.study.inputs.items import ImageSet, Item, absolute, common_folder, named_from, relative_name
from xai_widgets.study.inputs.splits import shared_subfolders

_CLASS_KEYS = ("label", "labels", "target")


@dataclass(frozen=True, eq=False)
class DataClasses:
    """The names of the data's own classes, in the order of its indices."""

    names: tuple[str, ...]
    are_folders: bool  # their order is then only the alphabet's
    inner: tuple[str, ...] = ()  # the subfolders that recur in those folders


@dataclass(frozen=True)
class DataClass:
    """An image's class as the data number it, which need not be as a model does."""

    index: int
    among: DataClasses


def from_dataset(dataset: Any) -> ImageSet:
    places = [_source_of(dataset, index) for index in range(len(dataset))]
    sources = {id(source): source for source, _ in places}
    classes_of = {key: _classes_of(source) for key, source in sources.items()}

    def image(index: int) -> Any:
        sample = dataset[index]
        if not isinstance(sample, Mapping):
            return sample[0] if isinstance(sample, tuple | list) else sample
        if (values := sample.get("pixel_values")) is None:
            return sample.get("image", sample.get("img"))
        # The model's input, as the Dataset's own transform made it. Dataset.map stores it as lists.
        array = np.asarray(values) if isinstance(values, list | np.ndarray) else None
        return torch.tensor(array, dtype=torch.float32) if array is not None and array.dtype.kind == "f" else values

    def class_of(index: int) -> Any:
        sample, (source, place) = dataset[index], places[index]
        if isinstance(sample, Mapping):
            label = next((sample[key] for key in _CLASS_KEYS if key in sample), None)
        else:
            label = sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else None
        if label is None or isinstance(label, str) or (classes := classes_of[id(source)]) is None:
            return label
        try:
            number = checked("target", label)
        except InputError:  # it is refused later, with its image's name
            return label
        if number >= len(classes.names):
            return number
        # A subclass may have numbered the folders anew, and left their names as they were.
        file = _file_of(source, place)
        is_renumbered = classes.are_folders and file is not None and classes.names[number] not in file.parts
        return number if is_renumbered else DataClass(number, classes)

    items = [
        Item(str(index), _file_of(*place), functools.partial(image, index), functools.partial(class_of, index))
        for index, place in enumerate(places)
    ]
    if items:
        _refuse_augmentation(items[0])
    if not (paths := [item.path for item in items if item.path]):
        is_renumbered = any(index != place for index, (_, place) in enumerate(places))
        return ImageSet(items, is_renumbered=is_renumbered or any(map(_wraps_a_part, sources.values())))
    roots = [absolute(root) for source in sources.values() if (root := getattr(source, "root", None))]
    root = Path(os.path.commonpath(roots)) if len(roots) == len(sources) else common_folder(paths)
    return named_from(items, root)


def _source_of(dataset: Any, index: int) -> tuple[Any, int]:
    """The Dataset that really holds an image, and its index there."""
    if isinstance(dataset, Subset):
        return _source_of(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _source_of(dataset.datasets[part], index - (dataset.cumulative_sizes[part - 1] if part else 0))
    return dataset, index


def _wraps_a_part(dataset: Any, outer: tuple[int, ...] = ()) -> bool:
    """Whether it holds a Subset, or a Dataset of another length, as one does that gives a split its own transform."""
    held = (
        one for one in getattr(dataset, "__dict__", {}).values() if isinstance(one, Dataset) and id(one) not in outer
    )
    return any(
        isinstance(one, Subset) or len(one) != len(dataset) or _wraps_a_part(one, (*outer, id(dataset)))
        for one in held
        if isinstance(one, Sized)
    )


def _file_of(source: Any, index: int) -> Path | None:
    samples = getattr(source, "samples", None)  # ImageFolder's
    sample = samples[index] if isinstance(samples, list) and len(samples) == len(source) else None
    return absolute(sample[0]) if isinstance(sample, tuple) and isinstance(sample[0], str | Path) else None


def _classes_of(source: Any) -> DataClasses | None:
    if getattr(source, "target_transform", None) is not None:  # its indices are no longer those of its names
        return None
    features = getattr(source, "features", None)  # Hugging Face's
    columns = [features[key] for key in _CLASS_KEYS if key in features] if isinstance(features, Mapping) else []
    names = getattr(columns[0], "names", None) if columns else getattr(source, "classes", None)
    names = names if isinstance(names, list | tuple) else getattr(source, "class_to_idx", None)
    if not (names and len(source)):
        return None
    try:
        names = checked("labels", names if isinstance(names, Mapping) else [_first_name(name) for name in names])
    except InputError:
        return None
    file = _file_of(source, 0)
    if file is None or set(names).isdisjoint(file.parent.parts):
        return DataClasses(names, are_folders=False)
    root = absolute(getattr(source, "root", None) or file.parent)
    files = filter(None, (_file_of(source, index) for index in range(len(source))))
    return DataClasses(names, are_folders=True, inner=shared_subfolders(relative_name(one, root) for one in files))


def _first_name(name: Any) -> Any:
    """torchvision's ImageNet has a tuple of synonyms for each class."""
    return name[0] if isinstance(name, tuple) else name


def _refuse_augmentation(item: Item) -> None:
    digests = set()
    for seed in range(8):
        with borrowed_random_state(seed) as was_drawn_from:
            digests.add(item.load().digest)
            if seed and not was_drawn_from():
                break
    if len(digests) > 1:
        raise InputError(
            "The Dataset gives another image each time it is read. Use the evaluation transform, without augmentation."
        )
