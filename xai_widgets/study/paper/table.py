"""A study as one table for a paper, with its references."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from xai_widgets.checks import choice, short, whole_number
from xai_widgets.columns import Column
from xai_widgets.errors import InputError, suggest, warn
from xai_widgets.export.figure import checked_width
from xai_widgets.export.files import save_file
from xai_widgets.export.markup import latex_text
from xai_widgets.methods.names import Catalogue
from xai_widgets.methods.own.diagnostics import IGNORES_INPUT, IS_SCALED
from xai_widgets.methods.own.method import checked_keys
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.records import in_words
from xai_widgets.study.paper import bibliography
from xai_widgets.study.paper import caption as paper_caption
from xai_widgets.study.paper.chosen import Chosen
from xai_widgets.study.paper.paired import differences, half_interval, holm, t_test
from xai_widgets.study.paper.table_cells import (
    Notation,
    Snippet,
    TableEntry,
    name_snippet,
    source_snippet,
    text_snippet,
)
from xai_widgets.study.paper.table_layout import COLUMN, PAGE, PaperTable, Stack
from xai_widgets.study.report.statistics import shared_means, standings
from xai_widgets.study.report.view import View

_LEVEL, _FEWEST_IMAGES = 0.05, 5
_LONGEST_NAME, _CITATION = 13.0, 2.2  # ems
_WIDTHS = {"column": COLUMN, "page": PAGE}
# Where an underscore belongs: in mathematics, and in a command's argument unless that is text.
_KEEPS_UNDERSCORES = (
    r"\$(?:\\.|[^$\\])*\$|\\\(.*?\\\)|\\(?!text|emph|underline)[a-zA-Z]+\*?(?:\[[^]]*\])*\{(?:[^{}]|\{[^{}]*\})*\}|\\."
)
_UNRANKED = {
    IS_SCALED: (r"\dagger", "maps are scaled to a fixed range, which changes their sensitivity; not ranked."),
    IGNORES_INPUT: (r"\ddagger", "the map does not depend on the input; not ranked."),
}


class PaperKeywords(TypedDict, total=False):
    models: Any
    methods: Any
    metrics: Any
    titles: Mapping[Any, str]
    decimals: int | Mapping[Any, int]
    caption: str
    details: bool
    label: str
    cite: bool | Mapping[Any, str]


def _entries(chosen: Chosen, model: str, column: Column) -> list[TableEntry]:
    """One for each method, and last one for chance."""
    values, unranked = chosen.values(model, column), chosen.unranked(model, column)
    marks = {name: _UNRANKED[note][0] for name, note in unranked.items()}
    rivals = values.drop(columns=list(unranked)).dropna(axis=1, how="all") * (-1 if column.better == "lower" else 1)
    if column.better and rivals.shape[1] > 1 and not chosen.is_blind(model, column):
        best = standings(rivals).idxmax()
        leads = [differences(rivals[best], rivals[other]) for other in rivals if other != best]
        is_ahead = all(len(gaps) >= _FEWEST_IMAGES and gaps.mean() > 0 for gaps in leads)
        if is_ahead and (holm(np.array([t_test(gaps) for gaps in leads])) < _LEVEL).all():
            marks[best] = "*"
    shared = shared_means(values)
    entries = [
        TableEntry(own.mean(), half_interval(own), name not in unranked, marks.get(name, ""), tuple(shared.loc[name]))
        for name, own in values.items()
    ]
    blind = chosen.chance(model, column)
    return [*entries, TableEntry() if blind is None else TableEntry(blind.mean(), half_interval(blind), ranked=False)]


def _differ_in_images(values: pd.DataFrame) -> bool:
    return bool(values.dropna(how="all").dropna(axis=1, how="all").isna().any(axis=None))


def _own_latex(text: str) -> str:
    """The author's LaTeX, but for characters that can only be meant as text."""
    bare = re.sub(r"\\.", "", text)
    if bare.count("$") % 2 or bare.count("{") != bare.count("}"):
        raise InputError(rf"{short(text)} is LaTeX, and has an unmatched $ or brace. To print one, write \$ or \{{.")
    text = re.sub(f"({_KEEPS_UNDERSCORES})|_", lambda found: found[1] or r"\_", " ".join(text.split()))
    return re.sub(r"(?<!\\)[%&#]|[^\0-\x7f]", lambda found: latex_text(found[0]), text)


