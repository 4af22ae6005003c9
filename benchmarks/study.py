"""A real study of 10,000 small images × 5 methods × 5 small models, against one of 1,000 and a bare loop.

python -m benchmarks.study [--images 10000] [--keep FOLDER]

The images are scikit-learn's digits, shifted and with noise, as 12×12 PNG files. The models are trained here.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from benchmarks.speed import peak_bytes
from xai_widgets import Study, compare, evaluate

SETTINGS: dict[str, Any] = {
    "methods": ["gradient", "guided_backprop", "integrated_gradients", "grad_cam", "guided_grad_cam"],
    "n_samples": 4,
    "ig_steps": 4,
    "noise_std": 0.1,
    "preprocess": "0..1",
    "device": "cpu",
    "progress": False,
}
LOOP_IMAGES = 100


def digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    source, generator = load_digits(), np.random.default_rng(seed)
    chosen = generator.integers(len(source.images), size=count)
    pictures = generator.normal(20, 12, (count, 12, 12))
    for picture, index in zip(pictures, chosen, strict=True):
        top, left = generator.integers(1, 4, 2)
        picture[top : top + 8, left : left + 8] += 14 * source.images[index]
    return pictures.clip(0, 255).astype(np.uint8), source.target[chosen]


def trained_models() -> dict[str, nn.Module]:
    pictures, labels = digits(4000, seed=1)
    x, y, models = torch.from_numpy(pictures)[:, None] / 255, torch.from_numpy(labels), {}
    for width, activation in ((6, nn.ReLU), (8, nn.ReLU), (12, nn.ReLU), (8, nn.GELU), (8, nn.SiLU)):
        torch.manual_seed(0)
        layers = nn.Conv2d(1, width, 3), activation(), nn.Conv2d(width, width, 3, 2), activation()
        model = models[f"{activation.__name__} {width}"] = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(16 * width, 10)
        )
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        for batch in torch.randperm(3 * len(x)).remainder(len(x)).split(100):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimiser.step()
        model.eval()
    return models


def measure(folder: Path, count: int, bare: bool) -> tuple[float, int]:
    models = trained_models()
    start = time.perf_counter()
    if bare:
        for path in sorted(folder.glob("images/*/*.png"))[:count]:
            for model in models.values():
                evaluate(model, path, **SETTINGS)
    else:
        compare(models, folder / "images", out=folder / f"study-{count}", limit=count, targets="folders", **SETTINGS)
    return time.perf_counter() - start, peak_bytes("cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the images and studies")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = arguments.keep or Path(scratch), arguments.images
        for index, (picture, label) in enumerate(zip(*digits(count, seed=0), strict=True)):
            (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"images/{label}/{index:05d}.png")
        each = {}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for name, size in (("bare loop", LOOP_IMAGES), ("small study", count // 10), ("study", count)):
                seconds, memory = pool.submit(measure, folder, size, name == "bare loop").result()
                each[name] = seconds / size
                print(
                    f"{name}: {size:,} images in {seconds:.1f} s, {1e3 * each[name]:.1f} ms each, "
                    f"{memory / 1e9:.2f} GB",
                    flush=True,
                )
        print(f"An image takes {each['study'] / each['small study']:.2f}× as long in the study as in the small one,")
        print(f"and {each['study'] / each['bare loop']:.2f}× as long as in the bare loop.")
        study, start = Study.open(folder / f"study-{count}"), time.perf_counter()
        summary = study.summary()
        seconds, disk = time.perf_counter() - start, sum(f.stat().st_size for f in folder.glob(f"study-{count}/rows/*"))
        print(f"Summary of {len(study.to_frame()):,} rows ({disk / 1e6:.0f} MB) in {seconds:.1f} s:\n{summary}")


if __name__ == "__main__":
    main()
