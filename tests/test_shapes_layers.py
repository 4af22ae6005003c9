"""Grad-CAM's layer in models of signals and volumes, checked on each axis."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.shapes import SIGNAL, VOLUME, both, net_for
from tests.support import Wired, gap, has_note, image, run, seeded

SIZE = (2, 12, 16, 20)
CAM = {"methods": "grad_cam", "metrics": "sparseness"}


def cam(model, x, **settings):
    result = run(model, x, **CAM, **settings)
    assert result.attributions["grad_cam"].any()
    return result


def head(net, features):
    return net.head(features.flatten(2).mean(2))


@pytest.mark.parametrize("order", list(itertools.permutations((1, 2, 3)))[1:])
def test_a_volume_whose_axes_the_model_reorders(order):
    net, x = net_for(SIZE), image(shape=SIZE)
    inner = cam(net, x.permute(0, *order)).attributions["grad_cam"]
    result = cam(Wired(lambda net, x: net(x.permute(0, 1, *(axis + 1 for axis in order))), net), x)
    assert gap(result.attributions["grad_cam"].permute(0, *order), inner) < 1e-5


@pytest.mark.parametrize(("shape", "axis"), [(SIGNAL, 1), (SIZE, 1), (SIZE, 2), (SIZE, 3)])
@pytest.mark.parametrize("change", ["flip", "crop", "pad"])
def test_a_model_that_flips_crops_or_pads_one_axis(shape, axis, change):
    net, x, length = net_for(shape), image(shape=shape), shape[axis]
    axis, part = axis - len(shape), length // 2

    def padded(x):
        return torch.cat([torch.zeros_like(x).narrow(axis, 0, part), x], axis)

    there, back = {
        "flip": (lambda x: x.flip(axis), lambda x: x.flip(axis)),
        "crop": (lambda x: x.narrow(axis, part, length - part), padded),
        "pad": (padded, lambda x: x.narrow(axis, part, length)),
    }[change]
    inner = cam(net, there(x))
    result = cam(Wired(lambda net, x: net(there(x)), net), x, target=inner.target)
    assert gap(result.attributions["grad_cam"], back(inner.attributions["grad_cam"])) < 1e-5


@both
def test_a_map_with_its_channels_last(shape):
    net, x = net_for(shape), image(shape=shape)
    net.last = nn.Identity()
    model = Wired(lambda net, x: net.head(net.last(net.features(x).movedim(1, -1) * 1).flatten(1, -2).mean(1)), net)
    result = cam(model, x)
    assert result.settings.layer == "net.last"
    assert gap(result.attributions["grad_cam"], cam(net, x).attributions["grad_cam"]) < 1e-5


@pytest.mark.parametrize("axis", [2, 3, 4])
@pytest.mark.parametrize("spoil", [lambda h, a: h.mean(a, True), lambda h, a: h.roll(h.shape[a] // 2, a)])
def test_a_map_that_is_pooled_or_rolled_along_one_axis_is_passed_over(axis, spoil):
    model = Wired(lambda net, x: head(net, spoil(net.features(x), axis)), net_for(SIZE))
    assert cam(model, image(shape=SIZE)).settings.layer == "net.features"


def test_a_signals_adaptive_pooling_is_no_layer():
    net = net_for(SIGNAL)
    net.pool, net.head = nn.AdaptiveAvgPool1d(4), seeded(lambda: nn.Linear(36, 4))
    assert cam(net, image(shape=SIGNAL)).settings.layer == "features"


def test_a_signal_that_goes_through_conv2d():
    net = seeded(lambda: nn.Sequential(nn.Conv2d(1, 8, (3, 3), (1, 2), (0, 1)), nn.ReLU(), nn.Linear(8, 3)))
    x = image(shape=SIGNAL)
    result = cam(Wired(lambda net, x: net[2](net[1](net[0](x[:, None])).mean((2, 3))), net), x)
    coarse = (net[2].weight[result.target] @ net[:2](x[None])[:, 0]).relu().detach() / 55
    assert gap(result.attributions["grad_cam"], F.interpolate(coarse[None, None], 110, mode="linear")[0]) < 1e-5


@pytest.mark.parametrize(("shape", "patch", "grid"), [(SIGNAL, 10, (11,)), (VOLUME, 2, (3, 5, 7))])
def test_a_transformers_patches_lie_after_its_class_token(shape, patch, grid):
    def build():
        embed = getattr(nn, f"Conv{len(grid)}d")(shape[0], 8, patch, patch)
        block = nn.TransformerEncoderLayer(8, 1, 8, batch_first=True, norm_first=True)
        return nn.Sequential(embed, block, nn.Linear(8, 3))

    def forward(net, x):
        return net[2](net[1](F.pad(net[0](x).flatten(2).mT, (0, 0, 1, 0)))[:, 0])

    net, x = seeded(build), image(shape=shape)
    result = run(Wired(forward, net), x, methods="attention_rollout", metrics="sparseness")
    tokens = net[1].norm1(F.pad(net[0](x[None]).flatten(2).mT, (0, 0, 1, 0)))
    row = net[1].self_attn(tokens, tokens, tokens)[1][0, 0, 1:].view(1, 1, *grid).detach() / 2
    wanted = F.interpolate(row, shape[1:], mode="linear" if shape == SIGNAL else "trilinear")[0]
    assert gap(result.attributions["attention_rollout"], wanted) < 1e-4


def test_monai_densenet():
    nets = pytest.importorskip("monai.networks.nets")
    model, x = seeded(lambda: nets.DenseNet(3, 1, 2, 8, 4, (2, 2))), image(shape=(1, 16, 24, 32))
    assert has_note(run(model, x, **CAM), "class_layers.relu (2×3×4)")


def test_torchvision_r3d_18_on_a_short_clip():
    from torchvision.models.video import r3d_18

    result = run(seeded(r3d_18), image(shape=(3, 4, 32, 48)), **CAM)
    assert has_note(result, "layer4 (1×2×3)")
    assert has_note(result, "one cell along D.")
