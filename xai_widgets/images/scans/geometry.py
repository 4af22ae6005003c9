"""Where a scan's voxels land: a mask's on the scan, and the scan's in the model's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from xai_widgets.errors import InputError, require
from xai_widgets.images.scans.scan import EXTRA, Scan

ScanToInput = Callable[[Scan], Tensor]
_LEAST_WITHIN = 0.9  # of a mask, within its volume
_RINGING = 0.3  # of a painted region's response; a cubic resize rings by less, and a high-pass filter by more
_EDGE = 2  # voxels, over which a resize blurs it
_MISMATCH = 0.15  # RMS, as a share of the input's spread
_AS_ARRAY = "If both are on one grid, pass the mask as an array: numpy.asarray(nibabel.load(path).dataobj)."


def aligned(
    inside: NDArray[np.bool_], affine: NDArray[Any] | None, shape: tuple[int, ...], onto: NDArray[Any] | None
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    """A NIfTI mask on the grid that `shape` and `onto` describe, by nearest neighbours; and a note if it moved."""
    if onto is None:
        raise InputError(
            "The mask is a medical file, but img does not say where its voxels lie, so the two cannot be aligned. Pass "
            f"the scan's own file as img. {_AS_ARRAY}"
        )
    if affine is not None and inside.shape == shape and np.allclose(affine, onto, atol=1e-3):
        return inside, ()
    # numpy.eye(4) is what people save when they have lost the affine.
    if affine is None or (np.array_equal(affine, np.eye(4)) and onto[:3, 3].any()):
        raise InputError(f"The mask was saved without its position, so it cannot be aligned with the scan. {_AS_ARRAY}")
    nibabel = require("nibabel", EXTRA, "Aligning a mask")
    resample = require("nibabel.processing", EXTRA, "Aligning a mask").resample_from_to
    inside, grid = inside.reshape((*inside.shape, 1, 1)[:3]), (*shape, 1, 1)[:3]
    marked = np.flatnonzero(inside)
    some = np.column_stack(np.unravel_index(marked[:: len(marked) // 10_000 + 1], inside.shape))
    places = nibabel.affines.apply_affine(np.linalg.inv(onto) @ affine, some)
    within = ((places >= -0.5) & (places <= np.array(grid) - 0.5)).all(1).mean()
    given = nibabel.Nifti2Image(inside.astype(np.uint8), affine)
    image = resample(given, (grid, onto), order=0, mode="grid-constant", out_class=nibabel.Nifti2Image)
    laid = np.asarray(image.dataobj, bool).reshape(shape)
    if not laid.any() or (len(shape) == 3 and within < _LEAST_WITHIN):
        raise InputError(
            f"The mask is on another grid, and by the two affines only {within if laid.any() else 0:.0%} of it lies "
            f"within the scan. Pass the mask that was drawn on this scan. {_AS_ARRAY}"
        )
    return laid, ("The mask is on another grid or in another orientation, and was aligned through the two affines.",)


def _extremes(scan: Scan) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each channel's low and high value. The low one is not 0, which crops and normalisations take for background."""
    planes = scan.planes
    spatial = tuple(range(1, planes.ndim))
    low, high = np.nanmin(planes, spatial, keepdims=True), np.nanmax(planes, spatial, keepdims=True)
    faint = high / 1000 if planes.dtype.kind == "f" else high > 1
    return np.where(low == 0, faint, low).astype(planes.dtype), high


def _unexplained(values: Tensor, x: Tensor, where: Tensor) -> Tensor:
    """(C, N) values, less the line in x that fits each channel best `where`. A normalisation leaves nothing."""
    x, values = x - x[:, where].mean(1, keepdim=True), values - values[:, where].mean(1, keepdim=True)
    slope = (x * values)[:, where].sum(1, keepdim=True) / x[:, where].square().sum(1, keepdim=True).clamp_min(1e-30)
    return values - slope * x


def followed(inside: NDArray[np.bool_], scan: Scan, step: ScanToInput, x: Tensor) -> NDArray[np.bool_]:
    """Which voxels of x = step(scan) come mostly from `inside`.

    The region is painted dark and bright in the scan itself, so that a crop to the content still finds the content.
    The answer holds only if all else comes out as it is in x.
    """
    failure = InputError(
        "The mask cannot follow preprocess, which cuts it off, filters it away, or moves voxels by their values. Pass "
        f"the model's input as a float tensor, with a mask of its shape {tuple(x.shape[1:])}."
    )
    try:
        dark, bright = (step(scan.with_planes(np.where(inside, one, scan.planes))) for one in _extremes(scan))
    except InputError as error:
        raise failure from error
    if not dark.shape == bright.shape == x.shape:
        raise failure
    change = (bright - dark).mean(0)
    if change.max() <= 1e-6 * x.abs().max():
        raise failure
    height = change[change > change.max() / 2].median()
    laid = change > height / 2
    if laid.all() != inside.all() or not (laid.all() or _is_all_else_unmoved(laid, x, bright, dark, height)):
        raise failure
    return laid.numpy()


def _is_all_else_unmoved(laid: Tensor, x: Tensor, bright: Tensor, dark: Tensor, height: Tensor) -> bool:
    """Whether painting has changed `laid`, and the rest by no more than a normalisation does."""
    far = ~torch.from_numpy(ndimage.binary_dilation(laid.numpy(), iterations=_EDGE)).flatten()
    laid, x, bright, dark = laid.flatten(), x.flatten(1), bright.flatten(1), dark.flatten(1)
    padding = ((x == x[:, -1:]) & (bright == x) & (dark == x)).all(0)  # which may be added after the normalisation
    rest = next(where for where in (far & ~padding, far, ~laid) if where.any())
    own = _unexplained(bright - dark, x, rest).mean(0) / height
    moved = _unexplained(x, bright, rest)[:, rest].square().mean().sqrt()
    return bool(own[laid].median() > 0.25 and own[~padding].min() > -_RINGING and moved <= _MISMATCH * x.std())


def spacing_after(scan: Scan, step: ScanToInput | None, x: Tensor, affine: Any = None) -> tuple[float, ...] | None:
    """The size of a volume's voxels along the axes of x. `affine` is that of x, if the preprocessing kept track."""
    if scan.affine is None or len(scan.shape) != 3 or x.ndim != 4:
        return None
    sizes = np.linalg.norm(np.asarray(scan.affine if affine is None else affine)[:3, :3], axis=0).tolist()
    if affine is not None or step is None or x.shape[1:] == scan.shape:
        return tuple(sizes)
    found, (low, high) = {}, _extremes(scan)
    for axis, length in enumerate(scan.shape):  # where a slab across it lands, and how thick
        slab = np.abs(np.arange(length) - (length - 1) / 2) <= max(0.5, length / 8)
        where = np.broadcast_to(slab.reshape([-1 if one == axis else 1 for one in range(3)]), scan.shape)
        try:
            response = step(scan.with_planes(np.where(where, high, low))).mean(0)
        except InputError:
            return None
        is_bright = response > (response.max() + response.min()) / 2
        profiles = [is_bright.movedim(one, 0).flatten(1).any(1) for one in range(3)]
        landed = min(range(3), key=lambda one: float(profiles[one].float().mean()))
        if response.shape != x.shape[1:] or profiles[landed].all() or not profiles[landed].any():
            return None
        found[landed] = sizes[axis] * int(slab.sum()) / int(profiles[landed].sum())
    return tuple(found[axis] for axis in range(3)) if len(found) == 3 else None
