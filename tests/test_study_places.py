"""A study moves with its images, and its folder names no others."""

import shutil

import pandas as pd
import pytest
import torch

from tests.study_support import album, cheap, contents, square_mask, watched
from tests.support import cnn, image
from xai_widgets import Study
from xai_widgets.study.store.places import Places


def masked_study(home, **more):
    photos = album(home / "photos", 2)
    (home / "masks").mkdir()
    for name in ("0.png", "1.png"):
        square_mask(home / "masks" / name, 8)
    return cheap(photos, home / "runs/out", masks=home / "masks", metrics=["localisation", "sparseness"], **more)


@pytest.mark.parametrize("was_absolute", [False, True])
def test_a_study_finds_its_images_and_masks_after_a_move(tmp_path, was_absolute):
    home = tmp_path / "private"
    with pytest.MonkeyPatch.context() as patch:
        if was_absolute:  # as version 2 stored them
            patch.setattr(Places, "stored", lambda self, path: path)
        masked_study(home)
    if was_absolute:
        for shard in (home / "runs/out/rows").iterdir():
            pd.read_parquet(shard).drop(columns=["note_tags", "revisions"]).to_parquet(shard)
        assert Study.open(home / "runs/out").to_frame().path[0] == str(home / "photos/0.png")
        cheap(home / "photos", home / "runs/out")
    assert "private" not in (home / "runs/out/manifest.json").read_text()
    for file in contents(home / "runs/out"):
        assert file.suffix == ".json" or "private" not in pd.read_parquet(file).to_csv()

    (tmp_path / "deeper").mkdir()
    home = home.rename(tmp_path / "deeper/moved")
    study = Study.open(home / "runs/out", models={"a": cnn()})
    assert study.to_frame().mask_path.tolist() == [str(home / "masks" / name) for name in ("0.png", "1.png")]
    assert study.select().save(tmp_path / "page.html").read_text().count("data:image") >= 2
    before = contents(home / "runs/out")
    with watched() as cells:
        cheap(home / "photos", home / "runs/out")
    assert not cells
    assert contents(home / "runs/out") == before
    assert cheap(home / "photos", home / "runs/out", methods=["gbp"]).to_frame().mask_area.tolist() == [0.25] * 4


def test_a_study_that_is_opened_through_a_link_finds_its_images(tmp_path):
    masked_study(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "runs/out")
    assert Study.open(tmp_path / "latest").to_frame().path[0] == str(tmp_path / "photos/0.png")
    album(tmp_path / "photos", 3)
    cheap(tmp_path / "photos", tmp_path / "latest")
    assert Study.open(tmp_path / "runs/out").to_frame().path.max() == str(tmp_path / "photos/2.png")


@pytest.mark.parametrize("without_locks", [False, True])
def test_a_study_that_has_moved_alone_resumes(tmp_path, without_locks):
    masked_study(tmp_path)
    out = (tmp_path / "runs/out").rename(tmp_path / "out")
    if without_locks:
        shutil.rmtree(out / ".locks")
    assert (Study.open(out).to_frame().path[0] == str(tmp_path / "photos/0.png")) != without_locks
    with watched() as cells:
        rows = cheap(tmp_path / "photos", out).to_frame()
    assert not cells
    assert rows.path.tolist() == [str(tmp_path / "photos" / name) for name in ("0.png", "1.png")]
    assert rows.mask_path[0] == str(tmp_path / "masks/0.png")


def test_a_path_that_shares_only_the_root_stays_absolute(tmp_path):
    assert Places(tmp_path).stored("/datasets/cat.png") == "/datasets/cat.png"


@pytest.mark.parametrize("was_absolute", [False, True])
def test_specs_and_the_cells_of_a_table_name_no_folders(tmp_path, was_absolute):
    def study_in(home):
        spec = f"{home}/net.py:cnn@{home}/w.pt"
        table = pd.DataFrame({"file": [f"{home}/photos/0.png"], "scan": [f"{home}/raw/0.dcm"]})
        return cheap(table, home / "out", {spec: spec})

    album((home := tmp_path / "private (v2)") / "photos", 1)
    (home / "net.py").write_text("from tests.support import cnn")
    torch.save(cnn().state_dict(), home / "w.pt")
    if was_absolute:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Places, "stored_text", lambda self, text: text)
            study_in(home)
    assert study_in(home).to_frame().scan.tolist() == [f"{home}/raw/0.dcm"]
    for file in contents(home / "out"):
        assert "private" not in (file.read_text() if file.suffix == ".json" else pd.read_parquet(file).to_csv())
    home = home.rename(tmp_path / "moved")
    with watched() as cells:
        assert study_in(home).to_frame().scan.tolist() == [f"{home}/raw/0.dcm"]
    assert not cells


def test_files_that_are_named_by_their_paths_go_by_short_names_unless_stored_otherwise(tmp_path):
    files = sorted(album(tmp_path / "photos", 2).iterdir())
    named = {str(file): file for file in files}
    rows = cheap(named, tmp_path / "new", targets=dict(zip(named, [3, 1], strict=True))).to_frame()
    assert rows[["image", "target"]].to_numpy().tolist() == [["0.png", 3], ["1.png", 1]]
    cheap(named | {"other": image()}, tmp_path / "old")  # keeps the keys, as the earlier releases did
    with watched() as cells:
        assert len(cheap(named, tmp_path / "old").to_frame()) == 3
    assert not cells
