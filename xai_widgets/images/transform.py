"""Preprocessing that someone else wrote: a function, a torchvision or Albumentations transform, or a processor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.images.arrays import input_from_tensor
from xai_widgets.images.picture import Picture, check_input_size, to_8_bit, to_pil
from xai_widgets.random_state import borrowed_random_state

Form = Callable[[Any], Any]
_SAMPLE_SIZE = (264, 280)  # no usual transform resizes to this
# Runs that must agree. One that draws from a global generator may still be fixed, as Albumentations' steps are.
_RUNS, _RUNS_IF_IT_DRAWS = 24, 500
_ONLY_GLOBAL_GENERATORS = ("torchvision.", "timm.", "transformers.")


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
        bands = np.random.default_rng(0).integers(0, 256, (*_SAMPLE_SIZE, 4), dtype=np.uint8)
        sample = Picture(np.ascontiguousarray(bands[..., :3]), four_bands=bands)
        with borrowed_random_state() if may_be_random else nullcontext(lambda: False) as was_drawn_from:
            first = self._find_form(sample, forms)
            draws = was_drawn_from()
            runs = _RUNS_IF_IT_DRAWS if draws else _RUNS if may_be_random and _may_hide_a_generator(function) else 1
            if not all(torch.equal(first, self(sample)) for _ in range(runs)):
                raise InputError(
                    "preprocess is random, so each run would explain another input. Pass the evaluation transform, "
                    "without RandomCrop, RandomHorizontalFlip or other augmentation."
                )
        self._keeps_size, self._draws = first.shape[1:] == _SAMPLE_SIZE, draws

    def _find_form(self, sample: Picture, forms: tuple[Form, ...]) -> torch.Tensor:
        failures: list[InputError] = []
        misfits: list[tuple[tuple[bool, bool], int, Form]] = []
        for bands in sorted((3, 1, 4), key=lambda bands: bands != self._model_channels):
            for form in forms:
                self.bands, self._form = bands, form
                try:
                    output = self(sample)
                except InputError as error:
                    failures.append(error)
                    continue
                fits = len(output) == self._model_channels or (self._model_channels is None and len(output) <= 4)
                if fits and min(output.shape[1:]) > 4:  # a form with other axes than it expects leaves a sliver
                    return output
                misfits.append(((not fits, bands == 4), bands, form))
        if not misfits:
            raise failures[0]
        # The model will say whether it takes this.
        _, self.bands, self._form = min(misfits, key=lambda misfit: misfit[0])
        return self(sample)

    @property
    def keeps_depth(self) -> bool:
        return self._form is _as_floats

    def __call__(self, picture: Picture) -> torch.Tensor:
        if self._keeps_size:
            check_input_size(*picture.pixels.shape[:2])
        image = self._form(picture.with_channels(self.bands))
        try:
            with borrowed_random_state() if self._draws else nullcontext():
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
        if self._form is _as_keyword:
            return self._function(**image)
        if type(self._function).__module__.startswith("transformers.") or hasattr(self._function, "image_mean"):
            return self._function(images=image, return_tensors="pt")
        return self._function(image)


def _may_hide_a_generator(step: Any) -> bool:
    """Whether any of it is the user's own code."""
    if not type(step).__module__.startswith(_ONLY_GLOBAL_GENERATORS) or type(step).__name__ == "Lambda":
        return True
    return any(map(_may_hide_a_generator, getattr(step, "transforms", ())))
