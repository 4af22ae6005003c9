"""How metrics and methods describe themselves: plain data, which results and studies store and the views get."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

RANDOM_MAP = "a smooth random map"
ALIKE = 0.9  # the correlation from which the maps for two classes count as the same


@dataclass(frozen=True)
class Column:
    """One number that a metric gives for each map."""

    key: str
    label: str
    help: str
    better: Literal["higher", "lower"] | None
    format: Literal["percent", "number"] = "number"
    across_models: bool = True  # False where the unit is one model's own
    has_interval: bool = False
    place: int | None = 50  # its order on screen and in print; None keeps it to frames and files
    averaged: bool = True  # whether a study's summary gives its mean over images, if it has a place
    chance: tuple[str, ...] = ()  # the column of a study's rows with what a blind map scores, and that in words
    is_hit: bool = False  # 1 or 0 for an image, so that a study's mean is a proportion

    @property
    def heading(self) -> str:
        """The label, with an arrow toward better."""
        return self.label + {"higher": " ↑", "lower": " ↓", None: ""}[self.better]


@dataclass(frozen=True)
class Control:
    """A map that knows nothing of the model, and that a winner must beat."""

    name: str
    title: str
    in_words: str  # as in "ahead of …"
    # How a study's leader must beat it over images: in a paired test, or only in the mean.
    rule: Literal["paired", "mean"] = "paired"


@dataclass(frozen=True)
class Ranking:
    """What a metric that gives a verdict ranks by, and how that verdict is presented."""

    column: str
    question: str  # its heading
    mark: str  # beside its winner
    claim: str  # follows the winner's title
    purpose: str  # follows "Use this map"
    controls: tuple[Control, ...]
    prefix: str  # of its comparisons' columns, as in "removal_best"
    least_lead: float = 0.0  # over the controls
    near_tie: float = 0.0  # a lead under this share of the leader's value is called a near tie
    caveat: str = ""  # a sentence on what the test favours, for a study's verdict
    always_favours: str = ""  # the setting whose methods have an advantage on every image
    # Columns of a study's rows, if the metric has them.
    blind: str = ""  # why the test cannot judge an image
    favours: str = ""  # the same on one image, and the variants' baselines that have one, joined by spaces
    class_similarity: str = ""  # how alike a map is for another class


@dataclass(frozen=True)
class MetricInfo:
    """A metric as it was computed, for a reader that has no scorer."""

    name: str
    title: str
    columns: tuple[Column, ...]
    ranking: Ranking | None = None
    summary: str = ""  # its settings in a few words, for a figure's footer
    description: str = ""  # its sentences of the methods paragraph
    references: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()  # the settings that change its numbers, beside those of the maps
    counted_by: tuple[str, ...] = ()  # those that set its number of draws; empty if it has none


@dataclass(frozen=True)
class MethodInfo:
    """A saliency method as it was run."""

    name: str
    title: str
    details: tuple[str, ...] = ()  # its settings, in words
    references: tuple[str, ...] = ()  # each as "Authors (year), Title, Venue"
    settings: tuple[str, ...] = ()  # the names of the run's settings that its map depends on
    own: bool = False  # the user's, so that its name never stands for a method of ours
    latex: str = ""  # the user's title for a paper, as LaTeX source
    cite: str = ""  # its keys in the user's bibliography
    layer: str = ""  # a variant's own, in place of the run's
    baseline: str = ""  # likewise


def shown_columns(metrics: Iterable[MetricInfo]) -> list[Column]:
    """The columns of screens and printed tables, in their order."""
    shown = [column for metric in metrics for column in metric.columns if column.place is not None]
    return sorted(shown, key=lambda column: column.place or 0)


def chance_columns(metrics: Iterable[MetricInfo]) -> list[Column]:
    """The shown columns whose blind level is a column of their metric, and not one of a verdict's controls."""
    metrics = list(metrics)
    keys = {column.key for metric in metrics for column in metric.columns}
    return [column for column in shown_columns(metrics) if column.chance and column.chance[0] in keys]


def rankings_of(metrics: Iterable[MetricInfo]) -> dict[str, Ranking]:
    """Each metric's ranking, in the order of the columns that they rank by."""
    metrics = list(metrics)
    order = [column.key for column in shown_columns(metrics)]
    rankings = [(metric.name, metric.ranking) for metric in metrics if metric.ranking]
    return dict(sorted(rankings, key=lambda pair: order.index(pair[1].column)))
