"""The explorer asks how a model's pictures are scaled, and its sliders follow the input's units."""

import pytest

from tests.explorers import exported, say, shown, upload
from tests.support import Wired, assert_same, cnn, pixels, run
from tests.test_pictures import encoded
from tests.test_scaling import INPUTS, NAMES, PICTURE
from tests.test_units import dividing
from xai_widgets import Box, InputError, MetricExplorer

QUICK = {"methods": ["gradient", "grad_cam"], "metrics": "infidelity", "labels": list("abcd")}


def asked(explorer):
    with pytest.raises(InputError, match=NAMES):
        explorer.wait()
    return {option["name"]: option["outcome"] for option in shown(explorer)["scalings"]}


def test_it_shows_each_choices_top_class_and_goes_on_with_the_first_answer(make, tmp_path):
    given = QUICK | {"target": "b", "layer": "features.2", "mask": Box(0, 0, 8, 8)}
    explorer = make(cnn(), PICTURE, **given)
    chances = {name: cnn()(x[None])[0].softmax(0).max(0) for name, x in INPUTS.items()}
    assert asked(explorer) == {name: f"{'abcd'[index]} {top:.0%}" for name, (top, index) in chances.items()}
    with pytest.raises(InputError, match=NAMES):
        explorer.save(tmp_path / "a.png")
    say(explorer, "preprocess", name="centred")
    say(explorer, "preprocess", name="0..1")
    assert_same(explorer.wait(), run(cnn(), PICTURE, preprocess="centred", **given))
    assert "preprocess='centred'" in exported(explorer, ".py")
    assert shown(explorer)["scalings"] == []


def test_it_asks_when_a_picture_replaces_a_tensor(make):
    explorer = make(**QUICK)
    explorer.wait()
    upload(explorer, "a.png", encoded(PICTURE, "PNG"))
    assert list(asked(explorer)) == list(INPUTS)
    say(explorer, "preprocess", name="0..255")
    assert_same(explorer.wait(), run(cnn(), PICTURE, preprocess="0..255", **QUICK))


def test_a_model_that_fails_under_every_scaling_shows_its_own_error(make):
    with pytest.raises(InputError, match="ZeroDivisionError"):
        make(Wired(lambda net, x: 1 / 0), PICTURE).wait()


def test_with_no_one_to_ask_the_cell_fails(monkeypatch):
    monkeypatch.setattr("xai_widgets.widgets.cells.runs_unattended", lambda: True)
    with pytest.raises(InputError, match=NAMES):
        MetricExplorer(cnn(), pixels())


def test_traits_and_sliders_follow_an_input_in_0_to_255(make):
    explorer = make(dividing(), PICTURE, **QUICK)
    explorer.wait()
    assert (explorer.noise_std, explorer.radius, shown(explorer)["settings"]["radius"]) == (7.65, 5.1, 5.1)
    ends = {field["name"]: (field.get("min"), field.get("max")) for field in shown(explorer)["fields"]}
    assert (ends["noise_std"], ends["radius"], ends["square_size"]) == ((0.255, 255), (0.255, 255), (0.05, 1))
    explorer.noise_std = 0.03
    assert (explorer.wait().settings.noise_std, explorer.noise_std, explorer.radius) == (0.03, 0.03, 5.1)


def test_a_value_that_is_set_before_the_units_are_known_stays(make):
    explorer = make(cnn(), PICTURE, **QUICK)
    explorer.radius = 0.02
    asked(explorer)
    say(explorer, "preprocess", name="0..255")
    assert (explorer.wait().settings.radius, explorer.radius, explorer.noise_std) == (0.02, 0.02, 7.65)
