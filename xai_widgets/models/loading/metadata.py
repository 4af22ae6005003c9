"""What a model says about itself: its preprocessing and its class names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from xai_widgets.images.recipe import Recipe
from xai_widgets.models.loading.libraries import hugging_face, open_clip_models, timm_models, torchvision_models
from xai_widgets.models.loading.libraries.common import SPEC as SPEC
from xai_widgets.models.loading.libraries.common import Metadata, Names, attribute_of, names_in

# Set by the SPEC loader.
OWN_WEIGHTS = "_xai_own_weights"
LOAD_NOTES = "_xai_load_notes"

_NAME_ATTRIBUTES = ("names", "class_names", "classes", "labels", "id2label", "idx_to_class", "class_to_idx", "CLASSES")
_NOTHING = Metadata(lambda: (None, ""), lambda _: (None, ""))


def read_metadata(model: nn.Module, processor: Any = None) -> Metadata:
    """What the model, or the first library model inside it, says of itself. `processor` is its pipeline's."""
    found = _NOTHING
    if (part := library_part(model)) is not None:
        found = _declared(part) or found
        if part is not model:
            found = _inside_wrapper(found, type(part).__name__)
        if getattr(model, OWN_WEIGHTS, False):
            found = _with_own_weights(found, model)
    if processor is not None:
        found = replace(found, preprocess=lambda: (processor, ""))
    return replace(found, labels=_own_names_first(model, found.labels))


def library_part(model: nn.Module) -> nn.Module | None:
    """The first timm, Hugging Face, torchvision or open_clip model in it, which may be the model itself."""
    return next((part for part in model.modules() if _declared(part)), None)


def _declared(model: nn.Module) -> Metadata | None:
    libraries = timm_models, hugging_face, torchvision_models, open_clip_models
    return next(filter(None, (library.declared(model) for library in libraries)), None)


def outer_parts(model: nn.Module) -> list[nn.Module]:
    """Where people hang a transform or names: on the model, or on what it wraps."""
    return [model, *model.children()]


def named_classes(model: nn.Module) -> int | None:
    """How many class names the model carries."""
    names = (attribute_of(part, attribute) for part in outer_parts(model) for attribute in _NAME_ATTRIBUTES)
    return next((len(one) for one in names if isinstance(one, list | tuple | dict)), None)


def _own_names_first(model: nn.Module, others: Callable[[int], Names]) -> Callable[[int], Names]:
    def labels(count: int) -> Names:
        for part in outer_parts(model):
            for attribute in _NAME_ATTRIBUTES:
                if names := names_in(attribute_of(part, attribute), count):
                    owner = "the model" if part is model else f"the inner {type(part).__name__}"
                    return names, f"Class names were taken from {owner}'s {attribute}. Pass labels to replace them."
        return others(count)

    return labels


def _inside_wrapper(inner: Metadata, name: str) -> Metadata:
    def preprocess() -> tuple[Any, str]:
        step, note = inner.preprocess()
        guess = (
            f"Preprocessing was taken from the {name} inside the model. If the wrapper normalises too, pass preprocess."
        )
        return step, f"{guess} {note}".strip()

    def labels(count: int) -> Names:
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
