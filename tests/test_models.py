"""Awkward models must give what their plain twins give."""

import copy
import functools
import threading
import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, assert_same, cnn, gap, gradient, has_note, image, run, seeded
from xai_widgets import InputError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")


def with_relu(relu):
    def forward(net, x):
        for layer in net.features:
            x = relu(x) if isinstance(layer, nn.ReLU) else layer(x)
        return net.head(x.mean((2, 3)))

    return Wired(forward)


def hand_softmax(z):
    e = (z - z.max(1, keepdim=True).values).exp()
    return e / e.sum(1, keepdim=True)


def shared_relu():
    model = cnn()
    model.features[4] = model.features[2]
    return model


def with_lock():
    model = cnn()
    model.lock, model.stream = threading.Lock(), (n for n in range(3))
    return model


def with_weight_norm():
    model = cnn()
    nn.utils.weight_norm(model.features[0])
    nn.utils.parametrizations.weight_norm(model.head)
    return model


def with_backward_hook():
    model = cnn()
    model.features[2].register_full_backward_hook(lambda _, inputs, __: (inputs[0].abs(),))
    return model


def made_in_inference_mode():
    with torch.inference_mode():
        return cnn()


def closure():
    net = cnn().train()
    return lambda x: net(x)


def batch_mixing(net, x):
    return net(x + (x - x.mean(0)))


TWINS = {
    "train mode": lambda: cnn().train(),
    "frozen": lambda: cnn().requires_grad_(False),
    "double": lambda: cnn().double(),
    "DataParallel": lambda: nn.DataParallel(cnn()),
    "nested DataParallel": lambda: nn.Sequential(nn.DataParallel(cnn())),
    "compiled": lambda: torch.compile(cnn(), backend="eager"),
    "scripted": lambda: torch.jit.script(cnn().train()),
    "traced": lambda: torch.jit.trace(cnn(), image()[None]),
    "scripted with softmax": lambda: torch.jit.script(nn.Sequential(cnn(), nn.Softmax(1))),
    "exported": lambda: torch.export.export(cnn(), (image()[None],)),
    "fx": lambda: torch.fx.symbolic_trace(cnn()),
    "lock": with_lock,
    "weight norm": with_weight_norm,
    "backward hook": with_backward_hook,
    "made in inference mode": made_in_inference_mode,
    "closure": closure,
    "partial": lambda: functools.partial(lambda net, x: net(x), cnn().train()),
    "shared ReLU": shared_relu,
    "in-place module": lambda: cnn(activation=lambda: nn.ReLU(inplace=True)),
    "ReLU6": lambda: cnn(activation=nn.ReLU6),
    "F.relu": lambda: with_relu(F.relu),
    "relu_": lambda: with_relu(lambda x: x.relu_()),
    "clamp": lambda: with_relu(lambda x: x.clamp(min=0)),
    "maximum": lambda: with_relu(lambda x: torch.maximum(x, torch.zeros_like(x))),
    "tuple": lambda: Wired(lambda net, x: (net(x), x)),
    "features first": lambda: Wired(lambda net, x: (net[:3](x), net(x))),
    "dict": lambda: Wired(lambda net, x: {"other": x.mean((2, 3)), "logits": net(x)}),
    "attribute": lambda: Wired(lambda net, x: types.SimpleNamespace(logits=net(x))),
    "squeezed": lambda: Wired(lambda net, x: net(x).squeeze()),
    "1×1 map": lambda: Wired(lambda net, x: net(x)[..., None, None]),
    "softmax": lambda: Wired(lambda net, x: net(x).softmax(1)),
    "log-softmax": lambda: nn.Sequential(cnn(), nn.LogSoftmax(1)),
    "log of softmax": lambda: Wired(lambda net, x: net(x).softmax(1).log()),
    "exp of log-softmax": lambda: Wired(lambda net, x: net(x).log_softmax(1).exp()),
    "hand-written softmax": lambda: Wired(lambda net, x: hand_softmax(net(x))),
    "sigmoid": lambda: Wired(lambda net, x: net(x).sigmoid()),
    "sigmoid in place": lambda: Wired(lambda net, x: net(x).sigmoid_()),
    "batch of one": lambda: Wired(lambda net, x: net.head(net[:2](x).view(1, -1))),
    "first image only": lambda: Wired(lambda net, x: net(x[:1])),
    "mixes its batch": lambda: Wired(batch_mixing),
    "view of features": lambda: Wired(
        lambda net, x: net.head(net.features(x).view(len(x), -1).view(len(x), 8, -1).mean(2))
    ),
    "changes its input": lambda: Wired(lambda net, x: net(x.mul_(2) / 2)),
}


