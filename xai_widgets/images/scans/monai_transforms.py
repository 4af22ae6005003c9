"""Runs MONAI's transforms on a scan as if LoadImage had read its file. MONAI is imported only if the user has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xai_widgets.errors import InputError
from xai_widgets.images.scans.scan import Scan

# The options by which a reader departs from LoadImage's usual order of axes.
_OTHER_ORDER = {"as_closest_canonical": True, "reverse_indexing": True, "swap_ij": False}
_TRACKED = ("monai.transforms.spatial", "monai.transforms.croppad")
_OF_VALUES = "monai.transforms.intensity"


def is_imported() -> bool:
    return "monai" in sys.modules


def is_monai(value: Any) -> bool:
    """Whether it is one of MONAI's transforms or tensors."""
    return any(kind.__module__.startswith("monai.") for kind in type(value).__mro__)


def as_loaded(scan: Scan, *, channels_first: bool) -> torch.Tensor:
    """A MetaTensor with the scan's affine. LoadImage gives DICOM as (column, row, slice), the reverse of pydicom."""
    from monai.data import MetaTensor

    affine = np.eye(4) if scan.affine is None else scan.affine
    if scan.format == "DICOM":
        reverse = list(range(len(scan.shape)))[::-1]
        affine = affine if scan.affine is None else affine[:, [*reverse, *range(len(reverse), 4)]]
        scan = scan.with_planes(scan.planes.transpose(0, *(axis + 1 for axis in reverse)))
    values = np.array(scan.planes if channels_first else scan.values, np.float32, order="C")
    channel_axis = 0 if channels_first else float("nan") if scan.channel_axis is None else scan.channel_axis
    meta = {"original_channel_dim": channel_axis, "space": "RAS"}
    return MetaTensor(torch.from_numpy(values), affine=torch.from_numpy(affine.copy()), meta=meta)


def on_loaded(transform: Any) -> Pipeline:
    """The transform without its LoadImage, and on the image alone if it takes a dictionary."""
    from monai import transforms

    whole = transforms.Compose([transform]).flatten()
    for step in whole.transforms:
        if isinstance(step, transforms.RandomizableTrait) and getattr(step, "prob", None) != 0:
            raise InputError(
                f"preprocess is random ({type(step).__name__}), so each run would explain another input. Pass the "
                "evaluation transform."
            )
    loaders = [step for step in whole.transforms if isinstance(step, transforms.LoadImage | transforms.LoadImaged)]
    for loader in loaders:
        for reader in getattr(loader, "_loader", loader).readers[-1:]:  # the one that it tries first
            is_of_scans = not isinstance(reader, sys.modules["monai.data"].PILReader)
            if is_of_scans and any(getattr(reader, name, None) is value for name, value in _OTHER_ORDER.items()):
                raise InputError(
                    "The LoadImage in preprocess reorders the axes, and we read the file ourselves. Put Orientation or "
                    "Transpose in its place, or pass the transform's output as img."
                )
    keys = [key for step in whole.transforms if isinstance(step, transforms.MapTransform) for key in step.keys]
    key = next((key for key in keys if key in ("image", "img")), keys[0]) if keys else None
    return Pipeline(tuple(step for step in whole.transforms if step not in loaders), key, whole.lazy)


@dataclass(frozen=True)
class Pipeline:
    """The steps of a Compose, as a function of the image."""

    steps: tuple[Any, ...]
    key: Any  # of the image, if they take a dictionary
    lazy: bool | None

    def __call__(self, image: Any) -> Any:
        return self._image_in(_applied(self.steps, self._data_of(image), self.lazy))

    def _data_of(self, image: Any) -> Any:
        return image if self.key is None else {self.key: image}

    def _image_in(self, data: Any) -> Any:
        return data if self.key is None else data[self.key]

    def moves(self, image: Any, axes: int) -> list[tuple[NDArray[Any], tuple[int, ...]]] | None:
        """For each step that moves voxels, the matrix from its output's indices to its input's, and its output's shape.

        None if a step may move them without keeping the affine up to date, as Transpose and Lambda do.
        """
        from monai.data.utils import to_affine_nd

        data, moves = self._data_of(image), []
        for step in self.steps:
            before, data = image.clone(), _applied([step], data, lazy=False)
            image, package = self._image_in(data), type(step).__module__.rpartition(".")[0]
            if not (is_monai(before) and isinstance(image, torch.Tensor)):
                return None
            shape, affine = tuple(image.shape[-axes:]), getattr(image, "affine", before.affine)
            is_same_grid = shape == before.shape[-axes:] and torch.equal(affine, before.affine)
            # Affine(normalized=True) records its matrix in the wrong units.
            if package in _TRACKED and not is_same_grid and getattr(step, "norm_coord", True):
                matrix = np.linalg.solve(to_affine_nd(3, before.affine.numpy()), to_affine_nd(3, affine.numpy()))
                moves.append((to_affine_nd(axes, matrix), shape))
            elif not (is_same_grid and (package == _OF_VALUES or _is_same_image(before, image, shape))):
                return None
        return moves


def _is_same_image(before: torch.Tensor, after: torch.Tensor, shape: tuple[int, ...]) -> bool:
    """Whether no more than the type or the channels have changed."""
    first, second = (one.as_subclass(torch.Tensor).reshape(-1, *shape)[0].cpu().float() for one in (before, after))
    return torch.equal(first, second)


def _applied(steps: Sequence[Any], data: Any, lazy: bool | None) -> Any:
    from monai import transforms

    whole = transforms.Compose(steps, lazy=lazy)
    is_keyed = any(isinstance(step, transforms.MapTransform) for step in steps)
    with transforms.allow_missing_keys_mode(whole) if is_keyed else contextlib.nullcontext():  # such as "label"
        return whole(data)
