"""The removal test: whether a map points at the regions that the model needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_widgets.axes import KINDS
from xai_widgets.columns import ALIKE, RANDOM_MAP, Column, Control, MetricInfo, Ranking
from xai_widgets.engine.baselines import Baseline
from xai_widgets.engine.batching import Piece, in_batches, targets_of
from xai_widgets.engine.cache import Series
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.engine.maps import clean_maps
from xai_widgets.errors import describe, is_out_of_memory
from xai_widgets.metrics.base import Cells, Cost, Outcome, Scorer
from xai_widgets.metrics.removal import cells as removal
from xai_widgets.metrics.removal import precision
from xai_widgets.metrics.removal import verdict as removal_verdict
from xai_widgets.metrics.removal.cells import PASSES, RemovalDraw
from xai_widgets.metrics.removal.verdict import BLIND, NEAR_TIE, mean_interval
from xai_widgets.models.head.meaning import SOFTMAX
from xai_widgets.models.routes import scores_of
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic
from xai_widgets.numerics import Array, to_numpy
from xai_widgets.records import Cell, Fact, Frozen, Verdict, counted
from xai_widgets.settings import Settings

_HELP = (
    "How much further the logit falls when the map's top regions are removed than when its bottom ones are; a map "
    "that knows nothing expects 0."
)
_SIMILARITY_HELP = "The map's correlation with the map for another class. Measured for the maps that a verdict names."
_FILL_IS_BASELINE = (
    "The test fills with the baseline, so ★ favours any method that uses that baseline. To "
    "compute it again with the median fill, call compare with fill='median' and recompute=['removal'] "
    "(--fill median --recompute removal)."
)
_CHANCE = ("removal_chance", RANDOM_MAP)
_CONTROLS = (
    Control("edges", "edge detector", "an edge detector", "mean"),
    Control("centre", "centre blob", "a blob in the centre", "mean"),
    Control("chance", "random map", "chance"),
)
CONTROLS_BY_ROW = {f"control: {one.name}": one for one in _CONTROLS}  # a user's method may be called "edges" too
_NOT_FINITE = "the model's logit is NaN or infinite with parts of the image removed. Try another fill"
_FLATS, _ROUNDING = 3, 1e-6
_SEEN = 0.15  # the share of the class's margin that the fill must take away
_SAME_FILL = 0.1  # a baseline this near to the fill, as a share of the picture's distance from it, counts as the fill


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
    x, picture = job.prepared.source.x, job.prepared.source.picture
    return job.entry("blind planes", lambda: _Planes(removal.edges(x, picture), removal.centre(x.shape[1:])))


def scores_with_kept(parts: Iterable[tuple[Job, Tensor]], arithmetic: Arithmetic = FULL) -> Array:
    """f of each job's image, where a (n, *size) mask keeps x and the rest is the fill. Parts share batches."""
    scores: list[Tensor] = []
    inputs: list[Tensor] = []
    targets: list[int] = []

    def run(job: Job) -> None:
        logits = job.prepared.classifier.logits(torch.cat(inputs), arithmetic)
        scores.append(logits.gather(1, torch.tensor(targets).to(logits.device)[:, None])[:, 0])
        inputs.clear()
        targets.clear()

    for job, kept in parts:
        batch = job.prepared.classifier.batch
        while len(kept):
            now, kept = kept[: batch - len(targets)], kept[batch - len(targets) :]
            inputs.append(torch.where(now[:, None], job.prepared.x, job.fill.on_device))
            targets += [job.target] * len(now)
            if len(targets) == batch:
                run(job)
    if targets:
        run(job)
    return to_numpy(torch.cat(scores))


