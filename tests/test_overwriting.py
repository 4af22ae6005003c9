"""No save replaces an input, or LaTeX that someone else wrote."""

import numpy as np
import pytest
from matplotlib.image import imsave
from PIL import Image

from tests.study_support import album, cheap, refused, square_mask
from tests.support import cnn, run
from xai_widgets import Evaluator, Method, MetricExplorer, Result, Study, StudyExplorer, inspect_removal

QUICK = {"metrics": ["sparseness"], "preprocess": "imagenet"}


@pytest.fixture
def home(tmp_path):
    album(tmp_path, 1)
    square_mask(tmp_path / "mask.png", 8)
    np.savez(tmp_path / "maps.npz", **{"0": np.eye(16)})
    return tmp_path


def explored(model, img, **settings):
    explorer = MetricExplorer(model, img, **settings)
    try:
        return explorer.wait()
    finally:
        explorer.close()


MAKERS = {
    "evaluate": run,
    "evaluator": lambda model, img, **settings: Evaluator(model, **settings).evaluate(img),
    "explorer": explored,
    "analysis": lambda model, img, metrics, **settings: inspect_removal(model, img, **settings).result,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_result_is_not_saved_over_its_inputs(home, make, monkeypatch):
    monkeypatch.chdir(home)
    settings = {"mask": "mask.png", "methods": [Method.from_maps("maps.npz")], "removal_samples": 2} | QUICK
    result = make(cnn(), "0.png", **settings)
    monkeypatch.chdir(home.parent)
    (home / "link.png").symlink_to("0.png")
    for name in ("0.png", "link.png", "mask.png", "maps.npz"):
        with refused(home, "one of the inputs"):
            result.save(home / name)
    assert result.save(home / "own.npz") == result.save(home / "own.npz")


@pytest.mark.parametrize("opened", [Image.open, lambda path: path.open("rb")])
def test_the_file_behind_an_opened_picture_is_an_input(home, opened):
    with opened(home / "0.png") as img, opened(home / "mask.png") as mask:
        result = run(img=img, mask=mask, methods=["gradient"], **QUICK)
    for one in (result, run(img=result.input, **result.settings)):
        with refused(home, "one of the inputs"):
            one.save(home / "mask.png")
    with refused(home, "one of the inputs"):
        result.save(home / "0.png")


def test_a_row_of_a_study_is_not_saved_over_its_inputs(home):
    study = cheap(
        [home / "0.png"], home / "out", masks=[home / "mask.png"], methods=[Method.from_maps(home / "maps.npz")]
    )
    overview = StudyExplorer(study)
    explorer = overview.explore("a", "0.png")
    for name in ("0.png", "mask.png", "maps.npz"):
        with refused(home, "one of the inputs"):
            explorer.save(home / name)
    explorer.close(), overview.close()


def test_a_reopened_study_is_not_saved_over_the_table_that_it_was_given(home):
    cheap([home / "0.png"], home / "out")
    (home / "files.csv").write_text("file\n0.png\n")
    study = Study.open(home / "out", images=home / "files.csv")
    for one in (study, study.select()):
        with refused(home, "one of the inputs"):
            one.save(home / "files.csv")


def test_only_our_own_latex_is_replaced(home):
    result, study, file = run(methods=["gradient"], **QUICK), cheap([home / "0.png"], home / "out"), home / "paper.tex"
    savers = [result.save, study.save, lambda path: study.save(path, style="paper")]
    file.touch()
    ours = [save(file).read_text() for save in savers]
    file.write_bytes(ours[2].replace("\n", "\r\n").encode())  # as git checks it out on Windows
    result.save(file)
    (home / "paper.bib").unlink()
    for text in (r"\documentclass{article}", ours[0] + "Our results show", ours[2] + r"\begin{table}\end{table}"):
        file.write_text(text)
        for save in savers:
            with refused(home, "did not write"):
                save(file)


def test_a_reopened_result_is_not_saved_over_its_picture_or_its_mask(home):
    result = run(img=home / "0.png", mask=home / "mask.png", methods=["gradient"], **QUICK)
    reopened = Result.open(result.save(home / "result.json"))
    imsave(home / "0.png", np.eye(4))  # which leaves the tag that our first figures had
    for name in ("0.png", "mask.png"):
        with refused(home, "did not draw"):
            reopened.save(home / name)
    assert reopened.save(home / "figure.png") == reopened.save(home / "figure.png")
