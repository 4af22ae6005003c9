"""What a run says about itself, and the manifest once it has joined a study."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from xai_widgets.errors import InputError
from xai_widgets.export.stored import library_versions
from xai_widgets.from_plain import plain
from xai_widgets.methods.names import Catalogue, as_setting
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.metrics.names import scorers_for
from xai_widgets.migrations.studies import new_id
from xai_widgets.settings import BACKGROUNDS, DECLARED, SCALES, Settings
from xai_widgets.study.compute.fingerprints import differences
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.inputs.items import Item
from xai_widgets.study.resume.dropping import Drop
from xai_widgets.study.store.layout import StoredMetric, metrics_of
from xai_widgets.study.store.manifest import (
    FORMAT,
    VERSION,
    Manifest,
    StoredMethod,
    method_names,
    repeated_column,
    stored_background,
)
from xai_widgets.study.store.scales import changed_scales, joined_scales, kept_scales, with_scales

# Older studies were computed with values that no call of their time could name; and masks need not be given again.
_INHERITED = ("precision", "mask_label")
_NEVER_FREE = {"seed", "baseline"}  # any method may depend on these
WAY_ON_FOR_MODELS = "Restore that, give the model a new name to score it beside the old one"


def refusal(found: Sequence[str], way_on: str = "Restore that") -> InputError:
    return InputError(
        f"This run differs from the study in that folder: {'; '.join(found)}. Nothing was changed. "
        f"{way_on}, or choose another folder for out."
    )


def completed(settings: Settings, named: Collection[str], stored: Manifest | None, model: str, masks: bool) -> Settings:
    """The settings with their methods and metrics spelt out: the study's own, then those that the run adds."""
    scorers = {scorer.name: scorer.as_setting for scorer in scorers_for(settings)}
    if settings.metrics is None:
        for_masks = {scorer.name: scorer.name for scorer in BUILT_IN if masks and "mask" in scorer.depends_on}
        scorers = ({} if stored else scorers) | for_masks
    if stored is None:
        return settings.changed(metrics=list(scorers.values()))
    algorithms = Catalogue(settings.methods).chosen(settings.methods) if "methods" in named else []
    methods = {algorithm.name: as_setting(algorithm) for algorithm in algorithms}
    if absent := [name for name, method in stored["methods"].items() if method["own"] and name not in methods]:
        now = [name for name in dict.fromkeys([*stored["methods"], *methods]) if name not in absent]
        raise refusal(
            [f"methods were {', '.join(stored['methods'])} and are now {', '.join(now) or 'none'}"],
            f"Pass your method {absent[0]} again, remove it with Study.open(out).drop(methods={absent!r})",
        )
    ours = {name: name for name, metric in stored["metrics"].items() if not metric["own"]}
    if not (metrics := list((ours | scorers).values())):
        raise refusal([f"metrics were {', '.join(stored['metrics'])} and are now none"], "Pass your Metric again")
    inherited = {name: stored["settings"][name] for name in _INHERITED if name not in named}
    uses_fill = any("fill" in metric["info"]["depends_on"] for metric in stored["metrics"].values())
    if uses_fill and "fill" not in named and stored["settings"]["fill"] == stored["settings"]["baseline"]:
        inherited["fill"] = settings.baseline  # as in every version 2 study
    return settings.changed(
        methods=list((method_names(stored) | methods).values()),
        metrics=metrics,
        labels=settings.labels or stored["models"].get(model, {}).get("labels"),
        prompts=settings.prompts or stored["models"].get(model, {}).get("prompts"),
        window=settings.window or stored["models"].get(model, {}).get("window"),
        **kept_scales(settings, stored, model),
        **inherited,
    )


def describe_run(entries: Sequence[StudyModel], images: int, *, targets: bool) -> Manifest:
    """The manifest of a study that has only this run."""
    bench = entries[0].bench
    given = bench.settings
    settings = {name: given[name] for name, setting in DECLARED.items() if setting.scope == "run"}
    settings["sensitivity_samples"] = given.sensitivity_draws
    settings["mask_label"] = given.plain()["mask_label"]
    settings |= {name: stored_background(given[name]) for name in BACKGROUNDS}

    shared = given.changed(layer=None)
    run = {
        "format": FORMAT,
        "format_version": VERSION,
        "id": new_id(),
        "versions": library_versions(),
        "settings": settings,
        "methods": {},
        "metrics": {one.name: plain(StoredMetric.of(one, shared)) for one in scorers_for(given)},
        "models": {
            entry.name: {
                **entry.marks,
                "spec": entry.source if isinstance(entry.source, str) else None,
                "labels": None if entry.settings.labels is None else list(entry.settings.labels),
                "images": images,
                "targets": targets,
                "probe": None,
            }
            for entry in entries
        },
        "details": {},
        "image_root": None,
        "inputs": [],
        "inherited": [],
        "revisions": {},
    }
    return with_inputs_of(run, entries)


def with_inputs_of(run: Manifest, entries: Sequence[StudyModel]) -> Manifest:
    """The run with σ, r and its methods' details as they stand. They are fixed once a model has seen an image."""
    bench = entries[0].bench
    shared = bench.settings.changed(layer=None)
    methods = {
        one.name: plain(StoredMethod(one.title, one.kind, isinstance(as_setting(one), Method), one.info(shared)))
        for one in bench.catalogue.chosen(shared.methods)
    }
    run = run | {"methods": methods}
    return with_scales(run, {entry.name: {name: float(entry.settings[name]) for name in SCALES} for entry in entries})


