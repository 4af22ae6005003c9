import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Wired, cnn, has_note, image, run, spied
from xai_widgets import evaluate, examples
from xai_widgets.metrics.path_gaps import SampledPath

X = (image() * 15).round() / 15  # in the middle of a level, where a check at a small σ would see no jump
ALONE = {"metrics": "infidelity", "methods": "gradient", "n_samples": 10}


def rounds_a_branch(net, x):
    return net(x) + 2 * net((x * 15).round() / 15)


def gated(net, x):
    return net(x) + 0.01 * (x[:, :1, 3, 3] > X[0, 3, 3] + 0.015)


def steeply_gated(net, x):
    return net(x) + 0.01 * torch.sigmoid(1e5 * (x[:, :1, 3, 3] - X[0, 3, 3] - 0.015))


@pytest.mark.parametrize(("forward", "sigma"), [(rounds_a_branch, 0.1), (gated, 0.03), (steeply_gated, 0.03)])
def test_a_jump_counts_at_the_noise_that_reaches_it(forward, sigma):
    assert run(Wired(forward), X, noise_std=0.003, **ALONE).estimator == "stein"
    for seed in range(5):
        result = run(Wired(forward), X, noise_std=sigma, seed=seed, **ALONE)
        assert result.estimator == "sampling"
        assert has_note(result, "plain sampling")


@pytest.mark.parametrize("sigma", [0.003, 0.03, 0.1])
def test_rounding_with_a_straight_through_gradient_is_sampled(sigma):
    model = Wired(lambda net, x: net(x + ((x * 15).round() / 15 - x).detach()))
    assert run(model, X, noise_std=sigma, **ALONE).estimator == "sampling"


@pytest.mark.parametrize("n_samples", [1, 3, 40])
@pytest.mark.parametrize("sigma", [0.003, 0.3, 3])
def test_a_continuous_model_keeps_stein(sigma, n_samples):
    for seed in range(3):
        assert run(cnn(seed), **ALONE | {"noise_std": sigma, "n_samples": n_samples, "seed": seed}).estimator == "stein"


@pytest.mark.parametrize(("n_samples", "estimator"), [(10, "stein"), (100, "sampling")])
def test_a_small_gap_counts_once_sampling_would_do_better(n_samples, estimator):
    """Autograd misses 7% of every drop, and so about 14% of the RMS drop on the two largest."""
    model = Wired(lambda net, x: 0.93 * x[:, :2, 3, 3] + 0.07 * x[:, :2, 3, 3].detach() + 0 * net(x)[:, :2])
    assert run(model, X, **ALONE | {"n_samples": n_samples}).estimator == estimator


def test_narrow_spikes_in_the_slope_keep_stein():
    """As a ViT has: f hardly moves, but a slope that is read on a spike is many times the usual one."""

    def spiky(net, x):
        return x[:, :2, 3, 3] + 1e-4 * torch.tanh(20 * torch.sin(500 * x[:, :2, 5, 5]))

    for seed in range(10):
        assert run(Wired(spiky), X, noise_std=0.03, seed=seed, **ALONE).estimator == "stein"


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_the_check_reads_the_same_points_at_any_batch_size(batch_size):
    def passes(sigma):
        model, sizes = spied(Wired(gated))
        run(model, X, noise_std=sigma, batch_size=batch_size, **ALONE)
        return sum(sizes)

    all_rounds, float64_drops, sampling = 64, 3, 10
    assert passes(0.03) - passes(1e-4) == all_rounds + float64_drops + sampling


@given(st.sets(st.integers(1, 15)), st.floats(-5, 5), st.floats(-5, 5), st.floats(0.01, 0.99))
def test_the_gaps_of_a_parabola_are_its_jump_and_lie_around_it(sixteenths, bend, jump, at):
    def drop(t):
        return bend * t**2 + jump * (t > at)

    path = SampledPath(drop(1), 0, 2 * bend, largest_spike=0.1)
    for place in sixteenths:
        path.add(place / 16, drop(place / 16), 2 * bend * place / 16)
    wanted = np.zeros(len(sixteenths) + 1)
    wanted[sum(place / 16 <= at for place in sixteenths)] = -jump
    assert path.gaps() == pytest.approx(wanted, abs=1e-12)


def test_rounding_in_float32_is_not_blamed_on_the_gradients():
    """As in the mean over a huge input, a logit near 0 is here the difference of large sums."""
    result = run(Wired(lambda net, x: (net(x) + 3000) - 3000), noise_std=0.03, **ALONE)
    assert result.estimator == "stein"
    assert has_note(result, "close to rounding error")


def test_a_model_that_fails_the_check_is_not_differentiated_at_every_draw():
    model, sizes = spied(Wired(rounds_a_branch))
    run(model, X, **ALONE | {"noise_std": 0.1, "n_samples": 1000})
    assert sum(sizes) < 1200


@pytest.mark.parametrize("sigma", [0.003, 0.03, 0.1])
def test_the_pretrained_resnet_keeps_stein(resnet18, sigma):
    with torch.no_grad():
        assert evaluate(resnet18, examples.photo("cat"), noise_std=sigma, progress=False, **ALONE).estimator == "stein"
