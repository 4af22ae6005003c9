"""Localisation: how much of a map lies where the user says that the evidence is."""

from __future__ import annotations

from collections.abc import Mapping

from xai_widgets.columns import Column
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable
from xai_widgets.metrics.base import MapScorer
from xai_widgets.records import Cell, Fact, percent
from xai_widgets.settings import Settings

_MASS_HELP = "The share of the map's positive importance inside the mask; a blind map expects the mask's share of area."
_POINTING_HELP = "Whether the map's highest point lies inside the mask; a tie counts by its share."
_AREA_HELP = "The mask's share of the model's input."
_CHANCE = ("mask_area", "the mask's share of the area")
_TIED = 1e-6  # of the peak: upsampling leaves float32 rounding on a plateau


class Localisation(MapScorer):
    name = "localisation"
    title = "Localisation"
    references = ("Zhang et al. (2016), Top-down Neural Attention by Excitation Backprop, ECCV",)
    columns = (
        Column("mass_in_mask", "Mass in mask", _MASS_HELP, "higher", "percent", place=5, chance=_CHANCE),
        Column("pointing", "Pointing", _POINTING_HELP, "higher", "percent", place=6, chance=_CHANCE, is_hit=True),
        Column("mask_area", "Mask's area", _AREA_HELP, None, "percent", place=None),
    )
    depends_on = ("mask", "mask_label")

    def is_default(self, settings: Settings) -> bool:
        return settings.mask is not None

    def measure(self, job: Job, method: MethodState) -> Mapping[str, Cell]:
        if job.mask is None:
            raise Unavailable(job.mask_failure)
        inside, importance = job.mask.numpy(), method.importance
        if method.map.norm == 0:
            raise Unavailable("the map is all zero")
        positive, peak, area = importance.clip(min=0), importance.max(), float(inside.mean())
        mass = Cell(failure="the map has no positive importance, and so no mass")
        if peak > 0:
            mass = Cell(float(positive[inside].sum() / positive.sum()), detail=f"area {percent(area)}")
        pointing = float(inside[importance >= peak - _TIED * abs(peak)].mean())
        return {"mass_in_mask": mass, "pointing": Cell(pointing), "mask_area": Cell(area)}

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return (
            "Mass in mask is the share of a map's positive importance inside the given mask, and pointing (Zhang et "
            "al., 2016) is whether its highest point lies inside."
        )


LOCALISATION = Localisation()
