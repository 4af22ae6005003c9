"""Eight methods in 700 px: nothing is cut off, and nothing is waited for in vain. One page and one kernel."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import kernel_says, open_notebook, reload, run_cell
from tests.browser.screen import settled, shown_by, type_in
from xai_widgets.metrics.removal.verdict import OTHER_MAPS

pytestmark = pytest.mark.slow
METRIC = "Share of the map on the left lung"
LAYER = "feature_extractor_of_the_backbone"
SETUP = f"""
import sys, time
layers = list(cnn().named_children())
model = nn.Sequential(OrderedDict(feature_extractor_of_the_backbone=layers[0][1], **{{"8": layers[1][1]}}))
model.add_module("9", nn.Flatten()), model.add_module("10", layers[-1][1])
model[-1].weight.data[3] = -model[-1].weight.data[3].abs()
own = [
    Metric(lambda attribution: attribution[..., :8].abs().sum(), {METRIC!r}, "higher"),
    Metric(lambda attribution: sys.exit(3), "Quits"),
]
eight = dict(
    methods="gradient smooth_guided_backprop smooth_guided_grad_cam gradcam gbp ig input_x_gradient layer_cam".split(),
    metrics=["removal", "infidelity", "sensitivity", *own],
    target=3,
    noise_std=0.001,
    removal_samples=4,
)
import threading
from xai_widgets import examples
digits, gate = examples.digits_net(), threading.Event()
gate.set()
nothing = Method(lambda model, x, targets: gate.wait(60) * torch.zeros_like(x), "Nothing", "gradient")
def interrupted(message):
    time.sleep(0.5)
    raise KeyboardInterrupt
def to_input(picture):
    return torch.tensor(np.array(picture.resize((16, 16)))).permute(2, 0, 1) / 255
