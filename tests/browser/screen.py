"""Reads and works the explorer as a user would."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser.hosts import ROOT, run_cell
from tests.conftest import skip_unless_ci
from tests.support import NASTY, run
from xai_widgets.columns import shown_columns
from xai_widgets.metrics.removal.verdict import OTHER_MAPS

PATIENCE_MS = 90_000
LABELS = ["ant", NASTY, "cat", "dog"]
SETUP = (
    "from tests.support import *\nfrom xai_widgets import *\nsettings = dict(n_samples=4, ig_steps=6, "
    f"labels={LABELS!r})"
)
SHOW = "explorer = MetricExplorer(cnn(), image(), **settings)\ndisplay(explorer)"
BOXES = {"noise_std": "Exact σ", "radius": "Exact r", "n_samples": "Exact number of draws"}
TO_THE_BUTTON = "press “Find a better method”, under the input"
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def new_page(browser, **options):
    options = {
        "viewport": {"width": 1200, "height": 1600},
        "permissions": ["clipboard-read", "clipboard-write"],
        **options,
    }
    with browser.new_context(**options) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
        assert [error for error in errors if "blob:" in error or "file:" in error] == []  # where our bundle runs from


def settled(view):
    expect(view).to_have_attribute("data-state", "done")
    return view


def shown_by(page, cell, selector):
    output = page.locator(".jp-Notebook .jp-Cell").nth(cell)
    output.locator(selector).evaluate_all("views => views.forEach(view => view.dataset.old = 1)")
    run_cell(page, cell)
    fresh = output.locator(f"{selector}:not([data-old])")
    settled(fresh.first)
    assert "Traceback" not in output.inner_text()
    return fresh


def export(view, item):
    view.get_by_role("button", name="Export").click()
    view.get_by_role("button", name=item).click()


def box(view, setting):
    return view.get_by_role("spinbutton", name=BOXES[setting], exact=True)


def type_in(view, setting, value):
    box(view, setting).fill(str(value))
    box(view, setting).press("Enter")


def drag(view, name, *shares):
    slider = view.get_by_role("slider", name=name)
    slider.scroll_into_view_if_needed()
    place, mouse = slider.bounding_box(), view.page.mouse
    for index, share in enumerate(shares):
        mouse.move(place["x"] + share * place["width"], place["y"] + place["height"] / 2, steps=4)
        if index == 0:
            mouse.down()
    mouse.up()


def is_live(view):
    return view.locator(".xai-find").is_visible()


def assert_shows_evaluates_numbers(view, **settings):
    """For the settings in the number boxes. Returns them."""
    shown = {name: float(box(settled(view), name).input_value()) for name in BOXES}
    result = run(**shown, **settings)
    for name, score in result.scores.items():
        for metric in (column.key for column in shown_columns(result.record.metrics)):
            text = view.locator(f'[data-method="{name}"] [data-metric="{metric}"] .xai-value').inner_text()
            wanted = getattr(score, metric)
            if text.endswith("%"):
                assert float(text.strip("<%")) / 100 == pytest.approx(wanted, abs=0.0051), (name, metric)
            elif wanted is None:
                assert text == "–"
            else:
                assert float(text.replace("−", "-")) == pytest.approx(wanted, rel=0.05 if "e" in text else 0.006), (
                    name,
                    metric,
                )
    assert view.locator(".xai-verdict").all_inner_texts() == [verdict.text for verdict in result.verdicts.values()]
    advice = (result.advice or "").replace(OTHER_MAPS, TO_THE_BUTTON) if is_live(view) else result.advice or ""
    assert view.locator(".xai-advice").text_content() == advice
    return shown


def pixels_of(canvas):
    return canvas.evaluate("c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]")


def assert_accessible(view):
    script = ROOT / "js/node_modules/axe-core/axe.min.js"
    if not script.exists():
        skip_unless_ci("axe-core is not installed; run npm ci in js/")
    view.page.evaluate(f"(() => {{ const define = undefined; {script.read_text()} }})()")
    found = view.evaluate("async (element) => (await axe.run(element)).violations")
    serious = [
        (v["id"], v["nodes"][0]["html"], v["nodes"][0]["failureSummary"])
        for v in found
        if v["impact"] in ("serious", "critical")
    ]
    assert not serious, serious


def assert_fits(view):
    overflowing = """root => [root, ...root.querySelectorAll('.xai-score, .xai-row, .xai-slider, .xai-panel')]
        .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.slice(0, 80))"""
    assert view.evaluate(overflowing) == []
