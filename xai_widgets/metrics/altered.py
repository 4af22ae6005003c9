"""The base of metrics that alter the image in the order of a map's pixels, and read the class's probability."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import RANDOM_MAP, Column
from xai_widgets.engine.batching import Piece, in_batches
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable, describe, is_out_of_memory
from xai_widgets.metrics.base import Cells, Cost, Outcome, Scorer
from xai_widgets.metrics.draws import tie_order
from xai_widgets.metrics.removal.cells import RemovalDraw
from xai_widgets.numerics import Array
from xai_widgets.records import Cell

FLAT = "the map is the same everywhere, so it puts the pixels in no order"
_NOT_FINITE = "the model's output is NaN or infinite on the altered image"
_NO_PROBABILITY = "it reads a class's probability, and this model's output is a plain value"


def pixel_ranks(importance: Array, seed: int) -> Tensor:
    """Shaped as the importance: 0 for the most important pixel. All maps break ties in one random order."""
    shuffled = tie_order(seed, importance.size)
    ranks = np.empty(importance.size, np.int32)
    ranks[shuffled[np.argsort(-importance.ravel()[shuffled], kind="stable")]] = np.arange(importance.size)
    return torch.from_numpy(ranks.reshape(importance.shape))


def first_pixels(ranks: Tensor, counts: Array) -> Tensor:
    """(n, 1, *size): for each count, whether a pixel is among that many at the front of the order."""
    return ranks < torch.from_numpy(counts).to(ranks).view(-1, 1, *(1,) * ranks.ndim)


def even_counts(pixels: int, steps: int) -> Array:
    """Evenly spaced numbers of pixels, from none to all. A small image takes one pixel a step."""
    return np.linspace(0, pixels, min(steps, pixels) + 1).round()


def area_under(curve: Array, counts: Array) -> float:
    """The curve's area by the trapezoid rule, with the counts scaled to 0..1."""
    return float((curve[1:] + curve[:-1]) @ np.diff(counts) / (2 * counts[-1]))


class Guide(NamedTuple):
    """The map that says how to alter a job's image: a method's, or else the random one."""

    job: Job
    method: MethodState | None

    @property
    def key(self) -> Hashable:
        return "chance" if self.method is None else self.method.key

    @property
    def importance(self) -> Array:
        if self.method is not None:
            return self.method.importance
        seed, size = self.job.settings.seed, self.job.prepared.x.shape[1:]
        return self.job.entry(("chance map", seed), lambda: RemovalDraw(seed, 0, *size).chance)

    @property
    def ranks(self) -> Tensor:
        """On the device: 0 for the most important pixel."""
        seed, device = self.job.settings.seed, self.job.prepared.x.device
        return self.job.entry(("ranks", seed, self.key), lambda: pixel_ranks(self.importance, seed).to(device))


def with_chance(column: Column) -> tuple[Column, Column]:
    """The column, and one for what a random map scores on the same image."""
    key, label = f"{column.key}_chance", f"{column.label} by chance"
    by_chance = replace(column, key=key, label=label, help=f"The same for {RANDOM_MAP}.", place=None)
    return replace(column, chance=(key, RANDOM_MAP)), by_chance


class AlteredScorer(Scorer):
    """A metric of the model's probabilities on altered copies of the image.

    Its `columns` come from `with_chance`. Batches are filled across steps, maps and images.
    """

    cost = Cost.PASSES_FOR_EACH_MAP

    @abstractmethod
    def count(self, job: Job) -> int:
        """How many altered images a map has."""

    @abstractmethod
    def altered(self, guide: Guide, steps: slice) -> Tensor:
        """Some of the altered copies: (n, C, *size), on the device."""

    @abstractmethod
    def value(self, job: Job, probabilities: Array) -> float:
        """The score, from the class's probability on each copy. Raises Unavailable if there is none."""

    def why_unavailable(self, job: Job) -> str | None:
        """Why it has no meaning for this model or input, if so."""
        return _NO_PROBABILITY if job.prepared.classifier.head.probabilities == "value" else None

    def _started(self, guide: Guide) -> Series:
        curve = Series()
        curve.failure = self.why_unavailable(guide.job) or (FLAT if np.ptp(guide.importance) == 0 else None)
        return curve

    def _curve(self, guide: Guide) -> Series:
        return self.memory(guide.job, functools.partial(self._started, guide), guide.key)

    def _running(self, job: Job) -> list[Guide]:
        guides = [guide for method in job.mapped if not self._curve(guide := Guide(job, method)).failure]
        return guides + [chance for chance in [Guide(job, None)] if guides and not self._curve(chance).failure]

    def _left(self, job: Job) -> int:
        return sum(self.count(job) - len(self._curve(guide)) for guide in self._running(job))

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        return in_batches(jobs, lambda job: range(self._left(job)), self._work)

    def _work(self, pieces: list[Piece]) -> None:
        turns: list[tuple[Guide, slice]] = []
        for job, rows, _ in pieces:
            room = len(rows)
            for guide in self._running(job):
                first = len(self._curve(guide))
                if taken := min(room, self.count(job) - first):
                    turns.append((guide, slice(first, first + taken)))
                    room -= taken
        self._run(turns)

    def _run(self, turns: list[tuple[Guide, slice]]) -> None:
        classifier = turns[0][0].job.prepared.classifier
        try:
            logits = classifier.logits(torch.cat([self.altered(guide, steps) for guide, steps in turns]))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if len(turns) == 1:
                self._curve(turns[0][0]).failure = f"it fails on the altered image ({describe(error)})"
            else:  # one map must not take the rest of its batch down with it
                for turn in turns:
                    self._run([turn])
            return
        sizes = [steps.stop - steps.start for _, steps in turns]
        for (guide, steps), part in zip(
            turns, classifier.probabilities(logits.cpu().double()).split(sizes), strict=True
        ):
            if np.isfinite(found := part[:, guide.job.target].numpy()).all():
                self._curve(guide).extend(steps.start, found)
            else:
                self._curve(guide).failure = _NOT_FINITE

    def progress(self, job: Job) -> tuple[int, int]:
        unmapped = len(job.live) - len(job.mapped)
        started = self.count(job) * len(self._running(job))
        return started - self._left(job), started + self.count(job) * unmapped

    def _cell(self, guide: Guide) -> Cell:
        curve, count = self._curve(guide), self.count(guide.job)
        if curve.failure or len(curve) < count:
            return Cell(failure=curve.failure, wanted=0 if curve.failure else 1)
        try:
            return Cell(self.value(guide.job, curve.head(count)), draws=1, wanted=1)
        except Unavailable as error:
            return Cell(failure=str(error))

    def outcome(self, job: Job, others: Cells) -> Outcome:
        own, by_chance = self.columns
        cells = {method.name: self.empty_cells(wanted=1) for method in job.live}
        for method in job.mapped:
            cell = self._cell(Guide(job, method))
            chance = Cell() if cell.failure else self._cell(Guide(job, None))
            if cell.value is not None and chance.value is not None:
                shown = f"{chance.value:.0%}" if own.format == "percent" else f"{chance.value:.2f}".replace("-", "−")
                cell = replace(cell, detail=f"chance {shown}")
            cells[method.name] = {own.key: cell, by_chance.key: chance}
        return Outcome(cells)
