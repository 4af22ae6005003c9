"""A classifier's findings. Its f is the class's logit, so it needs no task."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from torch import Tensor

from xai_widgets.models.head.meaning import probabilities_of
from xai_widgets.models.head.task import Findings, Namer, NothingToExplain, Subject, refuse_region
from xai_widgets.records import Prediction

_TOP_CLASSES = 3


class Classes(Findings):
    """The classes of one image, by their logits."""

    def __init__(self, logits: Tensor, reading: str, label: Namer) -> None:
        self._logits, self._label = logits, label
        self._probabilities: list[float] = probabilities_of(logits.double(), reading).tolist()

    def _prediction(self, index: int) -> Prediction:
        return Prediction(index, self._label(index), self._probabilities[index], index)

    @functools.cached_property
    def found(self) -> tuple[Prediction, ...]:
        return tuple(map(self._prediction, self._logits.argsort(descending=True, stable=True)[:_TOP_CLASSES].tolist()))

    def subject(self, target: int | None, region: Tensor | None = None) -> Subject:
        refuse_region(region, "a classifier. To say where the evidence is, pass mask")
        index = self.found[0].index if target is None else int(target)
        return Subject(index, self._prediction(index), self._logits)

    def other_class(self, subject: Subject) -> Subject | None:
        other = most_unlike(subject)
        return None if other is None else self.subject(other)

    def at(self, pixel: Sequence[int]) -> tuple[int, Tensor | None]:
        raise NothingToExplain("A classifier does not say where its classes are.")


def most_unlike(subject: Subject) -> int | None:
    """The least likely class; or, if that is the subject's own, the likeliest. None if there is only one."""
    order = subject.logits.argsort(descending=True, stable=True).tolist()
    others = (int(subject.logits.argmin()), order[0], order[-1])
    return next((index for index in others if index != subject.prediction.class_index), None)
