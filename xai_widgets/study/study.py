"""A stored study, finished or not."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from matplotlib.figure import Figure

from xai_widgets.checks import choice
from xai_widgets.errors import InputError
from xai_widgets.export import html, markup
from xai_widgets.export.display import DisplayKeywords
from xai_widgets.export.figure import checked_width
from xai_widgets.export.files import checked_destination, refuse_to_overwrite, save_file
from xai_widgets.export.formats import PICTURES
from xai_widgets.export.page import ReportFigure
from xai_widgets.export.study_report import study_figure
from xai_widgets.paths import from_here
from xai_widgets.records import counted
from xai_widgets.study.paper.chosen import Chosen
from xai_widgets.study.paper.grid import study_grid
from xai_widgets.study.paper.grid_figure import Look
from xai_widgets.study.paper.paired import paired_frame
from xai_widgets.study.paper.table import PaperKeywords, save_paper
from xai_widgets.study.report.reopen import Origin
from xai_widgets.study.report.selection import Selection
from xai_widgets.study.report.summary import Summary
from xai_widgets.study.report.view import View, manifest_in
from xai_widgets.study.resume.dropping import Drop
from xai_widgets.study.store.folder import Store

SUFFIXES = (*PICTURES, ".html", ".csv", ".tex", ".md")
_COMMONEST_NOTES = 12
_OVER_IMAGES = (
    "Means are over images, with percentile bootstrap intervals (Wilson's for a share of hits), and never over "
    "models. "
    "A model's winner leads every other method in paired t tests over images, and is ahead of the controls."
)


class Study:
    """A stored study, from `compare` or `Study.open`. Every call reads the folder afresh, so it follows a running one.

    Example:
        study = Study.open("study/")
        study.select(sort="removal_gain", limit=10).save("worst.html")
    """

    def __init__(self, store: Store, origin: Origin) -> None:
        self._store, self._origin = store, origin

    @classmethod
    def open(
        cls, out: str | os.PathLike[str], *, models: Any = None, images: Any = None, masks: Any = None, **settings: Any
    ) -> Study:
        """Open a stored study, and change nothing in its folder.

        A folder holds no code. To see maps again, pass what it cannot name.

        Args:
            out: The folder that `compare` wrote.
            models, images, masks: As for `compare`, where they are no SPECs or files.
            **settings: The `methods`, `metrics`, `preprocess` or `baseline` of your own.

        Returns:
            The study.

        Example:
            Study.open("study/", models={"mine": model})
        """
        View(store := Store(out), Origin())
        return cls(store, Origin().extended(store, models=models, images=images, masks=masks, **settings))

    def to_frame(self) -> pd.DataFrame:
        """Give all the scores.

        Returns:
            A frame with a row for each model, image and method.

        Example:
            study.to_frame().to_csv("rows.csv")
        """
        return view_of(self).stored_frame()

    def summary(self) -> Summary:
        """Sum up the study over its images.

        Returns:
            Means with bootstrap intervals, ranks, win rates and verdicts.

        Example:
            print(study.summary().advice)
        """
        return view_of(self).summary()

    def select(
        self, *, sort: str | None = None, descending: bool = False, limit: int | None = None, **equal: Any
    ) -> Selection:
        """Filter and sort the rows.

        Args:
            sort, descending: The column to sort by; lowest first unless `descending`.
            limit: The most images to keep.
            **equal: Columns, each with the value or the list of values to keep: `model`, `method`, `target` (an index
                or a name), `correct` (True or False), and so on. A column of numbers also takes bounds: "<0.2".

        Returns:
            A selection, which gives a frame or saves as a page with the maps.

        Example:
            study.select(correct=False, sort="removal_gain", limit=10).save("worst.html")
        """
        return Selection(view_of(self), sort=sort, descending=descending, limit=limit, **equal)

    def drop(self, *, methods: Any = None, metrics: Any = None, models: Any = None) -> Study:
        """Delete some of the scores from the folder. The rest stays as it is.

        Args:
            methods, metrics, models: A name or a list of names.

        Returns:
            This study.

        Example:
            study.drop(methods="occlusion")
        """
        store = self._store
        manifest_in(store)  # so that no lock is made in a folder that holds no study
        with store.locked("folder", wait=True), store.alone():
            manifest = manifest_in(store)
            drop = Drop.of(manifest, [(("methods",), methods), (("metrics",), metrics), (("models",), models)])
            if not drop:
                raise InputError("Name what to drop: methods, metrics or models.")
            left = drop.from_manifest(manifest)
            if emptied := [kind for kind in ("methods", "metrics", "models") if not left[kind]]:
                again = " compute it again with compare(..., recompute=[...])," if "models" not in emptied else ""
                raise InputError(
                    f"That would leave the study no {emptied[0]}. Add another first,{again} or delete the folder."
                )
            view_of(self)  # damage is found before anything is changed
            store.write_manifest(left := drop.from_store(store, manifest))
            store.tidy(left)
        return self

    def figure(self, *, width: float = 7.0) -> Figure:
        """Draw each method's mean scores, model by model.

        Args:
            width: In inches.

        Returns:
            A matplotlib figure.

        Example:
            study.figure().savefig("means.pdf")
        """
        view = view_of(self)
        return _figure(view, view.summary(), width)

    def paired(self, a: Any, b: Any = None, *, metrics: Any = None, models: Any = None) -> pd.DataFrame:
        """Test one method against another, image by image.

        Args:
            a, b: The methods. Without `b`, `a` meets every other.
            metrics, models: Those that you mean to test, since Holm's correction counts every row of the frame.

        Returns:
            A frame with a row for each model, metric and opponent. `difference` is a's value less b's, and a win is an
            image on which a is better.

        Example:
            study.paired("grad_cam", "integrated_gradients")
        """
        return paired_frame(view_of(self), a, b, metrics, models)

    def grid(
        self,
        images: Any = 4,
        *,
        models: Any = None,
        methods: Any = None,
        titles: Mapping[Any, str] | None = None,
        row_labels: bool | Sequence[str] = True,
        width: float | str = "column",
        cmap: Any = None,
        colour_bars: bool | str = False,
        underlay: str = "colour",
        **display: Unpack[DisplayKeywords],
    ) -> Figure:
        """Draw a paper's figure of images by methods. Their maps are computed again.

        Args:
            images: Names, a number or a `select`.
            models, methods, titles: Which to show, and what to call them.
            width: The printed width: "column", "page" or inches.
            row_labels, cmap, colour_bars, underlay: See docs/reference/papers.md.
            **display: How the maps are drawn, as for `Result.figure`.

        Returns:
            A matplotlib figure.

        Example:
            study.grid(4, width="page").savefig("maps.pdf")
        """
        look = Look.of(width, cmap, colour_bars, underlay, dict(display))
        return study_grid(
            Chosen(view_of(self), models=models, methods=methods, titles=titles), images, row_labels, look
        )

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        width: float | str | None = None,
        style: str = "report",
        **options: Unpack[PaperKeywords],
    ) -> Path:
        """Write the summary to a file. For all rows, use `to_frame`.

        Args:
            path: Its suffix says what to write: .html, .png, .svg, .pdf, .csv, .tex or .md.
            width: In inches; for a paper also "column" or "page".
            style: "report", or "paper" for one LaTeX table with a .bib file beside it.
            **options: Those of a paper's table; see docs/reference/papers.md.

        Returns:
            The path that was written.

        Example:
            study.save("table.tex", style="paper")
        """
        path, view = checked_destination(path, SUFFIXES), view_of(self)
        refuse_to_overwrite(path, view.inputs(path))
        if choice("style", style, ("report", "paper")) == "paper":
            return save_paper(view, path, width, options)
        if options:
            raise InputError(f"A report has no option {min(options)!r}. For a paper's table, pass style='paper'.")
        summary, suffix, width = view.summary(), path.suffix.lower(), 7.0 if width is None else width
        if suffix == ".csv":
            content = markup.csv(summary.table.assign(status=summary.status))
        elif suffix in PICTURES:
            content = _figure(view, summary, width).encoded(suffix[1:])
        elif suffix == ".html":
            body = html.figure_tag(_figure(view, summary, width), " ".join(summary.record.lines()), dpi=220)[0]
            body += "".join(map(markup.html_table, summary.record.tables())) + markup.html_paragraphs(
                _paragraphs(view, summary)
            )
            content = html.page(f"Saliency study: {self._store.folder.name}", body)
        else:
            write = markup.latex if suffix == ".tex" else markup.markdown
            content = write(summary.record.tables(), _paragraphs(view, summary))
        return save_file(path, content)

    def __repr__(self) -> str:
        folder = from_here(self._store.folder)  # a saved notebook keeps this
        is_elsewhere = os.path.isabs(folder) or Path(folder).parts[:1] == (os.pardir,)
        return f"Study.open({f'…/{self._store.folder.name}' if is_elsewhere else folder!r})"


def view_of(study: Study, **given: Any) -> View:
    """The study as it is now. `given` is more of what `Study.open` takes."""
    return View(study._store, study._origin.extended(study._store, **given) if given else study._origin)


def _figure(view: View, summary: Summary, width: float | str) -> ReportFigure:
    footer = f"{summary.status} {view.settings_line()}"
    return study_figure(summary.record.for_print(), summary.record.lines(), footer, checked_width(width))


def _paragraphs(view: View, summary: Summary) -> list[str]:
    told = view.frame[["model", "image", "notes"]].dropna().drop_duplicates()
    notes = told.assign(notes=[text.split("\n") for text in told.notes]).explode("notes").drop_duplicates()
    counts = notes[notes.notes != ""].groupby(["model", "notes"]).size().nlargest(_COMMONEST_NOTES)
    return [
        *summary.record.lines(),
        summary.status,
        view.methods_paragraph(),
        _OVER_IMAGES,
        *(f"{model}, on {counted(count, 'image')}: {note}" for (model, note), count in counts.items()),
    ]
