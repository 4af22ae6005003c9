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
from xai_widgets.metrics.removal.cells import RemovalDraw
from xai_widgets.metrics.removal.verdict import chance_draws, decide, mean_interval
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image


def test_a_linear_model_gives_the_closed_form():
    model, x = linear((3, 14, 14)), image(shape=(3, 14, 14))
    result = run(model, x, methods="ig", metrics="removal", target=1, seed=3, fill="zero")
    best_first = (model[1].weight[1].detach().view_as(x) * x).sum(0).flatten().sort(descending=True).values.double()
    gains = [
        np.mean(
            [float(best_first[: round(196 * p)].sum() - best_first[round(196 * (1 - p)) :].sum()) for p in draw.shares]
        )
        for draw in (RemovalDraw(3, index, 14, 14) for index in range(10))
    ]
    score = result.scores["integrated_gradients"]
    assert score.removal_gain == pytest.approx(np.mean(gains), rel=1e-4)
    assert result.verdict.best == "integrated_gradients"
    assert "The fill is also the baseline of Integrated Gradients" in result.verdict.text
    assert "though the fill favours it" in result.advice
    assert "baseline" not in run(model, x + 1, methods="ig", metrics="removal", target=1).verdict.text


def test_the_interval_is_students_unless_the_draws_are_too_alike():
    varied = np.random.default_rng(0).normal(3, 1, 10)
    assert mean_interval(varied) == pytest.approx(stats.ttest_1samp(varied, 0).confidence_interval())
    assert mean_interval(np.full(10, 4.0)) == pytest.approx(stats.t.interval(0.95, 9, 4, 0.2 / 10**0.5))


def test_the_fill_is_each_channels_median_whatever_the_baseline():
    x = image(shape=(3, 15, 15)) + torch.tensor([0.0, 2, -3])[:, None, None]
    median = torch.tensor(np.median(x.numpy(), (1, 2)))[:, None, None]
    gains = [
        run(img=x, methods="gradient", metrics="removal", **settings).scores["gradient"].removal_gain
        for settings in ({}, {"baseline": "blur"}, {"fill": median}, {"fill": "zero"})
    ]
    assert gains[0] == gains[1] == gains[2] != gains[3]


def test_the_controls_equal_their_plain_formulas():
    x = image(shape=(3, 30, 44)).sigmoid()
    result = run(cnn(), x, metrics="removal", removal_samples=2)
    grey = F.pad(
        (result.record.picture.double() @ torch.tensor([0.299, 0.587, 0.114]).double())[None], [1] * 4, "replicate"
    )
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
    assert max(np.bincount(axis).max() for axis in draw.cell_of) == side
    assert np.diff(draw.shares) == pytest.approx(0.25)
    kept = draw.to_pixels(draw.kept_cells(draw.chance))
    assert kept.double().mean((1, 2)).numpy() == pytest.approx(
        np.tile(1 - draw.shares, 2), abs=side**2 / (2 * height * width) + 1e-9
    )
    plane = np.random.default_rng(seed).random((height, width))
    np.testing.assert_array_equal(draw.kept_cells(-plane), np.roll(draw.kept_cells(plane), 4, 0))  # the opposite gain
    np.testing.assert_array_equal(
        draw.middles(np.full((height, width), level)), draw.middles(np.zeros((height, width)))
    )


