"""Which labels and boxes of a mask count as inside."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import cnn, image, run
from tests.test_masks import COLUMNS, DISC, RING, ROWS, VOC_FILE, WHITE, inside, with_palette
from tests.test_pictures import encoded
from xai_widgets import Box, InputError, MetricExplorer, Result, evaluate
from xai_widgets.cli import main

CORNER = (ROWS > 45) & (COLUMNS > 70)
TWO = (DISC + 2 * CORNER).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)[TWO]
# Each mask, and the disc's label in it.
SEVERAL = {
    "array": (TWO, 1),
    "ToTensor": (torch.from_numpy(TWO) / 255, 1),
    "grey levels": (encoded(np.array([0, 85, 255], np.uint8)[TWO], "PNG"), 85),
    "near white": (np.array([0, 254, 255], np.uint8)[TWO], 254),
    "instance ids": (np.array([0, 26001, 26002])[TWO], 26001),
    "palette": (with_palette(TWO * 6, {6: (128, 0, 0), 12: (0, 128, 0)}), 6),
    "colours": (encoded(COLOURS, "PNG"), "#FF0000"),
    "colours on clear": (encoded(np.dstack([COLOURS, (TWO > 0) * np.uint8(255)]), "PNG"), "#ff0000"),
}
UNCLEAR_BACKGROUND = {
    "class 0 on 158": (np.where(DISC, 0, 158), 0),
    "black on white": (encoded(255 - WHITE, "PNG"), 0),
    "1 bit, black on white": (encoded(~DISC, "PNG"), 0),
    "trimap": (np.where(DISC, 1, np.where(RING, 3, 2)), 1),
    "red on white": (np.where(DISC[..., None], [255, 0, 0], 255).astype(np.uint8), "#ff0000"),
}
LABELS = np.zeros((16, 16), np.uint8)
LABELS[:4, :4], LABELS[8:, 8:] = 1, 2
QUICK = {"methods": "gradient", "metrics": "localisation"}


def xml(*objects, size=(16, 16)):
    """Each object is its name and its four edges. A part's box is not the object's."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    part = f"<part><name>head</name>{box(1, 1, 16, 16)}</part>"
    body = "".join(f"<object><name>{name}</name>{part}{box(*edges)}</object>" for name, *edges in objects)
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>".encode()


def area(mask, **settings):
    return run(mask=mask, **QUICK | settings).scores["gradient"].mask_area


@pytest.mark.parametrize("form", SEVERAL | UNCLEAR_BACKGROUND)
def test_a_label_map_needs_its_label(form):
    mask, label = (SEVERAL | UNCLEAR_BACKGROUND)[form]
    with pytest.raises(InputError, match="mask_label"):
        inside(mask)
    assert np.array_equal(inside(mask, label), DISC)
    if form in SEVERAL:
        assert np.array_equal(inside(mask, "any"), DISC | CORNER)


@given(st.integers(0, 99), st.sets(st.integers(0, 5), min_size=1))
def test_the_chosen_labels_are_inside_and_no_others(seed, chosen):
    labels = np.random.default_rng(seed).integers(0, 6, (60, 90))
    assert inside(labels, *chosen).tolist() == [[value in chosen for value in row] for row in labels]


def test_thin_labels_are_no_blur_and_a_jpeg_of_labels_is_refused():
    vessels = np.where(ROWS == 5, 128, np.where(COLUMNS == 7, 255, 0)).astype(np.uint8)
    with pytest.raises(InputError, match="0, 128, 255"):
        inside(vessels)
    for labels in (np.array([0, 110, 255], np.uint8)[TWO], COLOURS):
        with pytest.raises(InputError, match="Save it as a PNG"):
            inside(encoded(labels, "JPEG"))


def test_the_border_of_pascal_voc_is_no_label_unless_it_is_named():
    assert np.array_equal(inside(VOC_FILE, "any"), DISC)
    assert np.array_equal(inside(VOC_FILE, 12, 255), DISC | RING)


