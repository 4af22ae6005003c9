"""Typing a prompt, and choosing a segmenter's object or a detection by mouse and by keyboard."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import kernel_says, open_notebook
from tests.dense_models import blobs, detector
from tests.support import run

pytestmark = pytest.mark.slow
CELLS = [
    """
from tests.test_tasks_on_screen import *
quick = dict(n_samples=2, ig_steps=2, removal_samples=2)
segmenter = MetricExplorer(*islands(), labels=["background", "red", "blue"], mask=Box(0, 0, 5, 5), **quick)
segmenter
""",
    "boxes = MetricExplorer(detector(), blobs(), **quick)\nboxes",
    "from tests.two_towers import pipeline\n"
    "MetricExplorer(pipeline('Siglip'), blobs(size=(32, 32)), "
    "prompts=['a photo of a red cat', 'a photo of a red cow'], **quick)",
]


def edge(view, size):
    """The left, top, right and bottom of the region's outline in the input's pixels, if all tiles agree."""
    script = "paths => paths.map(p => p.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
    found = screen.settled(view).locator(".xai-tile .xai-of-region path:first-child").evaluate_all(script)
    assert found == found[:1] * view.locator(".xai-tile:has(canvas:visible)").count()
    return [round(share * length) for share, length in zip(found[0], size * 2, strict=True)]


def click(tile, x, y):
    place = tile.bounding_box()
    tile.click(position={"x": x * place["width"], "y": y * place["height"]})


def assert_tidy(view):
    last = view.locator(".xai-score").last.bounding_box()
    assert last["y"] + last["height"] - view.bounding_box()["y"] <= 600
    screen.assert_fits(view.locator(".xai-header").first)
    screen.assert_accessible(view)


def test_the_three_tasks_in_jupyterlab(browser, server):
    with screen.new_page(browser) as page:
        open_notebook(page, server, "tasks", CELLS)
        view = screen.shown_by(page, 0, ".xai-explorer")
        picture, chips = view.locator(".xai-tile").first, view.locator(".xai-chip")
        expect(chips).to_have_text([re.compile(text) for text in (r"red\s10%", r"blue\s4.2%", r"background\s85%")])
        assert edge(view, (24, 16)) == [2, 2, 20, 14]
        click(picture, 18 / 24, 12 / 16)
        assert edge(view, (24, 16)) == [16, 10, 20, 14]
        click(picture, 0.5, 0.1)
        expect(view.locator(".xai-status")).to_have_text("The segmenter finds no object there.")
        chips.first.click()
        assert edge(view, (24, 16)) == [2, 2, 20, 14]
        page.mouse.move(0, 0)
        for key in ["ArrowLeft"] * 8 + ["ArrowDown"] * 3 + ["Enter"]:
            picture.press(key)
        assert edge(view, (24, 16)) == [4, 8, 8, 12]
        expect(chips.nth(1)).to_have_attribute("aria-pressed", "true")
        expect(picture.locator(".xai-of-mask")).to_have_count(1)
        assert_tidy(view)

        view = screen.shown_by(page, 1, ".xai-explorer")
        found = run(detector(), blobs(), methods="gradient", metrics="sparseness").predictions
        view.get_by_role("combobox", name="Find a detection").click()
        expect(view.get_by_role("listbox").get_by_role("option")).to_have_count(len(found))
        view.get_by_role("listbox").get_by_role("option").last.click()
        assert edge(view, (24, 24)) == pytest.approx([min(max(side, 0), 24) for side in found[-1].box], abs=0.51)
        expect(view.locator(".xai-chip").last).to_have_attribute("aria-pressed", "true")
        assert kernel_says(page, "print(boxes.target)") == str(len(found) - 1)
        assert_tidy(view)

        view = screen.shown_by(page, 2, ".xai-explorer")
        view.get_by_role("combobox", name="Type a prompt").press_sequentially("a photo of a red dog\n")
        expect(view.locator(".xai-chip[aria-pressed=true]")).to_contain_text("red dog")
        expect(screen.settled(view).locator(".xai-chip")).to_have_count(3)
        assert_tidy(view)
    server.stop_kernels()
