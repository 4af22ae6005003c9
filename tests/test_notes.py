"""A note knows what it is about, and goes when that is mended or dropped."""

import json
import pickle
import warnings

import pyarrow.parquet as pq
import pytest
import torch

from tests.study_support import album, tiny
from tests.support import own_gradient, run
from xai_widgets import Method, Result, Study
from xai_widgets.study.store.shards import encoded
from xai_widgets.study.study import view_of

CONSTANT = Method(lambda model, x, targets: torch.ones_like(x).cumsum(2), name="mine", kind="gradient")
MENDED = Method(own_gradient, name="mine", kind="gradient")
BLANK = Method(lambda model, x, targets: 0 * model(x).sum() * x, name="blank", kind="gradient")


def tags(result):
    return [(str(note), note.severity, note.code, note.methods, note.metric) for note in result.notes]


def coded(result):
    return [one for one in tags(result) if one[2]]


def paper(study, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        return study.save(tmp_path / "table.tex", style="paper").read_text()


def test_tags_outlast_a_file_and_a_pickle_and_version_2_gets_them_too(tmp_path):
    result = run(methods=["gradient", CONSTANT, "smooth_mine", BLANK], metrics=["sensitivity"], sensitivity_samples=2)
    found = {note.code: (note.severity, note.methods, note.metric) for note in result.notes if "mine" in note.methods}
    assert found["ignores_input"] == ("caution", ("mine", "smooth_mine"), "sensitivity")
    assert found["ignores_model"] == ("caution", ("mine", "smooth_mine"), None)
    file = result.save(tmp_path / "result.json")
    assert tags(Result.open(file)) == tags(result)
    assert [vars(note) for note in pickle.loads(pickle.dumps(result.notes))] == list(map(vars, result.notes))

    old = json.loads(file.read_text()) | {"format_version": 2}
    del old["note_tags"]
    file.write_text(json.dumps(old))
    assert coded(Result.open(file)) == coded(result)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("ending", ["recompute", "drop"])
def test_a_caution_goes_with_its_method(tmp_path, ending, version):
    photos, out = album(tmp_path / "photos", 2), tmp_path / "out"
    study = tiny(photos, out, methods=["gradient", CONSTANT, BLANK], metrics=["sensitivity"])
    for shard in (out / "rows").iterdir() if version == 2 else ():
        table = pq.read_table(shard).drop_columns(["note_tags", "revisions"])
        shard.write_bytes(encoded(table, view_of(study).manifest["id"]))
    text = paper(study, tmp_path)
    assert r"\ddagger" in next(line for line in text.splitlines() if line.startswith("mine"))
    assert "blank has 2 blank maps" in text

    if ending == "drop":
        study.drop(methods="mine")
    else:
        tiny(photos, out, methods=[MENDED, BLANK], recompute="mine")
    rows = Study.open(out).to_frame()
    assert not rows.notes.str.contains("mine").any()
    assert rows.notes[rows.method == "blank"].str.contains("blank's map is all zero").all()
    assert not any(r"\ddagger" in line for line in paper(study, tmp_path).splitlines() if line.startswith("mine"))


def test_a_caution_about_a_metric_goes_with_it(tmp_path):
    study = tiny(album(tmp_path / "photos", 1), tmp_path, methods=[CONSTANT], metrics=["sensitivity", "sparseness"])
    assert "gives the same map" in study.to_frame().notes[0]
    notes = study.drop(metrics="sensitivity").to_frame().notes[0]
    assert "gives the same map" not in notes
    assert "never ran the model" in notes
