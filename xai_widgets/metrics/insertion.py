"""Insertion: the area under the class's probability as pixels return to a blurred image, most important first."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from xai_widgets.axes import PICTURE, spans
from xai_widgets.columns import Column
from xai_widgets.engine.job import Job
from xai_widgets.metrics.altered import with_chance
from xai_widgets.metrics.deletion import Deletion
from xai_widgets.records import Fact
from xai_widgets.settings import Settings

_HELP = "The mean probability of the class while pixels return to a blurred image, the most important first."
_SIGMA_SHARE = 5 / 224  # of each axis's span. The kernel ends at one σ, which makes it 11×11 at 224 px.


def _blurred(x: Tensor) -> Tensor:
    sigmas = [0, *(_SIGMA_SHARE * span for span in spans(x.shape[1:]))]
    return torch.from_numpy(gaussian_filter(x.numpy(), sigmas, radius=[max(1, round(sigma)) for sigma in sigmas]))


class Insertion(Deletion):
    name = "insertion"
    title = "Insertion"
    columns = with_chance(Column(name, title, _HELP, "higher", place=42))
    depends_on = ("seed", "curve_steps")

    def ends(self, job: Job) -> tuple[Tensor, Tensor]:
        x = job.prepared.x
        return job.entry("insertion's start", lambda: _blurred(job.prepared.source.x).to(x)), x

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        blur = "an 11×11 Gaussian with σ = 5 at 224 px"
        if settings.axes != PICTURE:
            blur = "a Gaussian with σ = 5/224 of each axis, cut off at one σ"
        return (
            "Insertion (Petsiuk et al., 2018) is the area under the class's probability as pixels return to a blurred "
            f"image ({blur}), most important first, in {settings.curve_steps} steps."
        )


INSERTION = Insertion()
