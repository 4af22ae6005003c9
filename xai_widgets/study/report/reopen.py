"""Rebuilds one row of a study, without running any code that only its folder names."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xai_widgets.axes import VOLUME
from xai_widgets.errors import Caution, InputError
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.custom import Metric
from xai_widgets.models.loading.spec import LIBRARIES, split_spec
from xai_widgets.settings import BACKGROUNDS, DECLARED, ClassIndex, Settings
from xai_widgets.study.compute.fingerprints import differences
from xai_widgets.study.compute.models import PER_MODEL, StudyModel, named_models, settings_by_model
from xai_widgets.study.compute.saved_maps import map_digest, sources_in
from xai_widgets.study.inputs.images import find_images
from xai_widgets.study.inputs.items import ImageSet, Item
from xai_widgets.study.inputs.masks import NOT_AT_HAND, Masks, load_mask
from xai_widgets.study.resume.checks import stored_probe
from xai_widgets.study.resume.probe import same_model, same_output, take_probe
from xai_widgets.study.store.folder import Store
from xai_widgets.study.store.manifest import Manifest, method_names, stored_background
from xai_widgets.study.store.scales import scales_of


@dataclass(frozen=True, eq=False)
class Origin:
    """What the user has handed over in this process, as opposed to what a folder merely names."""

    models: Mapping[str, Any] = field(default_factory=dict)
    images: ImageSet | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    masks: Masks | None = None

    def extended(
        self, store: Store, /, models: Any = None, images: Any = None, masks: Any = None, **settings: Any
    ) -> Origin:
        found = self.images if images is None else find_images(images, None, lambda: _is_of_volumes(store))
        given = self.masks
        if masks is not None or settings.get("mask") is not None:
            given = Masks(masks, settings.get("mask"))
            if found is None and masks is not None:
                raise InputError("masks are matched to images by name or position. Pass images with them.")
        if given is not None and found is not None and (masks is not None or images is not None):
            found = given.apart_from(found)
            given = given.matched(found)
        sources = {**self.models, **({} if models is None else named_models(models))}
        return Origin(sources, found, {**self.keywords, **settings}, given)

    def renamed(self, names: Mapping[str, str]) -> Origin:
        """A copy with other names for the study's models."""

        def by_new_name(given: Any) -> Any:
            return {names.get(key, key): one for key, one in given.items()} if isinstance(given, Mapping) else given

        if all(old == new for old, new in names.items()):
            return self
        own = {key: by_new_name(value) for key, value in self.keywords.items() if key in PER_MODEL}
        return replace(self, models=by_new_name(self.models), keywords={**self.keywords, **own})

    @functools.cached_property
    def items(self) -> dict[str, Item]:
        return {item.name: item for item in self.images.items} if self.images else {}


def _is_of_volumes(store: Store) -> bool:
    manifest = store.manifest()
    probes = [stored_probe(manifest, name) for name in manifest["models"]] if manifest else []
    return any(probe and len(probe.shape) - 1 == VOLUME for probe in probes)


def image_of(row: Any, origin: Origin) -> Any:
    """The row's image, checked against its digest."""
    places = [origin.items.get(row.image)]
    places += [Item(row.image, Path(row.path))] if isinstance(row.path, str) and Path(row.path).exists() else []
    image = next((image for item in places if item and (image := item.load()).digest == row.digest), None)
    if image is None:
        raise InputError(
            f"{row.image} is missing, or has changed since the study. Pass its images: Study.open(out, images=...)."
        )
    if isinstance(image.decoded, str):
        raise InputError(image.decoded)
    return image.decoded


def row_keywords(row: Any, origin: Origin, manifest: Manifest) -> dict[str, Any]:
    """The keywords that belong to the row's image. A mask that is away or has changed says so in its cells."""
    shared = manifest["settings"]["target"]  # for a detector, a number there is a detection, and the row's its class
    target = shared if isinstance(shared, int) else ClassIndex(row.target)
    keywords: dict[str, Any] = {"seed": int(row.seed), "target": target}
    if isinstance(row.mask_digest, str):
        masks = [origin.masks.load(origin.items.get(row.image) or Item(row.image, None))] if origin.masks else []
        masks += [load_mask(row.mask_path)] if isinstance(row.mask_path, str) and Path(row.mask_path).is_file() else []
        keywords["mask"] = next((mask.content for mask in masks if mask.digest == row.mask_digest), NOT_AT_HAND)
    return keywords


def refuse_changed_maps(rows: Iterable[Mapping[str, Any]], origin: Origin) -> None:
    """A saved map can change while its method does not."""
    given = origin.keywords.get("methods", ())
    sources = sources_in(given if isinstance(given, list | tuple) else [given])
    for row in (row for row in rows if row["method"] in sources and isinstance(row["map_digest"], str)):
        if map_digest(sources[row["method"]], row["model"], row["image"]) not in (row["map_digest"], None):
            raise InputError(
                f"The map of {row['image']} in {row['method']} is not the one that was scored. Restore it, or run "
                f"compare with recompute=[{row['method']!r}]."
            )


