"""What a study records about itself, and whether a run may add to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xai_widgets.errors import InputError
from xai_widgets.export.stored import library_versions
from xai_widgets.images.read import printable
from xai_widgets.methods.method import Method
from xai_widgets.methods.names import as_setting
from xai_widgets.study.entries import Entry
from xai_widgets.study.fingerprints import code_mark, differences, tensor_hash
from xai_widgets.study.store import FORMAT, VERSION

_SHARED = ("target", "noise_std", "radius", "n_samples", "perturbation", "square_size", "ig_steps", "estimator", "seed")


def describe_run(entries: Sequence[Entry], root: Path | None, images: int) -> dict[str, Any]:
    bench = entries[0].bench
    settings = {name: bench.settings[name] for name in _SHARED} | {
        "sensitivity_samples": bench.settings.sensitivity_draws
    }
    baseline = bench.settings.baseline
    settings["baseline"] = baseline if isinstance(baseline, str) else f"tensor {tensor_hash(baseline)}"
    methods = {}
    for algorithm in bench.catalogue.chosen(bench.settings.methods):
        method = as_setting(algorithm)
        code = code_mark(method.fn) if isinstance(method, Method) else None
        methods[algorithm.name] = {"title": algorithm.title, "kind": algorithm.kind, "code": code}
    models = {
        entry.name: {
            **entry.marks,
            "spec": entry.source if isinstance(entry.source, str) else None,
            "labels": None if entry.settings.labels is None else list(entry.settings.labels),
            "images": images,
        }
        for entry in entries
    }
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "versions": library_versions(),
        "settings": settings,
        "methods": methods,
        "models": models,
        "image_root": None if root is None else printable(str(root)),
    }


def merged(
    stored: dict[str, Any] | None,
    run: dict[str, Any],
    entries: Sequence[Entry],
    gives_stored_rows: Callable[[str], bool],
) -> dict[str, Any]:
    """The manifest after this run joins the study. Refuses a run whose rows would not be comparable."""
    if stored is None:
        return run
    found = [
        f"{name} was {stored['settings'][name]!r} and is now {value!r}"
        for name, value in run["settings"].items()
        if stored["settings"][name] != value
    ]
    if stored["methods"].keys() != run["methods"].keys():
        found.append(f"methods were {', '.join(stored['methods'])} and are now {', '.join(run['methods'])}")
    for entry in entries:
        if entry.name in stored["models"]:
            found += [
                f"the model {entry.name} has changed {what}"
                for what in differences(stored["models"][entry.name], entry.marks)
            ]
    for name, method in run["methods"].items() if not found else ():
        before = stored["methods"][name]
        if before["kind"] != method["kind"] or (before["code"] != method["code"] and not gives_stored_rows(name)):
            found.append(f"the method {name} has changed")
    if found:
        raise refusal(found)
    models = dict(stored["models"])
    for name, model in run["models"].items():
        models[name] = models.get(name, model) | {"images": max(model["images"], models.get(name, model)["images"])}
    methods = {name: run["methods"][name] for name in stored["methods"]}
    return stored | {"methods": methods, "models": models, "image_root": stored["image_root"] or run["image_root"]}


def refusal(found: list[str]) -> InputError:
    return InputError(
        f"This run differs from the study in that folder: {'; '.join(found)}. Nothing was changed. "
        "Restore that, or choose another folder for out."
    )
