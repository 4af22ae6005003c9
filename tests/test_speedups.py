import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, assert_same, cnn, gap, image, run, seeded
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.speedups import rewritten
from xai_widgets.models.speedups import verified as speedups
from xai_widgets.models.speedups.arithmetic import faster_arithmetics
from xai_widgets.models.speedups.packed_convolution import PackedConvolution
from xai_widgets.models.speedups.winograd import Winograd
from xai_widgets.scoring.schedule import prepare_image

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def rewrites(model):
    return set(prepare_image(model, image(), {"device": "cpu"}).classifier.route.rewrites)


@given(
    count=st.integers(1, 3),
    into=st.integers(1, 9),
    out=st.integers(1, 9),
    height=st.integers(1, 13),
    width=st.integers(1, 13),
    bias=st.booleans(),
)
def test_winograd_is_a_convolution_at_float32_accuracy(count, into, out, height, width, bias):
    x, weight, offsets = (
        image(1, (count, into, height, width)).requires_grad_(),
        image(2, (out, into, 3, 3)),
        image(3, (out,)),
    )
    got = Winograd(weight, offsets if bias else None)(x)
    wanted = F.conv2d(x.double(), weight.double(), offsets.double() if bias else None, padding=1)
    upstream = image(4, got.shape)
    torch.testing.assert_close(got, wanted.float(), rtol=1e-5, atol=3e-5)
    torch.testing.assert_close(
        torch.autograd.grad(got, x, upstream), torch.autograd.grad(wanted, x, upstream), rtol=1e-5, atol=3e-5
    )


@needs_onednn
@given(
    size=st.tuples(st.integers(1, 3), st.just(4), st.integers(7, 12), st.integers(7, 12)),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
)
def test_a_packed_convolution_is_the_convolution(size, kernel, stride, padding, dilation):
    conv = seeded(lambda: nn.Conv2d(4, 6, kernel, stride, padding, dilation)).requires_grad_(False)
    x = image(1, size).requires_grad_()
    got, wanted = PackedConvolution(conv, conv.weight, conv.bias)(x), conv(x)
    upstream = image(2, wanted.shape)
    right = torch.autograd.grad(wanted, x, upstream)[0]
    assert gap(got.detach(), wanted.detach()) < 1e-5
    assert gap(torch.autograd.grad(got, x, upstream, retain_graph=True)[0], right) < 1e-5
    for arithmetic in faster_arithmetics(x):
        with arithmetic.backward():
            assert 1e-4 < gap(torch.autograd.grad(got, x, upstream)[0], right) < 1e-2


def conv_read_twice(net, x):
    made = net.features[0](x)
    return net[1:](net.features[2:](net.features[1](made) + made))


def pooled(skip):
    def forward(net, x):
        active = net[0].features[:3](x)
        return net[0][1:](net[0].features[3:](net[1](active) + active[..., ::2, ::2] if skip else net[1](active)))

    return Wired(forward, nn.ModuleList([cnn(), nn.MaxPool2d(3, 2, 1)]))


CASES = {
    "pools a ReLU": (lambda: pooled(False), {"channels-last", "folded norms", "stem", "pooling first"}),
    "pools a ReLU that is read twice": (lambda: pooled(True), {"channels-last", "folded norms", "stem"}),
    "plain": (cnn, {"channels-last", "folded norms", "stem"}),
    "normalises inside": (
        lambda: Wired(lambda net, x: net((x - 0.4) / 0.2)),
        {"channels-last", "folded norms", "stem"},
    ),
    "curved before the stem": (lambda: Wired(lambda net, x: net(x.tanh())), {"channels-last", "folded norms"}),
    "input used twice": (
        lambda: Wired(lambda net, x: net(x) + x.mean((1, 2, 3))[:, None] ** 2),
        {"channels-last", "folded norms"},
    ),
    "hidden use of the input": (
        lambda: Wired(lambda net, x: net(x) * x.detach().std((1, 2, 3))[:, None]),
        {"channels-last", "folded norms"},
    ),
    "convolution read twice": (lambda: Wired(conv_read_twice), {"channels-last", "stem"}),
    "needs contiguous tensors": (
        lambda: Wired(lambda net, x: net.head(net.features(x).view(len(x), -1)[:, ::64])),
        {"folded norms", "stem"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rewrite_is_used_only_where_it_holds(case, monkeypatch):
    build, expected = CASES[case]
    assert rewrites(build()) == expected
    fast = run(build(), baseline="blur")
    monkeypatch.setattr(speedups, "_LADDER", ())
    assert_same(fast, run(build(), baseline="blur"))


def test_a_rewrite_that_disagrees_is_dropped(monkeypatch):
    monkeypatch.setattr(rewritten, "winograd_pays", lambda conv, _: conv.stride == (1, 1))
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(inplace=True), cnn()))
    assert "winograd" in rewrites(model)
    right = run(model).attributions["integrated_gradients"]
    monkeypatch.setattr(rewritten, "Winograd", lambda weight, bias: Winograd(1.1 * weight, bias))
    assert "winograd" not in rewrites(model)
    assert gap(run(model).attributions["integrated_gradients"], right) < 1e-4


@needs_onednn
def test_wide_linear_layers_go_through_onednn(monkeypatch):
    def build():
        tokens = nn.Linear(16, 300), nn.ReLU(inplace=True), nn.Linear(300, 256, bias=False), nn.GELU()
        return nn.Sequential(*tokens, nn.Flatten(), nn.Linear(48 * 256, 3))

    settings = {"methods": "ig", "ig_steps": 20, "device": "cpu", "precision": "full"}
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    assert rewrites(seeded(build)) == {"wide linears"}
    fast = run(seeded(build), **settings)
    monkeypatch.setattr(speedups, "_LADDER", ())
    assert_same(fast, run(seeded(build), **settings))


@needs_onednn
def test_onednns_layers_stay_in_float32_when_the_flags_later_allow_rounding(monkeypatch, default_flags):
    def build():
        convolutions = nn.Conv2d(3, 48, 1), nn.Conv2d(48, 48, 3, padding=1), nn.Tanh()
        return nn.Sequential(*convolutions, nn.Flatten(2), nn.Linear(256, 256), nn.Flatten(), nn.Linear(48 * 256, 3))

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    route = prepare_image(seeded(build), image(), {"device": "cpu"}).classifier.route
    assert {"packed", "wide linears"} <= set(route.rewrites)
    wanted = route.gradients(image()[None], torch.tensor([0]))
    for operator in (torch.backends.mkldnn.conv, torch.backends.mkldnn.matmul):
        operator.fp32_precision = "bf16"
    with exact_autograd(torch.device("cpu")):
        assert max(map(gap, route.gradients(image()[None], torch.tensor([0])), wanted)) < 1e-5
