"""The time of a pass of a segmenter or a detector within a run, against that of the bare model.

python -m benchmarks.tasks [--device cuda] [--cases detr lraspp] [--repeats 3]

Forward passes are the removal test's, with the making of its pictures, and gradient passes those of Integrated
Gradients. Both sides run batches of the same size, and ours runs without its speed rewrites. The weights are random.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any

import torch
from skimage import data
from torch import Tensor, nn
from torchvision import models

from benchmarks.jobs import clock
from benchmarks.planted_tasks import Tagged
from xai_widgets.engine.cache import Cache
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.metrics.removal.cells import PASSES
from xai_widgets.metrics.removal.scorer import REMOVAL
from xai_widgets.scoring.schedule import drain, maps_only
from xai_widgets.settings import Settings

_FEWEST_PASSES = 6


def _torchvision(name: str, **options: Any) -> Callable[[], nn.Module]:
    return lambda: models.get_model(name, weights=None, weights_backbone=None, **options)


def _hugging_face(family: str, task: str, **options: Any) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import transformers

        return getattr(transformers, f"{family}For{task}")(getattr(transformers, f"{family}Config")(**options))

    return build


# Each model, its settings, and what its own backward pass starts from.
CASES: dict[str, tuple[Callable[[], nn.Module], dict[str, Any], Callable[[Any], Tensor]]] = {
    "unet": (Tagged().untrained, {"preprocess": "0..1"}, lambda output: output[:, 1].mean()),
    "lraspp": (_torchvision("lraspp_mobilenet_v3_large"), {}, lambda output: output["out"][:, 1].mean()),
    "segformer": (
        _hugging_face("Segformer", "SemanticSegmentation", num_labels=150),
        {},
        lambda output: output.logits[:, 1].mean(),
    ),
    "faster_rcnn": (
        _torchvision("fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0, rpn_score_thresh=0),
        {},
        lambda output: sum(found["scores"][0] for found in output),
    ),
    "detr": (_hugging_face("Detr", "ObjectDetection", num_labels=91), {}, lambda output: output.logits[:, 0, 1].sum()),
}


def ratios(name: str, device: str, repeats: int) -> str:
    build, settings, score = CASES[name]
    torch.manual_seed(0)
    model = build().eval().requires_grad_(False).to(device)
    bench = Workbench(model, Settings.of(settings | {"methods": "ig", "device": device}))
    prepared = bench.prepare(Sample.read(data.coffee()), passes=0)
    batch, target = prepared.classifier.batch, prepared.found[0].index
    inputs, batches = prepared.x.expand(batch, *prepared.x.shape), math.ceil(_FEWEST_PASSES / batch)

    def new_job() -> Job:
        prepared.cache = Cache()
        return Job(prepared, bench.settings.changed(target=target, ig_steps=batch * batches))

    def own(*, backward: bool) -> int:
        for _ in range(batches):
            with torch.set_grad_enabled(backward):
                output = model(inputs.clone().requires_grad_(backward))
                if backward:
                    score(output).backward()
        return batch * batches

    def removal() -> int:
        job = new_job()
        contestants = [REMOVAL.controls(job)["chance"]] * math.ceil(batch * batches / PASSES)
        drain(REMOVAL.gains_in_draw(job, 0, contestants))
        return PASSES * len(contestants)

    def path() -> int:
        drain(maps_only([new_job()]))
        return batch * batches

    sides = (lambda: own(backward=False), removal, lambda: own(backward=True), path)
    best = [math.inf] * len(sides)
    for place, side in [*enumerate(sides)] * repeats:
        start, passes = clock(device), side()
        best[place] = min(best[place], (clock(device) - start) / passes)
    pairs = zip(("forward", "gradient"), best[::2], best[1::2], strict=True)
    times = ", ".join(
        f"{kind} {1e3 * ours:.0f} ms against {1e3 * bare:.0f} ({ours / bare:.2f}×)" for kind, bare, ours in pairs
    )
    return f"{name}, {prepared.x.shape[2]}×{prepared.x.shape[1]}, batch {batch}: {times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    arguments = parser.parse_args()
    for name in arguments.cases:
        print(ratios(name, arguments.device, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
