"""Computes a study's cells, in this process or in a Ray actor."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xai_widgets.axes import size_in_words
from xai_widgets.columns import MetricInfo
from xai_widgets.engine.cache import Cache
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import describe
from xai_widgets.metrics.names import scorers_for
from xai_widgets.models.classifier import Classifier
from xai_widgets.records import Record, control_level, target_of
from xai_widgets.scoring.assemble import record_of
from xai_widgets.scoring.schedule import advance, planned_passes
from xai_widgets.study.compute.saved_maps import with_map_digests
from xai_widgets.study.inputs.items import Loaded, content_digest, stable_number
from xai_widgets.study.inputs.masks import LoadedMask
from xai_widgets.study.store.layout import Row, joined, note_cells

MOST_AT_ONCE = 16
Tick = Callable[[], None]


class ImageTask(NamedTuple):
    image: Loaded
    target: int | None = None
    mask: LoadedMask = LoadedMask()


Members = list[tuple[ImageTask, PreparedImage]]


class CellBlock(NamedTuple):
    """Each of these metrics, for each of these methods."""

    methods: tuple[str, ...]
    metrics: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Task:
    model: str
    requests: Sequence[ImageTask]
    parts: tuple[CellBlock, ...]  # what all of them lack


def images_at_once(bench: Workbench, classifier: Classifier) -> int:
    """How many images share batches. Only as many as fit one batch with all their passes, where overhead dominates."""
    settings = bench.settings
    if classifier.head.task:  # each image has a region or a box of its own
        return 1
    if any(not isinstance(one, str) for one in (*settings.methods, *(settings.metrics or ()))):  # of unknown cost
        return 1
    passes = max(algorithm.cost(settings) for algorithm in bench.catalogue.chosen(settings.methods))
    fitting = classifier.batch // max(passes * max(1, settings.sensitivity_draws), settings.n_samples, 4)
    return min(MOST_AT_ONCE, 2 ** max(0, fitting.bit_length() - 1))


def row_seed(study_seed: int, image: Loaded) -> int:
    return stable_number(study_seed, image.digest)


def _identity(bench: Workbench, model: str, image: Loaded, part: CellBlock) -> Row:
    return {
        "model": model,
        "image": image.name,
        "seed": row_seed(bench.settings.seed, image),
        "digest": image.digest,
        "metrics": joined(part.metrics),
    }


def error_rows(bench: Workbench, model: str, request: ImageTask, parts: Sequence[CellBlock], error: str) -> list[Row]:
    return [
        _identity(bench, model, request.image, part) | {"method": method, "target": request.target, "error": error}
        for part in parts
        for method in part.methods
    ]


def _cells(record: Record, method: str, metric: MetricInfo) -> Row:
    cells = {column.key: record.scores[method].cell(column.key) for column in metric.columns}
    row: Row = {key: cell.value for key, cell in cells.items()}
    for key in (column.key for column in metric.columns if column.has_interval):
        row[f"{key}_low"], row[f"{key}_high"] = cells[key].interval or (None, None)
    if ranking := metric.ranking:
        verdict = record.verdicts[metric.name]
        compared = {**verdict.controls, "controls": control_level(record, metric.name), "best": verdict.best == method}
        row |= {ranking.prefix + name: value for name, value in compared.items()}
    return row | {f"{metric.name}_error": next((cell.failure for cell in cells.values() if cell.failure), None)}


def _record_rows(identity: Row, record: Record) -> list[Row]:
    target = target_of(record)
    # An image may hold many objects, so another that is larger or likelier says nothing against this one.
    top = record.predictions[0] if record.task == "classifier" else target
    common = identity | {
        "target": target.class_index,
        "target_label": target.label,
        "predicted": top.class_index,
        "predicted_label": top.label,
        "confidence": None if record.settings.output == "value" else top.probability,
        **note_cells(record.notes),
        "input_digest": content_digest(record.input),
        "input_size": size_in_words(record.input.shape[1:]),
        **record.facts,
    }
    return [
        common
        | {"method": name, "error": score.unavailable}
        | {"cam_layer": record.methods[name].layer or record.settings.layer}
        | {key: value for metric in record.metrics for key, value in _cells(record, name, metric).items()}
        for name, score in record.scores.items()
    ]


def compute(bench: Workbench, task: Task, tick: Tick = lambda: None) -> list[Row]:
    """A row for each image, part and method, with that part's cells. `tick` is called between batches.

    Whatever goes wrong with an image becomes its error rows.
    """
    rows: list[Row] = []
    by_classifier = defaultdict(list)
    for request in task.requests:
        decoded = request.image.decoded
        try:
            if not isinstance(decoded, str):
                sample = Sample(decoded, request.image.name, request.target, request.mask.content)
                prepared = bench.prepare(sample, planned_passes(bench))
                by_classifier[prepared.classifier].append((request, prepared))
                continue
        except Exception as error:
            decoded = describe(error)
        rows += error_rows(bench, task.model, request, task.parts, decoded)
    for classifier, members in by_classifier.items():
        size = images_at_once(bench, classifier)
        for first in range(0, len(members), size):
            rows += _together(bench, task, members[first : first + size], size, tick)
    return with_map_digests(rows, bench.settings.methods)


def _together(bench: Workbench, task: Task, members: Members, size: int, tick: Tick) -> list[Row]:
    outcome = _attempt(bench, task, members, size, tick)
    if isinstance(outcome, list):
        return outcome
    if len(members) == 1:
        return error_rows(bench, task.model, members[0][0], task.parts, outcome)
    return [row for member in members for row in _together(bench, task, [member], size, tick)]


def _with_empty_cache(prepared: PreparedImage) -> PreparedImage:
    twin = copy.copy(prepared)
    twin.cache = Cache()
    return twin


def _job(prepared: PreparedImage, image: Loaded, part: CellBlock) -> Job:
    settings = prepared.settings
    metrics = {scorer.name: scorer.as_setting for scorer in scorers_for(settings)}
    chosen = [metrics[name] for name in part.metrics]
    return Job(prepared, settings.changed(methods=part.methods, metrics=chosen, seed=row_seed(settings.seed, image)))


def _attempt(bench: Workbench, task: Task, members: Members, size: int, tick: Tick) -> list[Row] | str:
    rows: list[Row] = []
    ticking = False
    # Always the same number, so that batches have the same shapes, and rounding does not depend on company.
    padded = [(one, _with_empty_cache(prepared)) for one, prepared in members + members[:1] * (size - len(members))]
    try:
        for part in task.parts:  # they share the maps, through the image's cache
            jobs = [_job(prepared, request.image, part) for request, prepared in padded]
            for _ in advance(jobs):
                ticking = True
                tick()
                ticking = False
            for (request, _prepared), job in zip(members, jobs, strict=False):
                rows += _record_rows(_identity(bench, task.model, request.image, part), record_of(job))
    except Exception as error:
        if ticking:  # the store failed, not the image
            raise
        return describe(error)
    return rows
