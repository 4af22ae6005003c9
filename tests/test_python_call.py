"""Export > Copy Python call gives the screen's numbers, or fails until it is given what it lacks."""

import sys
import types

import pytest
from PIL import Image
from torchvision.transforms import ToTensor

from tests.explorers import exported, upload
from tests.support import NASTY, assert_same, cnn, image, own_gradient, pixels
from tests.test_pictures import encoded
from xai_widgets import Box, InputError, Method, Metric, Result, examples


@pytest.fixture
def notebook(monkeypatch):
    """Its variables."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    monkeypatch.setattr(Result, "figure", lambda result, **display: vars(main).update(_again=result, _display=display))
    return vars(main)


def pasted(notebook, call):
    exec(call, notebook)
    return notebook["_again"]


def call_of(explorer, **display):
    explorer.wait()
    return exported(explorer, ".py", **display)


def test_it_names_the_users_variables(make, notebook):
    def peak(attribution):
        return attribution.max()

    notebook.update(
        net=cnn(), x=pixels(), step=ToTensor(), names=list("abcd"), fn=own_gradient, region=image(5, (20, 24)) > 0
    )
    notebook.update(fill=image(4, (3, 20, 24)), mine=Metric(peak, NASTY), model=cnn(1), img=pixels(1), evaluate=None)
    explorer = make(
        notebook["net"],
        notebook["x"],
        methods=["ig", Method(own_gradient, NASTY, "gradient")],
        metrics=["infidelity", "localisation", notebook["mine"]],
        preprocess=notebook["step"],
        labels=notebook["names"],
        mask=notebook["region"],
    )
    explorer.baseline, explorer.noise_std, explorer.target = notebook["fill"], 0.2, "b"
    again = pasted(notebook, call_of(explorer, mode="absolute", zoom=[0, 0.5, 0.5]))
    assert_same(again, explorer.result)
    for key in (NASTY, "mass_in_mask"):
        assert again.scores[NASTY].cell(key).value == pytest.approx(
            explorer.result.scores[NASTY].cell(key).value, rel=1e-4
        )
    assert notebook["_display"] == {"mode": "absolute", "zoom": (0, 0.5, 0.5)}


def test_paths_boxes_labels_and_examples_need_no_variable(make, notebook, tmp_path):
    notebook["net"] = cnn()
    Image.fromarray(pixels()).save(path := tmp_path / "it's.png")
    for img in (path, examples.digit(3)):
        explorer = make(notebook["net"], img, methods="gradient", mask=[Box(0, 0, 8, 4)], labels=["a", NASTY, "c", "d"])
        assert_same(pasted(notebook, call_of(explorer)), explorer.result)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("preprocess", ToTensor()),
        ("mask", image(5, (20, 24)) > 0),
        ("baseline", image(4, (3, 20, 24))),
        ("methods", [Method(lambda *given: own_gradient(*given), "two\nlines", "gradient")]),
        ("metrics", ["infidelity", Metric(lambda: 1, "one")]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_object_with_no_name_is_asked_for(make, notebook, name, value):
    notebook.update(net=cnn(), x=image(shape=(3, 20, 24)) if name != "preprocess" else pixels())
    explorer = make(notebook["net"], notebook["x"], **{"methods": "gradient", name: value})
    call = call_of(explorer)
    assert call.count("# Replace ... with your") == 1
    with pytest.raises(InputError):
        pasted(notebook, call)
    notebook["it"] = value[-1] if isinstance(value, list) else value
    assert_same(pasted(notebook, call.replace("...,", "it,")), explorer.result)


@pytest.mark.parametrize("change", ["upload", "rebind", "edit", "train"])
def test_what_has_changed_since_is_asked_for(make, notebook, change):
    notebook.update(model=cnn(), img=pixels())
    explorer = make(notebook["model"], notebook["img"], methods="gradient", metrics="sparseness")
    assert "..." not in call_of(explorer)
    if change == "upload":
        upload(explorer, "phone.png", encoded(pixels(1), "PNG"))
    elif change == "rebind":
        notebook["img"] = pixels(1)
    elif change == "edit":
        notebook["img"][0, 0] += 1
    else:
        notebook["model"].head.weight.data[0, 0] += 1
    call = call_of(explorer)
    assert {"upload": "the picture phone.png", "train": "the model"}.get(change, "the picture") in call
    with pytest.raises(InputError):
        pasted(notebook, call)


@pytest.mark.slow
def test_under_the_readmes_first_cell(make, notebook, resnet18):
    explorer = make(examples.resnet18(), examples.photo("cat"), methods="gradcam", metrics="infidelity", n_samples=2)
    assert_same(pasted(notebook, call_of(explorer)), explorer.result)
