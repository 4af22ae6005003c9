"""A study's table, paired tests and figure for a paper."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from matplotlib import colormaps
from scipy import stats

from tests.study_support import album, tiny
from tests.support import NASTY, cnn, image, own_gradient
from tests.test_exports import FIXTURES, assert_nothing_overlaps, compiled
from tests.test_maps_from_elsewhere import of_another_model, scaled
from xai_widgets import InputError, Method, Metric, Study
from xai_widgets.cli import main
from xai_widgets.columns import Column
from xai_widgets.methods.names import Catalogue
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.study.paper import bibliography
from xai_widgets.study.paper.mathtext import as_mathtext
from xai_widgets.study.paper.paired import holm
from xai_widgets.study.paper.table_cells import Notation, TableEntry

IMAGES = 7
RANDOM = np.random.default_rng(0).random((IMAGES, 4, 4))
# Its top row is known, and the first of its maps is blank.
MAPS = {str(i): (RANDOM[i] + 3 * (np.arange(4) == 0)[:, None]) * (i > 0) for i in range(IMAGES)}
MODELS = {"net_a": cnn(), NASTY: cnn(1)}
ALPHA = Method.from_maps(dict.fromkeys(MODELS, MAPS), "α-CAM", cite="mine2025")
BETA = Method(own_gradient, "beta", "gradient", latex=r"$\beta^2$-Grad")
TOP = Metric(lambda attribution: attribution[:, :4].mean(), name="top", better="higher")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    settings = {"methods": ["input_x_gradient", "gradient", BETA, ALPHA], "curve_steps": 2, "batch_size": 64}
    metrics = ["removal", "infidelity", "deletion", "insertion", "average_drop", "sparseness", TOP]
    return tiny(album(root / "images", IMAGES), root / "study", MODELS, metrics=metrics, **settings)


def wide(study, column, model="net_a"):
    return study.to_frame().query("model == @model").pivot(index="image", columns="method", values=column)


def table_of(study, tmp_path, **options):
    return study.save(tmp_path / "t.tex", style="paper", **options).read_text()


def cells_of(text):
    """By the start of each row's name."""
    rows = (line.removesuffix(r" \\").split(" & ") for line in text.split(r"\midrule", 1)[1].splitlines())
    return {re.sub(r"~\\cite.*", "", name): cells for name, *cells in rows if cells}


def numbers_in(cell):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", cell.replace("$-$", "-"))]


def test_paired_equals_scipys_tests(study):
    frame = study.paired(ALPHA, "Input x Gradient", metrics=["deletion", "removal"])
    assert frame[["model", "metric"]].to_numpy().tolist() == [
        [m, c] for m in MODELS for c in ("deletion", "removal_gain")
    ]
    assert frame.images.tolist() == [IMAGES - 1, IMAGES] * 2
    for row in frame.itertuples():
        a, b = wide(study, row.metric, row.model)[["α-CAM", "input_x_gradient"]].dropna().to_numpy().T
        test = stats.ttest_rel(a, b)
        assert (row.difference, row.t_p) == pytest.approx(((a - b).mean(), test.pvalue))
        assert (row.difference_low, row.difference_high) == pytest.approx(test.confidence_interval())
        assert row.wilcoxon_p == pytest.approx(stats.wilcoxon(a, b).pvalue)
        counts = (a > b).sum(), 0, (a < b).sum()
        assert (row.wins, row.ties, row.losses) == (counts[::-1] if row.metric == "deletion" else counts)
    assert frame.t_p_holm.min() == pytest.approx(min(1, 4 * frame.t_p.min()))


def test_paired_without_b_meets_every_method_and_a_twin_ties(study):
    frame = study.paired("gradient", metrics="sparseness", models="net_a").set_index("opponent")
    assert list(frame.index) == ["input_x_gradient", "beta", "α-CAM"]
    assert frame.loc["beta", ["ties", "difference", "t_p", "wilcoxon_p"]].tolist() == [IMAGES, 0, 1, 1]


def test_holms_correction():
    corrected = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.7, 0.6]))
    assert corrected == pytest.approx([0.12, np.nan, 0.05, 0.12, 1, 1], nan_ok=True)


