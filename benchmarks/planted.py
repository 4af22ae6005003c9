"""Whether the removal verdict finds the method that is on the truth, on models whose signal was planted.

python -m benchmarks.planted CACHE [--only decoy photos] [--seed 2] [--scale 1] [--device cuda]

CACHE keeps the models and each image's per-draw gains, so a stopped run resumes, and a changed verdict rule is judged
again at no cost. Seed 0 trains the models, and seed 1 is for trying things out. The terms:

- An image counts if the model gets it right, and gets it wrong without the mark.
- The method most on the truth has the highest `mass_in_mask`, and the least the lowest.
- The methods really differ if that mass is at least 1.5 times the runner-up's.
- Blind maps are three smooth random fields, new for each image.
- A photo's long-run leader has the highest mean over the draws outside the run in question.
"""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.planted_models import KINDS, PHOTOS, Sample, photo, trained
from xai_widgets import Method, examples
from xai_widgets.engine.job import Job
from xai_widgets.engine.run import advance, drain, maps_only, prepare_image
from xai_widgets.engine.scorers.removal import REMOVAL, scores_with_kept
from xai_widgets.metrics import removal
from xai_widgets.metrics.removal_verdict import decide
from xai_widgets.result import result_of

METHODS = ["guided_backprop", "integrated_gradients", "grad_cam", "gradient"]
DRAWS, LONG_RUN, REALLY_DIFFER, BLIND_KNOTS = 10, 50, 1.5, (4, 7, 14)
IMAGES = {"vit-sticker": 6, "vit-caption": 6, "digits": 60}  # 12 of any other kind
CHECKED = 100  # pairs, with and without the mark, on which each model's reliance is measured


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def relies_on_truth(model: nn.Module, samples: list[Sample]) -> list[bool]:
    with torch.no_grad():
        classes = [model(torch.stack([sample.x, sample.without])).argmax(1).tolist() for sample in samples]
    return [marked == sample.target != plain for (marked, plain), sample in zip(classes, samples, strict=True)]


