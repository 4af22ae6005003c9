"""Runs a model and the user's own code on a made-up input, to see changes that no hash of names or code shows."""

from __future__ import annotations

import copy
import platform
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from xai_widgets.axes import resized
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.custom import Metric
from xai_widgets.models.devices import exact_autograd
from xai_widgets.scoring.assemble import record_of
from xai_widgets.scoring.schedule import advance, drain, maps_only
from xai_widgets.settings import ClassIndex
from xai_widgets.study.store.manifest import Probe, Sketch

_SKETCH_LENGTH = 16
_LOGITS = 1e-3  # relative L2 distances, up to which a difference is taken for rounding
_SAME_MACHINE = 5e-3
_ACROSS_KINKS = 5e-2  # another device's rounding flips some ReLUs, which moves a gradient much more than a logit


def _pattern(shape: tuple[int, ...], seed: int) -> Tensor:
    """Blobs with a fine grain, from 0 to 1. RandomState's stream is the same in every numpy."""
    generator = np.random.RandomState(seed)
    blobs = resized(torch.from_numpy(generator.rand(1, shape[0], *[5] * (len(shape) - 1))), shape[1:])[0]
    return (0.8 * blobs + 0.2 * torch.from_numpy(generator.rand(*shape))).float()


def _sketch(values: Tensor) -> Sketch | None:
    """Signed sums, which keep the distance between two tensors. None if a value is not finite."""
    flat = values.detach().cpu().double().flatten().numpy()
    signs = np.random.RandomState(0).randint(2, size=len(flat)) * 2 - 1
    sums = np.bincount(np.arange(len(flat)) % _SKETCH_LENGTH, flat * signs)
    return tuple(sums.tolist()) if np.isfinite(sums).all() else None


def _agree(before: Sketch, now: Sketch | None, tolerance: float) -> bool:
    if now is None or len(before) != len(now):
        return False
    return bool(np.linalg.norm(np.subtract(before, now)) <= tolerance * np.linalg.norm(before))


def take_probe(bench: Workbench, like: Probe | Tensor) -> Probe | None:
    """Probes on an earlier probe's input, or on one with a real input's shape and range. None if the model fails."""
    if isinstance(like, Tensor):
        like = Probe(tuple(like.shape), float(like.min()), float(like.max()), -1, "", (), None, {}, {})
    bench = copy.copy(bench)
    bench.catalogue = bench.catalogue.fresh()  # what a method learns about itself, it is to learn from a real image
    x = like.low + ((like.high - like.low) or 1) * _pattern(like.shape, seed=0)
    try:
        prepared = bench.prepare(Sample(x, "probe"), passes=0)
        with exact_autograd(prepared.classifier.device):
            leaf = prepared.x[None].clone().requires_grad_(prepared.classifier.differentiable)
            logits = prepared.classifier.plain.logits(leaf)
            target = int(logits.argmax()) if like.target < 0 else like.target
            gradient = torch.autograd.grad(logits[0, target], leaf)[0] if leaf.requires_grad else None
    except Exception:  # it may take only real images; stored rows are then computed again instead
        return None
    if prepared.task == "detector" and not logits.any():  # finding nothing tells no two detectors apart
        return None
    own = (
        one for one in (*bench.settings.methods, *(bench.settings.metrics or ())) if isinstance(one, Method | Metric)
    )
    sketches = {one: _own_sketch(prepared, target, one) for one in own}
    return replace(
        like,
        target=target,
        machine=f"{prepared.classifier.device.type} {platform.machine()} torch {torch.__version__}",
        logits=_sketch(logits) or (),
        gradient=None if gradient is None else _sketch(gradient),
        methods={one.name: found for one, found in sketches.items() if found is not None and isinstance(one, Method)},
        metrics={one.name: found for one, found in sketches.items() if found is not None and isinstance(one, Metric)},
    )


def _own_sketch(prepared: PreparedImage, target: int, own: Method | Metric) -> Sketch | None:
    everywhere = torch.ones(prepared.x.shape[1:], dtype=torch.bool) if prepared.task == "segmenter" else None
    settings = prepared.bench.settings.changed(target=ClassIndex(target), region=everywhere)

    def of_method() -> Sketch | None:
        job = Job(prepared, settings.changed(methods=[own]))
        drain(maps_only([job]))
        if not job.mapped:
            return None
        return _sketch(job.mapped[0].map.on_cpu) if job.mapped[0].algorithm.repeatable else ()

    def of_metric() -> Sketch | None:
        """Runs the metric twice on a fixed map."""
        values = []
        shape = (len(prepared.x), prepared.x.shape[1], prepared.x.shape[2])
        fixed = (_pattern(shape, seed=1) - 0.4).to(prepared.x)
        for _ in range(2):
            again = prepared.bench.prepare(prepared.sample, passes=0)
            job = Job(again, settings.changed(methods=["gradient"], metrics=[own], mask=_pattern(shape, 2)[0] > 0.5))
            job.methods[0].map.fill(fixed, fixed, len(fixed))
            drain(advance([job]))
            values.append(record_of(job).scores[job.methods[0].name].cell(own.name).value)
        first, second = values
        if first is None or second is None:
            return None
        return (first,) if _agree((first,), (second,), _LOGITS) else ()

    try:
        return of_method() if isinstance(own, Method) else of_metric()
    except Exception:  # the run itself reports why
        return None


def same_model(before: Probe, now: Probe | None) -> bool:
    if now is None or not _agree(before.logits, now.logits, _LOGITS):
        return False
    return before.gradient is None or _agree(before.gradient, now.gradient, _ACROSS_KINKS)


def same_output(before: Probe, now: Probe, kind: str, name: str) -> bool | None:
    """Whether one of the "methods" or "metrics" gave the same in both probes. None if the earlier cannot tell."""
    if not (earlier := getattr(before, kind).get(name)):
        return None
    tolerance = _SAME_MACHINE if before.machine == now.machine else _ACROSS_KINKS
    return _agree(earlier, getattr(now, kind).get(name), tolerance)
