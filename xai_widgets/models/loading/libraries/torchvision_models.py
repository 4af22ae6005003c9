"""torchvision's models: the transform and the class names of their architecture's default weights."""

from __future__ import annotations

import functools
import inspect
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from xai_widgets.images.recipe import Recipe, per_channel
from xai_widgets.models.loading.libraries.common import HEADS, Metadata, Names, input_channels
from xai_widgets.random_state import borrowed_random_state

ARCHITECTURE = "_xai_torchvision_weights"  # set by the SPEC loader
_DETECTION, _SEGMENTATION = "torchvision.models.detection", "torchvision.models.segmentation"
_LONGEST_SIDE = 2048  # a detector shrinks its input to less itself, and would read only some pixels of a larger one
_BODIES_TRIED = 4
_NOT_RECORDED = "A torchvision model does not record its preprocessing"
_PLAIN_PIXELS = "The detector resizes and normalises its input itself, so it gets plain pixels."
_WIDTHS = ("out_features", "out_channels")


def declared(model: nn.Module) -> Metadata | None:
    family = _family(model) or ""
    if family.startswith((_DETECTION, _SEGMENTATION)):
        return _dense(model, family) if hasattr(model, "backbone") else None
    if not family or not any(hasattr(model, head) for head in HEADS):  # not a block
        return None
    return Metadata(lambda: _preprocess(model), lambda count: _labels(model, count), is_retrained=_has_own_head(model))


def _dense(model: Any, family: str) -> Metadata:
    """A detector's or a segmenter's. All of torchvision's weights for each share the transform and the classes."""
    import torchvision.models as zoo

    if family.startswith(_DETECTION):
        is_of_people = family.endswith("keypoint_rcnn")
        weights = zoo.get_model_weights("keypointrcnn_resnet50_fpn" if is_of_people else "ssd300_vgg16").DEFAULT
        channels = len(getattr(getattr(model, "transform", None), "image_mean", "rgb"))
        recipe, note = replace(Recipe.named("0..1", channels), longest=_LONGEST_SIDE), _PLAIN_PIXELS
    else:
        weights, channels = zoo.get_model_weights("fcn_resnet50").DEFAULT, input_channels(model) or 3
        own = weights.transforms()
        (side,) = own.resize_size
        recipe = Recipe(per_channel(own.mean, channels), per_channel(own.std, channels), resize=(side, side))
        note = "" if hasattr(model, ARCHITECTURE) else f"{_NOT_RECORDED}, so the library's was assumed: {recipe}."
    names = tuple(weights.meta["categories"])
    guess = f"The torchvision model has {len(names)} classes, so those of the library's weights were assumed."
    return Metadata(
        lambda: (recipe, note),
        lambda count: (names, "" if hasattr(model, ARCHITECTURE) else guess) if count == len(names) else (None, ""),
        is_retrained=family.startswith(_SEGMENTATION) and _has_own_head(model, len(names)),
    )


