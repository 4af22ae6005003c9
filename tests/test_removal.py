import numpy as np
import pytest
import torch
from captum import attr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional as F

from benchmarks.closed_form import fixed
from tests import slow_formulas
from tests.support import Wired, cnn, has_note, image, linear, run, spied
from xai_widgets import Method
from xai_widgets.engine.job import Job
from xai_widgets.engine.run import advance, drain, prepare_image
from xai_widgets.metrics.removal import RemovalDraw
from xai_widgets.metrics.removal_verdict import decide
from xai_widgets.result import result_of


def test_a_linear_model_gives_the_closed_form():
    model, x = linear((3, 14, 14)), image(shape=(3, 14, 14))
    result = run(model, x, methods="ig", metrics="removal", target=1, seed=3)
    best_first = (model[1].weight[1].detach().view_as(x) * x).sum(0).flatten().sort(descending=True).values.double()
    gains = [
        np.mean([float(2 * best_first[: round(196 * p)].sum() - best_first.sum()) for p in draw.shares])
        for draw in (RemovalDraw(3, index, 14, 14) for index in range(10))
    ]
    score = result.scores["integrated_gradients"]
    assert score.removal_gain == pytest.approx(np.mean(gains), rel=1e-4)
    assert score.removal_gain_interval == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval(), rel=1e-4)
    assert result.verdicts["removal"].best == "integrated_gradients"


def test_the_controls_equal_their_plain_formulas():
    x = image(shape=(3, 30, 44)).sigmoid()
    result = run(cnn(), x, metrics="removal", removal_samples=2)
    grey = F.pad((result._picture.double() @ torch.tensor([0.299, 0.587, 0.114]).double())[None], [1] * 4, "replicate")
    sobel = torch.tensor([[1.0, 2, 1], [0, 0, 0], [-1, -2, -1]]).double()
    down, across = torch.meshgrid(*((torch.arange(n).double() + 0.5) / n - 0.5 for n in (30, 44)), indexing="ij")
    planes = {
        "edges": lambda _: F.conv2d(grey, torch.stack([sobel, sobel.T])[:, None]).norm(dim=0),
        "centre": lambda _: torch.exp(-8 * (down**2 + across**2)),
        "chance": lambda draw: F.interpolate(torch.tensor(draw._knots)[None, None], (30, 44), mode="bilinear")[0, 0],
    }
    wanted = {name: slow_formulas.removal_gains(cnn(), result, plane).mean() for name, plane in planes.items()}
    assert result.verdicts["removal"].controls == pytest.approx(wanted, rel=2e-3, abs=1e-6)


@given(seed=st.integers(0, 2**53), height=st.integers(1, 90), width=st.integers(1, 90), level=st.floats(-5, 5))
def test_a_draw_removes_its_share_and_breaks_ties_alike(seed, height, width, level):
    draw = RemovalDraw(seed, 0, height, width)
    side = max(1, round(min(height, width) / 14))
    assert max(np.bincount(draw.rows).max(), np.bincount(draw.columns).max()) == side
    assert np.diff(draw.shares) == pytest.approx(0.25)
    kept = draw.to_pixels(draw.kept_cells(draw.chance))
    assert kept[:4].double().mean((1, 2)).numpy() == pytest.approx(
        draw.shares, abs=side**2 / (2 * height * width) + 1e-9
    )
    assert torch.equal(kept[4:], ~kept[:4])
    np.testing.assert_array_equal(
        draw.middles(np.full((height, width), level)), draw.middles(np.zeros((height, width)))
    )


def test_a_blind_map_expects_nothing():
    result = run(methods=fixed("blank", torch.zeros(1, 16, 16)), metrics="removal", removal_samples=300)
    for low, high in (
        score.removal_gain_interval for score in (result.scores["blank"], result._controls["removal"]["chance"])
    ):
        assert low < 0 < high


def test_only_a_map_that_includes_the_input_keeps_its_sign():
    phi = image(5)
    methods = [fixed("up", phi), fixed("down", -phi), fixed("abs", phi.abs().sum(0, keepdim=True), "relevance")]
    methods += [Method.from_captum(attr.IntegratedGradients), "ig", "smooth_ig"]
    result = run(methods=methods, metrics="removal", removal_samples=2)
    gain = {name: score.removal_gain for name, score in result.scores.items()}
    assert gain["up"] == pytest.approx(gain["down"]) == pytest.approx(gain["abs"])
    assert gain["captum_integrated_gradients"] == pytest.approx(gain["integrated_gradients"], rel=1e-2)
    signed = slow_formulas.removal_gains(
        cnn(), result, lambda _: result.attributions["smooth_integrated_gradients"].sum(0)
    )
    assert gain["smooth_integrated_gradients"] == pytest.approx(signed.mean(), rel=2e-3)