def test_a_blind_map_expects_nothing():
    result = run(methods=fixed("blank", torch.zeros(1, 16, 16)), metrics="removal", removal_samples=300)
    for low, high in (
        score.removal_gain_interval
        for score in (result.scores["blank"], result.record.control_scores["removal"]["chance"])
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
    fresh = run(metrics="removal", ig_steps=4, removal_samples=2, fill="blur")
    for name, score in passes_and_result(fill="blur")[1].scores.items():
        assert score.removal_gain == pytest.approx(fresh.scores[name].removal_gain, rel=1e-3)


def refuses_zeros(net, x):
    if len(x) > 2 and x.any() and not x.all():
        raise ValueError("no dead pixels")
    return net(x)


@pytest.mark.parametrize(
    ("forward", "words"), [(lambda net, x: net(x.abs().log()), "NaN or infinite"), (refuses_zeros, "no dead pixels")]
)
def test_a_model_that_cannot_take_the_fill_loses_only_removal(forward, words):
    result = run(Wired(forward), image().abs() + 1, methods="gradient", fill="zero", noise_std=0.03, radius=0.02)
    score = result.scores["gradient"]
    assert (score.removal_gain, score.unavailable, result.finished) == (None, None, True)
    assert score.explained > 0.5
    assert words in result.verdicts["removal"].text
    assert has_note(result, "Try another fill")


WOBBLE = np.array([1, -1] * 5) / 100


@pytest.mark.parametrize(
    ("changes", "best", "leader", "words"),
    [
        ({}, "a", "a", "A best finds the regions that the model needs, ahead of an edge detector and of chance."),
        ({"b": 3.7}, "a", "a", "near tie with B (4 against 3.7)"),
        ({"b": 3.9}, None, "a", "A and B are in a near tie (4 against 3.9)"),
        ({"b": 3.99 + 20 * WOBBLE}, None, "a", "A and B are in a near tie (4 against 3.99)"),
        ({"b": 3 + 300 * WOBBLE}, None, "a", "cannot tell A from B"),
        (
            {"b": 3.99 + 20 * WOBBLE, "c": 3 + 300 * WOBBLE},
            None,
            "a",
            "cannot tell A from B or C (4 against 3.99)",
        ),
        ({"b": 3 + 300 * WOBBLE, "c": 2.9 + 300 * WOBBLE}, None, "a", "from B or C (4 against 3)."),
        ({"edges": 3.8}, "a", "a", "an edge detector does about as well (4 against 3.8)"),
        ({"edges": 4.5}, None, None, "none is better than an edge detector (at best 4 against 4.5)"),
        ({"centre": 4.5}, None, None, "none is better than a blob in the centre"),
        ({"edges": 1.5 + 600 * WOBBLE}, "a", "a", "cannot tell A from an edge detector (4 against 1.5)"),
        ({"chance": np.array([3.9] + [0] * 9)}, "a", "a", "ahead of"),
        ({"chance": np.array([-5.0] + [0] * 9)}, None, None, "cannot tell A from a lucky random map (4 against 5)"),
        ({"chance": 500 * WOBBLE}, None, None, "none is better than a random map"),
    ],
)
def test_the_sentence_says_which_case_holds(changes, best, leader, words):
    gains = {"a": 4 + WOBBLE, "b": 1, "c": 0.9, "edges": 1, "centre": 0.5, "chance": 0} | changes
    gains = {name: np.broadcast_to(gain, 10).astype(float) for name, gain in gains.items()}
    verdict = decide({name: gains.pop(name) for name in "bac"}, gains, {"a": "A", "b": "B", "c": "C"})
    assert (verdict.best, verdict.leader, verdict.near_tie) == (best, leader, bool(np.mean(changes.get("b", 0)) > 3.4))
    assert words in verdict.text
    assert "leads" not in verdict.text
    assert ("about as well" in verdict.text) == ("about as well" in words)


def test_a_close_case_meets_more_random_maps():
    chance = np.array([1.0, -1] * 5)
    assert [chance_draws(np.full(10, gain), chance) for gain in (2, 5)] == [30, 10]


def spot(level):
    """A model that counts pixels near `level`, a grey picture with a 4×4 spot of it, and a map of that spot."""

    def forward(net, x):
        found = (1 - 4 * (x - level).abs()).relu().sum((1, 2, 3)) - 8
        return torch.stack([-found, found], 1)

    x, truth = 0.5 + 0.02 * image(shape=(1, 28, 28)), torch.zeros(1, 28, 28)
    truth[:, 3:7, 18:22] = 1
    return Wired(forward), x.where(truth == 0, level + (0.5 - level) / 20), truth


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_dark_or_a_bright_spot_is_found(level):
    model, x, truth = spot(level)
    methods = [fixed("spot", truth, "relevance"), fixed("brightness", x.sqrt() * (1 - truth), "relevance")]
    result = run(model, x, methods=methods, metrics="removal")
    assert (result.target, result.verdict.best) == (1, "spot")


def test_blind_maps_seldom_win_by_hitting_a_small_spot():
    model, x, _ = spot(0.0)
    x = x + 0.05 * (torch.arange(28) % 4 < 2)  # stripes, so that an edge detector does not stand in their way

    def winner(seed):
        fields = [F.interpolate(image(100 * seed + k, (1, 1, 7, 7)), 28, mode="bilinear")[0] for k in range(3)]
        methods = [fixed(f"blind {k}", field, "relevance") for k, field in enumerate(fields)]
        return run(model, x, methods=methods, metrics="removal", seed=seed).verdict.best

    assert sum(winner(seed) is not None for seed in range(20)) <= 2


def test_evidence_in_the_overall_colour_names_nobody_until_the_fill_is_another():
    def forward(net, x):
        redness = (x[:, 0] - x[:, 1]).mean((1, 2))
        return torch.stack([redness, -redness], 1)

    x = 0.3 * image() + torch.tensor([2.0, 0, 0])[:, None, None]
    result = run(Wired(forward), x, methods=["ig", "gradient"], metrics="removal")
    assert (result.verdict.best, result.verdict.leader) == (None, None)
    assert "the fill alone scores about as high as the picture" in result.verdict.text
    assert result.advice.startswith("No map can be recommended")
    assert "try pictures whose evidence lies in one part" in result.advice
    assert run(Wired(forward), x, **result.settings.changed(fill="zero")).verdict.best == "integrated_gradients"


@pytest.mark.parametrize(
    ("output", "bias"), [("value", [0, 500.0]), ("multi_label", [0, 500.0]), ("logits", [0, 500.0])]
)
def test_a_bias_does_not_blind_the_test(output, bias):
    model, x, truth = spot(1.0)
    biased = Wired(lambda net, x: net(x) + torch.tensor(bias).to(x), model)
    result = run(
        biased, x, methods=fixed("spot", truth, "relevance"), metrics="removal", output=output, target=1, seed=5
    )
    assert result.verdict.best == "spot"


def test_a_winner_that_ignores_the_class_is_told_from_one_that_does_not():
    model, x, truth = spot(1.0)
    same = fixed("same", truth, "relevance")
    own = Method(lambda _, x, targets: truth.to(x) * (2 * targets - 1).view(-1, 1, 1, 1), name="own", kind="relevance")
    alone, other, both = (run(model, x, methods=one, metrics="removal") for one in ([same], [own], [same, own]))
    assert (alone.scores["same"].class_similarity, other.scores["own"].class_similarity) == pytest.approx((1, -1))
    assert "nearly the same for another class" in alone.verdict.text
    assert "though its map hardly depends on the class" in alone.advice
    assert "class" not in other.verdict.text + other.advice
    assert both.verdict.best is None
    assert both.advice.startswith("Use own to see which regions the model needs, as same hardly depends on the class")


def test_four_draws_or_an_image_equal_to_its_fill_name_no_winner():
    assert "too few" in run(*spot(1.0)[:2], removal_samples=4).verdict.text
    assert "cannot see the evidence" in run(fill=image()).verdict.text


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
    assert result.verdict is result.verdicts["removal"]
    assert "favours gradient maps" in result.verdicts["infidelity"].text
    assert result.disagreement == result.advice
    assert result.advice == (
        "Use Integrated Gradients to see which regions the model needs; use Gradient to predict the model's response "
        "to noise. Next, check that on more images with recommend()."
    )
    assert run(Wired(forward), x, methods="gradient", target=0).disagreement is None
