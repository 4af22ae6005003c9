"""Frozen plain data that describes a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from xai_widgets.settings import Settings

V = TypeVar("V")
Interval = tuple[float, float]


class Frozen(Mapping[str, V]):
    """A read-only mapping that, unlike MappingProxyType, can be pickled."""

    def __init__(self, items: Mapping[str, V]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class Score:
    """One map's metrics. A metric is None where it is undefined or has no draws yet."""

    infidelity: float | None = None
    scaled_infidelity: float | None = None
    explained: float | None = None
    sensitivity: float | None = None
    sensitivity_abs: float | None = None
    infidelity_interval: Interval | None = None
    explained_interval: Interval | None = None
    unavailable: str | None = None
    infidelity_draws: int = 0
    sensitivity_draws: int = 0


@dataclass(frozen=True)
class Verdict:
    best: str | None
    text: str


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """All that a run found. Fields with a leading underscore are for the package's own exports."""

    input: torch.Tensor
    target: int
    settings: Settings
    attributions: Mapping[str, torch.Tensor]
    scores: Mapping[str, Score]
    controls: Mapping[str, Score]
    ceiling: float | None
    verdict: Verdict
    notes: tuple[str, ...]
    predictions: tuple[Prediction, ...]  # the top classes, then the target if it is not among them
    estimator: str  # "stein" or "sampling": the one really used
    finished: bool
    _titles: Mapping[str, str]
    _picture: torch.Tensor  # (H, W, 3) uint8: the input in true colours
    _baseline: torch.Tensor
    _model_name: str
    _image_name: str
    _versions: Mapping[str, str] = field(default_factory=dict)  # empty for a run made by this process


def target_of(record: Record) -> Prediction:
    return next(prediction for prediction in record.predictions if prediction.index == record.target)


def control_level(record: Record) -> float | None:
    """The most that any control explains: the top of the band that a method must clear."""
    return max((score.explained for score in record.controls.values() if score.explained is not None), default=None)


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:.0%}"
