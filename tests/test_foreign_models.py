"""Models with habits of their own, and what other tools leave on them."""

import pytest
import torch
from captum import attr
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, assert_same, cnn, gap, has_note, image, own_gradient, run, seeded
from xai_widgets import InputError, Method

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self._dtype, self.device = cnn().train(), torch.float16, "cuda:7"

    def train(self, *_):
        raise AssertionError("a training job was started")

    def forward(self, x):
        return self.net(x.to(self.device, self._dtype))


def hooked(hook):
    model = cnn()
    model.features[3].register_forward_hook(lambda _, __, output: hook(output))
    return model


def captured():
    net, identity = cnn(), torch.eye(4, dtype=torch.float64)
    return lambda x: net(x) @ identity


@pytest.mark.parametrize(
    "build",
    [
        Trainer,
        captured,
        lambda: hooked(lambda output: output.retain_grad()),
        lambda: hooked(lambda output: output.register_hook(torch.abs) and None),
    ],
    ids=["own train, dtype and device", "captured tensor", "retain_grad", "tensor hook"],
)
def test_it_gives_the_plain_models_result(build):
    assert_same(run(build()), run())


def test_a_forward_hook_that_changes_only_gradients_is_refused():
    with pytest.raises(InputError, match="change its gradients"):
        run(hooked(lambda output: 2 * output - output.detach()))
    assert not has_note(run(hooked(lambda output: None)), "hook")


def rectify(_, __, output):
    output.register_hook(torch.relu)


def with_own_rule(model, inputs, targets):
    with model.features[3].register_forward_hook(rectify):
        return own_gradient(model, inputs, targets)


@pytest.mark.parametrize(
    "left",
    [
        lambda _, __, output: output.retain_grad(),
        lambda _, __, output: output.register_hook(torch.neg) and None,
        rectify,
    ],
    ids=["retain_grad", "another hook", "the same hook"],
)
def test_a_methods_own_hooks_act_beside_the_models(left):
    model = cnn()
    model.features[3].register_forward_hook(left)
    result = run(model, methods=[Method(with_own_rule), Method(own_gradient)], target=0)
    for method in (with_own_rule, own_gradient):
        assert gap(result.attributions[method.__name__], method(model, image()[None], torch.tensor([0]))[0]) < 1e-5


@pytest.mark.parametrize("kind", ["register_full_backward_hook", "register_full_backward_pre_hook"])
def test_a_modules_backward_hook_acts_in_the_users_method_alone(kind):
    model, target = cnn(), torch.tensor([0])
    getattr(model.features[2], kind)(lambda _, gradients, *__: (gradients[0].relu(),))
    own, ours = run(model, methods=[Method(own_gradient), "gradient"], target=0).attributions.values()
    assert gap(own, own_gradient(model, image()[None], target)[0]) < 1e-5
    assert gap(ours, own_gradient(cnn(), image()[None], target)[0]) < 1e-5
    assert gap(own, ours) > 0.1


def test_a_method_can_read_what_the_models_own_hook_keeps():
    def forward(net, x):
        net.features_seen = net.features(x)
        net.features_seen.register_hook(lambda gradient: setattr(net, "kept", gradient))
        return net[1:](net.features_seen)

    def tutorial(model, inputs, targets):
        own_gradient(model, inputs, targets)
        return (model.net.kept * model.net.features_seen).sum(1).relu()

    found = run(Wired(forward), methods=[Method(tutorial, kind="relevance"), "grad_cam"], target=1).attributions
    assert found["grad_cam"].any()
    assert gap(found["tutorial"], found["grad_cam"]) < 1e-5


def test_hand_written_activations_get_the_guided_rule():
    swish = cnn(activation=lambda: Wired(lambda _, x: x * x.sigmoid(), nn.Identity()))
    got, wanted = (run(model, methods="gbp") for model in (swish, cnn(activation=nn.SiLU)))
    assert gap(got.attributions["guided_backprop"], wanted.attributions["guided_backprop"]) < 1e-4


