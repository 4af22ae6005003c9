import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from benchmarks.closed_form import fixed
from tests.support import Wired, assert_same, cnn, gap, gradient, has_note, image, linear, run, spied
from xai_widgets import InputError
from xai_widgets.metrics import controls

X = image(shape=(3, 8, 8))


@pytest.mark.parametrize("settings", [{}, {"estimator": "sampling"}, {"perturbation": "square"}])
def test_a_linear_model_gives_the_closed_forms(settings):
    model = linear()
    result = run(model, X, methods=["ig", "gradient", "gbp", "gradcam"], target=1, n_samples=6, **settings)
    w = model[1].weight[1].detach().view_as(X)
    assert gap(result.attributions["integrated_gradients"], w * X) < 1e-6
    for name in ("integrated_gradients", "gradient"):
        assert result.scores[name].infidelity < 1e-8
        assert result.scores[name].explained == pytest.approx(1, abs=1e-4)
    moved = (result.draws("sensitivity") * w).flatten(1).norm(dim=1).max()
    assert result.scores["integrated_gradients"].sensitivity_abs == pytest.approx(float(moved), rel=1e-3)
    assert result.scores["integrated_gradients"].sensitivity == pytest.approx(float(moved / (w * X).norm()), rel=1e-3)
    assert result.scores["gradient"].sensitivity == pytest.approx(0, abs=1e-6)
    assert "no ReLU" in result.scores["guided_backprop"].unavailable
    assert "no spatial feature map" in result.scores["grad_cam"].unavailable
    assert result.verdicts["infidelity"].best is None


