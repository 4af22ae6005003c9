"""The list of our own metrics."""

from __future__ import annotations

from xai_widgets.metrics import average_drop, deletion, insertion, localisation, road, sparseness
from xai_widgets.metrics.base import Scorer
from xai_widgets.metrics.infidelity import scorer as infidelity
from xai_widgets.metrics.removal import scorer as removal
from xai_widgets.metrics.sensitivity import scorer as sensitivity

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
