"""A model that says nothing of its preprocessing: one click answers the question."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import open_notebook, run_cell
from tests.support import cnn, pixels, run

pytestmark = pytest.mark.slow


def test_one_click_answers_and_the_sliders_follow_the_units(browser, server):
    settings = {"img": pixels(), "model": cnn(), "ig_steps": 6, "labels": screen.LABELS}
    with screen.new_page(browser) as page:
        open_notebook(page, server, "scaling", [f"{screen.SETUP}\nMetricExplorer(cnn(), pixels(), **settings)"])
        run_cell(page, 0)
        view = page.locator(".xai-explorer")
        choices = view.get_by_role("group", name="scaled in training").get_by_role("button")
        expect(choices).to_have_count(4)
        for choice, name in zip(choices.all(), ("imagenet", "0..1", "centred", "0..255"), strict=True):
            top = run(**settings, preprocess=name, methods="gradient", metrics="sparseness").predictions[0]
            expect(choice.locator("strong")).to_have_text(f"{top.label} {top.probability:.0%}")
        expect(screen.box(view, "radius")).to_be_hidden()
        screen.assert_accessible(view)
        choices.last.click()
        screen.settled(view)
        expect(choices).to_have_count(0)
        shown = screen.assert_shows_evaluates_numbers(view, preprocess="0..255", **settings)
        assert (shown["noise_std"], shown["radius"]) == (7.65, 5.1)
        view.get_by_role("slider", name="Radius").press("End")
        expect(screen.box(view, "radius")).to_have_value(re.compile("^2[56]0$"))  # 255, to two digits
    server.stop_kernels()