def has_same_masks(stored: Manifest, run: Manifest) -> bool:
    """Whether `mask_label` leaves the stored scores as they are. Where none was needed, "any" gives the same."""
    before, now = stored["settings"]["mask_label"], run["settings"]["mask_label"]
    return before == now or (before is None and now == "any")


def _changed_settings(stored: Manifest, run: Manifest) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each changed setting that a stored number depends on."""
    used = {
        name for metric in metrics_of(stored).values() for name in (*metric.info.depends_on, *metric.info.counted_by)
    }
    used |= {name for method in stored["methods"].values() for name in method["info"]["settings"]} | _NEVER_FREE
    free = {name for scorer in BUILT_IN for name in (*scorer.depends_on, *scorer.counted_by)}
    if not any(method["own"] for method in stored["methods"].values()):  # version 1 did not say what those use
        free |= {name for method in Catalogue([]).offered() for name in method.depends_on}
    free -= used | ({"mask_label"} if "mask" in used else set())
    if has_same_masks(stored, run):
        free.add("mask_label")
    pairs = {name: (stored["settings"][name], now) for name, now in run["settings"].items()}
    pairs = {name: pair for name, pair in pairs.items() if name not in SCALES} | changed_scales(stored, run)
    return {name: (before, now) for name, (before, now) in pairs.items() if name not in free and before != now}


def _way_on(stored: Manifest, run: Manifest, changed: Collection[str], recomputed: Drop) -> str:
    """Names `recompute` only if this run would pass with it. `stored` lacks what is `recomputed` already."""
    methods = {name: one["info"]["settings"] for name, one in stored["methods"].items()}
    metrics = {name: (*one.info.depends_on, *one.info.counted_by) for name, one in metrics_of(stored).items()}
    users = Drop(*(frozenset(n for n, used in one.items() if set(used) & {*changed}) for one in (methods, metrics)))
    if _changed_settings(users.from_manifest(stored), run):
        return "Restore that"
    names = sorted(users.methods | users.metrics | recomputed.methods | recomputed.metrics)
    return f"Restore that, pass recompute={names!r} (--recompute {shlex.join(names)}) to replace those scores"


def refuse_declared(
    stored: Manifest, run: Manifest, entries: Sequence[StudyModel], images: Sequence[Item], recomputed: Drop
) -> None:
    """The differences that settings and hashes show."""
    changed = _changed_settings(stored, run)
    found = [f"{name} was {before!r} and is now {now!r}" for name, (before, now) in changed.items()]
    of_models = [
        f"the model {entry.name} has changed {what}"
        for entry in entries
        if entry.name in stored["models"]
        for what in differences(stored["models"][entry.name], entry.marks, images)
    ]
    if of_models:
        raise refusal(found + of_models) if found else refusal(of_models, WAY_ON_FOR_MODELS)
    if found:
        raise refusal(found, _way_on(stored, run, changed, recomputed))


def merged(stored: Manifest | None, run: Manifest) -> Manifest:
    """The manifest after the run has joined the study."""
    manifest = run
    if stored is not None:
        models = dict(stored["models"])
        for name, model in run["models"].items():
            before = models.get(name, model)
            models[name] = before | {
                "labels": before["labels"] or model["labels"],
                "preprocess": before["preprocess"] or model["preprocess"],
                "window": before["window"] or model["window"],
                "images": max(model["images"], before["images"]),
                "targets": model["targets"],
                "truth": before.get("truth") or model.get("truth"),
                "task": before.get("task") or model.get("task"),
                "probe": _merged_probe(before["probe"], model["probe"]),
            }
        manifest = stored | {
            "settings": stored["settings"] | run["settings"],
            "methods": run["methods"]
            | {name: m for name, m in stored["methods"].items() if name not in run["methods"]},
            "metrics": stored["metrics"] | run["metrics"],
            "models": models,
            "details": _merged_details(stored["details"], run["details"]),
            "revisions": run["revisions"] or stored["revisions"],
            "image_root": run["image_root"] or stored["image_root"],
            "inputs": list(dict.fromkeys([*stored["inputs"], *run["inputs"]])),
        }
        manifest = with_scales(manifest, joined_scales(stored, run))
    if name := repeated_column(manifest):
        raise InputError(f"The study has a column called {name!r} already. Give your metric another name.")
    return manifest


def _merged_probe(before: Mapping[str, Any] | None, now: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The first sketches stay, so that small changes cannot add up."""
    if before is None or now is None or any(before[key] != now[key] for key in ("shape", "low", "high", "target")):
        return before or now
    machine = before["machine"] if before["machine"] == now["machine"] else "several"
    added = {kind: now[kind] | before[kind] for kind in ("methods", "metrics")}
    return before if added == {kind: before[kind] for kind in added} else {**before, **added, "machine": machine}


def _merged_details(before: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    widths = ("integer", "number", "text")
    return {**before, **{name: max(kind, before.get(name, kind), key=widths.index) for name, kind in now.items()}}
