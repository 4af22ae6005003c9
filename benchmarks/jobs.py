"""The jobs that the speed benchmark times, for xai-widgets and for its peers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from captum import attr, metrics
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets import MetricExplorer, evaluate, examples
from xai_widgets.engine.run import prepare_image


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    layer: str | None  # for Captum; None leaves it to ours
    steps: int = 50
    samples: int = 10


def _resnet50() -> nn.Module:
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True)


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def _vit() -> nn.Module:
    from transformers import AutoModelForImageClassification

    return _Logits(AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))


def mnist_cnn() -> nn.Module:
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(512, 10))


# Captum holds samples × steps images at once, so the larger models get fewer steps, on all sides.
CASES = {
    "resnet18": Case(examples.resnet18, "layer4"),
    "resnet50": Case(_resnet50, "layer4", steps=10),
    "vit": Case(_vit, None, steps=5),
    "mnist": Case(mnist_cnn, "5", samples=1000),
}


def prepare(case: Case, device: str) -> tuple[nn.Module, Tensor, str]:
    model = case.build().eval()
    prepared = prepare_image(
        model, examples.digit() if case.build is mnist_cnn else examples.photo(), {"device": "cpu"}
    )
    layer = case.layer or prepared.classifier.layer(None).name
    return model.to(device), prepared.source.x[None].to(device), layer


def clock(device: str) -> float:
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def captum_job(model: nn.Module, x: Tensor, layer: str, case: Case, *, tuned: bool) -> None:
    extra: dict[str, Any] = {"n_steps": case.steps}
    if tuned:
        model.requires_grad_(False).to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
        extra["internal_batch_size"] = 10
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

        metrics.infidelity(model, perturb, x.contiguous(), explain(x)[0], target=target, n_perturb_samples=case.samples)
        metrics.sensitivity_max(explain, x, n_perturb_samples=case.samples)


def our_job(model: nn.Module, x: Tensor, case: Case) -> None:
    evaluate(model, x, ig_steps=case.steps, n_samples=case.samples, device=x.device, progress=False)


def explorer_latencies(model: nn.Module, x: Tensor) -> dict[str, float]:
    """Seconds until all maps and their infidelity are in, until the verdict, and for a new σ afterwards."""
    start = time.perf_counter()
    explorer = MetricExplorer(model, x, device=x.device, sensitivity_samples=0)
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
    from xai_widgets.engine.run import drain, maps_only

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
        "sensitivity_samples": 0,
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
