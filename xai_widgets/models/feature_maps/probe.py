"""Checks a feature map's layout by experiment: disturb one half of the image, and see which cells move."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets.errors import is_out_of_memory
from xai_widgets.models.feature_maps.coverage import Extent, ends_of, margins_of, whole
from xai_widgets.models.feature_maps.layouts import Layout, turns
from xai_widgets.models.feature_maps.sites import Site, tap

_ROUNDING = 1e-4  # of a cell's size; a smaller move is no evidence
_SHARP_SPREAD = 0.45  # of leans: cells that see one half alone give 1, and cells that see everything give 0
_AGREEMENT = 0.5  # the least correlation that confirms
_CLEARLY_BETTER = 0.15  # in correlation, for another layout to replace the likeliest one


@dataclass(frozen=True)
class Fit:
    """How well the experiment agrees with one layout."""

    layout: Layout
    correlation: float  # between the side that cells lie on and the side that moves them, on the worse axis
    is_confirmed: bool
    is_refuted: bool  # the cells tell the sides apart, but not as this layout has them
    reversed_axes: tuple[int, ...] = ()  # along which the other side moves them


class LayoutProbe:
    """Runs two fixed noise images, and for each axis one that is half of each. A user's image makes no difference."""

    def __init__(
        self, model: nn.Module, logits_of: Callable[[Tensor], Tensor], like: Tensor, batch: int, parts: int = 2
    ) -> None:
        self._cuts = [length // parts for length in like.shape[2:]]  # where one image gives way to the other
        self._count = 2 + len(self._cuts)  # of its images
        self._model, self._logits_of, self._like, self._batch = model, logits_of, like, batch
        self._seen: dict[Site, list[Tensor] | None] = {}  # a tensor for each image
        self._leans: dict[tuple[Site, int], Tensor] = {}

    def _images(self) -> Tensor:
        generator, (_, channels, *size) = torch.Generator().manual_seed(0), self._like.shape
        fine = torch.rand((2, channels, *size), generator=generator, device="cpu")
        coarse = torch.rand((2, channels, *(16 for _ in size)), generator=generator, device="cpu")
        images = ((fine + F.interpolate(coarse, size)) / 2)[[0, 1, *(0 for _ in size)]]
        for axis, cut in enumerate(self._cuts):
            images[2 + axis].movedim(1 + axis, 0)[cut:] = images[1].movedim(1 + axis, 0)[cut:]
        return images.to(self._like)

    def watch(self, sites: Iterable[Site]) -> None:
        """Runs the experiment for those of the sites that it has not seen."""
        if not (new := [site for site in dict.fromkeys(sites) if site not in self._seen]):
            return
        while (parts := self._run(new)) is None:
            self._batch = min(self._batch, self._count) // 2
        for site in new:
            self._seen[site] = _by_image(parts.pop(site, []), site.shape, self._count)

    def _run(self, sites: list[Site]) -> dict[Site, list[Tensor]] | None:
        """Each site's tensor in each batch. None if a smaller batch might fit in memory."""
        parts: dict[Site, list[Tensor]] = defaultdict(list)
        try:
            for images in self._images().split(self._batch):
                with torch.no_grad(), tap(self._model, sites, lambda site, tensor: parts[site].append(tensor)):
                    self._logits_of(images)
        except Exception as error:
            if not is_out_of_memory(error):
                return {}  # a model that cannot run on noise gives no evidence
            if self._batch == 1:
                raise
            return None
        return parts

    def has_seen(self, site: Site) -> bool:
        return site in self._seen

    def is_still(self, site: Site) -> bool:
        """Whether the picture makes no difference to it."""
        values = self._seen[site]
        return values is None or torch.equal(*values[:2])

    def _side_response(self, site: Site, order: str) -> Tensor | None:
        """For each position, from −1 to 1: whether the first or the second half of each axis moves it.

        It has one channel, and these axes in place of the images.
        """
        if (values := self._seen[site]) is None:
            return None
        images, channels = order.index("N"), order.index("C")
        if (site, channels) not in self._leans:

            def size(tensor: Tensor) -> Tensor:
                return tensor.float().square().sum(channels, keepdim=True).sqrt()

            one, other, *halves = values  # one at a time, since a volume's are large
            far, near = (torch.cat([size(half - plain) for half in halves], images) for plain in (one, other))
            self._leans[site, channels] = (
                ((far - near) / (far + near + _ROUNDING * size(one))).nan_to_num(0, 0, 0).cpu()
            )
        return self._leans[site, channels]

    def fit(self, site: Site, layout: Layout, box: Extent | None) -> Fit:
        """Tests a layout on the probe's images. `box` is where the map lies, if it does not cover just the image."""
        if (leans := self._side_response(site, layout.order)) is None:
            return Fit(layout, 0.0, False, False)
        size = self._like.shape[2:]
        box = box or whole(size)
        ends, cells = ends_of(box), layout.as_nchw(leans)[:, 0].numpy()
        everywhere = leans.movedim(layout.order.index("N"), 0).flatten(1).numpy()
        if min(margins_of(box, size)) < 0:  # cells on the model's own padding move with nothing
            inside = [_on_the_image(count, *end, n) for count, end, n in zip(cells.shape[1:], ends, size, strict=True)]
            cells, ends = cells[:, *(part for part, _ in inside)], [end for _, end in inside]
            everywhere = cells.reshape(len(size), -1)
        axes = [
            _axis_fit(np.moveaxis(own, axis, 0).reshape(own.shape[axis], -1), everywhere[axis], ends[axis], cut)
            for axis, (own, cut) in enumerate(zip(cells, self._cuts, strict=True))
        ]
        tested = [axis for axis in axes if axis is not None] or [(0.0, False, False)]
        correlations, confirmed, refuted = zip(*tested, strict=True)
        reversed_axes = tuple(index for index, axis in enumerate(axes, 2) if axis and axis[0] < -_AGREEMENT)
        return Fit(layout, min(correlations), all(confirmed), any(refuted), reversed_axes)

    def best_fit(
        self, site: Site, likeliest: Layout | None, others: Callable[[], list[Layout]], box: Extent | None
    ) -> Fit | None:
        """The likeliest layout's fit, unless another, or one that is turned, is confirmed and clearly better."""
        usual = None if likeliest is None else self.fit(site, likeliest, box)
        if usual and usual.is_confirmed and usual.correlation > 1 - _CLEARLY_BETTER:
            return usual
        fits = []
        for layout in dict.fromkeys([*filter(None, [likeliest]), *others()]):
            for turned in (replace(layout, turn=turn) for turn in turns(len(layout.grid))):
                fit = usual if usual and usual.layout == turned else self.fit(site, turned, box)
                fits.append(self.fit(site, replace(turned, flips=fit.reversed_axes), box) if fit.reversed_axes else fit)
        best = max((fit for fit in fits if fit.is_confirmed), key=lambda fit: fit.correlation, default=None)
        if not best or (usual and best.correlation <= usual.correlation + _CLEARLY_BETTER):
            return usual
        return replace(best, is_confirmed=False, is_refuted=True) if self._is_rolled(site, best.layout, box) else best

    def _is_rolled(self, site: Site, layout: Layout, box: Extent | None) -> bool:
        """A roll by half swaps the halves as a flip does. The first quarter's place tells them apart."""
        if not layout.flips or min(layout.upright_grid[axis - 2] for axis in layout.flips) < 4:
            return False
        quarters = LayoutProbe(self._model, self._logits_of, self._like, self._batch, parts=4)
        quarters.watch([site])
        fit = quarters.fit(site, layout, box)
        return fit.correlation != 0 and fit.correlation < _AGREEMENT / 2  # 0 where nothing could be tested


def _on_the_image(count: int, start: int, end: int, size: int) -> tuple[slice, tuple[int, int]]:
    """Those of the cells from start to end that touch the image, and their span."""
    step = (end - start) / count
    first, last = max(math.floor(-start / step), 0), min(math.ceil((size - start) / step), count)
    return slice(first, last), (round(start + first * step), round(start + last * step))


def _by_image(parts: list[Tensor], shape: tuple[int, ...], count: int) -> list[Tensor] | None:
    """The batches' tensors, image by image; None unless each image gave a tensor of this shape."""
    axis = shape.index(1)
    if any((*part.shape[:axis], 1, *part.shape[axis + 1 :]) != shape for part in parts):
        return None
    if sum(part.shape[axis] for part in parts) != count:
        return None
    return [one for part in parts for one in part.split(1, axis)]


def _axis_fit(
    leans: np.ndarray, everywhere: np.ndarray, span: tuple[int, int], middle: int
) -> tuple[float, bool, bool] | None:
    """The correlation, and whether it confirms or refutes, along the first axis. None if all cells lie on one side.

    `everywhere` also has the tokens that the layout takes for no patches.
    """
    count, step = len(leans), (span[1] - span[0]) / len(leans)
    offsets = (span[0] - middle) / step + np.arange(count) + 0.5  # from the middle, in cells
    if count == 1 or offsets[0] * offsets[-1] >= 0:
        return None
    sides = np.clip(2 * offsets, -1, 1)[:, None]
    centred = sides - sides.mean()
    slope = float((leans * centred).mean() / np.square(centred).mean())
    correlation = slope * float(centred.std()) / max(float(leans.std()), 1e-9)
    # Padding shifts what a cell sees by up to a cell, so those at the middle may lean either way.
    misplaced = int((leans * sides < -0.5)[np.abs(offsets) > 1].sum())
    misplaced += int((np.abs(everywhere) > 0.8).sum() - (np.abs(leans) > 0.8).sum())
    is_significant = slope > 0.25 or (slope > 0.01 and correlation * math.sqrt(leans.size) > 3)
    is_confirmed = correlation > _AGREEMENT and is_significant and misplaced < 0.05 * everywhere.size
    return correlation, is_confirmed, not is_confirmed and float(everywhere.std()) > _SHARP_SPREAD
