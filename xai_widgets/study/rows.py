"""Computes a study's rows, in this process or in a Ray actor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xai_widgets.engine.intake import Input
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.engine.run import advance
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import describe
from xai_widgets.export.tables import score_columns
from xai_widgets.models.classifier import Classifier
from xai_widgets.records import control_level, target_of
from xai_widgets.result import Result, result_of
from xai_widgets.study.images import Loaded, stable_number
from xai_widgets.study.store import Row

MOST_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Task:
    model: str
    images: Sequence[tuple[Loaded, int | None]]  # each with its given target


def images_at_once(bench: Workbench, classifier: Classifier) -> int:
    """How many images share batches. Only as many as fit one batch with all their passes, where overhead dominates."""
    settings = bench.settings
    if any(not isinstance(method, str) for method in settings.methods):  # their cost is not known
        return 1
    passes = max(algorithm.passes(settings.ig_steps) for algorithm in bench.catalogue.chosen(settings.methods))
    fitting = classifier.batch // max(passes * max(1, settings.sensitivity_draws), settings.n_samples, 4)
    return min(MOST_AT_ONCE, 2 ** max(0, fitting.bit_length() - 1))


def row_seed(study_seed: int, image: Loaded) -> int:
    return stable_number(study_seed, image.digest)


def _identity(bench: Workbench, model: str, image: Loaded) -> Row:
    return {
        "model": model,
        "image": image.name,
        "seed": row_seed(bench.settings.seed, image),
        "digest": image.digest,
        "path": image.path,
    }


def error_rows(bench: Workbench, model: str, image: Loaded, target: int | None, error: str) -> list[Row]:
    common = _identity(bench, model, image) | {"target": target, "error": error}
    return [common | {"method": algorithm.name} for algorithm in bench.catalogue.chosen(bench.settings.methods)]


def _result_rows(identity: Row, result: Result, *, target_given: bool) -> list[Row]:
    top = result.predictions[0]
    common = identity | {
        "target": result.target,
        "target_label": target_of(result).label,
        "predicted": top.index,
        "predicted_label": top.label,
        "confidence": top.probability,
        "correct": top.index == result.target if target_given else None,
        "controls": control_level(result),
        "ceiling": result.ceiling,
        "estimator": result.estimator,
        "notes": "\n".join(result.notes),
    }
    return [
        common
        | score_columns(score)
        | {"method": name, "error": score.unavailable, "best": result.verdict.best == name}
        for name, score in result.scores.items()
    ]


def compute(bench: Workbench, task: Task, tick: Callable[[], None] = lambda: None) -> list[Row]:
    """`tick` is called between batches. Whatever goes wrong with an image becomes its error rows."""
    rows: list[Row] = []
    by_shape = defaultdict(list)
    for image, target in task.images:
        decoded = image.decoded
        try:
            if not isinstance(decoded, str):
                source = bench.intake.prepare(decoded, image.name)
                by_shape[source.x.shape].append((image, target, source))
                continue
        except Exception as error:
            decoded = describe(error)
        rows += error_rows(bench, task.model, image, target, decoded)
    for members in by_shape.values():
        rows += _together(bench, task.model, members, tick)
    return rows


def _together(
    bench: Workbench, model: str, members: list[tuple[Loaded, int | None, Input]], tick: Callable[[], None]
) -> list[Row]:
    outcome = _attempt(bench, members, tick)
    if isinstance(outcome, list):
        pairs = zip(members, outcome, strict=True)
        return [
            row
            for (image, target, _), result in pairs
            for row in _result_rows(_identity(bench, model, image), result, target_given=target is not None)
        ]
    if len(members) == 1:
        return error_rows(bench, model, *members[0][:2], outcome)
    return [row for member in members for row in _together(bench, model, [member], tick)]


def _attempt(
    bench: Workbench, members: list[tuple[Loaded, int | None, Input]], tick: Callable[[], None]
) -> list[Result] | str:
    results: list[Result] = []
    ticking = False
    try:
        size = images_at_once(bench, bench.network.classifier(members[0][2].x))
        for first in range(0, len(members), size):
            group = members[first : first + size]
            # Always the same number, so that batches have the same shapes, and rounding does not depend on company.
            jobs = [
                Job(
                    PreparedImage(bench, source),
                    bench.settings.changed(seed=row_seed(bench.settings.seed, image), **_target(target)),
                )
                for image, target, source in group + group[:1] * (size - len(group))
            ]
            for _ in advance(jobs):
                ticking = True
                tick()
                ticking = False
            results += map(result_of, jobs[: len(group)])
    except Exception as error:
        if ticking:  # the store failed, not the image
            raise
        return describe(error)
    return results


def _target(target: int | None) -> dict[str, int]:
    return {} if target is None else {"target": target}
