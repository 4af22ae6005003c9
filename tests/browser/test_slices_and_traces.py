"""Scrubbing through a volume and zooming into a signal, against what the figures show."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import kernel_says, open_notebook
from tests.shapes import VOLUME, net_for
from tests.support import image, run
from tests.test_exports import changed
from tests.test_slices_and_traces import pixels, tiles

pytestmark = pytest.mark.slow
SHOW = """
from tests.shapes import *
x = image(shape=VOLUME)
explorer = MetricExplorer(net_for(VOLUME), x, **settings)
display(explorer)
"""


def assert_shows(view, figure):
    canvases = view.locator(".xai-tile canvas:visible").all()
    for canvas, axes in zip(canvases, tiles(figure), strict=True):
        on_screen = np.reshape(screen.pixels_of(canvas), (*pixels(axes).shape[:2], 4))[..., :3]
        assert np.abs(on_screen - pixels(axes)).max() <= 3


def test_a_volume_in_jupyterlab(browser, server):
    result = run(net_for(VOLUME), image(shape=VOLUME), labels=screen.LABELS)
    with screen.new_page(browser) as page:
        open_notebook(page, server, "volume", [screen.SETUP + SHOW])
        view = screen.shown_by(page, 0, ".xai-explorer")
        assert_shows(view, result.figure())
        assert view.locator(".xai-footing").bounding_box()["y"] - view.bounding_box()["y"] <= 600

        kernel_says(page, "heard = []; explorer.on_msg(lambda _, message, __: heard.append(message['type']))")
        slider = view.get_by_role("slider", name="Slice")
        view.get_by_role("radio", name="Width").check()
        slider.press("End")
        view.locator(".xai-tile").nth(1).press("PageUp")
        assert_shows(view, result.figure(axis=2, slice=12))
        assert kernel_says(page, "print(set(heard) <= {'display'})") == "True"
        expect(page.locator("[class^=xai-snapshot] img")).to_have_attribute("alt", re.compile("slice 12 along"))

        view.locator(".xai-chip[aria-pressed=false]").first.click()
        expect(view.locator(".xai-chip").first).to_have_attribute("aria-pressed", "false")
        screen.settled(view)
        expect(slider).to_have_value("12")
        for name in ("Removal", "Draws"):
            view.get_by_role("button", name=name, exact=True).click()
            canvas = screen.settled(view.locator(f"[data-panel={name.lower()}]")).locator("canvas").first
            before = screen.pixels_of(canvas)
            slider.press("ArrowLeft")
            assert len(before) == 6 * 10 * 4
            assert screen.pixels_of(canvas) != before
        screen.assert_accessible(view)
        page.set_viewport_size({"width": 640, "height": 1600})
        expect(view.locator(".xai-lead")).to_have_count(2)
        screen.assert_fits(view)
    server.stop_kernels()


def test_a_volumes_page_keeps_its_spacing_and_its_mask(browser, tmp_path):
    x = image(shape=VOLUME)
    mask = np.zeros(VOLUME[1:], bool)
    mask[1, 2:4, 3:9] = True
    result = changed(run(net_for(VOLUME), x, methods="ig", mask=mask), spacing=(4, 1, 1))
    with screen.new_page(browser, offline=True) as page:
        page.goto(result.save(tmp_path / "a.html", axis=1, slice=5).as_uri())
        view = screen.settled(page.locator(".xai-explorer"))
        tile, gauge = view.locator(".xai-tile").last, view.locator(".xai-gauge").first
        size = tile.bounding_box()
        assert size["height"] / size["width"] == pytest.approx(24 / 14, rel=0.02)
        expect(tile.locator(".xai-outline path").first).to_have_attribute("d", "")
        gauge.click(position={"x": 5, "y": 0.25 * gauge.bounding_box()["height"]})
        assert_shows(view, result.figure(axis=1, slice=2))
        assert tile.locator(".xai-outline path").first.get_attribute("d").count("M") == 14
        tile.hover(position={"x": size["width"] * 8.5 / 14, "y": size["height"] * 3.5 / 6})
        place, value = view.locator(".xai-readout").all_inner_texts()
        assert place == "[3, 2, 8]"
        wanted = float(result.attributions["integrated_gradients"][:, 3, 2, 8].sum())
        assert float(value.replace("−", "-")) == pytest.approx(wanted, rel=0.05)
        view.get_by_role("button", name="Go to where").click()
        assert_shows(view, result.figure(axis=1))


def test_a_signals_page_shows_its_traces_across_the_width(browser, tmp_path):
    shape = (12, 5000)
    result = run(net_for(shape), image(shape=shape), methods=["gradient", "gradcam"], removal_samples=2)
    with screen.new_page(browser, offline=True, color_scheme="dark") as page:
        page.goto(result.save(tmp_path / "a.html").as_uri())
        view = screen.settled(page.locator(".xai-explorer"))
        assert_shows(view, result.figure())
        tile = view.locator(".xai-tile:visible").first
        size = tile.bounding_box()
        assert size["width"] > 1000
        assert size["height"] >= 12 * 16
        for _ in range(3):
            view.get_by_role("button", name="Zoom in").click()
        figure = result.figure(zoom=(7 / 16, 0, 1 / 8))
        assert_shows(view, figure)
        drawn = tile.locator(".xai-traces path").get_attribute("d").split("M")[1:]
        for text, wanted in zip(drawn, tiles(figure)[0].collections[0].get_segments(), strict=True):
            np.testing.assert_allclose(
                np.reshape(text.split(), (-1, 2)).astype(float) / [625, 12e3], wanted[::2], atol=1e-4
            )
        tile.hover(position={"x": size["width"] * 100.5 / 625, "y": size["height"] * 7.5 / 12})
        place, value = tile.locator(".xai-readout").inner_text().split(": ")
        assert place == "channel 7, sample 2288"
        assert float(value.replace("−", "-")) == pytest.approx(
            float(result.attributions["gradient"][7, 2288]), rel=0.05
        )
        screen.assert_accessible(page.locator("html"))
        page.set_viewport_size({"width": 600, "height": 1600})
        screen.assert_fits(view)
