"""Draws an input or a map on a page, with what belongs beside it: its colour bar, weights or lanes' numbers."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from xai_widgets.export import wording
from xai_widgets.export.display import Painted
from xai_widgets.export.page import ACCENT, INK, LINE_HEIGHT, MUTED, Page, text_width, wrap
from xai_widgets.export.scene import MASK, Scene, Slice, Tile, Traces
from xai_widgets.export.wording import number
from xai_widgets.records import Record

_WEIGHTS = 0.14  # the share of a volume's cell that the weights along its axis take
_LANE_NAMES = 0.17  # inches


def tile_size(scene: Scene, cell: float) -> tuple[float, float]:
    return scene.input.size(cell * (1 - _WEIGHTS) if isinstance(scene, Slice) else cell)


def _draw_tile(page: Page, scene: Scene, tile: Tile, weighed: Tensor | None, x: float, y: float, cell: float) -> None:
    """Beside a slice go the weights of a map or a mask, from the first slice down to the last."""
    width, height = tile_size(scene, cell)
    page.tile(x, y, width, height, tile)
    if isinstance(scene, Slice):
        axes = page.axes(x + width + 0.02 * cell, y, (_WEIGHTS - 0.02) * cell, height)
        if weighed is not None and (weights := scene.weights(weighed)).any():
            colour = ACCENT if weighed.is_floating_point() else MASK
            axes.stairs(weights / weights.max(), orientation="horizontal", fill=True, color=colour, alpha=0.55)
        axes.axhline(scene.index + 0.5, color=INK, linewidth=0.7)
        axes.set(xticks=[], yticks=[], xlim=(0, 1.08), ylim=(scene.count, 0), facecolor="#f2f4f6")
        axes.spines[:].set_visible(False)


def draw_input(page: Page, record: Record, scene: Scene, x: float, y: float, cell: float) -> None:
    _draw_tile(page, scene, scene.input, None if record.mask is None else record.mask[None], x, y, cell)


def lanes_height(scene: Traces) -> float:
    """That of a signal across the page, with the samples' numbers."""
    return min(4.0, max(0.5, 0.135 * len(scene.input.pixels))) + 0.15


def draw_lanes(page: Page, scene: Traces, tile: Tile, x: float, y: float, width: float) -> None:
    """A signal across the page, with the numbers of its channels and samples."""
    x, width, height = x + _LANE_NAMES, width - _LANE_NAMES, lanes_height(scene) - 0.15
    page.tile(x, y, width, height, tile)
    channels, samples = len(tile.pixels), scene.samples
    for channel in range(0, channels, math.ceil(0.1 * channels / height)):
        page.text(x - 0.04, y + (channel + 0.5) * height / channels - 0.052, str(channel), 5.5, MUTED, align="right")
    ticks = MaxNLocator(max(2, int(1.5 * width)), steps=[1, 2, 5, 10], integer=True)
    for sample in np.unique(ticks.tick_values(samples.start, samples.stop)).astype(int).tolist():
        at = x + width * (sample - samples.start + 0.5) / len(samples)
        if sample in samples and at + text_width(str(sample), 5.5) / 2 < page.width:
            page.line([at, at], [y + height, y + height + 0.025], MUTED)
            page.text(at, y + height + 0.03, str(sample), 5.5, MUTED, align="center")


def why_no_map(record: Record, name: str) -> str | None:
    if name in record.attributions:
        return wording.why_blank(record, name)
    reason = record.scores[name].unavailable if name in record.scores else None
    return f"Unavailable: {reason}" if reason else "Not computed"


def draw_reason(page: Page, text: str, x: float, y: float, width: float, height: float, size: float) -> None:
    page.box(x, y, width, height, "#f2f4f6")
    lines = max(1, int((height - 0.08) / (size * LINE_HEIGHT)))
    page.paragraph(x + 0.04, y + 0.04, width - 0.08, text, size, MUTED, most=lines)


def draw_colours(page: Page, painted: Painted, x: float, y: float, width: float, size: float) -> None:
    page.image(x, y + 0.04, width, 0.045, painted.bar[None])
    low, high = number(painted.low, 2), number(painted.high, 2)
    if text_width(f"{low}  {high}", size) <= width:
        page.text(x, y + 0.095, low, size, MUTED)
    elif painted.low:
        high = f"±{high}"
    page.text(x + width, y + 0.095, wrap(high, width, size, most=1)[0], size, MUTED, align="right")


def draw_map(page: Page, record: Record, scene: Scene, name: str, x: float, y: float, cell: float, size: float) -> None:
    """A map with its colour bar, or the reason why there is none."""
    _, height = tile_size(scene, cell)
    if reason := why_no_map(record, name):
        draw_reason(page, reason, x, y, cell, height, size)
        return
    painted = scene.paint(scene.values(record.attributions[name]))
    _draw_tile(page, scene, scene.tile(painted), record.attributions[name], x, y, cell)
    draw_colours(page, painted, x, y + height, cell, size)