def test_the_table_has_the_means_ranks_marks_and_chance(study, tmp_path):
    methods = {"α-CAM": r"$\alpha$-CAM", "input_x_gradient": r"Input $\times$ Gradient", "beta": r"{$\beta^2$-Grad}"}
    text = table_of(study, tmp_path, models="net_a", methods=list(methods), metrics=["top", "deletion"], decimals=6)
    cells = cells_of(text)
    assert list(cells) == [*methods.values(), "Chance"]
    for place, column in enumerate(["top", "deletion"]):
        values = wide(study, column)[list(methods)]
        best, second, _ = values.mean().sort_values(ascending=column == "deletion").index
        for method, title in methods.items():
            own, cell = values[method].dropna(), cells[title][place]
            half = stats.t.ppf(0.975, len(own) - 1) * stats.sem(own)
            assert numbers_in(cell) == pytest.approx([own.mean(), half], abs=1e-6)
            assert (r"\textbf" in cell, r"\underline" in cell) == (method == best, method == second)
    assert [[r"$^{*}$" in cell for cell in row] for row in cells.values()] == [[True, False], *[[False, False]] * 3]
    assert cells["Chance"][0] == "--"
    assert numbers_in(cells["Chance"][1])[0] == pytest.approx(wide(study, "deletion_chance").beta.mean(), abs=1e-6)
    for words in (
        "over 7 images", r"16$\times$16 pixels", "the predicted class", "paired $t$ tests", r"\label{tab:t}",
        r"$\alpha$-CAM has 1 blank map (n = 6 for Deletion).", r"Deletion $\downarrow$", r"\cite{mine2025}",
        "Curves have 2 steps.",
    ):  # fmt: skip
        assert words in text


@pytest.mark.parametrize(
    ("means", "printed"),
    [
        ([0.12345, -0.0001], ["0.123", "0.000"]),
        ([1234.5, 2.2], ["1234", "2"]),
        ([2.5e-6, 4e-8], ["2.50", "0.04"]),
        ([0.0, 0.0], ["0.000", "0.000"]),
    ],
)
def test_a_column_has_one_notation(means, printed):
    notation = Notation.of(Column("c", "C", "", "higher"), [TableEntry(mean) for mean in means])
    assert [notation.text(mean) for mean in means] == printed
    assert (r"\times10^{-6}" in notation.heading("C", 9).source) == (means[0] == 2.5e-6)


def test_a_table_that_is_too_tall_is_announced(study, tmp_path):
    with pytest.warns(UserWarning, match="taller than a page"):
        table_of(study, tmp_path, width=3)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["10pt", "12pt,a4paper"])
def test_every_shape_of_table_compiles_within_its_columns(study, tmp_path, size):
    long = {"gradient": "W" * 70, "net_a": "timm:vit_base_patch16_224.augreg2_in21k_ft_in1k", "top": "m" * 30}
    tables = {
        "narrow": {"metrics": "deletion", "caption": r"Up 5% & \emph{more} for α in my_set"},
        "wide": {"metrics": ["deletion", "insertion", "removal"]},
        "all": {},
        "long": {"metrics": ["top", "removal"], "titles": long},
        "column": {"width": 3.1, "metrics": ["deletion", "removal"]},
    }
    paths = [study.save(tmp_path / f"{name}.tex", style="paper", **options) for name, options in tables.items()]
    assert [r"\begin{table*}" in path.read_text() for path in paths] == [False, True, True, True, False]
    body = "".join(rf"\input{{{name}}} Table \ref{{tab:{name}}}.\clearpage" for name in tables)
    paper = tmp_path / "paper.tex"
    paper.write_text(
        rf"\documentclass[twocolumn,{size}]{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
        r"\bibliographystyle{plain}\bibliography{all,own}\end{document}"
    )
    (tmp_path / "own.bib").write_text("@misc{mine2025, author={A. Writer}, title={Mine}, year={2025}}")
    compiled(paper)
    assert "Warning" not in subprocess.check_output(["bibtex", "paper"], cwd=tmp_path, text=True)
    compiled(paper)
    text = compiled(paper)
    assert not re.findall(r"Overfull.*|.*undefined.*|.*too large.*", paper.with_suffix(".log").read_text("latin-1"))
    for words in ("α-CAM", "Up 5% & more for α", "Kate Saenko", "</script>", "Table 5."):
        assert words in text


def test_each_built_in_reference_has_its_authors_and_its_own_key():
    references = {one for owner in (*BUILT_IN, *Catalogue([]).offered()) for one in owner.references}
    text = bibliography.bibliography(references).decode()
    assert text.count("author = ") == len(references) > 15
    assert "others" not in text