@pytest.mark.parametrize("perturbation", ["gaussian", "square"])
@pytest.mark.parametrize("kind", ["gradient", "relevance"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sampled_infidelity_equals_the_plain_formula(perturbation, kind, channels):
    model, x, baseline = cnn(), image(shape=(3, 10, 14)), image(7, (3, 10, 14))
    for sign in (1, -1):
        phi = sign * image(5, (channels, 10, 14))
        settings = {"perturbation": perturbation, "baseline": baseline, "estimator": "sampling", "noise_std": 0.3}
        result = run(model, x, methods=fixed("m", phi, kind), n_samples=7, **settings)
        noise = result.draws("infidelity")
        with torch.no_grad():
            actual = (model(x[None]) - model(x - noise))[:, result.target].double()
        weights = (noise != 0) if (perturbation, kind) == ("square", "relevance") else noise
        predicted = (weights * phi).sum((1, 2, 3)).double()
        beta = max(0, float(predicted @ actual / (predicted @ predicted)))
        scaled = float((beta * predicted - actual).square().mean())
        score = result.scores["m"]
        assert score.infidelity == pytest.approx(float((predicted - actual).square().mean()), rel=1e-3)
        assert score.scaled_infidelity == pytest.approx(scaled, rel=1e-3)
        assert score.explained == pytest.approx(1 - scaled / float(actual.square().mean()), abs=1e-3)


@pytest.mark.parametrize("batch_size", [1, 2, None])
def test_steins_estimate_equals_the_plain_formula(batch_size):
    model, x, sigma, n = cnn(), image(), 0.2, 5
    result = run(model, x, methods=["gradient", "gradcam"], noise_std=sigma, n_samples=n, batch_size=batch_size)
    noise = result.draws("infidelity")
    g, g0 = (gradient(model, inputs, result.target).flatten(1).double() for inputs in (x - noise, x[None]))
    with torch.no_grad():
        actual = (model(x[None]) - model(x - noise))[:, result.target].double()
    h = ((g @ g0[0]).mean() / g0.square().sum()).clamp(0, 1) * g0[0]
    dd = ((actual - noise.flatten(1).double() @ h) ** 2 + 2 * sigma**2 * g @ h - sigma**2 * h @ h).mean()
    for name, attribution in result.attributions.items():
        phi = attribution.expand_as(x).flatten().double()
        aa, ad = sigma**2 * phi @ phi, sigma**2 * (g @ phi).mean()
        assert result.scores[name].infidelity == pytest.approx(float(aa - 2 * ad + dd), rel=2e-3)
        assert result.scores[name].explained == pytest.approx(float(ad.clamp_min(0) ** 2 / aa / dd), abs=1e-3)
    pairs = ((g @ g.T).sum() - g.square().sum()) / (n * (n - 1))
    assert result.ceiling == pytest.approx(float(sigma**2 * pairs / dd), rel=1e-3)


def test_controls_equal_their_full_size_maps():
    blind, batch = controls.Controls(torch.Size((3, 20, 30)), torch.device("cpu")), image(shape=(4, 3, 20, 30)).double()
    blocks = controls._coefficients(2)
    coarse = {2: blocks[2, 2:9, 2:9], 101: blocks[101, 9:, 9:], 0: torch.ones(1, 1).double()}
    for column, grid in coarse.items():
        full = F.interpolate(grid[None, None], (20, 30), mode="bilinear")[0].expand(3, -1, -1)
        torch.testing.assert_close(blind.dots(batch)[:, column], (batch * full).sum((1, 2, 3)))
        assert blind.squared_norms[column] == pytest.approx(float(full.square().sum()))


@pytest.mark.parametrize("perturbation", ["gaussian", "square"])
def test_the_uniform_control_scores_as_a_uniform_method(perturbation):
    result = run(methods=fixed("flat", torch.ones(1, 16, 16), "relevance"), perturbation=perturbation)
    assert result.controls["uniform"].infidelity == pytest.approx(result.scores["flat"].infidelity)
    assert result.controls["uniform"].explained == pytest.approx(result.scores["flat"].explained)


@given(
    batch_size=st.integers(1, 40), perturbation=st.sampled_from(["gaussian", "square"]), seed=st.integers(0, 2**53 - 1)
)
def test_batch_size_changes_nothing_and_is_obeyed(batch_size, perturbation, seed):
    model, sizes = spied()
    settings = {
        "methods": ["gbp", "ig", "gradcam", "smoothgrad"],
        "perturbation": perturbation,
        "seed": seed,
        "n_samples": 3,
    }
    assert_same(run(model, batch_size=batch_size, **settings), run(**settings))
    assert max(sizes) <= batch_size


def test_draws_append_scale_and_have_the_stated_distributions():
    few, many = run(n_samples=3, methods="gradient"), run(n_samples=40, noise_std=0.06, radius=0.04, methods="gradient")
    for metric in ("infidelity", "sensitivity"):
        torch.testing.assert_close(many.draws(metric)[:3], 2 * few.draws(metric))
    noise, moves = many.draws("infidelity"), many.draws("sensitivity")
    assert float(noise.std()) == pytest.approx(0.06, rel=0.02)
    assert float(moves.std()) == pytest.approx(0.04 / 3**0.5, rel=0.02)
    assert float(moves.abs().max()) <= 0.04
    assert abs(np.corrcoef(noise.flatten(), moves.flatten())[0, 1]) < 0.02
    assert not torch.equal(run(n_samples=3, seed=1).draws("infidelity"), few.draws("infidelity"))


def test_draws_are_those_of_earlier_releases():
    result = run(n_samples=1, noise_std=1, radius=1)
    assert result.draws("infidelity").flatten()[:2].tolist() == pytest.approx([0.025980, -1.080060], abs=1e-5)
    assert result.draws("sensitivity").flatten()[:2].tolist() == pytest.approx([-0.780122, -0.469395], abs=1e-5)


def test_squares_have_the_stated_side_and_reach_every_place():
    x = image(shape=(3, 8, 12))
    noise = run(img=x, methods="gradient", perturbation="square", square_size=0.5, n_samples=400).draws("infidelity")
    inside = noise[:, 0] != 0
    assert (inside.sum((1, 2)) == 16).all()
    assert len({tuple(mask.nonzero()[0].tolist()) for mask in inside}) == 5 * 9
    torch.testing.assert_close(noise, inside[:, None] * x)


def test_undefined_metrics_are_none_with_a_note():
    still = run(radius=0, noise_std=0)
    assert [(s.sensitivity_abs, s.infidelity, s.explained) for s in still.scores.values()] == [(0, 0, None)] * 3
    assert has_note(still, "did not change")
    blank = run(methods=fixed("blank", torch.zeros(3, 16, 16)))
    assert (blank.scores["blank"].sensitivity, blank.scores["blank"].explained) == (None, 0)
    assert has_note(blank, "all zero")
    assert run(sensitivity_samples=0).scores["grad_cam"].sensitivity_abs is None
    once = run(n_samples=1, estimator="sampling")
    assert once.scores["grad_cam"].infidelity_interval is None
    assert once.scores["grad_cam"].explained_interval is None
    assert has_note(once, "reads high")


@pytest.mark.parametrize("n_samples", [4, 20])
@pytest.mark.parametrize(
    "forward",
    [
        lambda net, x: net((x * 255).round() / 255),
        lambda net, x: net(x + ((x * 16).round() / 16 - x).detach()),
        lambda net, x: net(x) + net(x.flip(3)).detach(),
    ],
    ids=["rounds", "straight-through", "detaches"],
)
def test_stein_falls_back_when_gradients_mislead(forward, n_samples):
    result = run(Wired(forward), n_samples=n_samples)
    assert (result.estimator, result.ceiling) == ("sampling", None)
    assert has_note(result, "plain sampling")
    assert result.scores == run(Wired(forward), n_samples=n_samples, estimator="sampling").scores


def test_wide_inputs_keep_stein_and_get_a_note():
    result = run(Wired(lambda net, x: net(x / 500)), image() * 500)
    assert result.estimator == "stein"
    assert has_note(result, "noise_std (0.03) is tiny")
    assert has_note(result, "radius (0.02) is tiny")


def test_nan_on_a_perturbed_image_is_an_error():
    with pytest.raises(InputError, match="NaN or infinite on a perturbed image"):
        run(Wired(lambda net, x: net(x.sqrt())), image().abs() + 0.01, noise_std=1, methods="gradient")