class _Paper:
    def __init__(self, view: View, options: PaperKeywords) -> None:
        self.chosen = chosen = Chosen(
            view, **{key: options.get(key) for key in ("models", "methods", "metrics", "titles")}
        )
        self._options, cite = options, options.get("cite", True)
        self._cites = cite is not False
        self._keys = {
            n: checked_keys(keys)
            for n, keys in chosen.by_name("cite", None if isinstance(cite, bool) else cite).items()
        }
        self._entries = {(m, c): _entries(chosen, m, c) for m in chosen.models for c in chosen.columns}
        self.references: set[str] = set()

    def _citation(self, name: str, references: tuple[str, ...], own: str = "") -> str:
        if not (own := self._keys.get(name) or own):
            self.references.update(references)
        keys = own or ",".join(map(bibliography.key_of, references))
        return rf"~\cite{{{keys}}}" if keys and self._cites else ""

    def _name(self, name: str, room: float) -> Snippet:
        info = self.chosen.methods[name]
        title = self.chosen.title(name, info.title)
        keys = self._citation(name, info.references, info.cite)
        citation = Snippet(keys, _CITATION * (bool(keys) + keys.count(",")))
        if not info.latex or title != info.title:
            return name_snippet(title, room, citation)
        own = source_snippet(_own_latex(info.latex))
        return Snippet(own.source + citation.source, own.ems + citation.ems)

    def _stack(self, model: str, column: Column, rows: int) -> Stack:
        chosen, decimals = self.chosen, self._options.get("decimals")
        decimals = chosen.by_name("decimals", decimals).get(column.key) if isinstance(decimals, Mapping) else decimals
        alike = [e for m in (chosen.models if column.across_models else [model]) for e in self._entries[m, column]]
        notation = Notation.of(column, alike, None if decimals is None else whole_number("decimals", decimals, 0, 12))
        cells = notation.cells(self._entries[model, column][:rows])
        heading = notation.heading(chosen.title(column.key, column.label), max(c.width(8) for c in cells) / 8)
        return Stack(model, chosen.title(model, model), heading, cells)

    def _caption(self) -> str:
        chosen, cited = self.chosen, []
        for column in chosen.columns:
            citation = self._citation(column.key, chosen.metric_of(column).references)
            cited.append(latex_text(chosen.title(column.key, column.label)) + citation)
        caption = self._options.get("caption")
        if caption is not None and not isinstance(caption, str):
            raise InputError(f"caption is {short(caption)}. Give some text.")
        opening = f"Saliency methods by {in_words(cited)}." if caption is None else _own_latex(caption)
        if not self._options.get("details", True):
            return opening
        marks = {entry.mark for entries in self._entries.values() for entry in entries}
        facts = [paper_caption.setting(chosen), paper_caption.choices(chosen), paper_caption.steps(chosen)]
        facts += [paper_caption.exceptions(chosen), paper_caption.unseen(chosen), paper_caption.chance(chosen)]
        sentences = [opening + ("." if opening[-1:] not in ".!?:" else ""), *map(latex_text, facts)]
        if len(chosen.methods) > 1:
            sentences.append(
                r"\textbf{Bold}: best; \underline{underlined}: second. $^{*}$: better than every other method "
                rf"(two-sided paired $t$ tests, Holm-corrected in each column, $p<{_LEVEL}$)"
                + ("." if "*" in marks else "; no result reaches this.")
            )
        if any(_differ_in_images(chosen.values(model, column)) for model, column in self._entries):
            sentences.append("Two methods are compared on the images that both have.")
        sentences += [f"$^{{{mark}}}$: {words}" for mark, words in _UNRANKED.values() if mark in marks]
        if any(np.isnan(entry.mean) for entries in self._entries.values() for entry in entries[:-1]):
            sentences.append("--: not available.")
        return "\n".join(filter(None, sentences))

    def table(self, label: str, room: float) -> PaperTable:
        has_chance = any(not np.isnan(entries[-1].mean) for entries in self._entries.values())
        chance, caption = [text_snippet("Chance", _LONGEST_NAME, "l")] if has_chance else [], self._caption()
        stacks = [self._stack(model, column, len(self.chosen.methods) + has_chance) for model, column in self._entries]
        # Names are wrapped early only where that saves splitting the table.
        tables = [
            PaperTable(
                [self._name(name, ems) for name in self.chosen.methods] + chance, stacks, has_chance, caption, label
            )
            for ems in (_LONGEST_NAME, min(_LONGEST_NAME, room / 22))
        ]
        return tables[0] if tables[0].parts(room) <= min(tables[1].parts(room), len(stacks)) else tables[1]


def _room(width: float | str | None) -> float:
    """The width that the table may take, in points."""
    if isinstance(width, str):
        return _WIDTHS[choice("width", width, list(_WIDTHS))]
    return PAGE if width is None else 72.27 * checked_width(width)


def save_paper(view: View, path: Path, width: float | str | None, options: PaperKeywords) -> Path:
    if path.suffix.lower() != ".tex":
        raise InputError(f"style='paper' writes a LaTeX table. Save {path.stem}.tex, or use study.grid for a figure.")
    for unknown in set(options) - set(PaperKeywords.__annotations__):
        raise InputError(
            f"A paper's table has no option {unknown!r}. {suggest(unknown, PaperKeywords.__annotations__)}"
        )
    label = options.get("label", "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", path.stem))
    if not isinstance(label, str) or not re.fullmatch(r"[^{}\\%#~,]+", label):
        raise InputError(f"label is {short(label)}. Give a key such as 'tab:main'.")
    beside = path.with_suffix(".bib")
    if beside.exists() and not (beside.is_file() and beside.read_bytes().startswith(bibliography.FIRST_LINE.encode())):
        raise InputError(f"The table's references would replace your own {beside}. Give the table another name.")
    paper, room = _Paper(view, options), _room(width)
    table = paper.table(label, room)
    content = table.latex(room)
    paper.chosen.warn_of_doubts()
    if table.is_too_tall(room):
        warn("The table may be taller than a page. Choose fewer models, methods or metrics.")
    if codes := sorted(set(re.findall(rb"\\xaichar\{(\w+)\}", content))):
        warn(
            f"pdfLaTeX cannot print {' '.join(chr(int(code, 16)) for code in codes)}. Give other titles, or use "
            "XeLaTeX with a font that has them."
        )
    # All of them, so that one file serves every table of a paper: BibTeX fails on an entry that two files have.
    built_in = {one for owner in BUILT_IN for one in owner.references}
    built_in |= {one for owner in Catalogue([]).offered() for one in owner.references}
    save_file(beside, bibliography.bibliography(paper.references | built_in))
    return save_file(path, content)
