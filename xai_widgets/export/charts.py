"""Figures of the analyses: removal, draws, sweep and sanity check."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from torch import Tensor

from xai_widgets.axes import KINDS
from xai_widgets.export import wording
from xai_widgets.export.display import SERIES, Display
from xai_widgets.export.figure import GAP, MARGIN
from xai_widgets.export.page import BAND, MUTED, Page, ReportFigure, one_line, text_width, wrap
from xai_widgets.export.scene import Scene, Traces, scene_of, where_in_words
from xai_widgets.export.tiles import draw_lanes, lanes_height
from xai_widgets.export.wording import number
from xai_widgets.records import Record, percent

WIDTH = 7.0
INNER = WIDTH - 2 * MARGIN
SHORT_NUMBERS = FuncFormatter(lambda value, _: f"{value:.3g}".replace("-", "−"))
PERCENTS = FuncFormatter(lambda value, _: f"{100 * value:.3g}%")


def series_style(index: int) -> dict[str, Any]:
    colour, marker = SERIES[index % len(SERIES)]
    return {
        "color": colour,
        "marker": marker,
        "markersize": 3.5,
        "linewidth": 1.1,
        "linestyle": "-" if index < len(SERIES) else "--",
    }


def _control_style(index: int) -> dict[str, Any]:
    return {"color": BAND, "linewidth": 0.9, "linestyle": ("--", ":", "-")[index % 3]}


def legend(page: Page, y: float, titles: Sequence[str], controls: Sequence[str] = ()) -> float:
    x = MARGIN
    styles = [*map(series_style, range(len(titles))), *map(_control_style, range(len(controls)))]
    for title, style in zip([*titles, *controls], styles, strict=True):
        label = one_line(title, 3, 7)
        if x + 0.22 + text_width(label, 7) > page.width - MARGIN:
            x, y = MARGIN, y + 0.15
        page.line(
            [x, x + 0.09, x + 0.18], [y + 0.065] * 3, style.pop("color"), style.pop("linewidth"), markevery=[1], **style
        )
        page.text(x + 0.22, y, label, 7)
        x += 0.4 + text_width(label, 7)
    return y + 0.2


def titled_page(title: str, text: str) -> tuple[Page, float]:
    page = Page(WIDTH)
    y = page.paragraph(MARGIN, MARGIN, INNER, title, 9, bold=True, most=3)
    return page, page.paragraph(MARGIN, y + 0.02, INNER, text, 8, most=30) + 0.08


def _finish(page: Page, y: float, record: Record, scene: Scene | None = None) -> ReportFigure:
    footer = f"{wording.settings_line(record)}.{where_in_words(record, scene) if scene else ''}"
    return page.finish(page.paragraph(MARGIN, y, INNER, footer, 6.3, MUTED) + MARGIN)


def removal_figure(
    record: Record,
    frame: pd.DataFrame,
    text: str,
    tops: Mapping[str, Tensor],
    fill_picture: Tensor,
    controls: Mapping[str, str],
    share: float,
) -> ReportFigure:
    """Draws the input without each method's top `share` above the curves. `controls` has the other rows' titles."""
    scene = scene_of(record, Display())
    page, y = titled_page(wording.headline(record), f"{text} {wording.outlines_in_words([record])}")
    at_share = frame[frame.share == share].set_index("method").removed
    whole = number(frame.removed[frame.share == 0].max())
    word, axis = wording.score_of(record.settings.output, record.task), wording.score_title(record)
    tiles = [("Input", f"{word} {whole}", scene.input)]
    for name, top in tops.items():
        caption = f"{percent(share)} removed: {word} {number(at_share.get(name))}"
        tiles.append((record.titles[name], caption, scene.without(top, record.fill, fill_picture)))
    abreast = 2 if isinstance(scene, Traces) else 4
    cell = (INNER - (abreast - 1) * GAP) / abreast
    width, height = (cell, lanes_height(scene)) if isinstance(scene, Traces) else scene.input.size(cell)
    for place, (title, caption, tile) in enumerate(tiles):
        x, above = MARGIN + place % abreast * (cell + GAP), y + place // abreast * (height + 0.4)
        page.paragraph(x, above, cell, title, 7.5, bold=True, most=1)
        if isinstance(scene, Traces):
            draw_lanes(page, scene, tile, x, above + 0.16, width)
        else:
            page.tile(x, above + 0.16, width, height, tile)
        page.paragraph(x, above + height + 0.19, cell, caption, 7, MUTED, most=1)
    y += math.ceil(len(tiles) / abreast) * (height + 0.4) + 0.04
    y = legend(page, y, [record.titles[name] for name in tops], list(controls.values()))
    for left, side, better in ((0.55, "removed", "lower"), (4.05, "kept", "higher")):
        axes = page.chart(
            left, y, 2.8, 1.6, f"share of the {KINDS[record.input.ndim - 1]} {side} ({better} is better)", axis
        )
        for names, style in ((controls, _control_style), (tops, series_style)):
            for index, name in enumerate(names):
                rows = frame[frame.method == name]
                axes.plot(rows.share, rows[side], markevery=list(rows.share == share) or None, **style(index))
        axes.axvline(share, color=MUTED, linewidth=0.7, linestyle="--")
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PERCENTS)
        axes.yaxis.set(major_locator=MaxNLocator(5), major_formatter=SHORT_NUMBERS)
    return _finish(page, y + 1.98, record, scene)


def draws_figure(record: Record, frame: pd.DataFrame, worst: Mapping[str, Tensor]) -> ReportFigure:
    page, y = titled_page(
        wording.headline(record),
        "Left: each draw's predicted drop against its actual drop; a faithful map lies on the dashed diagonal. "
        "Right: the map at the worst sensitivity draw, on the original's colour scale.",
    )
    cell, scene = 1.4, scene_of(record, Display())
    width, height = scene.input.size(cell)
    left, across, down = WIDTH - MARGIN - 3 * cell - 2 * GAP, cell + GAP, 0.0
    if isinstance(scene, Traces):  # one above the other, as a signal needs the width
        width, height = 3 * cell + 2 * GAP, 0.7 * lanes_height(scene)
        across, down = 0, height + 0.17
    for index, name in enumerate(record.attributions):
        top = page.paragraph(MARGIN, y, INNER, record.titles[name], 7.5, bold=True, most=2) + 0.02
        rows = frame[frame.method == name]
        axes = page.chart(0.62, top, 1.6, 1.2, "actual drop", "predicted drop")
        axes.plot(rows.actual, rows.predicted, **{**series_style(index), "linestyle": "none"})
        axes.update_datalim([(0, 0)])
        axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.7, linestyle="--")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=MaxNLocator(3), major_formatter=SHORT_NUMBERS)
        if name in worst:
            original, moved = scene.values(record.attributions[name]), scene.values(worst[name])
            limit = scene.paint(original).high
            for column, (label, plane) in enumerate(
                {"original": original, "worst draw": moved, "difference": moved - original}.items()
            ):
                x, above = left + column * across, top + column * down
                page.tile(x, above, width, height, replace(scene.tile(scene.paint(plane, limit)), outline=None))
                page.text(x, above + height + 0.02, label, 6.5, MUTED)
        y = top + max(1.2 + 0.38, 2 * down + height + 0.2)
    return _finish(page, y, record, scene)


def _curves(axes: Axes, rows: pd.DataFrame, names: Sequence[str], current: float, *, log: bool) -> None:
    for index, name in enumerate(names):
        own = rows[rows.method == name]
        band = own[["at_value", "low", "high"]].to_numpy(float).T  # numpy 1.24 cannot mask a Series
        axes.fill_between(*band, color=series_style(index)["color"], alpha=0.15, linewidth=0)
        axes.plot(own.at_value, own.value, **series_style(index))
    if log and len(rows):
        axes.set_xscale("log")
    if current > 0:
        axes.axvline(current, color=MUTED, linewidth=0.7, linestyle="--")
    axes.xaxis.set(major_formatter=SHORT_NUMBERS, minor_formatter=NullFormatter())
    axes.set_ylim(bottom=0)


def sweep_figure(record: Record, frame: pd.DataFrame, text: str) -> ReportFigure:
    page, y = titled_page(wording.headline(record), text)
    names, settings = list(record.attributions), record.settings
    y = legend(page, y, [record.titles[name] for name in names])
    gaussian = settings.perturbation == "gaussian"
    left = page.chart(0.55, y, 2.8, 1.9, "noise std σ" if gaussian else "square size", "explained ↑")
    rows = frame[frame.metric == "explained"]
    level = rows.groupby("at_value").controls.max()
    left.fill_between(level.index, 0, level.to_numpy(float), color=BAND, alpha=0.5, linewidth=0)
    _curves(left, rows, names, settings.noise_std if gaussian else settings.square_size, log=gaussian)
    left.yaxis.set_major_formatter(PERCENTS)
    right = page.chart(4.05, y, 2.8, 1.9, "radius r", "max-sensitivity ↓")
    _curves(right, frame[frame.metric == "sensitivity"], names, settings.radius, log=True)
    key = (
        "Bands: 95% intervals (left), and the range over draws if all were finished (right). Grey: the controls. "
        "Dashed: the current setting."
    )
    return _finish(page, page.paragraph(MARGIN, y + 2.28, INNER, key, 6.3, MUTED), record)


def sanity_figure(record: Record, frame: pd.DataFrame, text: str, threshold: float, swaps: bool) -> ReportFigure:
    """Plots each map's similarity by stage. If it `swaps`, the last stage changes the class, and stands apart."""
    page, y = titled_page(wording.headline(record), text)
    names, stages = list(record.attributions), list(dict.fromkeys(frame.stage))
    y = legend(page, y, [record.titles[name] for name in names])
    left, width = 0.6, INNER - 0.55
    axes = page.chart(left, y, width, 1.9, "", "rank correlation with the original")
    for index, name in enumerate(names):
        values = frame[frame.method == name].similarity.to_numpy(float)
        for places in np.split(np.arange(len(values)), [len(values) - swaps]):
            axes.plot(places, values[places], **series_style(index))
    axes.axhline(threshold, color=MUTED, linewidth=0.7, linestyle="--")
    if swaps:
        axes.axvline(len(stages) - 1.5, color=BAND, linewidth=0.7)
    lowest = float(np.nanmin([0, *frame.similarity.to_numpy(float)]))
    axes.set(xlim=(-0.5, len(stages) - 0.5), ylim=(math.floor(lowest * 10) / 10 - 0.05, 1.05), xticks=[])
    slot = width / max(1, len(stages))
    for place, stage in enumerate(stages):
        for row, line in enumerate(wrap(stage, slot - 0.05, 6.5, most=3)):
            page.text(left + (place + 0.5) * slot, y + 1.94 + 0.12 * row, line, 6.5, MUTED, align="center")
    key = (
        "Layers are randomised from the top, cumulatively. A map above the dashed line is flagged; "
        "a blank map has no point."
    )
    return page.finish(page.paragraph(MARGIN, y + 2.36, INNER, key, 6.3, MUTED) + MARGIN)
