"""Small models, and slow plain formulas to check the engine against."""

import os
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from xai_widgets import evaluate

DEVICE = os.environ.get("XAI_TEST_DEVICE", "cpu")  # set from --device
NASTY = "=1+1 </script> $x_{ 50% &"
METRICS = ("infidelity", "scaled_infidelity", "explained", "sensitivity", "sensitivity_abs")


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = build()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for tensor in (module.running_mean, module.bias):
                    nn.init.normal_(tensor, std=0.2)
                for tensor in (module.running_var, module.weight):
                    nn.init.uniform_(tensor, 0.5, 1.5)
        return model.eval()


def cnn(seed=0, channels=3, classes=4, activation=nn.ReLU):
    def build():
        first = nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), activation()
        features = nn.Sequential(*first, nn.Conv2d(8, 8, 3, stride=2, padding=1), activation())
        parts = {
            "pool": nn.AdaptiveAvgPool2d(1),
            "flatten": nn.Flatten(),
            "drop": nn.Dropout(),
            "head": nn.Linear(8, classes),
        }
        return nn.Sequential(OrderedDict(features=features, **parts))

    return seeded(build, seed)


def linear(shape=(3, 8, 8)):
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 3)))


def image(seed=1, shape=(3, 16, 16)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def pixels(seed=0, shape=(20, 24, 3)):
    """A smooth 8-bit picture, which lossy formats keep well."""
    coarse = torch.rand((1, shape[2], 3, 3), generator=torch.Generator().manual_seed(seed))
    return (F.interpolate(coarse, shape[:2], mode="bilinear")[0].permute(1, 2, 0) * 255).byte().contiguous().numpy()


def scaling(model, img):
    """The default model is taken to be trained on ImageNet's mean and std. For any other, a test says so itself."""
    is_input = img is None or (isinstance(img, torch.Tensor) and img.is_floating_point())
    return {} if model is not None or is_input else {"preprocess": "imagenet"}


def run(model=None, img=None, **settings):
    settings = {"n_samples": 4, "ig_steps": 6, "progress": False, "device": DEVICE} | scaling(model, img) | settings
    return evaluate(cnn() if model is None else model, image() if img is None else img, **settings)


class Wired(nn.Module):
    """A model's layers under another forward function."""

    def __init__(self, forward, net=None):
        super().__init__()
        self.net, self.run = cnn() if net is None else net, forward

    def forward(self, x):
        return self.run(self.net, x)


def spied(model=None):
    """The model, and a list that gets the size of each batch that our copy of it runs."""
    sizes = []

    def forward(net, x):
        sizes.append(len(x))
        return net(x)

    return Wired(forward, model), sizes


def gradient(model, x, target):
    x = x.detach().clone().requires_grad_()
    return torch.autograd.grad(model(x)[:, target].sum(), x)[0]


def own_gradient(model, inputs, targets):
    inputs.requires_grad_()
    return torch.autograd.grad(model(inputs).gather(1, targets[:, None]).sum(), inputs)[0]


def gap(got, wanted):
    return float((got.cpu().double() - wanted.cpu().double()).norm() / wanted.cpu().double().norm().clamp_min(1e-30))


def assert_same(got, wanted, tolerance=2e-3):
    assert got.target == wanted.target
    assert list(got.attributions) == list(wanted.attributions)
    for name, attribution in wanted.attributions.items():
        assert gap(got.attributions[name], attribution) <= tolerance, name
        for metric in METRICS:
            expected = getattr(wanted.scores[name], metric)
            floor = 1e-4 if metric == "explained" else 1e-13
            close = None if expected is None else pytest.approx(expected, rel=5 * tolerance, abs=floor)
            assert getattr(got.scores[name], metric) == close, (name, metric)


def has_note(result, words):
    return any(words in note for note in result.notes)
