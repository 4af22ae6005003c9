"""What stands for "nothing" in one image: the baseline b, or the removal test's fill."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from xai_widgets.axes import per_sample, spans
from xai_widgets.engine.intake import Input
from xai_widgets.errors import InputError

_BLUR_SHARE = 0.05  # the blur's standard deviation, as a share of each axis's span


@dataclass(frozen=True, eq=False)
class Baseline:
    """A baseline or a fill, shaped as the input."""

    on_cpu: Tensor
    on_device: Tensor
    notes: tuple[str, ...]

    @classmethod
    def of(cls, name: str, setting: str | Tensor, source: Input, device: torch.device) -> Baseline:
        with torch.inference_mode(False):
            values, notes = _values(name, setting, source)
            on_cpu = values.to(source.x).expand_as(source.x).contiguous()
            return cls(on_cpu, on_cpu.to(device), notes)

    @property
    def nbytes(self) -> int:
        return 2 * self.on_cpu.nbytes


def _values(name: str, setting: str | Tensor, source: Input) -> tuple[Tensor, tuple[str, ...]]:
    x = source.x
    if isinstance(setting, Tensor):
        given = setting[0] if setting.ndim == x.ndim + 1 and len(setting) == 1 else setting
        fits = given.ndim == x.ndim and all(n in (1, m) for n, m in zip(given.shape, x.shape, strict=True))
        if given.ndim == 0 or fits:
            return given, ()
        raise InputError(f"{name} has shape {tuple(given.shape)}. Give one shaped as the input, {tuple(x.shape)}.")
    if setting == "median":
        return per_sample(x.flatten(1).median(1).values, x), ()
    if setting == "blur":
        sigmas = (_BLUR_SHARE * span for span in spans(x.shape[1:]))
        return torch.from_numpy(gaussian_filter(x.numpy(), (0, *sigmas), mode="reflect")), ()
    if setting == "zero":
        return torch.zeros(()), ()
    if source.colours is None:
        return x.min(), (f"The input's black level is not known, so the 'black' {name} is its smallest value.",)
    return per_sample(source.colours.black, x), ()
