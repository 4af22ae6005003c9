"""What the work that `precision="auto"` saves does to the numbers, against `precision="full"`.

python -m benchmarks.savings sensitivity|removal [--only resnet18 vit] [--scale 1] [--seed 1]

Each run has its own picture and seed, and the radii take turns. Sensitivity's runs also have every step of 15 draws
computed in float32, and the rule is replayed on 200 sets of ten of those.
"""

from __future__ import annotations

import argparse
import functools
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch import nn

from benchmarks.planted_models import PHOTOS, background
from xai_widgets import examples
from xai_widgets.engine import maps
from xai_widgets.engine.batching import Piece
from xai_widgets.engine.job import Job
from xai_widgets.metrics.draws import sensitivity_draws
from xai_widgets.metrics.sensitivity.screen import contenders
from xai_widgets.models.devices import exact_autograd
from xai_widgets.numerics import Array, distances
from xai_widgets.result import Result, result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image

RADII = (0.02, 0.002, 0.2, 0.006, 0.06)
DRAWS, POOL, REPLAYS = 10, 15, 200
IG = "integrated_gradients"


def dense_digits_net() -> nn.Module:
    """Large enough to be screened, with a narrow ReLU head in which one unit matters."""
    torch.manual_seed(0)
    blocks = nn.Conv2d(1, 48, 5, padding=2), nn.ReLU(), nn.MaxPool2d(4), nn.Conv2d(48, 32, 3), nn.ReLU()
    model = nn.Sequential(
        *blocks, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(32 * 6 * 6, 32), nn.ReLU(), nn.Linear(32, 10)
    )
    digits, optimiser = examples._digits(), torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.arange(100, 1700).split(32):
        inputs = nn.functional.interpolate(
            torch.tensor(digits.images[batch] / 16).float()[:, None], 112, mode="bicubic"
        )
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), torch.tensor(digits.target[batch])).backward()
        optimiser.step()
    return model.eval()


class Kind(NamedTuple):
    """A model at one size, with its number of runs for each metric."""

    build: Callable[[], nn.Module]
    side: int
    sensitivity: int
    removal: int = 0
    is_grey: bool = False
    is_forced: bool = False  # screened although it is too small for that, to try the rule alone


def _pretrained(name: str, **options: Any) -> Callable[[], nn.Module]:
    return functools.partial(timm.create_model, name, pretrained=True, **options)


KINDS = {
    "digits": Kind(examples.digits_net, 32, 5, is_grey=True),
    "digits-forced": Kind(examples.digits_net, 32, 20, is_grey=True, is_forced=True),
    "digits-dense": Kind(dense_digits_net, 112, 10, is_grey=True),
    "resnet18": Kind(examples.resnet18, 96, 10, 8),
    "resnet50": Kind(_pretrained("resnet50.a1_in1k"), 96, 5, 4),
    "vit": Kind(_pretrained("vit_tiny_patch16_224.augreg_in21k_ft_in1k", img_size=96), 96, 10, 8),
    "resnet18-224": Kind(examples.resnet18, 224, 1, 3),
}


def job_for(kind: Kind, model: nn.Module, seed: int, **settings: Any) -> Job:
    if kind.is_grey:
        x = torch.tensor(np.array(examples.digit(seed % 100).resize((kind.side,) * 2, Image.BICUBIC)))[None] / 255
    else:
        picture = background(PHOTOS[seed % len(PHOTOS)], kind.side, np.random.default_rng(seed))
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        x = ((torch.tensor(np.array(picture)) / 255 - mean) / std).permute(2, 0, 1)
    prepared = prepare_image(model, x, settings | {"seed": seed, "device": "cpu"})
    return Job(prepared, prepared.settings)


def finished(job: Job) -> Result:
    drain(advance([job]))
    return result_of(job)


