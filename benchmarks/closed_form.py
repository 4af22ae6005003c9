"""Models whose metrics are known exactly, and re-seeded runs on them. The tests use these too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets import Method, Result
from xai_widgets.engine.job import Job
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image

SHAPE = (3, 12, 12)


def normal(seed: int, shape: tuple[int, ...] = SHAPE) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Quadratic(nn.Module):
    """f(x) = w·x + ½ Σ q x², as the logit of class 0."""

    def __init__(self, curvature: float, bend: float = 0.0) -> None:
        super().__init__()
        self.w, self.q = normal(1), curvature * normal(2) + bend

    def forward(self, x: Tensor) -> Tensor:
        f = (self.w * x + 0.5 * self.q * x * x).sum((1, 2, 3))
        return torch.stack([f, -f], 1)

    def gradient(self, x: Tensor) -> Tensor:
        return self.w + self.q * x


def fixed(name: str, saliency: Tensor, kind: str = "gradient") -> Method:
    return Method(lambda _, inputs, __: saliency.to(inputs).expand(len(inputs), -1, -1, -1), name=name, kind=kind)


def gaussian_truth(model: Quadratic, x: Tensor, saliency: Tensor, sigma: float) -> tuple[float, float]:
    """Infidelity and explained, from the moments of the normal distribution."""
    g, q, phi = model.gradient(x).double(), model.q.double(), saliency.double()
    dd = sigma**2 * g.square().sum() + sigma**4 / 4 * (q.sum() ** 2 + 2 * q.square().sum())
    return _summary(sigma**2 * phi.square().sum(), sigma**2 * (phi * g).sum(), dd)


def square_truth(model: nn.Module, x: Tensor, saliency: Tensor, side: int) -> tuple[float, float]:
    """Infidelity and explained of a gradient map, from every position of the square."""
    removed = []
    for top in range(x.shape[1] - side + 1):
        for left in range(x.shape[2] - side + 1):
            removed.append(torch.zeros_like(x))
            removed[-1][:, top : top + side, left : left + side] = x[:, top : top + side, left : left + side]
    noise = torch.stack(removed)
    actual = (model(x[None])[:, 0] - model(x - noise)[:, 0]).double()
    predicted = (noise * saliency).sum((1, 2, 3)).double()
    return _summary(predicted.square().mean(), (predicted * actual).mean(), actual.square().mean())


def _summary(aa: Tensor, ad: Tensor, dd: Tensor) -> tuple[float, float]:
    return float(aa - 2 * ad + dd), float(ad.clamp_min(0) ** 2 / (aa * dd))


def reseeded(model: Any, img: Any, runs: int, **settings: Any) -> Iterator[Result]:
    """What `evaluate` gives for seeds 0 to runs − 1, without computing the maps again."""
    prepared = prepare_image(model, img, {"metrics": "infidelity", **settings})
    for seed in range(runs):
        job = Job(prepared, prepared.bench.settings.changed(seed=seed))
        drain(advance([job]))
        yield result_of(job)
