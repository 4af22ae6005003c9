"""Whether a map depends on the weights and on the class. Adebayo et al., "Sanity Checks for Saliency Maps" (2018)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from torch import Tensor, nn

from xai_widgets.analysis.base import Analysis, analyse
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.errors import InputError
from xai_widgets.export.charts import sanity_figure
from xai_widgets.export.page import ReportFigure
from xai_widgets.metrics.infidelity.scorer import INFIDELITY
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.graph.ops import graph_nodes
from xai_widgets.models.private_copy import Copier
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, maps_only

UNCHANGED = 0.9
_STAGES_BELOW_HEAD = 4


@dataclass(frozen=True)
class Stage:
    """One change of the model or of the class, after which the maps are made again."""

    name: str  # in the frame
    title: str  # for a reader, to whom a layer called "10" must not look like a count
    swaps: bool = False  # the class, and not the weights


@dataclass(frozen=True, eq=False, repr=False)
class SanityCheck(Analysis):
    """The frame has a row for each stage and method, with the map's `similarity` to the original."""

    flagged: tuple[str, ...]  # the methods whose map stayed as it was at some stage
    _stages: Mapping[str, Stage]  # by name

    def figure(self) -> ReportFigure:
        titled = self._frame.assign(stage=[self._stages[name].title for name in self._frame.stage])
        swaps = any(stage.swaps for stage in self._stages.values())
        return sanity_figure(self.result.record, titled, self.text, UNCHANGED, swaps)


def similarity(before: Tensor, after: Tensor) -> float:
    """Spearman's correlation of the signed maps, summed over channels. NaN if just one of them is constant."""
    first, second = before.sum(0).flatten().numpy(), after.sum(0).flatten().numpy()
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 1.0 if np.array_equal(first, second) and first.any() else np.nan
    return float(spearmanr(first, second).statistic)


def _weights_from_the_top(module: nn.Module, prepared: PreparedImage) -> list[tuple[str, Tensor]]:
    """The weights from last used to first, which need not be the order in which they are declared."""
    weights = [(name, weight) for name, weight in module.named_parameters() if weight.ndim > 1]
    for _, weight in weights:
        weight.requires_grad_()
    # Not the fixed scores: a detector's head is what gives the classes, though its boxes may be computed later.
    logits = prepared.classifier.unfixed().head.logits(module, prepared.x[None].clone())
    used = {
        id(parent.variable): node._sequence_nr()
        for node in graph_nodes(logits)
        for parent, _ in node.next_functions
        if parent is not None and hasattr(parent, "variable")
    }
    for _, weight in weights:
        weight.requires_grad_(False)
    return sorted(
        (pair for pair in reversed(weights) if not used or id(pair[1]) in used),
        key=lambda pair: -used.get(id(pair[1]), 0),
    )


def _swappable(job: Job) -> str | None:
    """The word for what the last stage swaps. None if there is no other to explain."""
    if job.prepared.findings.other_class(job.subject) is None:
        return None
    return "output" if job.settings.output == "value" else "class"


def sanity_stages(job: Job, sign: int = 1) -> Iterator[tuple[Stage, Job | None]]:
    """The job on ever more random copies of the model, the head first; then for another class.

    `sign` multiplies the random weights.
    """
    prepared, settings = job.prepared, job.settings.changed(layer=job.layer.name if job.layer else None)
    with exact_autograd(prepared.classifier.device):
        module = Copier(torch.clone).model(prepared.classifier.module)
        weights = _weights_from_the_top(module, prepared)
    generator = torch.Generator().manual_seed(job.settings.seed)
    lower = [part.tolist() for part in np.array_split(np.arange(1, len(weights)), _STAGES_BELOW_HEAD) if len(part)]
    for group in [[0], *lower] if weights else []:
        for _, weight in (weights[index] for index in group):
            # The same size as before, so that signals neither die nor overflow under the stored norms.
            noise = sign * torch.randn(weight.shape, generator=generator).to(weight)
            weight.data.copy_(noise * weight.square().mean().sqrt())
        layer = weights[group[-1]][0].removesuffix(".weight")
        is_last = group[-1] == len(weights) - 1
        stage = Stage("all layers", "all layers") if is_last else Stage(f"down to {layer}", f"down to layer “{layer}”")
        try:
            scrambled = prepared.bench.with_module(module, prepared.classifier.device).prepare(prepared.sample)
            scrambled.classifier.checkpoint = prepared.classifier.checkpoint
            yield stage, Job(scrambled, settings, job.subject)  # a random model would find another, or none
        except InputError:  # the random model overflows
            yield stage, None
    if noun := _swappable(job):
        yield Stage(f"{noun} swapped", f"{noun} swapped", swaps=True), job.for_other_class()


def _summary(job: Job, frame: pd.DataFrame, by_name: Mapping[str, Stage]) -> tuple[tuple[str, ...], str]:
    stuck = frame[frame.similarity >= UNCHANGED]
    sentences, noun = [], _swappable(job)
    for method in job.mapped:
        stages = [by_name[name] for name in stuck[stuck.method == method.algorithm.name].stage]
        causes = [f"weights are randomised ({stage.title})" for stage in stages if not stage.swaps][-1:]
        causes += [f"the {noun} is swapped" for stage in stages if stage.swaps]
        sentences += [f"{method.algorithm.title} barely changes when {' or when '.join(causes)}."] if causes else []
    changed = f"the weights or the {noun}" if noun else "the weights"
    return tuple(dict.fromkeys(stuck.method)), " ".join(sentences) or f"No map stays as it was when {changed} change."


def sanity_steps(job: Job) -> Iterator[SanityCheck | None]:
    yield from (None for _ in advance([job]))
    result = result_of(job)
    rows: list[tuple[str, str, float]] = []
    stages: dict[str, Stage] = {}
    for stage, other in sanity_stages(job):
        stages = stages | {stage.name: stage}
        if other is not None:
            yield from maps_only([other])
        maps = {one.name: one.map.on_cpu for one in other.mapped if one.algorithm.is_computed} if other else {}
        rows += [
            (stage.name, name, similarity(before, maps[name]) if name in maps else np.nan)
            for name, before in result.attributions.items()
        ]
        frame = pd.DataFrame(rows, columns=["stage", "method", "similarity"])
        flagged, text = _summary(job, frame, stages)
        yield SanityCheck(result, text, frame, flagged, stages)


def sanity_check(model: Any, img: Any, **settings: Any) -> SanityCheck:
    """Measure how similar each map stays as layers are randomised, and as the class is swapped.

    Args:
        model, img, **settings: As for `evaluate`.

    Returns:
        An analysis, with `text`, `figure()`, `to_frame()` and the run's `result`.

    Example:
        sanity_check(model, "cat.jpg", methods="grad_cam").figure()
    """
    # The check needs no score, and sensitivity would cost more than the check itself.
    metrics = INFIDELITY.name if settings.get("metrics") is None else settings["metrics"]
    return analyse(sanity_steps, model, img, settings | {"metrics": metrics})
