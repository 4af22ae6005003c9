"""The explorer's panels: which analysis each runs, and how that looks to the view."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from xai_widgets.analysis.base import Analysis
from xai_widgets.analysis.draws import Draws, draws_steps
from xai_widgets.analysis.removal import SHARES, Removal, removal_steps
from xai_widgets.analysis.sanity import UNCHANGED, SanityCheck, sanity_steps
from xai_widgets.analysis.sweep import sweep_steps
from xai_widgets.engine.job import Job
from xai_widgets.export.screen_arrays import arrays_of
from xai_widgets.export.view import Blobs
from xai_widgets.images.colours import to_screen
from xai_widgets.metrics.removal.scorer import REMOVAL

_MOST_POINTS = 300
# The cheapest first, as the open ones are computed in this order.
STEPS: dict[str, Callable[[Job], Iterator[Analysis | None]]] = {
    "draws": draws_steps,
    "removal": removal_steps,
    "sanity": sanity_steps,
    "sweep": sweep_steps,
}
# These stay current while anything else changes. The others follow every setting.
FOLLOWS_MAPS_AND = {"sanity": {"seed"}, "removal": set(REMOVAL.depends_on)}


def panel_view(analysis: Analysis, job: Job, chosen_draw: int, blobs: Blobs) -> dict[str, Any]:
    frame, record = analysis.to_frame(), analysis.result.record
    arrays = arrays_of(record)
    view: dict[str, Any] = {"text": analysis.text}
    if isinstance(analysis, Draws):
        frame = frame[frame.draw < _MOST_POINTS]
        draw = min(chosen_draw, job.settings.n_samples - 1)
        view["worst"] = {name: blobs.add(arrays.map(worst)) for name, worst in analysis.worst.items()}
        perturbed = analysis.perturbed(draw)
        view["perturbed"] = blobs.add(arrays.input(perturbed, to_screen(perturbed, job.prepared.source.colours)))
        view["draw"] = draw
    if isinstance(analysis, Removal):
        view["maps"] = [
            {"name": name, "title": record.titles[name], "order": blobs.add(arrays.steps(middles, SHARES))}
            for name, middles in analysis._middles.items()
        ]
        view["controls"] = [{"name": name, "title": title} for name, title in analysis._controls.items()]
        view |= {"shares": SHARES.tolist(), "fill": blobs.add(arrays.input(record.fill, analysis._fill))}
    if isinstance(analysis, SanityCheck):
        view |= {"flagged": list(analysis.flagged), "threshold": UNCHANGED}
        view["titles"] = {name: stage.title for name, stage in analysis._stages.items()}
    # Through pandas, which writes NaN as null.
    return view | {"rows": json.loads(frame.to_json(orient="records", double_precision=15))}
