"""What the engine asks of a metric."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from xai_widgets.columns import Column, MetricInfo, Ranking
from xai_widgets.engine.batching import Piece, in_batches
from xai_widgets.engine.cache import T
from xai_widgets.engine.job import Job, MethodState
from xai_widgets.errors import Caution, Unavailable
from xai_widgets.records import Cell, Fact, Frozen, Verdict
from xai_widgets.settings import Settings

Cells = Mapping[str, Mapping[str, Cell]]  # by method or control, then by column
_TINY_SHARE = 1e-3


class Cost(IntEnum):
    """What a metric takes. The cheapest are computed first."""

    MAPS_ALONE = 0
    SHARED_PASSES = 1
    PASSES_FOR_EACH_MAP = 2
    NEW_MAPS = 3
    UNKNOWN = 4


@dataclass(frozen=True)
class Outcome:
    """What a metric has so far for one job."""

    cells: Cells
    controls: Cells = field(default_factory=dict)
    verdict: Verdict | None = None  # None until all draws are in: looking after every batch would name false winners
    notes: Sequence[str] = ()
    facts: Mapping[str, Fact] = field(default_factory=dict)


class Scorer(ABC):
    """A metric. It holds no state of its own: what it computes goes into `memory`."""

    name: str
    title: str
    columns: tuple[Column, ...]
    references: tuple[str, ...] = ()
    ranking: Ranking | None = None  # None gives no verdict
    cost = Cost.MAPS_ALONE
    depends_on: tuple[str, ...] = ()  # the settings in its cache key
    counted_by: tuple[str, ...] = ()  # those that set its number of draws; more draws only append
    facts: Mapping[str, type] = Frozen()  # what its outcome says of the whole run, each a str or a float
    failure_marks_method = False  # whether a failed cell also sets the method's `unavailable`

    @abstractmethod
    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Computes what is missing, and yields after each batch. The maps are there."""

    @abstractmethod
    def progress(self, job: Job) -> tuple[int, int]:
        """Work done and work in all, in model passes."""

    @abstractmethod
    def outcome(self, job: Job, others: Cells) -> Outcome:
        """A metric that ranks is given, in `others`, the cells of those that do not."""

    @abstractmethod
    def describe(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        """Its sentences of the methods paragraph."""

    def summarise(self, settings: Settings, facts: Mapping[str, Fact]) -> str:
        """Its settings in a few words, for a figure's footer."""
        return ""

    def is_default(self, settings: Settings) -> bool:
        """Whether it is computed when `metrics` is not given."""
        return False

    @property
    def as_setting(self) -> Any:
        """What to list in `metrics` to get it again."""
        return self.name

    @property
    def stored_facts(self) -> dict[str, Any]:
        """The kind of each fact's column in a study."""
        return {name: "text" if kind is str else "number" for name, kind in self.facts.items()}

    def memory(self, job: Job, make: Callable[[], T], *part: Hashable) -> T:
        """Its cache entry for the job's image, class and `depends_on`. `part` tells several apart."""
        return job.entry((self, job.settings.key(self.depends_on), *part), make)

    def info(self, settings: Settings, facts: Mapping[str, Fact]) -> MetricInfo:
        texts = self.summarise(settings, facts), self.describe(settings, facts)
        return MetricInfo(
            self.name, self.title, self.columns, self.ranking, *texts, self.references, self.depends_on, self.counted_by
        )

    def empty_cells(self, **parts: Any) -> dict[str, Cell]:
        """A cell without a value for each column."""
        return {column.key: Cell(**parts) for column in self.columns}


class _Measured:
    nbytes = 0
    cells: Mapping[str, Cell] | None = None

    @property
    def failure(self) -> str | None:
        return next((cell.failure for cell in (self.cells or {}).values() if cell.failure), None)


class MapScorer(Scorer):
    """A metric without draws, which looks at one map at a time."""

    @abstractmethod
    def measure(self, job: Job, method: MethodState) -> Mapping[str, Cell]:
        """A cell for each column. Raise Unavailable, with the reason, to leave them empty."""

    def _measured(self, job: Job, method: MethodState) -> _Measured:
        return self.memory(job, _Measured, method.key)

    def steps(self, jobs: Sequence[Job]) -> Iterator[None]:
        def waiting(job: Job) -> list[MethodState]:
            return [method for method in job.mapped if self._measured(job, method).cells is None]

        def work(pieces: list[Piece]) -> None:
            for job, _, _ in pieces:
                method = waiting(job)[0]
                try:
                    cells = self.measure(job, method)
                except Unavailable as error:
                    cells = self.empty_cells(failure=str(error))
                self._measured(job, method).cells = {key: replace(c, draws=1, wanted=1) for key, c in cells.items()}

        return in_batches(jobs, lambda job: range(1 if waiting(job) else 0), work)

    def progress(self, job: Job) -> tuple[int, int]:
        return sum(self._measured(job, method).cells is not None for method in job.live), len(job.live)

    def outcome(self, job: Job, others: Cells) -> Outcome:
        return Outcome({m.name: self._measured(job, m).cells or self.empty_cells(wanted=1) for m in job.live})


def scale_notes(job: Job, setting: str) -> list[str]:
    """Warns of a size of noise that was meant for inputs in other units."""
    value, spread = job.settings[setting], job.prepared.spread
    if not 0 < value < _TINY_SHARE * spread:
        return []
    return [
        Caution(
            f"{setting} ({value:g}) is tiny against the input's spread ({spread:.3g}). It is in the input's units: "
            f"try {0.02 * spread:.2g}."
        )
    ]
