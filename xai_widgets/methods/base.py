"""What every method receives, and what it gives back."""

from __future__ import annotations

import functools
import threading
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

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
    image_names: np.ndarray  # (N,)
    model_name: str | None  # in a study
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
            image_names=self.image_names[index if isinstance(index, slice) else index.tolist()],
        )


class Maps(NamedTuple):
    """Each (N, C or 1, H, W)."""

    attribution: Tensor  # shown, and used by sensitivity
    scored: Tensor  # used by infidelity

    @classmethod
    def same(cls, maps: Tensor) -> Maps:
        return cls(maps, maps)


def upsampled(maps: Tensor, inputs: Tensor) -> Tensor:
    """Bilinearly, to the inputs' height and width."""
    is_coarse = maps.shape[2:] != inputs.shape[2:]
    return F.interpolate(maps, size=inputs.shape[2:], mode="bilinear", align_corners=False) if is_coarse else maps


class Algorithm(ABC):
    """A saliency method as the engine runs it. docs/extending.md shows how to add one."""

    name: str
    title: str
    references: tuple[str, ...] = ()  # each as "Authors (year), Title, Venue"
    kind = GRADIENT
    includes_input = False  # whether a gradient-kind attribution has the factor x − b, so that its sign has meaning
    depends_on: tuple[str, ...] = ()  # the settings in its maps' cache key
    repeatable = True  # whether the same input gives the same map, without which there is no sensitivity
    follows_paths = False  # whether its work is path gradients in `Batch.arithmetic`
    is_own = False  # whether it is, or is made from, a method of the user's
    is_computed = True  # False for saved maps, which exist for the clean image alone
    is_costly = False  # whether the user is told what its sensitivity will take
    _has_warned = False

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

    def sensitivity_notes(self, settings: Settings) -> list[str]:
        """What to know before reading its sensitivity, or waiting for it."""
        if not self.repeatable:
            return [
                f"{self.title} gives another map each time, which would count as sensitivity, so none is "
                "reported. Seed its generator, or draw from torch's global one. Those of numpy and random are seeded "
                "by evaluate and compare, but not by an explorer, which shares them with your cells."
            ]
        if not self.is_costly:
            return []
        return [
            f"{self.title}'s sensitivity takes about {self.passes(settings.ig_steps) * settings.sensitivity_draws:,} "
            "model passes an image. To skip it, pass sensitivity_samples=0, or metrics without 'sensitivity'."
        ]

    def warn_of_cost(self, settings: Settings) -> None:
        """Once, before the work starts. An explorer's thread leaves it to the notes, as its prints land in any cell."""
        if self.is_costly and not self._has_warned and threading.current_thread() is threading.main_thread():
            self._has_warned = True
            warnings.warn(self.sensitivity_notes(settings)[0], stacklevel=1)

    def details(self, settings: Settings) -> tuple[str, ...]:
        """Its settings in words, for the methods paragraph."""
        return (f"layer {settings.layer}",) if self.uses_layer and settings.layer else ()

    def info(self, settings: Settings) -> MethodInfo:
        return MethodInfo(self.name, self.title, self.details(settings), self.references, self.depends_on, self.is_own)
