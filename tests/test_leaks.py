"""Nothing that is shown, saved or sent names the user's folders, or holds a formula."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.explorers import shown
from tests.study_support import CHEAP, album, cheap
from tests.support import cnn, image, run
from tests.test_exports import FIXTURES
from xai_widgets import Method, Metric, Result, Study, StudyExplorer
from xai_widgets.paths import file_name, short_names, without_folders

SECRET = "Patient O'Neil (2024)"
NET = "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(768, 3))\n"
TEXTS = ("svg", "html", "csv", "md", "tex")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("there is no file /home/ann/maps/0.npy", "there is no file 0.npy"),
        ("No such file: '/home/Ann Lee/My Data (old)/a b.png'", "No such file: 'a b.png'"),
        ("/a/b.npz cannot be read (x/y is 1/2)", "b.npz cannot be read (x/y is 1/2)"),
        ("/home/o'neil/maps has no 'cats/1'", "maps has no 'cats/1'"),
        ("/a/b/net.py:build@/c/d/best.pt", "net.py:build@best.pt"),
        ("/a/b/net.py:build@runs/best.pt", "net.py:build@runs/best.pt"),
        ("hf:/data/vit-base", "hf:vit-base"),
        ("hf:/data/vit-base/", "hf:vit-base"),
        ("from /a/b to /c/d", "from b to d"),
        (r"C:\Users\Ann Lee\net.py:build@D:/runs/best.pt", "net.py:build@best.pt"),
        (r"No such file: 'C:\\Users\\ann\\0.png'", "No such file: '0.png'"),
        (r"\\server\share\0.png and file:///home/ann/1.png", "0.png and 1.png"),
    ],
)
def test_a_path_is_cut_to_its_name(text, wanted):
    assert without_folders(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "hf:google/vit-base",
        "see https://pytorch.org/docs/a",
        "a / b / c",
        "f(x)/2/n",
        "../a/0.png",
        "</a></b>",
        "1/2/3",
    ],
)
def test_other_slashes_stay(text):
    assert without_folders(text) == text


def test_labels_stay_and_names_stay_apart():
    assert [file_name(cell) for cell in ("/m/01g317", "/a/b.png", "a/b.png")] == ["/m/01g317", "b.png", "a/b.png"]
    names = short_names(["/a/net.py:f", "/b/net.py:f", "net.py:f"])
    assert list(names.values()) == ["net.py:f (2)", "net.py:f (3)", "net.py:f"]


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / SECRET).mkdir()
    (folder / "net.py").write_text(NET)
    return folder


def failing(home):
    """A method and a metric whose errors name a file."""
    method = Method(lambda model, inputs, targets: np.load(home / "lost.npy"), "lost", "relevance")
    return method, Metric(lambda attribution: np.load(home / "gone.npy"), "gone")


def assert_no_leak(texts):
    assert [name for name, text in texts.items() if "Patient" in text or "Neil" in text] == []


def saved(thing, folder, suffixes):
    return {suffix: thing.save(folder / f"saved.{suffix}").read_text() for suffix in suffixes}


def test_a_result_and_an_explorer_name_files_without_their_folders(home, tmp_path, make):
    method, metric = failing(home)
    given = f"{home}/net.py:build", album(home / "photos", 1) / "0.png"
    settings = {"methods": ["gradient", method, Method.from_maps(home)], "metrics": [metric], "preprocess": "0..1"}
    explorer = make(*given, **settings)
    result = explorer.wait()
    shown(explorer)
    texts = saved(result, tmp_path, (*TEXTS, "json")) | {"repr": repr(result), "frame": result.to_frame().to_csv()}
    assert_no_leak(texts | {"state": str(explorer.get_state()), "still": str(result._repr_mimebundle_())})
    for name in ("net.py:build", "lost.npy", "gone.npy", "0.npy"):
        assert name in texts["repr"]


def test_a_released_result_loses_its_folders_when_it_is_saved_again(tmp_path):
    document, reason = json.loads((FIXTURES / "result-v2.json").read_text()), f"there is no file /{SECRET}/0.npy"
    score = next(iter(document["scores"].values()))
    score["unavailable"] = next(iter(score["cells"].values()))["failure"] = reason
    document["notes"].append(reason), document["cautions"].append(reason)
    (tmp_path / "old.json").write_text(json.dumps(document | {"model": f"/{SECRET}/net.py:build"}))
    opened = Result.open(tmp_path / "old.json")
    assert_no_leak(saved(opened, tmp_path, (*TEXTS, "json")))
    assert opened.notes[-1] == "there is no file 0.npy"
    assert opened.notes[-1] in opened.record.cautions


def test_a_study_names_files_and_an_unnamed_model_without_their_folders(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    photos, spec, (method, metric) = album(home / "photos", 2), f"{home}/net.py:build", failing(home)
    (photos / "2.png").write_bytes(b"no picture")
    files = sorted(map(str, photos.iterdir()))
    table = pd.DataFrame({"file": files, "scan": [f"{home}/{index}.dcm" for index in range(3)]})
    settings = {"methods": ["gradient", method, Method.from_maps(home)], "metrics": ["sparseness", metric]}
    study = cheap(table, home / "out", {spec: spec}, preprocess={spec: "0..1"}, file_column="file", **settings)
    selection = study.select(model=spec, sort="scan", scan=list(table.scan))
    with pytest.warns(UserWarning, match="has no map") as told:
        paper = study.save(tmp_path / "paper.tex", style="paper", titles={spec: "Mine"}).read_text()
    explorer = StudyExplorer(study)
    explorer._overview._on_select({"changes": {"sort": "scan"}})
    explorer.explore(spec, selection.to_frame().image[0]).wait()
    for widget in explorer.children:
        shown(widget)
    assert_no_leak(
        saved(study, tmp_path, TEXTS) | {"paper": paper, "warnings": str([str(one.message) for one in told])}
    )
    assert_no_leak(saved(selection, tmp_path, ("csv", "html")))
    assert_no_leak({type(one).__name__: repr(one) for one in (study, study.summary(), selection)})
    assert_no_leak({type(one).__name__: str(one.get_state()) for one in explorer.children})
    explorer.close()
    assert set(study.to_frame().model) == {"net.py:build"}
    assert set(pd.read_csv(tmp_path / "saved.csv").path) == {"0.png", "1.png", "2.png"}


def test_the_errors_and_notes_that_a_study_has_stored_lose_their_folders(tmp_path):
    cheap([image()], out := tmp_path / "study")
    (shard,) = (out / "rows").iterdir()
    rows = pd.read_parquet(shard)
    rows.loc[0, ["error", "notes"]] = f"there is no file /{SECRET}/0.npy"
    rows.to_parquet(shard)
    study = Study.open(out)
    texts = saved(study, tmp_path, TEXTS)
    assert_no_leak(texts | {"rows": saved(study.select(), tmp_path, ["csv"])["csv"]})
    assert texts["md"].count("there is no file 0.npy") == 2


def test_a_selection_shortens_an_image_that_is_named_by_its_path(tmp_path):
    texts = saved(cheap({f"/{SECRET}/scan.png": image()}, tmp_path / "out").select(), tmp_path, ("csv", "html"))
    assert_no_leak(texts)
    assert "1. scan.png" in texts["html"]


def test_a_csv_header_is_no_formula(tmp_path):
    metric = Metric(lambda attribution: attribution.max(), name="=1+1", better="higher")
    table = pd.DataFrame({"file": [str(album(tmp_path / "photos", 1) / "0.png")], "@site": ["north"]})
    study = cheap(table, tmp_path / "out", metrics=[metric], preprocess="0..1")
    for thing in (run(cnn(), **CHEAP | {"metrics": [metric]}), study, study.select()):
        header = next(csv.reader(io.StringIO(thing.save(tmp_path / "a.csv").read_text("utf-8-sig"))))
        assert "'=1+1" in header
        assert not [name for name in header if name[0] in "=@"]
    assert "'@site" in header
