"""Infidelity and explained, with their intervals, from per-draw scalars. See docs/reference/metrics.md."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xai_widgets.numerics import Array, t_point
from xai_widgets.records import Cell, Interval

# atanh magnifies rounding near 1, where it would part two maps that are both exact.
_RHO_LIMIT = 1 - 1e-7


def jackknife_error(left_out: Array) -> Array:
    return np.sqrt((len(left_out) - 1) * left_out.var(0))


def _without_each(terms: Array) -> Array:
    return (terms.sum(0) - terms) / (len(terms) - 1)


def _correlation(aa: Array, ad: Array, dd: Array) -> Array:
    scale = np.sqrt(aa.clip(min=0)) * np.sqrt(dd.clip(min=0))
    return np.divide(ad, scale, out=np.zeros(np.broadcast(ad, scale).shape), where=scale > 0)


def _fisher(rho: Array) -> Array:
    return np.arctanh(rho.clip(-_RHO_LIMIT, _RHO_LIMIT))


@dataclass(frozen=True, eq=False)
class Terms:
    """Per-draw terms, (draws, maps or 1), whose means estimate E[A²], E[AD], E[D²] and E[(A − D)²]."""

    aa: Array
    ad: Array
    dd: Array
    errors: Array
    residuals: Array  # whose squares make `errors` skewed
    stein: bool

    @classmethod
    def sampled(cls, predicted: Array, actual: Array) -> Terms:
        actual = actual[:, None]
        residuals = predicted - actual
        return cls(predicted**2, predicted * actual, actual**2, residuals**2, residuals, stein=False)

    @classmethod
    def from_gradients(
        cls,
        sigma: float,
        actual: Array,
        alignments: Array,
        squared_norms: Array,
        tangents: Array,
        overlaps: Array,
        slope: float,
    ) -> Terms:
        """The terms by Stein's identity, with h = c·g₀ as a control variate: c is the least-squares fit, within 0..1.

        Per draw it takes D, Φ·gᵢ for each map, I·g₀ and g₀·gᵢ; and once, each ‖Φ‖² and slope = ‖g₀‖².
        """
        share = float(np.clip(overlaps.mean() / slope, 0, 1)) if slope > 0 else 0.0
        residuals = (actual - share * tangents)[:, None]
        dd = residuals**2 + sigma**2 * share * (2 * overlaps[:, None] - share * slope)
        if dd.mean() <= 0:  # possible on very few draws; h = 0 is noisier, but never negative
            residuals, dd = actual[:, None], actual[:, None] ** 2
        aa, ad = np.broadcast_to(sigma**2 * squared_norms, alignments.shape), sigma**2 * alignments
        return cls(aa, ad, dd, aa - 2 * ad + dd, residuals, stein=True)

    @property
    def draws(self) -> int:
        return len(self.dd)

    @functools.cached_property
    def response(self) -> float:
        """E[D²], the mean square of the actual drops."""
        return float(self.dd.mean())

    @functools.cached_property
    def rho(self) -> Array:
        """ρ = E[AD] / √(E[A²] E[D²]), for the predicted drop A and the actual drop D."""
        return _correlation(self.aa.mean(0), self.ad.mean(0), self.dd.mean(0))

    @property
    def explained(self) -> Array:
        return self.rho.clip(0, 1) ** 2

    def lead_over_each(self, leader: int) -> tuple[Array, Array]:
        """The leader's advantage over every map, and its margin of error on the paired draws."""
        # With Stein and E[D²] held fixed, ρ is a plain mean and may pass 1, where atanh would only blow up its error.
        scale: Callable[[Array], Array] = np.asarray if self.stein else _fisher
        dd = self.dd.mean(0) if self.stein else _without_each(self.dd)
        left_out = scale(_correlation(_without_each(self.aa), _without_each(self.ad), dd))
        whole = scale(self.rho)
        return whole[leader] - whole, t_point(self.draws) * jackknife_error(left_out[:, [leader]] - left_out)

    def cells(self, column: int, wanted: int) -> dict[str, Cell]:
        """One map's numbers. `wanted` is the number of draws that the run will have."""
        explained = float(self.explained[column]) if self.response > 0 else None
        several = self.draws > 1
        found = {
            "infidelity": (
                max(0.0, float(self.errors[:, column].mean())),
                _pair(self._infidelity_intervals, column) if several else None,
            ),
            "scaled_infidelity": ((1 - (explained or 0)) * self.response, None),
            "explained": (
                explained,
                _pair(self._explained_intervals, column) if several and explained is not None else None,
            ),
        }
        return {key: Cell(value, interval, self.draws, wanted) for key, (value, interval) in found.items()}

    @property
    def _normal_variance_of_squares(self) -> Array:
        """Few draws tend to miss the tail of a square, so their own variance of it reads low."""
        centre, spread = self.residuals.mean(0), self.residuals.var(0, ddof=1)
        return 4 * centre**2 * spread + 2 * spread**2

    @functools.cached_property
    def _infidelity_intervals(self) -> tuple[Array, Array]:
        mean = self.errors.mean(0).clip(min=0)
        variance = np.maximum(self.errors.var(0, ddof=1), self._normal_variance_of_squares)
        margin = t_point(self.draws) * np.sqrt(variance / self.draws)
        # On the log scale, since squared errors are skewed; past a factor of e² that only gets uselessly wide.
        relative = np.divide(margin, mean, out=np.full_like(mean, np.inf), where=mean > 0)
        low = np.where(relative < 2, mean * np.exp(-relative.clip(max=2)), 0)
        return low, np.where(relative < 2, mean * np.exp(relative.clip(max=2)), mean + margin * np.expm1(2) / 2)

    @functools.cached_property
    def _explained_intervals(self) -> tuple[Array, Array]:
        if not self.stein and self.draws < 4:  # leaving one out then gives ρ near ±1, whatever the truth
            return np.zeros_like(self.rho), np.where(self.aa.any(0), 1.0, 0.0)
        left_out = _correlation(_without_each(self.aa), _without_each(self.ad), _without_each(self.dd))
        if self.stein:
            # Add what the jackknife missed of E[D²]'s error, carried through to ρ.
            missed = (self._normal_variance_of_squares - (self.residuals**2).var(0, ddof=1)).clip(min=0) / self.draws
            variance = jackknife_error(left_out) ** 2 + missed * (self.rho / (2 * self.response)) ** 2
            margin = t_point(self.draws) * np.sqrt(variance)
            low, high = self.rho - margin, self.rho + margin
        else:
            margin = t_point(self.draws) * jackknife_error(_fisher(left_out))
            low, high = np.tanh(_fisher(self.rho) - margin), np.tanh(_fisher(self.rho) + margin)
        return np.minimum(low.clip(0, 1) ** 2, self.explained), np.maximum(high.clip(0, 1) ** 2, self.explained)


def _pair(bounds: tuple[Array, Array], column: int) -> Interval:
    return float(bounds[0][column]), float(bounds[1][column])


def ceiling(terms: Terms, sigma: float, pairs: Array) -> float | None:
    """The most that any map could explain. `pairs` holds gᵢ · (g₁ + … + gᵢ₋₁) for each draw."""
    if terms.draws < 2 or terms.response <= 0:
        return None
    return float(np.clip(sigma**2 * 2 * pairs.sum() / (terms.draws * (terms.draws - 1)) / terms.response, 0, 1))
