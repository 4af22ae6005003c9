"""What a model says about itself: its preprocessing and its class names."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from xai_widgets.images.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe

# Set by the SPEC loader.
SPEC = "_xai_spec"
OWN_WEIGHTS = "_xai_own_weights"
TORCHVISION_WEIGHTS = "_xai_torchvision_weights"


@dataclass(frozen=True)
class Metadata:
    """Functions, because they may import a library or fetch a file, and a caller may need neither."""

    preprocess: Callable[[], tuple[Any, str]]  # a Recipe, a callable or None; and a note if it is a guess
    labels: Callable[[int], tuple[tuple[str, ...] | None, str]]  # given the number of classes


def input_channels(model: nn.Module) -> int | None:
    """From the first convolution that is declared, which is a hint only."""
    for parameter_owner in model.modules():
        weight = getattr(parameter_owner, "weight", None)
        if getattr(weight, "ndim", 0) == 4 and weight is not None:
            return int(weight.shape[1] * getattr(parameter_owner, "groups", 1))
    return None


def read_metadata(model: nn.Module) -> Metadata:
    """From the model, or from the first library model inside it."""
    for part in model.modules():
        if found := _declared(part):
            if part is not model:
                found = _inside_wrapper(found, type(part).__name__)
            if getattr(model, OWN_WEIGHTS, False):
                return _with_own_weights(found, model)
            return found
    return Metadata(lambda: (None, ""), lambda _: (None, ""))


def library_part(model: nn.Module) -> nn.Module | None:
    """The first timm, Hugging Face or torchvision model in it, which may be the model itself."""
    return next((part for part in model.modules() if _declared(part)), None)


def _declared(model: nn.Module) -> Metadata | None:
    config: Any = getattr(model, "pretrained_cfg", None)
    if isinstance(config, dict) and "input_size" in config:
        return Metadata(lambda: _timm_preprocess(model, config), lambda count: _timm_labels(config, count))
    config = getattr(model, "config", None)
    if hasattr(config, "id2label"):
        return Metadata(lambda: _hf_preprocess(config), lambda count: _hf_labels(config, count))
    is_torchvision = any(base.__module__.startswith("torchvision.models") for base in type(model).__mro__)
    if is_torchvision and any(hasattr(model, head) for head in ("fc", "classifier", "head", "heads")):  # not a block
        return Metadata(lambda: _torchvision_preprocess(model), lambda count: _torchvision_labels(model, count))
    return None


def _inside_wrapper(inner: Metadata, name: str) -> Metadata:
    def preprocess() -> tuple[Any, str]:
        step, note = inner.preprocess()
        guess = (
            f"Preprocessing was taken from the {name} inside the model. If the wrapper normalises too, pass preprocess."
        )
        return step, f"{guess} {note}".strip()

    def labels(count: int) -> tuple[tuple[str, ...] | None, str]:
        return inner.labels(count)[0], f"Class names were taken from the {name} inside the model."

    return replace(inner, preprocess=preprocess, labels=labels)


def _with_own_weights(found: Metadata, model: nn.Module) -> Metadata:
    def preprocess() -> tuple[Any, str]:
        step, _ = found.preprocess()
        detail = f" ({step})" if isinstance(step, Recipe) else ""
        if getattr(model, "transform_input", None) is False:  # torchvision's pretrained Inceptions have it on
            detail += ", with transform_input=False"
        return step, f"A checkpoint holds no preprocessing, so the architecture's usual one was assumed{detail}."

    return replace(found, preprocess=preprocess, labels=lambda _: (None, ""))


def _per_channel(values: Any, channels: int) -> tuple[float, ...]:
    values = tuple(float(value) for value in values)
    return values if len(values) == channels else (sum(values) / len(values),) * channels


def _timm_preprocess(model: nn.Module, config: dict[str, Any]) -> tuple[Any, str]:
    channels, *declared = config["input_size"]
    channels = getattr(model, "in_chans", None) or input_channels(model) or channels
    # create_model(img_size=...) changes the patch embedding and leaves the configuration as it was.
    height, width = getattr(getattr(model, "patch_embed", None), "img_size", None) or declared
    if config.get("crop_mode") == "border":
        import timm.data

        return timm.data.create_transform(**timm.data.resolve_model_data_config(model)), ""
    share = config.get("crop_pct", 0.875)
    recipe = Recipe(
        _per_channel(config.get("mean", IMAGENET_MEAN), channels),
        _per_channel(config.get("std", IMAGENET_STD), channels),
        (height, width),
        (max(height, math.floor(height / share)), max(width, math.floor(width / share))),
        config.get("interpolation", "bicubic"),
        config.get("crop_mode") == "squash",
    )
    if len(config.get("mean", IMAGENET_MEAN)) != channels:
        return recipe, f"The model's normalisation is for other channels, so it was averaged: {recipe}."
    return recipe, ""


def _timm_labels(config: dict[str, Any], count: int) -> tuple[tuple[str, ...] | None, str]:
    names = config.get("label_names")
    if names and len(names) == count:
        return tuple(map(str, names)), ""
    if names or config.get("num_classes") != count:
        return None, ""
    with contextlib.suppress(ImportError):
        from timm.data import infer_imagenet_subset

        if subset := infer_imagenet_subset(config):
            return _imagenet_names(subset)[:count], ""
    return None, ""


@functools.cache
def _imagenet_names(subset: str) -> tuple[str, ...]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return tuple(info.index_to_description(index).split(",")[0] for index in range(info.num_classes()))


def _hf_preprocess(config: Any) -> tuple[Any, str]:
    if source := getattr(config, "_name_or_path", ""):
        from transformers import AutoImageProcessor

        for local in (True, False):
            with contextlib.suppress(OSError, ValueError, ImportError):
                return AutoImageProcessor.from_pretrained(source, local_files_only=local, trust_remote_code=False), ""
    size = getattr(config, "image_size", 224)
    channels = getattr(config, "num_channels", 3)
    mean, std = ((0.5,), (0.5,)) if config.model_type == "vit" else (IMAGENET_MEAN, IMAGENET_STD)
    height, width = (size, size) if isinstance(size, int) else size
    recipe = Recipe(_per_channel(mean, channels), _per_channel(std, channels), (height, width))
    return recipe, f"No image processor was found for the model, so preprocessing was assumed: {recipe}."


def _hf_labels(config: Any, count: int) -> tuple[tuple[str, ...] | None, str]:
    names = tuple(str(name) for _, name in sorted((config.id2label or {}).items(), key=lambda item: int(item[0])))
    return (names if len(names) == count and names[0] != "LABEL_0" else None), ""


def _torchvision_weights(model: nn.Module) -> Any:
    """The default weights of the architecture. An instance does not record it, so it is known by its size."""
    import torchvision.models as zoo

    if name := getattr(model, TORCHVISION_WEIGHTS, None):
        return zoo.get_model_weights(name).DEFAULT
    size = sum(parameter.numel() for parameter in model.parameters())
    if heads := [module for module in model.modules() if isinstance(module, nn.Linear)]:
        size += (1000 - heads[-1].out_features) * (heads[-1].in_features + 1)
    return next((weights for weights in _torchvision_defaults() if weights.meta["num_params"] == size), None)


@functools.cache
def _torchvision_defaults() -> list[Any]:
    import torchvision.models as zoo

    return [zoo.get_model_weights(name).DEFAULT for name in zoo.list_models(module=zoo)]


def _torchvision_preprocess(model: nn.Module) -> tuple[Any, str]:
    weights = _torchvision_weights(model)
    crop, resize, interpolation = 224, 256, "bilinear"
    if weights is not None:
        preset = weights.transforms()
        crop, resize, interpolation = preset.crop_size[0], preset.resize_size[0], preset.interpolation.value
    if (fixed := getattr(model, "image_size", crop)) != crop:
        crop, resize = fixed, fixed * 256 // 224
    channels = input_channels(model) or 3
    mean, std = _per_channel(IMAGENET_MEAN, channels), _per_channel(IMAGENET_STD, channels)
    recipe = Recipe(mean, std, (crop, crop), (resize, resize), interpolation)
    if hasattr(model, TORCHVISION_WEIGHTS):
        return recipe, ""
    return recipe, f"A torchvision model does not record its preprocessing, so ImageNet's was assumed: {recipe}."


def _torchvision_labels(model: nn.Module, count: int) -> tuple[tuple[str, ...] | None, str]:
    names = _torchvision_defaults()[0].meta["categories"]
    if count != len(names):
        return None, ""
    guess = "The torchvision model has 1,000 outputs, so ImageNet's class names were assumed."
    return tuple(names), "" if hasattr(model, TORCHVISION_WEIGHTS) else guess
