"""Each model's σ and r. Given ones are the same for all; the defaults follow each model's units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xai_widgets.axes import PICTURE
from xai_widgets.settings import SCALES, DefaultScale, Settings
from xai_widgets.study.store.manifest import axes_of

_UNITS = (1, 255)
_POWERS_OF_TEN = tuple(10.0**power for power in range(-45, 13))  # the units of signals and volumes


def _defaults(name: str, stored: Mapping[str, Any]) -> set[float]:
    """The default σ or r, in each unit that the study's inputs may have."""
    units = _UNITS if axes_of(stored) == PICTURE else _UNITS + _POWERS_OF_TEN
    return {Settings().in_units(unit)[name] for unit in units}


def scales_of(manifest: Mapping[str, Any], model: str) -> dict[str, float]:
    own = manifest["models"].get(model, {}).get("scales") or {}
    return {name: own.get(name, manifest["settings"][name]) for name in SCALES}


def kept_scales(settings: Settings, stored: Mapping[str, Any], model: str) -> dict[str, float]:
    """The defaults that a stored model was scored at, for those that the run does not give."""
    before = scales_of(stored, model) if model in stored["models"] else {}
    return {
        name: value
        for name, value in before.items()
        if isinstance(settings[name], DefaultScale) and value in _defaults(name, stored)
    }


def changed_scales(stored: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """σ and r as they were and as they are, if they differ. A new model may have the default in other units."""
    pairs = (
        (model, name, before, scales_of(run, model)[name])
        for model in run["models"]
        for name, before in scales_of(stored, model).items()
    )
    return {
        name: (before, now)
        for model, name, before, now in pairs
        if before != now and (model in stored["models"] or not {before, now} <= _defaults(name, stored))
    }


def with_scales(manifest: Mapping[str, Any], scales: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
    """The first model's become the study's settings, and any that differ go with their model."""
    shared = scales[next(iter(manifest["models"]))]
    models = {
        model: stored | {"scales": {name: v for name, v in scales[model].items() if v != shared[name]} or None}
        for model, stored in manifest["models"].items()
    }
    return {**manifest, "settings": {**manifest["settings"], **shared}, "models": models}


def joined_scales(stored: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Every model's σ and r after the run. One that it leaves out follows a change of an unused setting."""
    changed = {name: now for name, (_, now) in changed_scales(stored, run).items()}
    kept = {model: scales_of(stored, model) | changed for model in stored["models"]}
    return kept | {model: scales_of(run, model) for model in run["models"]}


def other_scales_in_words(manifest: Mapping[str, Any], titles: Mapping[str, str]) -> str:
    """The σ and r of the models in `titles` that differ from the study's. Empty if there are none."""
    symbols = dict(zip(SCALES, "σr", strict=True))
    found = [
        f"{' and '.join(f'{symbols[name]} = {value:g}' for name, value in own.items())} in the units of {title}"
        for model, title in titles.items()
        if (own := manifest["models"][model].get("scales"))
    ]
    return ", ".join(found)
