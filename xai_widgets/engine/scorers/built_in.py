"""The list of our own metrics."""

from __future__ import annotations

from xai_widgets.engine.scorers import (
    average_drop,
    deletion,
    infidelity,
    insertion,
    localisation,
    removal,
    road,
    sensitivity,
    sparseness,
)
from xai_widgets.engine.scorers.base import Scorer

BUILT_IN: tuple[Scorer, ...] = (
    infidelity.INFIDELITY,
    sensitivity.SENSITIVITY,
    removal.REMOVAL,
    localisation.LOCALISATION,
    deletion.DELETION,
    insertion.INSERTION,
    road.ROAD,
    average_drop.AVERAGE_DROP,
    sparseness.SPARSENESS,
)
BUILT_IN_COLUMNS = tuple(column.key for scorer in BUILT_IN for column in scorer.columns)
