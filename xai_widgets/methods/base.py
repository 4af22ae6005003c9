"""What every method receives, and what it gives back."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from xai_widgets.axes import resized
from xai_widgets.columns import MethodInfo
from xai_widgets.models.classifier import Classifier, Trace
from xai_widgets.models.feature_maps.layers import Layer
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic
from xai_widgets.records import Frozen
from xai_widgets.settings import Settings

GRADIENT, RELEVANCE = "gradient", "relevance"


@dataclass(frozen=True, eq=False)
class Batch:
    """At most `classifier.batch` inputs, each with what belongs to its clean image."""

    classifier: Classifier
    inputs: Tensor  # (N, C, *size)
    targets: Tensor  # (N,)
    baselines: Tensor  # (N, C, *size)
    ranges: Tensor  # (N,): max − min of the clean image
    layer: Layer | None
    settings: Settings  # the method's own. Inputs may differ in their seed and class: use `seeds` and `targets`.
    seeds: np.ndarray  # (N,). A method that draws from them names "seed" in `depends_on`.
    scoring: bool  # False for perturbed inputs, which need no `Maps.scored`
    image_names: np.ndarray  # (N,)
    model_name: str | None  # in a study
    arithmetic: Arithmetic = FULL  # of path gradients
    steps: tuple[int, ...] = ()  # of a path: if any are named, the maps are the sums over only those
    other_layers: tuple[Layer, ...] = ()  # of the methods that share its trace

    @functools.cached_property
    def trace(self) -> Trace:
        """The forward pass that the methods share."""
        return Trace(self.classifier, self.inputs, self.targets, filter(None, (self.layer, *self.other_layers)))

    def at(self, layer: Layer | None, settings: Settings) -> Batch:
        """The batch for a method at one of the `other_layers`, on the same trace."""
        batch = replace(self, layer=layer, settings=settings, other_layers=())
        vars(batch)["trace"] = self.trace
        return batch

    def rows(self, index: slice | Tensor) -> Batch:
        places = index if isinstance(index, slice) else index.tolist()
        return replace(
            self,
            inputs=self.inputs[index],
            targets=self.targets[index],
            baselines=self.baselines[index],
            ranges=self.ranges[index],
            image_names=self.image_names[places],
            seeds=self.seeds[places],
        )


class Maps(NamedTuple):
    """What a method gives for a batch. Each tensor is (N, C or 1, *size)."""

    attribution: Tensor  # shown, and used by sensitivity
    scored: Tensor  # used by infidelity

    @classmethod
    def same(cls, maps: Tensor) -> Maps:
        return cls(maps, maps)


def upsampled(maps: Tensor, inputs: Tensor) -> Tensor:
    """Linearly along each axis, to the inputs' size."""
    return resized(maps, inputs.shape[2:]) if maps.shape[2:] != inputs.shape[2:] else maps


class Algorithm(ABC):
    """A saliency method as the engine runs it. docs/extending.md shows how to add one."""

    name: str
    title: str
    references: tuple[str, ...] = ()  # each as "Authors (year), Title, Venue"
    kind = GRADIENT
    includes_input = False  # whether a gradient-kind attribution has the factor x − b, so that its sign has meaning
    depends_on: tuple[str, ...] = ()  # the settings in its maps' cache key
    overrides: Mapping[str, Any] = Frozen()  # the values that it takes for those, in place of the run's
    repeatable = True  # whether the same input gives the same map
    follows_paths = False  # whether its map is a sum over `Batch.steps` of a path, in `Batch.arithmetic`
    is_own = False  # whether it is, or is made from, a method of the user's
    is_computed = True  # False for saved maps, which exist for the clean image alone
    is_costly = False  # whether the user is warned before it is run on many inputs

    @property
    def uses_layer(self) -> bool:
        return "layer" in self.depends_on

    @property
    def run_settings(self) -> tuple[str, ...]:
        """The names of the run's settings that change its maps."""
        return tuple(name for name in self.depends_on if name not in self.overrides)

    @property
    def is_signed(self) -> bool:
        """Whether a positive value speaks for the class, and a negative one against it."""
        return self.kind == RELEVANCE or self.includes_input

    @abstractmethod
    def maps(self, batch: Batch) -> Maps:
        """Computes the batch's maps. Raises Unavailable if the method cannot work on this model."""

    def passes(self, settings: Settings) -> int:
        """Roughly what one map costs. Methods that cost 1 run together, on one trace."""
        return 1

    def settings_in(self, run: Settings) -> Settings:
        """Its own settings in a run. `maps`, `passes` and `details` are given these."""
        return run.changed(**self.overrides) if self.overrides else run

    def cost(self, run: Settings) -> int:
        return self.passes(self.settings_in(run))

    def notes(self, classifier: Classifier) -> list[str]:
        return []

    def comparison_notes(self) -> list[str]:
        """What to know before comparing its maps of two inputs."""
        return []

    def details(self, settings: Settings) -> tuple[str, ...]:
        """Its settings in words, for the methods paragraph."""
        return (f"layer {settings.layer}",) if self.uses_layer and settings.layer else ()

    def info(self, settings: Settings) -> MethodInfo:
        details = self.details(self.settings_in(settings))
        own = {name: self.overrides.get(name, "") for name in ("layer", "baseline")}
        return MethodInfo(self.name, self.title, details, self.references, self.run_settings, self.is_own, **own)
