"""Where the maps of the planted detector lie, and what the removal test gives maps that are known to be right or wrong.

python -m benchmarks.planted_detector CACHE [--seed 2]

It takes the model and the images of `benchmarks.planted`.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import pandas as pd
from torch.nn import functional as F

from benchmarks.planted import CHECKED, KINDS, METHODS, SMALL_MODELS
from benchmarks.planted_models import trained
from xai_widgets import Evaluator, Method

MARGIN = 4  # pixels: one cell of the detector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    kind, model = KINDS["detector"], trained("detector", arguments.cache, KINDS)
    evaluator, rows = Evaluator(model, metrics=["removal", "localisation"], device="cpu", progress=False), []
    scenes = enumerate(kind.scenes(CHECKED, arguments.seed))
    scenes = [(index, *scene) for index, scene in scenes if kind.target_for(model, scene[0]) is not None]
    for index, sample, (square, twin, decoy) in scenes[: SMALL_MODELS[0]]:
        settings = {"target": kind.target_for(model, sample), "seed": 1000 * arguments.seed + index, "mask": square}
        result = evaluator.evaluate(sample.x, methods=METHODS, **settings)
        near = F.max_pool2d(square[None].float(), 2 * MARGIN + 1, 1, MARGIN)
        maps = {"truth": square, "blurred": F.avg_pool2d(near, 2 * MARGIN + 1, 1, MARGIN), "twin": twin, "decoy": decoy}
        maps["unsigned_ig"] = result.attributions["integrated_gradients"].abs()
        known = [Method.from_maps(one.float(), name=name) for name, one in maps.items()]
        for one in (result, evaluator.evaluate(sample.x, methods=known, **settings)):
            controls = max(row.cells["removal_gain"].value for row in one.record.control_scores["removal"].values())
            for name, score in one.scores.items():
                size = one.attributions[name].abs().sum(0)
                rows.append(
                    {
                        "map": name,
                        "gain": score.removal_gain,
                        "above the controls": score.removal_gain > controls,
                        "mass": score.mass_in_mask,
                        "near": float((size * near).sum() / size.sum()),
                        "on the twin": float(size[twin].sum() / size.sum()),
                        "square below 0": float((one.attributions[name].sum(0)[square] < 0).float().mean()),
                    }
                )
    print(pd.DataFrame(rows).groupby("map", sort=False).agg(["mean", "min"]).round(3).to_string())


if __name__ == "__main__":
    main()
