"""Rebuilds one row of a study, without running any code that only its folder names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xai_widgets.errors import InputError
from xai_widgets.methods.method import Method
from xai_widgets.models.spec import LIBRARIES, split_spec
from xai_widgets.study.entries import Entry, settings_by_model
from xai_widgets.study.fingerprints import differences
from xai_widgets.study.images import Item
from xai_widgets.study.study import Origin


def image_of(row: Any, origin: Origin) -> Any:
    """The row's image, checked against its digest."""
    item = next((item for item in origin.images.items if item.name == row.image), None) if origin.images else None
    if item is None and isinstance(row.path, str) and Path(row.path).is_file():
        item = Item(row.image, Path(row.path))
    image = None if item is None else item.load()
    if image is None or image.digest != row.digest:
        raise InputError(
            f"{row.image} is missing, or has changed since the study. Pass its images: "
            "StudyExplorer(study, images=...)."
        )
    if isinstance(image.decoded, str):
        raise InputError(image.decoded)
    return image.decoded


def model_of(name: str, manifest: Mapping[str, Any], origin: Origin) -> tuple[Any, dict[str, Any]]:
    """The model, checked against its marks, and the keywords of its rows."""
    stored, source = manifest["models"][name], origin.models.get(name)
    if source is None:
        if not stored["spec"] or split_spec(stored["spec"])[0] not in LIBRARIES:
            named = (
                f"is built by {stored['spec']}, which is not run unless you pass it"
                if stored["spec"]
                else "is not stored"
            )
            raise InputError(f"The model {name} {named}. Pass it: StudyExplorer(study, models={{{name!r}: model}}).")
        source = stored["spec"]
    given = settings_by_model(list(manifest["models"]), origin.keywords)[name]
    keywords = {**manifest["settings"], "labels": stored["labels"], "layer": stored["layer"]}
    keywords |= {key: given[key] for key in ("preprocess", "device", "batch_size")}
    if keywords["baseline"].startswith("tensor"):
        if isinstance(given.baseline, str):
            raise InputError("The study's baseline tensor is not stored. Pass it: StudyExplorer(study, baseline=...).")
        keywords["baseline"] = given.baseline
    own = {method.name: method for method in given.methods if isinstance(method, Method)}
    if missing := [key for key, method in manifest["methods"].items() if method["code"] and key not in own]:
        raise InputError(f"Your method {missing[0]} is not stored. Pass it: StudyExplorer(study, methods=[...]).")
    keywords["methods"] = [own.get(key, key) for key in manifest["methods"]]
    entry = Entry.load(name, source, given.changed(**keywords), device="cpu")
    if changed := differences(stored, entry.marks):
        raise InputError(
            f"The model {name} has other {' and '.join(changed)} than in the study. Pass what was used: "
            f"StudyExplorer(study, models={{{name!r}: model}}, preprocess=...)."
        )
    return entry.model, keywords
