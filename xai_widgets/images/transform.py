"""Preprocessing that someone else wrote: a function, a torchvision or Albumentations transform, or a processor."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.images.arrays import input_from_tensor
from xai_widgets.images.colours import Colours
from xai_widgets.images.own_values import OwnValues
from xai_widgets.images.picture import Picture, Stored, check_input_size, to_8_bit, to_pil
from xai_widgets.random_state import borrowed_random_state

Form = Callable[[Any], Any]
_SAMPLE_SIZE = (264, 280)  # no usual transform resizes to this
# Runs that must agree. One that draws from a global generator may still be fixed, as Albumentations' steps are.
_RUNS, _RUNS_IF_IT_DRAWS = 24, 500
_ONLY_GLOBAL_GENERATORS = ("torchvision.", "timm.", "transformers.")
_LIBRARIES = (*_ONLY_GLOBAL_GENERATORS, "torch.", "albumentations.", "kornia.")
_MOST_FROM_BYTES = 300
_LEAST_SPAN_OF_8_BITS = 0.1


def _as_bytes(pixels: Any) -> torch.Tensor:
    return torch.from_numpy(to_8_bit(pixels).transpose(2, 0, 1).copy())


def _as_floats(pixels: Any) -> torch.Tensor:
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy()).float() / (255 if pixels.dtype == np.uint8 else 1)


def _as_array(pixels: Any) -> Any:
    return to_8_bit(pixels).copy()


def _as_keyword(pixels: Any) -> dict[str, Any]:
    return {"image": _as_array(pixels)}


_FORMS = (to_pil, _as_bytes, _as_floats, _as_array, _as_keyword)
PICTURE_FORMS = (to_pil, _as_array, _as_keyword)


class RandomTransform(InputError):
    """The preprocessing gives another input on each run."""


class Transform:
    """Finds the form of picture that `function` takes, and refuses a function that is random."""

    def __init__(
        self,
        function: Callable[..., Any],
        channels: int | None,
        *,
        may_be_random: bool = True,
        forms: tuple[Form, ...] = _FORMS,
    ) -> None:
        self._function = function
        self._model_channels = channels
        self.bands = 3  # of the picture that it is given
        self._form: Form = to_pil
        self._keeps_size = self._draws = False
        self._only_deep: tuple[OwnValues, InputError] | None = None  # for a function that fails on 8-bit pictures
        bands = np.random.default_rng(0).integers(0, 256, (*_SAMPLE_SIZE, 4), dtype=np.uint8)
        sample = Picture(np.ascontiguousarray(bands[..., :3]), bands=bands)
        with borrowed_random_state() if may_be_random else contextlib.nullcontext(lambda: False) as was_drawn_from:
            first = self._find_form(sample, forms)
            draws = was_drawn_from()
            runs = _RUNS_IF_IT_DRAWS if draws else _RUNS if may_be_random and _may_hide_a_generator(function) else 1
            if not all(torch.equal(first, self(sample)) for _ in range(runs)):
                raise RandomTransform(
                    "preprocess is random, so each run would explain another input. Pass the evaluation transform, "
                    "without RandomCrop, RandomHorizontalFlip or other augmentation."
                )
        self._keeps_size, self._draws = first.shape[1:] == _SAMPLE_SIZE, draws

    def _find_form(self, sample: Picture, forms: tuple[Form, ...]) -> torch.Tensor:
        failures: list[InputError] = []
        misfits: list[tuple[tuple[bool, bool], int, Form]] = []
        first = self._model_channels or 3
        for bands in dict.fromkeys((first, 3, 1, 4) if first in (1, 3, 4) else (3, 1, 4, first)):
            for form in forms:
                self.bands, self._form = bands, form
                try:
                    output = self(sample)
                except InputError as error:
                    failures.append(error)
                    continue
                if form is _as_bytes and output.abs().max() > _MOST_FROM_BYTES:
                    continue  # it normalises 0..1, as in (x - 0.5) / 0.5
                fits = len(output) == self._model_channels or (self._model_channels is None and len(output) <= 4)
                if fits and min(output.shape[1:]) > 4:  # a form with other axes than it expects leaves a sliver
                    return output
                misfits.append(((not fits, bands == 4), bands, form))
        if not misfits:
            return self._find_deep_form(sample, failures[0])
        # The model will say whether it takes this.
        _, self.bands, self._form = min(misfits, key=lambda misfit: misfit[0])
        return self(sample)

    def _find_deep_form(self, sample: Picture, failure: InputError) -> torch.Tensor:
        for kind in (np.int16, np.uint16, np.float32) if self.is_plain else ():
            for bands in dict.fromkeys((1, self._model_channels or 3)):
                with contextlib.suppress(InputError):
                    stored = Stored(sample.with_channels(bands).astype(kind) * 8)
                    self._only_deep = OwnValues(self._run, stored, self._model_channels), failure
                    return self(sample)
        raise failure

    @property
    def is_plain(self) -> bool:
        """Whether it is the user's own function, and not a library's transform."""
        function = self._function.func if isinstance(self._function, functools.partial) else self._function
        module = getattr(function, "__module__", None) or ""
        return not (module.startswith(_LIBRARIES) or self._is_processor)

    @property
    def _is_processor(self) -> bool:
        return type(self._function).__module__.startswith("transformers.") or hasattr(self._function, "image_mean")

    @functools.cached_property
    def colours(self) -> Colours | None:
        return None if self._only_deep else Colours.of(self)

    def on_own_values(self, picture: Picture) -> OwnValues | None:
        """The step for a function that scales a deep picture itself. With None, it gets one from black to white."""
        if picture.stored is None:
            if self._only_deep:
                raise self._only_deep[1]
            return None
        # A library's pipeline that leaves 8-bit pictures black has a step of the user's for deeper ones.
        if not self.is_plain and not (self.colours and self.colours.span < _LEAST_SPAN_OF_8_BITS):
            return None
        if self._keeps_size:
            check_input_size(*picture.pixels.shape[:2])
        try:
            step = OwnValues(self._run, picture.stored, self._model_channels)
        except InputError as error:
            if picture.doubt and not self._only_deep:
                raise InputError(f"{error} {picture.doubt}") from error
            if self._only_deep or (self.colours and self.colours.span < _LEAST_SPAN_OF_8_BITS):
                raise
            return None  # it takes only ordinary pictures
        return None if not self._only_deep and step.takes_them_for_8_bits(self.colours) else step

    @property
    def keeps_depth(self) -> bool:
        return self._form is _as_floats

    def __call__(self, picture: Picture) -> torch.Tensor:
        if self._keeps_size:
            check_input_size(*picture.pixels.shape[:2])
        if self._only_deep:
            return self._only_deep[0](picture)
        if self._form is to_pil and self.bands > 4:
            raise InputError(f"Pillow has no picture with {self.bands} bands.")
        return self._run(self._form(picture.with_channels(self.bands)))

    def _run(self, image: Any) -> torch.Tensor:
        try:
            with borrowed_random_state() if self._draws else contextlib.nullcontext():
                output = self._apply(image)
            if isinstance(output, Mapping):
                output = output["pixel_values" if "pixel_values" in output else "image"]
        except Exception as error:
            raise InputError(
                f"preprocess failed ({describe(error)}). It must take a PIL image and return a float (C, H, W) tensor."
            ) from error
        if isinstance(output, np.ndarray):
            output = torch.from_numpy(output.copy())
        if not isinstance(output, torch.Tensor) or not output.is_floating_point():
            raise InputError(
                f"preprocess returned {getattr(output, 'dtype', type(output).__name__)}, not a float tensor. "
                "End it with ToTensor(), or with ToImage() and ToDtype(torch.float32, scale=True)."
            )
        return input_from_tensor(output.as_subclass(torch.Tensor), self._model_channels)[0]

    def _apply(self, image: Any) -> Any:
        if isinstance(image, dict):
            return self._function(**image)
        if self._is_processor:
            return self._function(images=image, return_tensors="pt")
        return self._function(image)


def _may_hide_a_generator(step: Any) -> bool:
    """Whether any of it is the user's own code."""
    if not type(step).__module__.startswith(_ONLY_GLOBAL_GENERATORS) or type(step).__name__ == "Lambda":
        return True
    return any(map(_may_hide_a_generator, getattr(step, "transforms", ())))