def test_probabilities_that_are_rescaled_piece_by_piece_get_no_softmax():
    def chosen(p):
        return torch.where(p < 0.2, 2.5 * p, 0.5 + (p - 0.2) / 1.6)

    def assigned(p):
        scaled, low = torch.zeros_like(p), p < 0.2
        scaled[low], scaled[~low] = 2.5 * p[low], 0.5 + (p[~low] - 0.2) / 1.6
        return scaled

    for rescaled in (chosen, assigned):
        model = Wired(lambda net, x, rescaled=rescaled: rescaled(net(x).sigmoid()))
        assert run(model).predictions[0].probability == pytest.approx(model(image()[None]).max().item())


def test_a_gru_takes_no_method_away():
    parts = nn.ModuleList([cnn(), seeded(lambda: nn.GRU(8, 8, batch_first=True))])
    result = run(Wired(lambda m, x: m[0].head(m[1](m[0].features(x).flatten(2).mT)[0].mean(1)), parts))
    assert [score.unavailable for score in result.scores.values()] == [None] * 3


def test_no_grad_is_the_reason_given():
    result = run(Wired(lambda net, x: torch.no_grad()(net)(x)))
    assert all("no_grad" in score.unavailable for score in result.scores.values())


def reads_a_convolution_twice(net, x):
    h = net.features[0](x)
    return net[1:](net.features[2:](net.features[1](h) * (h.abs() < 3)))


def pools_what_it_also_compares(net, x):
    h = net[1](net[0].features[:2](x))
    return net[0][1:](net[0].features[3:](net[2](h))) * (1 + (h < -4).float().mean((1, 2, 3))[:, None])


def skips_its_norm_when_dark(net, x):
    return net[1:](net.features[2:](net.features[0](x))) if x.min() < -1 else net(x)


@pytest.mark.parametrize(
    "model",
    [
        Wired(lambda net, x: net(x * (x > -1))),
        Wired(lambda net, x: net(x) * (1 + (x < -1).float().mean((1, 2, 3))[:, None])),
        Wired(reads_a_convolution_twice),
        Wired(pools_what_it_also_compares, nn.ModuleList([cnn(), nn.ReLU(), nn.MaxPool2d(2)])),
        Wired(skips_its_norm_when_dark),
    ],
    ids=["masked input", "input read late", "convolution read twice", "ReLU read twice", "branch on values"],
)
def test_a_rewrite_holds_on_a_path_that_leaves_the_images_range(model):
    x, baseline = image().abs() / 8, torch.full((3, 16, 16), -9.0)
    result = run(model, x, methods="ig", baseline=baseline, target=0, batch_size=1, ig_steps=8, n_samples=12)
    wanted = attr.IntegratedGradients(model).attribute(x[None], baseline[None], 0, n_steps=8, internal_batch_size=1)
    assert gap(result.attributions["integrated_gradients"], wanted[0].detach()) < 1e-3


@pytest.mark.parametrize(("method", "activation"), [(attr.DeepLift, nn.GELU), (attr.GuidedBackprop, nn.SiLU)])
def test_captum_says_which_activations_it_misses(method, activation):
    model = cnn()
    assert not has_note(run(model, methods=Method.from_captum(method)), "no rule")
    model.features[4] = activation()
    assert has_note(run(model, methods=Method.from_captum(method)), "no rule for 1 of the model's 2 activations")


def test_captum_says_that_it_cannot_read_channels_last():
    parts = nn.ModuleList([cnn(), nn.LayerNorm(8)])
    model = Wired(lambda m, x: m[0].head(m[1](m[0].features(x).permute(0, 2, 3, 1)).mean((1, 2))), parts)
    result = run(model, methods=Method.from_captum(attr.LayerGradCam, layer=parts[1]))
    assert "channels last" in result.scores["layer_grad_cam"].unavailable


def test_a_volume_is_refused_as_a_volume():
    volumes = Wired(lambda m, x: F.adaptive_avg_pool3d(m(x), 1).view(1, -1), nn.Conv3d(1, 4, 3))
    for model, x in [(volumes, image(shape=(1, 8, 8))), (cnn(channels=1), image(shape=(20, 16, 16)))]:
        with pytest.raises(InputError, match="volume"):
            run(model, x)
