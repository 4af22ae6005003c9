import pytest
from playwright.sync_api import expect

from tests.browser import screen
from tests.browser.hosts import command, kernel_says, open_notebook, run_cell, set_theme, write_notebook
from tests.browser.screen import assert_shows_evaluates_numbers, drag, settled
from tests.support import NASTY, own_gradient, run
from xai_widgets import Method

pytestmark = pytest.mark.slow
# As Colab is reported to: only what the main thread sends arrives, and never a binary buffer.
WITHHOLD = """
import comm.base_comm, ipykernel.comm.comm, threading
publish = ipykernel.comm.comm.BaseComm.publish_msg
def lossy(self, kind, data=None, metadata=None, buffers=None, **keys):
    if threading.current_thread().name.startswith(("xai-widgets", "Thread")):
        return
    publish(self, kind, {**data, "buffer_paths": []} if buffers else data, metadata, None, **keys)
ipykernel.comm.comm.BaseComm.publish_msg = lossy
"""
# VS Code scrolls to the target of a link whose click reaches the body.
AS_VSCODE = """() => {
    document.body.dataset.vscodeThemeKind = "vscode-dark";
    document.body.addEventListener("click", ({target}) => {
        if (target.hash) window.revealed = document.getElementById(target.hash.slice(1));
    });
}"""
# The kernel takes the cell for one of VS Code's, and neither it nor the view can update the picture.
FORGETFUL = """
from xai_widgets.widgets import snapshot
snapshot.runs_in_vscode = lambda: True
toy = ToyExplorer()
display(toy)
toy._snapshot._send = toy.send = lambda content: None
"""


@pytest.fixture
def page(browser, server):
    with screen.new_page(browser, viewport={"width": 760, "height": 1400}, device_scale_factor=2) as page:
        yield page
    server.stop_kernels()


def test_notebook_7_with_eight_methods_on_a_narrow_screen(page, server):
    open_notebook(page, server, "seven", [screen.SETUP, screen.SHOW], host="notebook")
    command(page, "notebook:run-all-cells")
    view = settled(page.locator(".xai-explorer"))
    view.evaluate("view => view.style.width = '600px'")
    methods = ["gbp", "ig", "gradcam", "gradient", "guided_grad_cam", "smoothgrad", "smooth_gbp", "smooth_gradcam"]
    kernel_says(page, f"explorer.methods = {methods}")
    expect(view.locator("[data-method]")).to_have_count(8)
    drag(view, "Noise std", 0.5, 0.7)
    assert_shows_evaluates_numbers(view, methods=methods)
    assert min(tile.bounding_box()["width"] for tile in view.locator(".xai-tile").all()) > 120
    screen.assert_fits(view)
    for dark in (True, False):
        set_theme(page, dark)

    # VS Code: a forced white background, its own text colour, and Jupyter's variables left light.
    page.add_style_tag(content=".jp-OutputArea-output { background: white !important; color: #ccc }")
    for kind, theme in (
        ("vscode-dark", "dark"),
        ("vscode-high-contrast", "dark"),
        ("vscode-high-contrast-light", "light"),
    ):
        page.evaluate("kind => document.body.dataset.vscodeThemeKind = kind", kind)
        expect(view).to_have_attribute("data-theme", theme)
        screen.assert_accessible(view)


def test_the_habits_of_vscodes_page(page, server):
    quick = "metrics='sparseness', preprocess='imagenet', progress=False"
    study = f"compare({{'a': cnn()}}, {{'i': pixels()}}, out='vscode', {quick}, **settings)"
    open_notebook(page, server, "vscode", [f"{screen.SETUP}\nStudyExplorer({study})"])
    page.evaluate(AS_VSCODE)
    run_cell(page, 0)
    view, picture = page.locator(".xai-study"), page.locator("[class^=xai-snapshot]")
    output = page.locator(".jp-OutputArea-output", has=view)
    page.add_style_tag(content=".cell-output-ipywidget-background { background: white !important }")
    output.evaluate("output => output.classList.add('cell-output-ipywidget-background')")
    expect(output).to_have_css("background-color", "rgba(0, 0, 0, 0)")

    view.locator(".xai-thumbnail").click()
    page.wait_for_function("window.revealed?.matches('.xai-explorer')")

    expect(picture).to_be_hidden()
    page.wait_for_timeout(600)  # until the view has seen itself on the page
    view.evaluate("view => view.remove()")  # as it clears an output: no one tells the view
    expect(picture).to_be_visible()


@pytest.mark.parametrize("away", ["translate: 0 -9000px", "visibility: hidden"], ids=["scrolled", "collapsed"])
def test_a_forgotten_picture_is_replaced_once_its_cell_is_in_sight(page, server, away):
    open_notebook(page, server, f"forgetful-{away[0]}", [f"{screen.SETUP}\n{FORGETFUL}"])
    run_cell(page, 0)
    view, pictures = settled(page.locator(".xai-toy")), page.locator("[class^=xai-snapshot]")
    page.evaluate(AS_VSCODE)
    view.evaluate("(view, style) => view.style = style", away)
    kernel_says(page, "toy.noise = [[0.375] * 3] * 3")
    page.wait_for_timeout(3000)
    expect(pictures).to_have_count(1)

    view.evaluate("view => view.style = ''")
    expect(pictures).to_have_count(2)
    kernel_says(page, "toy.close()")
    expect(pictures.last).to_be_visible()
    expect(pictures.last).to_contain_text("0.375")
    expect(pictures.first).to_be_hidden()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_voila(page, server, theme):
    write_notebook(server.folder / "app.ipynb", [screen.SETUP, screen.SHOW])
    page.goto(server.url(f"voila/render/app.ipynb?theme={theme}"))
    view = settled(page.locator(".xai-explorer"))
    expect(view).to_have_attribute("data-theme", theme)
    drag(view, "Radius", 0.5, 0.7)
    assert assert_shows_evaluates_numbers(view)["radius"] > 0.02
    expect(page.locator("[class^=xai-snapshot]")).to_be_hidden()


def test_a_view_that_hears_nothing_asks(page, server):
    open_notebook(page, server, "lossy", [f"{screen.SETUP}\n{WITHHOLD}\n{screen.SHOW}"])
    run_cell(page, 0)
    view = settled(page.locator(".xai-explorer"))
    drag(view, "Noise std", 0.5, 0.7)
    assert_shows_evaluates_numbers(view)
    expect(view.locator(".xai-tile canvas:visible")).to_have_count(4)
    assert len(set(screen.pixels_of(view.locator("canvas").nth(2)))) > 20


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_html_file_works_offline(browser, tmp_path, scheme):
    result = run(methods=["ig", Method(own_gradient, name=NASTY, kind="gradient")], labels=screen.LABELS, target=1)
    with screen.new_page(browser, offline=True, color_scheme=scheme) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(result.save(tmp_path / "a.html", mode="positive").as_uri())
        view = settled(page.locator(".xai-explorer"))
        expect(view).to_have_attribute("data-theme", scheme)
        expect(view.locator(".xai-title-text").last).to_have_text(NASTY)
        expect(view.get_by_role("slider", name="Noise std")).to_be_disabled()
        expect(view.get_by_role("radio", name="Positive")).to_be_checked()
        before = screen.pixels_of(view.locator("canvas").last)
        drag(view, "Overlay", 0.8, 0.2)
        assert screen.pixels_of(view.locator("canvas").last) != before
        screen.assert_accessible(page.locator("html"))
        assert len(asked) == 1
