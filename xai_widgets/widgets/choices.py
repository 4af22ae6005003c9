"""What an explorer's controls offer, and which of its numbers each setting can change."""

from __future__ import annotations

from typing import Any

from xai_widgets.engine.workbench import Workbench
from xai_widgets.export.fields import LIVE_SETTINGS, OWN, fields_view, settings_view
from xai_widgets.export.view import metrics_view
from xai_widgets.export.wording import score_of
from xai_widgets.metrics.base import Scorer
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.metrics.names import scorers_for
from xai_widgets.records import TaskName
from xai_widgets.settings import DECLARED, Settings


def map_settings(bench: Workbench, settings: Settings) -> set[str]:
    """The settings that change a map, with "image" for the picture itself and "attempt" for a retry."""
    methods = bench.catalogue.chosen(settings.methods)
    own = (name for method in methods for name in method.run_settings)
    return {"image", "attempt", "prompts", "target", "region", "methods", *own}


def settings_of(scorer: Scorer) -> set[str]:
    """The settings that change the metric's numbers although the maps stay."""
    return {*scorer.depends_on, *scorer.counted_by}


class Choices:
    """Keeps the user's own metrics and tensors, so that a control can switch away from them and back."""

    def __init__(self) -> None:
        self._scorers: dict[str, Scorer] = {scorer.name: scorer for scorer in BUILT_IN}
        self._own: dict[str, Any] = {}

    def adopt_metrics(self, settings: Settings, metrics: Any) -> tuple[Any, ...]:
        """The `metrics` trait's value, in which None has become the default names."""
        scorers = scorers_for(settings.changed(metrics=self.meant("metrics", metrics)))
        self._scorers = self._scorers | {scorer.name: scorer for scorer in scorers}
        return tuple(scorer.as_setting for scorer in scorers)

    def remember(self, name: str, value: Any) -> Any:
        if DECLARED[name].options and not isinstance(value, str):
            self._own = self._own | {name: value}
        return value

    def meant(self, name: str, value: Any) -> Any:
        """The value, with the user's object in place of the word that the view has for it."""
        if name == "metrics" and isinstance(value, list | tuple):
            return [self._scorers[m].as_setting if isinstance(m, str) and m in self._scorers else m for m in value]
        return self._own.get(name, value) if isinstance(value, str) and value == OWN else value

    def view(self, bench: Workbench, settings: Settings, unit: float, task: TaskName) -> dict[str, Any]:
        settings = settings.in_units(unit)
        scorers, of_maps = scorers_for(settings), map_settings(bench, settings)
        needs = {scorer.name: of_maps | settings_of(scorer) for scorer in scorers}
        ignores = {name: [one for one in LIVE_SETTINGS if one not in needed] for name, needed in needs.items()}
        titles = {name: scorer.title for name, scorer in self._scorers.items()}
        return {
            "settings": settings_view(settings),
            "fields": fields_view(settings, titles, self._own, set().union(*needs.values()), unit),
            **metrics_view([scorer.info(settings, {}) for scorer in scorers], score_of(settings.output, task), ignores),
        }