@pytest.mark.parametrize("case", TWINS)
def test_an_awkward_model_gives_its_plain_twins_result(case):
    plain = run()
    assert plain.attributions["grad_cam"].any()
    assert_same(run(TWINS[case]()), plain)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_is_computed_in_float32(dtype):
    result = run(cnn().to(dtype), image().to(dtype))
    assert_same(result, run(cnn().to(dtype).float(), image().to(dtype).float()))
    assert has_note(result, "copied to float32")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    with mode():
        result = run(baseline=image(2), methods=["ig", "smoothgrad", "gradcam"], ig_steps=7)
    assert_same(result, run(baseline=image(2), methods=["ig", "smoothgrad", "gradcam"], ig_steps=7))


def test_a_module_reached_through_a_closure_keeps_its_statistics():
    net = cnn().train()
    before = copy.deepcopy(net.state_dict())
    run(Wired(lambda _, x: net(x)))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrap", [lambda z: z, lambda z: z[:, 0], torch.sigmoid, lambda z: torch.cat([1 - z.sigmoid(), z.sigmoid()], 1)]
)
def test_one_logit_is_two_classes(wrap):
    net = cnn(classes=1)
    positive, negative = (run(Wired(lambda net, x: wrap(net(x)), net), methods="gradient", target=t) for t in (1, 0))
    assert gap(positive.attributions["gradient"], gradient(net, image()[None], 0)[0]) < 1e-5
    torch.testing.assert_close(negative.attributions["gradient"], -positive.attributions["gradient"])
    shares = {prediction.index: prediction.probability for prediction in positive.predictions}
    assert shares[1] == pytest.approx(net(image()[None]).sigmoid().item()) == 1 - shares[0]


def test_multi_label_probabilities_stand_alone():
    top = run(nn.Sequential(cnn(), nn.Sigmoid())).predictions[0]
    assert top.probability == pytest.approx(cnn()(image()[None]).sigmoid().max().item())


def test_probabilities_with_no_logits_behind_them_get_a_note():
    result = run(Wired(lambda net, x: (net(x).softmax(1) + net(2 * x).softmax(1)) / 2))
    assert has_note(result, "could not be reached")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Wired(lambda net, x: net.features(x)), "map of features"),
        (Wired(lambda net, x: {"out": net.features(x)}), "map of features"),
        (Wired(lambda net, x: [{"boxes": net(x), "scores": net(x)[0]}]), "boxes, scores and labels by those names"),
        (Wired(lambda net, x: net(x).argmax(1)), "argmax"),
        (Wired(lambda net, x: net(x) * float("nan")), "NaN or infinite"),
        (Wired(lambda net, x: net(x) / 0), "NaN or infinite"),
        (Wired(lambda net, x: net(F.dropout(x))), "training=self.training"),
        (cnn(channels=1), "has 3 channels, but the model takes 1"),
        (cnn().state_dict(), "load_state_dict"),
        (nn.Linear, "instance"),
        (image(), "the image second"),
    ],
)
def test_what_cannot_be_explained_is_refused_with_the_fix(model, words):
    with pytest.raises(InputError, match=words):
        run(model)


