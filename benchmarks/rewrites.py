"""What each speed rewrite gains on its own: the time without it, over the time with all of them.

python -m benchmarks.rewrites [--only resnet18] [--repeats 5]

The work is a default job's mix of path gradients and forward passes. Sides take turns, and the fastest time counts.
To keep an AVX-512 processor to AVX2, set ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2 and
MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

from __future__ import annotations

import argparse
import time

import timm
import torch

from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.routes import Route
from xai_widgets.models.speedups.arithmetic import FULL, faster_arithmetics
from xai_widgets.models.speedups.rewritten import RewrittenRoute
from xai_widgets.scoring.schedule import prepare_image

MODELS = {"resnet18": 16, "resnet50": 8, "vit_base_patch16_224": 2}  # with the path steps, and as many forward passes


def report(name: str, repeats: int) -> None:
    x = torch.randn(1, 3, 224, 224)
    classifier = prepare_image(timm.create_model(name).eval(), x[0], {"device": "cpu"}).classifier
    has_units = torch.backends.cpu.get_cpu_capability() == "AVX512"
    arithmetic = next(iter(faster_arithmetics(x) if has_units else ()), FULL)
    alphas, used = torch.linspace(0, 1, MODELS[name]), classifier.route.rewrites

    def seconds(route: Route) -> float:
        start = time.perf_counter()
        route.path_gradients(0 * x, x, torch.tensor([0]), alphas, alphas, classifier.batch, lambda: None, arithmetic)
        with torch.no_grad():
            for part in x.expand(len(alphas), -1, -1, -1).split(classifier.batch):
                route.logits(part)
        return time.perf_counter() - start

    with exact_autograd(classifier.device):
        routes = {one: RewrittenRoute(classifier.plain, x, tuple(set(used) - {one})) for one in used}
        routes |= {"all of them": classifier.plain, "": classifier.route}
        rounds = [{one: seconds(route) for one, route in routes.items()} for _ in range(repeats + 1)]
    best = {one: min(times[one] for times in rounds) for one in routes}
    gains = ", ".join(f"{one} {best[one] / best['']:.2f}×" for one in routes if one)
    print(f"{name}, {torch.backends.cpu.get_cpu_capability()}, {arithmetic.name}: {gains}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.only:
        report(name, arguments.repeats)


if __name__ == "__main__":
    main()
