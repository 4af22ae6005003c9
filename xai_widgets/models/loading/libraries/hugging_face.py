"""Hugging Face models: their image processor, their tokenizer, and `id2label`."""

from __future__ import annotations

import contextlib
import inspect
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from xai_widgets.errors import require
from xai_widgets.images.recipe import SCALINGS, Recipe, per_channel
from xai_widgets.models.loading.libraries.common import Metadata, Names, names_in

_DENSE = ("ForSemanticSegmentation", "ForObjectDetection")
_LONGEST_SIDE = 1333  # as in DETR's processor
_CLIP_MEAN, _CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def declared(model: nn.Module) -> Metadata | None:
    config = getattr(model, "config", None)
    if not hasattr(config, "id2label"):
        return None
    is_dense = type(model).__name__.endswith(_DENSE)
    return Metadata(lambda: _preprocess(config, is_dense), lambda count: _labels(config, count))


def out_of_pipeline(model: Any) -> tuple[Any, Any]:
    """A pipeline's model and image processor; or else the model itself, and None."""
    if any(base.__module__.startswith("transformers.pipelines") for base in type(model).__mro__):
        return model.model, getattr(model, "image_processor", None)
    return model, None


def template_of(model: Any) -> str:
    """The sentence into which a zero-shot pipeline puts each text. Anything else takes texts as they are: "{}"."""
    if out_of_pipeline(model)[0] is model:
        return "{}"
    usual = getattr(inspect.signature(model.preprocess).parameters.get("hypothesis_template"), "default", "{}")
    return str(model._preprocess_params.get("hypothesis_template", usual))


def _preprocess(config: Any, is_dense: bool) -> tuple[Any, str]:
    if source := getattr(config, "_name_or_path", ""):
        from transformers import AutoImageProcessor

        for local in (True, False):
            with contextlib.suppress(OSError, ValueError, ImportError):
                return AutoImageProcessor.from_pretrained(source, local_files_only=local, trust_remote_code=False), ""
    vision = getattr(config, "vision_config", config)
    size, channels = getattr(vision, "image_size", 224), getattr(vision, "num_channels", 3)
    usual = {"vit": SCALINGS["centred"], "siglip": SCALINGS["centred"], "clip": (_CLIP_MEAN, _CLIP_STD)}
    mean, std = usual.get(config.model_type, SCALINGS["imagenet"])
    height, width = (size, size) if isinstance(size, int) else size
    recipe = Recipe(per_channel(mean, channels), per_channel(std, channels), (height, width))
    if config.model_type in ("clip", "siglip"):
        recipe = replace(recipe, interpolation="bicubic", squash=config.model_type == "siglip")
    if is_dense:  # a crop would cut objects off
        is_sized = hasattr(vision, "image_size")
        recipe = replace(recipe, squash=True) if is_sized else replace(recipe, size=None, longest=_LONGEST_SIDE)
    return recipe, f"No image processor was found for the model, so preprocessing was assumed: {recipe}."


def tokens(config: Any, texts: list[str], tokenizer: Any, *, pads_fully: bool) -> tuple[dict[str, Tensor], list[str]]:
    """The text tower's input, and the texts that had to be cut. SigLIP reads the last place, so it `pads_fully`."""
    tokenizer, most = tokenizer or _tokenizer(config), config.text_config.max_position_embeddings
    padding = "max_length" if pads_fully else "longest"
    inputs = tokenizer(texts, padding=padding, max_length=most, truncation=True, return_tensors="pt")
    whole = tokenizer(texts, verbose=False)["input_ids"]
    return dict(inputs), [text for text, row in zip(texts, whole, strict=True) if len(row) > most]


def _tokenizer(config: Any) -> Any:
    from transformers import AutoTokenizer

    if not (source := config._name_or_path):
        raise ValueError("the model was not loaded from a folder or the hub")
    if config.model_type == "siglip":
        require("sentencepiece", "sentencepiece", "SigLIP's tokenizer")
    for local in (True, False):
        with contextlib.suppress(OSError, ValueError):
            tokenizer = AutoTokenizer.from_pretrained(source, local_files_only=local, trust_remote_code=False)
            if len(tokenizer) > len(tokenizer.all_special_ids):  # without its files, transformers makes an empty one
                return tokenizer
    raise ValueError(f"none was found in {source}")


def _labels(config: Any, count: int) -> Names:
    names = names_in(config.id2label, count)
    return (names if names and names[0] != "LABEL_0" else None), ""
