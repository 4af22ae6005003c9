"""What running a study would cost."""

from __future__ import annotations

import datetime
import time

import pyarrow as pa

from xai_widgets.study.compute.rows import compute
from xai_widgets.study.run.work import Work
from xai_widgets.study.store.layout import Row, schema_of
from xai_widgets.study.store.shards import encoded

_TIMED_TURNS = 2
_LONG_ENOUGH = 20  # seconds an image, beyond which one turn will do


def estimate(work: Work) -> str:
    """Times a few images on each model, here, and writes nothing."""
    plan = work.plan
    lines, seconds, count, timed = [], 0.0, 0, list[Row]()
    for name, entry in plan.entries.items():
        items = [item for item, models in work.pending.items() if name in models]
        times = []
        for turn in range(_TIMED_TURNS + 1 if items else 0):  # the first also pays for set-up
            sample = dict.fromkeys(items[(turn * entry.at_once + place) % len(items)] for place in range(entry.at_once))
            start = time.perf_counter()
            for task in work.tasks_of(entry, [(item, item.load(), plan.masks.load(item)) for item in sample]):
                timed += [row for rows in work.rows_of(task, compute(entry.bench, task)) for row in rows]
            times.append((time.perf_counter() - start) / len(sample))
            if times[-1] > _LONG_ENOUGH:
                break
        each = sum(times[1:] or times) / max(1, len(times) - 1)
        seconds, count = seconds + each * len(items), count + len(items) * len(plan.description["methods"])
        lines.append(f"{name}: {len(items):,} images to go, at {each:.3g} s each on {entry.bench.network.device}")
    overhead, whole = (
        len(encoded(pa.Table.from_pylist(rows, schema_of(plan.manifest)), "")) for rows in (timed[:1], timed)
    )
    shards = max(seconds / 20, len(plan.items) / 64) if count else 0
    disk = (whole - overhead) / max(1, len(timed) - 1) * count + overhead * min(shards, count)
    expected = (
        f"Expected: {datetime.timedelta(seconds=round(seconds))} (h:mm:ss) in one process, and "
        f"{disk / 1e6:.2g} MB on disk for {count:,} rows."
    )
    return "\n".join([*lines, expected])
