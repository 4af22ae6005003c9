"""Frozen plain data that describes a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NoReturn, TypeVar, cast

import torch

from xai_widgets.columns import MethodInfo, MetricInfo, Ranking, rankings_of
from xai_widgets.errors import Caution, Note
from xai_widgets.paths import file_name, without_folders
from xai_widgets.settings import Settings

V = TypeVar("V")
Interval = tuple[float, float]
Fact = str | float | None
TaskName = Literal["classifier", "segmenter", "detector"]


class Member(Generic[V]):
    """A documented, read-only member of a public class, which its inner `record` holds under the same name."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> V:
        return cast(V, self) if instance is None else getattr(instance.record, self._name)


class Frozen(dict[str, V]):
    """A read-only dict that, unlike MappingProxyType, can be pickled and written as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A result cannot be changed. Copy it with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (dict(self),)


@dataclass(frozen=True)
class Cell:
    """One column's number for one map. The value is None where it is undefined, failed or has no draws yet."""

    value: float | None = None
    interval: Interval | None = None
    draws: int = 0
    wanted: int = 0  # the draws that it will have when finished
    detail: str = ""  # a few words to print beside it, where it has no interval
    failure: str | None = None
    dropped: int = 0  # the draws that a screen ruled out before they were finished

    def __post_init__(self) -> None:
        object.__setattr__(self, "failure", self.failure and without_folders(self.failure))

    @property
    def finished(self) -> int:
        return self.draws - self.dropped


_CELL_PARTS = {"_interval": "interval", "_draws": "draws", "_finished": "finished", "": "value"}


@dataclass(frozen=True)
class Score:
    """One map's numbers. Each column is an attribute, also as `<column>_interval`, `_draws` and `_finished`."""

    cells: Mapping[str, Cell] = field(default_factory=Frozen, hash=False)
    unavailable: str | None = None
    _built_in: tuple[str, ...] = field(default=(), compare=False)  # these read as None if not asked for

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", Frozen(self.cells))
        object.__setattr__(self, "unavailable", self.unavailable and without_folders(self.unavailable))

    def cell(self, key: str) -> Cell:
        """An empty one, if the column has none yet."""
        return self.cells.get(key, Cell())

    def __getattr__(self, name: str) -> Any:
        known = (*vars(self).get("cells", ()), *vars(self).get("_built_in", ()))  # both are missing while unpickling
        for suffix, part in reversed(_CELL_PARTS.items()):
            if name.endswith(suffix) and (key := name.removesuffix(suffix)) in known:
                return getattr(self.cell(key), part)
        raise AttributeError(f"There is no column called {name!r}. These are known: {', '.join(dict.fromkeys(known))}.")

    def __repr__(self) -> str:
        shown = {key: cell.value for key, cell in self.cells.items()} | {"unavailable": self.unavailable}
        return f"Score({', '.join(f'{key}={value!r}' for key, value in shown.items())})"


@dataclass(frozen=True)
class Verdict:
    """Which method won one test, if any, and a sentence that says how sure that is."""

    best: str | None
    text: str
    leader: str | None = None  # the method in front, winner or not; None unless it is ahead of the controls
    near_tie: bool = False
    pending: bool = False  # its draws are not finished
    controls: Mapping[str, float | None] = field(default_factory=Frozen, hash=False)
    advised: tuple[str, ...] = ()  # without a winner, the methods that are worth using all the same
    reason: str = ""  # a clause that ends the advice, such as "as none is better than an edge detector"
    next_step: str = ""  # follows "Next,"

    @property
    def state(self) -> Literal["pending", "winner", "open"]:
        return "pending" if self.pending else "open" if self.best is None else "winner"


def main_verdict(verdicts: Mapping[str, Verdict]) -> Verdict:
    """The first, which is the removal test's if that was run."""
    none = Verdict(None, "No verdict: none of these metrics ranks the methods. Add 'removal' or 'infidelity'.")
    return next(iter(verdicts.values()), none)


def disagree(verdicts: Mapping[str, Verdict]) -> bool:
    """Whether one names a winner, and another has a different leader."""
    leaders = {verdict.leader for verdict in verdicts.values()} - {None}
    return len(leaders) > 1 and any(verdict.best for verdict in verdicts.values())


