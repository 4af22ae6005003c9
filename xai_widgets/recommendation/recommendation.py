"""What `recommend` returns."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import DisplayHandle
from matplotlib.figure import Figure

from xai_widgets.export import html, markup
from xai_widgets.export.files import checked_destination, refuse_to_overwrite, save_file
from xai_widgets.export.formats import PICTURES
from xai_widgets.recommendation.figure import standing_figure, standing_table
from xai_widgets.recommendation.standing import Standing

SUFFIXES = (*PICTURES, ".html", ".csv", ".tex", ".md")


def _running_cell() -> int | None:
    return getattr(get_ipython(), "execution_count", None)


class Recommendation:
    """Which method to use for a model, and the evidence. It shows its figure in a notebook.

    Attributes:
        method: A name that `methods=[...]` takes, or None if nothing beats the controls.
        tied: The other methods that are as good, within the tolerance.
        settled: False if the images ran out first, or the race was interrupted.
        images: How many it took.
        skipped: How many more were broken or copies, or had no evidence that the removal test can see.
        text: The answer in plain sentences.
        code: A line of code that gives the method's map, or None.

    Example:
        >>> choice = recommend(model, "photos/")
        >>> evaluate(model, "cat.jpg", methods=[choice.method])
    """

    def __init__(self, standing: Standing, model: str, files: Collection[str] = ()) -> None:
        self.method, self.tied, self.settled = standing.method, standing.tied, standing.settled
        self.images, self.skipped, self.text, self.code = (
            standing.images,
            standing.skipped,
            standing.text,
            standing.code,
        )
        self._standing, self._files = standing, files
        self._shown_by: int | None = None
        self._title = f"Which method for {model}?" if model else "Which method?"

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate and control, the best first.

        Returns:
            `method`; `removal_gain`, and how far it is `behind` the leader on the images that both had, each with
            `_low` and `_high` (95%); its `images`; the `passes` of one map; and `why_it_left`.
        """
        return self._standing.frame.copy()

    def figure(self, *, width: float = 7.0) -> Figure:
        """The ranking with intervals, and the winner's maps on a few images. `width` is in inches."""
        return standing_figure(self._standing, self._title, width)

    def save(self, path: str | os.PathLike[str], *, width: float = 7.0) -> Path:
        """Write it as .png, .svg, .pdf, .html, .csv, .tex or .md, and return the path."""
        path = checked_destination(path, SUFFIXES)
        refuse_to_overwrite(path, self._files)
        suffix, table, lines = path.suffix.lower(), standing_table(self._standing), self._lines()
        if suffix == ".csv":
            content = markup.csv(self._standing.frame)
        elif suffix in PICTURES:
            content = standing_figure(self._standing, self._title, width).encoded(suffix[1:])
        elif suffix == ".html":
            picture = html.figure_tag(standing_figure(self._standing, self._title, width), self.text, dpi=220)[0]
            content = html.page(self._title, picture + markup.html_paragraphs(lines) + markup.html_table(table))
        else:
            content = (markup.latex if suffix == ".tex" else markup.markdown)([table], lines)
        return save_file(path, content)

    def _lines(self) -> list[str]:
        return [self.text, self.code] if self.code else [self.text]

    def __repr__(self) -> str:
        table = standing_table(self._standing)
        body = [pd.DataFrame(table.rows, columns=table.header).to_string(index=False)] if table.rows else []
        return "\n".join([*self._lines(), *body])

    def show_in(self, handle: DisplayHandle) -> None:
        """Takes the place of the running race in a notebook."""
        handle.update(self._repr_mimebundle_(), raw=True)
        self._shown_by = _running_cell()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        if self._shown_by is not None and self._shown_by == _running_cell():  # as the cell's value, under its figure
            return {"text/plain": f"Recommendation(method={self.method!r})"}
        tag, png = html.figure_tag(standing_figure(self._standing, self._title, 7.0), self.text)
        code = markup.html_code(self.code) if self.code else ""  # as text too, so that it can be copied
        return {"text/html": tag + code, "image/png": png, "text/plain": repr(self)}
