"""A title in LaTeX as matplotlib's mathtext, which needs no TeX installation."""

from __future__ import annotations

import re

from xai_widgets.export.page import text_width

FORMULA = r"\$(?:\\.|[^$\\])+\$"
_FONTS = {"textbf": "mathbf", "textit": "mathit", "emph": "mathit", "texttt": "mathtt", "textsf": "mathsf"}
_LIGATURES = {"---": "—", "--": "–", "~": " ", "{": "", "}": ""}
_PARTS = re.compile(rf"({FORMULA})|\\({'|'.join(_FONTS)})\{{([\w -]+)\}}|\\([a-zA-Z]+)|\\(.)|---?|[~{{}}]")


def as_mathtext(latex: str) -> str | None:
    """The LaTeX as mathtext; None if it has a command that matplotlib lacks, such as one of the author's own."""

    def converted(found: re.Match[str]) -> str:
        formula, font, words, command, character = found.groups()
        if formula:
            return formula
        if font:  # word by word, as a formula drops spaces and turns a hyphen into a minus
            return re.sub(r"[^\W_]+", lambda word: rf"$\{_FONTS[font]}{{{word[0]}}}$", words)
        if command in ("textrm", "textnormal", "textsc", "mbox", *_FONTS):
            return ""
        if command or (character and character not in "$%&#_{} ,"):
            raise ValueError(found[0])
        return {"$": r"\$", ",": " "}.get(character, character) if character else _LIGATURES[found[0]]

    try:
        text = _PARTS.sub(converted, re.sub(r"\\[()]", "$", " ".join(latex.split())))
        text_width(text, 8, is_math=True)  # raises if matplotlib cannot parse it
    except ValueError:
        return None
    return text