def test_without_input_gradients_grad_cam_still_runs():
    def forward(net, x):
        with torch.no_grad():
            features = net.features(x)
        return net[1:](features)

    result = run(Wired(forward))
    assert "cannot be differentiated" in result.scores["integrated_gradients"].unavailable
    assert gap(result.attributions["grad_cam"], run().attributions["grad_cam"]) < 1e-5
    assert result.estimator == "sampling"


def guided(activation):
    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return activation(x)

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                (slope,) = torch.autograd.grad(activation(x).sum(), x)
            return grad.clamp_min(0) * slope.clamp_min(0)

    return Rule.apply


class Residual(nn.Module):
    def __init__(self, width, depth, activation, norm):
        super().__init__()
        self.stem, self.head, self.activation = nn.Conv2d(3, width, 3, padding=1), nn.Linear(width, 3), activation
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth))
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) if norm else nn.Identity() for _ in range(depth))

    def features(self, x):
        x = self.stem(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(self.activation(x)))  # the skip runs beside the activation, and must not be clamped
        return self.activation(x)

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))


@given(
    width=st.sampled_from([3, 4, 8]),
    depth=st.integers(1, 3),
    activation=st.sampled_from([F.relu, F.relu6, F.gelu, F.silu, F.hardswish, F.leaky_relu, F.elu, F.mish]),
    norm=st.booleans(),
    size=st.sampled_from([(8, 8), (7, 12), (4, 4)]),
    seed=st.integers(0, 99),
)
def test_random_architectures_follow_the_plain_formulas(width, depth, activation, norm, size, seed):
    from captum.attr import IntegratedGradients

    model, x = seeded(lambda: Residual(width, depth, activation, norm), seed), image(seed, (1, 3, *size))
    result = run(model, x, n_samples=1)
    maps, target = result.attributions, result.target
    assert (
        gap(maps["integrated_gradients"], IntegratedGradients(model).attribute(x, target=target, n_steps=6)[0].detach())
        < 1e-3
    )
    cam = (model.features(x)[0] * model.head.weight[target, :, None, None]).sum(0, keepdim=True).relu() / (
        size[0] * size[1]
    )
    torch.testing.assert_close(maps["grad_cam"], cam.detach(), rtol=1e-3, atol=1e-7)
    assert has_note(result, "generalised") == (activation not in (F.relu, F.relu6))
    model.activation = guided(activation)
    assert gap(maps["guided_backprop"], gradient(model, x, target)[0]) < 1e-4


def test_guided_backprop_reaches_a_relu_that_is_in_place_on_a_view():
    model = with_relu(lambda x: F.relu(x.flatten(2), inplace=True).view_as(x))
    assert_same(run(model, methods="gbp"), run(methods="gbp"))


def test_guided_backprop_is_never_the_plain_gradient():
    assert "no ReLU" in run(cnn(activation=nn.Tanh)).scores["guided_backprop"].unavailable


def test_a_named_layer_is_read_before_a_later_in_place_step():
    in_place = cnn(activation=lambda: nn.ReLU(inplace=True))
    assert_same(run(in_place, layer=in_place.features[3]), run(layer="features.3"))


def test_a_branch_that_does_not_reach_the_output_is_not_the_layer():
    def forward(net, x):
        logits = net[0](x)
        net[1](x)
        return logits

    assert run(Wired(forward, nn.ModuleList([cnn(), cnn(1)]))).settings.layer == "net.0.features"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes."),
        RuntimeError("Invalid buffer size: 18.00 GB"),
    ],
    ids=str,
)
def test_running_out_of_memory_halves_the_batch(error):
    def forward(net, x):
        if len(x) > 3:
            raise error
        return net(x)

    result = run(Wired(forward), n_samples=9)
    assert_same(result, run(n_samples=9))
    assert has_note(result, "Memory ran out")
