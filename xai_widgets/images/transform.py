"""Preprocessing that someone else wrote: a function, a torchvision transform or a Hugging Face processor."""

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


def _as_bytes(pixels: Any) -> torch.Tensor:
    return torch.from_numpy(to_8_bit(pixels).transpose(2, 0, 1).copy())


def _as_floats(pixels: Any) -> torch.Tensor:
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy()).float() / (255 if pixels.dtype == np.uint8 else 1)


class Transform:
    """Finds the form of picture that `function` takes, and refuses a function that is random."""

    def __init__(self, function: Callable[..., Any], channels: int | None, *, may_be_random: bool = True) -> None:
        self._function = function
        self._model_channels = channels
        self._channels = 3
        self._form: Form = to_pil
        self._keeps_size = False
        sample = Picture(np.random.default_rng(0).integers(0, 256, (*_SAMPLE_SIZE, 3), dtype=np.uint8))
        with borrowed_random_state() if may_be_random else nullcontext(lambda: False) as was_drawn_from:
            first = self._find_form(sample)
            if was_drawn_from() or not torch.equal(first, self(sample)):
                raise InputError(
                    "preprocess is random, so each run would explain another input. Pass the evaluation transform, "
                    "without RandomCrop, RandomHorizontalFlip or other augmentation."
                )
        self._keeps_size = first.shape[1:] == _SAMPLE_SIZE

    def _find_form(self, sample: Picture) -> torch.Tensor:
        failures: list[InputError] = []
        misfits: list[tuple[int, Form]] = []
        for channels in (1, 3) if self._model_channels == 1 else (3, 1):
            for form in (to_pil, _as_bytes, _as_floats):
                self._channels, self._form = channels, form
                try:
                    output = self(sample)
                except InputError as error:
                    failures.append(error)
                    continue
                if self._model_channels in (None, output.shape[0]):
                    return output
                misfits.append((channels, form))
        if not misfits:
            raise failures[0]
        self._channels, self._form = misfits[0]  # the model will say whether it takes this
        return self(sample)

    @property
    def keeps_depth(self) -> bool:
        return self._form is _as_floats

    def __call__(self, picture: Picture) -> torch.Tensor:
        if self._keeps_size:
            check_input_size(*picture.pixels.shape[:2])
        image = self._form(picture.with_channels(self._channels))
        try:
            if type(self._function).__module__.startswith("transformers.") or hasattr(self._function, "image_mean"):
                output = self._function(images=image, return_tensors="pt")
            else:
                output = self._function(image)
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
