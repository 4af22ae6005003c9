"""Infidelity: whether a map predicts how the model's logit responds to a perturbation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from xai_widgets.axes import PICTURE
from xai_widgets.columns import Column, Control, MetricInfo, Ranking
from xai_widgets.engine.job import Job
from xai_widgets.methods.base import RELEVANCE
from xai_widgets.metrics import controls
from xai_widgets.metrics.base import Cells, Cost, Outcome, Scorer, scale_notes
from xai_widgets.metrics.infidelity import state
from xai_widgets.metrics.infidelity.estimates import Terms, ceiling
from xai_widgets.metrics.infidelity.steps import infidelity_steps
from xai_widgets.metrics.infidelity.verdict import LEAST_LEAD, Contender, decide
from xai_widgets.records import Cell, Fact, Frozen, Verdict, counted
from xai_widgets.settings import Settings

YEH = "Yeh et al. (2019), On the (In)fidelity and Sensitivity of Explanations, NeurIPS"
_FEW_DRAWS = 100
_CHANCE = ("random", "the best of 100 random maps")
_INFIDELITY_HELP = (
    "The mean squared gap between the predicted and the actual drop of the logit; it mostly reflects a map's scale, "
    "so do not rank by it."
)
_SCALED_HELP = "Infidelity at the map's best non-negative scale."
_EXPLAINED_HELP = "The share of the model's response to the perturbations that the map predicts, at its best scale."


class Infidelity(Scorer):
    name = "infidelity"
    title = "Infidelity"
    references = (YEH,)
    columns = (
        Column(
            "infidelity",
            title,
            _INFIDELITY_HELP,
            "lower",
            across_models=False,
            has_interval=True,
            place=20,
            averaged=False,
        ),
        Column("scaled_infidelity", "Scaled infidelity", _SCALED_HELP, "lower", across_models=False, place=None),
        Column(
            "explained", "Explained", _EXPLAINED_HELP, "higher", "percent", has_interval=True, place=10, chance=_CHANCE
        ),
    )
    ranking: Ranking = Ranking(
        column="explained",
        question="Response to noise",
        mark="◆",
        claim="predicts the model best",
        purpose="to predict the model's response to noise",
        controls=(
            Control("uniform", "uniform", "a uniform map"),
            Control("centre", "centre blob", "a blob in the centre"),
            Control("random", "best of 100 random", "100 random maps"),
        ),
        prefix="",
        least_lead=LEAST_LEAD,
        caveat="This test favours gradient maps.",
    )
    cost = Cost.SHARED_PASSES
    depends_on = ("seed", "perturbation", "noise_std", "square_size", "baseline", "estimator")  # see `drops_of`
    counted_by = ("n_samples",)
    facts = Frozen({"ceiling": float, "estimator": str})

    def is_default(self, settings: Settings) -> bool:
        return True

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        return infidelity_steps(jobs)

    def progress(self, job: Job) -> tuple[int, int]:
        return state.draws_done(job) if job.has_all_maps else 0, job.settings.n_samples + state.awaits_check(job)

    def outcome(self, job: Job, others: Cells) -> Outcome:
        wanted, terms, count = job.settings.n_samples, _terms(job), len(job.mapped)
        cells = {method.name: self.empty_cells(wanted=wanted) for method in job.live}
        facts: dict[str, Fact] = {"ceiling": None, "estimator": "stein" if state.uses_stein(job) else "sampling"}
        if terms is None:
            return Outcome(cells, notes=_notes(job, terms), facts=facts)
        cells |= {method.name: terms.cells(column, wanted) for column, method in enumerate(job.mapped)}
        luckiest = controls.RANDOM.start + int(terms.rho[count:][controls.RANDOM].argmax())
        places = {"uniform": controls.UNIFORM, "centre": controls.CENTRE, "random": luckiest}
        if terms.stein:
            pairs = state.drops_of(job).shared.head(terms.draws)[:, state.PAIRS]
            facts["ceiling"] = ceiling(terms, job.settings.noise_std, pairs)
        done, total = self.progress(job)
        return Outcome(
            cells,
            {name: terms.cells(count + place, wanted) for name, place in places.items()},
            _verdict(job, terms, others) if done == total else None,
            _notes(job, terms),
            facts,
        )

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        estimator = "Stein estimator" if facts.get("estimator") == "stein" else "plain sampling"
        return f"infidelity: {_perturbation(settings)}, {counted(settings.n_samples, 'draw')}, {estimator}"

    def info(self, settings: Settings, facts: Mapping[str, Fact]) -> MetricInfo:
        info = super().info(settings, facts)
        if settings.perturbation == "gaussian":
            return info
        purpose = "to predict the model's response to removed squares"
        # Only under noise does the gradient win by design.
        return replace(info, ranking=replace(self.ranking, question="Response to squares", purpose=purpose, caveat=""))

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        fill = f", {settings.baseline_in_words}" if settings.perturbation == "square" else ""
        stein = facts.get("estimator") == "stein"
        how = "from the model's gradients at the draws, through Stein's identity" if stein else "by plain sampling"
        return (
            "Infidelity (Yeh et al., 2019) is the mean squared error of a map's predicted drop in the logit "
            f"({_perturbation(settings)}{fill}; {counted(settings.n_samples, 'draw')}), estimated {how}. "
            "Explained is the share of the logit's mean squared drop that the best non-negative rescaling of the map "
            "predicts. Its controls are a uniform map, a centre blob and 100 random maps."
        )


INFIDELITY = Infidelity()


def _perturbation(settings: Settings) -> str:
    if settings.perturbation == "gaussian":
        return f"Gaussian noise, σ = {settings.noise_std:g}"
    if settings.axes != PICTURE:
        return f"square removal, a block of {settings.square_size:g} of each axis"
    return f"square removal, side {settings.square_size:g} of the image"


def _terms(job: Job) -> Terms | None:
    """Columns: the mapped methods, then the controls."""
    count, drops, clean = state.draws_done(job), state.drops_of(job), state.clean_pass(job)
    if not job.mapped or count == 0:
        return None
    shared = drops.shared.head(count)
    columns = np.hstack([*(drops.methods[m.key].head(count)[:, -1:] for m in job.mapped), drops.controls.head(count)])
    if not state.uses_stein(job):
        return Terms.sampled(columns, shared[:, state.DROP])
    blind = controls.controls_for(job.prepared.x.shape, clean.gradient.device)
    norms = np.concatenate([[method.map.scored_squared_norm for method in job.mapped], blind.squared_norms])
    actual, tangents, overlaps = shared[:, [state.DROP, state.START_SLOPE, state.OVERLAP]].T
    return Terms.from_gradients(job.settings.noise_std, actual, columns, norms, tangents, overlaps, clean.slope)


def _verdict(job: Job, terms: Terms, others: Cells) -> Verdict:
    sensitivities = [others[method.name].get("sensitivity", Cell()) for method in job.mapped]
    all_in = all(cell.draws == cell.wanted for cell in sensitivities)
    contenders = [
        Contender(
            method.name, method.algorithm.title, method.algorithm.kind == RELEVANCE, cell.value if all_in else None
        )
        for method, cell in zip(job.mapped, sensitivities, strict=True)
    ]
    return decide(terms, contenders, gaussian=job.settings.perturbation == "gaussian", faint=_is_faint(job, terms))


def _is_faint(job: Job, terms: Terms) -> bool:
    """Whether the model's response is close to rounding error."""
    step = torch.finfo(job.prepared.x.dtype).eps * abs(state.clean_pass(job).score)
    if terms.stein:  # a logit that is a difference of large sums has their step, and each drop is a multiple of it
        drops = state.drops_of(job).shared.head(terms.draws)[:, state.DROP]
        ratios = (float(drop).as_integer_ratio() for drop in drops if drop)
        step = max(step, min(((top & -top) / bottom for top, bottom in ratios), default=0))
    return bool(terms.response**0.5 < 30 * step)


def _notes(job: Job, terms: Terms | None) -> list[str]:
    notes = scale_notes(job, "noise_std") if job.settings.perturbation == "gaussian" else []
    if state.wants_stein(job) and not state.uses_stein(job):
        cause = "gradients do not account for its changes under this noise"
        if step := state.clean_pass(job).continuity.broken_by:
            cause = f"input reaches its output through {step}, which gradients do not account for"
        notes.append(f"The model's {cause}, so infidelity is estimated by plain sampling.")
    if terms is None:
        return notes
    if terms.response <= 0:
        notes.append("The perturbations did not change the model's output, so there is nothing to explain.")
    elif _is_faint(job, terms):
        notes.append("The model's response to the perturbations is close to rounding error. Make them larger.")
    if not terms.stein and terms.draws < _FEW_DRAWS:
        notes.append(
            f"Explained reads high on few sampled draws ({terms.draws} here), as a map can match them by luck."
        )
    if terms.draws == 1:
        notes.append("One draw gives no interval.")
    return notes
