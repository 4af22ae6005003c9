"""StudyExplorer: a study's overview, and under it a MetricExplorer for the image that was clicked."""

from __future__ import annotations

from typing import Any

import ipywidgets

from xai_widgets.study.report.selection import Selection
from xai_widgets.study.study import Study, view_of
from xai_widgets.widgets import cells
from xai_widgets.widgets.explorer import MetricExplorer
from xai_widgets.widgets.study_overview import Overview


class StudyExplorer(ipywidgets.VBox):
    """A study's verdicts and table, and its images sorted and filtered. Clicking one opens it in a MetricExplorer.

    Args:
        study: A study, or its folder.
        models, images, masks, **settings: What the folder cannot name, as for `Study.open`.

    Example:
        StudyExplorer("study/", models={"mine": model})
    """

    children: tuple[Any, ...]

    def __init__(
        self, study: Study | str, *, models: Any = None, images: Any = None, masks: Any = None, **settings: Any
    ) -> None:
        study = study if isinstance(study, Study) else Study.open(study)
        self._overview = Overview(view_of(study, models=models, images=images, masks=masks, **settings), self._show)
        super().__init__([self._overview])
        cells.watch(self)

    @property
    def selection(self) -> Selection:
        """The images on screen, as `study.select` gives them."""
        return self._overview.selection

    def explore(self, model: str, image: str) -> MetricExplorer:
        """Open one row's image under the overview, as a click does.

        Args:
            model, image: Their names in the study's rows.

        Returns:
            The explorer that was opened.

        Example:
            explorer.explore("mine", "cats/1.jpg").wait()
        """
        return self._overview.open_row(model, image)

    def _show(self, explorer: MetricExplorer) -> None:
        for earlier in self.children[1:]:
            earlier.close()
        self.children = (self._overview, explorer)

    def _settle(self) -> None:
        """Nothing here runs in the background; an opened explorer is waited for by itself."""

    def _ipython_display_(self) -> None:
        snapshot, summary = self._overview._snapshot, self._overview.summary
        snapshot.update({"text/html": summary._repr_html_(), "text/plain": repr(summary)})
        self._overview._flush()
        snapshot.show_after(self, self._overview)

    def _display_(self) -> Overview:
        """Gives marimo, which has no boxes, the overview. There that draws the opened explorer itself."""
        self._overview.holds_explorer = True
        self._overview._flush()
        return self._overview

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            for widget in (*self.children, self.layout):
                widget.close()
            cells.forget(self)
            super().close()
