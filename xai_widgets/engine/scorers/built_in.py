"""The list of our own metrics."""

from __future__ import annotations

from xai_widgets.engine.scorers import infidelity, localisation, removal, sensitivity, sparseness
from xai_widgets.engine.scorers.base import Scorer

BUILT_IN: tuple[Scorer, ...] = (
    infidelity.INFIDELITY,
    sensitivity.SENSITIVITY,
    removal.REMOVAL,
    localisation.LOCALISATION,
    sparseness.SPARSENESS,
)
BUILT_IN_COLUMNS = tuple(column.key for scorer in BUILT_IN for column in scorer.columns)
