"""Where a model's stages end: the layers that are worth trying besides the last."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from xai_widgets.models.feature_maps.layouts import Grid
from xai_widgets.models.feature_maps.survey import CandidateTensor

MOST_STAGES = 3


def stage_ends(history: Sequence[CandidateTensor]) -> list[str]:
    """Names of modules, in order. `history` has the maps that the last one is made from, in order."""
    outputs = [one for one in history if one.site.place == "output"]
    runs = Counter(one.name for one in outputs)
    by_grid: dict[Grid, list[str]] = defaultdict(list)
    for one in outputs:
        if one.guess and runs[one.name] == 1:
            by_grid[one.guess.grid].append(one.name)
    stages = list(by_grid.values())
    ends = []
    for stage, following in pairwise(stages):
        # The next stage may begin on this grid, but with modules that are nested more deeply.
        depth = max(min(map(_depth, stage)), min(map(_depth, following)))
        ends.append([name for name in stage if _depth(name) <= depth][-1])
    return ends or _spaced_blocks(stages[0] if stages else [])


def _depth(name: str) -> int:
    return name.count(".")


def _spaced_blocks(names: list[str]) -> list[str]:
    """For a model with one grid: the blocks that cut its longest row of blocks into equal parts."""
    parents = {name.rpartition(".")[0] for name in names}
    rows = defaultdict(list)
    for name in names:
        if name in parents and name[-1].isdigit():
            rows[name.rstrip("0123456789")].append(name)
    blocks = max(rows.values(), key=len, default=[])
    counts = {round((len(blocks) + 1) * part / (MOST_STAGES + 1)) for part in range(1, MOST_STAGES + 1)}
    return [block for count, block in enumerate(blocks, 1) if count in counts]
