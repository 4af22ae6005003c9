"""From whatever the user calls an image to the model's input."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_widgets.axes import PICTURE, VOLUME, size_in_words
from xai_widgets.engine.reading import input_shape, order_note
from xai_widgets.engine.scan_intake import FILES_WINDOW, NOT_INVERTED, UNKNOWN_SCALING, ScanInput, ScanIntake
from xai_widgets.engine.sizes import USUAL_SIDES, sized_recipe, uncropped
from xai_widgets.errors import Caution, InputError
from xai_widgets.images.arrays import finite_copy, input_from_tensor
from xai_widgets.images.colours import Colours, to_screen
from xai_widgets.images.depth import windowed
from xai_widgets.images.geometry import Step
from xai_widgets.images.mask import Source
from xai_widgets.images.own_values import OwnValues
from xai_widgets.images.picture import OVER_WHITE_NOTE, Picture
from xai_widgets.images.read import AnyImage
from xai_widgets.images.recipe import SCALINGS, Recipe
from xai_widgets.images.scans.monai_transforms import is_monai
from xai_widgets.images.scans.preprocess import OWN_SCALINGS
from xai_widgets.images.scans.scan import Scan
from xai_widgets.images.transform import RandomTransform, Transform
from xai_widgets.models.loading.carried import carried_transform
from xai_widgets.models.loading.metadata import library_part
from xai_widgets.models.network import Network
from xai_widgets.settings import MAX_SCALE

_NORMALISES = "The model normalises its input itself, so it gets plain pixels"
_UNKNOWN = (
    "The model does not say how its pictures were scaled in training, and a wrong guess gives wrong classes and maps. "
    'Pass preprocess="imagenet" (ImageNet\'s mean and std), "0..1" (ToTensor alone), "centred" (−1..1) or "0..255"; '
    "or the evaluation transform itself. On the command line, that is --preprocess."
)
_RETRAINED = (
    "This torchvision model has a head of its own, so its library cannot say how it was trained. If that was with the "
    "library's preprocessing, pass that, such as preprocess=ResNet18_Weights.DEFAULT.transforms()."
)
_AS_IT_STANDS = "img is a float tensor, so it is the model's input as it stands, and preprocess was not applied."
_NO_WINDOW = Caution(
    "img is a float tensor, so it is the model's input as it stands, and window was not applied. To have it applied, "
    "pass img.numpy() with preprocess."
)
_NAME_OF_WHITE = {1.0: "0..1", 255.0: "0..255"}
_LEAST_PEAK_OF_255 = 64  # of a tensor that is taken to be in 0..255 by its values alone
_OVERSHOOT = 64  # of a bicubic resize, beyond 0..255
_LARGEST_USUAL = 4  # the peak of a picture in about 0..1, and the spread of one that is standardised
_LEAST_USUAL_RANGE = 0.5  # of a signal or a volume that is in about 0..1
_LARGEST_SPREAD = 1.5  # of one in other units, as a share of the unit that it is given
_BUILT_SIDES = (*range(32, 513, 32), *range(48, 513, 32), *range(56, 513, 112), *range(544, 1025, 32))


@dataclass(frozen=True, eq=False)
class Input:
    x: Tensor  # (C, *size), on the CPU
    picture: Tensor  # (*size, 3) uint8
    colours: Colours | None
    notes: tuple[str, ...]
    name: str
    made_from: Source | None = None  # what a mask must follow; None if the user gave x itself
    unit: float = 1  # of the default σ and r: 255 if the input's values are steps of an 8-bit picture
    file: str | None = None
    is_unit_open: bool = False  # its values may or may not be such steps
    spacing: tuple[float, ...] | None = None  # between its samples along each axis, if a file gave it


class UnknownPreprocessing(InputError):
    """Only the user can say how this model's inputs are scaled. `answers` are the names of `preprocess` that fit."""

    def __init__(self, message: str = _UNKNOWN, answers: tuple[str, ...] = tuple(SCALINGS)) -> None:
        super().__init__(message)
        self.answers = answers


def _named_colours(name: str, channels: int) -> Colours:
    return Colours.of_recipe(Recipe.named(name, channels))


def _check_bands(picture: Picture, wanted: int) -> None:
    if wanted == picture.band_count or (wanted in (1, 3) and picture.has_colours):
        return
    convert = " If its fourth is alpha, convert the picture to RGBA first." if wanted == 4 else ""
    raise InputError(
        f"The model takes {wanted} channels, and the picture has {picture.band_count} bands. Pass a picture with the "
        f"model's bands, or a float ({wanted}, H, W) tensor.{convert} {' '.join(picture.notes)}".strip()
    )


