"""Whether the models and the user's own code of a run still compute what the study has stored."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.errors import InputError
from xai_widgets.from_plain import from_plain
from xai_widgets.study.description import WAY_ON_FOR_MODELS, refusal
from xai_widgets.study.entries import Entry
from xai_widgets.study.growth import has_numbers
from xai_widgets.study.items import Item, Loaded
from xai_widgets.study.layout import Row, StoredMetric
from xai_widgets.study.ledger import Ledger
from xai_widgets.study.manifest import Manifest, Probe
from xai_widgets.study.masks import NOT_AT_HAND, Masks
from xai_widgets.study.probe import same_model, same_output
from xai_widgets.study.rows import Part, Request, Task, compute
from xai_widgets.study.saved_maps import map_digest, sources_in

_IMAGES_TRIED = 8  # of the stored ones, where a probe cannot tell
_ROUNDING = 1e-2


def stored_probe(stored: Manifest | None, model: str) -> Probe | None:
    return from_plain(Probe | None, stored["models"].get(model, {}).get("probe")) if stored else None


class Checks:
    def __init__(self, ledger: Ledger, entries: Mapping[str, Entry], items: list[Item], masks: Masks) -> None:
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
            name: kind[:-1]
            for kind in ("methods", "metrics")
            for name, now in run[kind].items()
            if name in stored[kind] and self._has_changed(kind, name, stored, now)
        }
        if changed:
            raise refusal(
                [f"the {kind} {name} has changed" for name, kind in changed.items()],
                f"Restore that, pass recompute={list(changed)!r} (--recompute) to compute just that again",
            )

    def has_changed(self, kind: str, name: str, stored: Manifest, run: Manifest) -> bool:
        """Whether the cells that `recompute` does not reach may differ from those that it computes."""
        before, now = stored[kind][name], run[kind][name]
        has_other_settings = any(stored["settings"].get(key, value) != value for key, value in run["settings"].items())
        return has_other_settings or before["code"] != now["code"] or self._has_changed(kind, name, stored, now)

    def refuse_what_fails(self, kind: str, name: str) -> None:
        """For what is to be computed again: it has to work on one of the first images that it has scores for."""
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

    def _model_change(self, entry: Entry, stored: Manifest) -> str | None:
        labels = stored["models"][entry.name]["labels"]
        if labels and tuple(labels) != entry.settings.labels:
            return "has other labels"
        for index, label in self._ledger.labels(entry.name) if entry.classes else ():
            if entry.classes and (index >= entry.classes.count or entry.classes.label(index) != label):
                return f"has other labels (class {index} was {label!r})"
        before = stored_probe(stored, entry.name)
        is_same = self._predicts_the_same(entry) if before is None else same_model(before, entry.probe)
        return None if is_same else "gives other outputs, although its weights are the same"

    def _present(self, model: str) -> Iterator[tuple[Loaded, list[Row]]]:
        """The model's scored images that are at hand and unchanged, with their rows."""
        for name in self._ledger.scored_images(model):
            if name in self._items:
                image, rows = self._items[name].load(), self._ledger.rows((model, name))
                if image.digest == rows[0]["digest"]:
                    yield image, rows

    def _predicts_the_same(self, entry: Entry) -> bool:
        for image, rows in itertools.islice(self._present(entry.name), _IMAGES_TRIED):
            row = next((row for row in rows if row["confidence"] is not None), None)
            if row is None or isinstance(image.decoded, str):
                continue
            try:
                prepared = PreparedImage(entry.bench, entry.bench.intake.prepare(image.decoded, image.name), passes=0)
                now = prepared.predictions(prepared.target_index(row["predicted"]))
            except InputError:
                return False
            before = row["confidence"]
            probability = next(one.probability for one in now if one.index == row["predicted"])
            if abs(probability - before) > 1e-3 * min(abs(before), abs(1 - before)) + 1e-6:
                return False
        return True

    def _has_changed(self, kind: str, name: str, stored: Manifest, now: Mapping[str, Any]) -> bool:
        before = stored[kind][name]
        if before.get("kind") != now.get("kind") or bool(before["code"]) != bool(now["code"]):
            return True
        if not now["code"]:
            return False
        source = sources_in(next(iter(self._entries.values())).settings.methods).get(name)
        if kind == "methods" and source and (maps := list(self._ledger.saved_maps(name))):
            return any(map_digest(source, model, image) not in (digest, None) for model, image, digest in maps)
        if kind == "metrics" and before["info"]["columns"][0]["better"] != now["info"]["columns"][0]["better"]:
            return True
        probes = [(stored_probe(stored, model), entry.probe) for model, entry in self._entries.items()]
        pairs = [(earlier, later) for earlier, later in probes if earlier and later]
        verdicts = {same_output(*pair, kind, name) for pair in pairs} - {None}
        if False in verdicts:
            return True
        has_same_code = before["code"] == now["code"]
        never_repeats = any(probe and getattr(probe, kind).get(name) == () for pair in probes for probe in pair)
        if has_same_code and (verdicts or never_repeats):
            return False
        if (is_same := self._gives_stored_rows(kind, name)) is not None:
            return not is_same
        return not (has_same_code or verdicts) and self._ledger.has_numbers(kind, name)

    def _computes_the_same(self, kind: str, name: str) -> bool | None:
        """Computes one stored row again. None if there is none with a number and its image."""
        for entry, request, row, metrics in self._scored(kind, name):
            again = _computed(entry, request, row, metrics)
            if agreements := [one for metric in metrics for one in _agreements(metric, row, again)]:
                return all(agreements)
        return None

    def _scored(self, kind: str, name: str) -> Iterator[tuple[Entry, Request, Row, list[StoredMetric]]]:
        """Some rows with numbers of that method or metric, and the metrics that this run could compute again."""
        for model, entry in self._entries.items() if self._ledger.has_numbers(kind, name) else ():
            for image, rows in itertools.islice(self._present(model), _IMAGES_TRIED):
                request = Request(image, rows[0]["target"], self._masks.load(self._items[image.name]))
                for row in (row for row in rows if kind == "metrics" or row["method"] == name):
                    if metrics := self._comparable(row, request, [name] if kind == "metrics" else entry.metrics):
                        yield entry, request._replace(target=row["target"]), row, metrics

    def _comparable(self, row: Row, request: Request, names: list[str]) -> list[StoredMetric]:
        """Ours where they can tell, so that a method is not blamed for a change in a user's metric."""
        has_its_mask = request.mask.digest == row["mask_digest"] and request.mask.content is not NOT_AT_HAND
        metrics = [
            metric
            for metric in (self._ledger.metrics[name] for name in names)
            if has_numbers(row, [metric]) and (not metric.uses_mask or has_its_mask)
        ]
        return [metric for metric in metrics if not metric.code] or metrics


def _computed(entry: Entry, request: Request, row: Row, metrics: list[StoredMetric]) -> Row:
    part = Part((row["method"],), tuple(metric.info.name for metric in metrics))
    return compute(entry.bench, Task(entry.name, [request], (part,)))[0]


def _agreements(metric: StoredMetric, before: Row, now: Row) -> Iterator[bool]:
    """For each stored number. None count if they were estimated in another way, which is not the user's doing."""
    ways = (fact for fact, kind in metric.facts.items() if kind == "text" and before[fact] and now.get(fact))
    if all(before[fact] == now[fact] for fact in ways):
        for column in (column for column in metric.info.columns if before[column.key] is not None):
            floor = 1e-3 if column.format == "percent" else 1e-12
            value = now.get(column.key)
            yield value is not None and math.isclose(before[column.key], value, rel_tol=_ROUNDING, abs_tol=floor)