def test_a_list_is_the_union_of_its_masks():
    wanted = DISC | CORNER | ((ROWS < 2) & (COLUMNS < 3))
    assert np.array_equal(inside([encoded(WHITE, "PNG"), CORNER, WHITE * 0, Box(0, 0, 3, 2)]), wanted)


def test_the_label_can_be_the_targets_and_a_result_repeats_with_it(tmp_path):
    assert [area(LABELS, mask_label=label) for label in (1, [2, 1], "any")] == [1 / 16, 5 / 16, 5 / 16]
    first = run(mask=LABELS, mask_label="target", target=2, **QUICK)
    again = evaluate(cnn(), image(), **{**first.settings, "target": 1})
    assert [one.scores["gradient"].mask_area for one in (first, again)] == [1 / 4, 1 / 16]
    stored = Result.open(run(mask=LABELS, mask_label=[0, 2], **QUICK).save(tmp_path / "a.json"))
    assert stored.settings.mask_label == (0, 2)
    assert evaluate(cnn(), image(), **stored.settings).scores["gradient"].mask_area == 15 / 16
    with pytest.raises(InputError, match="no label 3, but only 0, 1, 2"):
        area(LABELS, mask_label=3)


@pytest.mark.parametrize("label", [-1, 1.5, [], "", [1, "any"]])
def test_a_bad_label_is_refused(label):
    with pytest.raises(InputError, match="mask_label is"):
        area(LABELS, mask_label=label)


def test_an_explorers_mask_follows_its_class():
    with pytest.raises(InputError, match="mask_label"):
        MetricExplorer(cnn(), image(), mask=LABELS, **QUICK)
    explorer, areas = MetricExplorer(cnn(), image(), mask=LABELS, mask_label="target", **QUICK), []
    for explorer.target in (1, 3, 2):
        areas.append(explorer.wait(20).scores["gradient"].mask_area)
    explorer.close()
    assert areas == [1 / 16, None, 1 / 4]


def test_the_flag_takes_several_labels(tmp_path):
    Image.fromarray(LABELS).save(tmp_path / "mask.png")
    flags = f"--model tests.support:cnn --preprocess 0..1 --mask {tmp_path}/mask.png --mask-label 0,1"
    flags += f" --methods gradient --metrics localisation --out {tmp_path}/a.json"
    assert main(["explain", str(tmp_path / "mask.png"), *flags.split()]) == 0
    assert Result.open(tmp_path / "a.json").scores["gradient"].mask_area == 3 / 4


def test_pascal_voc_counts_from_one_and_imagenet_from_zero():
    wanted = (ROWS >= 2) & (ROWS < 10) & (COLUMNS >= 4) & (COLUMNS < 9)
    for annotated in (("cat", 5, 3, 9, 10), ("n01440764", 4, 2, 8, 9)):
        assert np.array_equal(inside(xml(annotated, size=(90, 60))), wanted)


def test_boxes_of_several_classes_need_a_name():
    boxes = xml(("cat", 1, 1, 4, 4), ("cat", 5, 1, 8, 4), ("Dog", 9, 9, 16, 16))
    with pytest.raises(InputError, match=r"'Dog', 'cat'.*mask_label"):
        area(boxes)
    assert [area(boxes, mask_label=label) for label in ("cat", "any")] == [1 / 8, 3 / 8]
    assert area(boxes, mask_label="target", target="dog", labels=["ant", "cat", "dog", "fox"]) == 1 / 4


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (xml(("cat", 1, 1, 4, 4), size=(32, 32)), "drawn on a picture of 32×32"),
        (xml(("cat", 1, 1, 4, 4))[:-5], "not Pascal VOC or ImageNet XML"),
        (xml(("cat", 1, "", 4, 4)), "no whole <bndbox>"),
        (b"<svg/>", "<svg>"),
        (xml(), "empty"),
    ],
)
def test_an_unusable_annotation_is_refused(data, words):
    with pytest.raises(InputError, match=words):
        area(data)
