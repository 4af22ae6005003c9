"""A metric that the user brings: its public description, and the scorer that runs it."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import Tensor

from xai_widgets.checks import choice, short
from xai_widgets.columns import Column
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import InputError, Unavailable, describe, is_out_of_memory
from xai_widgets.methods.names import folded
from xai_widgets.metrics.base import Cost, MapScorer, Scorer
from xai_widgets.models.guest import GuestModel
from xai_widgets.modes import users_default_device
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.records import Cell, Fact, Score
from xai_widgets.settings import DECLARED, Settings

_ARGUMENTS = ("model", "input", "target", "attribution", "baseline", "mask")
# Frames, files and summaries derive these columns from a metric's own.
_SUFFIXES = ("", "_low", "_high", "_interval", "_draws", "_finished", "_error", "_images", "_detail")
_COMPARISONS = ("best", "controls", "beats_controls", "mean_rank", "win_rate")
_ROW_COLUMNS = (
    *("model", "image", "images", "method", "opponent", "label", "target_label", "truth", "truth_label", "correct"),
    *("predicted", "predicted_label", "confidence", "error", "errors", "notes", "digest", "path", "finished", "status"),
    *("input_digest", "mask_digest", "mask_path"),
)


def arguments_named_by(fn: Callable[..., Any]) -> dict[str, bool]:
    """The arguments on offer that the function takes, each with whether it must have it."""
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
        arguments = {name: offered[name]() for name in self._arguments}
        with users_default_device(x.device):
            return _number(self._fn(**arguments))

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


def names_taken_by(column: str) -> set[str]:
    return {folded(column) + suffix for suffix in _SUFFIXES}


def names_taken_in(scorer: Scorer) -> set[str]:
    """The columns that a metric has in frames, files and summaries."""
    names = {scorer.name, *scorer.facts}.union(*(names_taken_by(column.key) for column in scorer.columns))
    if ranking := scorer.ranking:
        names |= {ranking.prefix + name for name in (*_COMPARISONS, *(control.name for control in ranking.controls))}
    return names


@dataclass(frozen=True, eq=False, init=False)
class Metric:
    """Your own metric.

    Args:
        fn: Returns one number for one map of one image. It is given those of these that it names: `model`, `input`
            (C, H, W), `target` (an int), `attribution` (C or 1, H, W), `baseline` (C, H, W) and `mask` (H, W).
        name: By default the function's. It shadows a built-in metric of that name.
        better: "higher" or "lower".

    Example:
        peak = Metric(lambda attribution: attribution.max(), "peak", "lower")
        evaluate(model, "cat.jpg", metrics=["removal", peak])
    """

    fn: Callable[..., Any]
    name: str
    better: str | None
    _scorer: CustomScorer

    def __init__(self, fn: Callable[..., Any], name: str | None = None, better: str | None = None) -> None:
        if isinstance(fn, type) or not callable(fn):
            raise InputError(
                f"Metric got {short(fn)}. Give a function, such as fn(attribution), that returns a number."
            )
        name = getattr(fn, "__name__", "custom").strip("<>") if name is None else name
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"The metric's name is {short(name)}. Give some text.")
        if folded(name) in {*_ROW_COLUMNS, *DECLARED, *dir(Score())}:
            raise InputError(
                f"A column is already called {name!r}. Give your metric another name, such as 'my_{name}'."
            )
        direction: Any = None if better is None else choice("better", better, ("higher", "lower"))
        scorer = CustomScorer(self, fn, arguments_named_by(fn), name, direction)
        vars(self).update(fn=fn, name=name, better=direction, _scorer=scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Metric, (self.fn, self.name, self.better)

    def __repr__(self) -> str:
        return f"Metric(name={self.name!r}, better={self.better!r})"