def advice(verdicts: Mapping[str, Verdict], rankings: Mapping[str, Ranking], titles: Mapping[str, str]) -> str | None:
    """One sentence on which map to use for what, and one on the next step."""
    if not rankings or (main := main_verdict(verdicts)).pending:
        return None
    first, *others = rankings
    names = (main.best,) if main.best else main.advised
    text = f"Use {in_words((titles[name] for name in names), 'or')}" if names else "No map can be recommended"
    text += f" {rankings[first].purpose}, {main.reason}" if main.reason else f" {rankings[first].purpose}"
    for metric in others:
        if best := verdicts[metric].best:
            whom = "it also" if names == (best,) else titles[best] if names else f"{titles[best]} only"
            text += f"; use {whom} {rankings[metric].purpose}"
    return f"{text}. Next, {main.next_step}." if main.next_step else f"{text}."


def counted(count: int, noun: str) -> str:
    """The count with its noun, as in "1 draw" and "2,000 draws"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    """The items as a phrase, as in "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} {conjunction} {last}" if first else last


@dataclass(frozen=True)
class Prediction:
    """A class or a detection, and the model's probability for it. With output="value": an output, and its value."""

    index: int  # what `target` takes: the class's index, or the detection's place by score
    label: str
    probability: float  # for a segmenter, that of the mean logits over the region
    class_index: int
    area: float | None = None  # the share of the input to which a segmenter gives the class
    box: tuple[float, float, float, float] | None = None  # left, top, right and bottom, in the input's pixels


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """All that a run found. Users see it through `Result`."""

    input: torch.Tensor
    target: int  # the `index` of the prediction that is explained
    settings: Settings
    attributions: Mapping[str, torch.Tensor]
    scores: Mapping[str, Score]
    verdicts: Mapping[str, Verdict]  # by metric, in the order in which they are shown
    notes: tuple[Note, ...]
    predictions: tuple[Prediction, ...]  # what the model found, then the target if it is not among that
    finished: bool
    methods: Mapping[str, MethodInfo]
    metrics: tuple[MetricInfo, ...]
    control_scores: Mapping[str, Mapping[str, Score]]  # by metric, then by control
    facts: Mapping[str, Fact]  # what the metrics found about the whole run
    picture: torch.Tensor  # (*size, 3) uint8: the input in true colours. A signal's traces are `input`.
    baseline: torch.Tensor
    fill: torch.Tensor
    model_name: str
    image_name: str
    mask: torch.Tensor | None = None  # booleans, on the input's grid
    task: TaskName = "classifier"
    region: torch.Tensor | None = None  # booleans: the region or the box that is explained
    spacing: tuple[float, ...] | None = None  # between the input's samples along each axis, if a file gave it
    versions: Mapping[str, str] = field(default_factory=dict)  # empty for a run made by this process
    inputs: tuple[str, ...] = ()  # the files that it was made from, which are never stored

    def __post_init__(self) -> None:
        """A result gets saved and sent, so it names no folders, also if an earlier release wrote it."""
        object.__setattr__(self, "model_name", without_folders(self.model_name))
        object.__setattr__(self, "image_name", file_name(self.image_name))

    @property
    def cautions(self) -> tuple[Note, ...]:
        """The notes that put the numbers in doubt."""
        return tuple(note for note in self.notes if isinstance(note, Caution))

    @property
    def verdict(self) -> Verdict:
        return main_verdict(self.verdicts)

    @property
    def advice(self) -> str | None:
        return advice(self.verdicts, rankings_of(self.metrics), self.titles)

    @property
    def disagreement(self) -> str | None:
        return self.advice if disagree(self.verdicts) else None

    @property
    def titles(self) -> Mapping[str, str]:
        return {name: method.title for name, method in self.methods.items()}


def target_of(record: Record) -> Prediction:
    return next(prediction for prediction in record.predictions if prediction.index == record.target)


def shown_score(record: Record, prediction: Prediction) -> str:
    """A segmenter's area or a probability as a percentage, or a value as it stands."""
    if prediction.area is not None:
        return percent(prediction.area)
    return f"{prediction.probability:.4g}" if record.settings.output == "value" else percent(prediction.probability)


def control_level(record: Record, metric: str) -> float | None:
    """The best control's value: the top of the band that a method must clear."""
    controls = record.verdicts[metric].controls if metric in record.verdicts else {}
    return max((value for value in controls.values() if value is not None), default=None)


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:.0%}"
