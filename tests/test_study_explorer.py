"""StudyExplorer from the kernel's side. tests/browser has the view."""

import csv
import json

import pandas as pd
import pytest
from PIL import Image

from tests.explorers import exported, shown
from tests.support import cnn, pixels
from xai_widgets import Box, Metric, StudyExplorer, compare

IMAGES = {f"i{n}": pixels(n) for n in range(6)}
QUICK = {"methods": ["gradient", "gradcam"], "n_samples": 2, "removal_samples": 2, "progress": False}
QUICK |= {"preprocess": "imagenet"}


def peak(attribution):
    return attribution.max()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    masks = {name: Box(0, 0, 12, 10) for name in list(IMAGES)[:4]}
    metrics = ["removal", "infidelity", "localisation", Metric(peak, better="lower")]
    out = tmp_path_factory.mktemp("study")
    return compare({"a": cnn()}, IMAGES, out=out, masks=masks, targets=[0, 1, 2] * 2, metrics=metrics, **QUICK)


@pytest.fixture
def widget(study):
    yield (made := StudyExplorer(study))
    made.close()


def select(widget, **changes):
    widget._overview._handle_custom_msg({"type": "select", "changes": changes}, [])
    return json.loads(json.dumps(shown(widget._overview), allow_nan=False))


def test_each_cell_has_its_own_count(widget):
    view = select(widget)
    counts = {key: cell["images"] for key, cell in view["rows"][0]["cells"].items()}
    assert (counts["removal_gain"], counts["mass_in_mask"], counts["peak"]) == (6, 4, 6)
    assert list(view["verdicts"]) == ["removal", "infidelity"]


def test_every_column_sorts_with_empty_cells_last(study, widget):
    rows = study.to_frame().query("method == 'gradient'")
    for column in select(widget)["columns"]:
        view = select(widget, method="gradient", sort=column["key"], descending=True)
        wanted = rows.sort_values(column["key"], ascending=False, kind="stable").image
        assert [one["image"] for one in view["images"]] == list(wanted) == list(widget.selection.to_frame().image)


def test_a_filter_narrows_the_images_and_a_refused_one_changes_nothing(widget):
    view = select(widget, target=1, limit=1)
    assert (len(view["images"]), view["matching"]) == (1, 2)
    assert view["images"][0]["image"] in ("i1", "i4")
    refused = select(widget, sort="nope")
    assert "nope" in refused["notice"]
    assert refused["choice"] == view["choice"]
    assert select(widget, target=3)["images"] == []


def test_an_image_opens_with_its_mask_and_the_users_metric(study, widget):
    row = study.to_frame().query("method == 'gradient' and image == 'i2'").iloc[0]
    score = widget.explore("a", "i2").wait().scores["gradient"]
    assert (score.mass_in_mask, score.peak) == pytest.approx((row.mass_in_mask, row.peak), rel=1e-3)


def test_an_opened_images_files_name_it_and_the_studys_model(widget):
    (explorer := widget.explore("a", "i2")).wait()
    row = next(csv.DictReader(exported(explorer, ".csv").splitlines()))
    assert (row["model"], row["image"]) == ("a", "i2")


def test_a_study_with_no_verdict_has_a_screen_too(tmp_path):
    widget = StudyExplorer(compare({"a": cnn()}, IMAGES, out=tmp_path, metrics="sparseness", **QUICK))
    view = select(widget)
    widget.close()
    assert (view["questions"], view["choice"]["sort"], len(view["images"])) == ([], "sparseness", 6)


def test_the_table_has_what_a_blind_map_scores(study, widget):
    area = study.to_frame().mask_area.mean()
    assert select(widget)["chance"]["a"]["mass_in_mask"] == f"{area:.0%}"


def test_an_audit_has_the_true_classes_and_the_users_columns(tmp_path):
    table = pd.DataFrame({"file": [str(tmp_path / f"{n}.png") for n in range(3)], "class": [0, 1, 1]})
    table = table.assign(patient=[12346, None, 12345], site=["b", "c", "a"])
    for n, file in enumerate(table.file):
        Image.fromarray(pixels(n)).save(file)
    study = compare({"a": cnn()}, table, truth_column="class", out=tmp_path / "study", **QUICK)
    widget, rows = StudyExplorer(study), study.to_frame().drop_duplicates("image").set_index("image")
    view = select(widget, sort="patient", descending=False)
    assert [one["text"] for one in view["images"]] == ["12345", "12346", "–"]
    assert view["plotted"] == "removal_gain"
    wrong = {one["image"]: one["mistake"] for one in view["images"] if one["mistake"]}
    assert wrong == {image: f"true: {row.truth_label}" for image, row in rows.iterrows() if not row.correct} != {}
    assert [one["text"] for one in select(widget, sort="site", truth=1)["images"]] == ["a", "c"]
    assert b"the true class is class 1" in widget.selection.html_page()
    widget.close()
