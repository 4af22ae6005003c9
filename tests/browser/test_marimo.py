import sys

import pytest
from playwright.sync_api import expect

from tests.browser import hosts, screen
from tests.browser.screen import assert_shows_evaluates_numbers, drag, settled

pytestmark = pytest.mark.slow
NOTEBOOK = """import marimo

app = marimo.App(width="full")

@app.cell
def _():
    import xai_widgets as xai
    from tests import support
    settings = dict(n_samples=4, ig_steps=6, preprocess="imagenet")
    xai.MetricExplorer(support.cnn(), support.image(), **settings)

@app.cell
def _(xai):
    xai.ToyExplorer()

@app.cell
def _(xai, support, settings):
    _images = {"first": support.pixels(0), "second": support.pixels(1)}
    xai.StudyExplorer(xai.compare({"a": support.cnn()}, _images, out="study", progress=False, **settings))
"""


def test_the_three_widgets(browser, tmp_path):
    (tmp_path / "app.py").write_text(NOTEBOOK)
    port = hosts.free_port()
    command = [sys.executable, "-m", "marimo", "run", "app.py", "--headless", "--host=127.0.0.1", f"--port={port}"]
    private = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "STATE", "CACHE")}
    environment = hosts.private_environment(tmp_path) | private | {"MARIMO_SERVER_SKIP_UPDATE_CHECK": "1"}
    with hosts.serving(command, tmp_path, environment, port), screen.new_page(browser) as page:
        page.goto(f"http://127.0.0.1:{port}")
        overview, view = settled(page.locator(".xai-study")), settled(page.locator(".xai-explorer").first)
        drag(view, "Noise std", 0.5, 0.7)
        assert assert_shows_evaluates_numbers(view)["noise_std"] > 0.03

        page.get_by_role("button", name="Only the score changes").click()
        expect(page.locator(".xai-toy [data-metric=sensitivity]")).to_have_text("0")

        for name in ("first", "second"):
            overview.locator(f".xai-thumbnail[title={name}]").click()
            expect(page.locator(".xai-caption")).to_have_text(["", name])
            expect(settled(page.locator(".xai-explorer").last)).to_be_in_viewport()
