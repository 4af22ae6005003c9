"""One position of the sliders on one image: the cache entries that its result is made from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xai_widgets.engine.baselines import Baseline
from xai_widgets.engine.cache import T
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.errors import InputError
from xai_widgets.methods.base import Algorithm
from xai_widgets.models.feature_maps.layers import Layer
from xai_widgets.models.head.task import Subject
from xai_widgets.numerics import Array, as_float64
from xai_widgets.settings import Settings


def importance(attribution: Tensor, *, signed: bool) -> Array:
    """One value a pixel, from a map on the CPU. A bare gradient's sign does not say what speaks for the class."""
    values = attribution.double()
    return (values if signed else values.abs()).sum(0).numpy()


class MapEntry:
    """A method's map of the clean image, or why there is none."""

    def __init__(self) -> None:
        self.attribution = self.scored = torch.empty(0)  # on the device; `scored` is float64
        self.on_cpu = torch.empty(0)
        self.partial: Sequence[Tensor] = ()  # of a path in parts: the attribution so far, after each but the last
        self.norm = self.scored_squared_norm = 0.0
        self.ready = False
        self.failure: str | None = None

    def fill(self, attribution: Tensor, scored: Tensor, channels: int) -> None:
        self.attribution, self.scored = attribution.clone(memory_format=torch.contiguous_format), as_float64(scored)
        self.on_cpu = self.attribution.cpu()
        self.norm = float(as_float64(attribution).norm())
        self.scored_squared_norm = float(self.scored.square().sum()) * channels / len(scored)
        self.ready = True

    def up_to(self, part: int) -> Tensor:
        """The attribution, summed over a path's parts up to this one."""
        return (*self.partial, self.attribution)[part]

    @property
    def nbytes(self) -> int:
        return (4 + len(self.partial)) * self.on_cpu.nbytes


@dataclass(frozen=True, eq=False)
class MethodState:
    """One method in one job."""

    algorithm: Algorithm
    settings: Settings  # the job's, with the method's overrides; `layer` and `baseline` follow from them
    layer: Layer | None
    baseline: Baseline
    key: Hashable  # all that its map depends on
    map: MapEntry

    @property
    def name(self) -> str:
        return self.algorithm.name

    @property
    def passes(self) -> int:
        return self.algorithm.passes(self.settings)

    @functools.cached_property
    def importance(self) -> Array:
        """The map's weight at each pixel. It needs the map to be ready."""
        return importance(self.map.on_cpu, signed=self.algorithm.is_signed)


class Job:
    """Settings applied to an image. Making one computes nothing; jobs on one image share what they have in common."""

    def __init__(self, prepared: PreparedImage, settings: Settings, subject: Subject | None = None) -> None:
        """A `subject` takes the place of the settings' `target` and `region`."""
        self.subject = subject or prepared.subject(settings)
        self.prepared = prepared = prepared.fixed_on(self.subject)
        self.settings = settings.for_input(prepared.source.unit, prepared.x.ndim - 1)
        self.target = self.subject.prediction.class_index  # the column of the classifier's logits
        self.baseline = prepared.background("baseline", settings.baseline)
        self.fill = prepared.background("fill", settings.fill)
        self.laid_mask = laid = settings.mask and prepared.laid(settings.mask, settings.mask_label, self.target)
        self.mask_failure = (laid and laid.failure) or "this image has no mask"  # why, if `mask` is None
        self.mask = None if laid is None or laid.failure else torch.tensor(laid.region)  # booleans, on the CPU
        algorithms = prepared.bench.catalogue.chosen(settings.methods)
        wants_layer = any("layer" in one.run_settings for one in algorithms)
        self.layer = prepared.classifier.layer(settings.layer) if wants_layer else None
        self.layer_was_found = self.layer is not None and self.layer is prepared.classifier.layer(None)
        self._held: dict[Hashable, Any] = {}
        self.missing_layers: dict[str, str] = {}  # the message, by the variant that names one
        self.methods = [self._state(algorithm) for algorithm in algorithms]

    def _state(self, algorithm: Algorithm) -> MethodState:
        settings = algorithm.settings_in(self.settings)
        layer = self._layer_of(algorithm)
        baseline = self.prepared.background("baseline", settings.baseline)
        # The layer itself, since None and its name mean the same one.
        key = (algorithm, *(layer if name == "layer" else settings[name] for name in algorithm.depends_on))
        entry = self.entry(("map", key), MapEntry)
        if error := self.missing_layers.get(algorithm.name):
            cause = error.split(". ")[0].rstrip(".")  # its advice is for a user who meant this model
            entry.failure = cause[0].lower() + cause[1:]
        return MethodState(algorithm, settings, layer, baseline, key, entry)

    def _layer_of(self, algorithm: Algorithm) -> Layer | None:
        """The method's layer. In a study, one that this model lacks is no error: it may be meant for another."""
        if "layer" not in algorithm.overrides:
            return self.layer if algorithm.uses_layer else None
        bench = self.prepared.bench
        try:
            return self.prepared.classifier.layer(bench.layer_as_text(algorithm.overrides["layer"]))
        except InputError as error:
            if not bench.name_in_study:
                raise InputError(f"{algorithm.name} cannot be run. {error}") from error
            self.missing_layers[algorithm.name] = str(error)
            return None

    def entry(self, key: Hashable, make: Callable[[], T]) -> T:
        """The cache's entry for this subject and key. The job holds on to it, so that a full cache undoes no work."""
        if key not in self._held:
            self._held[key] = self.prepared.cache.entry((self.subject.key, key), make)
        return self._held[key]

    def varied(self, **changes: Any) -> Job:
        """Other settings on the same image."""
        is_same = changes.keys().isdisjoint(("target", "region", "mask_label"))
        return Job(self.prepared, self.settings.changed(**changes), self.subject if is_same else None)

    def for_other_class(self) -> Job | None:
        """The same methods for another class, to see whether their maps depend on it. None if there is no other."""
        if (other := self.prepared.findings.other_class(self.subject)) is None:
            return None
        return Job(self.prepared, self.settings.changed(target=other.prediction.index, mask=None), other)

    @property
    def live(self) -> list[MethodState]:
        """The methods that have a map, or may still get one."""
        return [method for method in self.methods if not method.map.failure]

    @property
    def mapped(self) -> list[MethodState]:
        return [method for method in self.methods if method.map.ready]

    @property
    def has_all_maps(self) -> bool:
        return all(method.map.ready for method in self.live)
