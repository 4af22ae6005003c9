"""Copies of a card that have a layer or a baseline of their own, such as `grad_cam@layer3`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.methods.base import Algorithm
from xai_widgets.settings import BASELINES


def _parts(algorithm: Algorithm) -> tuple[str, str | None, str | None]:
    """Its name without a suffix, the setting that a copy has for itself, and the value if this is such a copy."""
    for setting, value in algorithm.overrides.items():
        return algorithm.name.removesuffix(f"@{value}"), setting, value
    return algorithm.name, next((one for one in ("layer", "baseline") if one in algorithm.depends_on), None), None


def at_layer(algorithm: Algorithm, layer: str) -> str:
    """Its name once its card's list is set to that layer."""
    stem, setting, value = _parts(algorithm)
    return f"{stem}@{layer}" if value and setting == "layer" else algorithm.name


def copies_view(algorithms: Sequence[Algorithm], layers: Sequence[str]) -> dict[str, Any]:
    """For each card that can be copied. A copy's list leaves out what its siblings show."""
    names, view = {algorithm.name for algorithm in algorithms}, {}
    for algorithm in algorithms:
        stem, setting, value = _parts(algorithm)
        values = layers[::-1] if setting == "layer" else BASELINES
        if setting and (values or value):
            free = [one for one in values if one == value or f"{stem}@{one}" not in names]
            options = list(dict.fromkeys([*free, value])) if value else []
            card = {"title": algorithm.title, "stem": stem, "setting": setting, "value": value, "options": options}
            view[algorithm.name] = card
    return view


def next_copy(job: Job, name: str) -> str:
    """The name of a new copy of that card. Neighbouring layers look alike, so the ends of the stages go first."""
    classifier, (algorithm,) = job.prepared.classifier, job.prepared.bench.catalogue.chosen([name])
    stem, setting, _ = _parts(algorithm)
    siblings = [method for method in job.methods if _parts(method.algorithm)[0] == stem]
    if setting == "layer":
        values = [*classifier.stage_ends()[::-1], *classifier.layers[::-1]]
        shown = [method.layer.name for method in siblings if method.layer]
    else:
        values = ["blur", *BASELINES]
        shown = [value for method in siblings if isinstance(value := method.settings.baseline, str)]
    for value in values:
        if value not in shown:
            return f"{stem}@{value}"
    raise InputError(f"{algorithm.title} has a card for every {setting} already.")
