"""One setting of the sliders on one prepared: the cache entries that its result is made from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from xai_widgets.engine.cache import Series
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.methods.base import Algorithm
from xai_widgets.metrics.dots import as_float64
from xai_widgets.settings import Settings


class MapEntry:
    """A method's map of the clean image, or why there is none."""

    def __init__(self) -> None:
        self.attribution = self.scored = torch.empty(0)  # on the device; `scored` is wide
        self.on_cpu = torch.empty(0)
        self.norm = self.scored_squared_norm = 0.0
        self.ready = False
        self.failure: str | None = None

    def fill(self, attribution: Tensor, scored: Tensor, channels: int) -> None:
        self.attribution, self.scored = attribution.clone(memory_format=torch.contiguous_format), as_float64(scored)
        self.on_cpu = self.attribution.cpu()
        self.norm = float(as_float64(attribution).norm())
        self.scored_squared_norm = float(self.scored.square().sum()) * channels / len(scored)
        self.ready = True

    @property
    def nbytes(self) -> int:
        return 4 * self.on_cpu.nbytes


class Anchor:
    """f and ∇f at the clean image, and whether Stein's identity holds there."""

    def __init__(self) -> None:
        self.ready = False
        self.score = 0.0
        self.gradient = torch.empty(0)  # wide
        self.slope = 0.0  # ‖∇f‖²
        self.stein_holds: bool | None = None

    @property
    def nbytes(self) -> int:
        return self.gradient.nbytes


class Drops:
    """Per-draw scalars of infidelity."""

    def __init__(self) -> None:
        self.shared = Series()  # D; and with Stein also I·g₀, g₀·gᵢ and gᵢ·(g₁ + … + gᵢ₋₁)
        self.controls = Series()  # A, or with Stein Φ·gᵢ
        self.methods: dict[Hashable, Series] = defaultdict(Series)  # A; and with Stein also Φ·gᵢ
        self.gradient_sum = torch.zeros((), dtype=torch.float64)

    @property
    def nbytes(self) -> int:
        return (
            sum(series.nbytes for series in (self.shared, self.controls, *self.methods.values()))
            + self.gradient_sum.nbytes
        )


class Distances(Series):
    """‖Φ(y) − Φ(x)‖ for each draw; and why there are no more, if the method failed on one."""

    failure: str | None = None


@dataclass(frozen=True, eq=False)
class MethodState:
    algorithm: Algorithm
    key: Hashable
    map: MapEntry
    distances: Distances


class Job:
    def __init__(self, prepared: PreparedImage, settings: Settings) -> None:
        self.prepared = prepared
        self.target = prepared.target_index(settings.target)
        algorithms = prepared.bench.catalogue.chosen(settings.methods)
        wants_layer = any(algorithm.uses_layer for algorithm in algorithms)
        self.layer = prepared.classifier.layer(settings.layer) if wants_layer else None
        self.layer_was_found = self.layer is not None and self.layer is prepared.classifier.layer(None)
        self.settings = settings
        self._drops_by_estimator: dict[bool, Drops] = {}
        self.anchor = prepared.cache.entry(("anchor", self.target), Anchor)
        self.methods = [self._state(algorithm) for algorithm in algorithms]

    def _state(self, algorithm: Algorithm) -> MethodState:
        settings, cache = self.settings, self.prepared.cache
        key = (algorithm.name, self.target, self.layer if algorithm.uses_layer else None, settings.ig_steps)
        distances = cache.entry(("distances", key, settings.seed, settings.radius), Distances)
        return MethodState(algorithm, key, cache.entry(("map", key), MapEntry), distances)

    def failure(self, state: MethodState) -> str | None:
        failed_on_a_draw = len(state.distances) < self.settings.sensitivity_draws and state.distances.failure
        return state.map.failure or failed_on_a_draw or None

    @property
    def mapped(self) -> list[MethodState]:
        return [state for state in self.methods if state.map.ready and not self.failure(state)]

    @property
    def wants_stein(self) -> bool:
        return self.settings.perturbation == "gaussian" and self.settings.estimator == "auto"

    @property
    def stein(self) -> bool:
        return self.wants_stein and self.anchor.stein_holds is not False

    @property
    def awaits_check(self) -> bool:
        return self.wants_stein and self.anchor.stein_holds is None and bool(self.mapped)

    @property
    def drops(self) -> Drops:
        if self.stein not in self._drops_by_estimator:
            settings = self.settings
            scale = settings.noise_std if settings.perturbation == "gaussian" else settings.square_size
            key = ("drops", self.target, settings.seed, settings.perturbation, scale, self.stein)
            self._drops_by_estimator[self.stein] = self.prepared.cache.entry(key, Drops)
        return self._drops_by_estimator[self.stein]

    @property
    def infidelity_done(self) -> int:
        """The draws that every mapped method has."""
        counts = [len(self.drops.methods[state.key]) for state in self.mapped]
        return min([self.settings.n_samples, *counts])

    def sensitivity_wanted(self, state: MethodState) -> int:
        return self.settings.sensitivity_draws if state.algorithm.repeatable else 0

    def progress(self) -> tuple[int, int]:
        """Work done and work in all, in model passes. They are equal exactly when the job is finished."""
        live = [state for state in self.methods if not self.failure(state)]
        total = self.settings.n_samples if live else 0
        done = self.infidelity_done if live and all(state.map.ready for state in live) else 0
        for state in live:
            passes, wanted = state.algorithm.passes(self.settings.ig_steps), self.sensitivity_wanted(state)
            total += passes * (1 + wanted)
            done += passes * (state.map.ready + min(wanted, len(state.distances)))
        return done, total + self.awaits_check
