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


def adding_up(*layers):
    """Its class 0 is the mean of a map that rises with the input."""
    net = nn.Sequential(*layers)
    for name, weight in net.named_parameters():
        nn.init.constant_(weight, 0.1 if weight.ndim > 1 and "_hh" not in name else 0)
    return net.eval()


def both_signs(features):
    return torch.stack([mean := features.flatten(1).mean(1), -mean], 1)


@pytest.mark.parametrize(
    ("layers", "size", "starts", "width"),
    [
        (lambda: [nn.Conv1d(1, 2, 31), nn.AvgPool1d(4), nn.Conv1d(2, 2, 5, dilation=3)], (301,), (82,), 8),
        (lambda: [nn.Conv1d(1, 2, 31), nn.MaxPool1d(2), nn.Conv1d(2, 2, 9)], (300,), (230,), 8),
        (
            lambda: [
                nn.Conv3d(1, 2, (5, 3, 7), padding=(0, 1, 0)),
                nn.MaxPool3d((1, 2, 2)),
                nn.Conv3d(2, 2, 3, 1, (0, 1, 0)),
            ],
            (20, 26, 37),
            (6, 16, 22),
            2,
        ),
    ],
)
def test_unpadded_kernels_leave_the_evidence_at_its_place(layers, size, starts, width):
    x = torch.zeros(1, *size)
    x[0, *(slice(start, start + width) for start in starts)] = 1
    model = Wired(lambda net, x: both_signs(net(x)), adding_up(*layers()))
    found = cam(model, x, target=0).attributions["grad_cam"][0]
    found = (found - found.max() / 2).relu()
    for axis, start in enumerate(starts):
        profile = found.movedim(axis, 0).reshape(size[axis], -1).sum(1)
        centre = profile @ (torch.arange(size[axis]) + 0.5) / profile.sum()
        assert float(centre) == pytest.approx(start + width / 2, abs=0.3)


@pytest.mark.parametrize("read", [lambda steps: steps, lambda steps: steps[:, -1]])
def test_a_recurrent_layer_does_not_delay_the_evidence(read):
    net, x = adding_up(nn.Conv1d(1, 2, 4, 4), nn.LSTM(2, 3, batch_first=True)), torch.zeros(1, 120)
    net[1].bias_ih_l0.data[3:6], x[0, 20:28] = 5, 1  # it hardly forgets
    model = Wired(lambda net, x: both_signs(read(net[1](net[0](x).mT)[0])), net)
    found = cam(model, x, target=0).attributions["grad_cam"][0]
    assert found[20:28].sum() > 0.8 * found.sum()
    assert "remember" in cam(model, x, target=0, layer="net.1").record.cautions[0]


def test_a_network_that_runs_on_each_frame_says_so():
    model = Wired(lambda net, x: net(x.transpose(1, 2).flatten(0, 1)).view(len(x), 6, -1).mean(1), net_for((2, 9, 9)))
    assert "6 slices, frames" in run(model, image(shape=VOLUME), **CAM).scores["grad_cam"].unavailable
