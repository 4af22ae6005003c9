"""A result's JSON of versions 1 and 2."""

from __future__ import annotations

from typing import Any

import torch

from xai_widgets.from_plain import plain
from xai_widgets.metrics.infidelity.scorer import INFIDELITY
from xai_widgets.metrics.sensitivity.scorer import SENSITIVITY
from xai_widgets.migrations.descriptions import VERSION_1_METRICS, method_info, tags_by_words, with_current_ranking
from xai_widgets.settings import Settings

_VERSION_1_SETTINGS = {"metrics": [INFIDELITY.name, SENSITIVITY.name], "precision": "full"}
_VERSION_1_CAUTIONS = ("numbers are wrong", "unnormalised", "is tiny against")


def upgraded_result(document: dict[str, Any]) -> dict[str, Any]:
    for upgrade in (_from_version_1, _from_version_2)[document["format_version"] - 1 :]:
        document = upgrade(document)
    return document


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has infidelity and sensitivity in float32, and leaves it to the reader to describe them."""
    stored = old["settings"] | _VERSION_1_SETTINGS
    is_tensor = stored["baseline"] == "tensor"
    settings = Settings.of(stored | ({"baseline": torch.zeros(())} if is_tensor else {}))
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
    return old | {
        "methods": [method_info(name, title, settings) for name, title in old["titles"].items()],
        "metrics": [plain(scorer.info(settings, facts)) for scorer in VERSION_1_METRICS],
        "settings": stored,
        "scores": {name: score(numbers) for name, numbers in old["scores"].items()},
        "control_scores": {INFIDELITY.name: {name: score(numbers) for name, numbers in old["controls"].items()}},
        "verdicts": {INFIDELITY.name: verdict},
        "facts": facts,
        "arrays": {"mask": None} | old["arrays"],
        "cautions": [note for note in old["notes"] if any(words in note for words in _VERSION_1_CAUTIONS)],
    }


def _from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Version 2's removal test filled with the baseline, its notes were only text, and its models classifiers."""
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
        "arrays": old["arrays"] | {"fill": old["arrays"]["baseline"], "region": None},
        "task": "classifier",
        "own_region": False,
        "predictions": [one | {"class_index": one["index"]} for one in old["predictions"]],
    }
