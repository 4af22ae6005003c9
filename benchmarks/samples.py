"""Time and peak memory at the default sample count and at ten times that, each in a process of its own.

python -m benchmarks.samples [--device cuda]
"""

from __future__ import annotations

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks.jobs import CASES, clock, our_job, prepare
from benchmarks.speed import peak_bytes


def measure(samples: int, device: str) -> tuple[float, int]:
    case = replace(CASES["resnet18"], samples=samples)
    model, x, _ = prepare(case, device)
    start = clock(device)
    our_job(model, x, case)
    return clock(device) - start, peak_bytes(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        few, many = pool.map(measure, (10, 100), [device] * 2)
    print(f"10 samples: {few[0]:.1f} s, {few[1] / 1e9:.2f} GB. 100 samples: {many[0]:.1f} s, {many[1] / 1e9:.2f} GB.")
    print(f"Time × {many[0] / few[0]:.1f}, memory × {many[1] / few[1]:.2f}")


if __name__ == "__main__":
    main()
