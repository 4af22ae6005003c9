"""Compares two methods image by image."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from xai_widgets.columns import Column
from xai_widgets.errors import InputError
from xai_widgets.numerics import Array, t_point
from xai_widgets.study.paper.chosen import Chosen
from xai_widgets.study.report.view import View

_ROUNDING = 1e-5  # of the larger value: two routes to one float32 map must tie


def half_interval(values: pd.Series) -> float:
    """Half the width of the mean's 95% t interval. NaN for fewer than two values."""
    return t_point(values.count()) * float(values.sem()) if values.count() > 1 else np.nan


def differences(first: pd.Series, second: pd.Series) -> pd.Series:
    """The first values less the second, on the images that both have."""
    gaps = first - second
    return gaps.mask(gaps.abs() <= _ROUNDING * np.maximum(first.abs(), second.abs()), 0).dropna()


def t_test(gaps: pd.Series) -> float:
    """The two-sided p-value."""
    if len(gaps) < 2:
        return np.nan
    if not (error := gaps.sem()):
        return float(not gaps.any())
    return float(2 * stats.t.sf(abs(gaps.mean()) / error, len(gaps) - 1))


def _wilcoxon(gaps: pd.Series) -> float:
    if len(gaps) < 2:
        return np.nan
    return float(stats.wilcoxon(gaps[gaps != 0]).pvalue) if gaps.any() else 1.0


def holm(p_values: Array) -> Array:
    """Holm's correction. A NaN stays, and does not count as a test."""
    count = np.isfinite(p_values).sum()
    order, corrected = np.argsort(p_values)[:count], np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)).clip(max=1)
    return corrected


def _comparison(gaps: pd.Series, column: Column) -> dict[str, Any]:
    leads, mean, half = -gaps if column.better == "lower" else gaps, gaps.mean(), half_interval(gaps)
    return {
        "better": column.better,
        "images": len(gaps),
        "difference": mean,
        "difference_low": mean - half,
        "difference_high": mean + half,
        "wins": int((leads > 0).sum()),
        "ties": int((leads == 0).sum()),
        "losses": int((leads < 0).sum()),
        "t_p": t_test(gaps),
        "wilcoxon_p": _wilcoxon(gaps),
    }


def paired_frame(view: View, a: Any, b: Any, metrics: Any, models: Any) -> pd.DataFrame:
    everything = Chosen(view)
    (method,) = everything.names("methods", [a])
    opponents = [name for name in everything.names("methods", b) if name != method]
    if not opponents:
        raise InputError(f"There is no other method to compare {method!r} with. Name one, or add one to the study.")
    chosen, rows = Chosen(view, models=models, methods=[method, *opponents], metrics=metrics), []
    for model in chosen.models:
        for column in chosen.columns:
            values = chosen.values(model, column)
            rows += [
                {"model": model, "metric": column.key, "method": method, "opponent": opponent}
                | _comparison(differences(values[method], values[opponent]), column)
                for opponent in opponents
            ]
    chosen.warn_of_doubts()
    frame = pd.DataFrame(rows)
    return frame.assign(**{f"{test}_holm": holm(frame[test].to_numpy(float)) for test in ("t_p", "wilcoxon_p")})
