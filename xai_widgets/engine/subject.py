"""A model with its settings, and one image on it: what stays fixed while sliders move."""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from xai_widgets.engine.cache import Cache
from xai_widgets.engine.intake import Input, Intake
from xai_widgets.errors import InputError, suggest
from xai_widgets.images.read import name_of, read_image
from xai_widgets.methods.names import Catalogue
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.network import Network
from xai_widgets.records import Prediction
from xai_widgets.settings import Settings

_TOP_CLASSES = 3
_BLUR_SHARE = 0.05  # the blur's standard deviation, as a share of the shorter side


class Workbench:
    """Everything about a model that serves any number of images. Making one does not run the model."""

    def __init__(self, model: Any, settings: Settings, *, threaded: bool = False) -> None:
        Catalogue(settings.methods)  # a wrong name fails before a model is loaded
        self.network = Network(model, settings.device, settings.batch_size, threaded=threaded)
        self.intake = Intake(self.network, settings.preprocess)
        self.catalogue = Catalogue(settings.methods, self.network.module_name)
        self.settings = settings.changed(layer=None if settings.layer is None else self._layer_as_text(settings.layer))
        self._labels: dict[int, tuple[tuple[str, ...] | None, str]] = {}

    def subject(self, img: Any) -> Subject:
        return Subject(self, self.intake.prepare(read_image(img), name_of(img)))

    def _layer_as_text(self, layer: str | torch.nn.Module) -> str:
        is_our_label = isinstance(layer, str) and " " in layer  # such as "relu after features"
        return str(layer) if is_our_label else self.network.module_name(layer)

    def layer_name(self, classifier: Classifier, layer: str | torch.nn.Module) -> str:
        classifier.layer(name := self._layer_as_text(layer))
        return name

    def with_module(self, module: torch.nn.Module) -> Workbench:
        """The same settings and methods, on an altered copy of our copy."""
        other = copy.copy(self)
        other.network = Network(module, str(self.network.device), self.network.batch_size)
        other.catalogue = self.catalogue.fresh()
        return other

    def labels(self, classes: int) -> tuple[tuple[str, ...] | None, str]:
        """The class names, if any are known, and a note."""
        if (given := self.settings.labels) is not None:
            if len(given) == 1 and classes == 2:
                return (f"not {given[0]}", given[0]), ""
            if len(given) != classes:
                raise InputError(
                    f"labels has {len(given)} names, but the model has {classes} classes. Give one for each."
                )
            return given, ""
        if classes not in self._labels:
            names, note = self.network.metadata.labels(classes)
            unnamed = "No class names are known for this model, so classes are numbered. Pass labels to name them."
            self._labels[classes] = (names, note) if names else (None, unnamed)
        return self._labels[classes]


class Subject:
    def __init__(self, bench: Workbench, source: Input) -> None:
        self.bench, self.source = bench, source
        self.classifier = classifier = bench.network.classifier(source.x)
        self.labels, label_note = bench.labels(classifier.classes)
        self.cache = Cache()
        self.notes = [*source.notes, *filter(None, [label_note])]
        with exact_autograd(classifier.device), torch.no_grad():
            self.baseline_on_cpu = self._baseline(bench.settings.baseline).to(source.x).expand_as(source.x).contiguous()
            self.x, self.baseline = source.x.to(classifier.device), self.baseline_on_cpu.to(classifier.device)
            self.range = self.x.max() - self.x.min()
            logits = classifier.plain.logits(self.x[None])[0].cpu()
        if not bool(logits.isfinite().all()):
            raise InputError(
                "The model's logits are NaN or infinite on this image. Check its weights and the preprocessing."
            )
        self._probabilities: list[float] = classifier.probabilities(logits.double()).tolist()
        self.least_likely = int(logits.argmin())
        self._top: list[int] = logits.argsort(descending=True, stable=True)[:_TOP_CLASSES].tolist()

    def _baseline(self, baseline: str | Tensor) -> Tensor:
        x = self.source.x
        if isinstance(baseline, Tensor):
            baseline = baseline[0] if baseline.ndim == 4 and len(baseline) == 1 else baseline
            if baseline.ndim == 0 or (
                baseline.ndim == 3 and all(n in (1, m) for n, m in zip(baseline.shape, x.shape, strict=True))
            ):
                return baseline
            raise InputError(
                f"baseline has shape {tuple(baseline.shape)}. Give one shaped as the input, {tuple(x.shape)}."
            )
        if baseline == "blur":
            sigma = _BLUR_SHARE * min(x.shape[1:])
            return torch.from_numpy(gaussian_filter(x.numpy(), (0, sigma, sigma), mode="reflect"))
        if baseline == "zero":
            return torch.zeros(())
        if self.source.colours is None:
            self.notes.append("The input's black level is not known, so the 'black' baseline is its smallest value.")
            return x.min()
        return self.source.colours.black

    @functools.cached_property
    def spread(self) -> float:
        return float(self.source.x.double().std(correction=0))

    def label(self, index: int) -> str:
        return self.labels[index] if self.labels else f"class {index}"

    def predictions(self, target: int) -> tuple[Prediction, ...]:
        shown = dict.fromkeys([*self._top, target])
        return tuple(Prediction(index, self.label(index), self._probabilities[index]) for index in shown)

    def target_index(self, target: int | str | None) -> int:
        if target is None:
            return self._top[0]
        return class_index(target, self.labels, self.classifier.classes)


def class_index(target: int | str, labels: tuple[str, ...] | None, classes: int) -> int:
    if isinstance(target, int):
        if target >= classes:
            raise InputError(
                f"target is {target}, but the model has {classes} classes. Give an index from 0 to {classes - 1}."
            )
        return target
    names = labels or tuple(f"class {index}" for index in range(classes))
    wanted = _folded(target)
    found = [index for index, name in enumerate(names) if name == target]
    found = found or [index for index, name in enumerate(names) if _folded(name) == wanted]
    # ImageNet's names are lists of synonyms in some libraries, and only the first of them in others.
    found = found or [index for index, name in enumerate(names) if wanted in map(_folded, name.split(","))]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"Classes {' and '.join(map(str, found))} are all called {target!r}. Give the index instead.")
    if labels is None:
        raise InputError(f"target is {target!r}, but the model's class names are not known. Pass labels, or an index.")
    raise InputError(f"There is no class called {target!r}. {suggest(target, labels)}")


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
