"""The metrics that papers report, beside pytorch-grad-cam's, on the same saved maps of ResNet-18 at 224 px.

python -m benchmarks.papers [--device cuda] [--maps 5] [--steps 224] [--repeats 1] [METRIC ...]

Our time includes the random map that gives the row for chance. The peer gets all maps as one batch.
"""

from __future__ import annotations

import argparse
import statistics
import warnings
from collections.abc import Callable

import numpy as np
import torch
from pytorch_grad_cam.metrics.cam_mult_image import DropInConfidence
from pytorch_grad_cam.metrics.perturbation_confidence import PerturbationConfidenceMetric, RemoveMostRelevantFirst
from pytorch_grad_cam.metrics.road import ROADCombined
from pytorch_grad_cam.utils.model_targets import ClassifierOutputSoftmaxTarget
from torchvision.transforms.functional import gaussian_blur

from benchmarks.jobs import clock
from xai_widgets import Evaluator, Method, evaluate, examples

METHODS = ("grad_cam", "input_x_gradient", "layer_cam", "grad_cam_pp", "hires_cam")
METRICS = ("road", "deletion", "insertion", "average_drop")


def peer_scores(
    metric: str, model: torch.nn.Module, x: torch.Tensor, maps: np.ndarray, target: int, steps: int
) -> np.ndarray:
    job = x.expand(len(maps), -1, -1, -1), maps, [ClassifierOutputSoftmaxTarget(target)] * len(maps), model
    if metric == "road":
        return ROADCombined()(*job)
    if metric == "average_drop":
        return DropInConfidence()(*job)
    # It has no curves, so they are built from its removal step, without that step's second pass.
    blurred = gaussian_blur(x.cpu(), 11, 5) if metric == "insertion" else None

    def fill(image: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
        return image * kept if blurred is None else torch.lerp(image, blurred, kept)

    removals = (PerturbationConfidenceMetric(RemoveMostRelevantFirst(p, fill)) for p in np.linspace(0, 100, steps + 1))
    curve = np.array([removal(*job, return_diff=False) for removal in removals])
    return (curve[1:] + curve[:-1]).mean(0) / 2


def timed(work: Callable[[], np.ndarray], device: str) -> tuple[float, np.ndarray]:
    start = clock(device)
    values = work()
    return clock(device) - start, values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", nargs="*", default=METRICS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--maps", type=int, default=5, choices=range(1, len(METHODS) + 1))
    parser.add_argument("--steps", type=int, default=224)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    model = examples.resnet18().to(given.device)
    first = evaluate(model, examples.photo(), methods=METHODS[: given.maps], metrics="sparseness", device=given.device)
    planes = np.stack([one.sum(0).numpy() for one in first.attributions.values()])
    maps = (planes - planes.min((1, 2), keepdims=True)) / np.ptp(planes, (1, 2), keepdims=True)
    saved = [Method.from_maps(plane, name) for name, plane in zip(METHODS, maps, strict=False)]
    x, probability = first.input.to(given.device), first.predictions[0].probability
    evaluator = Evaluator(model, methods=saved, curve_steps=given.steps, device=given.device, progress=False)
    evaluator.evaluate(x, metrics="average_drop")  # both sides start warm
    peer_scores("average_drop", model, x, maps, first.target, given.steps)
    for metric in given.metrics:
        sides = [
            lambda metric=metric: evaluator.evaluate(x, metrics=metric).to_frame()[metric].to_numpy(),
            lambda metric=metric: peer_scores(metric, model, x, maps, first.target, given.steps),
        ]
        turns = [[timed(side, given.device) for side in sides] for _ in range(given.repeats)]
        ours, theirs = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
        (_, our_values), (_, their_values) = turns[0]
        gap = np.abs(our_values - their_values / (probability if metric == "average_drop" else 1)).max()
        print(
            f"{metric:<13}{ours:7.2f} s against {theirs:6.2f} s: {theirs / ours:.1f}× its speed. "
            f"The scores differ by at most {gap:.4f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
