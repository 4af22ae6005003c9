"""MetricExplorer: the traits, and the messages between the view and the worker."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import traitlets

from xai_widgets.checks import choice, whole_number
from xai_widgets.engine.intake import UnknownPreprocessing
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe, warn
from xai_widgets.export import formats
from xai_widgets.export.display import Display
from xai_widgets.export.fields import LIVE_SETTINGS
from xai_widgets.export.scene import fitted
from xai_widgets.export.view import Blobs
from xai_widgets.images.arrays import finite_copy
from xai_widgets.images.mask import Mask, lay_over
from xai_widgets.images.picture import Picture
from xai_widgets.images.read import AnyImage, name_of, read_image
from xai_widgets.images.scans.preprocess import SCALING_NAMES
from xai_widgets.models.head.task import NothingToExplain
from xai_widgets.settings import (
    BACKGROUNDS,
    DECLARED,
    MAX_SAMPLES,
    MAX_SEED,
    SCALES,
    DefaultScale,
    Prompts,
    Settings,
    checked,
)
from xai_widgets.widgets import cells
from xai_widgets.widgets.base import Checked
from xai_widgets.widgets.call import python_call
from xai_widgets.widgets.choices import Choices
from xai_widgets.widgets.computing import Computing
from xai_widgets.widgets.copies import copies_view
from xai_widgets.widgets.origins import Given, GivenModel, Named, variable_holding
from xai_widgets.widgets.panels import STEPS
from xai_widgets.widgets.request import INTERRUPTED, Request, Upload, Uploads
from xai_widgets.widgets.scalings import scaled_as
from xai_widgets.widgets.session import Session

_OF_THE_IMAGE = ("target", *(name for name, setting in DECLARED.items() if setting.scope == "image"))
_WithSettings: Any = traitlets.MetaHasTraits("_WithSettings", (Computing,), {name: Checked() for name in LIVE_SETTINGS})


class MetricExplorer(_WithSettings):
    """Saliency maps side by side, with their scores and verdicts under live sliders.

    Setting a trait recomputes, in the background, only what it changes.

    Args:
        model, img, **settings: As for `evaluate`.

    Example:
        explorer = MetricExplorer(model, "cat.jpg")
        explorer.noise_std = 0.1
        result = explorer.wait()
    """

    target: Any
    region: Any

    def __init__(self, model: Any, img: Any, **settings: Any) -> None:
        model = model if isinstance(model, Named) else Named(model, "", model)
        img = img if isinstance(img, Named) else Named(img, name_of(img), img)
        sources = {name: settings.get(name) for name in ("mask", "region", *BACKGROUNDS, "labels", "device")} | {
            "img": img.source
        }
        if isinstance(named := settings.get("mask"), Named):
            settings["mask"], sources["mask"] = named.value, named.source
        checked_settings, image = Settings.of(settings), read_image(img.value)
        if checked_settings.mask and checked_settings.mask_label == "target":  # a class may have no part of it
            checked_settings = replace(checked_settings, mask=replace(checked_settings.mask, optional=True))
        bench = Workbench(model.value, checked_settings, threaded=True)
        bench.network.name = model.name or bench.network.name
        bench.network.notes += model.notes
        image = image.detach().clone() if isinstance(image, torch.Tensor) else image
        _check_at_once(bench, image)
        self._first_upload = Upload(image, img.name)
        self._before_upload: Request | None = None  # until the model has taken the uploaded picture
        self._set_up(bench, Request(self._first_upload, bench.settings))
        self._picked: Mask | None = None  # the region of the last click
        self._uploads, self._choices = Uploads(), Choices()
        self._given_model = GivenModel(model.source)
        self._given = {name: Given(value) for name, value in sources.items() if value is not None}
        # Only a named class or layer makes the constructor run the model, so that a wrong name fails right here.
        start = {name: self._resolved(name, bench.settings[name]) for name in LIVE_SETTINGS}
        resolved = {name: value for name, value in start.items() if name not in SCALES}  # defaults await the input
        self._request: Request = replace(self._request, settings=bench.settings.changed(**resolved))
        self._defaults = {name: start[name] for name in SCALES}
        self._trait_values.update(start)
        super().__init__("explorer")
        self._flush()
        cells.watch(self)
        self._worker.request()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in DECLARED and name not in LIVE_SETTINGS:  # it would look like setting a trait
            fix = f"Make a new one: MetricExplorer(model, img, {name}=...)."
            warn(f"Setting {name} does not change an explorer. {fix}")
        super().__setattr__(name, value)

    def save(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Wait for the result, and write it to a file.

        Args:
            path, **options: As for `Result.save`. The mode, the zoom and the slice default to those on screen.

        Returns:
            The path that was written.

        Example:
            explorer.save("cat.png")
        """
        result = self.wait()
        shown = asdict(fitted(self._display, result.record))
        if options.get("axis", shown["axis"]) != shown["axis"]:  # the screen's slice lies along another
            shown["slice"] = None
        return result.save(path, **shown | options)

    def _resolved(self, name: str, value: Any) -> Any:
        value = checked(name, value)
        if (session := self._session) is None:
            raise InputError("The explorer is closed. Make a new one.")
        if name == "methods":
            methods = session.bench.catalogue.adopt(value)
            for algorithm in session.bench.catalogue.chosen(methods):
                if layer := algorithm.overrides.get("layer"):
                    session.layer_name(self._request, layer)  # a wrong name fails here
            return methods
        if name == "metrics":
            return self._choices.adopt_metrics(self._request.settings, value)
        if name in BACKGROUNDS and not isinstance(value, str):
            session.for_checks(self._request).background(name, value)  # a wrong shape fails here
        if name == "target" and value is not None:
            prepared = session.for_checks(self._request)
            prepared.subject(self._with_target(value))  # a class that the image lacks fails here
            return prepared.target_index(value)
        if name == "region" and (value or self._request.settings.region):
            session.for_checks(self._request).subject(self._request.settings.changed(region=value))
        if name == "prompts":
            session.bench.network.with_prompts(value)  # a text that is too long fails here
        if name == "layer" and value is not None:
            return session.layer_name(self._request, value)
        return self._choices.remember(name, value)

    def _with_target(self, target: int | str | None) -> Settings:
        """A clicked object belongs to its class, so it goes with it. A region that the user gave stays."""
        settings = self._request.settings
        return settings.changed(target=target, region=None if settings.region is self._picked else settings.region)

    @traitlets.validate(*LIVE_SETTINGS)
    def _check(self, proposal: Any) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        resolved = self._resolved(name, value)
        if name in SCALES and self._result is None and resolved == getattr(self, name):  # now given, though no change
            self._ask(settings=self._request.settings.changed(**{name: resolved}))
        if (name in BACKGROUNDS and not isinstance(value, str)) or name == "region":
            self._given[name] = Given(value)
        return resolved

    @traitlets.observe(*LIVE_SETTINGS)
    def _setting_changed(self, change: Any) -> None:
        if change.get("found"):
            return
        with self._lock:
            name, request = change["name"], self._request
            value = getattr(self, name)
            if name == "prompts":
                self._change_prompts(value, None)
                return
            if name in ("target", "region"):
                region = value if name == "region" else self._with_target(value).region
                self._explain(request.settings.changed(target=self.target, region=region))
                return
            # What is added again is tried again.
            has_grown = DECLARED[name].scope == "choice" and not set(value) <= set(request.settings[name])
            self._ask(settings=request.settings.changed(**{name: value}), attempt=request.attempt + has_grown)

    def _explain(self, settings: Settings, **changes: Any) -> None:
        """Asks for settings whose target and region change together, and brings those traits in line."""
        for name in ("target", "region"):
            self._note(name, settings[name])
        self._ask(settings=settings, **changes)

    def _change_prompts(self, prompts: Prompts, explained: str | None) -> None:
        """Unless another is to be `explained`, the target stays with its prompt."""
        if (session := self._session) is None:
            return
        before, settings = self._request.settings, self._request.settings.with_prompts(prompts)
        wanted = explained or (None if self.target is None else (before.prompts or ())[self.target])
        target = prompts.index(wanted) if wanted in prompts else None
        self._explain(settings.changed(target=target, output=session.bench.with_prompts(settings).settings.output))

    def _report(self) -> None:
        super()._report()
        with self._lock:
            session = self._session
            if session and session.result and self._request.same_run(session.main.request):
                if self.target is None:
                    self._note("target", session.result.target)
                for name in (name for name in SCALES if isinstance(self._request.settings[name], DefaultScale)):
                    self._follow_default(name, session.result.settings[name])

    def _follow_default(self, name: str, value: float) -> None:
        if self._defaults[name] != value:  # and else leave the trait, which another thread may be setting
            self._defaults[name] = value
            self._note(name, value)

    def _finish(self, request: Request, error: Exception | None) -> None:
        """An uploaded picture that the model cannot take gives way to the one before it."""
        with self._lock:
            if (before := self._before_upload) and request.upload is self._request.upload is not before.upload:
                self._before_upload = None
                if error is not None and not isinstance(error, UnknownPreprocessing):
                    self._notice = (
                        f"{request.upload.name} cannot be used, so the earlier picture stays. {describe(error)}"
                    )
                    theirs = {name: before.settings[name] for name in _OF_THE_IMAGE}
                    self._explain(self._request.settings.changed(**theirs), upload=before.upload)
                    return
        super()._finish(request, error)

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        request, session, (answered, error) = self._request, self._session, self._outcome
        if session is None:
            return {}, Blobs()
        main, settled = session.main, request.same_run(answered)
        panels = {name: part for name, part in session.panels.items() if name in request.panels}
        blobs = Blobs(main.blobs)
        for part in panels.values():
            blobs.update(part.blobs)
        view = {
            **main.view,
            "state": ("error" if error else "done") if settled else "stopped" if request.stopped else "working",
            "stopped": request.stopped,
            "error": describe(error) if settled and error is not None else None,
            "changed": sorted(request.changed_since(main.request) - {"attempt"}),
            **self._choices.view(session.bench, request.settings, session.unit, session.task),
            "scalings": session.scalings if settled and isinstance(error, UnknownPreprocessing) else [],
            "offered": [{"name": method.name, "title": method.title} for method in session.bench.catalogue.offered()],
            "copies": copies_view(
                session.bench.catalogue.chosen(request.settings.methods), main.view.get("layers", ())
            ),
            "isPicked": request.settings.region is self._picked is not None,
            "takesPrompts": isinstance((request.settings.prompts or [None])[0], str),
            "finding": session.finder and session.finder.view(request.settings),
            "display": asdict(self._display),
            "hasPartOfUpload": self._uploads.has_part,
            "open": sorted(request.panels),
            "panels": {
                name: part.view | {"stale": not session.is_current(name, request)} for name, part in panels.items()
            },
        }
        return view, blobs

    def _on_set(self, message: Mapping[str, Any]) -> None:
        changes = {choice("setting", name, LIVE_SETTINGS): value for name, value in dict(message["changes"]).items()}
        refusals = []
        for name, value in changes.items():  # one bad value does not cost the others
            try:
                setattr(self, name, self._choices.meant(name, value))
            except InputError as error:
                refusals.append(str(error))
        if refusals:
            raise InputError(" ".join(refusals))

    def _on_prompt(self, message: Mapping[str, Any]) -> None:
        text = str(message["text"]).strip()
        prompts = self._resolved("prompts", list(dict.fromkeys([*(self._request.settings.prompts or ()), text])))
        with self._lock:
            self._note("prompts", prompts)
            self._change_prompts(prompts, text)

    def _on_pick(self, message: Mapping[str, Any]) -> None:
        def pick() -> bytes:
            pixel = [whole_number("pixel", place, 0, MAX_SEED) for place in message["pixel"]]
            if self._session is None:
                raise InputError("The explorer is closed. Make a new one.")
            prepared = self._session.prepared(self._request)
            found = prepared.settings_at(pixel)
            with self._lock:
                settings = self._request.settings.changed(**found)
                if prepared.subject(settings) != prepared.subject(self._request.settings):
                    self._picked = settings.region
                    self._given.pop("region", None)
                    self._explain(settings)
            return b"ok"

        with contextlib.suppress(NothingToExplain):  # the reply says so, and a notice would move the picture
            self._reply(message, pick)

    def _on_preprocess(self, message: Mapping[str, Any]) -> None:
        name = choice("preprocess", message["name"], SCALING_NAMES)
        with self._lock:
            if self._session and self._session.scalings and not self._request.settings.preprocess:  # the first answer
                self._session.bench.preprocess_as(name)
                self._ask(settings=self._request.settings.changed(preprocess=name))

    def _on_panels(self, message: Mapping[str, Any]) -> None:
        self._ask(panels=frozenset(choice("panel", name, tuple(STEPS)) for name in message["open"]))

    def _on_draw(self, message: Mapping[str, Any]) -> None:
        self._ask(chosen_draw=whole_number("draw", message["draw"], 0, MAX_SAMPLES))

    def _on_upload(self, message: Mapping[str, Any]) -> None:
        if (upload := self._uploads.receive(message)) is not None:
            with self._lock:
                self._before_upload = self._before_upload or self._request
                self._explain(self._request.settings.changed(**dict.fromkeys(_OF_THE_IMAGE)), upload=upload)

    def _on_lost(self, message: Mapping[str, Any]) -> None:
        super()._on_lost(message)
        if message.get("what") == "upload":
            self._uploads.discard()
            self._notice = INTERRUPTED

    def _on_export(self, message: Mapping[str, Any]) -> None:
        def make() -> bytes:
            session, result, display = self._session, self._result, Display.of(message["display"])
            if self._error is not None:
                raise InputError("There is nothing to export, because the model failed.")
            if session is None or result is None:
                raise InputError("There is nothing to export yet.")
            display = fitted(display, result.record)
            if message["suffix"] == ".py":
                return python_call(result.record, self._known_code(session), display).encode()
            return formats.encode(result.record, choice("format", message["suffix"], formats.SUFFIXES), display)

        self._reply(message, make)

    def _known_code(self, session: Session) -> dict[str, str | None]:
        known = {"img": None} | {name: given.code() for name, given in self._given.items()}
        if session.main.request is None or session.main.request.upload is not self._first_upload:
            known["img"] = None
        model, transform = self._given_model.code(session.bench.network), session.bench.settings.preprocess
        if not _gives_the_same_input(session):  # without a transform of the user's, it is the model's own that changed
            return known | {"model": model if callable(transform) else None}
        return known | {"model": model, "preprocess": variable_holding(lambda value: value is transform)}


def _check_at_once(bench: Workbench, image: AnyImage) -> None:
    """Raises in the cell, and not on the worker, for a misfit or a question that no one is there to answer."""
    mask, label = bench.settings.mask, bench.settings.mask_label
    if isinstance(image, torch.Tensor) and mask is None and image.ndim in (2, 3):
        finite_copy(image)  # not through the intake, which may run the model
    elif not isinstance(image, Picture) or image.doubt or mask is not None or cells.runs_unattended():
        try:
            source = bench.intake.prepare(image, "")
        except UnknownPreprocessing as question:
            if cells.runs_unattended():
                raise
            source = scaled_as(bench, question.answers[0]).intake.prepare(image, "")
        if mask is not None and not mask.optional:
            labels = label if label is None or isinstance(label, tuple) else (label,)
            lay_over(mask, source.x, source.made_from, labels)


def _gives_the_same_input(session: Session) -> bool:
    """A transform is not copied, so the user may have edited it since it made the input on screen."""
    if session.main.request is None or session.result is None:
        return False
    try:
        now = session.bench.intake.prepare(session.main.request.upload.image, "").x
    except InputError:
        return False
    return torch.equal(now.cpu(), session.result.input.cpu())
