"""What is typed is used, what leaves the screen was on it, and each state is honest. One page and one kernel."""

import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import command, kernel_says, open_notebook, reload, run_cell
from tests.browser.screen import box, export, settled, shown_by, type_in
from tests.support import pixels

pytestmark = pytest.mark.slow
SETUP = """
import pathlib, time
from torchvision.transforms import ToTensor
settings |= dict(methods=["gradient", "gbp", "gradcam"], removal_samples=5)
trouble = {"delay": 0, "model": False, "method": False}
def forward(net, x):
    time.sleep(trouble["delay"])
    return net(x.view(len(x), 1, 16, 16)) / (None if trouble["model"] else 1)
def flaky(*given):
    return None if trouble["method"] else own_gradient(*given)
model, picture, step = Wired(forward, cnn(channels=1)), pixels(shape=(16, 16, 1))[..., 0], ToTensor()
model.net.head.weight.data[3] = -model.net.head.weight.data[3].abs()
"""
CELLS = [
    screen.SETUP + SETUP,
    "trouble.update(delay=0, model=False, method=False)\n"
    "explorer = MetricExplorer(model, picture, preprocess=step, **settings)\nexplorer",
    "while not pathlib.Path('go').exists(): time.sleep(0.05)",
    "toy = ToyExplorer()\ntoy",
    "images = {f'i{n}': pixels(n) for n in range(12)}\n"
    "quick = dict(metrics='sparseness', preprocess='imagenet', progress=False)\n"
    "StudyExplorer(compare({'a': cnn()}, images, out='everyday', **quick, **settings))",
]


@pytest.fixture(scope="module")
def page(browser, server):
    with screen.new_page(browser, viewport={"width": 1280, "height": 800}) as page:
        open_notebook(page, server, "everyday", CELLS)
        run_cell(page, 0)
        yield page
    server.stop_kernels()


@pytest.fixture
def view(page):
    return shown_by(page, 1, ".xai-explorer")


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def complaint(view):
    return view.locator(".xai-complaint:not(:empty)")


def slow_job(view):
    kernel_says(view.page, "trouble['delay'] = 0.1; explorer.n_samples = 100_000")
    expect(view.locator("[data-metric=explained][data-cell=partial]")).to_have_count(3)


def saved_outputs(page, server, cell):
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    return str(json.loads((server.folder / "everyday.ipynb").read_text())["cells"][cell]["outputs"])


def test_the_default_screen_fits_and_numbers_move_during_a_drag(page, view):
    last = view.locator(".xai-score").last.bounding_box()
    assert last["y"] + last["height"] - view.bounding_box()["y"] <= 600
    slider = view.get_by_role("slider", name="Noise std")
    slider.hover()
    place, seen = slider.bounding_box(), set()
    infidelity = view.locator("[data-method=gradient] [data-metric=infidelity]")
    page.mouse.down()
    for step in range(2000):  # never resting, until three values have shown
        page.mouse.move(place["x"] + place["width"] * (0.1 + step % 20 / 25), place["y"] + place["height"] / 2)
        seen.add(infidelity.get_attribute("data-value"))
        if len(seen) > 3:
            break
    page.mouse.up()
    assert len(seen) > 3
    shown = float(settled(view).locator("[data-metric=infidelity]").first.get_attribute("data-value"))
    wanted = f"evaluate(model, picture, preprocess=step, noise_std={box(view, 'noise_std').input_value()}, **settings)"
    assert shown == pytest.approx(float(kernel_says(page, f"print({wanted}.scores['gradient'].infidelity)")), rel=1e-3)


