"""Runs a user's metric, and checks what it returns."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from torch import Tensor

from xai_widgets.checks import short
from xai_widgets.columns import Column
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.engine.scorers.base import Cost, MapScorer
from xai_widgets.errors import InputError, Unavailable, describe, is_out_of_memory
from xai_widgets.models.guest import GuestModel
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.records import Cell, Fact
from xai_widgets.settings import DECLARED, Settings

_ARGUMENTS = ("model", "input", "target", "attribution", "baseline", "mask")


def arguments_named_by(fn: Callable[..., Any]) -> dict[str, bool]:
    """Those that we can give and that it takes, each with whether it must have it."""
    offer = f"Name its arguments from: {', '.join(_ARGUMENTS)}."
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments of {short(fn)} cannot be read, so wrap it in a function. {offer}") from error
    named = dict.fromkeys(_ARGUMENTS, False) if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else {}
    for name, parameter in parameters.items():
        needed = parameter.default is parameter.empty
        if name in _ARGUMENTS and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            named[name] = needed
        elif needed and parameter.kind is not parameter.VAR_KEYWORD:
            raise InputError(f"The metric's function takes {name!r}, which cannot be given by that name. {offer}")
    return named


class CustomScorer(MapScorer):
    """Adapts a `Metric`'s function."""

    cost = Cost.UNKNOWN

    def __init__(
        self,
        metric: object,
        fn: Callable[..., Any],
        arguments: Mapping[str, bool],
        name: str,
        better: Literal["higher", "lower"] | None,
    ) -> None:
        self._metric, self._fn, self._arguments = metric, fn, arguments
        self.name = self.title = name
        # Its unit is not known, and may be one model's own.
        self.columns = (Column(name, name, "Your own metric.", better, across_models=False, place=100),)
        self.depends_on = ("seed", *(name for name in ("baseline", "mask") if name in arguments and name in DECLARED))

    @property
    def as_setting(self) -> Any:
        return self._metric

    def measure(self, job: Job, method: MethodState) -> Mapping[str, Cell]:
        # An optional argument stands for an image without a mask, and not for one whose mask is broken.
        if "mask" in self._arguments and job.mask is None and (self._arguments["mask"] or job.laid_mask):
            raise Unavailable(job.mask_failure)
        try:
            return {self.name: Cell(self._seeded(job, method))}
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error) and job.prepared.classifier.batch > 1:
                raise
            raise Unavailable(describe(error)) from error

    def _seeded(self, job: Job, method: MethodState) -> float:
        """A random function repeats, sees the same draws for every map, and leaves the user's generators as found."""
        with borrowed_random_state(job.settings.seed % 2**32, job.prepared.classifier.device):
            return self._call(job, method)

    def _call(self, job: Job, method: MethodState) -> float:
        x = job.prepared.x
        offered: dict[str, Callable[[], Any]] = {
            "model": lambda: self._guest(job),
            "input": x.clone,
            "target": lambda: job.target,
            "attribution": method.map.attribution.clone,
            "baseline": job.baseline.on_device.clone,
            "mask": lambda: None if job.mask is None else job.mask.to(x.device, copy=True),
        }
        return _number(self._fn(**{name: offered[name]() for name in self._arguments}))

    def _guest(self, job: Job) -> GuestModel:
        guests, classifier = job.prepared.bench.guests, job.prepared.classifier
        if self not in guests or guests[self][0] is not classifier:
            guests[self] = classifier, GuestModel(classifier)
        return guests[self][1]

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        better = self.columns[0].better
        return f"{self.name} is a metric of our own{f'; {better} is better' if better else ''}."


def _number(value: Any) -> float:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        if math.prod(value.shape) != 1:
            raise Unavailable(f"it returned shape {tuple(value.shape)}, where one number was expected")
        value = value.item()
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise Unavailable(f"it returned {short(value)}, where a finite number was expected")
    return float(value)