"""
CELLS = [
    screen.SETUP + SETUP,
    "crowded = MetricExplorer(model, image(), **settings, **eight)\ncrowded",
    "explorer = MetricExplorer(cnn(), pixels(), preprocess=to_input, **settings)\nexplorer",
    "study = compare({'a': cnn()}, {f'i{n}': image(n) for n in range(2)}, out='readable', progress=False, **settings)\n"
    "StudyExplorer(study)",
    "MetricExplorer(cnn(), image(), n_samples=100_000, ig_steps=6)",
    "digit = MetricExplorer(digits, examples.digit(3), methods=['gradcam', nothing], n_samples=4)\ndigit",
]
# Any text that its box, or a box around it, hides in part.
CUT_OFF = """root => [...root.querySelectorAll('.xai-card *')].filter(e => {
    if (!e.checkVisibility({opacityProperty: true}) || e.matches('.xai-unseen') || !e.textContent) return false;
    const [own, card] = [e, e.closest('.xai-card')].map(box => box.getBoundingClientRect());
    return e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 2 || own.right > card.right + 1;
}).map(e => e.textContent)"""


@pytest.fixture(scope="module")
def page(browser, server):
    with screen.new_page(browser, viewport={"width": 1000, "height": 1600}) as page:
        open_notebook(page, server, "readable", CELLS)
        page.add_style_tag(content=".xai-root { max-width: 700px !important }")
        run_cell(page, 0)
        yield page
    server.stop_kernels()


@pytest.fixture(scope="module")
def crowded(page):
    view = shown_by(page, 1, ".xai-explorer")
    assert view.bounding_box()["width"] == 700
    return view


@pytest.fixture
def view(page):
    return shown_by(page, 2, ".xai-explorer")


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """It travels in three pieces."""
    path = tmp_path_factory.mktemp("upload") / "large.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (800, 800, 3), np.uint8)).save(path)
    return path


def opened(view, title, name):
    view.get_by_role("button", name=title, exact=True).click()
    return settled(view.locator(f"[data-panel={name}]"))


def saved_picture(page):
    return page.locator(".jp-Cell").nth(2).locator("[class^=xai-snapshot] img")


def lose_pieces(page, after):
    """As a line that drops does."""
    script = """(after) => {
        const send = (window.realSend ??= WebSocket.prototype.send);
        WebSocket.prototype.send = function (data) {
            if ((data.byteLength ?? data.length) < 100000 || after-- > 0) send.call(this, data);
        };
    }"""
    page.evaluate(script, after)


def test_names_the_layer_and_a_blank_message_are_whole(crowded):
    titles = crowded.locator("[data-method] .xai-title-text").all_inner_texts()
    assert len(set(titles)) == 8
    assert {"Smooth Guided Backprop", "Smooth Guided Grad-CAM"} < set(titles)
    expect(crowded.get_by_role("button", name=f"{METRIC} ↑")).to_have_count(3)
    expect(crowded.locator(".xai-layer:visible > span")).to_have_text(LAYER)
    expect(crowded.locator("[data-method=grad_cam] .xai-tile")).to_contain_text("keeps only those that do.")
    assert crowded.evaluate(CUT_OFF) == []
    screen.assert_fits(crowded)
    screen.assert_accessible(crowded)


def test_the_saved_picture_has_a_metrics_whole_name(page, crowded):
    texts = kernel_says(page, "print(*(text.get_text() for text in crowded.result.figure().texts))")
    assert texts.count(f"{METRIC} ↑") == 2


def test_a_score_stays_level_with_its_label(crowded):
    tops = "card => [...card.querySelectorAll('.xai-score')].map(row => row.getBoundingClientRect().top)"
    labels = [card.evaluate(tops) for card in crowded.locator(".xai-lead").all()]
    assert [card.evaluate(tops) for card in crowded.locator("[data-method]").all()] == [
        labels[n // 3] for n in range(8)
    ]


def test_a_metric_that_exits_says_so(crowded):
    cell = crowded.locator("[data-method=gradient] [data-metric=Quits]")
    expect(cell).to_have_attribute("data-cell", "failed")
    expect(cell.locator(".xai-reason")).to_contain_text(re.compile("exit", re.IGNORECASE))


def test_draws_opens_with_a_sentence_and_has_legible_axes(crowded):
    panel = opened(crowded, "Draws", "draws")
    expect(panel.locator(".xai-panel-text")).to_contain_text("Each point is one draw")
    boxes = "chart => [...chart.querySelectorAll('text')].map(text => text.getBoundingClientRect().toJSON())"
    expect(panel.locator(".xai-chart")).to_have_count(8)
    for chart in panel.locator(".xai-chart").all():
        texts = chart.evaluate(boxes)
        assert len(texts) >= 6
        assert chart.evaluate("chart => parseFloat(getComputedStyle(chart).fontSize) * chart.getScreenCTM().a") >= 11
        for place, a in enumerate(texts):
            for b in texts[:place]:
                assert (
                    a["right"] <= b["left"]
                    or b["right"] <= a["left"]
                    or a["bottom"] <= b["top"]
                    or b["bottom"] <= a["top"]
                )
    screen.assert_fits(crowded)


def test_the_sanity_check_calls_a_layer_a_layer(crowded):
    panel = opened(crowded, "Sanity check", "sanity")
    expect(panel.get_by_role("columnheader").nth(1)).to_have_text("down to layer “10”")
    assert "down to 10" not in panel.inner_text()


def test_the_advice_comes_first_on_screen_and_is_in_what_is_saved(page, view, server, browser):
    advice = view.locator(".xai-advice")
    text = kernel_says(page, "print(explorer.result.advice)")
    expect(advice).to_have_text(text.replace(OTHER_MAPS, screen.TO_THE_BUTTON))
    assert advice.bounding_box()["y"] < view.locator(".xai-verdicts").bounding_box()["y"]
    expect(saved_picture(page)).to_have_attribute("alt", re.compile(re.escape(text)))

    kernel_says(page, "explorer.save('page.html')")
    with screen.new_page(browser) as saved:
        saved.goto((server.folder / "page.html").as_uri())
        expect(saved.locator(".xai-advice")).to_have_text(text)
        expect(saved.get_by_role("button", name=re.compile("Find a better|Duplicate"))).to_have_count(0)


def test_the_maps_do_not_move_when_the_advice_arrives(page):
    run_cell(page, 4)
    view = page.locator(".jp-Cell").nth(4).locator(".xai-explorer")
    advice, tile = view.locator(".xai-advice"), view.locator(".xai-tile").last
    expect(tile.locator("canvas")).to_be_visible()
    expect(advice).to_have_text("Working out which map to use…")
    top = tile.bounding_box()["y"] - view.bounding_box()["y"]
    type_in(view, "n_samples", 10)
    expect(settled(view).locator(".xai-advice")).to_contain_text("Next,")
    assert tile.bounding_box()["y"] - view.bounding_box()["y"] == pytest.approx(top, abs=0.5)


def test_the_fill_has_controls_apart_from_the_baseline_and_the_heading_follows_the_perturbation(page, view):
    panel = opened(view, "Removal", "removal")
    with_median = screen.pixels_of(panel.locator("canvas").first)
    panel.get_by_role("radiogroup", name="Fill").get_by_role("radio", name="Black").check()
    expect(panel.locator(".xai-panel-text")).to_contain_text("black fill")
    assert screen.pixels_of(settled(panel).locator("canvas").first) != with_median
    assert kernel_says(page, "print(explorer.fill, explorer.baseline)") == "black zero"

    view.get_by_role("button", name="More settings").click()
    fill = view.locator(".xai-more").get_by_role("radiogroup", name="Fill")
    expect(fill.get_by_role("radio", name="Black")).to_be_checked()
    fill.get_by_role("radio", name="Blur").check()
    expect(panel.get_by_role("radio", name="Blur")).to_be_checked()

    heading = view.locator("[data-verdict=infidelity] b")
    expect(heading).to_contain_text("noise")
    view.get_by_role("radio", name="Square").check()
    expect(heading).to_contain_text("square")


def test_the_saved_picture_follows_the_mode_and_the_zoom(page, view, server):
    view.get_by_role("radio", name="Absolute").check()
    view.get_by_role("button", name="Zoom in").click()
    png = "explorer.result.figure(mode='absolute', zoom=(0.25, 0.25, 0.5))._repr_png_()"
    wanted = kernel_says(page, f"import base64; print(base64.b64encode({png}).decode())")
    picture = saved_picture(page)
    page.wait_for_function("png => document.querySelector(`img[src$='${png}']`)", arg=wanted)
    expect(picture).to_be_hidden()
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    outputs = json.loads((server.folder / "readable.ipynb").read_text())["cells"][2]["outputs"]
    assert "".join(outputs[-1]["data"]["image/png"]).strip() == wanted
    kernel_says(
        page, "explorer.save('screen.png'); explorer.result.save('wanted.png', mode='absolute', zoom=(0.25, 0.25, 0.5))"
    )
    assert (server.folder / "screen.png").read_bytes() == (server.folder / "wanted.png").read_bytes()


def cards_of(view):
    return view.locator("[data-method]").evaluate_all("cards => cards.map(card => card.dataset.method)")


def test_a_card_is_duplicated_given_another_layer_and_removed_from_the_keyboard(page):
    view = shown_by(page, 5, ".xai-explorer")
    duplicate = view.get_by_role("button", name="Duplicate Grad-CAM with another layer")
    duplicate.press("Enter")
    expect(view.locator("[data-method]")).to_have_count(3)
    expect(duplicate).to_be_focused()
    plain, copy, _ = cards_of(settled(view))
    layers = view.get_by_role("combobox", name="The layer of Grad-CAM at")
    assert (plain, copy) == ("grad_cam", f"grad_cam@{layers.input_value()}")

    layers.press("ArrowUp")
    layers.press("ArrowUp")
    chosen = f"grad_cam@{layers.input_value()}"
    assert cards_of(settled(view)) == ["grad_cam", chosen, "Nothing"]
    assert chosen != copy
    expect(layers).to_be_focused()
    assert kernel_says(page, "print(digit.layer, *digit.result.attributions)") == f"None grad_cam {chosen} Nothing"
    assert view.evaluate(CUT_OFF) == []
    screen.assert_accessible(view)

    view.get_by_role("button", name="Remove Grad-CAM at").press("Enter")
    assert cards_of(settled(view)) == ["grad_cam", "Nothing"]
    expect(view.locator("[data-method=grad_cam] .xai-tile")).to_be_focused()


def test_the_advice_points_to_the_search_which_stops_and_adds_its_winner(page):
    view = shown_by(page, 5, ".xai-explorer")
    view.get_by_role("button", name="Remove Grad-CAM").click()
    advice, answer, find = (view.locator(name) for name in (".xai-advice", ".xai-found", ".xai-find"))
    expect(advice).to_contain_text(f"Next, {screen.TO_THE_BUTTON}.")
    place = settled(view).locator(".xai-tile").first.bounding_box()

    kernel_says(page, "gate.clear()")
    view.get_by_role("button", name="Find a better method").press("Enter")
    expect(advice).to_contain_text("Searching for a better method")
    assert view.locator(".xai-tile").first.bounding_box() == place
    view.get_by_role("button", name="Stop the search").press("Enter")
    expect(advice).to_contain_text("The search was stopped")
    kernel_says(page, "gate.set()")

    find.press("Enter")
    expect(answer).to_contain_text("holds for this image alone")
    expect(find).to_be_focused()
    title = settled(view).locator("[data-method] .xai-title-text").nth(1).inner_text()
    expect(advice).to_contain_text(f"Use {title}: ")
    expect(answer).to_contain_text(f"Use {title}. With a removal gain")
    screen.assert_fits(view)
    view.locator(".xai-chip").nth(1).click()
    expect(answer).to_be_empty()


def test_samples_reaches_sensitivity_in_an_explorer_from_a_study(page):
    shown_by(page, 3, ".xai-study").locator(".xai-thumbnail").first.click()
    view = settled(page.locator(".jp-Cell").nth(3).locator(".xai-explorer"))
    expect(view.locator("[data-metric=sensitivity]").first).to_contain_text("max of 4")
    type_in(view, "n_samples", 7)
    expect(view.locator("[data-metric=sensitivity]").first).to_contain_text("max of 7")


@pytest.mark.parametrize("how", ["the last piece is lost", "every piece is lost", "the kernel is interrupted"])
def test_an_interrupted_upload_says_so_and_can_be_repeated(page, view, large_file, how):
    before = view.locator(".xai-value").all_inner_texts()
    if how == "the kernel is interrupted":
        kernel_says(page, "explorer._uploads.receive = interrupted")
    else:
        lose_pieces(page, after=2 if how == "the last piece is lost" else 0)
    view.locator("input[type=file]").set_input_files(large_file)
    expect(view.locator(".xai-tile").first).to_have_text("Uploading…")
    expect(view.locator(".xai-problem")).to_contain_text("The upload was interrupted")
    expect(settled(view).locator(".xai-value")).to_have_text(before)
    expect(view.locator(".xai-tile canvas").first).to_be_visible()

    lose_pieces(page, after=1000)
    kernel_says(page, "vars(explorer._uploads).pop('receive', None)")
    view.locator("input[type=file]").set_input_files(large_file)
    expect(view.locator(".xai-caption")).to_have_text("large.png")
    expect(settled(view).locator(".xai-problem")).to_be_empty()


def test_a_reload_keeps_the_mode_and_reports_an_upload_that_it_cut_short(page, view):
    picture = saved_picture(page)
    signed = picture.get_attribute("src")
    view.get_by_role("radio", name="Positive").check()
    expect(picture).not_to_have_attribute("src", signed)
    kernel_says(
        page, "explorer._handle_custom_msg(dict(type='upload', name='a.png', size=9, offset=0, data='AAAA'), [])"
    )
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    reload(page)
    expect(view.locator(".xai-problem")).to_contain_text("The upload was interrupted")
    expect(view.get_by_role("radio", name="Positive")).to_be_checked()
