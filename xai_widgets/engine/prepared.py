"""One image on one model: what stays fixed while sliders move."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from xai_widgets.engine.baselines import Baseline
from xai_widgets.engine.cache import Cache
from xai_widgets.engine.classes import ClassNames
from xai_widgets.errors import InputError, Note
from xai_widgets.images.mask import Mask, lay_over
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import name_of, read_image
from xai_widgets.models.devices import ON_CPU, exact_autograd
from xai_widgets.records import Prediction
from xai_widgets.settings import DefaultScale, Settings

if TYPE_CHECKING:
    from xai_widgets.engine.workbench import Workbench

_TOP_CLASSES = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """An image with its name. Its own class and mask, if it has them, take the place of the settings'."""

    image: Picture | Tensor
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
        classifier, logits = bench.network.examine(source.x, passes, len(bench.settings.labels or ()))
        self.classifier = classifier
        self.labels, label_note = bench.labels(classifier.classes)
        self.classes = ClassNames(self.labels, classifier.classes)
        self.cache = Cache()
        self._laid: tuple[tuple[Mask, Any], Mask] | None = None  # the last mask and labels, and as it was laid
        self.notes = [*source.notes, *filter(None, [label_note])]
        with exact_autograd(classifier.device), torch.no_grad():
            self.x = source.x.to(classifier.device)
            self.range = self.x.max() - self.x.min()
            logits = logits.cpu()
        if not bool(logits.isfinite().all()):
            raise InputError(
                "The model's logits are NaN or infinite on this image. Check its weights and the preprocessing."
            )
        self._probabilities: list[float] = classifier.probabilities(logits.double()).tolist()
        self.logits, self.least_likely = logits, int(logits.argmin())
        self._top: list[int] = logits.argsort(descending=True, stable=True)[:_TOP_CLASSES].tolist()

    @property
    def settings(self) -> Settings:
        """The workbench's, with the sample's own class and mask."""
        own = {"target": self.sample.target, "mask": self.sample.mask}
        return self.bench.settings.changed(**{name: value for name, value in own.items() if value is not None})

    def background(self, name: str, setting: str | Tensor) -> Baseline:
        """The values of the setting `baseline` or `fill` on this image."""
        return self.cache.entry(
            (name, setting), lambda: Baseline.of(name, setting, self.source, self.classifier.device)
        )

    def laid(self, mask: Mask, label: Any, target: int) -> Mask:
        """The mask on the input's grid. Raises InputError if it does not fit, unless it is optional."""
        labels = self._mask_labels(mask, label, target)
        if self._laid is None or self._laid[0] != (mask, labels):
            try:
                self._laid = (mask, labels), lay_over(mask, self.source.x, self.source.made_from, labels)
            except InputError as error:
                if not mask.optional:
                    raise
                self._laid = (mask, labels), Mask(optional=True, failure=str(error))
        return self._laid[1]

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

    def predictions(self, target: int) -> tuple[Prediction, ...]:
        shown = dict.fromkeys([*self._top, target])
        return tuple(Prediction(index, self.label(index), self._probabilities[index]) for index in shown)

    def other_class(self, target: int) -> int:
        """The class most unlike the target, to see whether a map depends on the class. It needs two outputs."""
        return self.least_likely if self.least_likely != target else self._top[0]

    def target_index(self, target: int | str | None) -> int:
        if target is None:
            return self._top[0]
        return self.classes.index(target)
