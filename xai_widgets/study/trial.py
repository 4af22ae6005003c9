"""Stops a run whose model scores nothing, before it fills the study with errors."""

from __future__ import annotations

from collections import defaultdict

from xai_widgets.errors import InputError
from xai_widgets.study.growth import has_numbers
from xai_widgets.study.layout import Row
from xai_widgets.study.plan import TRIAL_IMAGES
from xai_widgets.study.rows import Task
from xai_widgets.study.work import Work


class NothingWorks(InputError):
    def __init__(self, model: str, error: str) -> None:
        super().__init__(
            f"Model {model} failed on each of its first {TRIAL_IMAGES} images, so the run was stopped: "
            f"{error.rstrip('.')}. Fix that, and run the same command again."
        )
        self.model = model


class Trial:
    """Holds a model's error rows back until it has scored an image, and stops the run if it scores none."""

    def __init__(self, work: Work) -> None:
        self._proven = {model for model in work.plan.entries if any(work.plan.ledger.scored_images(model))}
        self._held: dict[str, list[list[Row]]] = defaultdict(list)
        self._metrics = work.plan.ledger.metrics.values()

    def _failure(self, row: Row) -> str | None:
        """Why the row is of no use. A missing mask, or a fault in a user's metric, is not the model's."""
        if row["error"] or has_numbers(row, self._metrics):
            return row["error"]
        ours = (metric for metric in self._metrics if not (metric.code or metric.uses_mask))
        return next(filter(None, (row.get(metric.error) for metric in ours)), None)

    def passed(self, task: Task, rows: list[Row]) -> list[Row]:
        image = next(request.image for request in task.requests if request.image.name == rows[0]["image"])
        failures = list(map(self._failure, rows))
        if not all(failures):
            self._proven.add(task.model)
        if task.model in self._proven:
            return [row for held in self._held.pop(task.model, []) for row in held] + rows
        if isinstance(image.decoded, str):  # not the model's fault
            return rows
        self._held[task.model].append(rows)
        if len(self._held[task.model]) >= TRIAL_IMAGES:
            raise NothingWorks(task.model, str(failures[0]))
        return []

    def rest(self) -> list[Row]:
        return [row for pairs in self._held.values() for rows in pairs for row in rows]
