"""Intervals of means over images, and comparisons of methods on the images that they share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from xai_widgets.numerics import Array

_RESAMPLES = 1000
_Z = 1.959963984540054


def bootstrap_intervals(values: Array) -> Array:
    """(2, columns): 95% percentile intervals of each column's mean, resampling rows. NaN is left out."""
    known = np.isfinite(values)
    filled, count = np.where(known, values, 0), len(values)
    generator, means = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // 50):
        weights = np.stack(
            [np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(50)]
        ).astype(float)
        drawn = weights @ known
        means.append(np.divide(weights @ filled, drawn, out=np.full(drawn.shape, np.nan), where=drawn > 0))
    bounds = pd.DataFrame(np.vstack(means)).quantile([0.025, 0.975]).to_numpy()
    return np.where(known.sum(0) > 1, bounds, np.nan)


def wilson_intervals(hits: pd.DataFrame) -> Array:
    """(2, columns), for values from 0 to 1. A bootstrap would claim certainty where all images agree."""
    share, count = hits.mean(), hits.count().where(hits.count() > 1)
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return np.stack([np.minimum(middle - reach, share), np.maximum(middle + reach, share)]).clip(0, 1)


def shared_means(values: pd.DataFrame) -> pd.DataFrame:
    """From images × methods: the mean of the row's method over the images that the column's method has too."""
    return pd.DataFrame({other: values[values[other].notna()].mean() for other in values}, index=values.columns)


def standings(values: pd.DataFrame) -> pd.Series:
    """How many methods each one beats, less how many beat it, where higher is better. NaN without any value.

    If all have the same images, this orders them as their means do.
    """
    means = shared_means(values)
    return np.sign(means - means.T).sum(axis=1).where(values.notna().any())
