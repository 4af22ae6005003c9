import numpy as np
import pytest
import torch

from tests.support import NASTY, cnn, gap, gradient, image, own_gradient, run
from tests.test_exports import assert_nothing_overlaps
from xai_widgets import InputError, Method, ToyExplorer, inspect_draws, inspect_removal, sanity_check, sweep
from xai_widgets.analysis.toy import PRESETS

QUICK = {"n_samples": 4, "ig_steps": 6}
LONG = Method(own_gradient, name=NASTY * 5, kind="gradient")


def test_draws_are_those_behind_the_scores():
    model, x = cnn(), image()
    found = inspect_draws(model, x, methods=["gradient", "gradcam", LONG], **QUICK)
    result, rows = found.result, found.to_frame().query("method == 'gradient'")
    noise = result.draws("infidelity")
    np.testing.assert_allclose(rows.predicted, (noise * result.attributions["gradient"]).sum((1, 2, 3)), atol=1e-7)
    np.testing.assert_allclose(rows.actual, (model(x[None]) - model(x - noise))[:, result.target].detach(), atol=1e-6)
    torch.testing.assert_close(found.perturbed(2), x - noise[2])
    assert gap(found.worst["gradient"], result.attributions["gradient"]) == pytest.approx(
        result.scores["gradient"].sensitivity, rel=1e-3
    )
    assert_nothing_overlaps(found.figure())


def test_the_removal_figure_outlines_the_mask_on_every_picture():
    mask = np.zeros((16, 16), bool)
    mask[4:8, 8:] = True
    figure = inspect_removal(cnn(), image(), mask=mask, methods="gradient", removal_samples=2).figure()
    corners = [np.concatenate(axes.collections[0].get_segments()) for axes in figure.axes if axes.collections]
    assert [(*one.min(0), *one.max(0)) for one in corners] == [(0.5, 0.25, 1, 0.5)] * 2


@pytest.mark.parametrize(("perturbation", "setting"), [("gaussian", "noise_std"), ("square", "square_size")])
def test_each_point_of_a_sweep_is_a_run(perturbation, setting):
    settings = {"methods": ["gradient", "gradcam"], "perturbation": perturbation, "n_samples": 10}
    found = sweep(cnn(), image(), radius=0.033, **settings)
    frame = found.to_frame()
    assert set(frame.setting) == {setting, "radius"}
    assert 0.033 in set(frame.at_value)
    for row in frame[frame.method == "gradient"].itertuples():
        score = run(**{row.setting: row.at_value}, **settings).scores["gradient"]
        assert row.value == pytest.approx(getattr(score, row.metric), rel=1e-4)  # batches differ, and so rounding
    winners = {run(**settings | {"perturbation": name}).verdicts["infidelity"].best for name in ("gaussian", "square")}
    assert ("disagree" in found.text) == (len(winners - {None}) == 2)
    assert ("leave" in found.text) == (None in winners)
    assert_nothing_overlaps(found.figure())


def test_the_sanity_check_flags_a_map_that_ignores_the_model():
    model, edges = cnn(), Method(lambda _, inputs, __: inputs - inputs.roll(1, 3), name=NASTY, kind="relevance")
    state = torch.get_rng_state()
    found = sanity_check(model, image(), methods=["gradient", "gradcam", edges], **QUICK)
    frame = found.to_frame()
    assert list(dict.fromkeys(frame.stage)) == ["down to head", "down to features.3", "all layers", "class swapped"]
    assert NASTY in found.flagged
    assert "gradient" not in found.flagged
    assert frame[frame.method == NASTY].similarity.min() == pytest.approx(1)
    assert torch.equal(model.head.weight, cnn().head.weight)
    assert torch.equal(state, torch.get_rng_state())
    assert_nothing_overlaps(found.figure())


@pytest.mark.parametrize("analysis", [sanity_check, sweep, inspect_draws, inspect_removal])
@pytest.mark.parametrize("metrics", [None, ["infidelity", "sensitivity", "sparseness"]])
def test_an_analysis_holds_a_finished_result(analysis, metrics):
    result = analysis(cnn(), image(), methods="gradient", metrics=metrics, removal_samples=2, **QUICK).result
    assert "Unfinished" not in repr(result)
    assert result.finished
    assert metrics is None or result.scores["gradient"].sensitivity > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_toy_follows_the_formulas(seed):
    toy, noise = ToyExplorer(), (0.2 * image(seed, (3, 3))).clamp(-0.5, 0.5)
    toy.noise = noise
    x = toy.input[None]
    before, after = (gradient(toy.model, one, toy.target) for one in (x, x - noise))
    drop = (toy.model(x) - toy.model(x - noise))[0, toy.target].item()
    assert toy.infidelity == pytest.approx((float((noise * before).sum()) - drop) ** 2, abs=1e-6)
    assert toy.sensitivity == pytest.approx(gap(after, before), abs=1e-6)


def test_the_toys_presets_are_true_of_its_model():
    toy, seen = ToyExplorer(), []
    for preset in PRESETS:
        toy.noise = preset.noise
        seen.append(toy._working)
    changes, still, centre = seen
    assert changes.sensitivity > 0.1
    assert changes.predicted > changes.actual + 0.01
    assert still.sensitivity == 0
    assert still.actual > 0.01
    assert centre.predicted == pytest.approx(0.3 * float(centre.attribution[0, 1, 1]))


@pytest.mark.parametrize("method", ["ig", "gbp", "gradcam", "smoothgrad"])
def test_the_toy_shows_evaluates_maps(method):
    toy = ToyExplorer(method)
    wanted = run(toy.model, toy.input, methods=method, target=toy.target, ig_steps=50).attributions[toy.method]
    torch.testing.assert_close(toy._working.attribution, wanted)
    assert (toy.infidelity, toy.sensitivity) == (0, 0)


@pytest.mark.parametrize("noise", [[[0.6] * 3] * 3, [[0.1] * 2] * 3, "much", np.full((3, 3), np.nan), None])
def test_the_toy_refuses_bad_noise(noise):
    with pytest.raises(InputError, match="3×3"):
        ToyExplorer().noise = noise
