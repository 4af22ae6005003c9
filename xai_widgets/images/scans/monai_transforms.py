"""Runs MONAI's transforms on a scan as if LoadImage had read its file. MONAI is imported only if the user has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError
from xai_widgets.images.scans.scan import Scan

# The options by which a reader departs from LoadImage's usual order of axes.
_OTHER_ORDER = {"as_closest_canonical": True, "reverse_indexing": True, "swap_ij": False}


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


def on_loaded(transform: Any) -> Callable[[Any], Any]:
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
    rest = transforms.Compose([step for step in whole.transforms if step not in loaders], lazy=whole.lazy)
    keys = [key for step in whole.transforms if isinstance(step, transforms.MapTransform) for key in step.keys]
    if not keys:
        return rest
    key = next((key for key in keys if key in ("image", "img")), keys[0])

    def on_image(image: Any) -> Any:
        is_keyed = any(isinstance(step, transforms.MapTransform) for step in rest.transforms)
        with transforms.allow_missing_keys_mode(rest) if is_keyed else contextlib.nullcontext():  # such as "label"
            return rest({key: image})[key]

    return on_image