def test_only_its_own_settings_recompute_it():
    model, sizes = spied()
    prepared = prepare_image(model, image(), {"metrics": "removal", "ig_steps": 4, "removal_samples": 2})

    def passes_and_result(**changes):
        job, before = Job(prepared, prepared.bench.settings.changed(**changes)), sum(sizes)
        drain(advance([job]))
        return sum(sizes) - before, result_of(job)

    passes_and_result()
    assert passes_and_result(noise_std=0.5, radius=0.5, n_samples=99)[0] == 0
    assert passes_and_result(removal_samples=3)[0] == 8 * (3 + 3)
    fresh = run(metrics="removal", ig_steps=4, removal_samples=2, baseline="blur")
    for name, score in passes_and_result(baseline="blur")[1].scores.items():
        assert score.removal_gain == pytest.approx(fresh.scores[name].removal_gain, rel=1e-3)


def refuses_zeros(net, x):
    if len(x) > 2 and x.any() and not x.all():
        raise ValueError("no dead pixels")
    return net(x)


@pytest.mark.parametrize(
    ("forward", "words"), [(lambda net, x: net(x.abs().log()), "NaN or infinite"), (refuses_zeros, "no dead pixels")]
)
def test_a_model_that_cannot_take_the_baseline_loses_only_removal(forward, words):
    result = run(Wired(forward), image().abs() + 1, methods="gradient")
    score = result.scores["gradient"]
    assert (score.removal_gain, score.unavailable, result.finished) == (None, None, True)
    assert score.explained > 0.5
    assert words in result.verdicts["removal"].text
    assert has_note(result, "Try another baseline")


WOBBLE = np.array([1, -1] * 5) / 100


@pytest.mark.parametrize(
    ("changes", "best", "leader", "words"),
    [
        ({}, "a", "a", "A best finds the regions that the model needs, ahead of an edge detector and of chance."),
        ({"b": 3.7}, "a", "a", "near tie with B (4 against 3.7)"),
        ({"b": 3.99 + 20 * WOBBLE}, None, "a", "A and B are in a near tie (4 against 3.99)"),
        ({"b": 3 + 300 * WOBBLE}, None, "a", "cannot tell it from B"),
        (
            {"b": 3.99 + 20 * WOBBLE, "c": 3 + 300 * WOBBLE},
            None,
            "a",
            "near tie (4 against 3.99), and C may be as good.",
        ),
        ({"b": 3 + 300 * WOBBLE, "c": 2.9 + 300 * WOBBLE}, None, "a", "from B (4 against 3) or C; try more."),
        ({"edges": 3.8}, "a", "a", "an edge detector does about as well (4 against 3.8)"),
        ({"edges": 4.5}, None, None, "an edge detector does as well"),
        ({"centre": 4.5}, None, None, "a blob in the centre does as well"),
        ({"chance": np.array([5.0] + [0] * 9)}, "a", "a", "ahead of"),
        ({"chance": np.array([5.0] * 2 + [0] * 8)}, None, None, "only 8 of 10 draws"),
    ],
)
def test_the_sentence_says_which_case_holds(changes, best, leader, words):
    gains = {"a": 4 + WOBBLE, "b": 1, "c": 0.9, "edges": 1, "centre": 0.5, "chance": 0} | changes
    gains = {name: np.broadcast_to(gain, 10).astype(float) for name, gain in gains.items()}
    verdict = decide({name: gains.pop(name) for name in "bac"}, gains, {"a": "A", "b": "B", "c": "C"})
    assert (verdict.best, verdict.leader, verdict.near_tie) == (best, leader, "near tie" in words)
    assert words in verdict.text


def test_four_draws_or_an_image_equal_to_its_baseline_name_no_winner():
    assert "too few" in run(removal_samples=4).verdicts["removal"].text
    assert "did not change" in run(baseline=image()).verdicts["removal"].text


def test_the_two_verdicts_part_on_a_saturated_mark():
    def forward(net, x):
        mark, rest = x[:, :, 2:6, 2:6].mean((1, 2, 3)), (x * image(8).to(x)).sum((1, 2, 3))
        return torch.stack([5 * mark.clamp(0, 1) + 0.01 * rest, 0 * rest], 1)

    x = image()
    x[:, 2:6, 2:6] = 2
    result = run(Wired(forward), x, methods=["gradient", "ig"], target=0, n_samples=10, ig_steps=20)
    assert [(name, verdict.best) for name, verdict in result.verdicts.items()] == [
        ("removal", "integrated_gradients"),
        ("infidelity", "gradient"),
    ]
    assert result.verdict.best == "gradient"
    assert "favours gradient maps" in result.verdict.text
    assert "Integrated Gradients leads on which regions the model needs, and Gradient" in result.disagreement
    assert run(Wired(forward), x, methods="gradient", target=0).disagreement is None
