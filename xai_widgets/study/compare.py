"""Runs a study."""

from __future__ import annotations

import functools
import os
from typing import Any, Literal, overload

from xai_widgets.checks import choice, whole_number
from xai_widgets.errors import InputError
from xai_widgets.study.report.reopen import Origin
from xai_widgets.study.run.estimate import Estimate, estimate
from xai_widgets.study.run.plan import Options, Plan
from xai_widgets.study.run.ray.runner import run_on_ray
from xai_widgets.study.run.runner import carry_out, run_here
from xai_widgets.study.run.work import Work
from xai_widgets.study.store.folder import Store
from xai_widgets.study.study import Study


@overload
def compare(
    models: Any, images: Any, *, out: str | os.PathLike[str], dry_run: Literal[False] = False, **options: Any
) -> Study: ...
@overload
def compare(
    models: Any, images: Any, *, out: str | os.PathLike[str], dry_run: Literal[True], **options: Any
) -> Estimate: ...
def compare(
    models: Any,
    images: Any,
    *,
    out: str | os.PathLike[str],
    engine: str = "local",
    address: str | None = None,
    workers: int | None = None,
    targets: Any = None,
    truth: Any = None,
    masks: Any = None,
    limit: int | None = None,
    until: str | None = None,
    shard: str | None = None,
    retry_errors: bool = False,
    recompute: Any = None,
    overwrite: bool = False,
    encoding: str | None = None,
    file_column: str | None = None,
    target_column: str | None = None,
    truth_column: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Study | Estimate:
    """Score methods over many images and models. The same call resumes the study, and a larger one adds to it.

    Args:
        models: Maps names to models, factories or SPECs.
        images: A folder, a glob, a table, a list, a mapping or a Dataset.
        out: The study's folder.
        engine, address, workers: "local" or "ray"; and for Ray, its cluster and the number of actors.
        targets, truth: Each image's class to explain, and its true one: "folders", "dataset", a table or a mapping.
        masks: Where each image's evidence is: a folder, a mapping or a list.
        limit, shard: Score only a random sample of this size, or only the part "I/N".
        until: "settled" takes images in a random order, and stops once more would not change ★ on any model.
        retry_errors, recompute: Compute again what failed, or these methods and metrics.
        overwrite: Allow stored scores to be replaced by those of other pictures or classes, or by errors.
        encoding, file_column, target_column, truth_column: How to read a table, where that is unclear.
        dry_run: Time a few images, and write nothing.
        progress: Whether to show a bar.
        **settings: As for `evaluate`.

    Returns:
        The study. A dry run gives the expected `seconds`, `rows` and `bytes`, and prints as text.

    Example:
        print(compare({"mine": model}, "photos/", out="study/", limit=100).summary())
    """
    remote = choice("engine", engine, ("local", "ray")) == "ray"
    workers = None if workers is None else whole_number("workers", workers, 1, 100_000)
    if not remote and (address is not None or (workers or 1) > 1):
        raise InputError("address and workers are for Ray. Pass engine='ray' (or --ray) with them.")
    options = Options(
        targets=targets,
        truth=truth,
        masks=masks,
        limit=limit,
        until=until,
        shard=shard,
        retry_errors=retry_errors,
        recompute=recompute,
        overwrite=overwrite,
        encoding=encoding,
        file_column=file_column,
        target_column=target_column,
        truth_column=truth_column,
    )
    plan = Plan(Store(out), models, images, settings, options, remote=remote and not dry_run)
    if dry_run:
        return estimate(Work(plan))
    runner = functools.partial(run_on_ray, address=address, workers=workers) if remote else run_here
    carry_out(Work(plan), runner, progress=progress)
    sources = {name: entry.source for name, entry in plan.entries.items()}
    return Study(plan.store, Origin(sources, plan.images, settings, plan.masks))
