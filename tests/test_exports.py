import csv
import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra import numpy as strategies
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from tests.conftest import skip_unless_ci
from tests.saved_files import texts_in, words_in
from tests.support import NASTY, assert_same, cnn, image, own_gradient, run
from xai_widgets import InputError, Method, Metric, Result, evaluate, figure_grid
from xai_widgets.export import wording
from xai_widgets.export.bars import bars_of
from xai_widgets.export.display import outline_of
from xai_widgets.records import Cell, Score

FIXTURES = Path(__file__).parent / "fixtures"
EIGHT = ["gbp", "ig", "gradcam", "gradient", "guided_grad_cam", "smoothgrad"]
EIGHT += [
    Method(own_gradient, name="W" * 70, kind="gradient"),
    Method(lambda *_: int("x" * 300), name=NASTY, kind="gradient"),
]


def changed(result, **fields):
    return Result(replace(result.record, **fields))


@pytest.fixture(scope="module")
def nasty():
    return run(
        methods=["ig", Method(own_gradient, name=NASTY, kind="gradient")],
        labels=[NASTY, "猫 -- é \\ [x] ~^#", "c", "d"],
        target=0,
    )


def assert_nothing_overlaps(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    drawn = []
    original = Text.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", lambda text, renderer: (drawn.append(text), original(text, renderer)))
        figure.draw(renderer)
    boxes = [
        (t.get_text(), t.get_window_extent(renderer).padded(-1))
        for t in dict.fromkeys(drawn)
        if t.get_visible() and t.get_text()
    ]
    boxes += [("axes", axes.get_window_extent(renderer).padded(-1)) for axes in figure.axes]
    assert len(boxes) > 5
    for (first, one), (second, other) in itertools.combinations(boxes, 2):
        assert not one.overlaps(other), (first, second)
    for text, box in boxes:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), text


def pdf_text(path):
    if not shutil.which("pdftotext"):
        skip_unless_ci("pdftotext is not installed")
    return " ".join(subprocess.check_output(["pdftotext", path, "-"], text=True).split())


def compiled(path):
    if not shutil.which("pdflatex"):
        skip_unless_ci("pdflatex is not installed")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", path.name],
        cwd=path.parent,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    return pdf_text(path.with_suffix(".pdf"))


@pytest.mark.parametrize("width", [3.3, 7])
@pytest.mark.parametrize("shape", [(3, 16, 16), (3, 8, 30), (3, 30, 8)])
@pytest.mark.parametrize("methods", [["ig"], EIGHT], ids=["one", "eight"])
def test_nothing_overlaps(methods, shape, width):
    metrics = ["removal", "infidelity", "sensitivity", Metric(lambda: int("x" * 300), "a long name " * 9)]
    result = run(img=image(shape=shape), methods=methods, labels=["long name " * 30] * 4, metrics=metrics)
    assert_nothing_overlaps(result.figure(width=width))
    grid = figure_grid([result, run(noise_std=0.1)], width=width)
    assert grid.get_figwidth() == width
    assert_nothing_overlaps(grid)


