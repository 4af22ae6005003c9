import pickle
import threading

import numpy as np
import pytest
import torch

from tests.support import NASTY, cnn, has_note, image, run
from xai_widgets import InputError, Metric, Result


def peak(attribution):
    return attribution.abs().max()


def test_it_is_given_what_it_names_and_can_spoil_nothing():
    def weighed(model, input, target, *, attribution, baseline, scale=2):
        found = scale * model((input - baseline)[None])[0, target] + attribution.sum()
        for tensor in (input, attribution, baseline, model.head.weight):
            tensor.zero_()
        model.head.weight.copy_(cnn().head.weight)
        return found

    b = image(3)
    result = run(metrics=[Metric(weighed, better="higher"), Metric(peak, "tallest", "lower"), "removal"], baseline=b)
    plain = run(metrics="removal", baseline=b)
    for name, score in result.scores.items():
        attribution = plain.attributions[name]
        logit = cnn()((image() - b)[None])[0, result.target].item()
        assert score.weighed == pytest.approx(2 * logit + float(attribution.sum()), rel=1e-4)
        assert score.tallest == pytest.approx(float(attribution.abs().max()))
        assert score.removal_gain == plain.scores[name].removal_gain


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: None, "returned None"),
        (lambda: "0.5", "returned '0.5'"),
        (lambda: float("nan"), "returned nan"),
        (lambda: 10**400, "OverflowError"),
        (lambda attribution: attribution, "returned shape"),
        (lambda mask: mask.sum(), "this image has no mask"),
    ],
)
def test_a_failure_leaves_an_empty_cell_with_its_reason(fn, reason):
    result = run(metrics=[Metric(fn, "bad", "lower"), "sparseness"])
    for score in result.scores.values():
        assert (score.bad, score.unavailable) == (None, None)
        assert reason in score.cells["bad"].failure
        assert score.sparseness > 0
    assert has_note(result, reason)
    assert result.finished


@pytest.mark.parametrize("name", ["controls", "Explained", "removal_best", "infidelity_low", "ceiling", "removal"])
def test_a_name_of_ours_is_free_unless_both_are_asked_for(name):
    result = run(metrics=[Metric(peak, name, "lower")], methods="gradient")
    assert result.scores["gradient"].cell(name).value == pytest.approx(float(peak(result.attributions["gradient"])))
    with pytest.raises(InputError, match="share a column"):
        run(metrics=["infidelity", "removal", Metric(peak, name, "lower")])


@pytest.mark.parametrize("name", ["target", "seed", "unavailable", " "])
def test_a_name_that_a_column_has_is_refused(name):
    with pytest.raises(InputError, match="name"):
        Metric(peak, name, "lower")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Metric(peak, better="more"), "'higher', 'lower'"),
        (lambda: Metric(lambda m, x: 0), "takes 'm'.*model, input"),
        (lambda: Metric("peak"), "Give a function"),
        (lambda: run(metrics=[Metric(peak), Metric(peak)]), "share a column"),
        (lambda: run(metrics=[Metric(peak), Metric(peak, "peak_low")]), "share a column"),
    ],
)
def test_a_wrong_definition_names_the_cause(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_a_random_metric_repeats_on_any_thread_and_leaves_the_generators_alone():
    metric, found = Metric(lambda: torch.rand(()), "luck", "higher"), []
    before = torch.get_rng_state()

    def score(**settings):
        found.append({score.luck for score in run(metrics=metric, **settings).scores.values()})

    score()
    thread = threading.Thread(target=score)
    thread.start()
    thread.join()
    score(seed=2**40 + 1)
    assert found[0] == found[1] != found[2]
    assert len(found[0]) == 1
    metric = Metric(lambda: np.random.rand(), "luck", "higher")  # seeded on the main thread alone
    score()
    score()
    assert found[3] == found[4]
    assert len(found[3]) == 1
    assert torch.equal(torch.get_rng_state(), before)


def test_a_reopened_result_keeps_the_column_and_its_paragraph(tmp_path):
    result = run(metrics=["infidelity", Metric(peak, NASTY, "lower")])
    opened = Result.open(result.save(tmp_path / "a.json"))
    assert opened.scores == result.scores == pickle.loads(pickle.dumps(result)).scores
    assert opened.to_frame()[NASTY].tolist() == [getattr(score, NASTY) for score in result.scores.values()]
    assert opened.save(tmp_path / "b.md").read_text() == result.save(tmp_path / "a.md").read_text()
    assert "metric of our own; lower is better" in (tmp_path / "b.md").read_text()
    with pytest.raises(InputError, match="Pass your own as a Metric"):
        run(**opened.settings)
