"""One JupyterLab page and one kernel serve all of these; each test runs the explorer's cell afresh."""

import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import command, kernel_says, open_notebook, reload, run_cell, set_theme
from tests.browser.screen import assert_shows_evaluates_numbers, drag, export, settled, shown_by, type_in
from tests.support import NASTY, cnn, image, pixels, run
from xai_widgets import inspect_removal

pytestmark = pytest.mark.slow
CELLS = [
    screen.SETUP,
    screen.SHOW,
    "import pathlib, time\nwhile not pathlib.Path('go').exists(): time.sleep(0.05)",
    "import asyncio, pathlib\nwhile not pathlib.Path('go').exists(): await asyncio.sleep(0.05)",
    "pair = [MetricExplorer(cnn(), image(), **settings) for _ in range(2)]\nimport ipywidgets\n"
    "display(pair[0], ipywidgets.VBox([pair[1]]))",
    "toy = ToyExplorer()\ntoy",
    "study = compare({NASTY: cnn(), 'b': cnn(1)}, {f'i{n}': "
    "pixels(n) for n in range(9)}, out='study', preprocess='imagenet', progress=False, "
    "masks=[Box(0, 0, 12, 10)] * 9, truth=[n % 4 for n in range(9)], **settings)\nStudyExplorer(study)",
]


@pytest.fixture(scope="module")
def page(browser, server):
    with screen.new_page(browser) as page:
        open_notebook(page, server, "lab", CELLS)
        run_cell(page, 0)
        yield page
    server.stop_kernels()


@pytest.fixture
def view(page):
    return shown_by(page, 1, ".xai-explorer")


def test_each_slider_a_burst_and_a_reload(page, view):
    before = assert_shows_evaluates_numbers(view)
    height = view.bounding_box()["height"]
    for name, setting in (("Noise std", "noise_std"), ("Radius", "radius"), ("Samples", "n_samples")):
        drag(view, name, 0.4, 0.7 if setting != "n_samples" else 0.15)
        assert assert_shows_evaluates_numbers(view)[setting] != before[setting]
    assert view.bounding_box()["height"] == height
    last_score = view.locator(".xai-score").last.bounding_box()
    assert last_score["y"] + last_score["height"] - view.bounding_box()["y"] <= 600
    for name in ("Noise std", "Radius", "Samples") * 2:
        drag(view, name, 0.9, 0.1, 0.8, 0.3)
    after = assert_shows_evaluates_numbers(view)
    assert kernel_says(page, "print(explorer.noise_std)") == str(after["noise_std"])
    drawn = screen.pixels_of(view.locator("canvas").nth(2))
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")  # returns when it is saved
    reload(page)
    assert assert_shows_evaluates_numbers(view) == after
    assert screen.pixels_of(view.locator("canvas").nth(2)) == drawn
    drag(view, "Noise std", 0.5, 0.6)
    assert assert_shows_evaluates_numbers(view) != after


def test_the_other_controls_and_the_keyboard(page, view):
    view.get_by_role("slider", name="Noise std").focus()
    for key in ("ArrowRight", "ArrowRight", "b"):
        page.keyboard.press(key)
    assert page.locator(".jp-Notebook .jp-Cell").count() == len(CELLS)
    assert assert_shows_evaluates_numbers(view)["noise_std"] > 0.03
    view.get_by_role("combobox", name="Find a class").fill("script")
    page.keyboard.press("Enter")
    expect(view.locator(".xai-chip[aria-pressed=true]")).to_contain_text(NASTY)
    view.get_by_role("button", name="More settings").click()
    view.get_by_role("radio", name="Square").check()
    view.get_by_role("radiogroup", name="Baseline").get_by_role("radio", name="Blur").check()
    view.get_by_role("checkbox", name="Sparseness").check()
    view.get_by_role("button", name="New draws").click()
    view.get_by_role("combobox", name="Grad-CAM layer").select_option("features.2")
    settled(view).get_by_role("combobox", name="Add a method").select_option("gradient")
    settled(view).get_by_role("button", name="Remove Guided Backprop").click()
    type_in(view, "n_samples", 150)
    settings = {
        "target": 1,
        "perturbation": "square",
        "baseline": "blur",
        "metrics": ["infidelity", "sensitivity", "removal", "sparseness"],
        "seed": 1,
        "layer": "features.2",
        "methods": ["ig", "gradcam", "gradient"],
    }
    assert assert_shows_evaluates_numbers(view, **settings)["n_samples"] == 150
    type_in(view, "radius", -3)
    expect(view.locator(".xai-complaint:not(:empty)")).to_have_text("The least is 0. It stays at 0.02.")
    expect(screen.box(view, "radius")).to_have_value("0.02")
    kernel_says(page, "explorer.radius = 0.5")
    expect(screen.box(view, "radius")).to_have_value("0.5")


