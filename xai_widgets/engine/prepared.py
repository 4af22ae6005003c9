"""One image on one model: what stays fixed while sliders move."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from xai_widgets.engine.baselines import Baseline
from xai_widgets.engine.cache import Cache
from xai_widgets.engine.classes import ClassNames
from xai_widgets.errors import InputError, Note
from xai_widgets.images.mask import Mask, lay_over
from xai_widgets.images.read import AnyImage, name_of, read_image
from xai_widgets.models.classifier import Classifier, FixedClassifier
from xai_widgets.models.devices import ON_CPU, exact_autograd
from xai_widgets.models.head.classification import Classes
from xai_widgets.models.head.outputs import NOT_FINITE
from xai_widgets.models.head.task import Findings, Subject
from xai_widgets.records import Prediction, TaskName
from xai_widgets.settings import ClassIndex, DefaultScale, Settings

if TYPE_CHECKING:
    from xai_widgets.engine.workbench import Workbench

_SUBJECTS_KEPT = 16


@dataclass(frozen=True, eq=False)
class Sample:
    """An image with its name. Its own class and mask, if it has them, take the place of the settings'."""

    image: AnyImage
    name: str
    target: int | None = None
    mask: Mask | None = None

    @classmethod
    def read(cls, img: Any) -> Sample:
        """Reads any form of the argument `img`."""
        return cls(read_image(img), name_of(img))


def _refuse_default_scales(settings: Settings, x: Tensor) -> None:
    """Asks for σ and r. In the wrong units, the noise is so faint that every map looks faithful and steady."""
    metrics = settings.metrics or ("infidelity", "sensitivity")
    used = {
        "noise_std": "infidelity" in metrics and settings.perturbation == "gaussian",
        "radius": "sensitivity" in metrics and settings.sensitivity_draws > 0,
    }
    if names := [name for name in used if used[name] and isinstance(settings[name], DefaultScale)]:
        in_255, in_1 = (", ".join(f"{name}={settings.in_units(unit)[name]:g}" for name in names) for unit in (255, 1))
        raise InputError(
            f"The input runs from {float(x.min()):.3g} to {float(x.max()):.3g}, which does not show its units, and the "
            f"size of the noise depends on them. Pass {in_255} if white is 255 above black, or {in_1} if it is about 1 "
            "above."
        )


