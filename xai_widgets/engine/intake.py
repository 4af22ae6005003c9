"""From whatever the user calls an image to the model's input, noting every guess."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_widgets.errors import Caution, InputError
from xai_widgets.images.arrays import input_from_tensor
from xai_widgets.images.colours import Colours, to_screen
from xai_widgets.images.geometry import Step
from xai_widgets.images.picture import OVER_WHITE_NOTE, Picture
from xai_widgets.images.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe
from xai_widgets.images.transform import Transform
from xai_widgets.models.carried import carried_transform
from xai_widgets.models.metadata import library_part
from xai_widgets.models.network import Network

_NORMALISES = "The model normalises its input itself, so it gets plain pixels"
_OWN_SIZE_UP_TO = 256
_USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 48, 16, 8, 112, 150, 160, 227, 512)
_BUILT_SIDES = (*range(32, 513, 32), *range(48, 513, 32), *range(56, 513, 112), *range(544, 1025, 32))


@dataclass(frozen=True, eq=False)
class Input:
    x: Tensor  # (C, H, W), on the CPU
    picture: Tensor  # (H, W, 3) uint8
    colours: Colours | None
    notes: tuple[str, ...]
    name: str
    made_from: tuple[Picture, Step] | None = None  # what a mask must follow; None if the user gave x itself


def _assumed_recipe(channels: int) -> Recipe:
    return Recipe(IMAGENET_MEAN, IMAGENET_STD) if channels == 3 else Recipe((0.0,), (1.0,))


def _plain_colours(channels: int, white: float) -> Colours:
    order = (0, 1, 2) if channels == 3 else (0,)
    return Colours(torch.zeros(channels, 1, 1), torch.full((channels, 1, 1), white), order)


def _too_many_channels(channels: int | None) -> InputError:
    return InputError(
        f"The model takes {channels} channels, and a picture has 1 or 3. Pass a float ({channels}, H, W) tensor, "
        "or a preprocess that makes one."
    )


class Intake:
    def __init__(self, network: Network, preprocess: Any) -> None:
        self._network = network
        self.name = preprocess if isinstance(preprocess, str) else None
        self._given = Transform(preprocess, network.channels) if callable(preprocess) else None
        self._accepts = functools.lru_cache(maxsize=64)(network.accepts)
        self._own_white = functools.lru_cache(maxsize=64)(network.own_white)

    @functools.cached_property
    def _known(self) -> tuple[Callable[[Picture], Tensor] | None, str]:
        """The user's preprocessing or the model's own, and a note if it is a guess."""
        if self._given is not None or self.name:
            return self._given, ""
        network = self._network
        carried, carried_note = carried_transform(network.module, network.channels, network.accepts)
        if carried is not None:
            return carried, carried_note
        step, note = network.metadata.preprocess()
        is_wrapped = library_part(network.module) is not network.module
        size = step.size if is_wrapped and isinstance(step, Recipe) else None
        if size and (white := self._own_white((len(step.mean), *size))):
            step = step.unnormalised(white)
            note = f"{_NORMALISES}, at the size of the model inside it: {step}. Pass preprocess to replace that."
        note = f"{carried_note} {note}".strip()
        if step is None or isinstance(step, Recipe):
            return step, note
        # A library's own is not random, and this may be a worker thread, which must leave the generators alone.
        return Transform(step, self._network.channels, may_be_random=False), note

    @functools.cached_property
    def _fitted(self) -> tuple[Callable[[Picture], Tensor] | None, str]:
        """The same, at the size that the model runs on, if it was built for another than it declares."""
        (step, note), at_side = self._known, self._network.metadata.at_side
        if at_side is None or not isinstance(step, Recipe) or self._accepts((len(step.mean), *(step.size or ()))):
            return step, note
        if (side := next((n for n in _BUILT_SIDES if self._accepts((len(step.mean), n, n))), None)) is None:
            return step, note
        # A table of relative positions also serves every smaller size.
        while side < max(_BUILT_SIDES) and self._accepts((len(step.mean), side + 32, side + 32)):
            side += 32
        found = f"The model fails at the size that it declares, so one was found by trying: {at_side(side)}."
        return at_side(side), f"{found} {note}".strip()

    @property
    def known_step(self) -> Callable[[Picture], Tensor] | None:
        return self._known[0]

    @property
    def own_white(self) -> float | None:
        """If the model's own normalisation replaces the assumed one, the value that it gets for white."""
        channels = 1 if self._network.channels == 1 else 3
        white = self._own_white((channels, _USUAL_SIDES[0], _USUAL_SIDES[0]))
        return None if (channels, white) == (1, 1) else white

    @functools.cached_property
    def _colours(self) -> Colours | None:
        step = self._known[0]
        if isinstance(step, Recipe):
            return Colours.of(replace(step, size=None), side=1) if len(step.mean) in (1, 3) else None
        return None if step is None else Colours.of(step)

    def prepare(self, image: Picture | Tensor, name: str) -> Input:
        with torch.inference_mode(False):
            if isinstance(image, Tensor):
                (x, colours, notes), made_from = self._tensor(image), None
            else:
                x, colours, notes, step = self._picture(image)
                made_from = image, step
            x = x.to(self._network.dtype)
            if not bool(x.isfinite().all()):
                raise InputError("The input overflows float32. Scale it to the range that the model was trained on.")
            if colours is None:
                notes.append("The input's true colours are not known, so it is shown stretched over its own range.")
            return Input(x, to_screen(x, colours), colours, tuple(filter(None, notes)), name, made_from)

    def _picture(self, picture: Picture) -> tuple[Tensor, Colours | None, list[str], Step]:
        step, note = self._fitted
        notes = [*picture.notes, note]
        if isinstance(step, Transform) and step.bands == 4:
            notes = [note for note in notes if note != OVER_WHITE_NOTE]
            if picture.four_bands is None:
                notes.append(
                    Caution("preprocess takes four bands, and the picture has no fourth: it got an opaque one.")
                )
        channels = len(step.mean) if isinstance(step, Recipe) else self._network.channels
        if isinstance(step, Recipe) and channels not in (1, 3):
            raise _too_many_channels(channels)
        if step is None and self.name:
            sized = self._guess(picture, channels)
            step = replace(Recipe.named(self.name, len(sized.mean)), size=sized.size, resize=sized.resize)
            colours = Colours.of(replace(step, size=None), side=1)
        elif step is None:
            step = self._guess(picture, channels)
            colours = _assumed_colours(len(step.mean))
            if white := self._own_white((len(step.mean), *(step.size or picture.pixels.shape[:2]))):
                step, colours = step.unnormalised(white), _plain_colours(len(step.mean), white)
                notes.append(f"{_NORMALISES}.")
            notes.append(
                Caution(
                    f"The model does not say how to preprocess, so this was assumed: {step}. "
                    "If it was trained otherwise the numbers are wrong: pass preprocess."
                )
            )
        else:
            colours = self._colours
        x = step(picture)
        if len(x) == 1 and picture.pixels.shape[2] == 3 and np.ptp(picture.pixels[::4, ::4], axis=2).any():
            notes.append("The model takes one channel, so the colour picture was converted to grey.")
        if picture.is_deep and isinstance(step, Transform) and not step.keeps_depth:
            notes.append("The preprocessing takes 8-bit pictures, so this deeper one was rounded to 8 bits first.")
        return x, colours if colours is not None and colours.fits(x) else None, notes, step

    def _guess(self, picture: Picture, declared: int | None) -> Recipe:
        """The first usual size that the model runs on."""
        height, width, own_channels = picture.pixels.shape
        own: list[tuple[int, int] | None] = [None] if max(height, width) <= 4 * _OWN_SIZE_UP_TO else []
        usual: list[tuple[int, int] | None] = [(side, side) for side in _USUAL_SIDES]
        sizes = own + usual if max(height, width) <= _OWN_SIZE_UP_TO else usual[:1] + own + usual[1:]
        first = declared if declared is not None and declared in (1, 3) else own_channels
        options = [(channels, size) for channels in (first, 4 - first) for size in sizes]
        fitting = (option for option in options if self._accepts((option[0], *(option[1] or (height, width)))))
        if (found := next(fitting, None)) is None and declared not in (None, 1, 3):
            raise _too_many_channels(declared)
        channels, size = found or options[0]  # if none fits, the model's own error says most
        return replace(_assumed_recipe(channels), size=size, resize=(256, 256) if size == (224, 224) else None)

    def _tensor(self, tensor: Tensor) -> tuple[Tensor, Colours | None, list[str]]:
        x, found = input_from_tensor(tensor, self._network.channels)
        notes = list(found)
        low, high = (float(value) for value in x.aminmax())
        known = self._colours if self._colours is not None and len(self._colours.black) == len(x) else None
        raw = _plain_colours(len(x), 1.0 if high <= 1 else 255.0) if len(x) in (1, 3) else None
        looks_raw = low >= 0 and (high <= 1 or 16 < high <= 255)
        if self._given is not None:
            notes.append(
                "img is a float tensor, so it is the model's input as it stands, and preprocess was not applied."
            )
        if known is not None:
            if (looks_raw and float(known.black.max()) < 0) or not known.fits(x.float()):
                expected = f"{float(known.black.min()):.3g} to {float(known.white.max()):.3g}"
                notes.append(
                    Caution(
                        f"The tensor runs from {low:.3g} to {high:.3g} and looks unnormalised for this model, "
                        "whose inputs run "
                        f"from {expected}. It was used as it stands: pass the picture itself to have it preprocessed."
                    )
                )
                return x, raw if looks_raw else None, notes
            return x, known, notes
        if looks_raw:
            if high > 1:
                notes.append(
                    Caution("The tensor lies within 0..255 and may be unnormalised. It was used as it stands.")
                )
            return x, raw, notes
        if len(x) == 3 and (guess := _assumed_colours(3)) is not None and guess.fits(x.float()):
            notes.append("The tensor's colours were restored by assuming ImageNet's mean and std.")
            return x, guess, notes
        return x, None, notes


@functools.cache
def _assumed_colours(channels: int) -> Colours | None:
    return Colours.of(_assumed_recipe(channels), side=1)
