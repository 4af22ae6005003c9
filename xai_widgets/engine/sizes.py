"""The size at which a model gets a picture, if it does not say itself. It is found by trying."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xai_widgets.images.picture import Picture
from xai_widgets.images.recipe import Recipe
from xai_widgets.models.head.segmentation import GROWTH

TaskAt = Callable[[tuple[int, ...]], str | None]  # `Network.task_at`
USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 48, 16, 8, 112, 150, 160, 227, 512)
_OWN_SIZE_FIRST, _OWN_SIZE_AT_MOST = 256, 1024


def sized_recipe(picture: Picture, declared: int | None, task_at: TaskAt) -> Recipe:
    """Plain pixels, with the channels and at the first usual size that the model runs on."""
    height, width, own_channels = picture.pixels.shape
    own: list[tuple[int, int] | None] = [None] if max(height, width) <= _OWN_SIZE_AT_MOST else []
    usual: list[tuple[int, int] | None] = [(side, side) for side in USUAL_SIDES]
    sizes = own + usual if max(height, width) <= _OWN_SIZE_FIRST else usual[:1] + own + usual[1:]
    first = declared if declared is not None and declared in (1, 3) else own_channels
    counts = [first, 4 - first]
    if picture.bands is not None:
        counts.insert(0 if picture.band_count == declared or not picture.has_colours else 2, picture.band_count)
    grid = None
    for channels, size in ((channels, size) for channels in counts for size in sizes):
        task = task_at((channels, *(size or (height, width))))
        if task == "classifier":
            return _cropping(channels, size)
        if task == "grid":  # of an unpadded segmenter; or of a classifier without pooling, at too large a size
            grid = grid or _cropping(channels, size)
        elif task:
            return uncropped(_cropping(channels, size), picture, task_at)
    # If none fits, the model's own error says most.
    return uncropped(grid, picture, task_at) if grid else _cropping(declared or first, sizes[0])


def _cropping(channels: int, size: tuple[int, int] | None) -> Recipe:
    return replace(Recipe.named("0..1", channels), size=size, resize=(256, 256) if size == (224, 224) else None)


def uncropped(recipe: Recipe, picture: Picture, task_at: TaskAt) -> Recipe:
    """The recipe for a segmenter or a detector, which gets the whole picture, and as near its own size as it can."""
    whole = replace(recipe, size=None, resize=None, squash=False, library_call=None)
    shrunk = replace(whole, longest=_OWN_SIZE_AT_MOST).shrunk(picture)
    height, width = shrunk or picture.pixels.shape[:2]
    rounded = max(1, round(height / GROWTH)) * GROWTH, max(1, round(width / GROWTH)) * GROWTH
    fitting = (size for size in (shrunk, rounded) if task_at((len(recipe.mean), *(size or (height, width)))))
    size = next(fitting, recipe.size)
    return replace(whole, size=size, squash=size is not None)
