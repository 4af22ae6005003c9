"""Sparseness: the Gini index of the absolute map. 0 if all values are equal, and near 1 if one holds everything."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xai_widgets.columns import Column
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Unavailable
from xai_widgets.metrics.base import MapScorer
from xai_widgets.records import Cell, Fact
from xai_widgets.settings import Settings


class Sparseness(MapScorer):
    name = "sparseness"
    title = "Sparseness"
    references = ("Chalasani et al. (2020), Concise Explanations of Neural Networks using Adversarial Training, ICML",)
    columns = (Column(name, title, "How few values hold the map's weight: its Gini index, from 0 to 1.", "higher"),)

    def measure(self, job: Job, method: MethodState) -> Mapping[str, Cell]:
        if method.map.norm == 0:
            raise Unavailable("the map is all zero")
        sizes = np.sort(method.map.on_cpu.abs().double().numpy(), axis=None)
        weights = 2 * np.arange(1, len(sizes) + 1) - len(sizes) - 1
        return {self.name: Cell(float(weights @ sizes / (len(sizes) * sizes.sum())))}

    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        return "Sparseness (Chalasani et al., 2020) is the Gini index of the absolute map."


SPARSENESS = Sparseness()
