"""timm's models: their `pretrained_cfg`, read by timm's own functions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from typing import Any

from torch import nn

from xai_widgets.errors import require
from xai_widgets.images.recipe import Recipe, per_channel
from xai_widgets.models.loading.libraries.common import SPEC, Metadata, Names, input_channels, names_in


def declared(model: nn.Module) -> Metadata | None:
    config: Any = getattr(model, "pretrained_cfg", None)
    if not isinstance(config, dict) or "input_size" not in config:
        return None

    def preprocess() -> tuple[Any, str]:
        step = _step(model, _built_size(model, config) or tuple(config["input_size"][1:]))
        if isinstance(step, Recipe) and len(config.get("mean", step.mean)) != len(step.mean):
            return step, f"The model's normalisation is for other channels, so it was averaged: {step}."
        if _may_be_built_for_another_size(model, config):
            return step, f"The model does not record its img_size, so it got the size that timm declares: {step}."
        return step, ""

    may_differ = config.get("fixed_input_size") and not _built_size(model, config)
    at_side = (lambda side: _step(model, (side, side))) if may_differ else None
    return Metadata(preprocess, lambda count: _labels(config, count), at_side)


def _built_size(model: nn.Module, config: dict[str, Any]) -> tuple[int, int] | None:
    """create_model(img_size=...) leaves the configuration as it was, but most families keep the size somewhere."""
    size = next(filter(None, (vars(part).get("img_size") for part in model.modules())), None)
    if size is None:
        return None
    height, width = (size, size) if isinstance(size, int) else size
    # timm passes the configuration's size only to models that need it. The others keep their class's default.
    default = getattr(inspect.signature(type(model)).parameters.get("img_size"), "default", None)
    return (height, width) if config.get("fixed_input_size") or default not in (height, (height, width)) else None


def _may_be_built_for_another_size(model: nn.Module, config: dict[str, Any]) -> bool:
    """Whether it takes img_size, keeps no trace of it, and runs at any size."""
    takes_one = "img_size" in inspect.signature(type(model)).parameters
    keeps_it = any(vars(part).get("img_size") for part in model.modules())
    return takes_one and not keeps_it and not config.get("fixed_input_size") and not hasattr(model, SPEC)


def _step(model: nn.Module, size: tuple[int, ...]) -> Any:
    data = require("timm.data", "timm", "A timm model's preprocessing")
    config = data.resolve_model_data_config(model)
    channels = getattr(model, "in_chans", None) or input_channels(model) or config["input_size"][0]
    mean, std = (per_channel(config[key], channels) for key in ("mean", "std"))
    own = data.create_transform(**config | {"input_size": (channels, *size), "mean": mean, "std": std})
    if config["crop_mode"] == "border":
        return own
    height, width = size
    resize = (max(height, math.floor(height / config["crop_pct"])), max(width, math.floor(width / config["crop_pct"])))
    return Recipe(mean, std, (height, width), resize, config["interpolation"], config["crop_mode"] == "squash", own)


def _labels(config: dict[str, Any], count: int) -> Names:
    if config.get("label_names") or config.get("num_classes") != count:
        return names_in(config.get("label_names"), count), ""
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
