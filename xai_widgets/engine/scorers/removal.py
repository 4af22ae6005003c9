"""The removal test: whether a map points at the regions that the model needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import RANDOM_MAP, Column, Control, Ranking
from xai_widgets.engine.batching import Piece, in_batches
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job
from xai_widgets.engine.scorers.base import Cells, Cost, Outcome, Scorer, draws_in_words
from xai_widgets.errors import describe, is_out_of_memory
from xai_widgets.metrics import removal
from xai_widgets.metrics.dots import Array, to_numpy
from xai_widgets.metrics.removal import PASSES, RemovalDraw
from xai_widgets.metrics.removal_verdict import NEAR_TIE, decide, mean_interval
from xai_widgets.records import Cell, Fact, Verdict
from xai_widgets.settings import Settings

_HELP = (
    "How much higher the logit is with only the map's top regions kept than with only those removed; a map that "
    "knows nothing expects 0."
)
_CHANCE = ("removal_chance", RANDOM_MAP)
_CONTROLS = (
    Control("edges", "edge detector", "an edge detector", "mean"),
    Control("centre", "centre blob", "a blob in the centre", "mean"),
    Control("chance", "random map", "chance"),
)
_NOT_FINITE = "the model's logit is NaN or infinite with parts of the image removed. Try another baseline"


class Contestant(NamedTuple):
    """A method's map or a control, with its gain in each draw so far."""

    gains: Series
    importance: Callable[[RemovalDraw], Array]


class _Planes(NamedTuple):
    edges: Array
    centre: Array

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.centre.nbytes


def _planes(job: Job) -> _Planes:
    picture = job.prepared.source.picture
    return job.entry("blind planes", lambda: _Planes(removal.edges(picture), removal.centre(picture.shape)))


def scores_with_kept(parts: Iterable[tuple[Job, Tensor]]) -> Array:
    """f of each job's image, where a (n, H, W) mask keeps x and the rest is b. Fills batches across the parts."""
    scores: list[Tensor] = []
    inputs: list[Tensor] = []
    targets: list[int] = []

    def run(job: Job) -> None:
        logits = job.prepared.classifier.logits(torch.cat(inputs))
        scores.append(logits.gather(1, torch.tensor(targets).to(logits.device)[:, None])[:, 0])
        inputs.clear()
        targets.clear()

    for job, kept in parts:
        batch = job.prepared.classifier.batch
        while len(kept):
            now, kept = kept[: batch - len(targets)], kept[batch - len(targets) :]
            inputs.append(torch.where(now[:, None], job.prepared.x, job.baseline.on_device))
            targets += [job.target] * len(now)
            if len(targets) == batch:
                run(job)
    if targets:
        run(job)
    return to_numpy(torch.cat(scores))


