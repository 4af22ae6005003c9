"""The manual's code runs, its links resolve, and it names all that is public."""

import copy
import functools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import xai_widgets
from tests.stand_ins import save_stand_ins
from xai_widgets import evaluate, examples
from xai_widgets.methods.names import BUILT_IN as METHODS
from xai_widgets.metrics.built_in import BUILT_IN as METRICS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [DOCS / "getting-started.md", *sorted((DOCS / "guides").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
trained_once = functools.cache(examples.digits_net)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_the_code_of_a_guide_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(examples, "digits_net", lambda: copy.deepcopy(trained_once()))
    save_stand_ins(tmp_path, page.read_text(encoding="utf-8"))
    shown = []
    names = {"display": shown.append}
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    assert blocks
    try:
        for language, code in blocks:
            if "zennit" in code:
                pytest.importorskip("zennit")
            if language == "python":
                exec(compile(code, name_of(page), "exec"), names)
            else:
                for line in code.splitlines():
                    run_command(line, monkeypatch)
        for widget in shown:
            if isinstance(widget, xai_widgets.MetricExplorer):
                assert widget.wait().finished
    finally:
        for widget in shown:
            widget.close()
    # A method or metric that fails raises nothing: it leaves an empty cell.
    for value in names.values():
        if isinstance(value, xai_widgets.Result):
            assert not any(score.unavailable for score in value.scores.values())
            assert not any(cell.failure for score in value.scores.values() for cell in score.cells.values())
        elif isinstance(value, xai_widgets.Study):
            assert value.to_frame().filter(like="error").isna().all(axis=None)


def run_command(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    assert sys.argv[0] == "xai-widgets"
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("xai_widgets", run_name="__main__")
    assert not stop.value.code


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for link in re.findall(r'(?:\]\(|src(?:set)?=")(?!https?:)([^)"]+)', prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [name_of(page) for page in DOCS.rglob("*.md") if f"({name_of(page)})" not in readme] == []


def test_the_reference_has_every_public_name_setting_method_and_score():
    metrics, methods = ([one.name for one in built_in] for built_in in (METRICS, METHODS))
    few = {"n_samples": 2, "removal_samples": 1, "curve_steps": 2, "mask": xai_widgets.Box(0, 0, 16, 16)}
    result = evaluate(trained_once(), examples.digit(), methods="gradient", metrics=metrics, **few)
    columns = [column.removesuffix("_chance") for column in result.scores["gradient"].cells]
    reference = " ".join(map(prose, (DOCS / "reference").glob("*.md")))
    documented = set(re.findall(r"`(\w+)", reference))
    assert {*xai_widgets.__all__, *examples.__all__, *result.settings, *columns, *methods} - documented == set()
