"""A method with a layer or a baseline of its own, such as `grad_cam@layer3` or `integrated_gradients@blur`."""

from __future__ import annotations

from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.base import Algorithm, Batch, Maps
from xai_widgets.models.classifier import Classifier
from xai_widgets.records import Frozen
from xai_widgets.settings import BASELINES, Settings


def _override(inner: Algorithm, suffix: str) -> tuple[str, str]:
    """The setting that the text after @ gives, and its value."""
    takes_baseline = "baseline" in inner.depends_on
    if takes_baseline and suffix.lower() in BASELINES:
        return "baseline", suffix.lower()
    if inner.uses_layer and suffix:
        return "layer", suffix
    if inner.uses_layer:
        fix = f"Name a layer after the @, or write {inner.name!r} for the default one."
    elif takes_baseline:
        fix = f"After the @, {inner.title} takes a baseline. {suggest(suffix, BASELINES)}"
    else:
        fix = f"{inner.title} has no layer or baseline to choose. Write {inner.name!r}."
    raise InputError(f"There is no method called {f'{inner.name}@{suffix}'!r}. {fix}")


class Variant(Algorithm):
    """The engine runs it with the `overrides` in its settings, and its title says what they are."""

    def __init__(self, inner: Algorithm, suffix: str) -> None:
        setting, value = _override(inner, suffix)
        self.inner, self.overrides = inner, Frozen({setting: value})
        self.name = f"{inner.name}@{value}"
        self.title = f"{inner.title} at {value}" if setting == "layer" else f"{inner.title} ({value} baseline)"
        self.references, self.follows_paths = inner.references, inner.follows_paths
        self.kind, self.includes_input, self.depends_on = inner.kind, inner.includes_input, inner.depends_on
        self.is_own, self.is_costly = inner.is_own, inner.is_costly

    def maps(self, batch: Batch) -> Maps:
        maps = self.inner.maps(batch)
        self.repeatable = self.inner.repeatable
        return maps

    def passes(self, settings: Settings) -> int:
        return self.inner.passes(settings)

    def notes(self, classifier: Classifier) -> list[str]:
        return self.inner.notes(classifier)

    def comparison_notes(self) -> list[str]:
        return self.inner.comparison_notes()

    def details(self, settings: Settings) -> tuple[str, ...]:
        return self.inner.details(settings.changed(layer=None) if "layer" in self.overrides else settings)
