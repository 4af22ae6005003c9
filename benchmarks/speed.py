"""xai-widgets against Captum, side by side.

python -m benchmarks.speed [--device cuda] [--cases resnet18 star host] [--repeats 2] [--release 9838198]

On a CPU each timing is a cold run in a process of its own. On a GPU, and for the host case, a cold run would mostly
time the loading of libraries, so `benchmarks.warm` takes those.
"""

from __future__ import annotations

import argparse
import multiprocessing
import platform
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import star, warm
from benchmarks.jobs import (
    CASES,
    GPU_STEPS,
    OUR_SIDES,
    RANDOM_WEIGHTS,
    Case,
    captum_job,
    clock,
    explorer_latencies,
    grad_cam_times,
    our_job,
    prepare,
    tuned_for_captum,
)

SIDES = ("documented", "tuned", *OUR_SIDES)
LONG_SIDES = ("tuned", "full")


def peak_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_rate() -> float:
    """The CPU's float32 operations a second: the faster of a large matrix product and a large 3×3 convolution."""
    device, side, count = "cpu", 2048, 16
    matrix = torch.randn(side, side, device=device)
    images, kernels = (
        torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)
        for shape in ((count, 256, 28, 28), (256, 256, 3, 3))
    )
    works = {
        2 * side**3: lambda: matrix @ matrix,
        2 * images.numel() * 256 * 9: lambda: F.conv2d(images, kernels, padding=1),
    }
    rates = []
    for operations, work in [*works.items()] * 8:
        start = clock(device)
        work()
        rates.append(operations / (clock(device) - start))
    return max(rates)


def measure(case: Case, side: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    model, x, layer = prepare(case, "cpu")
    if side == "explorer":
        return explorer_latencies(model, x)
    if side == "grad_cam":
        return grad_cam_times(model, x, layer)
    if side == "peak":
        with FlopCounterMode(display=False) as counter:
            model.requires_grad_(False)(x.requires_grad_()).max().backward()
        gradients = (case.samples + 1) * (case.steps + 1) + case.samples
        return {"rate": peak_rate(), "operations": gradients * counter.get_total_flops()}
    start, how = clock("cpu"), "float32"
    if side in OUR_SIDES:
        result = our_job(model, x, case, **OUR_SIDES[side])
        how = f"{result.precision}, {result.scores['integrated_gradients'].sensitivity_finished} draws finished"
    else:
        captum_job(tuned_for_captum(model) if side == "tuned" else model, x, layer, case, tuned=side == "tuned")
    return {"seconds": clock("cpu") - start, "bytes": peak_bytes("cpu"), "how": how}


def apart(case: Case, side: str) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, side).result()


def report(case: Case, sides: list[str], repeats: int) -> dict[str, float]:
    """Prints each side's time and memory, and returns the times."""
    rounds = [{side: apart(case, side) for side in sides} for _ in range(repeats)]
    seconds = {side: min(one[side]["seconds"] for one in rounds) for side in sides}
    for side in sides:
        times = ", ".join(f"{one[side]['seconds']:.2f}" for one in rounds)
        memory, how = max(one[side]["bytes"] for one in rounds), rounds[0][side]["how"]
        ratio = seconds[side] / seconds["ours"]
        print(f"  {side:<11} {times} s, {memory / 1e9:.2f} GB, {how}: {ratio:.2f}× our time", flush=True)
    if "tuned" in seconds:
        target = f"; the target is {case.target}×" if case.target else ""
        print(f"  our speed over tuned Captum's: {seconds['tuned'] / seconds['ours']:.2f}×{target}")
        if "full" in seconds:
            print(f"  the exhaustive job's, with precision='full': {seconds['tuned'] / seconds['full']:.2f}×")
    return seconds


def report_details(case: Case, seconds: dict[str, float]) -> None:
    if "full" in seconds:
        peak = apart(case, "peak")
        share = peak["operations"] / seconds["full"] / peak["rate"]
        print(f"  the exhaustive job's share of the peak float32 rate ({peak['rate'] / 1e9:.0f} GFLOP/s): {share:.0%}")
    print("  explorer: " + ", ".join(f"{event} {wait:.2f} s" for event, wait in apart(case, "explorer").items()))
    print("  Grad-CAM alone: " + ", ".join(f"{who} {1e3 * t:.0f} ms" for who, t in apart(case, "grad_cam").items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "star"], default=[*CASES, "star"])
    parser.add_argument("--repeats", type=int, help="the fastest counts; by default 2, and 1 for a long case on a CPU")
    parser.add_argument("--release", default=star.RELEASE, help="for the case star: a folder or a git revision")
    parser.add_argument("--steps", type=int, help="path steps, in place of each case's own")
    parser.add_argument("--sides", nargs="*", choices=SIDES, help="on a CPU, those to time beside ours")
    parser.add_argument("--no-details", action="store_true", help="on a CPU, leave out ResNet-18's further figures")
    parser.add_argument("--random-weights", nargs="+", choices=RANDOM_WEIGHTS, default=[], help="to need no download")
    arguments = parser.parse_args()
    cpu = f"{platform.machine()}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    print(
        f"torch {torch.__version__} on "
        f"{torch.cuda.get_device_name() if 'cuda' in arguments.device else arguments.device}; {cpu}"
    )
    for name in arguments.cases:
        repeats = arguments.repeats or 2
        if name == "star":
            print(f"\nstar: the explorer on a CPU, against {arguments.release}", flush=True)
            star.report(arguments.release, arguments.steps or 50, repeats)
            continue
        case, untrained = CASES[name], name in arguments.random_weights
        case = replace(case, build=RANDOM_WEIGHTS[name]) if untrained else case
        case = case if arguments.device == "cpu" else replace(case, steps=GPU_STEPS.get(name, case.steps))
        case = replace(case, steps=arguments.steps or case.steps)
        print(f"\n{name}: {case.steps} steps, {case.samples} samples{', random weights' * untrained}", flush=True)
        if name == "host":
            warm.report_host(case, 10 * repeats)
        elif arguments.device != "cpu":
            warm.report(case, arguments.device, 2 * repeats)
        else:
            usual, repeats = (LONG_SIDES, arguments.repeats or 1) if case.is_long else (SIDES, repeats)
            sides = usual if arguments.sides is None else arguments.sides
            seconds = report(case, list(dict.fromkeys([*sides, "ours"])), repeats)
            if name == "resnet18" and not arguments.no_details:
                report_details(case, seconds)


if __name__ == "__main__":
    main()
