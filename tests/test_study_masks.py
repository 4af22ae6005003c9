"""How a study finds each image's masks, and which of their labels count."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from tests.study_support import album, cheap, paint, refused
from tests.test_mask_labels import LABELS, xml
from tests.test_study_audit import draw_masks, region
from xai_widgets import Box, Study


def areas(images, out, **more):
    rows = cheap(images, out, metrics="localisation", preprocess="0..1", **more).to_frame()
    return dict(zip(rows.image, rows.mask_area, strict=True))


def test_several_files_and_annotations_of_one_image_are_their_union(tmp_path, out):
    photos = paint(tmp_path / "photos", {"scan.png": 0, "face_mask_1.png": 1})
    draw_masks(photos, {"scan_mask.png": 4})
    Image.fromarray(region(2)[:, ::-1]).save(photos / "scan_mask_1.png")
    (photos / "face_mask_1.xml").write_bytes(xml(("cat", 1, 1, 8, 8)))
    assert areas(photos, out, masks=photos) == {"scan.png": 6 / 16, "face_mask_1.png": 1 / 4}


def test_masks_beside_their_images_are_no_images_even_if_they_are_not_asked_for(tmp_path, out):
    photos = draw_masks(paint(tmp_path / "photos", {"a.png": 0, "b.png": 1, "b_mask.png": 2}), {"a_mask.png": 4})
    assert cheap(photos, out, preprocess="0..1").to_frame().image.tolist() == ["a.png", "b.png", "b_mask.png"]


def test_a_table_has_a_line_for_each_mask_with_paths_relative_to_it(tmp_path, out):
    paint(tmp_path / "data", {"images/0.png": 0, "images/1.png": 1})
    draw_masks(tmp_path / "data/masks", {"a.png": 4, "b.png": 8})
    Image.fromarray(region(2)[:, ::-1]).save(tmp_path / "data/masks/c.png")
    (table := tmp_path / "data/t.csv").write_text(
        "file,mask\nimages/0.png,masks/a.png\nimages/1.png,masks\\b.png\nimages/0.png,masks/c.png"
    )
    masks = pd.read_csv(table).set_index("file")["mask"]
    with refused(out, "None of the mask files is there"):
        areas(tmp_path / "data/images", out, masks=masks)
    assert areas(table, out, masks=masks) == {"images/0.png": 6 / 16, "images/1.png": 1 / 2}


def test_a_series_has_a_row_for_each_box(tmp_path, out):
    boxes = pd.Series([Box(0, 0, 8, 8), Box(4, 4, 12, 12)], index=["0.png", "0.png"])
    assert areas(album(tmp_path / "photos", 1), out, masks=boxes) == {"0.png": 112 / 256}


def test_masks_of_two_folders_are_not_joined(tmp_path, out):
    (tmp_path / "masks").mkdir()
    for folder in ("cats", "dogs"):
        draw_masks(tmp_path / "masks" / folder, {"0.png": 4})
    assert np.isnan(areas(album(tmp_path / "photos", 1), out, masks=tmp_path / "masks")["0.png"])
    assert "both cats and dogs" in Study.open(out).to_frame().localisation_error[0]


def test_a_subset_gets_the_masks_of_its_files(tmp_path, out):
    album(tmp_path / "photos/cat")
    masks = draw_masks(tmp_path / "masks", {"0.png": 4, "1.png": 8, "2.png": 12})
    part = Subset(ImageFolder(tmp_path / "photos"), [2, 1])
    assert areas(part, out, masks=masks) == {"cat/2.png": 3 / 4, "cat/1.png": 1 / 2}


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}", "{split}_{kind}"])
def test_the_masks_of_another_split_are_refused(tmp_path, out, layout):
    images = album(tmp_path / layout.format(kind="images", split="val"), 1)
    train, val = (tmp_path / layout.format(kind="masks", split=split) for split in ("train", "val"))
    for folder in (train, val):
        folder.mkdir(parents=True)
    with refused(out, "another split"):
        areas(images, out, masks=draw_masks(train, {"0.png": 4}))
    assert areas(images, out, masks=draw_masks(val, {"0.png": 8})) == {"0.png": 1 / 2}


def test_a_study_asks_for_the_label_and_keeps_it(tmp_path, out):
    photos, masks = album(tmp_path / "photos", 2), {"0.png": LABELS == 1, "1.png": LABELS, "2.png": LABELS}
    with refused(out, r"1\.png: The mask holds the labels 0, 1, 2"):
        areas(photos, out, masks=masks)
    assert areas(photos, out, masks=masks, mask_label=[2, 3]) == {"0.png": 1 / 16, "1.png": 1 / 4}
    assert areas(album(photos, 3), out, masks=masks)["2.png"] == 1 / 4
    assert areas(photos, out, masks=masks, mask_label=(3, 2))["2.png"] == 1 / 4
    with refused(out, r"mask_label was \[2, 3\] and is now 1"):
        areas(photos, out, masks=masks, mask_label=1)
    assert areas(photos, out, masks=masks, mask_label=1, recompute="localisation")["2.png"] == 1 / 16


def test_a_study_of_plain_masks_goes_on_with_any_label(tmp_path, out):
    photos, masks = album(tmp_path / "photos", 1), {"0.png": region(4), "1.png": LABELS}
    areas(photos, out, masks=masks)
    assert areas(album(photos, 2), out, masks=masks, mask_label="any") == {"0.png": 1 / 4, "1.png": 5 / 16}


def test_the_true_class_is_the_target_until_it_is_given(tmp_path, out):
    photos, more = album(tmp_path / "photos", 2), {"preprocess": "0..1", "labels": list("wxyz")}
    study = cheap(photos, out, targets=[1, 2], **more)
    assert study.select(truth="y").to_frame().image.tolist() == ["1.png"]
    assert cheap(photos, out, targets=[3, 2], overwrite=True, **more).to_frame().truth.tolist() == [3, 2]
    cheap(photos, out, targets=[3, 2], truth=[0, 0], **more)
    assert cheap(photos, out, targets=[3, 2], **more).to_frame().truth_label.tolist() == ["w", "w"]


def test_a_column_of_true_and_false_is_selected_by_either(tmp_path, out):
    (table := album(tmp_path) / "t.csv").write_text("file,smoker,id\n0.png,TRUE,007\n1.png,false,8\n2.png,True,9")
    study = cheap(table, out, preprocess="0..1")
    chosen = [study.select(**one).to_frame().image.tolist() for one in ({"smoker": True}, {"smoker": False}, {"id": 8})]
    assert chosen == [["0.png", "2.png"], ["1.png"], ["1.png"]]
