"""From a scan to the model's input: by a named scaling, or by the user's function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xai_widgets.axes import KINDS, LETTERS, SIGNAL
from xai_widgets.errors import InputError, describe
from xai_widgets.images.depth import BAD_PIXELS
from xai_widgets.images.picture import check_value_count
from xai_widgets.images.recipe import SCALINGS, Recipe
from xai_widgets.images.scans import monai_transforms
from xai_widgets.images.scans.scan import Scan
from xai_widgets.random_state import borrowed_random_state

# The names of `preprocess` that need no black and white.
OWN_SCALINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "min-max": lambda x: (x - x.min()) / (x.max() - x.min()).clamp_min(1e-30),
    "z-score": lambda x: (x - x.mean()) / x.std(correction=0).clamp_min(1e-30),
    "raw": lambda x: x,
}
SCALING_NAMES = (*SCALINGS, *OWN_SCALINGS)
_RUNS, _RUNS_IF_IT_DRAWS = 2, 24
Form = Callable[[Scan], Any]


def check_fit(scan: Scan, axes: int, channels: int | None) -> None:
    """Refuses a scan that does not have the model's axes and channels as it stands."""
    kind, planes = KINDS[axes], scan.planes
    if len(scan.shape) != axes or (channels is not None and len(planes) not in (1, channels)):
        further = " Its fourth axis counts as channels." if scan.format == "NIfTI" and len(planes) > 1 else ""
        raise InputError(
            f"The model takes a {kind}{f' with {channels} channel' if channels else ''}"
            f"{'s' if (channels or 1) > 1 else ''}, and the {scan.format} data have the shape {scan.values.shape}."
            f"{further} Pass such a {kind}, or a function as preprocess that makes one of them."
        )


def scaled(scan: Scan, name: str, axes: int, channels: int | None) -> Tensor:
    """The input by a named scaling. For one of SCALINGS, the scan must run from 0 to 1."""
    check_fit(scan, axes, channels)
    planes = scan.planes
    if len(planes) == 1 and channels not in (None, 1) and (channels != 3 or name in OWN_SCALINGS or axes == SIGNAL):
        raise InputError(f"The model takes {channels} channels, and the {scan.format} data have one. Pass them all.")
    check_value_count("The input", planes.shape)
    x = torch.from_numpy(np.array(planes, np.float32, order="C"))
    if not bool(x.isfinite().all()):
        raise InputError(BAD_PIXELS)
    if name not in SCALINGS:
        return OWN_SCALINGS[name](x)
    recipe = Recipe.named(name, channels or len(x))
    mean, std = (torch.tensor(values).reshape(-1, *[1] * axes) for values in (recipe.mean, recipe.std))
    return (x - mean) / std


def _as_array(scan: Scan) -> NDArray[Any]:
    return scan.values.copy()


def _as_tensor(scan: Scan) -> Tensor:
    kind = np.uint8 if scan.values.dtype == np.uint8 else np.float32  # torchvision scales by the type
    return torch.from_numpy(np.array(scan.values, kind, order="C"))


def _as_planes(scan: Scan) -> Tensor:
    return torch.from_numpy(np.array(scan.planes, np.float32, order="C"))


_FORMS = (_as_array, _as_tensor, _as_planes)
_MONAI_FORMS = tuple(functools.partial(monai_transforms.as_loaded, channels_first=first) for first in (True, False))


@dataclass(frozen=True)
class ScanStep:
    """A function, with the form in which it takes a scan."""

    function: Callable[[Any], Any]
    form: Form
    axes: int
    channels: int | None

    @property
    def is_monai(self) -> bool:
        return self.form in _MONAI_FORMS

    def output(self, scan: Scan) -> Any:
        try:
            with borrowed_random_state():
                return self.function(self.form(scan))
        except Exception as error:
            cause = error
            while monai_transforms.is_imported() and cause.__cause__:  # MONAI's own error says only which step
                cause = cause.__cause__  # type: ignore[assignment]
            raise InputError(
                f"preprocess failed ({describe(cause)}). It must take the {scan.values.dtype} array of shape "
                f"{scan.values.shape}, and return the model's input with its channels first."
            ) from error

    def input_of(self, output: Any, scan: Scan) -> Tensor:
        if isinstance(output, np.ndarray) and output.dtype.kind in "buif":
            output = torch.from_numpy(np.array(output, np.float32, order="C"))
        if not isinstance(output, Tensor):
            raise InputError(f"preprocess returned {type(output).__name__}. It must return an array or a tensor.")
        x = output.detach().as_subclass(Tensor)
        if not self.is_monai:  # whose two forms are told apart by the axes that come out
            x = x[None] if x.ndim == self.axes else x[0] if x.ndim == self.axes + 2 and len(x) == 1 else x
            if scan.channel_axis == -1 and x.ndim and x.shape[-1] == self.channels != len(x):
                x = x.movedim(-1, 0)
        if x.ndim != self.axes + 1 or self.channels not in (None, len(x)) or not x.numel():
            wanted = f"{self.channels or 'C'}, {LETTERS[self.axes]}"
            raise InputError(f"preprocess returned the shape {tuple(output.shape)}, and the model takes ({wanted}).")
        check_value_count("The input", x.shape)
        if not bool(x.isfinite().all()):
            raise InputError(BAD_PIXELS)
        return x.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)

    def __call__(self, scan: Scan) -> Tensor:
        return self.input_of(self.output(scan), scan)


class ScanFunction:
    """Finds the form of scan that the user's function takes, and refuses one that is random."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.is_monai = monai_transforms.is_monai(function)
        self._function = monai_transforms.on_loaded(function) if self.is_monai else function
        self._is_steady = False

    def on(self, scan: Scan, axes: int, channels: int | None) -> tuple[ScanStep, Tensor, Any]:
        """The step, the model's input, and the function's own output."""
        forms = _MONAI_FORMS if self.is_monai else _FORMS + (_MONAI_FORMS if monai_transforms.is_imported() else ())
        found, failures = None, []
        for form in forms:
            step = ScanStep(self._function, form, axes, channels)
            if found and not step.is_monai:
                continue
            try:
                output = step.output(scan)
                found = step, step.input_of(output, scan), output
            except InputError as error:
                failures.append(error)
                continue
            # A function that turns out to call MONAI's transforms needs the affine, as they do.
            if step.is_monai or not monai_transforms.is_monai(output):
                break
        if found is None:
            raise failures[0]
        if not self._is_steady:
            self._refuse_randomness(found[0], scan, found[1])
        return found

    def _refuse_randomness(self, step: ScanStep, scan: Scan, x: Tensor) -> None:
        with borrowed_random_state() as was_drawn_from:
            for run in range(_RUNS_IF_IT_DRAWS):
                if run >= _RUNS and not was_drawn_from():
                    break
                again = step.input_of(self._function(step.form(scan)), scan)
                if not torch.equal(again, x):
                    raise InputError(
                        "preprocess is random, so each run would explain another input. Pass the evaluation transform."
                    )
        self._is_steady = True
