"""Max-sensitivity finishes only the draws that may be the worst."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import Wired, cnn, gap, image, run, spied
from xai_widgets import Result, compare, inspect_draws, sweep
from xai_widgets.engine import maps
from xai_widgets.engine.job import Job
from xai_widgets.metrics.sensitivity import paths, precision
from xai_widgets.metrics.sensitivity.screen import contenders
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image, progress_of

IG = "integrated_gradients"
SETTINGS = {"methods": IG, "metrics": "sensitivity", "n_samples": 10, "ig_steps": 30, "radius": 0.3, "device": "cpu"}
X = image()


@pytest.fixture(autouse=True)
def _every_path_is_large(monkeypatch):
    monkeypatch.setattr(maps, "_FEWEST_PATH_BYTES", 0)
    monkeypatch.setattr(precision, "faster_arithmetics", lambda _: ())


def model():
    return cnn(activation=nn.GELU)


def plain_map(x, target, steps=30):
    points, weights = (torch.tensor(part, dtype=torch.float32) for part in np.polynomial.legendre.leggauss(steps))
    path = ((points + 1).view(-1, 1, 1, 1) / 2 * x).requires_grad_()
    return x * torch.autograd.grad(model()(path)[:, target] @ weights / 2, path)[0].sum(0)


def numbers(result):
    score = result.scores[IG]
    return pytest.approx(score.sensitivity_abs, rel=1e-4), score.sensitivity_draws, score.sensitivity_finished


@pytest.mark.parametrize("steps", [23, 30])
def test_the_number_is_the_worst_draws_full_distance(steps):
    result = run(model(), X, **SETTINGS | {"ig_steps": steps})
    clean = plain_map(X, result.target, steps)
    worst = max(float((plain_map(X + y, result.target, steps) - clean).norm()) for y in result.draws("sensitivity"))
    assert gap(result.attributions[IG], clean) < 1e-5
    score = result.scores[IG]
    assert (score.sensitivity_abs, score.sensitivity_draws) == (pytest.approx(worst, rel=1e-4), 10)
    assert 1 <= score.sensitivity_finished < 5


@pytest.mark.parametrize("step", [14, 15])  # of the third part, and of the last
def test_a_gate_of_relus_between_the_screens_steps_brings_all_draws_back(step):
    opens_at = (np.polynomial.legendre.leggauss(30)[0][step] + 1) / 2

    def forward(net, x):
        along_the_path = (x * X).sum((1, 2, 3)) / X.square().sum()
        opening = 300 * (along_the_path - opens_at)[:, None]
        return net(x) + (opening + 0.5).relu() - (opening - 0.5).relu()

    gated, settings = Wired(forward, model()), SETTINGS | {"radius": 0.1}
    auto, full = (run(gated, X, **settings, precision=asked) for asked in ("auto", "full"))
    assert numbers(auto) == (full.scores[IG].sensitivity_abs, 10, 10)
    prepared = prepare_image(gated, X, settings)
    for count in (20, 5, 10):
        job = Job(prepared, prepared.settings.changed(n_samples=count))
        drain(advance([job]))
    assert numbers(result_of(job)) == (full.scores[IG].sensitivity_abs, 10, 10)


def test_a_gate_that_only_a_harmless_looking_draw_lands_on_is_not_missed():
    screened = run(model(), X, **SETTINGS)
    moved, clean = X + screened.draws("sensitivity"), plain_map(X, screened.target)
    mildest = min(moved, key=lambda y: float((plain_map(y, screened.target) - clean).norm()))
    direction, point = mildest - X, (np.polynomial.legendre.leggauss(30)[0][15] + 1) / 2

    def forward(net, x):
        return net(x) + torch.sigmoid(100 * ((x - point * mildest) * direction).sum((1, 2, 3)))[:, None]

    gated = Wired(forward, model())
    auto, full = (run(gated, X, **SETTINGS, precision=asked) for asked in ("auto", "full"))
    assert full.scores[IG].sensitivity_abs > 10 * screened.scores[IG].sensitivity_abs
    assert numbers(auto) == (full.scores[IG].sensitivity_abs, 10, 10)


def test_it_halves_the_passes_and_full_precision_finishes_all():
    found = {}
    for asked in ("auto", "full"):
        spy, sizes = spied(model())
        found[asked] = run(spy, X, **SETTINGS, precision=asked), sum(sizes)
    (auto, fewer), (full, passes) = found.values()
    assert fewer < 0.55 * passes
    assert (full.scores[IG].sensitivity_finished, full.record.facts["finished_draws"]) == (10, None)
    assert torch.equal(auto.attributions[IG], full.attributions[IG])


@pytest.mark.parametrize("changes", [{"n_samples": 4}, {"ig_steps": 19}, {"radius": 0}, {"n_samples": 1}])
def test_a_short_job_finishes_all(changes):
    score = run(model(), X, **SETTINGS | changes).scores[IG]
    assert score.sensitivity_finished == score.sensitivity_draws == changes.get("n_samples", 10)


def test_a_small_model_finishes_all(monkeypatch):
    monkeypatch.undo()
    assert run(model(), X, **SETTINGS).scores[IG].sensitivity_finished == 10


@pytest.mark.parametrize("room", [2**26, 0])
def test_history_batch_size_and_memory_change_nothing(monkeypatch, room):
    fresh = {n: numbers(run(model(), X, **SETTINGS | {"n_samples": n})) for n in (1, 5, 10, 20)}
    monkeypatch.setattr(paths, "_KEPT_BYTES", room)
    for batch_size, counts in ((7, (10, 20, 5, 1)), (64, (1, 20, 5, 10))):
        prepared = prepare_image(model(), X, SETTINGS | {"batch_size": batch_size})
        for count in counts:
            job = Job(prepared, prepared.settings.changed(n_samples=count))
            drain(advance([job]))
            assert numbers(result_of(job)) == fresh[count]


def test_on_the_way_progress_rises_and_only_real_distances_show():
    prepared = prepare_image(model(), X, SETTINGS | {"batch_size": 6})
    job, shares, shown = Job(prepared, prepared.settings), [], set()
    for _ in advance([job]):
        shares.append(np.divide(*progress_of(job)))
        score = result_of(job).scores[IG]
        shown.add(score.sensitivity_abs)
        assert (shares[-1] == 1) == (score.sensitivity_draws == 10)
    assert shares == sorted(shares)
    result = result_of(job)
    real = [float((plain_map(X + y, job.target) - result.attributions[IG]).norm()) for y in result.draws("sensitivity")]
    assert all(np.isclose(value, real, rtol=1e-4).any() for value in shown - {None})
    assert None in shown


def test_smoothed_paths_are_screened_too():
    settings = SETTINGS | {"methods": "smooth_ig", "ig_steps": 20, "n_samples": 6}
    x = image(shape=(3, 8, 8))
    auto, full = (run(model(), x, **settings, precision=asked).scores[f"smooth_{IG}"] for asked in ("auto", "full"))
    assert auto.sensitivity == pytest.approx(full.sensitivity, rel=1e-4)
    assert auto.sensitivity_finished < 6


def test_a_draw_that_is_not_finite_fails_the_method():
    fragile = Wired(lambda net, x: net(x * (X.abs().max() + 0.01 - x.abs()).sqrt()), model())
    score = run(fragile, X, **SETTINGS | {"radius": 2}).scores[IG]
    assert score.sensitivity is None
    assert score.unavailable == "on a perturbed input, its map has NaN or infinite values"


def test_the_analyses_show_no_screened_distance():

    auto, full = (inspect_draws(model(), X, **SETTINGS, precision=asked) for asked in ("auto", "full"))
    assert gap(auto.worst[IG], full.worst[IG]) < 1e-5
    auto, full = (
        sweep(model(), X, **SETTINGS, precision=asked).to_frame().query("metric == 'sensitivity'")
        for asked in ("auto", "full")
    )
    assert list(auto.value) == pytest.approx(list(full.value), rel=0.01)
    assert auto.low.isna().all()
    assert (full.low < full.value).all()


def test_a_stored_result_and_a_study_say_how_many_were_finished(tmp_path):
    result = run(model(), X, **SETTINGS)
    opened = Result.open(result.save(tmp_path / "result.json"))
    assert opened.scores[IG].sensitivity_finished == result.scores[IG].sensitivity_finished < 10
    assert "finished only if" in opened.record.metrics[0].description
    study = compare({"one": model()}, {"x": X}, out=tmp_path / "study", progress=False, **SETTINGS)
    assert 1 <= study.to_frame().finished_draws[0] < 10


def refinements(generator, spread, error, draws=10):
    """Distances whose error halves with each part, and is gone after the last."""
    truth = spread * generator.standard_normal((draws, 1))
    return [1, 2, 4, 10] * np.exp(truth + error * np.array([1.4, 1, 0.5, 0]) * generator.standard_normal((draws, 4)))


def test_a_poorer_guide_finishes_more_and_misses_no_more():
    generator, finished = np.random.default_rng(0), []
    for error in (0.002, 0.01, 0.03, 0.2):
        tables = [refinements(generator, 0.03, error) for _ in range(300)]
        ends = [table[contenders(table)[-1], -1] for table in tables]
        short = np.array([1 - end.max() / table[:, -1].max() for end, table in zip(ends, tables, strict=True)])
        assert (short > 0.01).mean() < 0.02
        assert short.max() < 0.03
        finished.append(np.mean([len(end) for end in ends]))
    assert finished == sorted(finished)
    assert finished[0] < 1.2
    assert finished[-1] > 9.9