def every_distance(job: Job) -> Array:
    """(POOL, parts): each draw's distance after each part of the path."""
    x, method, rows = job.prepared.x, job.methods[0], []
    for draw in (range(index, index + 1) for index in range(POOL)):
        moved, total = x + sensitivity_draws(job.settings, draw, x), 0
        for part, steps in enumerate(maps.path_parts(job, method)):
            with exact_autograd(x.device):
                ((_, _, found),) = maps.run_methods(
                    [0], [Piece(job, draw, slice(1))], moved, scoring=False, steps=steps
                )
            total = total + found.attribution
            rows.append(distances(total, method.map.up_to(part))[0])
    return np.reshape(rows, (POOL, -1))


def sensitivity_run(kind: Kind, model: nn.Module, seed: int) -> dict[str, Any]:
    job = job_for(kind, model, seed, methods=IG, metrics="sensitivity", radius=RADII[seed % len(RADII)])
    with mock.patch.object(maps, "_FEWEST_PATH_BYTES", 0) if kind.is_forced else nullcontext():
        score, table = finished(job).scores[IG], every_distance(job)
        sizes = [len(steps) for steps in maps.path_parts(job, job.methods[0])]
    generator = np.random.default_rng(seed)
    sets = [table[generator.choice(POOL, DRAWS, replace=False)] for _ in range(REPLAYS)]
    needs = [contenders(one) for one in sets]
    return {
        "off": score.sensitivity_abs / table[:DRAWS, -1].max() - 1,
        "finished": score.sensitivity_finished,
        "short": np.array(
            [1 - one[own[-1], -1].max() / one[:, -1].max() for one, own in zip(sets, needs, strict=True)]
        ),
        "passes": np.mean([np.dot(sizes, [len(draws) for draws in own]) for own in needs]),
    }


def sensitivity_row(runs: pd.DataFrame) -> str:
    short = np.concatenate(list(runs.short))
    return (
        f"{(runs.off.abs() <= 0.01).sum()} of {len(runs)} runs within 1%, from {runs.off.min():+.2%} to "
        f"{runs.off.max():+.2%}, finishing {runs.finished.mean():.1f}; replays: {(short <= 0.01).mean():.1%} within "
        f"1%, at worst {short.max():.1%} short, {runs.passes.mean():.0f} passes"
    )


def removal_run(kind: Kind, model: nn.Module, seed: int) -> dict[str, Any]:
    job = job_for(kind, model, seed, metrics="removal")
    auto = finished(job)
    is_rounded = auto.record.facts["removal_precision"] != "float32"
    full = finished(job.varied(precision="full")) if is_rounded else auto
    got, wanted = ([*one.scores.values(), *one.record.control_scores["removal"].values()] for one in (auto, full))
    pairs = [(one, other) for one, other in zip(got, wanted, strict=True) if other.removal_gain is not None]
    errors = np.array([one.removal_gain - other.removal_gain for one, other in pairs])
    margins = np.array([np.ptp(other.removal_gain_interval) / 2 for _, other in pairs])
    return {
        "rounded": is_rounded,
        "errors": errors if is_rounded else np.empty(0),
        "share": np.abs(errors / margins).max(),
        "same": (auto.verdict.best, auto.verdict.advised) == (full.verdict.best, full.verdict.advised),
    }


def removal_row(runs: pd.DataFrame) -> str:
    errors = np.concatenate(list(runs.errors))
    return (
        f"{runs.rounded.sum()} of {len(runs)} runs in a faster arithmetic; gains moved by {errors.mean():+.3f} in the "
        f"mean, and by at most {np.abs(errors).max(initial=0):.3f} and {runs.share.max():.0%} of their 95% margin; "
        f"{(~runs.same).sum()} verdicts changed"
    )


MEASURES = {"sensitivity": (sensitivity_run, sensitivity_row), "removal": (removal_run, removal_row)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metric", choices=MEASURES)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    run, row = MEASURES[arguments.metric]
    for name in arguments.only:
        kind, first = KINDS[name], 1030 * arguments.seed
        if count := round(arguments.scale * getattr(kind, arguments.metric)):
            model = kind.build().eval()
            runs = pd.DataFrame([run(kind, model, seed) for seed in range(first, first + count)])
            print(f"{name}, {kind.side} px: {row(runs)}", flush=True)


if __name__ == "__main__":
    main()