def test_what_is_typed_is_used_or_refused_beside_its_box(page, view):
    type_in(view, "noise_std", "0,05")
    box(view, "noise_std").press("ArrowUp")
    for setting, typed, reason in [
        ("radius", "", "Type a number. It stays at 0.02."),
        ("radius", "abc", "“abc” is not a number. It stays at 0.02."),
        ("n_samples", "2.5", "Type a whole number. It stays at 4."),
    ]:
        type_in(view, setting, typed)
        expect(complaint(view).last).to_have_text(reason)
    settled(view)
    assert kernel_says(page, "print(explorer.noise_std, explorer.radius, explorer.n_samples)") == "0.06 0.02 4"
    assert [box(view, setting).input_value() for setting in screen.BOXES] == ["0.06", "0.02", "4"]


def test_two_edits_while_a_cell_runs_both_count(page, view, server):
    (server.folder / "go").unlink(missing_ok=True)
    run_cell(page, 2)
    try:
        for title in ("Gradient", "Grad-CAM"):
            button(view, f"Remove {title}").click()
    finally:
        (server.folder / "go").touch()
    expect(settled(view).locator("[data-method]")).to_have_attribute("data-method", "guided_backprop")


def test_ctrl_s_saves_from_inside_a_control(page, view):
    # Not the notebook's dirty mark, which rightly stays if the still picture arrives during the save.
    page.evaluate("""() => {
        window.saves = 0;
        jupyterapp.commands.commandExecuted.connect((_, {id, result}) => {
            if (id === "docmanager:save") result.then(() => saves++);
        });
    }""")
    for count, control in enumerate((box(view, "radius"), view.get_by_role("slider", name="Samples")), 1):
        control.press("Control+s")
        page.wait_for_function(f"saves === {count}", timeout=30_000)


def test_the_copied_call_gives_the_screens_numbers(page, view):
    type_in(view, "noise_std", 0.2)
    export(settled(view), "Copy Python call")
    expect(view.locator(".xai-status")).to_have_text("Call copied.")
    call = page.evaluate("navigator.clipboard.readText()").replace(".figure()", ".scores['gradient'].infidelity")
    again = float(
        kernel_says(page, call.replace("xai_widgets.evaluate", "again = xai_widgets.evaluate") + "print(again)")
    )
    shown = view.locator("[data-method=gradient] [data-metric=infidelity]").get_attribute("data-value")
    assert again == pytest.approx(float(shown), rel=1e-3)


def test_stop_resume_and_a_cleared_output(page, view):
    slow_job(view)
    expect(view.locator(".xai-status")).to_contain_text(re.compile(r"\d+ (s|min|h) left"))
    button(view, "Stop").click()
    expect(view).to_have_attribute("data-state", "stopped")
    expect(view.locator("[data-metric=explained]").first).to_contain_text(re.compile(r"[1-9]\d* of 100000 draws"))
    assert "Computing" not in view.inner_text()
    button(view, "Resume").click()
    expect(view).to_have_attribute("data-state", "working")
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
    command(page, "notebook:clear-cell-output")
    expect(view).to_have_count(0)
    assert any(kernel_says(page, "time.sleep(0.2); print(explorer._worker.is_idle)") == "True" for _ in range(100))


def test_a_misfit_upload_a_blank_map_and_failures(page, view, tmp_path):
    before = view.locator(".xai-value").all_inner_texts()
    Image.fromarray(pixels()).save(tmp_path / "IMG_1.jpg")
    view.locator("input[type=file]").set_input_files(tmp_path / "IMG_1.jpg")
    expect(view.locator(".xai-problem")).to_contain_text("IMG_1.jpg cannot be used")
    expect(settled(view).locator(".xai-value")).to_have_text(before)

    kernel_says(page, "explorer.target = 3")
    card = view.locator("[data-method=grad_cam]")
    expect(card).to_contain_text("no place counts for this class")
    card.get_by_role("button", name="Use layer net.features").click()
    expect(card.locator("canvas")).to_be_visible()

    kernel_says(page, "trouble['method'] = True; explorer.methods = ['gbp', Method(flaky, kind='gradient')]")
    expect(view.locator("[data-method=flaky]")).to_contain_text("Unavailable")
    kernel_says(page, "trouble['method'] = False")
    button(view, "Retry").click()
    expect(view.locator("[data-method=flaky] canvas")).to_be_visible()

    kernel_says(page, "explorer.wait(); trouble['model'] = True; explorer.noise_std = 0.5")
    expect(view).to_have_attribute("data-state", "error")
    button(view, "Draws").click()
    expect(view.locator("[data-panel=draws]")).to_contain_text("nothing to show")
    button(view, "Export").click()
    expect(view.locator(".xai-menu")).to_contain_text("nothing to export")
    expect(button(view, "Download CSV")).to_be_disabled()
    kernel_says(page, "trouble['model'] = False")
    button(view, "Retry").click()
    settled(view)


