"""What infidelity remembers about one image, and which estimator that leaves it with."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor

from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job
from xai_widgets.models.graph.continuity import Continuity

_FIRST_CHECK = 16  # draws: a model that fails Stein's identity should not first cost thousands of gradients
# The columns of `Drops.shared`: D; and with Stein also I·g₀, g₀·gᵢ, gᵢ·(g₁ + … + gᵢ₋₁) and I·gᵢ.
DROP, START_SLOPE, OVERLAP, PAIRS, END_SLOPE = range(5)


class CleanPass:
    """f and ∇f at the clean image."""

    def __init__(self) -> None:
        self.ready = False
        self.score = 0.0
        self.gradient = torch.empty(0)  # float64
        self.slope = 0.0  # ‖∇f‖²
        self.has_gradient: bool | None = None  # None until it is needed
        self.continuity = Continuity()  # in doubt, until a pass is recorded
        self.is_recorded = False

    def fill(self, score: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.gradient = gradient.clone()
            self.slope = float(gradient.square().sum())
            self.has_gradient = math.isfinite(self.slope)
        self.score, self.ready = float(score), True

    @property
    def nbytes(self) -> int:
        return self.gradient.nbytes


class Drops:
    """Per-draw scalars under one perturbation and estimator."""

    def __init__(self) -> None:
        self.shared = Series()
        self.controls = Series()  # A, or with Stein Φ·gᵢ
        self.methods: dict[Hashable, Series] = defaultdict(Series)  # A; and with Stein also Φ·gᵢ
        self.gradient_sum = torch.zeros((), dtype=torch.float64)
        self.identity_holds: dict[int, bool] = {}  # on this many draws
        self.first_without_gradient = math.inf  # the draw at which it is NaN or infinite

    @property
    def nbytes(self) -> int:
        series = (self.shared, self.controls, *self.methods.values())
        return sum(one.nbytes for one in series) + self.gradient_sum.nbytes


def clean_pass(job: Job) -> CleanPass:
    return job.entry("clean pass", CleanPass)


def drops_of(job: Job, *, stein: bool | None = None) -> Drops:
    """The draws of an estimator, by default the one in use. More samples only append to them."""
    settings = job.settings
    shape = ("noise_std",) if settings.perturbation == "gaussian" else ("square_size", "baseline")
    return job.entry(("drops", settings.key(("seed", *shape)), uses_stein(job) if stein is None else stein), Drops)


def wants_stein(job: Job) -> bool:
    return job.settings.perturbation == "gaussian" and job.settings.estimator == "auto"


def checked_counts(job: Job) -> list[int]:
    """The numbers of draws after which Stein's identity is checked: none, if the recorded pass settles it."""
    if clean_pass(job).continuity.is_certain:
        return []
    return sorted({min(_FIRST_CHECK, job.settings.n_samples), job.settings.n_samples})


def uses_stein(job: Job) -> bool:
    """True until something speaks against it."""
    if not (wants_stein(job) and job.prepared.classifier.differentiable) or clean_pass(job).has_gradient is False:
        return False
    if clean_pass(job).continuity.broken_by:
        return False
    drops = drops_of(job, stein=True)
    holds = all(drops.identity_holds.get(count, True) for count in checked_counts(job))
    return holds and job.settings.n_samples <= drops.first_without_gradient


def awaits_check(job: Job) -> bool:
    return uses_stein(job) and not drops_of(job).identity_holds.keys() >= set(checked_counts(job))


def draws_done(job: Job) -> int:
    """The draws that every mapped method has."""
    drops = drops_of(job)
    return min([job.settings.n_samples, *(len(drops.methods[method.key]) for method in job.mapped)])
