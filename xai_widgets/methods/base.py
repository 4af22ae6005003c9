"""What every method receives, and what it gives back."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from xai_widgets.models.classifier import Classifier, Trace
from xai_widgets.models.layers import Layer

GRADIENT, RELEVANCE = "gradient", "relevance"


@dataclass(frozen=True, eq=False)
class Batch:
    """At most `classifier.batch` inputs, each with what belongs to its clean image."""

    classifier: Classifier
    inputs: Tensor  # (N, C, H, W)
    targets: Tensor  # (N,)
    baselines: Tensor  # (N, C, H, W)
    ranges: Tensor  # (N,): max − min of the clean image
    layer: Layer | None
    ig_steps: int
    scoring: bool  # False for sensitivity draws, which need no `Maps.scored`

    @functools.cached_property
    def trace(self) -> Trace:
        """The forward pass that the methods share."""
        return Trace(self.classifier, self.inputs, self.targets, self.layer)

    def rows(self, index: slice | Tensor) -> Batch:
        return replace(
            self,
            inputs=self.inputs[index],
            targets=self.targets[index],
            baselines=self.baselines[index],
            ranges=self.ranges[index],
        )


class Maps(NamedTuple):
    """Each (N, C or 1, H, W)."""

    attribution: Tensor  # shown, and used by sensitivity
    scored: Tensor  # used by infidelity

    @classmethod
    def same(cls, maps: Tensor) -> Maps:
        return cls(maps, maps)


class Algorithm(ABC):
    name: str
    title: str
    kind = GRADIENT
    uses_layer = False
    repeatable = True

    @abstractmethod
    def maps(self, batch: Batch) -> Maps:
        """Raises Unavailable if the method cannot work on this model."""

    def passes(self, ig_steps: int) -> int:
        """Roughly what one map costs. Methods that cost 1 run together, on one trace."""
        return 1

    def notes(self, classifier: Classifier) -> list[str]:
        return []