def test_the_toy_shows_the_values_in_use_and_its_sums_hold(page, server):
    toy = shown_by(page, 3, ".xai-toy")
    centre = toy.get_by_role("spinbutton", name="Noise, middle centre")

    def enter(text):
        centre.fill(text)
        centre.press("Enter")
        settled(toy)

    button(toy, "Centre only").click()
    expect(centre).to_have_value("0.3")
    enter("0.3")
    button(toy, "Reset").click()
    expect(centre).to_have_value("0")
    for typed, used in (("0,05", 0.05), ("−0.2", -0.2), ("7", 0.5), ("0.125", 0.125)):
        enter(typed)
        assert complaint(toy).count() == (typed == "7")
        assert float(kernel_says(page, "print(toy.noise[1][1])")) == used == float(centre.input_value())
        for line in toy.locator(".xai-sum:has([data-metric])").all_inner_texts():
            in_python = line.split(": ")[-1].replace("−", "-").replace("×", "*").replace("²", "**2")
            worked, answer = in_python.split(" = ")
            digits, _, exponent = answer.partition("e")
            last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
            assert eval(worked) == pytest.approx(float(answer), abs=0.51 * last_digit), line
    assert "(0.0, 0.125, 0.0)" in saved_outputs(page, server, 3)


def test_a_studys_image_opens_in_sight(page):
    thumbnail = shown_by(page, 4, ".xai-study").locator(".xai-thumbnail").first
    thumbnail.click()
    expect(thumbnail).to_have_attribute("aria-current", "true")
    expect(page.locator(".jp-Cell").nth(4).locator(".xai-explorer")).to_be_in_viewport(ratio=0.9)


def test_after_a_reload_the_saved_picture_follows_or_the_view_says_so(page, view, server):
    saved_outputs(page, server, 1)
    reload(page)
    type_in(settled(view), "noise_std", 0.25)
    expect(page.locator("[class^=xai-snapshot] img")).to_have_attribute("alt", re.compile("σ = 0.25"))
    assert "σ = 0.25" in saved_outputs(page, server, 1)
    expect(view.get_by_role("note")).to_be_hidden()
    # As in a host that gives a view no way to the notebook.
    page.evaluate("jupyterapp.shell.currentWidget.context.model.cells.get(1).outputs.set = () => {}")
    type_in(view, "noise_std", 0.5)
    expect(view.get_by_role("note")).to_contain_text("holds an older picture")


def test_a_restart_is_noticed_and_the_last_numbers_stay(page, view):
    slow_job(view)
    page.evaluate("() => { window.restart = jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    for kind in ("explorer", "toy", "study"):
        expect(page.locator(f".xai-{kind} > .xai-problem").first).to_contain_text("Run the cell again")
    assert "Computing" not in view.inner_text()
    expect(view.locator("[data-metric=removal_gain]:not(.xai-stale) .xai-value").first).to_have_text(re.compile(r"\d"))
    for control in (view.get_by_role("slider", name="Samples"), button(view, "Export"), button(view, "Sweep")):
        expect(control).to_be_disabled()
    view.get_by_role("radio", name="Absolute").check()
    screen.assert_accessible(view.locator(".xai-problem"))
    page.evaluate("window.restart")  # the server cannot stop a kernel that is still restarting
