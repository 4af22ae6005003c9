"""Opens a stored result of any released version."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from xai_widgets.engine.scorers.built_in import BUILT_IN, BUILT_IN_COLUMNS
from xai_widgets.engine.scorers.infidelity import INFIDELITY
from xai_widgets.engine.scorers.sensitivity import SENSITIVITY
from xai_widgets.errors import InputError, describe
from xai_widgets.export import stored
from xai_widgets.export.stored_notes import tags_by_words
from xai_widgets.methods.names import StoredName, method_info
from xai_widgets.records import Record
from xai_widgets.settings import Settings

VERSION_1_SETTINGS = {"metrics": [INFIDELITY.name, SENSITIVITY.name], "precision": "full"}
_VERSION_1_CAUTIONS = ("numbers are wrong", "unnormalised", "is tiny against")
_PARSED_UNSEEN_BYTES = 32 * 2**20  # a larger file must name our format at its start, as ours do
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError, zlib.error)


def read_record(path: Path) -> Record:
    try:
        with path.open("rb") as file:
            head = file.read(4096)
            if path.stat().st_size > _PARSED_UNSEEN_BYTES and stored.FORMAT.encode() not in head:
                raise ValueError("it is a large file of another kind")
            document = json.loads(head + file.read())
        if document["format"] != stored.FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["format_version"]) < 1:
            raise ValueError(f"its version is {version}")
        if version <= stored.VERSION:
            for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
                document = upgrade(document)
            record = stored.record_from(document, BUILT_IN_COLUMNS)
            names = [StoredName(name) if method.own else name for name, method in record._methods.items()]
            return replace(record, settings=record.settings.changed(methods=names))
    except OSError as error:
        raise InputError(f"Cannot open {str(path)!r}: {error.strerror}. Check the path.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} is not a whole xai-widgets result ({describe(error)}). Give a .json file from Result.save."
        ) from error
    raise InputError(f"{path.name} has format version {version}, which is newer. Upgrade xai-widgets.")


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has infidelity and sensitivity in float32, and leaves it to the reader to describe them."""
    plain = old["settings"] | VERSION_1_SETTINGS
    is_tensor = plain["baseline"] == "tensor"
    settings = Settings.of(plain | ({"baseline": torch.zeros(())} if is_tensor else {}))
    facts = {"ceiling": old["ceiling"], "estimator": old["estimator"]}

    def score(numbers: dict[str, Any]) -> dict[str, Any]:
        cells = {}
        for scorer, wanted in ((INFIDELITY, settings.n_samples), (SENSITIVITY, settings.sensitivity_draws)):
            draws = numbers[f"{scorer.name}_draws"]
            for key in (column.key for column in scorer.columns):
                cells[key] = {
                    "value": numbers[key],
                    "interval": numbers.get(f"{key}_interval"),
                    "draws": draws,
                    "wanted": draws if old["finished"] else wanted,
                    "detail": f"max of {draws:,}" if scorer is SENSITIVITY and numbers[key] is not None else "",
                }
        return {"cells": cells, "unavailable": numbers["unavailable"]}

    verdict = old["verdict"] | {
        "leader": old["verdict"]["best"],
        "pending": old["verdict"]["text"].startswith("No verdict yet"),
        "controls": {name: numbers["explained"] for name, numbers in old["controls"].items()},
    }
    described = {
        "methods": [asdict(method_info(name, title, settings)) for name, title in old["titles"].items()],
        "metrics": [asdict(scorer.info(settings, facts)) for scorer in (INFIDELITY, SENSITIVITY)],
    }
    return old | {
        **json.loads(json.dumps(described)),
        "settings": plain,
        "scores": {name: score(numbers) for name, numbers in old["scores"].items()},
        "control_scores": {INFIDELITY.name: {name: score(numbers) for name, numbers in old["controls"].items()}},
        "verdicts": {INFIDELITY.name: verdict},
        "facts": facts,
        "cautions": [note for note in old["notes"] if any(words in note for words in _VERSION_1_CAUTIONS)],
    }


def _from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Version 2's removal test filled with the baseline, and its notes were only text."""
    settings = old["settings"] | {"fill": old["settings"]["baseline"]}
    methods, metrics = ({one["name"]: one["title"] for one in old[kind]} for kind in ("methods", "metrics"))
    verdicts = dict(old["verdicts"])
    favoured = [method["name"] for method in old["methods"] if "baseline" in method["settings"]]
    if verdicts.get("removal", {}).get("best") in favoured:
        reason = "though the test filled with its baseline, which favours it"
        verdicts["removal"] |= {"reason": reason, "next_step": "evaluate again with fill='median'"}
    return old | {
        "verdicts": verdicts,
        "note_tags": [
            tags_by_words(note, methods, metrics) | {"severity": "caution" if note in old["cautions"] else "note"}
            for note in old["notes"]
        ],
        "settings": settings,
        "metrics": [with_current_ranking(metric, settings) for metric in old["metrics"]],
        "arrays": old["arrays"] | {"fill": old["arrays"]["baseline"]},
    }


def with_current_ranking(metric: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A stored metric, with its verdict presented as it is now. Only our own metrics rank."""
    if metric["ranking"] is None:
        return metric
    scorer = {scorer.name: scorer for scorer in BUILT_IN}[metric["name"]]
    # A ranking asks only whether the fill is the baseline, which it was.
    now = scorer.info(Settings(perturbation=settings["perturbation"], fill=Settings.baseline), {})
    depends_on = [*now.depends_on] if "fill" in now.depends_on else metric["depends_on"]
    return metric | {"ranking": json.loads(json.dumps(asdict(now)))["ranking"], "depends_on": depends_on}
