"""The bar under a ranked column's numbers: its axis and its marks, the same on screen and in figures."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from xai_widgets.columns import Column, Ranking, rankings_of, shown_columns
from xai_widgets.export.wording import number
from xai_widgets.records import Record, control_level, percent

Shape = Literal["band", "dotted", "triangle", "ring", "tick"]
_CONTROL_SHAPES: tuple[Shape, ...] = ("triangle", "ring", "tick")
_ROOM = 0.03  # so that a mark at the end of the axis is whole


@dataclass(frozen=True)
class Mark:
    shape: Shape
    value: float
    text: str  # its entry in the key


@dataclass(frozen=True)
class Bar:
    """The axis and marks of a column's bars. All methods share them, so that their bars can be compared by eye."""

    low: float
    high: float
    marks: tuple[Mark, ...]

    def place(self, value: float) -> float:
        """Where the value lies, as a share of the bar's length."""
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))


def bars_of(record: Record) -> dict[str, Bar]:
    """The bar of each column that a verdict ranks by."""
    columns = {column.key: column for column in shown_columns(record.metrics)}
    return {
        ranking.column: _bar(record, metric, ranking, columns[ranking.column])
        for metric, ranking in rankings_of(record.metrics).items()
    }


def _bar(record: Record, metric: str, ranking: Ranking, column: Column) -> Bar:
    if column.format == "percent":
        return Bar(0.0, 1.0, tuple(_share_marks(record, metric, ranking)))
    values = record.verdicts[metric].controls
    marks = tuple(
        Mark(_CONTROL_SHAPES[place % len(_CONTROL_SHAPES)], value, f"{control.title} {number(value, 2)}")
        for place, control in enumerate(ranking.controls)
        if (value := values.get(control.name)) is not None
    )
    cells = [score.cell(column.key) for score in record.scores.values()]
    held = [0.0, *(mark.value for mark in marks), *(cell.value for cell in cells if cell.value is not None)]
    # The intervals of the first few draws are so wide that the bars would shrink and grow again.
    held += [end for cell in cells if cell.draws >= cell.wanted for end in cell.interval or ()]
    room = _ROOM * (max(held) - min(held))
    return Bar(min(held) - room * (min(held) < 0), max(held) + room if room else 1.0, marks)


def _share_marks(record: Record, metric: str, ranking: Ranking) -> Iterator[Mark]:
    """Controls of a share crowd together near zero, so one band stands for them."""
    if (level := control_level(record, metric)) is not None:
        yield Mark("band", level, f"controls {percent(level)}")
    if isinstance(ceiling := record.facts.get(f"{ranking.prefix}ceiling"), float):
        yield Mark("dotted", ceiling, f"best possible map {percent(ceiling)}")
