"""Deletion: the area under the class's probability as pixels are set to the baseline, most important first."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from xai_widgets.columns import Column
from xai_widgets.engine.job import Job
from xai_widgets.metrics.altered import AlteredScorer, Guide, area_under, even_counts, first_pixels, with_chance
from xai_widgets.numerics import Array
from xai_widgets.records import Fact
from xai_widgets.settings import Settings

_HELP = "The mean probability of the class while pixels are removed, the most important first."


class Deletion(AlteredScorer):
    name = "deletion"
    title = "Deletion"
    references = ("Petsiuk et al. (2018), RISE: Randomized Input Sampling for Explanation of Black-box Models, BMVC",)
    columns = with_chance(Column(name, title, _HELP, "lower", place=41))
    depends_on: tuple[str, ...] = ("seed", "curve_steps", "baseline")

    def ends(self, job: Job) -> tuple[Tensor, Tensor]:
        """The image at the start of the curve, and at its end."""
        return job.prepared.x, job.baseline.on_device

    def _counts(self, job: Job) -> Array:
        return even_counts(job.prepared.x.shape[1:].numel(), job.settings.curve_steps)

    def count(self, job: Job) -> int:
        return len(self._counts(job))

    def altered(self, guide: Guide, steps: slice) -> Tensor:
        start, end = self.ends(guide.job)
        return torch.where(first_pixels(guide.ranks, self._counts(guide.job)[steps]), end, start)

    def value(self, job: Job, probabilities: Array) -> float:
        return area_under(probabilities, self._counts(job))

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return f"{self.name}: {settings.curve_steps} steps"

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "Deletion (Petsiuk et al., 2018) is the area under the class's probability as pixels are removed, most "
            f"important first, in {settings.curve_steps} steps ({settings.baseline_in_words})."
        )


DELETION = Deletion()
