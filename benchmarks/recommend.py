"""Whether `recommend` chooses well, and what that costs.

python -m benchmarks.recommend CACHE [--only resnet18 dark] [--runs 1] [--device cuda]

Each run gets new images. Its choice is judged on yet others, against the leading candidates that pass the sanity
check: it is right if its mean gain there is within the tolerance of the best one's. CACHE keeps the planted models.
Small models get ten times the runs. A pass with gradients counts as two.
"""

from __future__ import annotations

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor, nn

from benchmarks.planted import BLIND_KNOTS
from benchmarks.planted_models import KINDS, PHOTOS, Marked, background, trained
from xai_widgets import Evaluator, Method, recommend
from xai_widgets.metrics.removal.race import TOLERANCE

PRETRAINED = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vit-tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
PLANTED = [kind for kind in KINDS if kind != "overall-colour"]
OFFERED, JUDGED, RIVALS = 300, 30, 3


class Counted(nn.Module):
    def __init__(self, net: nn.Module, count: Callable[[int], None]) -> None:
        super().__init__()
        self.net, self.count = net, count

    def forward(self, x: Tensor) -> Tensor:
        self.count(len(x) * (2 if torch.is_grad_enabled() else 1))
        return self.net(x)


def load(name: str, cache: Path) -> tuple[nn.Module, Callable[[int, int], list[Tensor]]]:
    """The model, and a function from a count and a seed to inputs."""
    if name in KINDS:
        return trained(name, cache), lambda count, seed: [sample.x for sample in KINDS[name].samples(count, seed)]
    model = timm.create_model(PRETRAINED[name], pretrained=True).eval()
    to_input = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def crops(count: int, seed: int) -> list[Tensor]:
        rng = np.random.default_rng(seed)
        return [to_input(background(PHOTOS[index % len(PHOTOS)], 256, rng)) for index in range(count)]

    return model, crops


def mean_gains(model: nn.Module, inputs: list[Tensor], methods: list[str], device: str) -> pd.Series:
    evaluator = Evaluator(model, methods=methods, metrics="removal", removal_samples=1, device=device, progress=False)
    results = (evaluator.evaluate(x, seed=seed) for seed, x in enumerate(inputs))
    rows = [{name: one.scores[name].removal_gain for name in methods} | dict(one.verdict.controls) for one in results]
    return pd.DataFrame(rows).mean()


def report(name: str, arguments: argparse.Namespace) -> None:
    net, inputs = load(name, arguments.cache)
    is_small = name in KINDS and not isinstance(KINDS[name], Marked)
    passes: list[int] = []
    model, runs = Counted(net, lambda count: passes.append(count)), []
    for run in range(arguments.runs * (10 if is_small else 1)):
        images, start = inputs(OFFERED, 10 + run), time.perf_counter()
        passes.clear()
        choice = recommend(model, images, seed=run, device=arguments.device, progress=False)
        runs.append((choice, sum(passes), time.perf_counter() - start))
    frames = [choice.to_frame() for choice, *_ in runs]
    sound = [frame[(frame.passes > 0) & (frame.why_it_left != "fails the sanity check")] for frame in frames]
    chosen = [choice.method for choice, *_ in runs]
    leading = {method for frame in sound for method in frame.method[: 1 + RIVALS]}
    others = inputs(JUDGED * (5 if is_small else 1), 3)
    gains = mean_gains(model, others, sorted(leading | set(filter(None, chosen))), arguments.device)
    best = gains[sorted(leading)].max()
    # Naming nobody is right if the best is no better than a control.
    is_right = [(gains[one] if one else gains[["edges", "centre"]].max()) >= (1 - TOLERANCE) * best for one in chosen]
    print(
        f"{name}: right in {sum(is_right)} of {len(runs)}; ahead of the edge detector in "
        f"{sum(bool(one) and gains[one] > gains.edges for one in chosen)}; "
        f"settled in {sum(choice.settled for choice, *_ in runs)}; "
        f"medians: {np.median([choice.images for choice, *_ in runs]):.0f} images, "
        f"{np.median([count for _, count, _ in runs]):,.0f} passes, {np.median([t for *_, t in runs]):.0f} s\n"
        f"  chosen: {pd.Series(chosen).value_counts(dropna=False).to_dict()}\n"
        f"  on other images: {gains.round(2).to_dict()}\n  {runs[0][0].text}",
        flush=True,
    )


def blind_method(knots: int, seed: int) -> Method:
    """A smooth random field, which is another one for each image."""

    def blind(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        seeds = ([seed, knots, abs(hash(float(x.double().sum())))] for x in inputs)
        return torch.tensor(np.stack([np.random.default_rng(one).standard_normal((1, knots, knots)) for one in seeds]))

    return Method(blind, name=f"blind_{knots}", kind="relevance")


def report_blind(arguments: argparse.Namespace) -> None:
    model, inputs = load("dark", arguments.cache)
    for count in (1, 10, OFFERED):
        runs = range(20 * arguments.runs)
        choices = [
            recommend(
                model,
                inputs(count, 10 + run),
                methods=[blind_method(k, run) for k in BLIND_KNOTS],
                seed=run,
                progress=False,
            )
            for run in runs
        ]
        print(
            f"blind maps, {count} images: one is recommended in {sum(bool(c.method) for c in choices)} of {len(runs)}"
        )


class _Noise:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Tensor:
        return torch.randn(3, 128, 128, generator=torch.Generator().manual_seed(index))


def _one_channel(channel: int) -> Method:
    def share(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        total = model(inputs.requires_grad_()).gather(1, targets[:, None]).sum()
        return (inputs * torch.autograd.grad(total, inputs)[0])[:, channel]

    return Method(share, name=f"channel {channel}", kind="relevance")


def report_memory() -> None:
    """With no tolerance, equally good maps race to the last image. Run it first, since the peak never falls."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 128**2, 100))
    for count in (30, 300, 10_000):
        choice = recommend(model, _Noise(count), methods=[*map(_one_channel, range(3))], tolerance=0, progress=False)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{count:,} images, of which {choice.images} were used: peak memory {peak:.3f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    everything = ["memory", "blind", *PLANTED, *PRETRAINED]
    parser.add_argument("cache", type=Path)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        if name == "memory":
            report_memory()
        elif name == "blind":
            report_blind(arguments)
        else:
            report(name, arguments)


if __name__ == "__main__":
    main()