def test_citations_can_be_the_authors_own(study, tmp_path):
    text = table_of(study, tmp_path, metrics="deletion", cite={"gradient": "sim14"}, caption="Mine", details=False)
    assert r"Gradient~\cite{sim14}" in text
    assert r"\caption{Mine}" in text
    assert r"\cite" not in table_of(study, tmp_path, cite=False)


def test_any_tables_bibliography_serves_them_all(study, tmp_path):
    """BibTeX fails if two files have the same entry, so an author can list only one."""
    table_of(study, tmp_path, metrics="deletion", methods=["beta"])
    cited = set(re.findall(r"xai:\w+", study.save(tmp_path / "all.tex", style="paper").read_text()))
    assert len(cited) > 5
    assert cited <= set(re.findall(r"xai:\w+", (tmp_path / "t.bib").read_text()))
    assert (tmp_path / "t.bib").read_text() == (tmp_path / "all.bib").read_text()


def test_an_underscore_in_a_caption_is_text_unless_latex_needs_it(study, tmp_path):
    kept = r"$x_i$, \(y_j\), \$1, \cite[p.~2]{a_b}, \ref{tab:c_d}, e\_f"
    text = table_of(study, tmp_path, metrics="top", details=False, caption=rf"my_set \emph{{g_h}} {kept} i_j")
    assert rf"\caption{{my\_set \emph{{g\_h}} {kept} i\_j}}" in text


def test_a_name_is_wrapped_only_if_need_be_and_hangs_below_its_numbers(study, tmp_path):
    titles = {"gradient": "Integrated Gradients", "beta": "A name that is too long for any line"}
    text = table_of(study, tmp_path, models="net_a", metrics="deletion", width="column", titles=titles)
    assert "Integrated Gradients" in cells_of(text)
    assert r"[t]{@{}l@{}}A name that is too long\\\quad for any line" in text


def test_the_authors_own_bibliography_is_not_replaced(study, tmp_path):
    (tmp_path / "t.bib").write_text("@misc{mine}")
    with pytest.raises(InputError, match="replace your own"):
        table_of(study, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["@misc{mine}"]


def test_flattered_methods_are_not_ranked_in_silence(tmp_path):
    """Also when sensitivity joins a finished study."""
    methods = ["gradient", "input_x_gradient", *(Method(fn, kind="relevance") for fn in (scaled, of_another_model))]
    for metrics in (["sparseness"], ["sparseness", "sensitivity"]):
        study = tiny(album(tmp_path / "images", 2), tmp_path / "s", methods=methods, metrics=metrics, target=2)
    with pytest.warns(UserWarning, match="scaled to a fixed|never ran the model") as told:
        text = table_of(study, tmp_path)
    assert [warning.filename for warning in told] == [__file__] * 2
    sensitivity, sparseness = cells_of(text)["scaled"]
    assert r"\dagger" in sensitivity
    assert not re.search("textbf|underline", sensitivity)
    assert r"\dagger" not in sparseness
    assert "explains the class" in text
    with pytest.warns(UserWarning, match="scaled to a fixed"):
        study.paired("scaled", "gradient")


def test_a_released_study_gives_a_table_from_the_command_line(tmp_path):
    out = shutil.copytree(FIXTURES / "study-v1", tmp_path / "study")
    assert main(["report", str(out), "--style", "paper", "--out", str(tmp_path / "t.tex")]) == 0
    first = Study.open(out).summary().table.iloc[0]
    cell = next(iter(cells_of((tmp_path / "t.tex").read_text()).values()))[0]
    assert numbers_in(cell)[0] == pytest.approx(100 * first.explained, abs=0.05)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s, to: s.save(to / "t.pdf", style="paper"), "LaTeX table"),
        (lambda s, to: s.save(to / "t.tex", caption="x"), "style='paper'"),
        (lambda s, to: table_of(s, to, captoin="x"), "caption"),
        (lambda s, to: table_of(s, to, metrics="road"), "run compare again"),
        (lambda s, to: table_of(s, to, titles={"gradeint": "G"}), "gradient"),
        (lambda s, to: table_of(s, to, methods=[]), "empty"),
        (lambda s, to: table_of(s, to, label="a}b"), "tab:main"),
        (lambda s, to: table_of(s, to, caption="For $5"), "unmatched"),
        (lambda s, to: s.grid(colorbar=True), "colour_bars"),
        (lambda s, to: s.paired("beta", BETA), "no other method"),
        (lambda s, to: s.grid(["9.png"]), "not in the study"),
        (lambda s, to: s.grid(cmap="jett"), "jet"),
        (lambda s, to: s.grid(2, row_labels=["a"]), "list of 2"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(study, tmp_path, call, words):
    with pytest.raises(InputError, match=words):
        call(study, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "colour_bars": "each",
            "titles": {"beta": "W" * 70},
            "row_labels": ["a very long name of a class " * 3, NASTY],
        },
        {"width": "page", "colour_bars": True, "mode": "signed", "row_labels": False},
    ],
)
def test_the_grid_is_legible_at_its_printed_width(study, options):
    figure = study.grid(2, **options)
    assert figure.get_figwidth() == (6.75 if "width" in options else 3.25)
    assert min(text.get_fontsize() for text in figure.texts) >= 7
    assert_nothing_overlaps(figure)


