import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Wired, assert_same, cnn, has_note, image, run, spied
from xai_widgets import evaluate, examples
from xai_widgets.metrics.draws import infidelity_draws
from xai_widgets.metrics.infidelity.stein_check import SampledPath

X = (image() * 15).round() / 15  # in the middle of a level, where a check at a small σ would see no jump
ALONE = {"metrics": "infidelity", "methods": "gradient", "n_samples": 10}


def hidden(tensor):
    """By way of numpy, where the recorded pass cannot follow, so that the check has to decide."""
    return torch.tensor(tensor.detach().cpu().numpy(), device=tensor.device)


def rounds_a_branch(net, x):
    return net(x) + 2 * net((hidden(x) * 15).round() / 15)


def gated(net, x):
    return net(x) + 0.01 * (hidden(x)[:, :1, 3, 3] > X[0, 3, 3] + 0.015)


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
        model = Wired(lambda net, x: net(x) + 0 * net(hidden(x)), cnn(seed))
        assert run(model, **ALONE | {"noise_std": sigma, "n_samples": n_samples, "seed": seed}).estimator == "stein"


def of_pixels(formula):
    """A model of the first row's pixels, each as its distance from X in units of the default σ."""
    return Wired(lambda net, x: formula(((x - X) / 0.03)[:, 0, 0].T)[:, None] + 0 * net(x))


def times_kept(model, **settings):
    return sum(run(model, X, seed=seed, **ALONE | settings).estimator == "stein" for seed in range(20))


def test_a_small_jump_counts_once_sampling_would_do_better():
    model = of_pixels(lambda z: z[0] + 0.19 * (hidden(z[1]) > 0.1))
    assert times_kept(model) >= 16
    assert times_kept(model, n_samples=100) <= 4


def test_a_small_detached_branch_counts_on_few_draws_too():
    assert times_kept(of_pixels(lambda z: z[0] + 0.12 * hidden(z[0]))) == 0


@pytest.mark.parametrize(("steepness", "fewest", "most"), [(3, 20, 20), (60, 0, 3)])
def test_a_gate_that_no_draw_lands_on_counts_as_a_jump(steepness, fewest, most):
    assert fewest <= times_kept(of_pixels(lambda z: z[0] / 2 + 2 * torch.sigmoid(steepness * (z[1] - 0.3)))) <= most


def test_rough_gradients_do_not_hide_a_large_jump():
    model = of_pixels(lambda z: 0.3 * z[0] + 0.3 * (8 * z[2:6]).cos().sum(0) + 2 * (hidden(z[1]) > 1))
    results = [run(model, X, seed=seed, **ALONE) for seed in range(20)]
    noise = [infidelity_draws(result.settings, range(10), X, 0 * X)[0][:, 0, 0, 1] for result in results]
    crossed = [result for result, own in zip(results, noise, strict=True) if (own < -0.03).any()]
    assert len(crossed) >= 12  # in one run of six, no draw crosses it
    assert {result.estimator for result in crossed} == {"sampling"}
    assert times_kept(model, n_samples=200) == 0


@pytest.mark.parametrize("jump", [-4, 4])
def test_a_jump_that_half_of_the_draws_cross_shows_although_none_stands_out(jump):
    def rough(z):
        return 0.3 * z[0] + 0.5 * (4 * z[2:10]).cos().sum(0)

    assert times_kept(of_pixels(rough)) == 20
    assert times_kept(of_pixels(lambda z: rough(z) + jump * (hidden(z[1]) > 0.1))) <= 1


def test_a_huge_slope_at_the_image_alone_excuses_no_gap():
    """As a norm layer has on a black bar."""
    assert times_kept(of_pixels(lambda z: z[0] + hidden(z[1]) + 1e-3 * torch.tanh(1e5 * z[2]))) == 0


def test_a_draw_without_a_gradient_is_sampled_and_fewer_draws_are_not(make):
    model = of_pixels(lambda z: z[0] + torch.where(z[1] > -2, (z[1] + 2).sqrt() ** 4, 0) / 10)
    explorer = make(model, X, **ALONE | {"n_samples": 200})
    assert has_note(explorer.wait(), "plain sampling")
    assert_same(explorer.result, run(model, X, **ALONE | {"n_samples": 200, "estimator": "sampling"}))
    explorer.n_samples = 3
    assert explorer.wait().estimator == "stein"
    assert_same(explorer.result, run(model, X, **ALONE | {"n_samples": 3}))


def test_an_infinite_logit_between_the_draws_is_sampled_without_a_warning(recwarn):
    def formula(z):
        distance = hidden(z).square().mean(0)  # near 1 at a draw, and 1/4 half way there
        return torch.where((distance > 0.01) & (distance < 0.3), torch.inf, z[0] + hidden(z[0]))

    assert run(of_pixels(formula), X, **ALONE | {"n_samples": 2}).estimator == "sampling"
    assert not recwarn.list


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

    suspects = 3  # with this seed, one draw is picked twice
    all_rounds, sampling = 32 * suspects, 10
    assert passes(0.03) - passes(1e-4) == all_rounds + sampling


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


@pytest.mark.parametrize("seed", range(8))
def test_rounding_in_float32_is_not_blamed_on_the_gradients(seed):
    """As in the mean over a huge input, a logit near 0 is here the difference of large sums."""
    result = run(Wired(lambda net, x: (net(x) + 3000) - 3000), noise_std=0.03, seed=seed, **ALONE)
    assert result.estimator == "stein"
    assert has_note(result, "close to rounding error")
    assert not has_note(run(noise_std=0.03, seed=seed, **ALONE), "close to rounding error")


def test_a_model_that_fails_the_check_is_not_differentiated_at_every_draw():
    model, sizes = spied(Wired(rounds_a_branch))
    run(model, X, **ALONE | {"noise_std": 0.1, "n_samples": 1000})
    assert sum(sizes) < 1200


@pytest.mark.parametrize("sigma", [0.003, 0.03, 0.1])
def test_the_pretrained_resnet_keeps_stein(resnet18, sigma):
    with torch.no_grad():
        assert evaluate(resnet18, examples.photo("cat"), noise_std=sigma, progress=False, **ALONE).estimator == "stein"