def test_pictures_have_real_text_whatever_the_users_style(nasty, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path", "figure.autolayout": True}):
        paths = [nasty.save(tmp_path / f"a.{suffix}") for suffix in ("SVG", "pdf", "png")]
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    texts = [element.text for element in ElementTree.parse(paths[0]).iter("{http://www.w3.org/2000/svg}text")]
    assert any(NASTY in text for text in texts)
    assert wording.number(nasty.scores[NASTY].sensitivity) in texts
    assert NASTY in pdf_text(paths[1])
    assert Image.open(paths[2]).info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert Image.open(paths[2]).info["Software"] == "xai-widgets"


def test_display_options_reach_the_figure(nasty):
    def shown(**display):
        return nasty.figure(**display).axes[1].images[0].get_array()

    assert np.ptp(shown(overlay=0), axis=2).max() == 0
    plane = nasty.attributions["integrated_gradients"].sum(0).abs()
    wanted = matplotlib.colormaps["inferno"]((plane / plane.max() * 255).round().int().numpy(), bytes=True)[..., :3]
    np.testing.assert_array_equal(shown(overlay=1, mode="absolute", clip=100), wanted)
    assert nasty.figure(zoom=(0.5, 0, 0.25)).axes[1].get_xlim() == (0.5, 0.75)
    with pytest.raises(InputError, match="overlay"):
        nasty.figure(overlay=2)


def test_csv_has_exact_numbers_and_no_formulas(nasty, tmp_path):
    with nasty.save(tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[1]
    assert row["method"] == row["label"] == "'" + NASTY
    assert float(row["infidelity"]) == nasty.scores[NASTY].infidelity


def test_markdown_keeps_text(nasty, tmp_path):
    import mistune

    html = mistune.create_markdown(escape=False, plugins=["table", "math"])(nasty.save(tmp_path / "a.md").read_text())
    assert "<td>=1+1 &lt;/script&gt; $x_{ 50% &amp;" in html
    assert "Yeh et al. (2019)" in html
    assert "Sundararajan" in html
    assert "Selvaraju" not in html


def test_latex_compiles_alone_and_as_part_of_a_paper(nasty, tmp_path):
    odd = changed(nasty, notes=('猫 -- é \\ [x] ~^# "`|*',))
    assert "=1+1 </script> $x" in compiled(odd.save(tmp_path / "table.tex"))
    paper = tmp_path / "paper.tex"
    paper.write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\input{table}Afterwards\end{document}"
    )
    assert "Afterwards" in compiled(paper)


def test_npz_holds_the_raw_maps(nasty, tmp_path):
    with np.load(nasty.save(tmp_path / "a.npz")) as arrays:
        np.testing.assert_array_equal(arrays[NASTY], nasty.attributions[NASTY])
        np.testing.assert_array_equal(arrays["_input"], nasty.input)


@pytest.mark.parametrize("settings", [{}, {"baseline": image(4), "perturbation": "square", "seed": 2**52}])
def test_json_opens_whole_and_repeats_the_run(settings, tmp_path):
    result = run(labels=list("abcd"), **settings)
    opened = Result.open(result.save(tmp_path / "a.json"))
    assert (opened.scores, opened.controls, opened.verdict, opened.notes) == (
        result.scores,
        result.controls,
        result.verdict,
        result.notes,
    )
    assert torch.equal(opened.draws("infidelity"), result.draws("infidelity"))
    assert evaluate(cnn(), opened.input, **opened.settings).scores == result.scores
    assert opened.save(tmp_path / "b.json").read_bytes() == (tmp_path / "a.json").read_bytes()
    assert json.loads((tmp_path / "a.json").read_text())["versions"]["torch"].startswith(torch.__version__[:4])


def test_the_version_1_result_opens_and_repeats(tmp_path):
    stored = Result.open(FIXTURES / "result-v1.json")
    assert_same(evaluate(cnn(), stored.input, **stored.settings), stored)
    assert stored.verdict.text in texts_in(stored.save(tmp_path / "a.html"))


@pytest.mark.parametrize(
    ("content", "words"),
    [('{"format": "xai-widgets-result", "format_version": 4}', "Upgrade"), ("[]", "not a whole"), ("{", "not a whole")],
)
def test_other_json_is_refused(content, words, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=words):
        Result.open(tmp_path / "a.json")


@pytest.mark.parametrize("suffix", ["svg", "html", "md", "tex"])
def test_an_unfinished_result_is_marked(nasty, suffix, tmp_path):
    assert "Unfinished" not in nasty.save(tmp_path / f"a.{suffix}").read_text()
    assert "Unfinished" in changed(nasty, finished=False).save(tmp_path / f"a.{suffix}").read_text()


def test_a_failed_save_leaves_the_old_file(nasty, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space"):
        nasty.save(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"\.png"):
        nasty.save(tmp_path / "a.doc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", ["svg", "html", "md", "tex", "csv"])
def test_a_users_metric_and_the_reason_for_an_empty_cell_reach_each_format(suffix, tmp_path):
    result = run(methods="ig", metrics=[Metric(lambda: 777.0, "lucky", "higher"), Metric(lambda: 1 / 0, "broken")])
    text = words_in(path := result.save(tmp_path / f"a.{suffix}"))
    assert all(words in text for words in ("lucky", "broken", "ZeroDivisionError"))
    assert ("777.0" if suffix == "csv" else "777") in texts_in(path)
    assert "Yeh et al" not in text


@pytest.mark.parametrize("suffix", ["svg", "html", "md", "tex"])
def test_both_verdicts_are_given_with_removal_first(nasty, suffix, tmp_path):
    first, second = nasty.scores
    verdicts = {
        "removal": replace(nasty.verdicts["removal"], best=first, leader=first, text="Answer one"),
        "infidelity": replace(nasty.verdicts["infidelity"], best=second, leader=second, text="Answer two"),
    }
    text = changed(nasty, verdicts=verdicts).save(tmp_path / f"a.{suffix}").read_text()
    assert text.index("Regions that matter") < text.index("Response to noise")
    assert text.index("to see which regions") < text.index("Answer one") < text.index("Answer two")


def test_a_bar_holds_negative_gains_their_intervals_and_the_controls(nasty):
    scores = {"a": Score({"removal_gain": Cell(-2.0, (-3.0, -1.0), 10, 10)})}
    bar = bars_of(replace(nasty.record, scores=scores))["removal_gain"]
    assert [mark.value for mark in bar.marks] == list(nasty.verdicts["removal"].controls.values())
    assert 0 < bar.place(-3) < bar.place(-2) < bar.place(0) < 1
    assert all(0 < bar.place(mark.value) < 1 for mark in bar.marks)
    assert wording.number_range((-3.0, -1.0)) == "(−3.0 to −1.0)"


@given(strategies.arrays(bool, strategies.array_shapes(min_dims=2, max_dims=2, max_side=6)))
def test_an_outline_is_every_edge_between_inside_and_outside(mask):
    height, width = mask.shape
    wanted = set()
    for y, x in zip(*np.nonzero(mask), strict=True):  # an edge that two pixels share cancels
        wanted ^= {(x, y, x + 1, y), (x, y + 1, x + 1, y + 1), (x, y, x, y + 1), (x + 1, y, x + 1, y + 1)}
    found = set()
    for x1, y1, x2, y2 in np.rint(outline_of(torch.tensor(mask)) * [width, height, width, height]).astype(int):
        found |= {(x, y1, x + 1, y1) for x in range(x1, x2)} | {(x1, y, x1, y + 1) for y in range(y1, y2)}
    assert found == wanted


def test_figures_outline_the_mask_on_the_input_and_on_each_map(nasty):
    mask = torch.zeros(16, 16, dtype=torch.bool)
    mask[4:8, 8:] = True
    for figure in ((masked := changed(nasty, mask=mask)).figure(), figure_grid([masked])):
        corners = [np.concatenate(axes.collections[0].get_segments()) for axes in figure.axes if axes.collections]
        assert [(*one.min(0), *one.max(0)) for one in corners] == [(0.5, 0.25, 1, 0.5)] * 3


def test_the_rich_display_needs_no_script(nasty):
    bundle = nasty._repr_mimebundle_()
    assert bundle["image/png"] in bundle["text/html"]
    assert "</script>" not in bundle["text/html"]
    assert NASTY in bundle["text/plain"]
