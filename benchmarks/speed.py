"""xai-widgets against Captum, side by side. Each timing is a cold run in a process of its own.

python -m benchmarks.speed [--device cuda] [--cases resnet18 mnist] [--repeats 2]
"""

from __future__ import annotations

import argparse
import multiprocessing
import platform
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.jobs import CASES, captum_job, clock, explorer_latencies, grad_cam_times, our_job, prepare
from xai_widgets.models.devices import exact_autograd

SIDES = ("documented", "tuned", "ours")


def peak_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_rate(device: str) -> float:
    """Float32 operations a second: the faster of a large matrix product and a large 3×3 convolution."""
    side, count = (2048, 16) if device == "cpu" else (8192, 256)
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


def measure(name: str, side: str, device: str) -> dict[str, float]:
    warnings.simplefilter("ignore")
    case = CASES[name]
    model, x, layer = prepare(case, device)
    with exact_autograd(x.device):  # no TF32 for any side
        if side == "explorer":
            return explorer_latencies(model, x)
        if side == "grad_cam":
            return grad_cam_times(model, x, layer)
        if side == "peak":
            with FlopCounterMode(display=False) as counter:
                model.requires_grad_(False)(x.requires_grad_()).max().backward()
            gradients = (case.samples + 1) * (case.steps + 1) + case.samples
            return {"rate": peak_rate(device), "operations": gradients * counter.get_total_flops()}
        start = clock(device)
        if side == "ours":
            our_job(model, x, case)
        else:
            captum_job(model, x, layer, case, tuned=side == "tuned")
        return {"seconds": clock(device) - start, "bytes": peak_bytes(device)}


def apart(name: str, side: str, device: str) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, name, side, device).result()


def report(name: str, device: str, repeats: int) -> None:
    rounds = [{side: apart(name, side, device) for side in SIDES} for _ in range(repeats)]
    seconds = {side: min(one[side]["seconds"] for one in rounds) for side in SIDES}
    memory = {side: max(one[side]["bytes"] for one in rounds) for side in SIDES}
    print(f"\n{name}: {CASES[name].steps} steps, {CASES[name].samples} samples")
    for side in SIDES:
        times = ", ".join(f"{one[side]['seconds']:.2f}" for one in rounds)
        ratios = f"{seconds[side] / seconds['ours']:.2f}× our time, {memory[side] / memory['ours']:.1f}× our memory"
        print(f"  {side:<11} {times} s, {memory[side] / 1e9:.2f} GB: {ratios}", flush=True)
    if name != "resnet18":
        return
    peak = apart(name, "peak", device)
    print(
        f"  share of the peak rate ({peak['rate'] / 1e9:.0f} GFLOP/s): "
        f"{peak['operations'] / seconds['ours'] / peak['rate']:.0%}"
    )
    latencies = [apart(name, "explorer", device) for _ in range(repeats)]
    for event in latencies[0]:
        wait = min(one[event] for one in latencies)
        print(f"  {event}: {wait:.2f} s, 1/{seconds['documented'] / wait:.1f} of Captum's whole job")
    print(
        "  Grad-CAM alone: "
        + ", ".join(f"{who} {1e3 * t:.0f} ms" for who, t in apart(name, "grad_cam", device).items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    arguments = parser.parse_args()
    cpu = f"{platform.machine()}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    print(
        f"torch {torch.__version__} on "
        f"{torch.cuda.get_device_name() if 'cuda' in arguments.device else arguments.device}; {cpu}"
    )
    for name in arguments.cases:
        report(name, arguments.device, arguments.repeats)


if __name__ == "__main__":
    main()
