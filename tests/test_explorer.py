"""The explorer from the kernel's side. tests/browser has the view."""

import base64
import gc
import subprocess
import sys
import threading
import weakref

import ipywidgets
import numpy as np
import pytest
import torch

from tests.browser.hosts import ROOT
from tests.explorers import rested, say, sent, shown, until, upload
from tests.support import Wired, assert_same, cnn, image, pixels, run, spied
from tests.test_pictures import encoded
from xai_widgets import Box, InputError, Method, Metric


def gated():
    """A model that blocks while its gate is shut."""
    gate, entered = threading.Event(), threading.Event()
    model, sizes = spied()

    def forward(net, x):
        entered.set()
        gate.wait(60)
        return net(x)

    return Wired(forward, model), gate, entered, sizes


def test_a_change_pays_only_for_what_it_changed(make):
    model, sizes = spied()
    explorer = make(model)
    assert_same(explorer.wait(), run())

    def cost(**changes):
        sizes.clear()
        for name, value in changes.items():
            setattr(explorer, name, value)
        explorer.wait()
        return sum(sizes)

    assert cost(noise_std=0.1) == 4
    a_sensitivity_draw = cost(radius=0.05) / 4
    assert 1 + 6 <= a_sensitivity_draw <= 1 + 6 + 2  # the path's two ends go through the first convolution alone
    assert 2 + 2 * 7 <= cost(n_samples=6) <= 2 + 2 * 9
    assert_same(explorer.result, run(noise_std=0.1, radius=0.05, n_samples=6))
    assert cost(n_samples=4) == cost(noise_std=0.03) == cost(radius=0.02) == 0
    assert_same(explorer.result, run())
    assert cost(perturbation="square") == 4
    assert cost(noise_std=0.5) == 0


def test_removal_follows_its_own_settings_and_no_slider(make):
    model, sizes = spied()
    explorer = make(model, methods="gradient", metrics="removal", removal_samples=5)
    say(explorer, "panels", open=["removal"])
    until(lambda: sent(explorer)["panels"].get("removal", {}).get("done"))
    sizes.clear()
    explorer.noise_std, explorer.radius, explorer.n_samples = 0.2, 0.1, 7
    explorer.wait()
    rested(explorer)
    assert sizes == []
    assert not shown(explorer)["panels"]["removal"]["stale"]
    assert {"noise_std", "radius", "n_samples"} <= set(shown(explorer)["columns"][0]["ignores"])
    say(explorer, "set", changes={"baseline": "blur"})
    wanted = run(methods="gradient", metrics="removal", removal_samples=5, baseline="blur")
    assert explorer.wait().scores["gradient"].removal_gain == pytest.approx(wanted.scores["gradient"].removal_gain)


def test_a_moved_slider_goes_before_the_rest_of_removal(make):
    explorer = make(methods="gradient", removal_samples=100_000)
    until(lambda: explorer.result and explorer.result.scores["gradient"].removal_gain_draws)
    explorer.radius = 0.1
    until(lambda: explorer.result.settings.radius == 0.1 and explorer.result.scores["gradient"].sensitivity_draws == 4)
    assert not explorer.result.finished


def test_the_controls_can_return_to_the_users_own_metric_and_baseline(make):
    peak, broken = Metric(lambda attribution: attribution.max(), "peak"), Metric(lambda: 1 / 0, "broken")
    explorer = make(methods="ig", metrics=["sparseness", peak, broken], baseline=image(4))
    first = explorer.wait()
    say(explorer, "set", changes={"metrics": ["sparseness"], "baseline": "zero"})
    assert list(explorer.wait().scores["integrated_gradients"].cells) == ["sparseness"]
    fields = {field["name"]: field for field in shown(explorer)["fields"]}
    assert {"name": "peak", "title": "peak"} in fields["metrics"]["options"]
    assert [name for name, field in fields.items() if field["used"]] == ["metrics", "baseline"]
    say(explorer, "set", changes={"metrics": ["sparseness", "peak", "broken"], "baseline": "own"})
    assert explorer.wait().scores == first.scores
    cells = shown(explorer)["result"]["methods"][0]["cells"]
    assert cells["peak"]["value"] == float(first.attributions["integrated_gradients"].max())
    assert "ZeroDivisionError" in cells["broken"]["reason"]


