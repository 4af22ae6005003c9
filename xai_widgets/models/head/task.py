"""How a model that is no classifier comes to look like one.

A task turns the model's output into a score for each class. Once it is fixed on a region or a box of the clean image,
methods and metrics see nothing but those scores.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from xai_widgets.errors import InputError
from xai_widgets.records import Prediction, TaskName

Namer = Callable[[int], str]  # a class's name


class NothingToExplain(InputError):
    """The model works, but this image does not hold what was asked for."""


class Task(ABC):
    """Until it is fixed on a subject, its scores sum up the whole image, which serves to examine the model."""

    name: ClassVar[TaskName]
    jumps_at: ClassVar[str] = ""  # what makes the scores jump, whatever the model's operators

    @abstractmethod
    def scores(self, output: Any, inputs: Tensor) -> Tensor:
        """(N, classes), from the model's output for the inputs."""

    @abstractmethod
    def findings(self, clean: Tensor, label: Namer) -> Findings:
        """What the model found, from what `find_head` kept of its output for the clean image."""


@dataclass(frozen=True)
class Subject:
    """What a run explains: a class, a class in a region, or a detection."""

    key: Hashable  # equal exactly where f is the same function
    prediction: Prediction = field(compare=False)
    logits: Tensor = field(compare=False)  # each class's score on the clean image
    task: Task | None = field(default=None, compare=False)  # fixed on the region or the box
    region: Tensor | None = field(default=None, compare=False)  # booleans on the input's grid
    notes: tuple[str, ...] = field(default=(), compare=False)


class Findings(ABC):
    """What a model found in one image. Nothing here runs the model."""

    @property
    @abstractmethod
    def found(self) -> tuple[Prediction, ...]:
        """The top classes, the classes that were found, or the detections. The first is explained by default."""

    @abstractmethod
    def subject(self, target: int | None, region: Tensor | None = None) -> Subject:
        """What the settings `target` and `region` ask for. A class's name has become a `ClassIndex`."""

    @abstractmethod
    def other_class(self, subject: Subject) -> Subject | None:
        """A subject of another class, to see whether a map depends on the class. None if there is none."""

    @abstractmethod
    def at(self, pixel: Sequence[int]) -> tuple[int, Tensor | None]:
        """The target and the region of the object at a pixel of the input."""


def refuse_region(region: Tensor | None, instead: str) -> None:
    if region is not None:
        raise InputError(f"region is for segmenters, and this model is {instead}.")
