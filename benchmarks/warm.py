"""Warm timings in one process, in turns: for a GPU, and for the host's share of the work."""

from __future__ import annotations

import copy
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import torch

from benchmarks.jobs import OUR_SIDES, Case, captum_job, clock, our_job, prepare, tuned_for_captum
from xai_widgets import Evaluator, MetricExplorer


@contextmanager
def _tf32_products() -> Iterator[None]:
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def _medians(sides: dict[str, Callable[[], object]], device: str, repeats: int) -> dict[str, float]:
    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(1 + repeats):
        for side, work in sides.items():
            start = clock(device)
            work()
            times[side].append(clock(device) - start)
    return {side: statistics.median(seconds[1:]) for side, seconds in times.items()}


def report(case: Case, device: str, repeats: int) -> None:
    """Prints each side's median time, against the faster Captum."""
    warnings.simplefilter("ignore")
    model, x, layer = prepare(case, device)
    sides: dict[str, Callable[[], object]] = {"Captum": partial(captum_job, model, x, layer, case, tuned=False)}
    if device != "cpu":
        tuned = partial(captum_job, tuned_for_captum(copy.deepcopy(model)), x, layer, case, tuned=True)
        sides["Captum tuned"] = _tf32_products()(tuned)
    sides |= {side: partial(our_job, model, x, case, **changes) for side, changes in OUR_SIDES.items()}
    evaluator, turns = Evaluator(model, device=device, progress=False, **case.settings), itertools.count()
    with closing(MetricExplorer(model, x, device=device, **case.settings)) as explorer:

        def new_sigma() -> None:
            explorer.noise_std = 0.03 + 1e-4 * (1 + next(turns))
            explorer.wait()

        precision = explorer.wait().precision
        sides["further image"] = lambda: evaluator.evaluate(x.roll(next(turns), 3))
        seconds = _medians(sides | {"new σ": new_sigma}, device, repeats)
    captum = min(time for side, time in seconds.items() if side.startswith("Captum"))
    for side, time in seconds.items():
        print(f"  {side:<14}{1e3 * time:7.1f} ms: {time / captum:.2f}× Captum's time, {captum / time:.2f}× its speed")
    print(f"  sensitivity's path gradients: {precision}", flush=True)


def report_host(case: Case, repeats: int) -> None:
    """On one thread of the CPU."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        report(case, "cpu", repeats)
    finally:
        torch.set_num_threads(threads)