def test_an_added_method_joins_the_stored_draws(make):
    explorer = make(methods="gradcam", batch_size=3)
    explorer.wait()
    explorer.methods, explorer.n_samples = ["gradcam", "gradient"], 8
    result, wanted = explorer.wait(), run(methods=["gradcam", "gradient"], n_samples=8)
    assert_same(result, wanted)
    assert result.ceiling == pytest.approx(wanted.ceiling, rel=1e-4)


def test_it_appears_at_once_and_stale_work_is_cancelled(make):
    model, gate, entered, sizes = gated()
    explorer = make(model, batch_size=2, estimator="sampling")
    assert (explorer.result, shown(explorer)["state"]) == (None, "working")
    with pytest.raises(TimeoutError):
        explorer.wait(0.01)
    gate.set()
    explorer.wait()
    gate.clear()
    entered.clear()
    sizes.clear()
    explorer.n_samples = 1000
    entered.wait(60)
    explorer.n_samples = 4
    for step in range(1, 200):
        explorer.noise_std = step / 1000
    gate.set()
    assert_same(explorer.wait(), run(noise_std=0.199, estimator="sampling"))
    assert sum(sizes) == 2 + 4


def test_a_drag_that_outruns_the_model_shows_values_in_between(make):
    dragging, seen = threading.Event(), set()

    def forward(net, x):
        if dragging.is_set() and explorer.noise_std < 0.15:
            seen.add((explorer.result.settings.noise_std, explorer.result.scores["gradient"].infidelity is not None))
            explorer.noise_std = round(explorer.noise_std + 0.01, 2)
        return net(x)

    explorer = make(Wired(forward), methods="gradient", estimator="sampling", batch_size=2)
    explorer.wait()
    dragging.set()
    explorer.noise_std = 0.1
    assert_same(explorer.wait(), run(methods="gradient", estimator="sampling", noise_std=0.15))
    assert {(0.1, True), (0.11, True), (0.12, True)} <= seen  # each value was outdated by its own first batch


def test_maps_come_first_and_travel_once(make, monkeypatch):
    monkeypatch.setattr("xai_widgets.widgets.base._INTERVAL_SECONDS", 0)
    model, gate, _, _ = gated()
    explorer, sent = make(model), []
    explorer.observe(sent.append)
    gate.set()
    explorer.wait()
    explorer.noise_std = 0.2
    explorer.wait()
    blobs = [change.new["id"] for change in sent if change.name.startswith("_blob")]
    assert len(blobs) == len(set(blobs)) == 3 + 3
    views = [change.new["result"]["methods"] for change in sent if change.name == "_view" and "result" in change.new]
    assert any(all(m["map"] and m["cells"]["explained"]["value"] is None for m in methods) for methods in views)


def test_a_burst_sends_few_messages(make, monkeypatch):
    explorer = make()
    explorer.wait()
    monkeypatch.setattr("xai_widgets.widgets.base._INTERVAL_SECONDS", 3600)
    revision = sent(explorer)["revision"]
    for seed in range(300):
        explorer.seed = seed
    assert sent(explorer)["revision"] - revision <= 1


def test_a_failure_shows_and_the_next_change_recovers(make):
    broken = threading.Event()

    def forward(net, x):
        if broken.is_set():
            raise RuntimeError("the fan fell off")
        return net(x)

    broken.set()
    explorer = make(Wired(forward))
    for noise_std in (0.1, 0.2):
        with pytest.raises((InputError, RuntimeError), match="fan fell off"):
            explorer.wait()
        until(lambda: "fan fell off" in (sent(explorer)["error"] or ""))
        assert shown(explorer)["state"] == "error"
        broken.clear()
        explorer.noise_std = noise_std
        assert_same(explorer.wait(), run(noise_std=noise_std))
        broken.set()
        explorer.noise_std = 0.9


def test_traits_link_validate_and_resolve(make):
    explorer = make(labels=list("abcd"))
    assert explorer.wait().target == explorer.target
    slider = ipywidgets.FloatSlider(0.5)
    ipywidgets.link((slider, "value"), (explorer, "radius"))
    explorer.target, explorer.layer = "c", "features.2"
    assert explorer.target == 2
    assert_same(explorer.wait(), run(radius=0.5, target=2, layer="features.2"))
    for name, value in {
        "noise_std": -1,
        "radius": None,
        "n_samples": 10**6,
        "target": 9,
        "layer": "head",
        "methods": ["nope"],
        "metrics": ["nope"],
        "baseline": torch.zeros(2, 2, 2),
    }.items():
        with pytest.raises(InputError):
            setattr(explorer, name, value)
        with pytest.raises(InputError):
            make(**{name: value})
    assert (explorer.wait().settings.noise_std, explorer.radius) == (0.03, 0.5)


