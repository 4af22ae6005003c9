"""Time, peak memory and bytes sent to the browser for an explorer on a volume, and on one of a tenth the voxels.

python -m benchmarks.volumes [--side 128] [--device cuda]

Each runs at the default settings in a process of its own. The bytes are those of all messages, with the view's code.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import comm
import torch
from torch import nn

from benchmarks.jobs import clock
from benchmarks.speed import peak_bytes
from xai_widgets import MetricExplorer


def network() -> nn.Module:
    """Three convolutions, the first of them with 8 channels at the volume's full size."""
    widths = ((1, 8), (8, 16), (16, 32))
    blocks = [nn.Sequential(nn.Conv3d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool3d(2)) for a, b in widths]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, 2)).eval()


def measure(side: int, device: str) -> tuple[float, int, int]:
    sent = []

    class Counting(comm.DummyComm):
        def publish_msg(self, msg_type: str, data: Any = None, *_: Any, buffers: Any = None, **__: Any) -> None:
            sent.append(len(json.dumps(data)) + sum(memoryview(one).nbytes for one in buffers or ()))

    comm.create_comm = Counting
    torch.manual_seed(0)
    model, volume, start = network(), torch.randn(1, side, side, side), clock(device)
    explorer = MetricExplorer(model, volume, device=device)
    explorer.wait()
    seconds = clock(device) - start
    explorer._flush()  # the last update may still be held back
    return seconds, peak_bytes(device), sum(sent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    sides = round(arguments.side / 10 ** (1 / 3)), arguments.side
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, sides, [arguments.device] * 2)
    for side, (seconds, peak, sent) in zip(sides, (small, large), strict=True):
        print(f"{side}³: {seconds:.1f} s, {peak / 1e9:.2f} GB at the peak, {sent / 1e6:.1f} MB sent.")
    time, memory, sent = (after / before for before, after in zip(small, large, strict=True))
    print(f"Voxels × {(sides[1] / sides[0]) ** 3:.1f}: time × {time:.1f}, memory × {memory:.1f}, sent × {sent:.1f}")


if __name__ == "__main__":
    main()
