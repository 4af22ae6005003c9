"""Hugging Face models: their image processor, and `id2label`."""

from __future__ import annotations

import contextlib
from typing import Any

from torch import nn

from xai_widgets.images.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe, per_channel
from xai_widgets.models.loading.libraries.common import Metadata, Names, names_in


def declared(model: nn.Module) -> Metadata | None:
    config = getattr(model, "config", None)
    if not hasattr(config, "id2label"):
        return None
    return Metadata(lambda: _preprocess(config), lambda count: _labels(config, count))


def out_of_pipeline(model: Any) -> tuple[Any, Any]:
    """A pipeline's model and image processor; or else the model itself, and None."""
    if any(base.__module__.startswith("transformers.pipelines") for base in type(model).__mro__):
        return model.model, getattr(model, "image_processor", None)
    return model, None


def _preprocess(config: Any) -> tuple[Any, str]:
    if source := getattr(config, "_name_or_path", ""):
        from transformers import AutoImageProcessor

        for local in (True, False):
            with contextlib.suppress(OSError, ValueError, ImportError):
                return AutoImageProcessor.from_pretrained(source, local_files_only=local, trust_remote_code=False), ""
    vision = getattr(config, "vision_config", config)
    size, channels = getattr(vision, "image_size", 224), getattr(vision, "num_channels", 3)
    mean, std = ((0.5,), (0.5,)) if config.model_type == "vit" else (IMAGENET_MEAN, IMAGENET_STD)
    height, width = (size, size) if isinstance(size, int) else size
    recipe = Recipe(per_channel(mean, channels), per_channel(std, channels), (height, width))
    return recipe, f"No image processor was found for the model, so preprocessing was assumed: {recipe}."


def _labels(config: Any, count: int) -> Names:
    names = names_in(config.id2label, count)
    return (names if names and names[0] != "LABEL_0" else None), ""