def built_for(name: str, state: dict[str, torch.Tensor]) -> nn.Module:
    """The architecture, with nothing downloaded; a detector or a segmenter with the checkpoint's number of classes."""
    import torchvision.models as zoo

    if "weights_backbone" not in inspect.signature(zoo.get_model_builder(name)).parameters:
        return zoo.get_model(name, weights=None)
    build = functools.partial(zoo.get_model, name, weights=None, weights_backbone=None)
    two, three = (build(num_classes=count).state_dict() for count in (2, 3))
    key = next(key for key in two if two[key].shape != three[key].shape)
    saved = next((len(value) for own, value in state.items() if f".{own}".endswith(f".{key}")), len(two[key]))
    return build(num_classes=2 + (saved - len(two[key])) // (len(three[key]) - len(two[key])))


def _has_own_head(model: nn.Module, usual: int = 1000) -> bool:
    heads = (part for name, part in model.named_children() if name in HEADS)
    widths = [getattr(part, key, None) for head in heads for part in head.modules() for key in _WIDTHS]
    return [width for width in widths if width][-1:] != [usual]


def _family(model: nn.Module) -> str | None:
    return next(
        (base.__module__ for base in type(model).__mro__ if base.__module__.startswith("torchvision.models")), None
    )


@functools.cache
def _defaults() -> dict[str, Any]:
    import torchvision.models as zoo

    return {name: zoo.get_model_weights(name).DEFAULT for name in zoo.list_models(module=zoo)}


def _body(model: nn.Module) -> list[torch.Size]:
    """The shapes that fine-tuning leaves alone: not the heads', a position embedding's, or the first channels."""
    parts = (part for name, part in model.named_children() if name not in HEADS and not name.lower().startswith("aux"))
    shapes = [weight.shape for part in parts for weight in part.parameters() if weight.ndim in (2, 4)]
    return [first[2:] for first in shapes[:1]] + shapes[1:]


class Weightless(TorchFunctionMode):
    """Builds a model with shapes alone. Not all on the meta device, where RegNet cannot work out its widths."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        if getattr(first, "is_meta", False) and func.__name__.endswith("_") and not func.__name__.endswith("__"):
            return first  # an initialiser
        return func(*args, **kwargs | ({"device": "meta"} if func is torch.empty else {}))


@functools.cache
def _body_of(name: str) -> list[torch.Size]:
    import torchvision.models as zoo

    with Weightless(), borrowed_random_state(), warnings.catch_warnings(action="ignore"):
        return _body(zoo.get_model(name))


def _architecture(model: nn.Module) -> str | None:
    """An instance does not record it, so it is known by its family and its weights."""
    if name := getattr(model, ARCHITECTURE, None):
        return name.lower()
    family = {name: weights for name, weights in _defaults().items() if type(weights).__module__ == _family(model)}
    sizes = {name: weights.meta["num_params"] for name, weights in family.items()}
    size = sum(weight.numel() for weight in model.parameters())
    if heads := [module for module in model.modules() if isinstance(module, nn.Linear)]:
        size += (1000 - heads[-1].out_features) * (heads[-1].in_features + 1)
    if exact := [name for name in family if sizes[name] == size]:
        return exact[0]
    if len({repr(weights.transforms()) for weights in family.values()}) == 1:
        return next(iter(family))
    body = _body(model)
    larger = sorted((name for name in family if sizes[name] > sum(map(torch.Size.numel, body))), key=sizes.__getitem__)
    return next((name for name in larger[:_BODIES_TRIED] if _body_of(name) == body), None)


def _preset(model: nn.Module) -> Any:
    weights = _defaults().get(_architecture(model) or "", _defaults()["resnet18"])
    if (fixed := getattr(model, "image_size", None)) is None:
        return weights.transforms()
    # A ViT is built for one size, for which the architecture may have other weights.
    presets = (one.transforms() for one in (weights, *weights.__class__.__members__.values()))
    fitting = next((preset for preset in presets if preset.crop_size == [fixed]), None)
    return fitting or weights.transforms(crop_size=fixed, resize_size=fixed * 256 // 224)


def _preprocess(model: nn.Module) -> tuple[Any, str]:
    own, channels = _preset(model), input_channels(model) or 3
    own.mean, own.std = per_channel(own.mean, channels), per_channel(own.std, channels)
    crop, resize = own.crop_size[0], own.resize_size[0]
    recipe = Recipe(own.mean, own.std, (crop, crop), (resize, resize), own.interpolation.value, library_call=own)
    if hasattr(model, ARCHITECTURE):
        return recipe, ""
    return recipe, f"{_NOT_RECORDED}, so ImageNet's was assumed: {recipe}."


def _labels(model: nn.Module, count: int) -> Names:
    names = _defaults()["resnet18"].meta["categories"]
    if count != len(names):
        return None, ""
    guess = "The torchvision model has 1,000 outputs, so ImageNet's class names were assumed."
    return tuple(names), "" if hasattr(model, ARCHITECTURE) else guess
