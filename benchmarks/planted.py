"""Whether the removal verdict finds the method that is on the truth, on models whose signal was planted.

python -m benchmarks.planted CACHE [--only dark ink] [--seed 2] [--scale 1] [--device cuda]

CACHE keeps the models and each image's findings, so a stopped run resumes. Seed 0 trains the models, and seed 1 is for
trying things out. The terms:

- An image counts if the model gets it right, and gets it wrong without the mark.
- The best method has the highest `mass_in_mask`. The leader has the highest removal gain.
- A winner is wrong if it has under half of the best method's mass. A leader is good if it has at least 60% of it.
- Blind maps are three smooth random fields, new for each image.
- Coverage is the share of runs of ten draws, resampled from a long run, whose interval holds that run's mean.
"""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks import planted_models
from benchmarks.planted_clip import Captioned
from benchmarks.planted_models import Marked, Sample, trained
from benchmarks.planted_tasks import Tagged, Twins
from xai_widgets import Method
from xai_widgets.axes import resized
from xai_widgets.engine.job import Job
from xai_widgets.engine.workbench import Workbench
from xai_widgets.metrics.removal import cells as removal
from xai_widgets.metrics.removal.scorer import REMOVAL, scores_with_kept
from xai_widgets.metrics.removal.verdict import mean_interval
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image
from xai_widgets.settings import Settings

KINDS = planted_models.KINDS | {"clip": Captioned(), "segmenter": Tagged(), "detector": Twins()}
METHODS = ["guided_backprop", "integrated_gradients", "grad_cam", "gradient"]
DRAWS, BLIND_KNOTS, RESAMPLES = 10, (4, 7, 14), 1000
CHECKED = 100  # pairs, with and without the mark, on which each model's reliance is measured
# Images, those of them that get a long run, and its draws.
SMALL_MODELS, RESNETS, VITS = (60, 8, 150), (12, 2, 40), (6, 1, 40)
NOWHERE = "overall-colour"


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def relies_on_truth(model: nn.Module, samples: list[Sample], own: dict[str, Any]) -> list[bool]:
    model = Workbench(model, Settings.of(own | {"device": "cpu"})).network.module
    with torch.no_grad():
        classes = [model(torch.stack([sample.x, sample.without])).argmax(1).tolist() for sample in samples]
    return [marked == sample.target != plain for (marked, plain), sample in zip(classes, samples, strict=True)]


