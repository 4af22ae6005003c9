"""How often re-seeded 10-draw runs on the pretrained ResNet-18 agree on the best method, and whether Stein is right.

python -m benchmarks.stability [--runs 20] [--long 400] [--device cuda]
"""

from __future__ import annotations

import argparse
from collections import Counter

from benchmarks.closed_form import reseeded
from xai_widgets import MetricExplorer, Result, examples


def leader(result: Result) -> str:
    return max(result.scores, key=lambda name: result.scores[name].explained or 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--long", type=int, default=400, help="draws of the long sampling run")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    model, runs, device = examples.resnet18(), arguments.runs, arguments.device
    for photo in ("cat", "coffee", "astronaut", "rocket"):
        for estimator in ("auto", "sampling"):
            results = list(reseeded(model, examples.photo(photo), runs, estimator=estimator, device=device))
            name, count = Counter(map(leader, results)).most_common(1)[0]
            named = sum(result.verdicts["infidelity"].best is not None for result in results)
            print(
                f"{photo}, {estimator}: {name} leads in {count} of {runs} runs; a winner is named in {named}",
                flush=True,
            )

    common = {"sensitivity_samples": 0, "device": device}
    explorers = {
        "Stein": MetricExplorer(model, examples.photo(), n_samples=40, **common),
        "sampling": MetricExplorer(
            model, examples.photo(), n_samples=arguments.long, estimator="sampling", seed=1, **common
        ),
    }
    for sigma in (0.03, 0.003, 0.2):
        for estimator, explorer in explorers.items():
            explorer.noise_std = sigma
            for name, score in explorer.wait().scores.items():
                (low, high), (least, most) = score.infidelity_interval, score.explained_interval
                infidelity = f"infidelity {score.infidelity:.3g} ({low:.3g}–{high:.3g})"
                print(
                    f"σ = {sigma}, {estimator}, {name}: {infidelity}, explained {score.explained:.3f} "
                    f"({least:.3f}–{most:.3f})"
                )


if __name__ == "__main__":
    main()
