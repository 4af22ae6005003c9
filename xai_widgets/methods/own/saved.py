"""Scores saved maps as a method's."""

from __future__ import annotations

import torch
from torch import Tensor

from xai_widgets.axes import PICTURE
from xai_widgets.errors import Unavailable
from xai_widgets.methods.base import Batch, Maps, upsampled
from xai_widgets.methods.own.diagnostics import SHARED_BY_IMAGES, SHARED_BY_MODELS, doubt
from xai_widgets.methods.own.method import Method, Own
from xai_widgets.methods.own.saved_maps import Found, SavedMaps
from xai_widgets.methods.own.shapes import fits
from xai_widgets.models.classifier import Classifier
from xai_widgets.settings import Settings


class Saved(Own):
    repeatable = False
    is_computed = False

    def __init__(self, method: Method, source: SavedMaps) -> None:
        super().__init__(method)
        self.source = source
        self._ignores_image = self._ignores_model = False  # in a study, when choosing a map

    def maps(self, batch: Batch) -> Maps:
        if not batch.scoring:
            raise Unavailable("its maps are saved ones, so there is none for a changed input")
        found = [self.source(image, batch.model_name) for image in batch.image_names]
        if batch.model_name is not None:
            self._ignores_image |= not all(one.by_image for one in found)
            self._ignores_model |= not all(one.by_model for one in found)
        maps = [_fitted(one, batch.inputs[:1]) for one in found]
        if len({one.shape for one in maps}) > 1:
            raise Unavailable("its maps differ in their number of channels")
        return Maps.same(torch.cat(maps))

    def notes(self, classifier: Classifier) -> list[str]:
        notes = [f"{self.title}'s maps are saved ones. Nothing checks that they are of this model, class and crop."]
        if self._ignores_image:
            notes.append(doubt(SHARED_BY_IMAGES, self.title))
        if self._ignores_model:
            notes.append(doubt(SHARED_BY_MODELS, self.title))
        return notes

    def details(self, settings: Settings) -> tuple[str, ...]:
        return ("saved maps",)


def _fitted(found: Found, like: Tensor) -> Tensor:
    values, is_picture = found.values, like.ndim - 2 == PICTURE
    values = values.squeeze(2) if is_picture and values.ndim == 3 else values  # (h, w, 1), as OpenCV has it
    shaped = values[(None,) * max(0, like.ndim - values.ndim)]
    if not fits(shaped, like):
        size = ", ".join(map(str, like.shape[2:]))
        raise Unavailable(
            f"{found.place} has shape {tuple(found.values.shape)}. Give {tuple(like.shape[2:])}, ({like.shape[1]} or "
            f"1, {size}) or a coarser grid, for the model's input after its resize and crop"
        )
    if not bool(shaped.isfinite().all()):
        raise Unavailable(f"{found.place} has NaN or infinite values")
    return upsampled(shaped.to(like), like)