def blind_method(knots: int, seed: int, axes: int = 2) -> Method:
    field = torch.from_numpy(np.random.default_rng([seed, knots]).standard_normal((1, 1, *[knots] * axes)))

    def blind(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return resized(field.to(inputs), inputs.shape[2:]).expand_as(inputs[:, :1])

    return Method(blind, name=f"blind_{knots}", kind="relevance")


def measure(
    model: nn.Module, sample: Sample, seed: int, device: str, long_run: int, own: dict[str, Any]
) -> dict[str, Any]:
    blind_methods = [blind_method(knots, seed, sample.truth.ndim) for knots in BLIND_KNOTS]
    settings = own | {"target": sample.target, "mask": sample.truth, "seed": seed, "device": device}
    prepared = prepare_image(model, sample.x, settings | {"methods": [*METHODS, *blind_methods]})
    job = Job(prepared, prepared.bench.settings.changed(methods=METHODS, sensitivity_samples=0))
    blind = job.varied(methods=blind_methods, metrics="removal")
    for one in (job, blind):
        drain(advance([one]))
    result = result_of(job)
    contestants = REMOVAL.methods(job) | REMOVAL.controls(job) | REMOVAL.methods(blind)
    return {
        "mass": {name: score.mass_in_mask or 0.0 for name, score in result.scores.items()},
        "gains": {name: one.gains.head(DRAWS).tolist() for name, one in contestants.items()},
        "winner": result.verdict.best,
        "text": result.verdict.text,
        "cannot see": bool(result.record.facts["removal_blind"]),
        "infidelity": result.verdicts["infidelity"].best,
        "blind winner": result_of(blind).verdict.best,
        "more gains": gains_in(job, range(DRAWS, long_run)),
    }


def gains_in(job: Job, indices: range) -> dict[str, list[float]]:
    """Of the methods alone, since the controls' intervals are not reported."""
    found = {}
    for method in job.mapped if indices else ():
        draws = (removal.RemovalDraw(job.settings.seed, index, *job.prepared.x.shape[1:]) for index in indices)
        kept = ((job, draw.to_pixels(draw.kept_cells(method.importance), job.prepared.x.device)) for draw in draws)
        found[method.name] = removal.gains(scores_with_kept(kept).reshape(-1, removal.PASSES)).tolist()
    return found


def coverage(gains: list[float]) -> float:
    runs = np.random.default_rng(0).choice(gains, (RESAMPLES, DRAWS))
    low, high = np.array([mean_interval(run) for run in runs]).T
    return float(np.mean((low <= np.mean(gains)) & (np.mean(gains) <= high)))


def judged(found: dict[str, Any]) -> dict[str, Any]:
    mass, winner = found["mass"], found["winner"]
    best, leader = max(mass.values()), max(mass, key=lambda name: np.mean(found["gains"][name]))
    long_runs = [found["gains"][name] + more for name, more in found["more gains"].items()]
    return {
        "images": 1,
        "named": winner is not None,
        "wrong winner": winner is not None and mass[winner] < best / 2,
        "good leader": mass[leader] >= 0.6 * best,
        "blind winner": found["blind winner"] is not None,
        "cannot see": found["cannot see"],
        "infidelity wrong": found["infidelity"] is not None and mass[found["infidelity"]] < best / 2,
        "coverage": np.mean([*map(coverage, long_runs)]) if long_runs else np.nan,
        "case": f"{', '.join(f'{name} {share:.0%}' for name, share in mass.items())}. {found['text']}",
    }


def planted(kind: str, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    cache, seed = arguments.cache, arguments.seed
    model, samples = functools.cache(lambda: trained(kind, cache, KINDS)), KINDS[kind].samples(CHECKED, seed)
    own = getattr(KINDS[kind], "settings", {})
    if target_for := getattr(KINDS[kind], "target_for", None):  # it is no classifier, so only the model can say
        samples = [replace(sample, target=target_for(model(), sample)) for sample in samples]
        relies = [sample.target is not None for sample in samples]
    else:
        relies = cached(cache / f"{kind}-{seed}-relies.json", lambda: relies_on_truth(model(), samples, own))
    print(f"{kind}: the prediction rests on the truth in {sum(relies)} of {len(relies)} new images", flush=True)
    large = VITS if kind.startswith("vit") else RESNETS
    images, long_runs, draws = large if isinstance(KINDS[kind], Marked) else SMALL_MODELS
    rows = []
    for place, index in enumerate(np.flatnonzero(relies)[: round(arguments.scale * images)].tolist()):
        how = samples[index], 1000 * seed + index, arguments.device, draws if place < long_runs else 0, own
        found = cached(cache / f"{kind}-{seed}-{index}.json", lambda how=how: measure(model(), *how))
        rows.append({"kind": kind, "index": index, **judged(found)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of images")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame([row for kind in KINDS if kind in arguments.only for row in planted(kind, arguments)])
    how = dict.fromkeys(frame.columns.drop(["kind", "index", "case"]), "sum") | {"coverage": "mean"}
    with_all = pd.concat([frame, frame[frame.kind != NOWHERE].assign(kind=f"all but {NOWHERE}")])
    print(with_all.groupby("kind", sort=False).agg(how).round(3).to_string())
    for row in frame[frame["wrong winner"]].itertuples():
        print(f"Wrong on {row.kind} {row.index}: {row.case}")


if __name__ == "__main__":
    main()
