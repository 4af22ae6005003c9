import os
import subprocess
import sys
import zipfile

import pytest

from tests.browser.hosts import ROOT, jupyter
from tests.saved_files import view_in
from tests.support import run
from tests.test_study import fill
from xai_widgets import Result, Study
from xai_widgets.cli import main
from xai_widgets.export.html import bundle
from xai_widgets.settings import DECLARED

MODEL = ["--model", "tests.support:cnn", "--n-samples", "4", "--ig-steps", "6", "--preprocess", "imagenet"]


@pytest.fixture
def photos(tmp_path):
    return fill(tmp_path / "photos", 4)


def test_explain_gives_evaluates_numbers(photos, tmp_path, capsys):
    picture, out = photos / "cats/000.png", tmp_path / "new" / "a.json"
    flags = ["--methods", "ig,gbp", "--target", "b", "--labels", "a,b,c,d", "--perturbation", "square", "--seed", "3"]
    assert main(["explain", str(picture), *MODEL, *flags, "--out", str(out), "--out", str(tmp_path / "a.png")]) == 0
    assert (
        Result.open(out).scores
        == run(None, picture, methods=["ig", "gbp"], target=1, perturbation="square", seed=3).scores
    )
    printed = capsys.readouterr()
    assert "Integrated Gradients" in printed.out
    assert "pass/s" in printed.err
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize("command", ["explain", "compare"])
def test_every_keyword_is_a_flag(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert [name for name in DECLARED if f"--{name.replace('_', '-')} " not in text] == []


@pytest.mark.parametrize(
    "flags", [["--noise-std", "-1"], ["--out", "a.doc"], ["--labels", "none.txt"], ["--model", "what"], ["--clip", "3"]]
)
def test_bad_input_prints_one_message_and_exits_with_2(photos, tmp_path, capsys, flags):
    assert main(["explain", str(photos / "cats/000.png"), *MODEL, "--out", str(tmp_path / "a.png"), *flags]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not (tmp_path / "a.png").exists()


def test_compare_estimates_runs_refuses_and_reports(photos, tmp_path, capsys):
    out = tmp_path / "out"
    command = [
        "compare",
        *MODEL,
        "--model",
        "b=tests.support:cnn",
        "--layer",
        "b=features.2",
        "--images",
        str(photos),
        "--out",
        str(out),
    ]
    assert main([*command, "--dry-run"]) == 0
    assert "MB on disk for 24 rows" in capsys.readouterr().out
    assert not out.exists()
    assert main(command) == 0
    assert "8 of 8" in capsys.readouterr().out
    cams = Study.open(out).to_frame().query("method == 'grad_cam'")
    assert cams.infidelity.nunique() == 8
    assert main([*command, "--radius", "0.5"]) == 2
    assert "radius was 0.02" in capsys.readouterr().err
    assert main(["report", str(out), "--out", str(tmp_path / "a.html")]) == 0
    assert "Guided Backprop" in (tmp_path / "a.html").read_text()
    assert main(["report", str(photos), "--out", str(tmp_path / "a.html")]) == 2


def test_demo_opens_a_writable_copy_and_passes_options_on(tmp_path):
    with jupyter(tmp_path, ("xai_widgets", "demo")) as server:
        assert b"MetricExplorer(examples.resnet18()" in server.call("api/contents/quick_start.ipynb")
    assert os.access(tmp_path / "xai-widgets-demo/quick_start.ipynb", os.W_OK)


def test_the_wheel_works_outside_the_checkout(photos, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = [name.rpartition("/")[2] for name in wheel.namelist()]
    assert {"py.typed", "LICENSE", "views.js", "views.css", "quick_start.ipynb"} <= set(names)
    script = f"""
import torch, xai_widgets
assert {str(tmp_path)!r} in xai_widgets.__file__
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 2))
xai_widgets.MetricExplorer(model, {str(photos / "cats/000.png")!r}, preprocess="0..1").save("a.html")
"""
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *filter(None, sys.path)])},
        check=True,
    )
    assert bundle("js") in (tmp_path / "a.html").read_text("utf-8")
    assert view_in(tmp_path / "a.html")["result"]["image"] == "000.png"
