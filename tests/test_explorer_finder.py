"""Duplicated cards and "Find a better method", from the kernel's side."""

import threading

import pytest
import torch

from tests.explorers import rested, say, upload
from tests.support import assert_same, cnn, image, own_gradient, pixels, run
from tests.test_pictures import encoded
from xai_widgets import Method, examples, recommend
from xai_widgets.widgets import finder


@pytest.fixture(scope="module")
def net():
    return examples.digits_net()


@pytest.fixture
def digit(make, net):
    return lambda **settings: make(net, examples.digit(3), **settings)


@pytest.fixture
def held(monkeypatch):
    """Holds a race after its first draw, until `go` is set, and counts the races that start."""
    race = finder._race

    def steps(job):
        steps.starts += 1
        for finding in race(job):
            yield finding
            if "after 1 draw" in finding.headline:
                steps.reached.set()
                steps.go.wait(60)

    steps.starts, steps.reached, steps.go = 0, threading.Event(), threading.Event()
    monkeypatch.setattr(finder, "_race", steps)
    yield steps
    steps.go.set()


def test_a_copy_stands_beside_its_card_with_a_setting_that_is_not_on_screen(make):
    explorer = make(methods=["grad_cam", "ig", "gradient"])
    for name in ("grad_cam", "integrated_gradients", "integrated_gradients", "integrated_gradients"):
        say(explorer, "copy", name=name)
    view = rested(explorer)
    layer = view["copies"][explorer.methods[1]]["value"]
    ig = "integrated_gradients"
    assert explorer.methods == ("grad_cam", f"grad_cam@{layer}", ig, f"{ig}@black", f"{ig}@blur", "gradient")
    assert layer != explorer.result.settings.layer
    assert view["notice"] == "Integrated Gradients has a card for every baseline already."
    assert view["copies"][f"{ig}@blur"]["options"] == ["zero", "blur"]
    assert "gradient" not in view["copies"]
    assert_same(explorer.wait(), run(methods=list(explorer.methods)))


def test_a_copy_alone_has_its_list_and_leaves_the_explorers_layer_to_the_plain_card(make):
    explorer = make(methods=["grad_cam@features.2"])
    assert len(rested(explorer)["copies"]["grad_cam@features.2"]["options"]) > 1
    explorer.methods = ["grad_cam@features.2", "layer_cam"]
    assert rested(explorer)["layerOwner"] == "layer_cam"


def test_the_winner_is_recommends_and_gets_one_card(digit, net):
    own = Method(lambda model, x, targets: torch.zeros_like(x), "Mine", "gradient")
    explorer = digit(methods=[own])
    assert rested(explorer)["needsOtherMaps"]
    wanted = recommend(net, examples.digit(3), ig_steps=6, progress=False).method
    for _ in range(2):
        say(explorer, "find")
        view = rested(explorer)
        assert explorer.methods == (own, wanted)
    assert view["finding"]["headline"].startswith(f"Use {explorer.result.record.titles[wanted]}: ")
    assert "holds for this image alone" in view["finding"]["text"]
    assert not view["needsOtherMaps"]
    explorer.radius = 0.1
    assert rested(explorer)["finding"] == view["finding"] | {"headline": None}


def test_a_method_on_screen_takes_part(make, monkeypatch):
    monkeypatch.setattr(finder, "cheap_methods", lambda job: ["grad_cam"])
    explorer = make(methods=[Method(own_gradient, "Mine", "gradient"), "ig@blur"])
    search, searches = finder.Search, []
    monkeypatch.setattr(finder, "Search", lambda methods: searches.append(search(methods)) or searches[0])
    say(explorer, "find")
    rested(explorer)
    assert searches[0].race.candidates == ("grad_cam", "Mine", "integrated_gradients@blur")


def test_a_slider_only_pauses_the_search(digit, held):
    explorer = digit(methods="grad_cam")
    say(explorer, "find")
    assert held.reached.wait(60)
    explorer.noise_std, explorer.n_samples = 0.1, 5
    held.go.set()
    assert "holds for this image alone" in rested(explorer)["finding"]["text"]
    assert (held.starts, len(explorer.methods)) == (1, 2)


def test_a_stopped_search_says_how_it_stood_and_adds_no_card(digit, held):
    explorer = digit(methods="grad_cam")
    say(explorer, "find")
    assert held.reached.wait(60)
    say(explorer, "stop_finding")
    held.go.set()
    finding = rested(explorer)["finding"]
    assert "after 1 draw, and is not settled" in finding["text"]
    assert (finding["running"], explorer.methods) == (False, ("grad_cam",))


@pytest.mark.parametrize("change", [{"target": 5}, {"fill": "blur"}, {"baseline": "blur"}, {"seed": 1}, None])
def test_a_search_does_not_outlive_what_it_was_for(digit, held, change):
    explorer = digit(methods="grad_cam")
    say(explorer, "find")
    assert held.reached.wait(60)
    say(explorer, "set", changes=change) if change else upload(explorer, "a.png", encoded(pixels(), "PNG"))
    held.go.set()
    assert (rested(explorer)["finding"], explorer.methods) == (None, ("grad_cam",))


def test_a_search_that_fails_says_why_and_leaves_the_scores(make, monkeypatch):
    monkeypatch.setattr(finder, "cheap_methods", lambda job: 1 / 0)
    explorer = make(cnn(), image())
    say(explorer, "find")
    view = rested(explorer)
    assert (view["state"], view["finding"]["running"]) == ("done", False)
    assert "ZeroDivisionError" in view["finding"]["text"]


def test_a_blank_copy_is_offered_a_layer_for_itself(make):
    model = cnn()
    model.head.weight.data[0] = -model.head.weight.data[0].abs()
    settings = {"metrics": "sparseness", "target": 0}
    name = f"grad_cam@{run(model, methods='grad_cam', **settings).settings.layer}"
    better = f"grad_cam@{rested(make(model, methods=name, **settings))['betterLayers'][name]}"
    assert run(model, methods=better, **settings).attributions[better].any()