class Removal(Scorer):
    name = "removal"
    title = "Removal gain"
    references = (
        "Blücher et al. (2024), Decoupling Pixel Flipping and Occlusion Strategy for Consistent XAI Benchmarks, TMLR",
    )
    columns = (
        Column("removal_gain", title, _HELP, "higher", across_models=False, has_interval=True, place=0, chance=_CHANCE),
    )
    ranking = Ranking(
        column="removal_gain",
        question="Regions that matter",
        mark="★",
        claim="best finds the regions that the model needs",
        leads_on="which regions the model needs",
        controls=_CONTROLS,
        prefix="removal_",
        near_tie=NEAR_TIE,
    )
    cost = Cost.PASSES_FOR_EACH_MAP
    depends_on = ("seed", "baseline")
    counted_by = ("removal_samples",)

    def is_default(self, settings: Settings) -> bool:
        return True

    def methods(self, job: Job) -> dict[str, Contestant]:
        return {
            method.name: Contestant(
                self.memory(job, Series, method.key), functools.partial(lambda own, _: own.importance, method)
            )
            for method in job.live
        }

    def controls(self, job: Job) -> dict[str, Contestant]:
        planes: dict[str, Callable[[RemovalDraw], Array]] = {
            "edges": lambda _: _planes(job).edges,
            "centre": lambda _: _planes(job).centre,
            "chance": lambda draw: draw.chance,
        }
        return {name: Contestant(self.memory(job, Series, name), plane) for name, plane in planes.items()}

    def _running(self, job: Job) -> list[Contestant]:
        """Those that have not failed within the job's draws."""
        methods = [one for one in self.methods(job).values() if not _failure(job, one)]
        return methods + [one for one in self.controls(job).values() if methods and not _failure(job, one)]

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        def missing(job: Job) -> range:
            wanted = job.settings.removal_samples
            return range(min((len(one.gains) for one in self._running(job)), default=wanted), wanted)

        return in_batches(jobs, missing, self._work, PASSES * (len(jobs[0].methods) + len(_CONTROLS)))

    def _work(self, pieces: list[Piece]) -> None:
        todo = []
        for job, indices, _ in pieces:
            running = self._running(job)
            for index in indices:
                draw = RemovalDraw(job.settings.seed, index, *job.prepared.x.shape[1:])
                todo.append((job, index, draw, [one for one in running if len(one.gains) <= index]))
        kept = (
            (
                job,
                draw.to_pixels(
                    np.vstack([draw.kept_cells(one.importance(draw)) for one in due]), job.prepared.x.device
                ),
            )
            for job, _, draw, due in todo
        )
        turns = [(index, one.gains) for _, index, _, due in todo for one in due]
        try:
            found, reason = removal.gains(scores_with_kept(kept).reshape(-1, PASSES)), _NOT_FINITE
        except Exception as error:
            # Among several images the cause is not known, and a study then tries each alone.
            if is_out_of_memory(error) or len(pieces) > 1:
                raise
            found = np.full(len(turns), np.nan)
            reason = f"the model fails with parts of the image removed ({describe(error)}). Try another baseline"
        for (index, series), gain in zip(turns, found, strict=True):
            if not np.isfinite(gain):
                series.failure = reason
            elif not series.failure:
                series.extend(index, np.array([gain]))

    def progress(self, job: Job) -> tuple[int, int]:
        wanted, running = job.settings.removal_samples, self._running(job)
        # A forward pass is about half of a pass with gradients.
        return PASSES // 2 * sum(min(wanted, len(one.gains)) for one in running), PASSES // 2 * wanted * len(running)

    def outcome(self, job: Job, others: Cells) -> Outcome:
        methods, controls = self.methods(job), self.controls(job)
        done, total = self.progress(job)
        return Outcome(
            {name: self._cells(job, one) for name, one in methods.items()},
            {name: self._cells(job, one) for name, one in controls.items()},
            _verdict(job, methods, controls) if done == total and methods else None,
        )

    def _cells(self, job: Job, contestant: Contestant) -> dict[str, Cell]:
        wanted = job.settings.removal_samples
        gains = contestant.gains.head(wanted)
        if failure := _failure(job, contestant):
            return self.empty_cells(failure=failure)
        value = float(gains.mean()) if len(gains) else None
        return {"removal_gain": Cell(value, mean_interval(gains), len(gains), wanted)}

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return f"removal: {draws_in_words(settings.removal_samples)}"

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "Removal gain (after Blücher et al., 2024) is the logit with only a map's top cells kept, less the logit "
            f"with only those removed ({settings.baseline_in_words}). It is the mean over "
            f"{draws_in_words(settings.removal_samples)}, each of {removal.SHARES} shares of the area on a randomly "
            f"shifted grid of {removal.CELLS_A_SIDE} cells to the shorter side. Its controls are an edge detector, a "
            "centre blob and a random map."
        )


REMOVAL = Removal()


def _failure(job: Job, contestant: Contestant) -> str | None:
    return contestant.gains.failure if len(contestant.gains) < job.settings.removal_samples else None


def _verdict(job: Job, methods: dict[str, Contestant], controls: dict[str, Contestant]) -> Verdict:
    if failure := next(filter(None, (_failure(job, one) for one in (*methods.values(), *controls.values()))), None):
        return Verdict(None, f"No winner: {failure}.")
    own, blind = (
        {name: one.gains.head(job.settings.removal_samples) for name, one in group.items()}
        for group in (methods, controls)
    )
    return decide(own, blind, {method.name: method.algorithm.title for method in job.mapped})
