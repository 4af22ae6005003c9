"""The recorded pass tells jumps and detaches from the continuous forms that use the same operators."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.support import Wired, cnn, has_note, image, run, seeded, spied
from xai_widgets.models.graph.continuity import DETACH, JUMP, Continuity, continuity_of

ALONE = {"metrics": "infidelity", "methods": "gradient"}


def zeroed_below(h, edge):
    h = h.clone()
    h[h < edge] = 0
    return h


def rounded_through_data(h):
    h = h.clone()
    h.data[:, :2].round_()
    return h


def softmax_by_hand(h):
    weights = (h - h.amax(1, keepdim=True).detach()).exp()
    return weights / weights.sum(1, keepdim=True)


def log_sum_exp_by_hand(h):
    with torch.no_grad():
        top = h.amax(1, keepdim=True)
    return h + top + (h - top).exp().sum(1, keepdim=True).log()


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.save_for_backward(h)
        return h * h.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        (h,) = ctx.saved_tensors
        return gradient * h.sigmoid() * (1 + h * (1 - h.sigmoid()))


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, h: h.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


BROKEN = {
    "round": (lambda h: h + (4 * h).round(), JUMP),
    "cast": (lambda h: h + (4 * h).long(), JUMP),
    "floor division": (lambda h: h + h // 0.5, JUMP),
    "remainder": (lambda h: h % 0.5, JUMP),
    "sign": (lambda h: h + h.sign(), JUMP),
    "gate": (lambda h: h * (h > 0.1), JUMP),
    "small gate": (lambda h: h + 0.001 * (h > 0), JUMP),
    "far gate": (lambda h: h + (h > 20), JUMP),
    "gate by another value": (lambda h: h * (h.mean(1, keepdim=True) > 0), JUMP),
    "gate through a view": (lambda h: h * (h[:, 0] > 0)[:, None], JUMP),
    "pieces that do not meet": (lambda h: torch.where(h > 0.1, h, 0.2 * h), JUMP),
    "threshold": (lambda h: F.threshold(h, 0.1, 0), JUMP),
    "hard shrink": (lambda h: F.hardshrink(h, 0.1), JUMP),
    "assignment": (lambda h: zeroed_below(h, 0.1), JUMP),
    "count": (lambda h: h * (h > 0).sum(), JUMP),
    "choice": (lambda h: h + h.flip(1).gather(1, h.argmax(1, keepdim=True)), JUMP),
    "unpooling": (lambda h: F.max_unpool2d(*F.max_pool2d(h, 2, return_indices=True), 2), JUMP),
    "fake quantisation": (lambda h: torch.fake_quantize_per_tensor_affine(h, 0.1, 0, -99, 99), JUMP),
    "straight through": (lambda h: h + (h.round() - h).detach(), JUMP),
    "own function": (StraightThrough.apply, JUMP),
    "in place": (rounded_through_data, JUMP),
    "detach": (lambda h: h + h.detach(), DETACH),
    "data": (lambda h: h / h.data.std(), DETACH),
    "no_grad": (lambda h: h + torch.no_grad()(torch.sin)(h), DETACH),
}
CONTINUOUS = {
    "leaky": lambda h: torch.where(h > 0, h, 0.1 * h),
    "elu": lambda h: torch.where(h > 0, h, h.exp() - 1),
    "huber": lambda h: torch.where(h.abs() < 0.3, h * h / 0.6, h.abs() - 0.15),
    "softplus": lambda h: torch.where(h > 20, h, h.exp().log1p()),
    "maximum": lambda h: torch.where(h > (other := h.flip(1)), h, other),
    "mask": lambda h: h * (h > 0).float(),
    "masked fill": lambda h: h.masked_fill(h < 0, 0),
    "assignment": lambda h: zeroed_below(h, 0),
    "threshold": lambda h: F.threshold(h, 0, 0),
    "signed root": lambda h: h.sign() * h.abs().sqrt(),
    "guard against NaN": lambda h: torch.where(h.isnan(), 0, h),
    "softmax": softmax_by_hand,
    "log-sum-exp": log_sum_exp_by_hand,
    "rounding that goes nowhere": lambda h: (h.round(), h.detach().sum(), h)[2],
    "rounded constant": lambda h: h + (torch.ones_like(h) / 3).round(),
    "largest values": lambda h: h + h.topk(2, 1).values.mean(1, keepdim=True),
    "own function": Swish.apply,
    "checkpoint": lambda h: checkpoint(torch.sin, h, use_reentrant=False),
}


def reading(step):
    net = cnn().requires_grad_(False)
    return continuity_of(lambda x: net[1:](net.features[2:](step(net.features[:2](x)))), image()[None])


@pytest.mark.parametrize("case", BROKEN)
def test_a_jump_or_a_detach_on_the_way_is_found(case):
    step, cause = BROKEN[case]
    assert reading(step) == Continuity(cause, is_certain=True)


@pytest.mark.parametrize("case", CONTINUOUS)
def test_a_continuous_form_is_not_taken_for_one(case):
    assert reading(CONTINUOUS[case]).broken_by == ""


@pytest.mark.parametrize(
    "step",
    [
        lambda h: h + torch.from_numpy(h.detach().numpy().round()),
        lambda h: h if h.mean() > 0 else 2 * h,
        lambda h: torch.sigmoid(1e5 * h),
        lambda h: h / (h.abs() + 1e-9),
        Swish.apply,
    ],
    ids=["numpy", "branch", "steep gate", "quotient", "own backward"],
)
def test_what_the_pass_cannot_see_is_left_to_the_check(step):
    assert reading(step) == Continuity(is_certain=False)


def test_a_jump_in_torchscript_is_found():
    traced = torch.jit.trace(Wired(lambda net, x: net(x * (x > 1))), image()[None])
    assert has_note(run(traced, **ALONE), JUMP)


def test_a_settled_model_runs_no_pass_for_the_check():
    def passes(forward, **settings):
        model, sizes = spied(Wired(forward))
        return run(model, noise_std=3, **ALONE, **settings).estimator, sum(sizes)

    for forward, estimator in [(lambda net, x: net(x), "stein"), (lambda net, x: net(x + x.round()), "sampling")]:
        assert passes(forward) == (estimator, passes(forward, estimator="sampling")[1] + 1)


def of_timm(name, **sizes):
    return pytest.importorskip("timm").create_model(name, num_classes=4, **sizes)


def of_torchvision():
    return pytest.importorskip("torchvision.models")


def of_hugging_face(family, **sizes):
    library = pytest.importorskip("transformers")
    return getattr(library, f"{family}ForImageClassification")(getattr(library, f"{family}Config")(**sizes))


VIT = {"image_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
LIBRARIES = {
    "timm's ResNet": lambda: of_timm("resnet10t"),
    "timm's ViT": lambda: of_timm("vit_tiny_patch16_224", img_size=32, depth=2),
    "torchvision's ResNet": lambda: of_torchvision().ResNet(of_torchvision().resnet.BasicBlock, [1, 1, 1, 1]),
    "torchvision's ViT": lambda: of_torchvision().VisionTransformer(32, 8, 2, 2, 16, 16),
    "Hugging Face's ResNet": lambda: of_hugging_face("ResNet", hidden_sizes=[8, 16], depths=[1, 1]),
    "Hugging Face's ViT": lambda: of_hugging_face("ViT", **VIT),
}


@pytest.mark.parametrize("case", LIBRARIES)
def test_resnets_and_vits_keep_the_identity_without_a_check(case):
    model = seeded(LIBRARIES[case]).requires_grad_(False)
    found = continuity_of(lambda x: getattr(output := model(x), "logits", output), image(shape=(1, 3, 32, 32)))
    assert found == Continuity(is_certain=True)
