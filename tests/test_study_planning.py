"""Tables that choose the images, the work that planning takes, and the layout of Ray's actors."""

import hashlib
import sys
import tracemalloc

import pandas as pd
import pytest

from tests.study_support import album, cheap, paint, refused
from tests.support import cnn
from xai_widgets import InputError
from xai_widgets.study.inputs.items import Item
from xai_widgets.study.run.plan import Options, Plan
from xai_widgets.study.run.ray.resources import ActorResources, share_resources
from xai_widgets.study.run.work import Work
from xai_widgets.study.store.folder import Store

TABLE = "path;class;site;dose;id;seed\nimg/0.png;1;north;0.5;007;4\nimg\\2.png;3;;2;010;5\n"


@pytest.fixture
def table(tmp_path):
    album(tmp_path / "img")
    (tmp_path / "labels.csv").write_text(TABLE)
    return tmp_path / "labels.csv"


def test_a_table_chooses_images_and_its_columns_reach_the_rows(table, tmp_path):
    study = cheap(table, tmp_path / "out", target_column="class")
    rows = study.to_frame()[["image", "target", "site", "dose", "id", "table_seed"]].fillna({"site": "-"})
    assert rows.to_numpy().tolist() == [["img/0.png", 1, "north", 0.5, "007", 4], ["img/2.png", 3, "-", 2.0, "010", 5]]
    assert study.summary().by("dose").sparseness.tolist() == study.to_frame().sparseness.tolist()


def test_an_edited_table_updates_its_columns_and_a_folder_run_keeps_them(table, tmp_path):
    cheap(table, tmp_path / "out")
    table.write_text(TABLE.replace(";0.5;", ";high;"))
    assert cheap(table, tmp_path / "out").to_frame().dose.tolist() == ["high", "2"]
    rows = cheap(tmp_path / "img", tmp_path / "out", methods=["grad_cam"]).to_frame()
    assert rows.groupby("image").dose.count().to_dict() == {"img/0.png": 2, "img/1.png": 0, "img/2.png": 2}


def test_a_data_frame_chooses_images(table, tmp_path):
    frame = pd.DataFrame({"file": [str(tmp_path / "img/1.png")], "site": ["south"]}, index=[7])
    assert cheap(frame, tmp_path / "out").to_frame()[["image", "site"]].to_numpy().tolist() == [["1.png", "south"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TABLE + "img/0.png;2;north;0.5;007;4", "line 4 lists img/0.png again"),
        (TABLE + "img/1;2;north;0.5;007;4", "line 4.*with its suffix"),
        (TABLE.replace("img", "photos"), "None of the files.*relative to"),
    ],
)
def test_a_bad_table_of_images_names_the_cause(table, tmp_path, text, words):
    table.write_text(text)
    with refused(tmp_path / "out", words):
        cheap(table, tmp_path / "out")


def calls_to_plan(folder, classes):
    """Of Python and C functions, with an image in each class's folder."""
    names = [f"n{index:05d}" for index in range(classes)]
    picture = (paint(folder, {f"{names[0]}/0.png": 0}) / names[0] / "0.png").read_bytes()
    for name in names:
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "0.png").write_bytes(picture)
    model, calls = cnn(classes=classes), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        options = Options(targets="folders", truth={f"{name}/0": name.upper() for name in names})
        Work(
            Plan(
                Store(folder / "out"),
                {"a": model},
                folder,
                {"labels": names, "preprocess": "0..1"},
                options,
                remote=False,
            )
        )
    finally:
        sys.setprofile(None)
    return len(calls)


def test_planning_grows_linearly_with_images_and_classes(tmp_path):
    _, few, more, most = (calls_to_plan(tmp_path / str(count), count) for count in (2, 100, 200, 400))  # one warms up
    assert most - more == pytest.approx(2 * (more - few), rel=0.1)


def test_a_large_file_is_hashed_as_a_stream(tmp_path):
    path = paint(tmp_path, {"large.tif": 0}) / "large.tif"
    with path.open("ab") as file:
        file.truncate(40 * 2**20)
    wanted, item = hashlib.sha256(path.read_bytes()).hexdigest()[:24], Item("large", path)
    tracemalloc.start()
    try:
        digest, loaded, peak = item.digest(), item.load(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (digest, loaded.digest, loaded.decoded.pixels.shape) == (wanted, wanted, (16, 16, 3))
    assert peak < 4 * 2**20


@pytest.mark.parametrize(
    ("gpus", "usable", "device", "workers", "wanted"),
    [
        (1, False, None, 8, ActorResources(8, 2, 2, 0, "cpu")),
        (2, True, None, 8, ActorResources(2, 4, 0, 1, None)),
        (2, True, "cpu", None, ActorResources(16, 1, 1, 0, "cpu")),
        (2, True, "cuda:1", 8, ActorResources(1, 16, 0, 0, "cuda:1")),
    ],
)
def test_actors_get_only_gpus_that_torch_can_use(gpus, usable, device, workers, wanted):
    nodes = [{"CPU": 16, "GPU": gpus}]
    assert share_resources(nodes, device, workers, is_this_machine=True, gpus_work=lambda: usable) == wanted


def test_a_numbered_gpu_is_refused_on_a_cluster():
    with pytest.raises(InputError, match="device='cuda'"):
        share_resources([{"CPU": 4, "GPU": 2}], "cuda:1", None, is_this_machine=False, gpus_work=lambda: True)