def _changed(own: Method | Metric) -> InputError:
    kind = "method" if isinstance(own, Method) else "metric"
    return InputError(f"Your {kind} {own.name} has changed since the study. Pass the one that was used.")


def _keywords(name: str, manifest: Manifest, given: Settings, methods: list[str]) -> dict[str, Any]:
    stored = manifest["models"][name]
    keywords = {key: given[key] for key, setting in DECLARED.items() if setting.scope in ("model", "machine")}
    keywords |= {**manifest["settings"], "labels": stored["labels"], "layer": stored["layer"]}
    keywords |= scales_of(manifest, name) | {key: given[key] or stored[key] for key in ("window", "prompts")}
    if given.preprocess is None and isinstance(stored["preprocess"], str):
        keywords["preprocess"] = stored["preprocess"]
    keywords["output"] = stored["output"]
    for key in (key for key in BACKGROUNDS if keywords[key].startswith("tensor")):
        passed = {stored_background(given[one]): given[one] for one in BACKGROUNDS}  # one tensor may serve as both
        if keywords[key] not in passed:
            raise InputError(f"The study's {key} tensor is not stored. Pass it: Study.open(out, {key}=...).")
        keywords[key] = passed[keywords[key]]
    own = {method.name: method for method in given.methods if isinstance(method, Method)}
    if missing := [key for key in methods if manifest["methods"][key]["own"] and key not in own]:
        raise InputError(f"Your method {missing[0]} is not stored. Pass it: Study.open(out, methods=[...]).")
    for key in (key for key in methods if key in own and manifest["methods"][key].get("kind") != own[key].kind):
        raise _changed(own[key])
    keywords["methods"] = [own.get(key, key) for key in method_names(manifest).values() if key in methods or key in own]
    own_metrics = {metric.name: metric for metric in given.metrics or () if isinstance(metric, Metric)}
    for key in (key for key, metric in manifest["metrics"].items() if metric["own"] and key in own_metrics):
        if manifest["metrics"][key]["info"]["columns"][0]["better"] != own_metrics[key].better:
            raise _changed(own_metrics[key])
    metrics = [own_metrics.get(key) if metric["own"] else key for key, metric in manifest["metrics"].items()]
    return keywords | {"metrics": list(filter(None, metrics)) or None}


def entry_of(
    name: str, manifest: Manifest, origin: Origin, methods: list[str] | None = None, *, device: str | None = None
) -> tuple[StudyModel, dict[str, Any]]:
    """The model, checked against the study, and its rows' keywords. They have a user's metric if it was passed."""
    stored, source = manifest["models"][name], origin.models.get(name)
    if source is None:
        if not stored["spec"] or split_spec(stored["spec"])[0] not in LIBRARIES:
            named = (
                f"is built by {stored['spec']}, which is not run unless you pass it"
                if stored["spec"]
                else "is not stored"
            )
            raise InputError(
                f"The model {name} {named}. Pass it: Study.open(out, models={{{name!r}: model}}), or --model NAME=SPEC."
            )
        source = stored["spec"]
    shared = {key: value for key, value in origin.keywords.items() if key != "mask"}
    given = settings_by_model(list(manifest["models"]), shared)[name]
    keywords = _keywords(name, manifest, given, methods or list(manifest["methods"]))
    entry = StudyModel.load(name, source, given.changed(**keywords), device=device or given.device)
    entry.go_on_with(stored["preprocess"])
    keywords["preprocess"] = entry.settings.preprocess
    changed = differences(stored, entry.marks, origin.items.values())
    if not changed and (before := stored_probe(manifest, name)):
        now = take_probe(entry.bench, before)
        changed = [] if same_model(before, now) else ["outputs"]
        for kind in ("methods", "metrics") if now and not changed else ():
            for own in (one for one in keywords[kind] or () if isinstance(one, Method | Metric)):
                if now and same_output(before, now, kind, own.name) is False:
                    raise _changed(own)
    if changed:
        raise InputError(
            f"The model {name} has other {' and '.join(changed)} than in the study. Pass what was used: "
            f"Study.open(out, models={{{name!r}: model}}, preprocess=...)."
        )
    return entry, keywords


def missing_metrics(manifest: Manifest, keywords: Mapping[str, Any]) -> tuple[Caution, ...]:
    """A caution for each of the user's metrics that the study has, and a row's `keywords` lack."""
    passed = {one.name for one in keywords["metrics"] or () if isinstance(one, Metric)}
    return tuple(
        Caution(f"Your metric {name} is not stored, so it is missing here. Pass it: Study.open(out, metrics=[...]).")
        for name, metric in manifest["metrics"].items()
        if metric["own"] and name not in passed
    )


def model_of(name: str, manifest: Manifest, origin: Origin) -> tuple[Any, dict[str, Any]]:
    """The checked model and its rows' keywords, for an explorer, which makes its own copy."""
    entry, keywords = entry_of(name, manifest, origin, device="cpu")
    return entry.model, keywords
