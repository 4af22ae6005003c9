"""Turns the `metrics` keyword into scorers."""

from __future__ import annotations

import itertools
from typing import Any

from xai_widgets.checks import short
from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.names import folded
from xai_widgets.metrics.base import Scorer
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.metrics.custom import Metric, names_taken_in
from xai_widgets.settings import Settings

# A metric also goes by the name of any of its columns.
_BY_NAME = {
    folded(name): scorer
    for scorer in BUILT_IN
    for name in (scorer.name, scorer.title, *(column.key for column in scorer.columns))
}
_BY_NAME["localization"] = _BY_NAME["localisation"]


def scorers_for(settings: Settings) -> list[Scorer]:
    """The metrics asked for, in order. A user's may bear a name of ours, unless both are asked for."""
    if settings.metrics is None:
        return [scorer for scorer in BUILT_IN if scorer.is_default(settings)]
    own = {folded(metric.name): metric._scorer for metric in settings.metrics if isinstance(metric, Metric)}
    scorers = list(dict.fromkeys(_find(metric, own | _BY_NAME) for metric in settings.metrics))
    for first, second in itertools.combinations(scorers if own else (), 2):
        if names_taken_in(first) & names_taken_in(second):
            raise InputError(f"The metrics {first.name!r} and {second.name!r} would share a column. Rename yours.")
    return scorers


def _find(metric: Any, known: dict[str, Scorer]) -> Scorer:
    if isinstance(metric, Metric):
        return metric._scorer
    if not isinstance(metric, str):
        raise InputError(f"metrics holds {short(metric)}. Give a name, or Metric(fn, name=..., better=...).")
    if folded(metric) not in known:
        options = suggest(metric, (scorer.name for scorer in known.values()))
        raise InputError(f"There is no metric called {metric!r}. {options} Pass your own as a Metric object.")
    return known[folded(metric)]
