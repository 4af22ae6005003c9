"""The time until ★ shows in the explorer, against an earlier release. `benchmarks.speed` runs it.

Each timing runs this file in a process of its own, with one version's package first on its path.
"""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

RELEASE = "9838198"
_ROOT = Path(__file__).resolve().parents[1]
_TARGET = 0.7


def measure(package: Path, steps: int) -> dict[str, float]:
    """Seconds from the call, at the default settings, on ResNet-18."""
    import xai_widgets
    from xai_widgets import MetricExplorer, examples

    assert Path(xai_widgets.__file__).is_relative_to(package), f"{package} holds no xai_widgets"
    model, photo, start = examples.resnet18(), examples.photo(), time.perf_counter()
    explorer = MetricExplorer(model, photo, device="cpu", ig_steps=steps)
    while explorer.result is None or explorer.result.verdicts["removal"].pending:
        try:
            explorer.wait(0.02)  # which raises what the work raised
        except TimeoutError:
            continue
    seconds = {"★": time.perf_counter() - start}
    explorer.wait()
    return seconds | {"the last number": time.perf_counter() - start}


def _apart(package: Path, steps: int) -> dict[str, float]:
    command = [sys.executable, __file__, str(package), str(steps)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)})
    return json.loads(output.splitlines()[-1])


def report(release: str, steps: int, repeats: int) -> None:
    """`release` is a folder with its source, or a git revision."""
    with tempfile.TemporaryDirectory() as unpacked:
        earlier = Path(release if Path(release).is_dir() else unpacked).resolve()
        if not Path(release).is_dir():
            archive = subprocess.check_output(["git", "archive", release, "xai_widgets"], cwd=_ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(earlier, filter="data")
        rounds = [[_apart(package, steps) for package in (earlier, _ROOT)] for _ in range(repeats)]
    for event in rounds[0][0]:
        then, now = (min(one[event] for one in side) for side in zip(*rounds, strict=True))
        target = f"; the target is at most {_TARGET}, with bfloat16 units" if event == "★" else ""
        print(f"  until {event}: {now:.1f} s against {then:.1f} s, {now / then:.2f} of the release's time{target}")


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), int(sys.argv[2]))))
