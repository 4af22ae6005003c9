"""The jobs that the speed benchmark times, for xai-widgets and for its peers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from captum import attr, metrics
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets import MetricExplorer, Result, evaluate, examples
from xai_widgets.scoring.schedule import prepare_image

METRICS = ("infidelity", "sensitivity")  # those that Captum has


@dataclass(frozen=True)
class Case:
    """A model, and the size of its job."""

    build: Callable[[], nn.Module]
    layer: str | None  # for Captum; None leaves it to ours
    steps: int = 50
    samples: int = 10
    image: Callable[[], Any] = examples.photo
    batch_size: int | None = None
    target: float | None = None  # our speed over tuned Captum's, on a CPU
    is_long: bool = False  # then a CPU runs it once, and without Captum as documented, which holds all paths at once

    @property
    def settings(self) -> dict[str, Any]:
        return {"metrics": METRICS, "ig_steps": self.steps, "n_samples": self.samples, "batch_size": self.batch_size}


def _timm(name: str, **options: Any) -> nn.Module:
    import timm

    torch.manual_seed(0)
    return timm.create_model(name, **options)


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def _vit(*, pretrained: bool) -> nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    if pretrained:
        return _Logits(ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"))
    torch.manual_seed(0)
    return _Logits(ViTForImageClassification(ViTConfig(num_labels=1000)))


def mnist_cnn() -> nn.Module:
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(512, 10))


def _tiny_input() -> Tensor:
    return torch.randn(3, 16, 16, generator=torch.Generator().manual_seed(0))


CASES = {
    "resnet18": Case(examples.resnet18, "layer4", target=2.7),
    "resnet50": Case(partial(_timm, "resnet50.a1_in1k", pretrained=True), "layer4", target=2, is_long=True),
    "vit": Case(partial(_vit, pretrained=True), None, target=2, is_long=True),
    "resnet18-100": Case(examples.resnet18, "layer4", samples=100, target=4, is_long=True),
    "mnist": Case(mnist_cnn, "5", samples=1000, image=examples.digit),
    # So little arithmetic that only the host's work is left, as on a fast GPU.
    "host": Case(partial(_timm, "resnet18", channels=(8, 8, 8, 8)), "layer4", 2, image=_tiny_input, batch_size=512),
}
OUR_SIDES: dict[str, dict[str, Any]] = {"ours": {}, "full": {"precision": "full"}, "default": {"metrics": None}}
GPU_STEPS = {"vit": 20}  # there Captum holds samples × steps images at once
RANDOM_WEIGHTS = {"resnet50": partial(_timm, "resnet50"), "vit": partial(_vit, pretrained=False)}


def prepare(case: Case, device: str) -> tuple[nn.Module, Tensor, str | None]:
    """The model and its input on the device, and Grad-CAM's layer."""
    model = case.build().eval()
    prepared = prepare_image(model, case.image(), {"device": device, "metrics": "sparseness", "methods": "gradient"})
    layer = case.layer or prepared.classifier.layer(None).name
    return model.to(device), prepared.source.x[None].to(device), layer


def clock(device: str) -> float:
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def tuned_for_captum(model: nn.Module) -> nn.Module:
    return model.requires_grad_(False).to(memory_format=torch.channels_last)


def captum_job(model: nn.Module, x: Tensor, layer: str, case: Case, *, tuned: bool) -> None:
    """The three maps and both metrics. For a `tuned` run, pass the model through `tuned_for_captum` first."""
    extra: dict[str, Any] = {"n_steps": case.steps}
    if tuned:
        x = x.contiguous(memory_format=torch.channels_last)
        extra["internal_batch_size"] = None if x.is_cuda else 10
    with torch.no_grad():
        target = int(model(x).argmax())

    def grad_cam(inputs: Tensor, target: int) -> Tensor:
        if case.layer:
            coarse = attr.LayerGradCam(model, model.get_submodule(layer)).attribute(
                inputs, target, relu_attributions=True
            )
        else:  # Captum has no Grad-CAM for tokens; this costs what one would
            tokens = attr.LayerGradientXActivation(model, model.get_submodule(layer)).attribute(inputs, target)[:, 1:]
            coarse = tokens.sum(2).unflatten(1, (1, math.isqrt(tokens.shape[1]), -1)).relu()
        return F.interpolate(coarse, inputs.shape[2:], mode="bilinear").expand_as(inputs).contiguous()

    def perturb(inputs: Tensor) -> tuple[Tensor, Tensor]:
        noise = 0.03 * torch.randn_like(inputs)
        return noise, inputs - noise

    explainers = [
        (attr.GuidedBackprop(model).attribute, {}),
        (attr.IntegratedGradients(model).attribute, extra),
        (grad_cam, {}),
    ]
    for method, arguments in explainers:

        def explain(inputs: Any, method: Any = method, arguments: Any = arguments) -> tuple[Tensor]:
            # Captum's metrics pass tuples, and cannot take channels-last maps.
            inputs = (inputs[0] if isinstance(inputs, tuple) else inputs).detach().requires_grad_()
            return (method(inputs, target=target, **arguments).detach().contiguous(),)

        draws = {"n_perturb_samples": case.samples, "max_examples_per_batch": 10 if case.is_long else None}
        metrics.infidelity(model, perturb, x.contiguous(), explain(x)[0], target=target, **draws)
        metrics.sensitivity_max(explain, x, **draws)


def our_job(model: nn.Module, x: Tensor, case: Case, **changes: Any) -> Result:
    return evaluate(model, x, device=x.device, progress=False, **case.settings | changes)


def explorer_latencies(model: nn.Module, x: Tensor) -> dict[str, float]:
    """Seconds until all maps and their infidelity are in, until the verdict, and for a new σ afterwards."""
    start = time.perf_counter()
    explorer = MetricExplorer(model, x, device=x.device, metrics="infidelity")
    while explorer.result is None or any(score.infidelity_draws < 10 for score in explorer.result.scores.values()):
        time.sleep(0.01)
    seconds = {"on screen": time.perf_counter() - start}
    explorer.wait()
    seconds["verdict"] = time.perf_counter() - start
    start = time.perf_counter()
    explorer.noise_std = 0.05
    explorer.wait()
    return seconds | {"new sigma": time.perf_counter() - start}


def grad_cam_times(model: nn.Module, x: Tensor, layer: str) -> dict[str, float]:
    """One map from pytorch-grad-cam and from us: the best of ten, and our whole `evaluate` call with its checks."""
    from pytorch_grad_cam import GradCAM

    from xai_widgets.engine.job import Job
    from xai_widgets.scoring.schedule import drain, maps_only

    def timed(work: Callable[[int], object]) -> float:
        times = []
        for turn in range(10):
            start = clock(x.device.type)
            work(turn)
            times.append(clock(x.device.type) - start)
        return min(times)

    alone: Any = {
        "methods": "grad_cam",
        "n_samples": 1,
        "metrics": "infidelity",
        "estimator": "sampling",
        "device": x.device,
    }
    prepared = prepare_image(model, x, alone)
    seconds = {
        "our map": timed(lambda turn: drain(maps_only([Job(prepared, prepared.bench.settings.changed(target=turn))])))
    }
    seconds["our evaluate"] = timed(lambda _: evaluate(model, x, progress=False, **alone))
    with GradCAM(model, [model.get_submodule(layer)]) as peer:
        return seconds | {"pytorch-grad-cam": timed(lambda _: peer(x, None))}
