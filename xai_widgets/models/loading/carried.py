"""Finds a transform that a model carries for its callers to apply, as YOLO's classifiers do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from xai_widgets.errors import InputError
from xai_widgets.images.picture import Picture
from xai_widgets.images.transform import PICTURE_FORMS, RandomTransform, Transform
from xai_widgets.models.loading.libraries.common import attribute_of
from xai_widgets.models.loading.metadata import outer_parts

_ATTRIBUTES = (
    *("eval_transform", "val_transform", "test_transform"),
    *("transforms", "transform", "preprocess", "image_processor", "processor"),
)


def carried_transform(
    model: nn.Module, channels: int | None, accepts: Callable[[tuple[int, ...]], bool]
) -> tuple[Transform | None, str]:
    """The transform, if it takes a picture and the model does not apply it itself; and a note."""
    note = ""
    for part, attribute in ((part, attribute) for part in outer_parts(model) for attribute in _ATTRIBUTES):
        if not callable(function := attribute_of(part, attribute)):
            continue
        try:
            step = Transform(function, channels, forms=PICTURE_FORMS)
            shape = tuple(step(Picture(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8))).shape)
        except RandomTransform:
            note = f"The model's {attribute} is random, as for training, so it was not used."
            continue
        except InputError:
            continue
        if not _is_called(part, attribute, functools.partial(accepts, shape)):
            return step, f"Preprocessing is the model's own {attribute}. Pass preprocess to replace it."
    return None, note


def _is_called(part: nn.Module, attribute: str, run: Callable[[], object]) -> bool:
    own, function = vars(part), getattr(part, attribute)
    calls: list[None] = []

    def spy(*args: Any, **kwargs: Any) -> Any:
        calls.append(None)
        return function(*args, **kwargs)

    before = {attribute: own[attribute]} if attribute in own else {}
    own[attribute] = spy
    try:
        run()
    finally:
        del own[attribute]
        own.update(before)
    return bool(calls)
