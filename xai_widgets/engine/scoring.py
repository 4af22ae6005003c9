"""Turns what a job has so far into a Result."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from xai_widgets.engine.job import Job, MethodState
from xai_widgets.methods.base import RELEVANCE
from xai_widgets.methods.names import as_setting
from xai_widgets.metrics import controls
from xai_widgets.metrics.infidelity import Terms, ceiling
from xai_widgets.metrics.sensitivity import max_sensitivity
from xai_widgets.metrics.verdict import Contender, decide
from xai_widgets.records import Frozen, Record, Score, Verdict

_FEW_DRAWS = 100
_TINY_SHARE = 1e-3


def terms_of(job: Job) -> Terms | None:
    """Columns: the mapped methods, then the controls."""
    count, drops = job.infidelity_done, job.drops
    if not job.mapped or count == 0:
        return None
    shared = drops.shared.head(count)
    columns = np.hstack([*(drops.methods[e.key].head(count)[:, -1:] for e in job.mapped), drops.controls.head(count)])
    if not job.stein:
        return Terms.sampled(columns, shared[:, 0])
    blind = controls.controls_for(job.prepared.x.shape, job.anchor.gradient.device)
    norms = np.concatenate([[state.map.scored_squared_norm for state in job.mapped], blind.squared_norms])
    sigma = job.settings.noise_std
    return Terms.from_gradients(sigma, shared[:, 0], columns, norms, shared[:, 1], shared[:, 2], job.anchor.slope)


def record_of(job: Job) -> Record:
    prepared, settings, mapped = job.prepared, job.settings, job.mapped
    terms = terms_of(job)
    scores = {state.algorithm.name: Score(unavailable=job.failure(state)) for state in job.methods}
    for column, state in enumerate(mapped):
        scores[state.algorithm.name] = _with_sensitivity(Score() if terms is None else terms.score(column), job, state)
    done, total = job.progress()
    best_possible = None
    if terms is not None and terms.stein:
        best_possible = ceiling(terms, settings.noise_std, job.drops.shared.head(terms.draws)[:, 3])
    methods = [as_setting(state.algorithm) for state in job.methods]
    layer = job.layer.name if job.layer else settings.layer
    return Record(
        input=prepared.source.x.clone(),
        target=job.target,
        settings=replace(
            settings, methods=tuple(methods), target=job.target, layer=layer, device=str(prepared.classifier.device)
        ),
        attributions=Frozen({state.algorithm.name: state.map.on_cpu.clone() for state in mapped}),
        scores=Frozen(scores),
        controls=Frozen({} if terms is None else _control_scores(terms, len(mapped))),
        ceiling=best_possible,
        verdict=_verdict(job, terms, scores, finished=done == total),
        notes=tuple(dict.fromkeys(_notes(job, terms))),
        predictions=prepared.predictions(job.target),
        estimator="stein" if job.stein else "sampling",
        finished=done == total,
        _titles=Frozen({state.algorithm.name: state.algorithm.title for state in job.methods}),
        _picture=prepared.source.picture,
        _baseline=prepared.baseline_on_cpu,
        _model_name=prepared.bench.network.name,
        _image_name=prepared.source.name,
    )


def _with_sensitivity(score: Score, job: Job, state: MethodState) -> Score:
    per_draw = state.distances.head(job.sensitivity_wanted(state))
    if len(per_draw) == 0:
        return score
    relative, absolute = max_sensitivity(per_draw, state.map.norm)
    return replace(score, sensitivity=relative, sensitivity_abs=absolute, sensitivity_draws=len(per_draw))


def _control_scores(terms: Terms, first: int) -> dict[str, Score]:
    luckiest = controls.RANDOM.start + int(terms.rho[first:][controls.RANDOM].argmax())
    columns = {"uniform": controls.UNIFORM, "centre": controls.CENTRE, "random": luckiest}
    return {name: terms.score(first + column) for name, column in columns.items()}


def _verdict(job: Job, terms: Terms | None, scores: dict[str, Score], *, finished: bool) -> Verdict:
    if all(score.unavailable for score in scores.values()):
        return Verdict(None, "No winner: none of the methods is available for this model.")
    # Looking again after every batch would name false winners more often than the stated rate.
    waiting = any(not (state.map.ready or state.map.failure) for state in job.methods)
    if terms is None or waiting or job.awaits_check or terms.draws < job.settings.n_samples:
        return Verdict(None, "No verdict yet: the draws are not finished.")
    contenders = [
        Contender(a.name, a.title, a.kind == RELEVANCE, scores[a.name].sensitivity if finished else None)
        for a in (state.algorithm for state in job.mapped)
    ]
    return decide(terms, contenders, gaussian=job.settings.perturbation == "gaussian")


def _notes(job: Job, terms: Terms | None) -> list[str]:
    prepared, settings = job.prepared, job.settings
    notes = [*prepared.bench.network.notes, *prepared.notes, *prepared.classifier.notes]
    if job.layer is not None and job.layer_was_found:
        rows, columns = job.layer.layout.grid
        notes.append(
            f"Grad-CAM uses {job.layer.name} ({columns}×{rows}), the last feature map that reaches the output."
        )
    for state in job.methods:
        title = state.algorithm.title
        if failure := job.failure(state):
            notes.append(f"{title} is unavailable: {failure.rstrip('.')}.")
        elif state.map.ready:
            notes += state.algorithm.notes(prepared.classifier)
            if state.map.norm == 0:
                notes.append(f"{title}'s map is all zero, so it has no relative sensitivity.")
            if not state.algorithm.repeatable:
                notes.append(
                    f"{title} gives another map each time, which would count as sensitivity, so none is reported. "
                    "Seed its generator, or draw from torch's or numpy's global one."
                )
    used = {
        "noise_std": settings.noise_std * (settings.perturbation == "gaussian"),
        "radius": settings.radius * bool(settings.sensitivity_draws),
    }
    notes += [
        f"{name} ({value:g}) is tiny against the input's spread ({prepared.spread:.3g}). It is in the input's units: "
        f"try {0.02 * prepared.spread:.2g}."
        for name, value in used.items()
        if 0 < value < _TINY_SHARE * prepared.spread
    ]
    if job.wants_stein and not job.stein:
        notes.append(
            "The model's gradients do not account for its changes (it may round its input or detach a branch), "
            "so infidelity is estimated by plain sampling."
        )
    return notes if terms is None else notes + _estimate_notes(job, terms)


def _estimate_notes(job: Job, terms: Terms) -> list[str]:
    notes = []
    rounding = torch.finfo(job.prepared.x.dtype).eps * abs(job.anchor.score)
    if terms.response <= 0:
        notes.append("The perturbations did not change the model's output, so there is nothing to explain.")
    elif terms.response**0.5 < 30 * rounding:
        notes.append("The model's response to the perturbations is close to rounding error. Make them larger.")
    if not terms.stein and terms.draws < _FEW_DRAWS:
        notes.append(
            f"Explained reads high on few sampled draws ({terms.draws} here), as a map can match them by luck."
        )
    if terms.draws == 1:
        notes.append("One draw gives no interval.")
    return notes
