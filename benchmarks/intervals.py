"""Bias, coverage and width of the 95% intervals at 10 draws, and the verdict's error rates.

python -m benchmarks.intervals [--runs 1000]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.closed_form import SHAPE, Quadratic, fixed, gaussian_truth, normal, reseeded, square_truth

ESTIMATES = {
    "Gaussian, Stein": {},
    "Gaussian, sampling": {"estimator": "sampling"},
    "square": {"perturbation": "square"},
}
MODELS = {"linear": Quadratic(0), "curved": Quadratic(6), "strongly curved": Quadratic(60), "bent": Quadratic(6, 2)}
SIGMA = 0.1


def coverage(runs: int, estimate: str, model: Quadratic) -> Iterator[dict[str, Any]]:
    x = 0.2 * normal(3) + 0.1
    g = model.gradient(x)
    error = normal(4) * g.std()
    maps = {
        "gradient": g,
        "close": g + 0.2 * error,
        "half right": 0.5 * (g + error),
        "poor": 0.3 * g + error,
        "blind": error,
    }
    methods = [fixed(name, saliency) for name, saliency in maps.items()]
    results = list(reseeded(model, x, runs, methods=methods, target=0, noise_std=SIGMA, **ESTIMATES[estimate]))
    for name, saliency in maps.items():
        truth = (
            square_truth(model, x, saliency, 4) if estimate == "square" else gaussian_truth(model, x, saliency, SIGMA)
        )
        if truth[0] < 1e-9:  # an exact map's error is rounding alone
            continue
        scores = [result.scores[name] for result in results]
        infidelity = np.array([score.infidelity_interval for score in scores])
        explained = np.array([score.explained_interval for score in scores])
        yield {
            "map": name,
            "true explained": truth[1],
            "bias": np.mean([score.infidelity for score in scores]) / truth[0] - 1,
            "infidelity covered": _covered(infidelity, truth[0]),
            "width / truth": np.median(np.diff(infidelity)) / truth[0],
            "explained covered": _covered(explained, truth[1]),
            "explained width": np.median(np.diff(explained)),
        }


def _covered(intervals: np.ndarray, truth: float) -> float:
    slack = 1e-5 * truth + 1e-12  # an exact estimate has an interval of no width, and float32 rounding
    return float(np.mean((intervals[:, 0] - slack <= truth) & (truth <= intervals[:, 1] + slack)))


def small_cnn(seed: int) -> nn.Module:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 2)
        return nn.Sequential(*layers).eval()


def blind_winners(runs: int, estimate: str) -> float:
    """The share of runs with a winner, among a noise map and two smooth random ones."""
    winners = []
    for case in range(20):
        smooth = [F.interpolate(normal(100 * case + n, (1, 1, n, n)), SHAPE[1:], mode="bilinear")[0] for n in (4, 7)]
        methods = [fixed("noise", normal(1000 + case)), fixed("cam", smooth[0].relu(), "relevance")]
        methods.append(fixed("signed", smooth[1], "relevance"))
        results = reseeded(small_cnn(case), normal(50 + case), runs // 20, methods=methods, **ESTIMATES[estimate])
        winners += [result.verdicts["infidelity"].best is not None for result in results]
    return float(np.mean(winners))


def paired_winners(runs: int, estimate: str, *, tie: bool) -> float:
    """The share of runs with a winner: between two maps of equal merit, or between a good map and a poor one."""
    model, x = Quadratic(6), 0.2 * normal(3) + 0.1
    g = model.gradient(x)

    def explained(saliency: torch.Tensor) -> float:
        return (
            square_truth(model, x, saliency, 4) if estimate == "square" else gaussian_truth(model, x, saliency, SIGMA)
        )[1]

    first, error = g + (0.3 if tie else 0.1) * g.std() * normal(5), g.std() * normal(6)
    low, high = 0.0, 3.0
    for _ in range(30 if tie else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if explained(g + middle * error) > explained(first) else (low, middle)
    methods = [fixed("first", first), fixed("second", g + high * error)]
    results = reseeded(model, x, runs, methods=methods, target=0, noise_std=SIGMA, **ESTIMATES[estimate])
    return float(
        np.mean(
            [result.verdicts["infidelity"].best in (("first", "second") if tie else ("first",)) for result in results]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    torch.set_num_threads(1)
    rows = [
        {"estimate": estimate, "model": name, **row}
        for estimate in ESTIMATES
        for name, model in MODELS.items()
        for row in coverage(runs, estimate, model)
    ]
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False), end="\n\n")
    print(
        table.drop(columns=["model", "map", "true explained"])
        .groupby("estimate")
        .agg(["min", "median", "max"])
        .round(3)
        .T
    )
    for estimate in ESTIMATES:
        print(
            f"{estimate}: a winner among blind maps {blind_winners(runs, estimate):.1%}, "
            f"in a tie {paired_winners(runs, estimate, tie=True):.1%}, "
            f"when clearly better {paired_winners(runs, estimate, tie=False):.1%}"
        )


if __name__ == "__main__":
    main()
