"""Whether the models and the user's own code of a run still compute what the study has stored.

The probe decides. Only where there is none, as in a version 1 study, is a stored row computed again.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from xai_widgets.engine.prepared import Sample
from xai_widgets.errors import InputError
from xai_widgets.from_plain import from_plain
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.compute.rows import CellBlock, ImageTask, Task, compute
from xai_widgets.study.compute.saved_maps import map_digest, sources_in
from xai_widgets.study.inputs.items import Item, Loaded
from xai_widgets.study.inputs.masks import NOT_AT_HAND, Masks
from xai_widgets.study.resume.description import WAY_ON_FOR_MODELS, refusal
from xai_widgets.study.resume.growth import has_numbers
from xai_widgets.study.resume.ledger import Ledger
from xai_widgets.study.resume.probe import same_model, same_output
from xai_widgets.study.store.layout import Row, StoredMetric
from xai_widgets.study.store.manifest import Manifest, Probe

_IMAGES_TRIED = 8  # of the stored ones, where a probe cannot tell
_ROUNDING = 1e-2


def stored_probe(stored: Manifest | None, model: str) -> Probe | None:
    return from_plain(Probe | None, stored["models"].get(model, {}).get("probe")) if stored else None


class Checks:
    def __init__(self, ledger: Ledger, entries: Mapping[str, StudyModel], items: list[Item], masks: Masks) -> None:
        self._ledger, self._entries, self._masks = ledger, entries, masks
        self._items = {item.name: item for item in items}
        self._gives_stored_rows = functools.cache(self._computes_the_same)

    def refuse_changes(self, stored: Manifest, run: Manifest) -> None:
        found = [
            f"the model {name} {change}"
            for name, entry in self._entries.items()
            if name in stored["models"] and (change := self._model_change(entry, stored))
        ]
        if found:
            raise refusal(found, WAY_ON_FOR_MODELS)
        changed = {
            name: f"the {kind[:-1]} {name} {change}"
            for kind in ("methods", "metrics")
            for name, now in run[kind].items()
            if name in stored[kind] and (change := self._code_change(kind, name, stored, now))
        }
        if changed:
            raise refusal(
                list(changed.values()),
                f"Restore that, pass recompute={list(changed)!r} (--recompute) to compute just that again",
            )

    def refuse_what_fails(self, kind: str, name: str) -> None:
        """Refuses to recompute what fails on all of the first images that it has scores for."""
        failures = []
        for entry, request, row, metrics in self._scored(kind, name):
            again = _computed(entry, request, row, metrics)
            error = again["error"] or next(filter(None, (again.get(metric.error) for metric in metrics)), None)
            if has_numbers(again, metrics) or not error:
                return
            failures.append(error)
        if failures:
            raise InputError(
                f"The {kind[:-1]} {name} failed on each image that it was tried on: {failures[0].rstrip('.')}. "
                "Nothing was changed. Fix that, and run the same command again."
            )

    def _model_change(self, entry: StudyModel, stored: Manifest) -> str | None:
        labels = stored["models"][entry.name]["labels"]
        if labels and tuple(labels) != entry.settings.labels:
            return "has other labels"
        for index, label in self._ledger.labels(entry.name) if entry.classes else ():
            # A class that had only its number may be given a name.
            if entry.classes and (
                index >= entry.classes.count or label not in (entry.classes.label(index), f"class {index}")
            ):
                return f"has other labels (class {index} was {label!r})"
        before = stored_probe(stored, entry.name)
        is_same = self._predicts_the_same(entry) if before is None else same_model(before, entry.probe)
        # A function's mark cannot show all that it does to values in a file's own units.
        is_of_scans = callable(entry.settings.preprocess) and any(
            item.is_scan for item in list(self._items.values())[:1]
        )
        if is_same and is_of_scans and not self._predicts_the_same(entry):
            return "has changed preprocess"
        return None if is_same else "gives other outputs, although its weights are the same"

    def _present(self, model: str) -> Iterator[tuple[Loaded, list[Row]]]:
        """The model's scored images that are at hand and unchanged, with their rows."""
        for name in self._ledger.scored_images(model):
            if name in self._items:
                image, rows = self._items[name].load(), self._ledger.rows((model, name))
                if image.digest == rows[0]["digest"]:
                    yield image, rows

    def _predicts_the_same(self, entry: StudyModel) -> bool:
        for image, rows in itertools.islice(self._present(entry.name), _IMAGES_TRIED):
            row = next((row for row in rows if row["confidence"] is not None), None)
            if row is None or isinstance(image.decoded, str):
                continue
            try:
                found = entry.bench.prepare(Sample(image.decoded, image.name), passes=0).found
            except InputError:
                return False
            before = row["confidence"]
            gaps = (abs(one.probability - before) for one in found if one.class_index == row["predicted"])
            if min(gaps, default=math.inf) > 1e-3 * min(abs(before), abs(1 - before)) + 1e-6:
                return False
        return True

    def _code_change(self, kind: str, name: str, stored: Manifest, now: Mapping[str, Any]) -> str | None:
        is_same = self._is_same_code(kind, name, stored, now)
        if is_same is None:
            return "can be compared with the stored one only on a scored image, and none is among these"
        return None if is_same else "has changed"

    def _is_same_code(self, kind: str, name: str, stored: Manifest, now: Mapping[str, Any]) -> bool | None:
        before = stored[kind][name]
        if before.get("kind") != now.get("kind") or before["own"] != now["own"]:
            return False
        if not now["own"]:
            return True
        source = sources_in(next(iter(self._entries.values())).settings.methods).get(name)
        if kind == "methods" and source and (maps := list(self._ledger.saved_maps(name))):
            return all(map_digest(source, model, image) in (digest, None) for model, image, digest in maps)
        if kind == "metrics" and before["info"]["columns"][0]["better"] != now["info"]["columns"][0]["better"]:
            return False
        probes = [(stored_probe(stored, model), entry.probe) for model, entry in self._entries.items()]
        if verdicts := {same_output(old, new, kind, name) for old, new in probes if old and new} - {None}:
            return all(verdicts)
        never_repeats = any(probe and getattr(probe, kind).get(name) == () for pair in probes for probe in pair)
        return never_repeats or not self._ledger.has_numbers(kind, name) or self._gives_stored_rows(kind, name)

    def _computes_the_same(self, kind: str, name: str) -> bool | None:
        """Computes one stored row again. None if there is none with a number and its image."""
        for entry, request, row, metrics in self._scored(kind, name):
            again = _computed(entry, request, row, metrics)
            if agreements := [one for metric in metrics for one in _agreements(metric, row, again)]:
                return all(agreements)
        return None

    def _scored(self, kind: str, name: str) -> Iterator[tuple[StudyModel, ImageTask, Row, list[StoredMetric]]]:
        """Some rows with numbers of that method or metric, and the metrics that this run could compute again."""
        for model, entry in self._entries.items() if self._ledger.has_numbers(kind, name) else ():
            for image, rows in itertools.islice(self._present(model), _IMAGES_TRIED):
                request = ImageTask(image, rows[0]["target"], self._masks.load(self._items[image.name]))
                for row in (row for row in rows if kind == "metrics" or row["method"] == name):
                    if metrics := self._comparable(row, request, [name] if kind == "metrics" else entry.metrics):
                        yield entry, request._replace(target=row["target"]), row, metrics

    def _comparable(self, row: Row, request: ImageTask, names: list[str]) -> list[StoredMetric]:
        """The metrics to compare: ours if any can tell, so that no method is blamed for a change in a user's metric."""
        has_its_mask = request.mask.digest == row["mask_digest"] and request.mask.content is not NOT_AT_HAND
        metrics = [
            metric
            for metric in (self._ledger.metrics[name] for name in names)
            if has_numbers(row, [metric]) and (not metric.uses_mask or has_its_mask)
        ]
        return [metric for metric in metrics if not metric.own] or metrics


def _computed(entry: StudyModel, request: ImageTask, row: Row, metrics: list[StoredMetric]) -> Row:
    part = CellBlock((row["method"],), tuple(metric.info.name for metric in metrics))
    return compute(entry.bench, Task(entry.name, [request], (part,)))[0]


def _agreements(metric: StoredMetric, before: Row, now: Row) -> Iterator[bool]:
    """Whether each stored number came out again. None count if they were estimated in another way."""
    ways = (fact for fact, kind in metric.facts.items() if kind == "text" and before[fact] and now.get(fact))
    if all(before[fact] == now[fact] for fact in ways):
        for column in (column for column in metric.info.columns if before[column.key] is not None):
            floor = 1e-3 if column.format == "percent" else 1e-12
            value = now.get(column.key)
            yield value is not None and math.isclose(before[column.key], value, rel_tol=_ROUNDING, abs_tol=floor)