def test_the_grid_shows_the_scored_map_in_the_chosen_colours(study):
    def tiles(**options):
        figure = study.grid(["3"], models="net_a", methods=[ALPHA, "gradient"], cmap="jet", clip=100, **options)
        assert [text.get_text() for text in figure.texts][:3] == ["Input", "α-CAM", "Gradient"]
        return [np.asarray(axes.images[0].get_array(), float) for axes in figure.axes]

    fine = torch.nn.functional.interpolate(torch.from_numpy(MAPS["3"])[None, None], (16, 16), mode="bilinear")[
        0, 0
    ].numpy()
    picture, alone, _ = tiles(underlay="none")
    assert np.abs(alone - 255 * colormaps["jet"]((fine - fine.min()) / np.ptp(fine))[..., :3]).max() < 6
    assert np.abs(tiles(overlay=0.5)[1] - (alone + picture) / 2).max() <= 1


def test_the_grid_sets_a_latex_title_as_mathematics_and_all_else_as_text(study):
    figure = study.grid(1, methods=[BETA, "gradient"], titles={"gradient": "$x$"}, width="page")
    headings = {text.get_text(): text.get_parse_math() for text in figure.texts[:3]}
    assert headings == {"Input": False, r"$\beta^2$-Grad": True, "$x$": False}
    drawn = re.sub(r"<[^>]*>|\s", "", figure.encoded("svg").decode())
    assert re.search("[β𝛽]2-Grad", drawn)
    assert "$x$" in drawn


@pytest.mark.parametrize(
    ("latex", "mathtext"),
    [
        (r"\(\alpha\)-CAM~(ours)", r"$\alpha$-CAM (ours)"),
        (r"\textbf{My-CAM} \& 5\% of \$1", r"$\mathbf{My}$-$\mathbf{CAM}$ & 5% of \$1"),
        (r"\textsc{Rise}--b\_2", "Rise–b_2"),
        (r"\ours", None),
        (r"$\ours$", None),
    ],
)
def test_latex_becomes_mathtext_where_matplotlib_can_draw_it(latex, mathtext):
    assert as_mathtext(latex) == mathtext


def test_the_grid_wraps_between_formulas_and_names_latex_that_it_cannot_draw(tmp_path):
    titles = r"$a - b$ with a long tail of $\frac{c d}{e}$ words " * 4, r"\ours"
    methods = [Method(own_gradient, f"m{place}", "gradient", latex=latex) for place, latex in enumerate(titles)]
    study = tiny(album(tmp_path / "images", 1), tmp_path / "s", methods=methods, metrics="sparseness")
    with pytest.warns(UserWarning, match="cannot draw the LaTeX of m1") as told:
        figure = study.grid(1)
    assert told[0].filename == __file__
    lines = [text.get_text() for text in figure.texts]
    assert "m1" in lines
    assert {line.count("$") % 2 for line in lines} == {0}
    assert any("$a - b$" in line for line in lines)


def test_the_grid_keeps_what_follows_a_comma_in_the_users_class_name(tmp_path):
    labels = [f"grade, {number}" for number in "abcd"]
    study = tiny([image()], tmp_path, methods="gradient", metrics="sparseness", labels=labels, target=2)
    assert "grade, c" in [text.get_text() for text in study.grid(1).texts]


def test_the_grid_refuses_a_map_that_was_not_scored(study):
    other = Method.from_maps({name: 1 - values for name, values in MAPS.items()}, "α-CAM")
    with pytest.raises(InputError, match="not the one that was scored"):
        Study.open(study._store.folder, models=MODELS, methods=[other]).grid(1, methods=other)
