"""Where a scan's voxels land: a mask's on the scan, and the scan's in the model's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from xai_widgets.errors import InputError
from xai_widgets.images.scans.monai_transforms import Pipeline
from xai_widgets.images.scans.preprocess import ScanStep
from xai_widgets.images.scans.scan import Scan

ScanToInput = Callable[[Scan], Tensor]
_LEAST_WITHIN = 0.9  # of a mask, within its volume
_RINGING = 0.3  # of a painted region's response; a cubic resize rings by less, and a high-pass filter by more
_EDGE = 2  # voxels, over which a resize blurs it
_MISMATCH = 0.15  # RMS, as a share of the input's spread
_LARGE = 0.02  # of the scan; a smaller mask hardly moves its mean or its percentiles
_SLABS = 5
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
    if affine is None or (np.array_equal(affine, np.eye(4)) and (inside.shape == shape or onto[:3, 3].any())):
        raise InputError(f"The mask was saved without its position, so it cannot be aligned with the scan. {_AS_ARRAY}")
    inside, grid = inside.reshape((*inside.shape, 1, 1)[:3]), (*shape, 1, 1)[:3]
    marked = np.flatnonzero(inside)
    some = np.column_stack(np.unravel_index(marked[:: len(marked) // 10_000 + 1], inside.shape))
    forward = np.linalg.solve(onto, affine)
    places = some @ forward[:3, :3].T + forward[:3, 3]
    within = ((places >= -0.5) & (places <= np.array(grid) - 0.5)).all(1).mean()
    laid = _resampled(inside, np.linalg.inv(forward), grid).reshape(shape)
    if not laid.any() or (len(shape) == 3 and within < _LEAST_WITHIN):
        raise InputError(
            f"The mask is on another grid, and by the two affines only {within if laid.any() else 0:.0%} of it lies "
            f"within the scan. Pass the mask that was drawn on this scan. {_AS_ARRAY}"
        )
    return laid, ("The mask is on another grid or in another orientation, and was aligned through the two affines.",)


def _resampled(inside: NDArray[np.bool_], matrix: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """By nearest neighbours. `matrix` leads from the new indices to the old."""
    scale, shift = matrix[:-1, :-1], matrix[:-1, -1] + 1e-4  # so that rounding errors do not decide a tie
    return np.asarray(ndimage.affine_transform(inside, scale, shift, shape, order=0, mode="grid-constant"))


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
    """Which voxels of x = step(scan) come mostly from `inside`."""
    laid = _by_affines(inside, scan, step, x)
    if laid is None:
        laid = _by_painting(inside, scan, step, x)
    if laid is None and inside.mean() > _LARGE:
        laid = _in_slabs(inside, scan, step, x)
    if laid is None or not laid.any():
        raise InputError(
            "The mask cannot follow preprocess, which cuts it off, filters it away, or moves voxels by their values. "
            f"Pass the model's input as a float tensor, with a mask of its shape {tuple(x.shape[1:])}."
        )
    return laid


def _by_affines(inside: NDArray[np.bool_], scan: Scan, step: ScanToInput, x: Tensor) -> NDArray[np.bool_] | None:
    """As MONAI moves a label beside its image. None unless it has kept track of every step."""
    if not (isinstance(step, ScanStep) and isinstance(step.function, Pipeline)):
        return None
    if (moves := step.function.moves(step.form(scan), inside.ndim)) is None:
        return None
    laid = inside.T if scan.format == "DICOM" else inside  # as LoadImage gives it
    for matrix, shape in moves:
        laid = _resampled(laid, matrix, shape)
    return np.ascontiguousarray(laid) if laid.shape == x.shape[1:] else None


def _in_slabs(inside: NDArray[np.bool_], scan: Scan, step: ScanToInput, x: Tensor) -> NDArray[np.bool_] | None:
    """For a mask so large that a normalisation undoes its paint. The slabs overlap, so that they leave no seam."""
    axis = int(np.argmax(inside.shape))
    place: NDArray[Any] = np.indices(inside.shape, sparse=True)[axis]
    ends = np.quantile(np.nonzero(inside)[axis], np.linspace(0, 1, _SLABS + 2))
    laid = np.zeros(x.shape[1:], bool)
    for start, end in zip(ends, ends[2:], strict=False):
        if (part := _by_painting(inside & (start <= place) & (place <= end), scan, step, x)) is None:
            return None
        laid |= part
    return laid


def _by_painting(inside: NDArray[np.bool_], scan: Scan, step: ScanToInput, x: Tensor) -> NDArray[np.bool_] | None:
    """Paints the region dark and bright in the scan itself, so that a crop to the content still finds the content.

    None unless all else comes out as it is in x.
    """
    try:
        dark, bright = (step(scan.with_planes(np.where(inside, one, scan.planes))) for one in _extremes(scan))
    except InputError:
        return None
    if not dark.shape == bright.shape == x.shape:
        return None
    change = (bright - dark).mean(0)
    if change.max() <= 1e-6 * x.abs().max():
        return None
    height = change[change > change.max() / 2].median()
    laid = change > height / 2
    if laid.all() != inside.all() or not (laid.all() or _is_all_else_unmoved(laid, x, bright, dark, height)):
        return None
    return laid.numpy()


def _is_all_else_unmoved(laid: Tensor, x: Tensor, bright: Tensor, dark: Tensor, height: Tensor) -> bool:
    """Whether painting has changed `laid`, and the rest by no more than a normalisation does."""
    padding = ((x == x.flatten(1)[:, -1].reshape(-1, *[1] * laid.ndim)) & (bright == x) & (dark == x)).all(0)
    # Padding and background may escape the normalisation, and a resize then blends them with their neighbours.
    far, inner = (~torch.from_numpy(ndimage.binary_dilation(one.numpy(), iterations=_EDGE)) for one in (laid, padding))
    rest = next(where for where in (far & inner, far & ~padding, far, ~laid) if where.any()).flatten()
    laid, padding, x, bright, dark = laid.flatten(), padding.flatten(), x.flatten(1), bright.flatten(1), dark.flatten(1)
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
