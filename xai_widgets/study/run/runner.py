"""Carries a run out: joins the study, stores rows as they come, and leaves the folder tidy."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable

import pandas as pd
import pyarrow as pa
from tqdm.auto import tqdm

from xai_widgets.errors import InputError, warn
from xai_widgets.migrations.studies import migrated
from xai_widgets.paths import without_folders
from xai_widgets.study.compute.rows import Task, compute
from xai_widgets.study.resume.dropping import Drop, without_outdated
from xai_widgets.study.resume.growth import has_numbers
from xai_widgets.study.run.plan import TRIAL_IMAGES
from xai_widgets.study.run.rounds import Rounds
from xai_widgets.study.run.work import Round, Work
from xai_widgets.study.store.folder import Writer, damage_in_words, frame_of
from xai_widgets.study.store.layout import Row, metrics_of
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.planned import Pair, read_planned, write_planned

Deliver = Callable[[Task | None, list[Row]], None]  # with no task, only so that rows in hand are written in time
Runner = Callable[[Work, Iterable[Round], Deliver], None]


class NothingWorks(InputError):
    def __init__(self, model: str, error: str) -> None:
        super().__init__(
            f"Model {model} failed on each of its first {TRIAL_IMAGES} images, so the run was stopped: "
            f"{error.rstrip('.')}. Fix that, and run the same command again."
        )
        self.model = model


class Trial:
    """Holds a model's error rows back until it has scored an image, and stops the run if it scores none."""

    def __init__(self, work: Work) -> None:
        self._proven = {model for model in work.plan.entries if any(work.plan.ledger.scored_images(model))}
        self._held: dict[str, list[list[Row]]] = defaultdict(list)
        self._metrics = work.plan.ledger.metrics.values()

    def _failure(self, row: Row) -> str | None:
        """Why the row is of no use. A missing mask, or a fault in a user's metric, is not the model's."""
        if row["error"] or has_numbers(row, self._metrics):
            return row["error"]
        ours = (metric for metric in self._metrics if not (metric.own or metric.uses_mask))
        return next(filter(None, (row.get(metric.error) for metric in ours)), None)

    def passed(self, task: Task, rows: list[Row]) -> list[Row]:
        image = next(request.image for request in task.requests if request.image.name == rows[0]["image"])
        failures = list(map(self._failure, rows))
        if not all(failures):
            self._proven.add(task.model)
        if task.model in self._proven:
            return [row for held in self._held.pop(task.model, []) for row in held] + rows
        if isinstance(image.decoded, str):  # not the model's fault
            return rows
        self._held[task.model].append(rows)
        if len(self._held[task.model]) >= TRIAL_IMAGES:
            raise NothingWorks(task.model, str(failures[0]))
        return []

    def rest(self) -> list[Row]:
        return [row for pairs in self._held.values() for rows in pairs for row in rows]


def run_here(work: Work, rounds: Iterable[Round], deliver: Deliver) -> None:
    for task in (task for batch in rounds for task in work.tasks(batch, decode=True)):
        bench = work.plan.entries[task.model].bench
        deliver(task, compute(bench, task, lambda: deliver(None, [])) if task.parts else [])


def carry_out(work: Work, runner: Runner, *, progress: bool) -> None:
    store, lock = work.plan.store, "run-{}-of-{}".format(*work.plan.shard)
    with store.locked(lock, wait=False):
        with store.locked("folder", wait=True):
            manifest = _join(work, lock)
        try:
            spared = _compute(work, runner, manifest, progress)
        except BaseException as error:
            with contextlib.suppress(InputError):  # such as a full disk, which `error` is about already
                _tidy(work)
                if isinstance(error, NothingWorks):
                    _forget(work, error.model, lock)
            raise
        _unplan(work, spared)
        _tidy(work)
    if work.kept:
        warn(
            f"{len(work.kept):,} of the images could not be scored again, such as {min(work.kept)} "
            f"({work.kept[min(work.kept)].rstrip('.')}). They keep their earlier rows: fix that, or pass "
            "overwrite=True (--overwrite) to store the errors."
        )


def _join(work: Work, lock: str) -> Manifest:
    plan, store = work.plan, work.plan.store
    stored = store.manifest()
    plan.joined_with(stored and plan.recomputed.from_manifest(stored))  # before anything is changed
    with store.alone(but=lock) if plan.recomputed else contextlib.nullcontext():
        if plan.damaged:
            warn(f"{without_folders(damage_in_words(plan.damaged))} Moved to set-aside/.")
        for shard in plan.damaged:
            store.set_aside(shard)
        if stored is not None:
            stored = plan.recomputed.from_manifest(migrated(stored, store.shards()))
        manifest = plan.joined_with(stored)
        write_planned(store, work.planned((read_planned(store) if stored else None) or {}))
        store.write_manifest(manifest)
    store.tidy(manifest)  # so that old and new shards have the same columns
    return manifest


def _compute(work: Work, runner: Runner, manifest: Manifest, progress: bool) -> set[Pair]:
    """Gives the pairs that were not needed."""
    store, trial, done = work.plan.store, Trial(work), work.size - sum(map(len, work.pending.values()))
    writer = Writer(store, manifest, work.images_at_once)

    def stored_rows() -> pd.DataFrame:
        writer.flush()
        return frame_of(without_outdated(store.read_with(manifest).rows, manifest))

    rounds = Rounds(work, stored_rows)
    with tqdm(
        total=work.size, initial=done, unit="image", desc="images × models", disable=not progress, smoothing=0.05
    ) as bar:

        def deliver(task: Task | None, computed: list[Row]) -> None:
            pairs = work.rows_of(task, computed) if task else ()
            writer.add([row for rows in pairs if task for row in trial.passed(task, rows)])
            bar.update(len(task.requests) if task else 0)

        try:
            if first := next(batches := iter(rounds), None):  # with nothing to do, no Ray is started
                runner(work, itertools.chain([first], batches), deliver)
            writer.add(trial.rest())
        finally:
            writer.flush()
        bar.total -= len(rounds.spared)
    return rounds.spared


def _unplan(work: Work, spared: set[Pair]) -> None:
    """Takes the unvisited images off the plan, so that a study that stopped by its rule counts as finished."""
    store = work.plan.store
    with store.locked("folder", wait=True):
        if spared and (planned := read_planned(store)):
            write_planned(store, {pair: intent for pair, intent in planned.items() if pair not in spared})


def _tidy(work: Work) -> None:
    store, leaving = work.plan.store, work.left_behind()

    def staying(table: pa.Table) -> pa.Table:
        keys = zip(*table.select(["model", "image", "digest"]).to_pydict().values(), strict=True)
        return table.filter(pa.array([key not in leaving for key in keys], pa.bool_()))

    with store.locked("folder", wait=True):
        if manifest := store.manifest():
            store.tidy(manifest, staying if leaving else None)


def _forget(work: Work, model: str, lock: str) -> None:
    """A model that scored nothing leaves no trace, so that it can come back mended under its name."""
    store = work.plan.store
    with store.locked("folder", wait=True), store.alone(but=lock):
        if (manifest := store.manifest()) is None:
            return
        rows = store.read_with(manifest).frame()
        values = [column for metric in metrics_of(manifest).values() for column in metric.values]
        own = rows[rows.model == model]
        if own.error.notna().all() and own[values].isna().all(axis=None):
            left = Drop(models=frozenset([model])).from_store(store, manifest)
            if left["models"]:
                store.write_manifest(left)
            else:
                store.remove_manifest()
