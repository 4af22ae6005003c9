"""What every method receives, and what it gives back."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from xai_widgets.columns import MethodInfo
from xai_widgets.models.arithmetic import FULL, Arithmetic
from xai_widgets.models.classifier import Classifier, Trace
from xai_widgets.models.layers import Layer
from xai_widgets.settings import Settings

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
    arithmetic: Arithmetic = FULL  # of path gradients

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
    """A saliency method as the engine runs it. docs/extending.md shows how to add one."""

    name: str
    title: str
    references: tuple[str, ...] = ()  # each as "Authors (year), Title, Venue"
    kind = GRADIENT
    includes_input = False  # whether a gradient-kind attribution has the factor x − b, so that its sign has meaning
    depends_on: tuple[str, ...] = ()  # the settings in its maps' cache key
    repeatable = True
    follows_paths = False  # whether its work is path gradients in `Batch.arithmetic`

    @property
    def uses_layer(self) -> bool:
        return "layer" in self.depends_on

    @property
    def is_signed(self) -> bool:
        """Whether a positive value speaks for the class, and a negative one against it."""
        return self.kind == RELEVANCE or self.includes_input

    @abstractmethod
    def maps(self, batch: Batch) -> Maps:
        """Raises Unavailable if the method cannot work on this model."""

    def passes(self, ig_steps: int) -> int:
        """Roughly what one map costs. Methods that cost 1 run together, on one trace."""
        return 1

    def notes(self, classifier: Classifier) -> list[str]:
        return []

    def details(self, settings: Settings) -> tuple[str, ...]:
        """Its settings in words, for the methods paragraph."""
        return (f"layer {settings.layer}",) if self.uses_layer and settings.layer else ()

    def info(self, settings: Settings) -> MethodInfo:
        return MethodInfo(self.name, self.title, self.details(settings), self.references, self.depends_on)
