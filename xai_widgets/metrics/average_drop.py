"""Average drop: max(0, p(x) − p(x·m)) / p(x), where m is the importance scaled to 0..1."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from xai_widgets.columns import Column
from xai_widgets.engine.job import Job
from xai_widgets.errors import Unavailable
from xai_widgets.methods.grad_cam_pp import GradCamPlusPlus
from xai_widgets.metrics.altered import AlteredScorer, Guide, with_chance
from xai_widgets.metrics.base import Cost
from xai_widgets.numerics import Array
from xai_widgets.records import Fact
from xai_widgets.settings import Settings

_HELP = "The share of the class's probability that is lost when the input is multiplied by the map."


class AverageDrop(AlteredScorer):
    name = "average_drop"
    title = "Average drop"
    references = GradCamPlusPlus.references
    columns = with_chance(Column(name, title, _HELP, "lower", "percent", place=44))
    cost = Cost.SHARED_PASSES  # as few as that, and too few to repay the check of a speed-up
    depends_on = ("seed",)

    def count(self, job: Job) -> int:
        return 1

    def altered(self, guide: Guide, steps: slice) -> Tensor:
        x, importance = guide.job.prepared.x, guide.importance
        return (x * torch.from_numpy((importance - importance.min()) / np.ptp(importance)).to(x))[None]

    def value(self, job: Job, probabilities: Array) -> float:
        clean = float(job.prepared.classifier.probabilities(job.subject.logits.double())[job.target])
        if not clean:
            raise Unavailable("the class's probability is 0 already")
        return max(0.0, 1 - float(probabilities[0]) / clean)

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "Average drop (Chattopadhay et al., 2018) is the share of the class's probability that is lost when the "
            "input is multiplied by the map, scaled to 0..1."
        )


AVERAGE_DROP = AverageDrop()
