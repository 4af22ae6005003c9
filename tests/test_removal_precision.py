"""The removal test uses a faster arithmetic only where it is seen to agree. bfloat16 runs on any CPU, if slowly."""

import pytest
import torch
from torch import nn

from tests.support import Wired, cnn, image, run, seeded
from xai_widgets import evaluate
from xai_widgets.engine.job import Job
from xai_widgets.metrics.removal import precision
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.speedups.arithmetic import BFLOAT16_FORWARD
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image

SETTINGS = {"methods": ["gradient", "grad_cam"], "metrics": "removal", "removal_samples": 5, "device": "cpu"}
X = 30 * torch.linspace(0, 1, 16) ** 4 * image()  # its evidence lies on the right
pytestmark = pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bfloat16 here")


@pytest.fixture(autouse=True)
def _offer_bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(precision, "faster_logits", lambda _: (BFLOAT16_FORWARD,))


def gains(result):
    scores = {**result.scores, **result.record.control_scores["removal"]}
    return {name: score.removal_gain for name, score in scores.items()}


def used(result):
    return result.record.facts["removal_precision"]


def test_gains_stay_close_and_the_record_says_what_was_used():
    auto, full = (run(cnn(), X, **SETTINGS, precision=asked) for asked in ("auto", "full"))
    assert (used(auto), used(full)) == ("bfloat16", "float32")
    assert gains(auto) != gains(full)
    assert gains(auto) == pytest.approx(gains(full), abs=0.02 * max(map(abs, gains(full).values())))
    assert auto.verdict.best == full.verdict.best
    assert ["bfloat16" in one.record.metrics[0].description for one in (auto, full)] == [True, False]


def refuses(net, x):
    logits = net(x)
    assert logits.dtype == torch.float32
    return logits


@pytest.mark.parametrize("forward", [lambda net, x: net(x) + 1000, refuses], ids=["small gains", "fails"])
def test_float32_stays_where_rounding_would_show(forward):
    auto, full = (run(Wired(forward), X, **SETTINGS, precision=asked) for asked in ("auto", "full"))
    assert (used(auto), gains(auto)) == ("float32", gains(full))


def test_a_small_model_is_not_tried(monkeypatch):
    monkeypatch.undo()
    assert used(run(cnn(), X, **SETTINGS)) == "float32"


def test_other_methods_history_and_batch_size_change_nothing():
    prepared = prepare_image(cnn(), X, SETTINGS | {"batch_size": 3})
    job = Job(prepared, prepared.settings)
    for earlier in ({"precision": "full"}, {"methods": "grad_cam", "removal_samples": 2}, {"removal_samples": 7}, {}):
        drain(advance([job.varied(**earlier)]))
    assert used(result_of(job)) == "bfloat16"
    assert gains(result_of(job)) == pytest.approx(gains(run(cnn(), X, **SETTINGS)), abs=1e-4)


def test_a_models_own_autocast_does_not_reach_the_rewritten_layers():
    def forward(net, x):
        with torch.autocast("cpu", torch.bfloat16):
            return net(x)

    settings = SETTINGS | {"precision": "full", "progress": False}
    assert gains(evaluate(Wired(forward), X, **settings)) == pytest.approx(gains(evaluate(cnn(), X, **settings)), 1e-4)


@pytest.mark.parametrize("channels", [8, 64], ids=["plain", "packed"])
def test_a_convolutions_bias_is_not_rounded(channels):
    """The bias is 256.9, which would round to 256. The weights add exactly −256."""
    model = seeded(lambda: nn.Sequential(nn.Conv2d(channels, channels, 3), cnn(channels=channels)))
    with torch.no_grad():
        model[0].weight.zero_()[:, 0, 0, 0] = -256
        model[0].bias.fill_(256.9)
    prepared = prepare_image(model, torch.ones(channels, 8, 8), SETTINGS)
    with exact_autograd(prepared.x.device):
        rounded = prepared.classifier.logits(prepared.x[None], BFLOAT16_FORWARD)
    assert rounded.dtype == torch.bfloat16
    assert torch.allclose(rounded.float(), model(prepared.x[None]), atol=0.01)