@pytest.mark.parametrize("cell", [2, 3], ids=["blocking", "await"])
def test_a_busy_kernel_is_waited_for(page, view, server, cell):
    (server.folder / "go").unlink(missing_ok=True)
    run_cell(page, cell)
    try:
        drag(view, "Noise std", 0.3, 0.8)
        if cell == 2:
            expect(view.locator(".xai-status")).to_have_text("Waiting for the kernel…")
            expect(view.locator(".xai-score.xai-stale")).to_have_count(6)  # not removal, nor sensitivity
    finally:
        (server.folder / "go").touch()
    drag(view, "Radius", 0.3, 0.8)
    assert assert_shows_evaluates_numbers(view)["noise_std"] > 0.1


def test_display_controls_compute_nothing_and_reach_exports(page, view, tmp_path):
    kernel_says(page, "heard = []; explorer.on_msg(lambda _, message, __: heard.append(message['type']))")
    view.get_by_role("radio", name="Absolute").check()
    drag(view, "Overlay", 0.8, 0.5)
    overlay = float(view.get_by_role("spinbutton", name="Exact opacity").input_value())
    result = run(labels=screen.LABELS)
    tile = view.locator(".xai-tile").nth(2)
    size = tile.bounding_box()["width"]
    tile.hover(position={"x": size * 3.5 / 16, "y": size * 9.5 / 16})
    readouts = view.locator(".xai-readout").all_inner_texts()
    assert readouts[0] == "x 3, y 9"
    assert float(readouts[1].replace("−", "-")) == pytest.approx(
        float(result.attributions["guided_backprop"][:, 9, 3].sum()), rel=0.05
    )
    view.get_by_role("button", name="Zoom in").click()
    assert set(view.locator(".xai-tile canvas").evaluate_all("all => all.map(c => c.style.transform)")) == {
        "scale(2) translate(-25%, -25%)"
    }
    assert kernel_says(page, "print(set(heard) <= {'display'})") == "True"
    figure = result.figure(mode="absolute", overlay=overlay, zoom=(0.25, 0.25, 0.5))
    on_screen = np.reshape(screen.pixels_of(tile.locator("canvas")), (16, 16, 4))[..., :3]
    assert np.abs(on_screen - figure.axes[3].images[0].get_array()).max() <= 3

    files = {}
    for kind in ("PNG", "SVG", "CSV", "HTML"):
        with page.expect_download() as download:
            export(view, f"Download {kind}")
        files[kind] = download.value.path()
    figure.savefig(tmp_path / "wanted.png")
    assert (
        np.abs(np.asarray(Image.open(files["PNG"]), int) - np.asarray(Image.open(tmp_path / "wanted.png"))).mean() < 0.1
    )
    assert "Maps: absolute" in files["SVG"].read_text()
    assert '"mode": "absolute"' in files["HTML"].read_text()
    assert float(next(csv.DictReader(files["CSV"].read_text().splitlines()))["infidelity"]) == pytest.approx(
        result.scores["guided_backprop"].infidelity, rel=1e-3
    )
    export(view, "Copy image")
    expect(view.locator(".xai-status")).to_have_text("Image copied.")
    assert page.evaluate("async () => (await navigator.clipboard.read())[0].types") == ["image/png"]


def test_panels_themes_and_accessibility(page, view):
    for name in ("Removal", "Draws", "Sweep", "Sanity check"):
        view.get_by_role("button", name=name, exact=True).click()
    for name in ("removal", "draws", "sweep", "sanity"):
        settled(view.locator(f"[data-panel={name}]"))
    expect(view.locator("[data-panel=sweep] svg.xai-chart")).to_have_count(2)
    expect(view.locator("[data-panel=sanity] tbody tr")).to_have_count(3)
    perturbed = view.get_by_role("img", name="The perturbed image")
    first = screen.pixels_of(perturbed)
    view.locator(".xai-point").nth(3).click()
    expect(view.get_by_role("combobox", name="Perturbation shown")).to_have_value("3")
    assert screen.pixels_of(perturbed) != first
    view.get_by_role("button", name="Explained").focus()
    expect(view.get_by_role("tooltip")).to_contain_text("that the map predicts")
    kernel_says(page, "heard = []; explorer.on_msg(lambda _, message, __: heard.append(message['type']))")
    view.get_by_role("slider", name="Share removed").press("ArrowRight")
    scrubbed = screen.pixels_of(view.get_by_role("img", name="Grad-CAM, with 25% removed"))
    wanted = inspect_removal(cnn(), image(), ig_steps=6).figure(share=0.25).axes[3].images[0].get_array()
    np.testing.assert_array_equal(np.reshape(scrubbed, (16, 16, 4))[..., :3], wanted)
    assert kernel_says(page, "print(heard)") == "[]"
    for dark in (True, False):
        set_theme(page, dark)
        screen.assert_accessible(view)


