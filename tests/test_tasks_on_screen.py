"""Segmenters and detectors in the explorer and in exports: what is clicked, what is outlined, and the words."""

import re

import numpy as np
import pytest
import torch
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex

from tests.dense_models import blobs, detector, unet
from tests.explorers import exported, say, shown
from tests.support import DEVICE, gap, run
from xai_widgets import Box, InputError, MetricExplorer, compare, figure_grid, inspect_removal

QUICK = {"methods": ["gradient", "input_x_gradient"], "metrics": ["sparseness"], "device": DEVICE}
YELLOW, GREEN = "#ffd60a", "#00694d"


def islands():
    """A segmenter that takes each pixel's largest channel, and an input with two red objects and a blue one."""
    model, x = torch.nn.Conv2d(3, 3, 1), torch.zeros(3, 16, 24)
    model.weight.data, model.bias.data = torch.eye(3)[..., None, None], torch.tensor([0.5, 0, 0])
    x[1, 2:6, 2:8], x[1, 10:14, 16:20], x[2, 8:12, 4:8] = 1, 2, 1
    return model, x


@pytest.fixture
def explorer():
    made = MetricExplorer(*islands(), labels=["background", "red", "blue"], **QUICK | {"methods": ["gradient"]})
    made.wait()
    yield made
    made.close()


def pick(explorer, *pixel):
    """The reply's error, if any."""
    replies = []
    explorer.send = replies.append
    say(explorer, "pick", pixel=list(pixel))
    return replies[0].get("error")


def corners(region):
    rows, columns = np.nonzero(region.numpy())
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def outlined(figure, colour, size):
    """For each tile with a line of this colour, the line's left, top, right and bottom in pixels."""
    lines = [one for axes in figure.axes for one in axes.collections if isinstance(one, LineCollection)]
    points = [np.concatenate(one.get_segments()) * size[::-1] for one in lines if to_hex(one.get_color()[0]) == colour]
    return [np.rint([*one.min(0), *one.max(0)]).tolist() for one in points]


def texts(figure):
    return " ".join(text.get_text() for text in figure.texts)


def test_a_click_explains_one_object_and_a_class_all_of_its_pixels(explorer):
    chips = [(one["label"], one["share"]) for one in shown(explorer)["result"]["classes"]]
    assert chips == [("red", "10%"), ("blue", "4.2%"), ("background", "85%")]
    assert pick(explorer, 11, 17) is None
    result = explorer.wait()
    assert (explorer.target, corners(result.region)) == (1, [16, 10, 20, 14])
    assert gap(result.attributions["gradient"][1], result.region / 16) < 1e-6
    assert "region=...,  # Replace ... with the region that is outlined" in exported(explorer, ".py")
    assert torch.equal(run(*islands(), target=1, region=explorer.region, **QUICK).region, result.region)

    assert pick(explorer, 0, 0) == "The segmenter finds no object there."
    assert pick(explorer, 10, 16) is None
    assert (explorer.wait(), shown(explorer)["notice"]) == (result, None)

    explorer.target = "blue"
    assert (explorer.region, corners(explorer.wait().region)) == (None, [4, 8, 8, 12])
    pick(explorer, 3, 3)
    say(explorer, "set", changes={"target": 1, "region": None})
    assert corners(explorer.wait().region) == [2, 2, 20, 14]


def test_a_region_that_the_user_gives_stays_for_another_class(explorer):
    explorer.region = Box(0, 0, 10, 4)
    explorer.target = "blue"
    result = explorer.wait()
    assert (result.target, corners(result.region)) == (2, [0, 0, 10, 4])
    assert re.search(r"region=.*Box\(", exported(explorer, ".py"))
    with pytest.raises(InputError, match="region cannot be used"):
        explorer.region = Box(50, 50, 60, 60)
    assert explorer.wait() is result


def test_a_class_that_is_not_there_is_refused_at_once():
    model, x = islands()
    x[2] = 0
    with pytest.raises(InputError, match="finds no 'class 2'"):
        MetricExplorer(model, x, target=2, **QUICK)


def test_a_blank_cam_is_not_sent_to_the_segmenters_output():
    x = blobs(size=(64,))
    explorer = MetricExplorer(unet(x=x, axes=1), x, target=1, **QUICK | {"methods": ["grad_cam"]})
    try:
        assert not explorer.wait().attributions["grad_cam"].any()
        assert not shown(explorer)["betterLayers"].get("grad_cam", "").startswith(("up", "merge", "last"))
    finally:
        explorer.close()


def test_a_click_explains_the_detection_there():
    explorer = MetricExplorer(detector(), blobs(), **QUICK)
    try:
        last = explorer.wait().predictions[-1]
        left, top, right, bottom = last.box
        assert pick(explorer, int(top + bottom) // 2, int(left + right) // 2) is None
        result, view = explorer.wait(), shown(explorer)
        assert explorer.target == result.target == last.index > 0
        wanted = run(detector(), blobs(), target=last.index, **QUICK)
        assert gap(result.attributions["gradient"], wanted.attributions["gradient"]) < 1e-5
        explorer.metrics = None
        assert not [column for column in shown(explorer)["columns"] if "logit" in column["help"]]
        assert view["result"]["words"]["axis"] == "the detection's score"
    finally:
        explorer.close()


@pytest.mark.parametrize(("model", "kind", "words"), [(unet, "region", "the mean logit"), (detector, "box", "IoU ×")])
def test_every_figure_outlines_the_region_apart_from_the_mask(model, kind, words, tmp_path):
    settings = QUICK | {"mask": Box(1, 2, 9, 7), "metrics": ["removal"], "removal_samples": 1}
    removal = inspect_removal(model(), blobs(), **settings)
    result = removal.result
    for figure in (result.figure(), figure_grid([result]), removal.figure()):
        assert outlined(figure, YELLOW, (24, 24)) == [corners(result.region)] * 3
        assert outlined(figure, GREEN, (24, 24)) == [[1, 2, 9, 7]] * 3
        assert f"Yellow outline: the explained {kind}. Green outline: the mask." in texts(figure)
    paragraph = result.save(tmp_path / "result.md").read_text()
    assert words in paragraph
    assert ("logit" in paragraph + texts(removal.figure())) == (kind == "region")


def test_a_studys_gallery_and_paper_grid_outline_each_box(tmp_path):
    images = {"1": blobs(1), "2": blobs(2)}
    study = compare({"net": detector()}, images, out=tmp_path / "study", **QUICK)
    boxes = [corners(run(detector(), x, **QUICK).region) for x in images.values()]
    assert outlined(study.grid(["1", "2"]), YELLOW, (24, 24)) == [box for box in boxes for _ in range(3)]
    page = study.select().save(tmp_path / "gallery.html").read_text()
    assert page.count(f'stroke="{YELLOW}"') == 6
    assert "A yellow line" in page
    assert "logit" not in page
    assert re.search(r"maps for class \d \(score \d+%\)", page)
