"""The three widgets on Colab's packages, and on the oldest that pyproject.toml allows."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from playwright.sync_api import expect

from tests.browser import hosts, screen
from tests.browser.hosts import ROOT, command, kernel_says, open_notebook
from tests.browser.screen import assert_shows_evaluates_numbers, drag, settled
from tests.conftest import skip_unless_ci

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CELLS = [
    screen.SETUP,
    screen.SHOW,
    "ToyExplorer()",
    "StudyExplorer(compare({'a': cnn()}, {'i': pixels(0), 'j': pixels(1)}, out='study', progress=False, "
    "preprocess='imagenet', **settings))",
]


def pins(name):
    lines = (ROOT / f".ci/{name}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def overlay(name):
    if not (folder := ROOT / "build/packages" / name).exists():
        skip_unless_ci(f"run 'make build/packages/{name}' first")
    return folder


def test_the_oldest_set_is_the_lower_bounds():
    for requirement in map(Requirement, PROJECT["dependencies"]):
        (bound,) = requirement.specifier
        assert Version(pins("oldest")[requirement.name]) == Version(bound.version)


def test_colabs_versions_are_within_our_bounds():
    shipped = pins("colab")
    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["demo"]):
        assert requirement.name not in shipped or shipped[requirement.name] in requirement.specifier


@pytest.mark.slow
def test_pip_would_replace_none_of_colabs_packages():
    flags = ["--dry-run", "--no-index", "--quiet", "--report", "-"]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", *flags, *PROJECT["dependencies"]],
        env=os.environ | {"PYTHONPATH": str(overlay("colab"))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["install"] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["colab", "oldest"])
def test_the_three_widgets(browser, tmp_path, name):
    """The kernel and anywidget's script are the old ones. The server and the page are the newest JupyterLab's."""
    packages, kernel = overlay(name), tmp_path / "host/kernels/python3"
    kernel.mkdir(parents=True)
    start = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, (packages, ROOT)))}
    (kernel / "kernel.json").write_text(json.dumps({"argv": start, "display_name": name, "env": variables}))
    places = os.pathsep.join(map(str, (tmp_path / "host", packages / "share/jupyter")))
    with hosts.jupyter(tmp_path, JUPYTER_PATH=places) as server, screen.new_page(browser) as page:
        open_notebook(page, server, name, CELLS)
        command(page, "notebook:run-all-cells")
        page.wait_for_selector(".xai-study, .jp-OutputArea-output:has-text('Traceback')")
        assert "Traceback" not in page.locator(".jp-Notebook").inner_text()
        view = settled(page.locator(".xai-explorer"))
        drag(view, "Noise std", 0.5, 0.7)
        assert assert_shows_evaluates_numbers(view)["noise_std"] > 0.03

        toy = settled(page.locator(".xai-toy"))
        toy.get_by_role("button", name="Only the score changes").click()
        expect(toy.get_by_role("status")).to_contain_text("sensitivity is 0")

        settled(page.locator(".xai-study")).locator(".xai-thumbnail").first.click()
        settled(page.locator(".jp-Cell").nth(3).locator(".xai-explorer"))

        for module in ("anywidget", "ipywidgets", "IPython", "traitlets", "numpy", "pandas", "matplotlib"):
            assert kernel_says(page, f"import {module}; print({module}.__version__)") == pins(name)[module.lower()]
        kernel_says(page, "made = []")
        for cell in "aba":  # as Colab names its cells
            kernel_says(page, "made.append(MetricExplorer(cnn(), image(), **settings))", colab={"cell_id": cell})
        assert kernel_says(page, "print([explorer.comm is None for explorer in made])") == "[True, False, False]"
