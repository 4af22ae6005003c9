"""Runs a study, or estimates what running it would cost."""

from __future__ import annotations

import datetime
import os
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from tqdm.auto import tqdm

from xai_widgets.errors import InputError
from xai_widgets.settings import choice, whole_number
from xai_widgets.study.plan import Plan, parse_shard
from xai_widgets.study.ray_runner import run_on_ray
from xai_widgets.study.rows import Task, compute
from xai_widgets.study.store import SCHEMA, Row, Store, Writer, encoded
from xai_widgets.study.study import Origin, Study

_TIMED_IMAGES = 2


def compare(
    models: Any,
    images: Any,
    *,
    out: str | os.PathLike[str],
    engine: str = "local",
    address: str | None = None,
    workers: int | None = None,
    targets: Any = None,
    limit: int | None = None,
    shard: str | None = None,
    retry_errors: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Score methods over many images and models, into the folder `out`. The same call resumes it.

    `models` maps names to models, factories or SPECs. `images` is a folder, a glob, a list, a mapping or a Dataset.
    `settings` are the keywords of `evaluate`. docs/studies.md has the rest.
    """
    remote = choice("engine", engine, ("local", "ray")) == "ray"
    workers = None if workers is None else whole_number("workers", workers, 1, 100_000)
    if not remote and (address is not None or (workers or 1) > 1):
        raise InputError("address and workers are for Ray. Pass engine='ray' (or --ray) with them.")
    store, part = Store(out), parse_shard(shard)
    plan = Plan(
        store,
        models,
        images,
        settings,
        targets=targets,
        limit=limit,
        shard=part,
        retry_errors=retry_errors,
        remote=remote,
    )
    with store.locked(f"run-{part[0]}-of-{part[1]}", wait=False):
        with store.locked("folder", wait=True):
            store.write_manifest(plan.merged_manifest())
        writer = Writer(store, plan.images_at_once)
        stored = plan.size - sum(map(len, plan.not_yet_stored().values()))
        with tqdm(
            total=plan.size, initial=stored, unit="image", desc="images × models", disable=not progress, smoothing=0.05
        ) as bar:

            def deliver(rows: list[Row]) -> None:
                writer.add(rows)
                bar.update(min(len({row["image"] for row in rows}), plan.size - bar.n))

            try:
                if remote:
                    run_on_ray(plan, address, workers, deliver)
                else:
                    _run_here(plan, deliver)
            finally:
                writer.flush()
        with store.locked("folder", wait=True):
            store.drop_outdated_rows()
    return Study(store, Origin({name: entry.source for name, entry in plan.entries.items()}, plan.images, settings))


def _run_here(plan: Plan, deliver: Callable[[list[Row]], None]) -> None:
    for task in plan.tasks(decode=True):
        deliver(compute(plan.entries[task.model].bench, task, lambda: deliver([])))


def estimate(plan: Plan) -> str:
    """Times a few images on each model, here, and writes nothing."""
    lines, seconds, count, timed = [], 0.0, 0, []
    for name, items in plan.not_yet_stored().items():
        entry = plan.entries[name]
        times = []
        for turn in range(_TIMED_IMAGES + 1 if items else 0):  # the first also pays for set-up
            sample = [items[(turn * entry.at_once + place) % len(items)] for place in range(entry.at_once)]
            start = time.perf_counter()
            timed += compute(entry.bench, Task(name, [(item.load(), entry.targets.get(item.name)) for item in sample]))
            times.append((time.perf_counter() - start) / len(sample))
            if times[-1] > 20:
                break
        each = sum(times[1:] or times) / max(1, len(times) - 1)
        seconds, count = seconds + each * len(items), count + len(items) * len(plan.description["methods"])
        lines.append(f"{name}: {len(items):,} images to go, at {each:.3g} s each on {entry.bench.network.device}")
    overhead = len(encoded(pa.Table.from_pylist(timed[:1], SCHEMA)))
    a_row = (len(encoded(pa.Table.from_pylist(timed, SCHEMA))) - overhead) / max(1, len(timed) - 1)
    shards = max(seconds / 20, len(plan.items) / 64) if count else 0
    disk = a_row * count + overhead * min(shards, count)
    return "\n".join(
        [
            *lines,
            f"Expected: {datetime.timedelta(seconds=round(seconds))} (h:mm:ss) in one process, and "
            f"{disk / 1e6:.2g} MB on disk for {count:,} rows.",
        ]
    )
