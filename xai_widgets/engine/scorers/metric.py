"""The public description of a metric that the user brings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xai_widgets.checks import choice, short
from xai_widgets.engine.scorers.built_in import BUILT_IN
from xai_widgets.engine.scorers.custom import CustomScorer, arguments_named_by
from xai_widgets.errors import InputError
from xai_widgets.methods.names import folded
from xai_widgets.records import Score
from xai_widgets.settings import DECLARED

# Frames, files and summaries derive these columns from a metric's own.
_SUFFIXES = ("", "_low", "_high", "_interval", "_draws", "_error", "_images", "_detail")
_COMPARISONS = ("best", "controls", "beats_controls", "mean_rank", "win_rate")
_ROW_COLUMNS = (
    *("model", "image", "images", "method", "opponent", "label", "target_label", "truth", "truth_label", "correct"),
    *("predicted", "predicted_label", "confidence", "error", "errors", "notes", "digest", "path", "finished", "status"),
    *("input_digest", "mask_digest", "mask_path"),
)


def names_taken_by(column: str) -> set[str]:
    return {folded(column) + suffix for suffix in _SUFFIXES}


@functools.cache
def _reserved() -> frozenset[str]:
    names = {*_ROW_COLUMNS, *DECLARED, *dir(Score())}
    for scorer in BUILT_IN:
        names.update([scorer.name, folded(scorer.title), *scorer.facts])
        names.update(*(names_taken_by(column.key) for column in scorer.columns))
        if ranking := scorer.ranking:
            names.update(ranking.prefix + name for name in _COMPARISONS)
            names.update(ranking.prefix + control.name for control in ranking.controls)
    return frozenset(names)


@dataclass(frozen=True, eq=False, init=False)
class Metric:
    """Your own metric: `fn` returns one number for one map of one image. `better` is "higher" or "lower".

    `fn` is given those of these that it names: `model`, `input` (C, H, W), `target` (an int), `attribution`
    (C or 1, H, W), `baseline` (C, H, W) and `mask` (H, W).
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
        if folded(name) in _reserved():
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