def blind_method(knots: int, seed: int) -> Method:
    field = torch.from_numpy(np.random.default_rng([seed, knots]).standard_normal((1, 1, knots, knots)))

    def blind(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.interpolate(field.to(inputs), inputs.shape[2:], mode="bilinear").expand(
            len(inputs), -1, -1, -1
        )

    return Method(blind, name=f"blind_{knots}", kind="relevance")


def measure(model: nn.Module, sample: Sample, seed: int, device: str, *, with_blind: bool) -> dict[str, Any]:
    blind_methods = [blind_method(knots, seed) for knots in BLIND_KNOTS]
    settings = {"target": sample.target, "mask": sample.truth, "seed": seed, "device": device}
    prepared = prepare_image(model, sample.x, settings | {"methods": [*METHODS, *blind_methods]})
    job = Job(prepared, prepared.bench.settings.changed(methods=METHODS, sensitivity_samples=0))
    drain(advance([job]))
    result = result_of(job)
    found = {
        "mass": {name: score.mass_in_mask or 0.0 for name, score in result.scores.items()},
        "area": float(sample.truth.float().mean()),
        "infidelity": result.verdict.best,
        "methods": gains_of(REMOVAL.methods(job)),
        "controls": gains_of(REMOVAL.controls(job)),
    }
    if with_blind:
        blind = job.varied(methods=blind_methods, metrics="removal")
        drain(advance([blind]))
        found["blind"] = gains_of(REMOVAL.methods(blind))
    return found


def gains_of(contestants: dict[str, Any]) -> dict[str, list[float]]:
    return {name: one.gains.head(DRAWS).tolist() for name, one in contestants.items()}


def winner(methods: dict[str, list[float]], controls: dict[str, list[float]]) -> str | None:
    own, blind = ({name: np.array(gains) for name, gains in group.items()} for group in (methods, controls))
    return decide(own, blind, {name: name for name in own}).best


def judged(found: dict[str, Any]) -> dict[str, Any]:
    mass, named = found["mass"], winner(found["methods"], found["controls"])
    gain = {name: float(np.mean(gains)) for name, gains in found["methods"].items()}
    most, second, *_, least = sorted(mass, key=lambda name: -mass[name])
    leader, differ = max(gain, key=gain.__getitem__), mass[most] >= REALLY_DIFFER * mass[second]
    return {
        "most": most,
        "images": 1,
        "differ": differ,
        "leads, differ": differ and leader == most,
        "leads, all": leader == most,
        "named": named is not None,
        "names most": named == most,
        "names least": named == least,
        "infidelity names most": found["infidelity"] == most,
        "infidelity names least": found["infidelity"] == least,
        "blind sets": "blind" in found,
        "blind named": "blind" in found and winner(found["blind"], found["controls"]) is not None,
        "case": "; ".join(
            f"{name} mass {mass[name]:.0%} gain {gain[name]:.2f}" for name in dict.fromkeys([most, leader])
        )
        + f"; area {found['area']:.0%}; named {named}",
    }


def planted(kind: str, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    cache, seed = arguments.cache, arguments.seed
    model, samples = functools.cache(lambda: trained(kind, cache)), KINDS[kind].samples(CHECKED, seed)
    relies = cached(cache / f"{kind}-{seed}-relies.json", lambda: relies_on_truth(model(), samples))
    print(f"{kind}: the prediction rests on the truth in {sum(relies)} of {len(relies)} new images", flush=True)
    rows = []
    for index in np.flatnonzero(relies)[: round(arguments.scale * IMAGES.get(kind, 12))].tolist():
        found = cached(
            cache / f"{kind}-{seed}-{index}.json",
            lambda index=index: measure(
                model(), samples[index], 1000 * seed + index, arguments.device, with_blind="vit" not in kind
            ),
        )
        rows.append({"kind": kind, "index": index, **judged(found)})
    return rows


def long_run(name: str, seed: int, device: str) -> list[list[float]]:
    """(draws, default methods) of gains. The controls have no say in who leads, and are left out."""
    prepared = prepare_image(examples.resnet18(), photo(name), {"device": device})
    job = Job(prepared, prepared.bench.settings)
    drain(maps_only([job]))
    draws = [removal.RemovalDraw(seed, index, *prepared.x.shape[1:]) for index in range(LONG_RUN)]
    kept = ((job, draw.to_pixels(draw.kept_cells(one.importance), device)) for draw in draws for one in job.methods)
    return removal.gains(scores_with_kept(kept).reshape(LONG_RUN, -1, removal.PASSES)).tolist()


def photos(arguments: argparse.Namespace) -> None:
    for name in PHOTOS:
        path = arguments.cache / f"photo-{arguments.seed}-{name}.json"
        gains = np.array(cached(path, functools.partial(long_run, name, arguments.seed, arguments.device)))
        runs = gains.reshape(-1, DRAWS, gains.shape[1]).sum(1)
        first = int((runs.argmax(1) == (runs.sum(0) - runs).argmax(1)).sum())
        means = ", ".join(f"{method} {gain:.2f}" for method, gain in zip(METHODS, gains.mean(0), strict=False))
        print(f"{name}: the long-run leader comes first in {first} of {len(runs)} runs ({means})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*KINDS, "photos"], default=[*KINDS, "photos"])
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of images")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    if rows := [row for kind in KINDS if kind in arguments.only for row in planted(kind, arguments)]:
        frame = pd.DataFrame(rows)
        counts = frame.drop(columns=["index", "most", "case"]).groupby("kind", sort=False).sum()
        print(counts.T.assign(all=counts.sum()).to_string(), pd.crosstab(frame.kind, frame.most).to_string(), sep="\n")
        for row in frame[(frame.differ & ~frame["leads, all"]) | frame["names least"]].itertuples():
            print(f"Wrong on {row.kind} {row.index}: {row.case}")
    if "photos" in arguments.only:
        photos(arguments)


if __name__ == "__main__":
    main()
