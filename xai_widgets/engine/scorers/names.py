"""Turns the `metrics` keyword into scorers."""

from __future__ import annotations

from typing import Any

from xai_widgets.checks import short
from xai_widgets.engine.scorers.base import Scorer
from xai_widgets.engine.scorers.built_in import BUILT_IN
from xai_widgets.engine.scorers.metric import Metric, names_taken_by
from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.names import folded
from xai_widgets.settings import Settings

# A metric also goes by the name of any of its columns.
_BY_NAME = {
    folded(name): scorer
    for scorer in BUILT_IN
    for name in (scorer.name, scorer.title, *(column.key for column in scorer.columns))
}
_BY_NAME["localization"] = _BY_NAME["localisation"]


def scorers_for(settings: Settings) -> list[Scorer]:
    """In the order asked, each once."""
    if settings.metrics is None:
        return [scorer for scorer in BUILT_IN if scorer.is_default(settings)]
    own = list(dict.fromkeys(metric for metric in settings.metrics if isinstance(metric, Metric)))
    for place, metric in enumerate(own):
        for other in own[:place]:
            if names_taken_by(metric.name) & names_taken_by(other.name):
                raise InputError(f"The metrics {other.name!r} and {metric.name!r} would share a column. Rename one.")
    known = _BY_NAME | {folded(metric.name): metric._scorer for metric in own}
    return list(dict.fromkeys(_find(metric, known) for metric in settings.metrics))


def _find(metric: Any, known: dict[str, Scorer]) -> Scorer:
    if isinstance(metric, Metric):
        return metric._scorer
    if not isinstance(metric, str):
        raise InputError(f"metrics holds {short(metric)}. Give a name, or Metric(fn, name=..., better=...).")
    if folded(metric) not in known:
        options = suggest(metric, (scorer.name for scorer in known.values()))
        raise InputError(f"There is no metric called {metric!r}. {options} Pass your own as a Metric object.")
    return known[folded(metric)]
