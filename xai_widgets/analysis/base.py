"""What the analyses have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from xai_widgets.engine.job import Job
from xai_widgets.export.html import figure_tag
from xai_widgets.export.page import ReportFigure
from xai_widgets.result import Result
from xai_widgets.scoring.schedule import prepare_image

_METRICS = ("infidelity", "sensitivity")  # unless others are asked for


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(ABC):
    """A closer look at one run, as a figure, a frame and a sentence."""

    result: Result  # the run that is looked into
    text: str
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Give the numbers behind the figure.

        Returns:
            A frame, whose rows the class describes.

        Example:
            sweep(model, "cat.jpg").to_frame()
        """
        return self._frame.copy()

    @abstractmethod
    def figure(self) -> ReportFigure:
        """Draw the analysis.

        Returns:
            A matplotlib figure.

        Example:
            sweep(model, "cat.jpg").figure().savefig("sweep.pdf")
        """

    def __repr__(self) -> str:
        return f"{self.text}\n{self._frame}".strip()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"image/png": figure_tag(self.figure(), self.text)[1], "text/plain": repr(self)}


A = TypeVar("A", bound=Analysis)


def analyse(steps: Callable[[Job], Iterator[A | None]], model: Any, img: Any, settings: dict[str, Any]) -> A:
    """`steps` yields None after each batch, and ever fuller analyses, which a widget shows as they come."""
    metrics = _METRICS if settings.get("metrics") is None else settings["metrics"]
    prepared = prepare_image(model, img, settings | {"metrics": metrics})
    *_, last = filter(None, steps(Job(prepared, prepared.bench.settings)))
    return last
