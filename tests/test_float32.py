"""Float32 stays float32 whatever the user's flags say, and the flags stay the user's."""

import copy
import functools
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.support import Wired, assert_same, cnn, gap, gradient, has_note, image, own_gradient, run, seeded
from xai_widgets import Method
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.graph import float32
from xai_widgets.models.graph.float32 import input_gradient, product_in_parts
from xai_widgets.models.graph.ops import Watch

pytestmark = pytest.mark.usefixtures("default_flags")

backends = torch.backends
OWNERS = (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
OWNERS += (backends.mkldnn, backends.mkldnn.conv, backends.mkldnn.matmul)


def flags():
    return [owner.fp32_precision for owner in OWNERS]


LAYERS = {
    "convolution": (lambda: nn.Conv2d(64, 64, 3, 2, 1), (4, 64, 14, 15)),
    "depthwise": (lambda: nn.Conv2d(64, 64, 3, 2, groups=64), (4, 64, 14, 14)),
    "transposed": (lambda: nn.ConvTranspose2d(64, 64, 3, 2), (4, 64, 5, 5)),
    "one axis": (lambda: nn.Conv1d(64, 64, 3, 2), (4, 64, 30)),
    "linear": (lambda: nn.Linear(256, 256), (4, 64, 256)),
    "attention": (lambda: nn.TransformerEncoderLayer(128, 2, 128, activation="gelu"), (33, 4, 128)),
}


@pytest.mark.parametrize("case", LAYERS)
def test_layers_keep_float32s_accuracy_when_the_flags_allow_rounding(case, device):
    def both_ways(layer, x):
        y = layer(x.requires_grad_())
        return y.detach(), torch.autograd.grad(y, x, image(2, y.shape).to(y))[0]

    build, shape = LAYERS[case]
    layer = seeded(build).requires_grad_(False)
    wanted = both_ways(copy.deepcopy(layer).double(), image(1, shape).double())
    torch.set_float32_matmul_precision("medium")
    backends.mkldnn.conv.fp32_precision = "bf16"
    with exact_autograd(torch.device(device)):
        got = both_ways(layer.to(device), image(1, shape).to(device))
    assert max(map(gap, got, wanted)) < 1e-5  # TF32 gives 3e-4, and bfloat16 3e-3


@pytest.mark.parametrize(
    ("name", "products"),
    [("resnet18", "ieee"), ("mobilenetv3_small_050", "tf32"), ("convnext_atto", "ieee"), ("test_vit", "tf32")],
)
def test_cudas_reroutes_give_the_plain_results(name, products, monkeypatch):
    import timm

    def result():
        return run(model, image(1, (3, 32, 32)), device="cpu", precision="full", metrics=["infidelity", "sensitivity"])

    model = seeded(lambda: timm.create_model(name, **{"img_size": 32} if "vit" in name else {}))
    wanted = result()
    monkeypatch.setattr(float32, "_is_cuda", lambda _: True)
    backends.cuda.matmul.fp32_precision = products
    reroutes = {name: Mock(wraps=getattr(float32, name)) for name in ("input_gradient", "product_in_parts")}
    for reroute in reroutes.items():
        monkeypatch.setattr(float32, *reroute)
    assert_same(result(), wanted)
    assert [reroute.called for reroute in reroutes.values()] == [True, products == "tf32"]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("traced", [False, True])
def test_on_cuda_only_this_threads_convolutions_go_through_python(traced, monkeypatch):
    def passes():
        """Whether each convolution of a pass and of its backward pass may use TF32."""
        convolve.reset_mock()
        assert gap(gradient(model, x, 0), wanted) < 1e-6
        return [call.kwargs["tf32"] for call in convolve.mock_calls]

    model, x = cnn().requires_grad_(False), image()[None]
    model, wanted = torch.jit.trace(model, x) if traced else model, gradient(model, x, 0)
    monkeypatch.setattr(float32, "_is_cuda", lambda _: True)
    monkeypatch.setattr(float32, "convolve", convolve := Mock(wraps=float32.convolve))
    with exact_autograd(x.device), ThreadPoolExecutor(1) as another_thread:
        assert passes() == [False] * 4
        assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0
        assert another_thread.submit(passes).result() == []
        with float32.allowing_tf32():
            assert passes() == [True] * 4
        with exact_autograd(x.device), Watch(lambda *_: None):
            assert passes() == [False] * 4
    assert passes() == []


def test_cudnns_recurrent_layer_is_saved_for_a_backward_pass_that_it_allows(monkeypatch):
    monkeypatch.setattr(float32, "_is_cuda", lambda _: True)
    x, state = torch.empty(5, 2, 4, device="meta", requires_grad=True), torch.empty(1, 2, 3, device="meta")
    weights = [torch.empty(shape, device="meta") for shape in ((9, 4), (9, 3))]
    with exact_autograd(x.device):
        y = torch._cudnn_rnn(x, weights, 2, None, state, None, 3, 3, 0, 1, False, 0.5, False, False, [], None)[0]
    node = y.grad_fn.next_functions[0][0]
    assert (node._saved_train, node._saved_dropout, node._saved_input.dtype) == (True, 0, torch.float64)
    assert y.dtype == torch.float32


@given(
    size=st.tuples(st.integers(7, 12), st.integers(7, 12)),
    kernel=st.integers(1, 3),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
)
def test_the_transposed_convolution_is_the_backward_pass(size, kernel, stride, padding, dilation, groups):
    x, weight = image(1, (2, 4, *size)).requires_grad_(), image(2, (8, 4 // groups, kernel, kernel))
    y = F.conv2d(x, weight, None, stride, padding, dilation, groups)
    upstream = image(3, y.shape)
    got = input_gradient(upstream, x, weight, [stride], [padding], [dilation], False, [0], groups, tf32=False)
    torch.testing.assert_close(got, torch.autograd.grad(y, x, upstream)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_product_in_parts_is_the_product(batch):
    a, b, c = image(1, (*batch, 5, 7)), image(2, (*batch, 6, 7)).mT, image(3, (6,))
    plain, adding = (torch.bmm, torch.baddbmm) if batch else (torch.mm, torch.addmm)
    assert gap(product_in_parts(plain, a, b), a @ b) < 1e-6
    assert gap(product_in_parts(adding, c, a, b, alpha=2, beta=3), 3 * c + 2 * a @ b) < 1e-6


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_the_flags_read_the_same_during_a_run_as_before_and_after(precision):
    def read():
        legacy = backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()
        return *flags(), *legacy

    def forward(net, x):
        seen.add(read())
        return net(x)

    torch.set_float32_matmul_precision(precision)
    before, seen = read(), set()
    run(Wired(forward))
    assert seen | {read()} == {before}


def test_a_flag_that_is_set_during_a_run_stands():
    def forward(net, x):
        torch.set_float32_matmul_precision("highest")
        return net(x)

    torch.set_float32_matmul_precision("medium")
    run(Wired(forward))
    assert (torch.get_float32_matmul_precision(), backends.mkldnn.matmul.fp32_precision) == ("highest", "ieee")


def test_an_inherited_flag_goes_on_following():
    backends.fp32_precision = "tf32"
    run()
    backends.fp32_precision = "ieee"
    assert backends.mkldnn.matmul.fp32_precision == backends.cuda.matmul.fp32_precision == "ieee"


def test_a_model_may_use_cudnns_flags():
    def forward(net, x):
        with backends.cudnn.flags(enabled=True):
            return net(x)

    assert_same(run(Wired(forward)), run())


def test_the_callers_autocast_does_not_matter(device):
    with torch.autocast(torch.device(device).type):
        result = run()
    assert_same(result, run(), tolerance=1e-5)


@pytest.mark.parametrize("ig_steps", [6, 40], ids=["plain", "rewritten"])
def test_the_models_own_autocast_does_not_matter(ig_steps):
    def forward(net, x):
        with torch.autocast(x.device.type):
            return net(x).float()

    settings = {"ig_steps": ig_steps, "methods": ["integrated_gradients", "grad_cam", Method(own_gradient, name="own")]}
    result = run(Wired(forward), **settings)
    assert_same(result, run(**settings))
    assert has_note(result, "turns autocast on itself")


@pytest.mark.parametrize("autocast", [False, True])
def test_a_models_own_cast_to_half_precision_gets_a_caution(autocast):
    def forward(net, x):
        with torch.autocast(x.device.type, torch.float16, enabled=autocast):
            return net(x.half() if autocast else x.half().float()).float()

    assert any("computes in half precision" in note for note in run(Wired(forward)).record.cautions)


def test_a_checkpoint_beside_the_models_own_autocast_keeps_its_gradients(device):
    cast = torch.autocast(torch.device(device).type)

    def recomputed(block, x):
        return checkpoint(block, x, use_reentrant=False).float()

    wanted = run().attributions["integrated_gradients"]
    assert gap(run(Wired(cast(recomputed))).attributions["integrated_gradients"], wanted) < 1e-4
    inside = run(Wired(lambda net, x: recomputed(cast(net), x)))
    assert gap(inside.attributions["integrated_gradients"], wanted) < 0.2
    assert has_note(inside, "computes in half precision")


class RowReader(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rows, self.head = kind(48, 32, 2, batch_first=True, dropout=0.5), nn.Linear(32, 3)

    def forward(self, x):
        return self.head(self.rows(x.transpose(1, 2).flatten(2))[0].mean(1))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda model: model, torch.jit.script], ids=["eager", "scripted"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_model_gets_its_maps(kind, wrap):
    model = seeded(functools.partial(RowReader, kind))
    result = run(wrap(model), methods=["gradient", "ig"])
    assert gap(result.attributions["gradient"], gradient(model, image()[None], result.target)[0]) < 1e-5
    assert result.scores["integrated_gradients"].sensitivity > 0
