import subprocess
import sys

import nbformat
import pytest

from tests.browser.hosts import ROOT, private_environment, write_notebook
from tests.stand_ins import save_stand_ins

pytestmark = pytest.mark.slow
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
SHORTER = {"which_method.ipynb": ("-p", "crops", "2")}  # the whole races take minutes


def execute(source, folder, tool="papermill", parameters=(), **variables):
    done = folder / "done.ipynb"
    command = (
        ["papermill", source, done, *parameters]
        if tool == "papermill"
        else ["nbconvert", "--execute", "--to", "notebook", source, "--output", done]
    )
    ran = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=folder,
        env=private_environment(folder) | variables,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    return [output for cell in nbformat.read(done, 4).cells for output in cell.get("outputs", [])]


def pictures(outputs):
    return [output.data for output in outputs if "image/png" in output.get("data", {})]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_shows_a_picture(name, tmp_path, resnet18):
    save_stand_ins(tmp_path, (ROOT / "notebooks" / name).read_text(encoding="utf-8"))
    outputs = execute(ROOT / "notebooks" / name, tmp_path, parameters=SHORTER.get(name, ()))
    assert pictures(outputs)
    assert "Computing." not in str(outputs)
    assert "explorer failed" not in str(outputs)


def test_with_no_network_the_demo_says_so_and_uses_digits(tmp_path):
    outputs = execute(
        ROOT / "notebooks/quick_start.ipynb",
        tmp_path,
        HF_HUB_OFFLINE="1",
        HF_HOME=str(tmp_path),
        HF_HUB_CACHE=str(tmp_path),
    )
    assert "could not be downloaded" in str(outputs)
    assert pictures(outputs)[0]["text/plain"].startswith("digit 0")


def test_nbconvert_waits_for_the_last_settings(tmp_path):
    cells = [
        "from tests.support import *\nfrom xai_widgets import *\nexplorer = MetricExplorer(cnn(), image(), "
        "n_samples=300)\nexplorer",
        "explorer.noise_std = 0.25",
    ]
    (picture,) = pictures(execute(write_notebook(tmp_path / "a.ipynb", cells), tmp_path, "nbconvert"))
    assert "σ = 0.25, 300 draws" in picture["text/plain"]
    assert picture["image/png"].strip() in picture["text/html"]
