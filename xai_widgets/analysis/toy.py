"""A 3×3 image and a tiny fixed network, on which both metrics can be followed by hand."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from xai_widgets.engine.batching import Piece, method_batch
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.metrics.infidelity.estimates import Terms
from xai_widgets.metrics.sensitivity.scorer import max_sensitivity
from xai_widgets.models.devices import exact_autograd
from xai_widgets.numerics import as_float64, distances, dots, to_numpy
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.scoring.schedule import drain, maps_only, prepare_image

Grid = tuple[tuple[float, ...], ...]
LIMIT = 0.5
CLASSES = ("A", "B")
TARGET = 0


class Preset(NamedTuple):
    title: str
    cell: tuple[int, int]
    amount: float
    sentence: str  # true of the plain gradient

    @property
    def noise(self) -> Grid:
        return tuple(tuple(self.amount * ((row, column) == self.cell) for column in range(3)) for row in range(3))


PRESETS = (
    Preset(
        "The map changes",
        (0, 0),
        0.1,
        "Taking 0.1 from the top left cell switches a ReLU off, so the attribution changes and the predicted "
        "drop is too large.",
    ),
    Preset(
        "Only the score changes",
        (2, 2),
        0.1,
        "Taking 0.1 from the bottom right cell lowers the score but switches no ReLU, so the attribution "
        "stays as it was and sensitivity is 0.",
    ),
    Preset(
        "Centre only",
        (1, 1),
        0.3,
        "With noise in the centre alone, every other product in I·Φ is zero: "
        "the prediction reads one cell of the attribution.",
    ),
)


def toy_model() -> nn.Module:
    """Three 2×2 filters: brightness, a bright top left corner, and getting brighter downwards."""
    with borrowed_random_state(), torch.inference_mode(False):
        conv, head = nn.Conv2d(1, 3, 2), nn.Linear(12, 2)
        filters = [[[0.5, 0.5], [0.5, 0.5]], [[2.0, 0.0], [0.0, 0.0]], [[0.0, -1.0], [0.0, 1.0]]]
        conv.load_state_dict({"weight": torch.tensor(filters)[:, None], "bias": torch.tensor([0.0, -0.9, 0.25])})
        for_a = [0.8, 0.4, 0.2, 1.0, 0.8, -0.3, 0.4, 0.5, -0.4, 0.6, 0.2, 0.3]
        for_b = [-0.2, 0.4, 0.6, -0.2, -0.6, 0.5, 0.2, -0.4, 0.6, -0.2, 0.4, -0.1]
        head.load_state_dict({"weight": torch.tensor([for_a, for_b]), "bias": torch.tensor([-1.0, 0.0])})
    return nn.Sequential(conv, nn.ReLU(), nn.Flatten(), head).eval()


def checked_noise(value: Any) -> Grid:
    try:
        array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value, dtype=float).squeeze()
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape != (3, 3) or not (np.abs(array) <= LIMIT).all():
        raise InputError(f"noise is {str(value)[:120]}. Give 3×3 numbers, each from −0.5 to 0.5.")
    return tuple(map(tuple, array.tolist()))


@dataclass(frozen=True, eq=False)
class Working:
    """Every step of both metrics for one perturbation. Grids are (1, 3, 3)."""

    attribution: Tensor
    scored: Tensor
    perturbed: Tensor
    moved: Tensor  # the attribution of the perturbed input
    logits: Tensor  # (before and after, classes)
    predicted: float
    actual: float
    infidelity: float
    norm: float
    sensitivity_abs: float
    sensitivity: float | None


class Toy:
    def __init__(self) -> None:
        self.model = toy_model()
        self.prepared = prepare_image(self.model, torch.full((1, 3, 3), 0.5), {"device": "cpu", "target": TARGET})

    def job(self, method: str) -> Job:
        job = Job(self.prepared, self.prepared.bench.settings.changed(methods=[method]))
        drain(maps_only([job]))
        return job

    def drawn(self, perturbation: str, index: int) -> Grid:
        """A draw as `evaluate` makes them, rounded so that it can be followed by hand."""
        settings = self.prepared.bench.settings.changed(perturbation=perturbation, noise_std=0.15, square_size=2 / 3)
        noise = infidelity_draws(settings, range(index, index + 1), self.prepared.x, torch.zeros(()))[0]
        return checked_noise(noise.double().round(decimals=2).clamp(-LIMIT, LIMIT))

    def work(self, method: str, noise: Grid) -> Working:
        job = self.job(method)
        (mapped,) = job.methods
        with exact_autograd(self.prepared.classifier.device):
            x, taken = self.prepared.x[None], torch.tensor(noise, dtype=torch.float32).view(1, 1, 3, 3)
            batch = method_batch([0], [Piece(job, range(1), slice(1))], x - taken, scoring=False)
            moved = mapped.algorithm.maps(batch).attribution
            logits = as_float64(torch.cat([self.prepared.classifier.logits(one) for one in (x, x - taken)]))
        predicted = to_numpy(dots(as_float64(taken), mapped.map.scored))
        actual = to_numpy(logits[:1, TARGET] - logits[1:, TARGET])
        relative, absolute = max_sensitivity(distances(moved, mapped.map.attribution), mapped.map.norm)
        return Working(
            attribution=mapped.map.attribution,
            scored=mapped.map.scored,
            perturbed=(x - taken)[0],
            moved=moved[0],
            logits=logits,
            predicted=float(predicted[0]),
            actual=float(actual[0]),
            infidelity=Terms.sampled(predicted[:, None], actual).cells(0, 1)["infidelity"].value or 0.0,
            norm=mapped.map.norm,
            sensitivity_abs=absolute,
            sensitivity=relative,
        )
