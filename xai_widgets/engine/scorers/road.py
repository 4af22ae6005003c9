"""ROAD: removes the least and the most important pixels, and fills them in so that the holes' shape gives no hint."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import Column
from xai_widgets.engine.job import Job
from xai_widgets.engine.scorers.altered import AlteredScorer, Guide, with_chance
from xai_widgets.metrics.dots import Array
from xai_widgets.metrics.draws import imputation_noise
from xai_widgets.metrics.imputation import imputed
from xai_widgets.metrics.pixel_order import first_pixels
from xai_widgets.records import Fact
from xai_widgets.settings import Settings

_HELP = "Half the gap in the class's probability between filling in the least and the most important pixels."
_SHARES = np.arange(1, 10) / 10
_NOISE_STD = 0.01


class Road(AlteredScorer):
    name = "road"
    title = "ROAD"
    references = ("Rong et al. (2022), A Consistent and Efficient Evaluation Strategy for Attribution Methods, ICML",)
    columns = with_chance(Column(name, title, _HELP, "higher", place=43))
    depends_on = ("seed",)

    def count(self, job: Job) -> int:
        return 2 * len(_SHARES)

    def altered(self, guide: Guide, steps: slice) -> Tensor:
        job, ranks, pixels = guide.job, guide.ranks, guide.ranks.numel()
        counts = np.minimum((_SHARES * pixels).round(), pixels - 1)
        removed = torch.cat([first_pixels(pixels - 1 - ranks, counts), first_pixels(ranks, counts)])[steps]
        noise = self.memory(job, lambda: imputation_noise(job.settings.seed, job.prepared.x))
        return imputed(job.prepared.x, removed) + _NOISE_STD * noise * removed

    def value(self, job: Job, probabilities: Array) -> float:
        without_least, without_most = probabilities.reshape(2, -1)
        return float((without_least - without_most).mean() / 2)

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "ROAD (Rong et al., 2022) is half the difference in the class's probability between removing the least "
            "and the most important pixels, averaged over shares from 10% to 90%. Removed pixels are imputed from "
            f"their neighbours, with noise of σ = {_NOISE_STD}."
        )


ROAD = Road()
