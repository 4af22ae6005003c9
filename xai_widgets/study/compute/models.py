"""The models of a study, each built once and given its own settings."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from torch import Tensor, nn

from xai_widgets.axes import VOLUME
from xai_widgets.engine.classes import ClassNames
from xai_widgets.engine.intake import UnknownPreprocessing
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe, suggest
from xai_widgets.metrics.names import scorers_for
from xai_widgets.models.head.task import NothingToExplain
from xai_widgets.models.loading.spec import load_spec
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.records import TaskName
from xai_widgets.settings import DECLARED, Settings
from xai_widgets.study.compute.fingerprints import differences, model_marks, step_mark
from xai_widgets.study.compute.rows import images_at_once
from xai_widgets.study.inputs.items import Item
from xai_widgets.study.store.manifest import Probe

PER_MODEL = tuple(name for name, setting in DECLARED.items() if setting.scope == "model")


def named_models(models: Any) -> dict[str, Any]:
    if isinstance(models, str):
        models = [models]
    if isinstance(models, list | tuple) and all(isinstance(spec, str) for spec in models):
        models = {spec: spec for spec in models}
    if not isinstance(models, Mapping) or not models or not all(isinstance(name, str) and name for name in models):
        raise InputError(
            "models must map names to models, factories or SPECs, such as {'mine': model, 'resnet': 'timm:resnet18'}."
        )
    return dict(models)


def settings_by_model(names: list[str], keywords: Mapping[str, Any]) -> dict[str, Settings]:
    own: dict[str, dict[str, Any]] = {name: dict(keywords) for name in names}
    for key in PER_MODEL:
        value = keywords.get(key)
        # A mapping of labels may also be one model's, between indices and names.
        if isinstance(value, Mapping) and (
            key != "labels" or not any(isinstance(v, str | Integral) for v in value.values())
        ):
            if unknown := [name for name in value if name not in names]:
                raise InputError(
                    f"{key} is given for {unknown[0]!r}, which is not one of the models. "
                    f"{suggest(str(unknown[0]), names)}"
                )
            for name in names:
                own[name][key] = value.get(name, getattr(Settings, key))
    return {name: Settings.of(own[name]) for name in names}


def refuse_unknown_layers(entries: Collection[StudyModel], stored: Collection[str]) -> None:
    """A variant that is not yet among the `stored` methods needs a model that has its layer."""
    first = next(iter(entries))
    for name, message in first.missing_layers.items():
        if name not in stored and all(name in entry.missing_layers for entry in entries):
            raise InputError(f"{name} cannot be run on any of the models. {_of_model(first.name, message)}")


def built(source: Any) -> Any:
    """The model that a SPEC or a factory gives, or the model itself."""
    if isinstance(source, str | os.PathLike):
        return load_spec(os.fspath(source))
    if isinstance(source, nn.Module) or not callable(source):
        return source
    try:
        inspect.signature(source).bind()
    except (TypeError, ValueError):  # it takes an input, so it is the model
        return source
    try:
        with borrowed_random_state():  # so that any random weights are the same on every run
            return source()
    except Exception as error:
        raise InputError(
            f"The model's factory failed ({describe(error)}). Check that it runs with no arguments."
        ) from error


def _of_model(name: str, error: Exception | str) -> str:
    return f"Model {name}: {error}" if name else str(error)


@dataclass(eq=False)
class StudyModel:
    """One model of a run."""

    name: str
    source: Any  # as the user gave it
    settings: Settings
    model: Any
    bench: Workbench
    marks: dict[str, Any]
    targets: dict[str, int] = field(default_factory=dict)
    truth: dict[str, int] = field(default_factory=dict)
    at_once: int = 1
    classes: ClassNames | None = None  # known once it has run on an image
    task: TaskName | None = None  # likewise
    probe: Probe | None = None
    device_notes: list[str] = field(default_factory=list)  # as on its first image
    missing_layers: dict[str, str] = field(default_factory=dict)  # as in its first job

    @classmethod
    def load(cls, name: str, source: Any, settings: Settings, *, device: str | None) -> StudyModel:
        try:
            model = built(source)
            bench = Workbench(model, settings.changed(device=device))
            bench.name_in_study = name
            return cls(name, source, settings, model, bench, model_marks(bench))
        except InputError as error:
            raise InputError(_of_model(name, error)) from error

    @property
    def metrics(self) -> list[str]:
        return [scorer.name for scorer in scorers_for(self.settings)]

    @property
    def has_own_labels(self) -> bool:
        """Whether the user named its classes."""
        return bool(self.settings.labels or self.settings.prompts)

    def go_on_with(self, scaling: Any) -> None:
        """Takes the study's preprocessing, if neither the run nor the model gives one."""
        metadata = self.bench.network.metadata
        if isinstance(scaling, list) and metadata.is_retrained and self.marks["preprocess"] in (None, "imagenet"):
            # Earlier releases took the library's for granted, and the study has stored what that does.
            recipe = metadata.preprocess()[0]
            if not differences({"preprocess": scaling}, {"preprocess": step_mark(recipe)}):
                self.bench.preprocess_as(recipe)
                self.settings, self.marks["preprocess"] = self.settings.changed(preprocess=recipe), scaling
        if isinstance(scaling, str) and self.marks["preprocess"] is None:
            self.bench.preprocess_as(scaling)
            self.settings, self.marks["preprocess"] = self.settings.changed(preprocess=scaling), scaling

    def try_out(self, items: Iterable[Item], attempts: int) -> Tensor | None:
        """The first input that the model takes. Its own faults stop the run here; one image's must not."""
        failures: list[InputError] = []
        taken = None
        for item in items:
            if isinstance(decoded := item.load().decoded, str):
                continue
            try:
                prepared = self.bench.prepare(Sample(decoded, item.name), passes=0)
                self.missing_layers = Job(prepared, self.bench.settings).missing_layers
                taken = prepared
                break
            except UnknownPreprocessing as error:
                raise UnknownPreprocessing(_of_model(self.name, error)) from None
            except NothingToExplain as error:  # no fault of the model's; but only a job checks the other settings
                taken = taken or prepared
                failures.append(error)
            except InputError as error:
                failures.append(error)
            if len(failures) >= attempts:
                break
        if taken is None:
            if failures:
                raise InputError(_of_model(self.name, failures[0])) from failures[0]
            return None
        unit, axes = taken.source.unit, taken.x.ndim - 1
        self.settings = self.settings.for_input(unit, axes)  # once, so that all its rows share σ and r
        self.bench.settings = self.bench.settings.for_input(unit, axes)
        self.at_once = images_at_once(self.bench, taken.classifier)
        self.classes, self.task, self.device_notes = taken.classes, taken.task, taken.device_notes
        return taken.source.x


def takes_volumes(entries: Iterable[StudyModel]) -> bool:
    return any(entry.bench.network.axes == VOLUME for entry in entries)
