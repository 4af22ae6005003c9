"""Warm timings in one process, in turns: for a GPU, and for the host's share of the work."""

from __future__ import annotations

import copy
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from unittest import mock

import torch

from benchmarks.jobs import OUR_SIDES, Case, captum_job, clock, our_job, prepare, tuned_for_captum
from xai_widgets import Evaluator, MetricExplorer
from xai_widgets.models.graph import float32

_HOST_TARGETS = {"ours": 1.3, "further image": 0.75}  # of Captum's time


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


def report(case: Case, device: str, repeats: int) -> dict[str, float]:
    """Prints each side's median time, and returns its ratio to the faster Captum's."""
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
    return {side: time / captum for side, time in seconds.items()}


def _yes(*_: object) -> bool:
    return True  # a Mock would add its own time to each convolution


def report_host(case: Case, repeats: int) -> None:
    """On one thread of the CPU, which is sent down CUDA's code path, as that has host work of its own."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with mock.patch.object(float32, "_is_cuda", _yes):
            print("  CUDA's code path, with torch's default flags")
            ratios = report(case, "cpu", repeats)
            for side, target in _HOST_TARGETS.items():
                print(f"  {side}: {ratios[side]:.2f}× Captum's time; the target is at most {target}×")
            print("  The same where the user allows TF32 products, which sends every operator through Python")
            with mock.patch.object(float32, "_cuda_rounds_products", _yes):
                report(case, "cpu", max(1, repeats // 4))
    finally:
        torch.set_num_threads(threads)
