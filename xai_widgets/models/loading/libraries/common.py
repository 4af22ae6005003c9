"""What the libraries' readers share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from xai_widgets.errors import InputError
from xai_widgets.images.recipe import Recipe
from xai_widgets.settings import checked

Names = tuple[tuple[str, ...] | None, str]  # and a note
SPEC = "_xai_spec"  # set by the SPEC loader
HEADS = ("fc", "classifier", "head", "heads")


@dataclass(frozen=True)
class Metadata:
    """Functions, because they may import a library or fetch a file, and a caller may need neither."""

    preprocess: Callable[[], tuple[Any, str]]  # a Recipe, a callable or None; and a note if it is a guess
    labels: Callable[[int], Names]  # given the number of classes
    at_side: Callable[[int], Recipe] | None = None  # if the model may be built for a size that it does not record
    is_retrained: bool = False  # by someone else, so that `preprocess` is only what the library would have used


def attribute_of(part: Any, name: str) -> Any:
    """The attribute, or None. A property may raise anything, as those do that ask a Lightning module's trainer."""
    try:
        return getattr(part, name)
    except Exception:
        return None


def input_channels(model: nn.Module) -> int | None:
    """The channels of the first convolution that is declared, which are a hint only."""
    for parameter_owner in model.modules():
        weight = getattr(parameter_owner, "weight", None)
        if getattr(weight, "ndim", 0) == 4 and weight is not None:
            return int(weight.shape[1] * getattr(parameter_owner, "groups", 1))
    return None


def first_layer(model: nn.Module) -> tuple[nn.Module | None, int | None, int | None]:
    """The first convolution or recurrent layer that is declared, with its spatial axes and channels: hints only."""
    for part in model.modules():
        if isinstance(part, nn.RNNBase):
            return part, 1, part.input_size
        weight = getattr(part, "weight", None)
        if isinstance(weight, Tensor) and 3 <= weight.ndim <= 5 and not isinstance(part, nn.LayerNorm):
            return part, weight.ndim - 2, int(weight.shape[1] * getattr(part, "groups", 1))
    return None, None, None


def has_two_towers(model: nn.Module) -> bool:
    """Whether it is built as Hugging Face's or open_clip's CLIP is."""
    pairs = (("get_image_features", "get_text_features"), ("encode_image", "encode_text"))
    return "logit_scale" in model._parameters and any(all(hasattr(type(model), one) for one in pair) for pair in pairs)


def is_siglip(model: nn.Module) -> bool:
    """Whether its two towers were trained with a sigmoid for each pair. A softmax would have no use for the bias."""
    return has_two_towers(model) and getattr(model, "logit_bias", None) is not None


def names_in(value: Any, count: int) -> tuple[str, ...] | None:
    """The names in a list or mapping, if it has one for each class."""
    if (
        not isinstance(value, list | tuple | Mapping | np.ndarray)
        or not getattr(value, "ndim", 1)
        or len(value) != count
    ):
        return None
    if not isinstance(value, Mapping) and not all(isinstance(name, str) for name in value):
        return None
    try:
        return checked("labels", value)
    except InputError:
        return None