@pytest.mark.parametrize(
    "changes", [{"n_samples": 1e9}, {"radius": None}, {"noise_std": "NaN"}, {"_session": None}, {"methods": [{}]}, 5]
)
def test_values_from_the_browser_are_checked(make, changes):
    explorer = make()
    say(explorer, "set", changes=changes)
    assert shown(explorer)["notice"]
    assert shown(explorer)["acks"] == {"test": 7}
    assert_same(explorer.wait(), run())


def test_an_upload_swaps_the_picture_and_a_bad_one_loses_nothing(make):
    explorer, data = make(target=0, preprocess="imagenet"), encoded(pixels(), "PNG")
    upload(explorer, "notes.txt", b"abc")
    assert "notes.txt is not a picture" in shown(explorer)["notice"]
    assert_same(explorer.wait(), run(target=0))
    for offset in range(0, len(data), 100):
        say(
            explorer,
            "upload",
            name="a.png",
            size=len(data),
            offset=offset,
            data=base64.b64encode(data[offset : offset + 100]).decode(),
        )
    assert_same(explorer.wait(), run(img=data))


def test_a_mask_is_checked_at_once_outlined_and_left_behind_by_an_upload(make):
    with pytest.raises(InputError, match="mask"):
        make(mask=torch.ones(5, 7))
    explorer = make(methods="gradient", mask=Box(0, 0, 8, 4), preprocess="0..1")
    data = encoded(pixels(shape=(16, 16, 3)), "PNG")
    assert explorer.wait().scores["gradient"].mask_area == 1 / 8
    outline = shown(explorer)["result"]["outline"]
    edge = np.frombuffer(explorer._blobs[outline], "<f4").reshape(-1, 2)
    assert edge.max(0).tolist() == [0.5, 0.25]
    upload(explorer, "a.png", data)
    assert "no mask" in explorer.wait().scores["gradient"].cell("mass_in_mask").failure
    assert shown(explorer)["result"]["outline"] is None


def test_a_cell_that_seeds_meanwhile_keeps_its_random_state(make):
    entered, seeded = threading.Event(), threading.Event()

    def slow(model, inputs, targets):
        entered.set()
        seeded.wait(60)
        return inputs

    explorer = make(methods=Method(slow, kind="relevance"))
    entered.wait(60)
    with torch.random.fork_rng():
        state = torch.manual_seed(123).get_state()
        seeded.set()
        explorer.wait()
        assert torch.equal(torch.get_rng_state(), state)


def test_later_training_does_not_reach_the_explorer(make):
    model = cnn()
    explorer = make(model)
    model.head.weight.data.zero_()
    explorer.seed = 1
    assert_same(explorer.wait(), run(seed=1))


def test_one_thread_serves_a_sliders_moves_and_ends_on_close(make):
    explorer = make()
    rested(explorer)
    thread, explorer.noise_std = explorer._worker.thread, 0.2
    assert explorer.wait().settings.noise_std == 0.2
    assert explorer._worker.thread is thread
    explorer.close()
    until(lambda: not thread.is_alive())


def test_the_idle_worker_exits_and_close_drops_the_model(make, tmp_path, monkeypatch):
    monkeypatch.setattr("xai_widgets.widgets.worker._LINGER_SECONDS", 0)
    explorer = make()
    result = explorer.wait()
    until(lambda: explorer._worker.thread is None)
    copy, layout = weakref.ref(explorer._session.bench.network.module), explorer.layout
    explorer.close()
    gc.collect()
    assert copy() is None
    assert layout.comm is None
    assert explorer.wait() is result
    assert explorer.save(tmp_path / "a.csv").exists()
    with pytest.raises(InputError, match="closed"):
        explorer.seed = 4


def test_python_exits_cleanly_in_mid_computation():
    script = (
        "import time; from tests.support import *; from xai_widgets import MetricExplorer\n"
        "explorer = MetricExplorer(cnn(), image(), n_samples=100_000)\n"
        "while not (explorer.result and explorer.result.attributions): time.sleep(0.05)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
