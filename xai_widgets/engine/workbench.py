"""A model with its settings: what serves any number of images."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch

from xai_widgets.checks import check_filled_in
from xai_widgets.engine.intake import Intake
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.errors import InputError
from xai_widgets.images.recipe import Recipe
from xai_widgets.methods.names import Catalogue
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.guest import GuestModel
from xai_widgets.models.head.zero_shot import output_of
from xai_widgets.models.network import Network
from xai_widgets.settings import Settings


class Workbench:
    """Everything about a model that serves any number of images. Making one does not run the model."""

    name_in_study: str | None = None

    def __init__(self, model: Any, settings: Settings, *, threaded: bool = False) -> None:
        check_filled_in("model", model)
        Catalogue(settings.methods)  # a wrong name fails before a model is loaded
        network = Network(model, settings.device, settings.batch_size, settings.output, threaded=threaded)
        self.network = network.with_prompts(settings.prompts)
        settings = settings.changed(output=output_of(self.network.module, settings.output))
        self.intake = Intake(self.network, settings.preprocess, settings.window)
        self.catalogue = Catalogue(settings.methods, self.network.module_name)
        self.settings = settings.changed(layer=None if settings.layer is None else self.layer_as_text(settings.layer))
        self.guests: dict[object, tuple[Classifier, GuestModel]] = {}  # by the user's metric that runs it
        self._labels: dict[int, tuple[tuple[str, ...] | None, str]] = {}

    def prepare(self, sample: Sample, passes: float = math.inf) -> PreparedImage:
        """Puts a sample on the model. `passes` is the work to come: a short run would not repay a speed-up's check."""
        return PreparedImage(self, sample, passes)

    def layer_as_text(self, layer: str | torch.nn.Module) -> str:
        is_our_label = isinstance(layer, str) and " " in layer  # such as "relu after features"
        return str(layer) if is_our_label else self.network.module_name(layer)

    def layer_name(self, classifier: Classifier, layer: str | torch.nn.Module) -> str:
        classifier.check_layer(name := self.layer_as_text(layer))
        return name

    def with_module(self, module: torch.nn.Module, device: torch.device) -> Workbench:
        """The same settings and methods, on an altered copy of our copy."""
        other = copy.copy(self)
        other.network = self.network.with_module(module, device)
        other.catalogue, other.guests = self.catalogue.fresh(), {}
        return other

    def with_prompts(self, settings: Settings) -> Workbench:
        """The workbench for the prompts and labels of these settings, on the same copy of the model."""
        if settings.prompts == self.settings.prompts:
            return self
        other = copy.copy(self)
        other.network, other.guests, other._labels = self.network.with_prompts(settings.prompts), {}, {}
        output = output_of(other.network.module, self.network.hints.output)
        other.settings = self.settings.changed(prompts=settings.prompts, labels=settings.labels, output=output)
        return other

    def preprocess_as(self, name: str | Recipe) -> None:
        """Settles the preprocessing of a model that says nothing of it."""
        self.intake = Intake(self.network, name, self.settings.window)
        self.settings = self.settings.changed(preprocess=name)

    def afresh(self, settings: Settings) -> Workbench:
        """Other settings on the same copy of the model, with nothing left of what earlier runs met."""
        other = copy.copy(self.with_prompts(settings))
        other.network.start_afresh(settings.batch_size)
        settings = settings.changed(output=other.settings.output)
        if settings.preprocess is not self.settings.preprocess or settings.window != self.settings.window:
            other.intake = Intake(self.network, settings.preprocess, settings.window)
        other.catalogue, other.guests = Catalogue(settings.methods, self.network.module_name), {}
        other.settings = settings.changed(layer=None if settings.layer is None else self.layer_as_text(settings.layer))
        return other

    def labels(self, classes: int) -> tuple[tuple[str, ...] | None, str]:
        """The class names, if any are known, and a note."""
        if (given := self.settings.labels) is not None:
            if len(given) == 1 and classes == 2 and self.settings.output != "value":
                return (f"not {given[0]}", given[0]), ""
            if len(given) != classes:
                raise InputError(
                    f"labels has {len(given)} names, but the model has {classes} classes. Give one for each."
                )
            return given, ""
        if classes not in self._labels:
            names, note = self.network.metadata.labels(classes)
            if not names and self.settings.output == "value":
                names, note = tuple(f"output {index}" for index in range(classes)) if classes > 1 else ("output",), ""
            unnamed = "No class names are known for this model, so classes are numbered. Pass labels to name them."
            self._labels[classes] = (names, note) if names else (None, unnamed)
        return self._labels[classes]
