"""What running a study would cost."""

from __future__ import annotations

import datetime
import json
import math
import time
from dataclasses import dataclass

import pyarrow as pa

from xai_widgets.study.compute.rows import compute
from xai_widgets.study.run.work import Work
from xai_widgets.study.store.folder import expected_shards
from xai_widgets.study.store.layout import Row, schema_of
from xai_widgets.study.store.shards import encoded

_TIMED_TURNS = 2
_LONG_ENOUGH = 20  # seconds an image, beyond which one turn will do
_UNTIL = 'until="settled" (--until settled) stops once more images would not change ★, often after a few dozen.'


@dataclass(frozen=True, repr=False)
class Estimate:
    """What a dry run expects of all the work that is left, in one process. It shows as its `text`."""

    seconds: float
    rows: int
    bytes: int
    text: str

    def __repr__(self) -> str:
        return self.text


def estimate(work: Work) -> Estimate:
    """Times a few images on each model, here, and writes nothing."""
    plan = work.plan
    lines, timed, tasks = [], dict[tuple[str, str], list[Row]](), list[tuple[float, int]]()
    for name, entry in plan.entries.items():
        items = [item for item, models in work.pending.items() if name in models]
        times = []
        for turn in range(_TIMED_TURNS + 1 if items else 0):  # the first also pays for set-up
            sample = dict.fromkeys(items[(turn * entry.at_once + place) % len(items)] for place in range(entry.at_once))
            start = time.perf_counter()
            for task in work.tasks_of(entry, [(item, item.load(), plan.masks.load(item)) for item in sample]):
                timed |= {(name, rows[0]["image"]): rows for rows in work.rows_of(task, compute(entry.bench, task))}
            times.append((time.perf_counter() - start) / len(sample))
            if times[-1] > _LONG_ENOUGH:
                break
        each = sum(times[1:] or times) / max(1, len(times) - 1)
        tasks.append((each * len(items), math.ceil(len(items) / entry.at_once)))
        device = "cpu" if entry.device_notes else entry.bench.network.device
        lines.append(f"{name}: {len(items):,} images to go, at {each:.3g} s each on {device}")
    seconds = sum(own for own, _ in tasks)
    rows = sum(map(len, work.pending.values())) * len(plan.description["methods"])
    shards = expected_shards(len(work.pending), tasks)
    disk = _bytes(work, list(timed.values()), rows, shards) if timed else 0
    lines.append(
        f"Expected: {datetime.timedelta(seconds=round(seconds))} (h:mm:ss) in one process, and "
        f"{float(f'{disk / 1e6:.2g}'):,g} MB on disk for {rows:,} rows."
    )
    if rows and "removal" in plan.description["metrics"]:
        lines.append(f"That is the most: {_UNTIL}" if plan.options.until else _UNTIL)
    return Estimate(seconds, rows, disk, "\n".join(lines))


def _bytes(work: Work, pairs: list[list[Row]], rows: int, shards: int) -> int:
    """A shard pays once for its footer and for each text, so a further row is priced by the later pairs alone."""
    schema = schema_of(work.plan.manifest)
    first, timed = ([row for own in some for row in own] for some in (pairs[: math.ceil(len(pairs) / 2)], pairs))

    def size(some: list[Row]) -> int:
        return len(encoded(pa.Table.from_pylist(some, schema), ""))

    each = max(0, size(timed) - size(first)) / max(1, len(timed) - len(first))
    manifest = 0 if work.plan.ledger.pairs else len(json.dumps(work.plan.manifest, indent=1))
    return round(manifest + shards * size(first) + (rows - shards * len(first)) * each)
