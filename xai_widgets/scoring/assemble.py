"""Turns what a job has so far into a record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from xai_widgets.columns import rankings_of
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Caution, Note, merged_notes, note_about
from xai_widgets.methods.names import as_setting
from xai_widgets.methods.own.saved import Saved
from xai_widgets.metrics.base import Outcome, Scorer
from xai_widgets.metrics.built_in import BUILT_IN_COLUMNS
from xai_widgets.metrics.names import scorers_for
from xai_widgets.records import Cell, Frozen, Record, Score, Verdict
from xai_widgets.scoring.schedule import progress_of

IS_BLANK = "blank"  # the code of a note


def record_of(job: Job) -> Record:
    prepared, scorers = job.prepared, scorers_for(job.settings)
    cells: dict[str, dict[str, Cell]] = {method.name: {} for method in job.methods}
    outcomes: dict[Scorer, Outcome] = {}
    for scorer in sorted(scorers, key=lambda scorer: scorer.ranking is not None):  # a verdict may cite other columns
        outcomes[scorer] = outcome = scorer.outcome(job, cells)
        for name, own in cells.items():
            own.update({column.key: outcome.cells.get(name, {}).get(column.key, Cell()) for column in scorer.columns})
    settings = replace(
        job.settings,
        methods=tuple(as_setting(method.algorithm) for method in job.methods),
        metrics=tuple(scorer.as_setting for scorer in scorers),
        target=job.subject.prediction.index,
        region=job.settings.region and prepared.laid_region(job.settings),
        mask=job.laid_mask,
        layer=job.layer.name if job.layer else job.settings.layer,
        device=str(prepared.classifier.device),
    )
    facts = {key: fact for scorer in scorers for key, fact in outcomes[scorer].facts.items()}
    metrics = tuple(scorer.info(settings, facts) for scorer in scorers)
    ranked = {scorer.name: (scorer, outcomes[scorer]) for scorer in scorers if scorer.ranking}
    by_metric = (note_about(note, metric=s.name) for s in scorers for note in _metric_notes(job, s, outcomes[s]))
    notes = merged_notes([*_notes(job, scorers), *by_metric])
    done, total = progress_of(job)
    return Record(
        input=prepared.source.x.clone(),
        target=job.subject.prediction.index,
        settings=settings,
        attributions=Frozen({method.name: method.map.on_cpu.clone() for method in job.mapped}),
        scores=Frozen({method.name: _score(method, cells[method.name], scorers) for method in job.methods}),
        verdicts=Frozen({name: _verdict(job, *ranked[name]) for name in rankings_of(metrics)}),
        notes=notes,
        predictions=prepared.predictions(job.subject),
        finished=done == total,
        methods=Frozen({method.name: method.algorithm.info(settings) for method in job.methods}),
        metrics=metrics,
        control_scores=Frozen({name: _control_scores(outcome) for name, (_, outcome) in ranked.items()}),
        facts=Frozen(facts),
        picture=prepared.source.picture,
        baseline=job.baseline.on_cpu,
        fill=job.fill.on_cpu,
        model_name=prepared.bench.network.name,
        image_name=prepared.source.name,
        mask=job.mask,
        task=prepared.task,
        region=None if job.subject.region is None else job.subject.region.clone(),
        spacing=prepared.source.spacing,
        inputs=tuple(_input_files(job)),
    )


def _input_files(job: Job) -> Iterator[str]:
    yield from filter(None, [job.prepared.source.file])
    for mask in filter(None, (job.settings.mask, job.settings.region)):
        yield from (mask.original or mask).files
    for method in job.methods:
        if isinstance(method.algorithm, Saved):
            yield from method.algorithm.source.files


def _score(method: MethodState, cells: Mapping[str, Cell], scorers: list[Scorer]) -> Score:
    ordered = {column.key: cells[column.key] for scorer in scorers for column in scorer.columns}
    grave = (cells[scorer.columns[0].key].failure for scorer in scorers if scorer.failure_marks_method)
    return Score(ordered, method.map.failure or next(filter(None, grave), None), BUILT_IN_COLUMNS)


def _control_scores(outcome: Outcome) -> Frozen[Score]:
    return Frozen({name: Score(cells, None, BUILT_IN_COLUMNS) for name, cells in outcome.controls.items()})


def _verdict(job: Job, scorer: Scorer, outcome: Outcome) -> Verdict:
    if not job.live:
        return Verdict(
            None, "No winner: none of the methods is available for this model.", next_step="try other methods"
        )
    verdict = outcome.verdict or Verdict(None, "No verdict yet: the draws are not finished.", pending=True)
    column = scorer.ranking.column if scorer.ranking else ""
    return replace(verdict, controls=Frozen({name: cells[column].value for name, cells in outcome.controls.items()}))


def _notes(job: Job, scorers: list[Scorer]) -> Iterator[str]:
    prepared = job.prepared
    yield from (*prepared.bench.network.notes, *prepared.notes, *job.baseline.notes, *prepared.classifier.notes)
    yield from job.subject.notes
    if job.settings.region and job.subject.region is not None and not job.subject.region.all():
        yield from (f"For region: {note}" for note in prepared.laid_region(job.settings).notes)
    masked = next((scorer.name for scorer in scorers if "mask" in scorer.depends_on), None)
    yield from (note_about(note, metric=masked) for note in (job.laid_mask.notes if job.laid_mask else ()))
    cams = [method.name for method in job.methods if method.layer is job.layer and method.algorithm.uses_layer]
    for note in _layer_notes(job):
        yield from (note_about(note, name) for name in cams) if cams and isinstance(note, Caution) else [note]
    for method in job.methods:
        own = (*_variant_notes(job, method), *_method_notes(job, method))
        yield from (note_about(note, method.name) for note in own)


def _layer_notes(job: Job) -> Iterator[str]:
    if job.layer is not None and job.layer_was_found:
        grid = job.layer.grid_in_words
        is_last = job.prepared.task == "classifier"
        place = "the last feature map that reaches the output" if is_last else "where the model's encoder ends"
        yield f"Grad-CAM uses {job.layer.name} ({grid}), {place}."
    yield from job.layer.notes if job.layer else ()


def _variant_notes(job: Job, method: MethodState) -> Iterator[str]:
    """On a layer or a baseline that is not the run's."""
    if method.baseline is not job.baseline:
        yield from method.baseline.notes
    if method.layer is not None and method.layer is not job.layer:
        for note in map(note_about, method.layer.notes):
            yield type(note)(f"At {method.layer.name}: {note}")


def _method_notes(job: Job, method: MethodState) -> Iterator[str]:
    title = method.algorithm.title
    if method.map.failure:
        yield f"{title} is unavailable: {method.map.failure.rstrip('.')}."
    elif method.map.ready:
        yield from method.algorithm.notes(job.prepared.classifier)
        if method.map.norm == 0:
            yield Note(f"{title}'s map is all zero, so it has no relative sensitivity.", IS_BLANK)


def _metric_notes(job: Job, scorer: Scorer, outcome: Outcome) -> Iterator[str]:
    """The scorer's own notes, and one for each reason why a cell of its is empty."""
    yield from outcome.notes
    failed: dict[str, list[MethodState]] = {}
    for method in job.mapped:
        for reason in dict.fromkeys(cell.failure for cell in outcome.cells.get(method.name, {}).values()):
            if reason:
                failed.setdefault(reason, []).append(method)
    for reason, methods in failed.items():
        for method in methods:
            whose = "" if len(methods) == len(job.mapped) > 1 else f" for {method.algorithm.title}"
            yield note_about(f"{scorer.title} is unavailable{whose}: {reason.rstrip('.')}.", method.name)
