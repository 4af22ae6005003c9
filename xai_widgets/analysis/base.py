"""What the analyses have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from xai_widgets.engine.job import Job
from xai_widgets.engine.run import subject_of
from xai_widgets.export.html import figure_tag
from xai_widgets.export.page import ReportFigure
from xai_widgets.result import Result
from xai_widgets.settings import Keywords


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(ABC):
    result: Result  # the run that is looked into
    text: str
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()

    @abstractmethod
    def figure(self) -> ReportFigure: ...

    def __repr__(self) -> str:
        return f"{self.text}\n{self._frame}".strip()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"image/png": figure_tag(self.figure(), self.text)[1], "text/plain": repr(self)}


A = TypeVar("A", bound=Analysis)


def analyse(steps: Callable[[Job], Iterator[A | None]], model: Any, img: Any, settings: Keywords) -> A:
    """`steps` yields None after each batch, and ever fuller analyses, which a widget shows as they come."""
    subject = subject_of(model, img, settings)
    *_, last = filter(None, steps(Job(subject, subject.bench.settings)))
    return last
