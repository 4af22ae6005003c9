"""The removal test's verdict: names a method only if it leads the others, chance and the blind rivals."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xai_widgets.metrics.dots import Array
from xai_widgets.metrics.infidelity import t_point
from xai_widgets.records import Interval, Verdict

FEWEST_DRAWS = 5
NEAR_TIE = 0.15  # a lead under this share of the leader's gain
_BEATS_CHANCE = 0.9  # of the draws. A rank, and no test of the mean: one of several blind maps is always truly lucky.
_ROUNDING = 1e-4  # two routes to the same map differ by less than this share of the gain


def mean_interval(per_draw: Array) -> Interval | None:
    """The 95% t interval of the mean."""
    if len(per_draw) < 2:
        return None
    margin = t_point(len(per_draw)) * float(per_draw.std(ddof=1)) / len(per_draw) ** 0.5
    return float(per_draw.mean()) - margin, float(per_draw.mean()) + margin


def _leads(own: Array, other: Array) -> bool:
    interval = mean_interval(own - other)
    return interval is not None and interval[0] > _ROUNDING * abs(own.mean())


def _is_near(own: Array, other: Array) -> bool:
    return bool(own.mean() - other.mean() < NEAR_TIE * own.mean())


def _against(own: Array, other: Array) -> str:
    """Two gains, with the digits that it takes to tell them apart."""
    for digits in (2, 3):
        first, second = (np.format_float_positional(g.mean(), digits, fractional=False, trim="-") for g in (own, other))
        if first != second:
            break
    return f"{first} against {second}".replace("-", "−")


def decide(methods: Mapping[str, Array], controls: Mapping[str, Array], titles: Mapping[str, str]) -> Verdict:
    """From each method's and each control's gain in every draw."""
    name, *others = sorted(methods, key=lambda name: -methods[name].mean())
    own, title, chance, edges = methods[name], titles[name], controls["chance"], controls["edges"]
    if not any(gain.any() for gain in (*methods.values(), *controls.values())):
        return Verdict(
            None, "No winner: removing parts of the image did not change the model's output; try another baseline."
        )
    if len(own) < FEWEST_DRAWS:
        return Verdict(None, f"No winner: {title} leads, but {len(own)} removal draws are too few; try 10 or more.")
    if (wins := int((own > chance).sum())) < _BEATS_CHANCE * len(own):
        return Verdict(None, f"No winner: {title} leads, but beats a random map in only {wins} of {len(own)} draws.")
    for rival, words in ((edges, "an edge detector"), (controls["centre"], "a blob in the centre")):
        if own.mean() - rival.mean() <= _ROUNDING * abs(own.mean()):
            text = f"No winner: {title} leads, but {words} does as well without the model ({_against(own, rival)})."
            return Verdict(None, text)

    near_tie = bool(others) and _is_near(own, methods[others[0]])
    edges_as_good = _is_near(own, edges) or not _leads(own, edges)
    aside = f"; an edge detector does about as well ({_against(own, edges)})" if edges_as_good else ""
    if unbeaten := [other for other in others if not _leads(own, methods[other])]:
        rival_title, figures = titles[unbeaten[0]], _against(own, methods[unbeaten[0]])
        further = [titles[other] for other in unbeaten[1:]]
        if _is_near(own, methods[unbeaten[0]]):
            text = f"No winner: {title} and {rival_title} are in a near tie ({figures})"
            text += f", and {' or '.join(further)} may be as good" if further else ""
        else:
            rivals = " or ".join([f"{rival_title} ({figures})", *further])
            text = f"No winner: {title} leads, but these draws cannot tell it from {rivals}; try more"
        return Verdict(None, f"{text}{aside}.", leader=name, near_tie=near_tie)
    text = f"{title} {'best finds' if others else 'finds'} the regions that the model needs"
    if near_tie:
        text += f", but in a near tie with {titles[others[0]]} ({_against(own, methods[others[0]])})"
    else:
        text += ", ahead of chance" if edges_as_good else ", ahead of an edge detector and of chance"
    return Verdict(name, f"{text}{aside}.", leader=name, near_tie=near_tie)
