"""A reopened study shows what its rows were made from, or says what is missing."""

import shutil

import numpy as np
import pytest

from tests.study_support import album, cheap
from tests.support import cnn, image, own_gradient
from xai_widgets import InputError, Method, Metric, Study, StudyExplorer

GIVEN = {"models": {"a": cnn()}, "images": {"x": image()}}
PEAK = Metric(lambda attribution: attribution.max(), name="mine", better="higher")
OWN = Method(own_gradient, "own", "gradient")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    cheap(GIVEN["images"], folder := tmp_path_factory.mktemp("study"), methods=[OWN], metrics=["sparseness", PEAK])
    return folder


def opened(out, **given):
    explorer = StudyExplorer(out, **GIVEN | {"methods": [OWN]} | given)
    try:
        return explorer.explore("a", "x").wait()
    finally:
        explorer.close()


def test_other_code_with_the_same_numbers_is_accepted(out):
    result = opened(out, metrics=[Metric(lambda attribution: -(-attribution).min(), name="mine", better="higher")])
    assert result.scores["own"].mine == pytest.approx(Study.open(out).to_frame().mine[0], rel=1e-4)
    assert not [note for note in result.notes if "mine" in note]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"metrics": [Metric(lambda attribution: attribution.min(), name="mine", better="higher")]}, "metric mine"),
        ({"metrics": [Metric(PEAK.fn, name="mine", better="lower")]}, "metric mine"),
        ({"methods": [Method(own_gradient, "own", "relevance")]}, "method own"),
    ],
)
def test_another_metric_or_method_of_the_same_name_is_refused(out, given, words):
    with pytest.raises(InputError, match=f"Your {words} has changed"):
        opened(out, **given)


def test_a_metric_that_is_not_passed_gets_a_caution(out):
    (caution,) = (note for note in opened(out).record.cautions if "mine" in note)
    assert "metrics=[...]" in caution


def test_a_page_says_which_picture_is_lost_and_is_refused_if_all_are(tmp_path):
    photos, page = album(tmp_path / "photos", 2), tmp_path / "page.html"
    cheap(photos, tmp_path / "out", preprocess="0..1")
    study = Study.open(tmp_path / "out", models=GIVEN["models"], preprocess="0..1")
    (photos / "0.png").unlink()
    before = study.select().save(page).read_text()
    assert (before.count('src="data:image/'), before.count("0.png is missing")) == (2, 1)
    shutil.rmtree(photos)
    with pytest.raises(InputError, match=r"no picture.*images=\.\.\."):
        study.select().save(page)
    assert page.read_text() == before


def test_a_saved_map_that_has_changed_is_refused_and_one_that_is_lost_is_named(tmp_path):
    (maps := tmp_path / "maps").mkdir()
    np.save(maps / "x.npy", np.eye(4))
    study = cheap(GIVEN["images"], tmp_path / "out", methods=["gradient", Method.from_maps(maps)])
    np.save(maps / "x.npy", 1 - np.eye(4))
    explorer = StudyExplorer(study)
    for show in (lambda: study.select().save(tmp_path / "page.html"), lambda: explorer.explore("a", "x")):
        with pytest.raises(InputError, match="not the one that was scored"):
            show()
    explorer.close()
    (maps / "x.npy").unlink()
    assert "is not drawn: there is no file x.npy" in study.select().save(tmp_path / "page.html").read_text()
