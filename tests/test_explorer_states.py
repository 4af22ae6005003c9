"""Stopping, retrying, failing and blank maps, from the kernel's side."""

import gc
import threading
import weakref

import pytest
import torch
from torchvision.transforms import ToTensor

from tests.explorers import exported, rested, say, sent, shown, until, upload
from tests.support import Wired, assert_same, cnn, linear, own_gradient, pixels, run, spied
from tests.test_pictures import encoded
from xai_widgets import Box, InputError, Method, Metric, examples
from xai_widgets.export.wording import why_blank
from xai_widgets.widgets.pace import Pace


def draws_done(explorer):
    return explorer.result.scores["gradient"].sensitivity_draws if explorer.result else 0


@pytest.mark.parametrize("how", ["stop", "unseen"])
def test_a_stopped_explorer_does_no_work_and_resumes_where_it_was(make, how):
    model, sizes = spied()
    explorer = make(model, methods="gradient", metrics="sensitivity", n_samples=100_000, batch_size=2)
    until(lambda: draws_done(explorer))
    say(explorer, how)
    rested(explorer)
    done, passes = draws_done(explorer), sum(sizes)
    assert (shown(explorer)["state"], explorer.result.finished) == ("stopped", False)
    assert f",{done}," in exported(explorer, ".csv")
    assert sum(sizes) == passes
    say(explorer, "resume")
    until(lambda: draws_done(explorer) > done)
    say(explorer, how)
    rested(explorer)
    passes, explorer.n_samples = sum(sizes), done
    assert explorer.wait().finished
    assert sum(sizes) == passes


def test_waiting_resumes(make):
    gate = threading.Event()
    explorer = make(Wired(lambda net, x: gate.wait(60) and net(x)), methods="gradient")
    say(explorer, "stop")
    gate.set()
    assert_same(explorer.wait(60), run(methods="gradient"))


def test_the_time_left_follows_the_latest_pace(monkeypatch):
    clock, pace = iter([0, 1, 2, 30, 60, 100]), Pace()
    monkeypatch.setattr("xai_widgets.widgets.pace.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    assert [pace.seconds_left(done, 1000) for done in (0, 10, 20)] == [None, None, pytest.approx(98)]
    assert [pace.seconds_left(done, 1000) for done in (48, 78)] == [pytest.approx(952), pytest.approx(922)]
    pace.start()
    assert pace.seconds_left(0, 50) == pytest.approx(50)


@pytest.mark.parametrize("fails", [False, True], ids=["busy", "failed"])
def test_closing_frees_the_model_without_waiting_for_the_collector(make, fails):
    explorer = make(Wired(lambda net, x: net(x) / (None if fails else 1)), methods="gradient", n_samples=100_000)
    until(lambda: draws_done(explorer) or explorer._error)
    weight = weakref.ref(next(explorer._session.bench.network.module.parameters()))
    gc.disable()
    try:
        explorer.close()
        until(lambda: weight() is None)
    finally:
        gc.enable()


def test_a_picture_that_the_model_cannot_take_is_named_and_loses_nothing(make):
    model, small = linear((3, 16, 16)), pixels(shape=(16, 16, 3))
    settings = {"preprocess": ToTensor(), "target": 2, "mask": Box(0, 0, 8, 4)}
    explorer = make(model, small, **settings)
    before = explorer.wait()
    upload(explorer, "IMG_0001.jpg", encoded(pixels(), "JPEG"))
    until(lambda: "IMG_0001.jpg cannot be used" in (sent(explorer)["notice"] or ""))
    assert (explorer.wait().scores, explorer.target) == (before.scores, 2)
    explorer.noise_std = 0.2
    assert_same(explorer.wait(), run(model, small, noise_std=0.2, **settings))


@pytest.mark.parametrize("how", ["retry", "add again"])
def test_a_method_and_a_metric_that_failed_are_tried_again(make, how):
    mended = []
    method = Method(lambda *given: mended[0] and own_gradient(*given), "flaky", "gradient")
    explorer = make(methods=["gradient", method], metrics=["sensitivity", Metric(lambda: mended[0], "mine")])
    scores = explorer.wait().scores
    assert "IndexError" in scores["flaky"].unavailable
    assert "IndexError" in scores["gradient"].cell("mine").failure
    until(lambda: sent(explorer).get("retriable") == ["gradient", "flaky"])
    mended.append(7)
    if how == "retry":
        say(explorer, "retry")
    else:
        say(explorer, "set", changes={"methods": ["gradient"]})
        say(explorer, "set", changes={"methods": ["gradient", "flaky"]})
    scores = explorer.wait().scores
    assert scores["flaky"].sensitivity == pytest.approx(scores["gradient"].sensitivity, rel=1e-3)
    assert scores["gradient"].mine == 7


def test_after_a_failure_of_the_model_nothing_is_exported_until_a_retry(make):
    broken = threading.Event()
    explorer = make(Wired(lambda net, x: net(x) / (None if broken.is_set() else 1)), methods="gradient")
    explorer.wait()
    broken.set()
    explorer.noise_std = 0.2
    with pytest.raises((TypeError, InputError)):
        explorer.wait()
    for suffix in (".csv", ".png", ".py"):
        assert exported(explorer, suffix) == "There is nothing to export, because the model failed."
    broken.clear()
    say(explorer, "retry")
    assert_same(explorer.wait(), run(methods="gradient", noise_std=0.2))


def test_a_blank_map_says_why_and_names_a_layer_that_works(make):
    model = cnn()
    model.head.weight.data[0] = -model.head.weight.data[0].abs()
    nothing = Method(lambda model, inputs, targets: torch.zeros_like(inputs), "nothing", "gradient")
    explorer = make(model, methods=["gradcam", "smooth_gradcam", nothing], metrics="sparseness", target=0)
    result = explorer.wait()
    reasons = [method["blank"] for method in shown(explorer)["result"]["methods"]]
    assert [result.settings.layer in reason for reason in reasons] == [True, True, False]
    better = shown(explorer)["betterLayers"]
    assert list(better) == ["grad_cam", "smooth_grad_cam"]
    for name, layer in better.items():
        assert run(model, methods=name, metrics="sparseness", target=0, layer=layer).attributions[name].any()
    assert "equals the baseline" in why_blank(
        run(img=torch.zeros(3, 8, 8), methods="ig").record, "integrated_gradients"
    )


@pytest.mark.slow
def test_the_offline_example_reads_digits_and_gives_grad_cam_maps():
    model = examples.digits_net()
    results = [run(model, examples.digit(n), methods="gradcam", metrics="sparseness") for n in range(12)]
    assert sum(not result.attributions["grad_cam"].any() for result in results) <= 1
    assert sum(result.target == n % 10 for n, result in enumerate(results)) >= 11


def test_setting_what_is_no_trait_says_that_it_changes_nothing(make):
    explorer = make(cnn(), methods="gradient", metrics="sparseness")
    with pytest.warns(UserWarning, match="Setting mask does not change"):
        explorer.mask = Box(0, 0, 4, 4)