def test_a_picture_can_be_chosen_or_dropped(page, view, tmp_path):
    for name in ("a.png", "b.png"):
        Image.fromarray(pixels(ord(name[0]))).save(tmp_path / name)
    view.locator("input[type=file]").set_input_files(tmp_path / "a.png")
    view.get_by_role("button", name='preprocess="imagenet"').click()  # a tensor needed no answer
    expect(view.locator(".xai-caption")).to_have_text("a.png")
    assert_shows_evaluates_numbers(view, img=tmp_path / "a.png")
    script = (
        "(bytes) => { const data = new DataTransfer(); "
        "data.items.add(new File([new Uint8Array(bytes)], 'b.png')); return data }"
    )
    view.dispatch_event("drop", {"dataTransfer": page.evaluate_handle(script, list((tmp_path / "b.png").read_bytes()))})
    expect(view.locator(".xai-caption")).to_have_text("b.png")
    assert screen.pixels_of(view.locator("canvas").first)[:3] == pixels(ord("b"))[0, 0].tolist()


def test_the_saved_notebook_holds_the_last_picture(page, view, server):
    type_in(view, "noise_std", 0.25)
    snapshot = page.locator(".jp-Cell").nth(1).locator("[class^=xai-snapshot] img")
    expect(snapshot).to_have_attribute("alt", re.compile("σ = 0.25"))
    expect(snapshot).to_be_hidden()
    command(page, "docmanager:save")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    outputs = json.loads((server.folder / "lab.ipynb").read_text())["cells"][1]["outputs"]
    assert "image/png" in outputs[1]["data"]


def test_siblings_are_independent_and_a_rerun_releases_them(page, view):
    views = shown_by(page, 4, ".xai-explorer")
    type_in(views.first, "noise_std", 0.4)
    assert [assert_shows_evaluates_numbers(views.nth(n))["noise_std"] for n in (0, 1)] == [0.4, 0.03]
    kernel_says(page, "earlier = pair")
    shown_by(page, 4, ".xai-explorer")
    assert (
        kernel_says(page, "print([e.comm is None for e in (*earlier, *pair, explorer)])")
        == "[True, True, False, False, False]"
    )


def test_the_toy(page):
    toy = shown_by(page, 5, ".xai-toy")
    toy.get_by_role("button", name="Only the score changes").click()
    expect(toy.get_by_role("status")).to_contain_text("sensitivity is 0")
    expect(settled(toy).locator("[data-metric=sensitivity]")).to_have_text("0")
    toy.get_by_role("spinbutton", name="Noise, top left").focus()
    for _ in range(2):
        page.keyboard.press("ArrowUp")
    expect(toy.locator("[data-metric=infidelity]")).to_have_text("0.0064")
    place = settled(toy).get_by_role("spinbutton", name="Noise, middle centre").bounding_box()
    page.mouse.move(place["x"] + 20, place["y"] + 20)
    page.mouse.down()
    page.mouse.move(place["x"] + 20, place["y"] + 53, steps=5)
    page.mouse.up()
    settled(toy)
    assert kernel_says(page, "print(toy.noise)") == "((0.1, 0.0, 0.0), (0.0, -0.2, 0.0), (0.0, 0.0, 0.1))"
    for name in ("Gaussian noise", "Square removal"):
        toy.get_by_role("button", name=name).click()
    screen.assert_accessible(settled(toy))
    toy.get_by_role("button", name="Reset").click()
    expect(toy.locator(".xai-changed, table")).to_have_count(0)


def test_the_study_explorer_sorts_filters_opens_and_saves(page):
    overview = shown_by(page, 6, ".xai-study")
    expect(overview.get_by_role("rowheader").first).to_have_text(NASTY)
    expect(overview.locator("[data-verdict]")).to_have_count(2)
    overview.locator(".xai-cell[data-metric=mass_in_mask]").nth(4).click()
    settled(overview).get_by_role("radio", name="Wrong").check()
    screen.assert_accessible(settled(overview))
    rows = 'study.to_frame().query(\'model == "b" and method == "integrated_gradients" and not correct\')'
    wanted = kernel_says(page, f"print(*{rows}.sort_values('mass_in_mask').image)").split()
    thumbnails = overview.locator(".xai-thumbnail")
    assert 1 < len(wanted) < 9
    assert thumbnails.evaluate_all("all => all.map(one => one.title)") == wanted
    with page.expect_download() as download:
        overview.get_by_role("button", name="Save as HTML").click()
    assert f"{len(wanted)} images where" in download.value.path().read_text()
    thumbnails.first.click()
    opened = settled(page.locator(".jp-Cell").nth(6).locator(".xai-explorer"))
    mass = opened.locator("[data-method=integrated_gradients] [data-metric=mass_in_mask] .xai-value")
    expect(mass).to_have_text(thumbnails.first.locator("b").inner_text())
    expect(opened.locator(".xai-outline svg")).to_have_count(4)
