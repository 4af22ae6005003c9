"""Export > Copy Python call gives the screen's numbers, or fails until it is given what it lacks."""

import shutil
import sys
import types

import pytest
from PIL import Image
from torch import nn
from torchvision.transforms import Compose, Normalize, ToTensor

from tests.explorers import exported, upload
from tests.support import NASTY, assert_same, cnn, image, own_gradient, pixels
from tests.test_pictures import encoded
from xai_widgets import Box, InputError, Method, Metric, Result, StudyExplorer, compare, evaluate, examples
from xai_widgets.settings import DECLARED

QUICK = {"methods": "gradient", "preprocess": "imagenet"}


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
        explorer = make(notebook["net"], img, **QUICK, mask=[Box(0, 0, 8, 4)], labels=["a", NASTY, "c", "d"])
        assert_same(pasted(notebook, call_of(explorer)), explorer.result)


@pytest.fixture
def files(tmp_path):
    """A picture and its mask."""
    paths = tmp_path / "a.png", tmp_path / "region.png"
    Image.fromarray(pixels()).save(paths[0])
    Image.fromarray((image(5, (20, 24)) > 0).numpy()).save(paths[1])
    return paths


def opened_in_a_study(notebook, out, picture, mask, then=dict):
    notebook["net"] = cnn()
    settings = QUICK | {"metrics": "localisation", "progress": False}
    study = compare({"m": notebook["net"]}, {"a": picture}, masks={"a": mask}, out=out, **settings)
    return StudyExplorer(study, **then()).explore("m", "a")


@pytest.mark.parametrize("given", ["a file", "a study's file", "a study's box"])
def test_a_mask_is_named_as_it_was_given(make, notebook, files, tmp_path, given):
    picture, mask = files[0], Box(0, 0, 8, 4) if "box" in given else files[1]
    if "study" in given:
        explorer = opened_in_a_study(notebook, tmp_path / "study", picture, mask)
    else:
        explorer = make(notebook.setdefault("net", cnn()), picture, mask=mask, **QUICK)
    call = call_of(explorer)
    assert ("xai_widgets.Box(" if "box" in given else "region.png") in call
    again, shown = (result.scores["gradient"].mass_in_mask for result in (pasted(notebook, call), explorer.result))
    assert 0 < again == pytest.approx(shown, rel=1e-4)
    explorer.close()


def test_a_studys_file_that_was_overwritten_is_not_named(notebook, files, tmp_path):
    def overwrite():
        kept = [shutil.copy(path, path.with_stem(f"kept-{path.stem}")) for path in files]
        for path in files:
            Image.fromarray(pixels(1)).save(path)
        return {"images": {"a": kept[0]}, "masks": {"a": kept[1]}}

    explorer = opened_in_a_study(notebook, tmp_path / "study", *files, then=overwrite)
    assert call_of(explorer).count("# Replace ...") == 2
    explorer.close()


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
    with pytest.raises(InputError, match=f"^{name} (is|holds) `...`, which is a placeholder"):
        pasted(notebook, call)
    notebook["it"] = value[-1] if isinstance(value, list) else value
    assert_same(pasted(notebook, call.replace("...,", "it,")), explorer.result)


@pytest.mark.parametrize("change", ["upload", "rebind", "edit", "train"])
def test_what_has_changed_since_is_asked_for(make, notebook, change):
    notebook.update(model=cnn(), img=pixels())
    explorer = make(notebook["model"], notebook["img"], **QUICK, metrics="sparseness")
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
    with pytest.raises(
        InputError, match=f"^{'model' if change == 'train' else 'img'} is `...`, which is a placeholder"
    ):
        pasted(notebook, call)


EDITS = {
    "a step is added": (lambda net, step: step.transforms.append(Normalize(0, 2)), "your preprocess"),
    "a step's mean": (lambda net, step: setattr(step.transforms[1], "mean", 0.4), "your preprocess"),
    "a step that fails": (lambda net, step: step.transforms.reverse(), "your preprocess"),
    "another layer": (lambda net, step: net.features.__setitem__(2, nn.GELU()), "the model"),
    "a layer's stride": (lambda net, step: setattr(net.features[0], "stride", (2, 2)), "the model"),
    "a hook": (lambda net, step: net.head.register_forward_hook(lambda *given: 2 * given[2]), "the model"),
}


@pytest.mark.parametrize(("edit", "wanted"), EDITS.values(), ids=EDITS)
def test_a_transform_or_layer_that_was_edited_in_place_is_asked_for(make, notebook, edit, wanted):
    notebook.update(net=(net := cnn()), x=pixels(), step=(step := Compose([ToTensor(), Normalize(0.5, 0.5)])))
    explorer = make(net, notebook["x"], preprocess=step, methods="gradient", metrics="sparseness")
    explorer.wait()
    net(image()[None]), net.train()  # neither changes what is explained
    assert "..." not in call_of(explorer)
    edit(net, step)
    (line,) = (line for line in call_of(explorer).splitlines() if "..." in line)
    assert f"Replace ... with {wanted}" in line


@pytest.mark.parametrize("name", DECLARED)
def test_no_setting_takes_the_placeholder(name):
    with pytest.raises(InputError, match=f"^{name} is `...`, which is a placeholder"):
        evaluate(cnn(), image(), **{name: ...})


@pytest.mark.slow
def test_under_the_readmes_first_cell(make, notebook, resnet18):
    explorer = make(examples.resnet18(), examples.photo("cat"), methods="gradcam", metrics="infidelity", n_samples=2)
    assert_same(pasted(notebook, call_of(explorer)), explorer.result)
