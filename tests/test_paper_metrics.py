"""The metrics that papers report, against pytorch-grad-cam and closed forms. test_every_metric.py has the rest."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.slow_formulas import filled_from_neighbours
from tests.support import Wired, cnn, has_note, image, linear, run
from xai_widgets import Method
from xai_widgets.metrics import road
from xai_widgets.metrics.road import imputed

pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__")  # pytorch-grad-cam's
METRICS = ["deletion", "insertion", "road", "average_drop"]
# 400 distinct values, so that a percentile and a count choose the same pixels.
MAP = (np.random.default_rng(0).permutation(400).reshape(20, 20) / 399).astype(np.float32)
X, MODEL = image(shape=(3, 20, 20)), linear((3, 20, 20))
MODEL[1].weight.data[0] += X.flatten() / 600  # so that taking pixels away lowers the top class


def scored(metrics, model=MODEL, values=MAP, **settings):
    return run(model, X, methods=[Method.from_maps(values)], metrics=metrics, curve_steps=8, **settings)


def test_road_equals_pytorch_grad_cams_but_for_the_noise(monkeypatch):
    peer = pytest.importorskip("pytorch_grad_cam.metrics.road")
    monkeypatch.setattr(road, "_NOISE_STD", 0)
    monkeypatch.setattr(peer.NoisyLinearImputer.__init__, "__defaults__", (0, None))
    result = scored("road")
    (wanted,) = peer.ROADCombined()(X[None], MAP[None], [lambda logits: logits.softmax(0)[result.target]], MODEL)
    assert result.scores["saved"].road == pytest.approx(wanted, rel=1e-3)


def test_average_drop_is_pytorch_grad_cams_drop_as_a_share():
    peer = pytest.importorskip("pytorch_grad_cam.metrics.cam_mult_image")
    result = scored("average_drop")
    (drop,) = peer.DropInConfidence()(X[None], MAP[None], [lambda logits: logits.softmax(0)[result.target]], MODEL)
    assert drop > 0
    assert result.scores["saved"].average_drop == pytest.approx(drop / result.predictions[0].probability, rel=1e-4)


def test_deletion_is_the_area_under_pytorch_grad_cams_removal_curve():
    peer = pytest.importorskip("pytorch_grad_cam.metrics.perturbation_confidence")
    result = scored("deletion")

    def probability(logits):
        return logits.softmax(0)[result.target]

    def with_kept(percent):
        metric = peer.PerturbationConfidenceMetric(peer.RemoveMostRelevantFirst(percent, torch.mul))
        return metric(X[None], MAP[None], [probability], MODEL, return_diff=False)[0]

    whole = float(probability(MODEL(X[None])[0]).detach())  # its 100th percentile still removes one pixel
    curve = np.array([*map(with_kept, np.arange(8) * 12.5), whole])
    assert result.scores["saved"].deletion == pytest.approx((curve[1:] + curve[:-1]).mean() / 2, rel=1e-4)


@given(st.integers(1, 21), st.integers(2, 21), st.floats(0, 1), st.sampled_from([1e-4, 1, 255]), st.integers(0, 99))
def test_the_filler_solves_its_equations_at_any_size_and_scale(height, width, share, scale, seed):
    x, order = scale * (image(seed, (2, height, width)) + 3), np.random.default_rng(seed).permutation(height * width)
    order = np.sort(order) if seed % 2 else order  # one large hole, or speckle
    removed = torch.from_numpy(order < min(share * order.size, order.size - 1)).view(height, width)
    wanted = filled_from_neighbours(x, [tuple(pixel) for pixel in removed.nonzero().tolist()])
    assert (imputed(x, removed[None, None])[0] - wanted).abs().max() < 1e-3 * scale


def test_the_true_map_beats_chance_and_its_negation_loses():
    patch = torch.zeros(20, 20)
    patch[2:8, 11:17] = 1
    model = Wired(
        lambda _, x: torch.stack([((x * X.to(x) * patch.to(x)).sum((1, 2, 3)) - 50) / 10, 0 * x[:, 0, 0, 0]], 1)
    )
    right, wrong = (scored(METRICS, model, sign * patch).scores["saved"] for sign in (1, -1))
    for name, sign in zip(METRICS, (-1, 1, 1, -1), strict=True):
        values = getattr(right, name), getattr(right, f"{name}_chance"), getattr(wrong, name)
        assert sign * values[0] > sign * values[1] > sign * values[2], name


def test_a_blank_map_gets_the_reason_and_no_number():
    result = scored(METRICS, values=np.zeros((4, 4)))
    assert [getattr(result.scores["saved"], name) for name in METRICS] == [None] * 4
    assert has_note(result, "the same everywhere")


def test_a_multi_label_head_is_read_through_its_sigmoid():
    result = scored("average_drop", nn.Sequential(MODEL, nn.Sigmoid()))
    clean, masked = MODEL(torch.stack([X, X * torch.from_numpy(MAP)])).sigmoid()[:, result.target].tolist()
    assert result.scores["saved"].average_drop == pytest.approx(1 - masked / clean, rel=1e-4)


def test_what_the_altered_image_breaks_spares_the_other_metrics():
    model = Wired(lambda net, x: net(x / x.abs().amax((1, 2, 3), keepdim=True)), cnn())
    score = scored(METRICS, model).scores["saved"]
    assert "NaN" in score.cells["deletion"].failure
    assert None not in (score.insertion, score.road, score.average_drop)
