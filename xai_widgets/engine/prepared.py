"""One image on one model: what stays fixed while sliders move."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from xai_widgets.engine.baselines import Baseline
from xai_widgets.engine.cache import Cache
from xai_widgets.engine.classes import ClassNames, class_index
from xai_widgets.engine.intake import Input
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError
from xai_widgets.images.mask import Mask, lay_over
from xai_widgets.models.devices import exact_autograd
from xai_widgets.records import Prediction

_TOP_CLASSES = 3


class PreparedImage:
    """An input on the model's device, the model's prediction for it, and the cache of all work done on it."""

    def __init__(self, bench: Workbench, source: Input, passes: float = math.inf) -> None:
        """`passes` is the work to come, if it is known. A short run would not repay the check of a speed-up."""
        self.bench, self.source = bench, source
        classifier, logits = bench.network.examine(source.x, passes, len(bench.settings.labels or ()))
        self.classifier = classifier
        self.labels, label_note = bench.labels(classifier.classes)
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
        classes = ClassNames(self.labels, self.classifier.classes)
        return tuple(name for name in mask.names if target in classes.called(name)) or (self.label(target),)

    @functools.cached_property
    def spread(self) -> float:
        return float(self.source.x.double().std(correction=0))

    def label(self, index: int) -> str:
        return self.labels[index] if self.labels else f"class {index}"

    def predictions(self, target: int) -> tuple[Prediction, ...]:
        shown = dict.fromkeys([*self._top, target])
        return tuple(Prediction(index, self.label(index), self._probabilities[index]) for index in shown)

    def other_class(self, target: int) -> int:
        """The class most unlike the target, to see whether a map depends on the class. It needs two outputs."""
        return self.least_likely if self.least_likely != target else self._top[0]

    def target_index(self, target: int | str | None) -> int:
        if target is None:
            return self._top[0]
        return class_index(target, self.labels, self.classifier.classes)