class RemovalTest(Scorer):
    name = "removal"
    title = "Removal gain"
    references = (
        "Blücher et al. (2024), Decoupling Pixel Flipping and Occlusion Strategy for Consistent XAI Benchmarks, TMLR",
    )
    columns = (
        Column("removal_gain", title, _HELP, "higher", across_models=False, has_interval=True, place=0, chance=_CHANCE),
        Column("class_similarity", "Class similarity", _SIMILARITY_HELP, None, place=None),
    )
    ranking: Ranking = Ranking(
        column="removal_gain",
        question="Regions that matter",
        mark="★",
        claim="best finds the regions that the model needs",
        purpose="to see which regions the model needs",
        controls=_CONTROLS,
        prefix="removal_",
        near_tie=NEAR_TIE,
        blind="removal_blind",
        favours="removal_favours",
        class_similarity="class_similarity",
    )
    cost = Cost.PASSES_FOR_EACH_MAP
    depends_on = ("seed", "fill", "precision")
    counted_by = ("removal_samples",)
    facts = Frozen({"removal_blind": str, "removal_favours": str, "removal_precision": str})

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
        """The methods and controls that have not failed within the job's draws."""
        methods = [one for one in self.methods(job).values() if not _failure(job, one)]
        return methods + [one for one in self.controls(job).values() if methods and not _failure(job, one)]

    def _choice(self, job: Job) -> precision.Choice:
        return self.memory(job, lambda: precision.Choice(job), "arithmetic")

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        def untried(job: Job) -> range:
            return range(self._choice(job).arithmetic is None and bool(self._running(job)))

        yield from in_batches(jobs, untried, self._try_arithmetics, 2 * PASSES)
        for arithmetic in dict.fromkeys(self._choice(job).arithmetic for job in jobs):
            yield from self._draw_steps([job for job in jobs if self._choice(job).arithmetic is arithmetic])

    def _try_arithmetics(self, pieces: list[Piece]) -> None:
        """On two controls, so that no method's gain depends on which others are run."""
        for job, _, _ in pieces:
            draw = RemovalDraw(job.settings.seed, 0, *job.prepared.x.shape[1:])
            kept = draw.to_pixels(np.vstack([draw.kept_cells(plane) for plane in _planes(job)]), job.prepared.x.device)
            self._choice(job).settle(functools.partial(scores_with_kept, [(job, kept)]))

    def _draw_steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        """What the verdict needs goes first. Once the centre blob is far behind, its other draws can come last."""

        def draws(contestants: Callable[[Job], list[Contestant]], count: Callable[[Job], int]) -> Iterator[None]:
            def missing(job: Job) -> range:
                known = (len(one.gains) for one in contestants(job))
                return range(min(known, default=job.settings.removal_samples), count(job))

            cost = PASSES * max(1, *(len(contestants(job)) for job in jobs))
            return in_batches(jobs, missing, functools.partial(self._work, contestants), cost)

        def all_draws(job: Job) -> int:
            return job.settings.removal_samples

        if jobs[0].prepared.classifier.batch < PASSES * len(self._running(jobs[0])):  # else it would take more batches
            yield from draws(self._running, lambda job: min(removal_verdict.FIRST_LOOK, all_draws(job)))
            yield from draws(self._decisive, all_draws)
        yield from draws(self._running, lambda job: 0 if self._has_decisive_draws(job) else all_draws(job))
        yield from self._check_steps(jobs)
        yield from draws(self._running, all_draws)
        yield from self._check_steps(jobs)  # nothing is left of them, unless those draws changed the verdict

    def _check_steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        def chance(job: Job) -> list[Contestant]:
            return [self.controls(job)["chance"]]

        yield from self.sight_steps(jobs)
        yield from in_batches(jobs, self._missing_chance, functools.partial(self._work, chance), PASSES)
        for job in jobs:
            for method in self._unchecked(job):
                yield from self._compare_classes(job, method)

    def _decisive(self, job: Job) -> list[Contestant]:
        centre = self.controls(job)["centre"].gains
        return [one for one in self._running(job) if one.gains is not centre]

    def _has_decisive_draws(self, job: Job) -> bool:
        wanted, centre = job.settings.removal_samples, self.controls(job)["centre"].gains
        if any(len(one.gains) < wanted for one in self._decisive(job)):
            return False
        gains = [one.gains.head(wanted) for one in self.methods(job).values() if len(one.gains) >= wanted]
        if len(centre) >= wanted or centre.failure or not gains:
            return True
        return removal_verdict.is_far_behind(centre.head(removal_verdict.FIRST_LOOK), max(gains, key=np.mean))

    def _work(self, contestants: Callable[[Job], list[Contestant]], pieces: list[Piece]) -> None:
        todo = []
        for job, indices, _ in pieces:
            running = contestants(job)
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
            scores = scores_with_kept(kept, self._choice(pieces[0].job).arithmetic or FULL)
            found, reason = removal.gains(scores.reshape(-1, PASSES)), _NOT_FINITE
        except Exception as error:
            # Among several images the cause is not known, and a study then tries each alone.
            if is_out_of_memory(error) or len(pieces) > 1:
                raise
            found = np.full(len(turns), np.nan)
            reason = f"the model fails with parts of the image removed ({describe(error)}). Try another fill"
        for (index, series), gain in zip(turns, found, strict=True):
            if not np.isfinite(gain):
                series.failure = reason
            elif not series.failure:
                series.extend(index, np.array([gain]))

    def gains_in_draw(self, job: Job, index: int, contestants: Sequence[Contestant]) -> Generator[None, None, Array]:
        """Their gains in one draw, which are not remembered. A race has other contestants in each."""
        draw = RemovalDraw(job.settings.seed, index, *job.prepared.x.shape[1:])
        found: list[float] = []

        def work(pieces: list[Piece]) -> None:
            cells = np.vstack([draw.kept_cells(contestants[place].importance(draw)) for place in pieces[0].draws])
            scores = scores_with_kept([(job, draw.to_pixels(cells, job.prepared.x.device))])
            found.extend(removal.gains(scores.reshape(-1, PASSES)))

        yield from in_batches([job], lambda _: range(len(found), len(contestants)), work, PASSES)
        return np.array(found)

    def sight_steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Computes what `is_blind` needs, without any map."""
        return in_batches(jobs, self._missing_flats, self._score_flats)

    def _flat_scores(self, job: Job) -> Series:
        """f of the fill alone, and of pictures that are all x's lowest and all its highest value."""
        return self.memory(job, Series, "flat pictures")

    def _missing_flats(self, job: Job) -> range:
        return range(len(self._flat_scores(job)), _FLATS if self._running(job) else 0)

    def _score_flats(self, pieces: list[Piece]) -> None:
        def flat(job: Job, index: int) -> Tensor:
            x = job.prepared.x
            return (job.fill.on_device, x.min(), x.max())[index].expand_as(x)

        turns = [(job, index) for job, indices, _ in pieces for index in indices]
        try:
            logits = pieces[0].job.prepared.classifier.logits(torch.stack([flat(*turn) for turn in turns]))
            scores = to_numpy(scores_of(logits, targets_of(pieces)))
        except Exception as error:
            if is_out_of_memory(error) or len(pieces) > 1:
                raise
            scores = np.full(len(turns), np.nan)  # a model may refuse a flat picture, and still take every draw
        for (job, index), score in zip(turns, scores, strict=True):
            self._flat_scores(job).extend(index, np.array([score]))

    def is_blind(self, job: Job) -> bool:
        """Whether the fill alone scores about as high as the picture."""
        if len(self._flat_scores(job)) < _FLATS:
            return False
        logits, flats = job.subject.logits.double(), self._flat_scores(job).head(_FLATS)
        score = float(logits[job.target])
        # Evidence may lower a value as well as raise it. A softmax ignores any offset that all logits share.
        sign = -1 if job.settings.output == "value" and score < flats[0] else 1
        origin = float(logits.quantile(0.5)) if job.prepared.classifier.head.probabilities == SOFTMAX else 0.0
        if job.settings.prompts:  # CLIP gives any picture about 20, whatever the other prompts
            sign, origin = 1, float(np.fmin.reduce(flats))
        drop, by_colour = sign * (score - flats[0]), np.nan_to_num(sign * (flats[0] - flats)).max()
        # A large bias makes any drop a small share, so the fill's score must also be owed to its colour.
        return bool(drop <= _SEEN * abs(score - origin) and drop <= by_colour + _ROUNDING * abs(score))

    def _similarity(self, job: Job, method: MethodState) -> Series:
        """One row: the correlation with its map for another class, or NaN if there is none."""
        return self.memory(job, Series, "class similarity", method.key)

    def _named(self, job: Job) -> list[MethodState]:
        """The methods that the gains speak for."""
        verdict = self._decided(job)
        return [method for method in job.mapped if verdict and method.name in (verdict.best, *verdict.advised)]

    def _unchecked(self, job: Job) -> list[MethodState]:
        return [method for method in self._named(job) if not len(self._similarity(job, method))]

    def _compare_classes(self, job: Job, method: MethodState) -> Iterator[None]:
        similarity = np.nan
        if method.algorithm.is_computed and (other := job.for_other_class()):
            place = job.methods.index(method)
            yield from clean_maps([other], [place], method.passes)
            if other.methods[place].map.ready:
                draw = RemovalDraw(job.settings.seed, 0, *job.prepared.x.shape[1:])
                similarity = draw.similarity(method.importance, other.methods[place].importance)
        self._similarity(job, method).extend(0, np.array([similarity]))
        yield

    def progress(self, job: Job) -> tuple[int, int]:
        wanted, running = job.settings.removal_samples, self._running(job)
        # A forward pass is about half of a pass with gradients.
        done = PASSES // 2 * sum(min(wanted, len(one.gains)) for one in running)
        total = PASSES // 2 * wanted * len(running)
        awaits_check = self._missing_flats(job) or self._missing_chance(job) or self._unchecked(job)
        return done + (done == total and not awaits_check), total + 1

    def _chance_draws(self, job: Job) -> int:
        """How many random maps to draw: more than usual, if there is a leader that luck could explain."""
        wanted = job.settings.removal_samples
        if (verdict := self._by_gains(job, wanted)) is None or verdict.leader is None:
            return wanted
        leader, chance = self.methods(job)[verdict.leader], self.controls(job)["chance"]
        return removal_verdict.chance_draws_until_clear(leader.gains.head(wanted), chance.gains.head(len(chance.gains)))

    def _missing_chance(self, job: Job) -> range:
        gains = self.controls(job)["chance"].gains
        return range(0) if gains.failure or not self._running(job) else range(len(gains), self._chance_draws(job))

    def _decided(self, job: Job) -> Verdict | None:
        return None if self._missing_chance(job) else self._by_gains(job, self._chance_draws(job))

    def _by_gains(self, job: Job, chance_draws: int) -> Verdict | None:
        """The verdict by the gains alone, or None until the draws are in."""
        wanted, methods, controls = job.settings.removal_samples, self.methods(job), self.controls(job)
        if not methods or self._missing_flats(job) or not self._has_decisive_draws(job):
            return None
        if failure := next(filter(None, (_failure(job, one) for one in (*methods.values(), *controls.values()))), None):
            return removal_verdict.failed(failure)
        kind = KINDS[job.settings.axes]
        if self.is_blind(job):
            return removal_verdict.cannot_see(
                float(job.subject.logits[job.target]), self._flat_scores(job).head(1)[0], kind
            )
        own, blind = ({name: one.gains.head(wanted) for name, one in group.items()} for group in (methods, controls))
        return removal_verdict.decide(
            own, blind | {"chance": controls["chance"].gains.head(chance_draws)}, _titles(job), kind
        )

    def outcome(self, job: Job, others: Cells) -> Outcome:
        cells = {name: self._cells(job, one) for name, one in self.methods(job).items()}
        verdict = None if self._unchecked(job) else self._decided(job)
        if verdict:
            found = {method.name: self._similarity(job, method).head(1)[0] for method in self._named(job)}
            for name in (name for name in found if np.isfinite(found[name])):
                cells[name]["class_similarity"] = Cell(float(found[name]), draws=1, wanted=1)
            class_blind = [name for name, similarity in found.items() if similarity >= ALIKE]
            verdict = removal_verdict.with_reservations(verdict, _titles(job), favoured_methods(job), class_blind)
        facts = {
            "removal_blind": BLIND.format(KINDS[job.settings.axes]) if self.is_blind(job) else None,
            "removal_favours": " ".join(_favoured_baselines(job)) or None,
            "removal_precision": (self._choice(job).arithmetic or FULL).name,
        }
        controls = {name: self._cells(job, one) for name, one in self.controls(job).items()}
        return Outcome(cells, controls, verdict, job.fill.notes, facts)

    def _cells(self, job: Job, contestant: Contestant) -> dict[str, Cell]:
        wanted = job.settings.removal_samples
        gains = contestant.gains.head(wanted)
        if failure := _failure(job, contestant):
            return {"removal_gain": Cell(failure=failure)}
        value = float(gains.mean()) if len(gains) else None
        return {"removal_gain": Cell(value, mean_interval(gains), len(gains), wanted)}

    def info(self, settings: Settings, facts: Mapping[str, Fact]) -> MetricInfo:
        info, fill, baseline = super().info(settings, facts), settings.fill, settings.baseline
        is_same = fill == baseline if isinstance(fill, str) or isinstance(baseline, str) else fill.equal(baseline)
        return (
            replace(info, ranking=replace(self.ranking, caveat=_FILL_IS_BASELINE, always_favours="baseline"))
            if is_same is True
            else info
        )

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return f"removal: {settings.fill_in_words}, {counted(settings.removal_samples, 'draw')}"

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        rounding = ""
        if (used := facts.get("removal_precision") or FULL.name) != FULL.name:
            rounding = f" Its passes used {used}, after a check against float32 on the image."
        return (
            "Removal gain (after Blücher et al., 2024) is the logit without a map's bottom cells, less the logit "
            f"without the same area of its top cells ({settings.fill_in_words}). It is the mean over "
            f"{counted(settings.removal_samples, 'draw')}, each of {removal.SHARES} shares of the area on a randomly "
            f"shifted grid of {removal.grid_in_words(settings.axes)}. Its controls are an edge detector, a "
            f"centre blob and a random map.{rounding}"
        )


REMOVAL = RemovalTest()


def _failure(job: Job, contestant: Contestant) -> str | None:
    return contestant.gains.failure if len(contestant.gains) < job.settings.removal_samples else None


def _titles(job: Job) -> dict[str, str]:
    return {method.name: method.algorithm.title for method in job.mapped}


def _favoured_baselines(job: Job) -> list[str]:
    """Those that equal the fill: "baseline" for the run's, and a variant's by its word."""
    baselines = {method.algorithm.overrides.get("baseline", "baseline"): method.baseline for method in job.methods}
    return [name for name, baseline in ({"baseline": job.baseline} | baselines).items() if _is_fill(job, baseline)]


def favoured_methods(job: Job) -> list[str]:
    """Those that start from the fill."""
    return [one.name for one in job.mapped if "baseline" in one.algorithm.depends_on and _is_fill(job, one.baseline)]


def _is_fill(job: Job, baseline: Baseline) -> bool:
    """Whether the baseline has the fill's values: on a black ground, the median is the zero baseline."""
    fill = job.fill.on_cpu
    return bool((baseline.on_cpu - fill).norm() <= _SAME_FILL * (job.prepared.source.x - fill).norm())
