"""Compares methods two at a time, on the images that both have. A mean over easier images must not win."""

from __future__ import annotations

import numpy as np
import pandas as pd


def shared_means(values: pd.DataFrame) -> pd.DataFrame:
    """From images × methods: the mean of the row's method over the images that the column's method has too."""
    return pd.DataFrame({other: values[values[other].notna()].mean() for other in values}, index=values.columns)


def standings(values: pd.DataFrame) -> pd.Series:
    """How many methods each one beats, less how many beat it, where higher is better. NaN without any value.

    If all have the same images, this orders them as their means do.
    """
    means = shared_means(values)
    return np.sign(means - means.T).sum(axis=1).where(values.notna().any())