class PreparedImage:
    """An input on the model's device, the model's prediction for it, and the cache of all work done on it."""

    def __init__(self, bench: Workbench, sample: Sample, passes: float) -> None:
        self.bench, self.sample = bench, sample
        self.source = source = bench.intake.prepare(sample.image, sample.name)
        if source.is_unit_open:
            _refuse_default_scales(bench.settings, source.x)
        classifier, output = bench.network.examine(source.x, passes, len(bench.settings.labels or ()))
        self.classifier = classifier
        self.labels, label_note = bench.labels(classifier.classes)
        self.classes = ClassNames(self.labels, classifier.classes)
        self.cache = Cache()
        self._laid: dict[str, tuple[tuple[Mask, Any], Mask]] = {}  # each setting's last mask and labels, and as laid
        self.notes = [*source.notes, *filter(None, [label_note])]
        with exact_autograd(classifier.device), torch.no_grad():
            self.x = source.x.to(classifier.device)
            self.range = self.x.max() - self.x.min()
            output = output.cpu()
        if not bool(output.isfinite().all()):
            raise InputError(NOT_FINITE)
        task, label = classifier.head.task, self.classes.label
        self.task: TaskName = task.name if task else "classifier"
        self.findings: Findings = (
            task.findings(output, label) if task else Classes(output, classifier.head.probabilities, label)
        )
        # The same object for the same subject, so that jobs can share batches.
        self._fixed = functools.lru_cache(_SUBJECTS_KEPT)(functools.partial(_fixed_on, classifier))

    @property
    def settings(self) -> Settings:
        """The workbench's, with the sample's own class and mask."""
        settings, sample = self.bench.settings, self.sample
        # A number that is set for all images stays: for a detector, it says more than that detection's class.
        if sample.target is not None and not isinstance(settings.target, int):
            settings = settings.changed(target=ClassIndex(sample.target))
        return settings if sample.mask is None else settings.changed(mask=sample.mask)

    def subject(self, settings: Settings) -> Subject:
        """What the settings ask to explain. Raises NothingToExplain if the image does not hold it."""
        target = self._numbered(settings.target)
        if settings.region is None:
            return self.findings.subject(target)
        return self.findings.subject(target, torch.tensor(self.laid_region(settings).region))

    def _numbered(self, target: int | str | None) -> int | None:
        if target is None or (self.task == "detector" and type(target) is int):
            return target
        return ClassIndex(self.classes.index(target))

    def target_index(self, target: int | str | None) -> int:
        """The number that stands for the target: a class's index, or a detection's place."""
        if target is not None and self.task != "detector":  # a region may ask for a class that was not found
            return int(self.classes.index(target))
        return self.findings.subject(self._numbered(target)).prediction.index

    def settings_at(self, pixel: Sequence[int]) -> dict[str, Any]:
        """The settings that explain the object at a pixel of the input. Raises NothingToExplain if there is none."""
        if len(pixel) != self.x.ndim - 1 or not all(0 <= at < n for at, n in zip(pixel, self.x.shape[1:], strict=True)):
            raise InputError(f"{tuple(pixel)} is no pixel of an input of size {tuple(self.x.shape[1:])}.")
        target, region = self.findings.at(pixel)
        return {"target": target, "region": None if region is None else Mask(region.numpy(), laid_on=self.source.x)}

    def fixed_on(self, subject: Subject) -> PreparedImage:
        """The image with a classifier whose logits are the subject's scores. All else is shared."""
        if subject.task is None:
            return self
        fixed = copy.copy(self)
        fixed.classifier = self._fixed(subject)
        return fixed

    def background(self, name: str, setting: str | Tensor) -> Baseline:
        """The values of the setting `baseline` or `fill` on this image."""
        return self.cache.entry(
            (name, setting), lambda: Baseline.of(name, setting, self.source, self.classifier.device)
        )

    def laid(self, mask: Mask, label: Any, target: int, setting: str = "mask") -> Mask:
        """The mask on the input's grid. Raises InputError if it does not fit, unless it is optional."""
        labels = self._mask_labels(mask, label, target)
        if (last := self._laid.get(setting)) is None or last[0] != (mask, labels):
            try:
                last = (mask, labels), lay_over(mask, self.source.x, self.source.made_from, labels)
            except InputError as error:
                if not mask.optional:
                    raise
                last = (mask, labels), Mask(optional=True, failure=str(error))
            self._laid[setting] = last
        return last[1]

    def laid_region(self, settings: Settings) -> Mask:
        """The setting `region` on the input's grid. Beside a mask, it takes `mask_label` only if it needs one."""
        assert settings.region is not None
        target = self.target_index(settings.target) if settings.mask_label == "target" else 0
        if settings.mask:
            with contextlib.suppress(InputError):
                return self.laid(settings.region, None, target, "region")
        try:
            return self.laid(settings.region, settings.mask_label, target, "region")
        except InputError as error:
            raise InputError(f"region cannot be used. {error}") from error

    def _mask_labels(self, mask: Mask, label: Any, target: int) -> tuple[int | str, ...] | None:
        """What the setting `mask_label` stands for. A label map has the target's index, and an annotation its name."""
        if label != "target":
            return label if label is None or isinstance(label, tuple) else (label,)
        if not mask.names:
            return (target,)
        return tuple(name for name in mask.names if target in self.classes.called(name)) or (self.label(target),)

    @property
    def device_notes(self) -> list[str]:
        """Why the image runs on the CPU and not on the device that we had chosen, if so."""
        notes = (*self.bench.network.notes, *self.classifier.notes)
        return [note for note in notes if isinstance(note, Note) and note.code == ON_CPU]

    @functools.cached_property
    def spread(self) -> float:
        return float(self.source.x.double().std(correction=0))

    def label(self, index: int) -> str:
        return self.classes.label(index)

    @property
    def found(self) -> tuple[Prediction, ...]:
        return self.findings.found

    def predictions(self, subject: Subject) -> tuple[Prediction, ...]:
        """What the model found, with the subject in its place or else at the end."""
        by_index = {one.index: one for one in (*self.found, subject.prediction)}
        return tuple(by_index.values())


def _fixed_on(classifier: Classifier, subject: Subject) -> Classifier:
    return FixedClassifier(classifier, subject.task) if subject.task else classifier
