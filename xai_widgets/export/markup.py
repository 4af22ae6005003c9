"""Tables in CSV, Markdown, LaTeX and HTML, in which users' text stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # these come first, and the rest are numbers


def csv(frame: pd.DataFrame) -> bytes:
    def inert(value: object) -> object:
        # A leading apostrophe is how spreadsheets mark text that looks like a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    texts = {name: frame[name].map(inert) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    text = frame.assign(**texts).rename(columns=inert).to_csv(index=False, lineterminator="\r\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel reads UTF-8 only after a BOM


def _markdown_text(text: str) -> str:
    escaped = html.escape(re.sub(r"([\\`*_{}\[\]|$~#])", r"\\\1", " ".join(text.split())), quote=False)
    return re.sub(r"^([-+])|^(\d+)([.)])(?= )", lambda m: f"\\{m[1]}" if m[1] else f"{m[2]}\\{m[3]}", escaped)


def markdown(tables: Sequence[Table], paragraphs: Sequence[str]) -> bytes:
    blocks = []
    for table in tables:
        rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
        header, *rows = ([_markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
        blocks += [_markdown_text(table.caption), "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))]
    return ("\n\n".join([*blocks, *map(_markdown_text, paragraphs)]) + "\n").encode()


_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu µmu νnu ξxi πpi ρrho "
    "σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
_LATEX = {
    **{entry[0]: f"$\\{entry[1:]}$" for entry in f"{_GREEK} ±pm ∇nabla ≤leq ≥geq ∞infty".split()},
    **{"²": "$^2$", "³": "$^3$", "—": "---", "’": "'"},
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"},
    **{'"': r"\texttt{\char34}", "–": "--", "−": "$-$", "·": r"$\cdot$"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "×": r"$\times$", "…": r"\dots{}"},
    **{"★": r"$\star$", "◆": r"$\diamond$"},
}
_NOT_IN_EVERY_FONT = "ÐÞðþ"
# The file compiles by itself, and can also be read with \input into a document that loads booktabs.
_LATEX_START = r"""\makeatletter
\ifx\documentclass\@twoclasseserror\expandafter\@firstoftwo\else\expandafter\@secondoftwo\fi
  {\def\xaiend{}}
  {\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs}%
   \begin{document}\def\xaiend{\end{document}}}
\makeatother"""
ANY_CHARACTER = r'\providecommand{\xaichar}[1]{\ifdefined\Umathchar\char"#1\relax\else[U+#1]\fi}'


def latex_text(text: str) -> str:
    def escaped(character: str) -> str:
        is_latin = " " <= character <= "~" or ("À" <= character <= "ÿ" and character not in _NOT_IN_EVERY_FONT)
        return _LATEX.get(character) or (character if is_latin else f"\\xaichar{{{ord(character):04X}}}")

    return "".join(map(escaped, re.sub(r"-(?=-)", "-\0", " ".join(text.split())))).replace("\\xaichar{0000}", "{}")


def latex(tables: Sequence[Table], paragraphs: Sequence[str]) -> bytes:
    blocks = []
    for table in tables:
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in (table.header, *table.rows))
        columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
        size = r"\small" if len(table.header) < 5 else r"\footnotesize\setlength{\tabcolsep}{3pt}"
        lines = [r"\begin{table}[ht]", rf"\centering{size}", rf"\caption{{{latex_text(table.caption)}}}\smallskip"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        blocks.append("\n".join([*lines, r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join([_LATEX_START, ANY_CHARACTER, *blocks, *map(latex_text, paragraphs), "\\xaiend\n"]).encode()


def html_table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if column < table.text_columns else "right" for column in range(len(cells)))
        parts = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    caption, head = html.escape(table.caption), row(table.header, "th")
    return f"<table><caption>{caption}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def html_paragraphs(paragraphs: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs)


def html_code(code: str) -> str:
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{html.escape(code)}</pre>'