class Intake:
    def __init__(self, network: Network, preprocess: Any, window: tuple[float, float] | None = None) -> None:
        self._network, self._window = network, window
        self._name = preprocess if isinstance(preprocess, str) else None
        self._preprocess, self.scans = preprocess, ScanIntake(network, preprocess, window)
        if network.axes in (None, PICTURE) and not is_monai(preprocess):
            self.takes_pictures()  # now, as a worker thread could not tell whether it is random
        self._task_at = functools.lru_cache(maxsize=64)(network.task_at)
        self._internal_pixel_scale = functools.lru_cache(maxsize=64)(network.internal_pixel_scale)

    @functools.cached_property
    def _given(self) -> Recipe | Transform | None:
        """The user's preprocessing of pictures. Raises InputError if it fails on them, as one of scans may."""
        if isinstance(self._preprocess, Recipe):
            return self._preprocess
        return Transform(self._preprocess, self._network.channels) if callable(self._preprocess) else None

    def takes_pictures(self) -> bool:
        try:
            self._given  # noqa: B018
        except RandomTransform:
            raise
        except InputError:
            return False
        return True

    @functools.cached_property
    def _known(self) -> tuple[Callable[[Picture], Tensor] | None, str]:
        """The user's preprocessing or the model's own, and a note if it is a guess."""
        if self._given is not None or self._name:
            return self._given, ""
        network = self._network
        carried, carried_note = carried_transform(network.module, network.channels, network.accepts)
        if carried is not None:
            return carried, carried_note
        step, note = network.metadata.preprocess()
        size = (step.size or step.resize) if self._is_wrapped and isinstance(step, Recipe) else None
        if size and (white := self._internal_pixel_scale((len(step.mean), *size))):
            step = step.unnormalised(white)
            note = f"{_NORMALISES}, at the size of the model inside it: {step}. Pass preprocess to replace that."
        elif network.metadata.is_retrained:
            step, note = None, _RETRAINED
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
    def scaling(self) -> str | None:
        """The scaling that was named, or that of a model that normalises its input itself. It needs no `known_step`."""
        shape = (1 if self._network.channels == 1 else 3, USUAL_SIDES[0], USUAL_SIDES[0])
        return self._name or _NAME_OF_WHITE.get(self._internal_pixel_scale(shape) or 0)

    @functools.cached_property
    def _colours(self) -> Colours | None:
        step = self._known[0]
        if isinstance(step, Recipe):
            return Colours.of_recipe(step)
        return step.colours if isinstance(step, Transform) else None

    def prepare(self, image: AnyImage, name: str) -> Input:
        file = None if isinstance(image, Tensor) else image.file
        made_from: Source | None = None
        spacing = None
        with torch.inference_mode(False):
            scan = None if isinstance(image, Tensor) else self.scans.scan_of(image)
            if isinstance(image, Tensor):
                x, colours, notes, unit = self._tensor(image)
            elif scan is not None and (found := self._scan(scan)) is not None:
                x, colours, unit = self._in_own_units(found.x)
                notes, made_from, spacing = found.notes, found.made_from, found.spacing
            else:
                picture = image if isinstance(image, Picture) else image.picture()
                picture = replace(windowed(picture, self._window), affine=image.affine)
                x, colours, notes, step = self._picture(picture)
                made_from, unit = (picture, step), _unit(colours, x)
                if scan is not None and isinstance(step, OwnValues):
                    notes.append(NOT_INVERTED if scan.inverted else "")
                elif scan is not None and scan.voi and not self._window:
                    notes.append(FILES_WINDOW)
            x = x.to(self._network.dtype)
            if not bool(x.isfinite().all()):
                raise InputError("The input overflows float32. Scale it to the range that the model was trained on.")
            if colours is None and x.ndim - 1 == PICTURE:
                notes.append("The input's true colours are not known, so it is shown stretched over its own range.")
            kept = tuple(filter(None, notes))
            return Input(
                x, to_screen(x, colours), colours, kept, name, made_from, unit or 1, file, unit is None, spacing
            )

    def _scan(self, scan: Scan) -> ScanInput | None:
        """None if the scan goes the way of an ordinary picture."""
        is_function = callable(self._preprocess) and not isinstance(self._preprocess, Recipe)
        is_picture = self.scans.is_picture(scan)
        if is_picture and len(scan.shape) != PICTURE:
            return None
        if is_picture and not is_function:
            return self.scans.prepare(scan) if self._name in OWN_SCALINGS else None
        if is_picture and not is_monai(self._preprocess) and self.takes_pictures():
            if scan.format == "array" and isinstance(self._given, Transform) and self._given.is_plain:
                with contextlib.suppress(InputError):  # it may need a PIL image
                    return self.scans.prepare(scan)
            return None
        if not (is_function or self._name):
            self.scans.check_fit(scan)
            has_window = self._window or scan.voi or scan.values.dtype == np.uint8
            raise UnknownPreprocessing(UNKNOWN_SCALING, (*OWN_SCALINGS, *(("0..1", "centred") if has_window else ())))
        return self.scans.prepare(scan)

    def _picture(self, picture: Picture) -> tuple[Tensor, Colours | None, list[str], Step]:
        step, note = self._fitted
        if isinstance(step, Transform) and (own := step.on_own_values(picture)):
            colours = Colours.of(own)
            notes = [*(note for note in picture.notes if note != OVER_WHITE_NOTE), note]
            return own.x, colours if colours is not None and colours.fits(own.x) else None, notes, own
        if picture.doubt:
            raise InputError(picture.doubt)
        colours = self._colours
        if step is None:
            step, note = self._named(picture, note)
            colours = Colours.of_recipe(step)
        elif isinstance(step, Recipe) and self._crops_for_its_backbone(step):
            step = uncropped(step, picture, self._task_at)
            note = f"{note} As the model is no classifier, it gets the whole picture instead: {step}."
        elif isinstance(step, Recipe) and (shrunk := step.shrunk(picture)):
            note = f"{note} The picture was shrunk to {size_in_words(shrunk)} first."
        bands = step.bands if isinstance(step, Transform) else len(step.mean) if isinstance(step, Recipe) else 3
        _check_bands(picture, bands)
        notes = [*(note for note in picture.notes if bands != 4 or note != OVER_WHITE_NOTE), note]
        x = step(picture)
        if len(x) == 1 and picture.pixels.shape[2] == 3 and np.ptp(picture.pixels[::4, ::4], axis=2).any():
            notes.append("The model takes one channel, so the colour picture was converted to grey.")
        if picture.is_deep and isinstance(step, Transform) and not step.keeps_depth:
            notes.append("The preprocessing takes 8-bit pictures, so this deeper one was rounded to 8 bits first.")
        return x, colours if colours is not None and colours.fits(x) else None, notes, step

    def _named(self, picture: Picture, note: str) -> tuple[Recipe, str]:
        """The recipe for the scaling that was named, or that the model's own normalisation implies; and a note."""
        plain = sized_recipe(picture, self._network.channels, self._task_at)
        channels = len(plain.mean)
        if (name := self._name) is None:
            _check_bands(picture, channels)
            shape = (channels, *(plain.size or picture.pixels.shape[:2]))
            if (name := _NAME_OF_WHITE.get(self._internal_pixel_scale(shape) or 0)) is None:
                raise UnknownPreprocessing(f"{note} {_UNKNOWN}".strip())
            note = f"{note} {_NORMALISES}.".strip()
        recipe = replace(Recipe.named(name, channels), size=plain.size, resize=plain.resize, squash=plain.squash)
        sized = f"The picture was preprocessed as {name}: {recipe}. For another size, pass a transform as preprocess."
        return recipe, f"{note} {sized}".strip()

    def _crops_for_its_backbone(self, step: Recipe) -> bool:
        """Whether the recipe is that of a library's classifier inside a segmenter or a detector."""
        if self._given is not None or not step.size or step.squash or not self._is_wrapped:
            return False
        return self._task_at((len(step.mean), *step.size)) not in (None, "classifier")

    @functools.cached_property
    def _is_wrapped(self) -> bool:
        return library_part(self._network.module) is not self._network.module

    def _accepts(self, shape: tuple[int, ...]) -> bool:
        return self._task_at(shape) is not None

    def shape_of(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The (C, *size) as which a float tensor of this shape is read. This may run the model."""
        return input_shape(tuple(shape), self._network, self._accepts)

    def _tensor(self, tensor: Tensor) -> tuple[Tensor, Colours | None, list[str], float | None]:
        is_picture = len(shape := self.shape_of(tensor.shape)) - 1 == PICTURE
        return self._picture_tensor(tensor) if is_picture else self._signal_or_volume(tensor.reshape(shape))

    def _signal_or_volume(self, tensor: Tensor) -> tuple[Tensor, Colours | None, list[str], float]:
        notes = [order_note(tuple(tensor.shape), self._network), "" if self._preprocess is None else _AS_IT_STANDS]
        notes.append(_NO_WINDOW if self._window else "")
        x, colours, unit = self._in_own_units(finite_copy(tensor))
        return x, colours, notes, unit

    def _in_own_units(self, x: Tensor) -> tuple[Tensor, Colours | None, float]:
        name = self._name if self._name in SCALINGS else None
        low, high = (float(value) for value in x.aminmax())
        if not name and x.ndim - 1 == VOLUME and len(x) in (1, 3) and low >= 0:
            name = "0..1" if _LEAST_USUAL_RANGE < high <= 1 else "0..255" if _LEAST_PEAK_OF_255 < high <= 255 else None
        if name and (colours := _named_colours(name, len(x))).fits(x.float()):
            return x, colours, _unit(colours, x) or 1
        return x, None, _unit_by_spread(x)

    def _picture_tensor(self, tensor: Tensor) -> tuple[Tensor, Colours | None, list[str], float | None]:
        x, found = input_from_tensor(tensor, self._network.channels)
        notes = list(found)
        low, high = (float(value) for value in x.aminmax())
        known = _named_colours(self._name, len(x)) if self._name in SCALINGS else self._colours
        known = known if known is not None and len(known.black) == len(x) else None
        may_be_255 = known is None and 1 < high <= 255 + _OVERSHOOT
        takes_255 = may_be_255 and self._internal_pixel_scale(tuple(x.shape)) == 255
        looks_raw = low >= 0 and (takes_255 or high <= 1 or 16 < high <= 255)
        raw = _named_colours("0..1" if high <= 1 else "0..255", len(x)) if len(x) in (1, 3) else None
        unit = 255 if takes_255 else _unit(None, x)
        if self._given is not None or self._name:
            notes.append(_AS_IT_STANDS)
        if known is not None:
            if (looks_raw and float(known.black.max()) < 0 and _unit(known, x) == 1) or not known.fits(x.float()):
                expected = f"{float(known.black.min()):.3g} to {float(known.white.max()):.3g}"
                notes.append(
                    Caution(
                        f"The tensor runs from {low:.3g} to {high:.3g} and looks unnormalised for this model, "
                        "whose inputs run "
                        f"from {expected}. It was used as it stands: pass the picture itself to have it preprocessed."
                    )
                )
                return x, raw if looks_raw else None, notes, unit
            return x, known, notes, _unit(known, x)
        if looks_raw:
            if high > 1 and not takes_255:
                notes.append(
                    Caution("The tensor lies within 0..255 and may be unnormalised. It was used as it stands.")
                )
            return x, raw, notes, unit
        if len(x) == 3 and (guess := _named_colours("imagenet", 3)).fits(x.float()):
            notes.append("The tensor's colours were restored by assuming ImageNet's mean and std.")
            return x, guess, notes, 255 if takes_255 else 1
        return x, None, notes, unit


def _unit_by_spread(x: Tensor) -> float:
    """1 for values in about 0..1 or standardised; else a power of ten, such as 1,000 for Hounsfield units.

    It is round, so that like inputs get the same σ and r.
    """
    spread = float(x.double().flatten(1).var(1, correction=0).mean().sqrt())  # a channel's offset is no spread
    is_usual = spread <= _LARGEST_USUAL and float(x.max() - x.min()) >= _LEAST_USUAL_RANGE
    return 1 if is_usual or not spread else min(10.0 ** math.ceil(math.log10(spread / _LARGEST_SPREAD)), MAX_SCALE)


def _unit(colours: Colours | None, x: Tensor) -> int | None:
    """255 if the input counts in 8-bit steps, else 1; None if neither its colours nor its values tell."""
    if colours is not None:
        return 255 if 200 < colours.span < 300 else 1
    low, high = (float(value) for value in x.aminmax())
    if max(-low, high) > 255 + _OVERSHOOT:
        return 1
    if high > _LEAST_PEAK_OF_255 and low >= -high / 4 and (low >= 0 or float(x.mean()) > high / 4):
        return 255
    # A dark picture in 0..255, or one with its mean taken off; or else data in units of their own.
    return None if (high if low >= 0 else float(x.float().std())) > _LARGEST_USUAL else 1
