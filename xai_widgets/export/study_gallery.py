"""Chosen images of a study as one HTML page that needs no script: each with its maps, mask outline and scores."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from xai_widgets.axes import SIGNAL
from xai_widgets.columns import Column
from xai_widgets.export import html, markup
from xai_widgets.export.display import Display
from xai_widgets.export.scene import Scene, Tile, Traces, scene_of, where_in_words
from xai_widgets.export.wording import explained, interval_text, value_text
from xai_widgets.paths import file_name
from xai_widgets.records import Record, percent

_SIDE = 336  # pixels: twice what a tile takes on screen
_STYLE = """
.cases{display:flex;flex-wrap:wrap;gap:0 28px}
.case{flex:0 1 calc(var(--tiles)*176px);min-width:0;margin:12px 0;padding-top:12px;border-top:1px solid #8885;
break-inside:avoid}
.case h2{margin:0;font-size:15px;overflow-wrap:anywhere}
.case p{min-height:3em;margin:0 0 4px;font-size:13px;overflow-wrap:anywhere}
.case p.muted{min-height:0}.muted{opacity:.72}.wrong{font-weight:600;color:#b3400a}.scroll{overflow-x:auto}
.case table{border-collapse:collapse;table-layout:fixed;width:calc(var(--tiles)*176px);font-size:13px;
font-variant-numeric:tabular-nums}
.case :is(th,td){padding:1px 8px 1px 0;text-align:left;font-weight:400;vertical-align:top;overflow-wrap:anywhere}
.case thead th,.case .sorted>*{font-weight:600}.case thead th{vertical-align:bottom}.case .sorted{background:#8882}
.tile{position:relative;display:block;margin-bottom:4px}.tile img{display:block;width:100%;outline:1px solid #8884}
.tile .coarse{image-rendering:pixelated}.tile svg{position:absolute;inset:0;width:100%;height:100%;overflow:visible}
.tile path{fill:none;stroke-linecap:square;vector-effect:non-scaling-stroke}
@media(prefers-color-scheme:dark){.wrong{color:#ff9c66}}
"""


@dataclass(frozen=True, eq=False)
class Case:
    """One image on one model."""

    rows: Sequence[Mapping[str, Any]]  # as stored, one for each method that is shown; None where empty
    record: Record | str  # its maps, or why there are none


def _tile(tile: Tile, description: str) -> str:
    picture, buffer = tile.thumbnail(_SIDE if tile.traces is None else 2 * _SIDE), io.BytesIO()
    is_coarse = max(picture.size) < _SIDE / 3
    kind = "png" if is_coarse else "jpeg"
    picture.save(buffer, kind, quality=90, subsampling=0)
    source = f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = f'<img class="{"coarse" if is_coarse else ""}" alt="{escape(description)}" src="{source}">'
    return f'<span class="tile">{image}{_outline(tile)}</span>'


def _outline(tile: Tile) -> str:
    lines = ""
    for segments, under, over in tile.edges():
        path = "".join("M{:.0f} {:.0f}L{:.0f} {:.0f}".format(*1000 * piece) for piece in segments)
        lines += f'<path d="{path}" stroke="{under}" stroke-width="3"/>'
        lines += f'<path d="{path}" stroke="{over}" stroke-width="1.4"/>'
    return lines and f'<svg viewBox="0 0 1000 1000" preserveAspectRatio="none" aria-hidden="true">{lines}</svg>'


def _tiles(case: Case, titles: Mapping[str, str], scene: Scene | None) -> list[str]:
    if isinstance(record := case.record, str) or scene is None:
        return [""] * (1 + len(case.rows))
    tiles = [_tile(scene.input, file_name(case.rows[0]["image"]))]
    for name in (row["method"] for row in case.rows):
        found = record.attributions.get(name)
        tiles.append("" if found is None else _tile(scene.tile(scene.paint(scene.values(found))), titles[name]))
    return tiles


def _subtitle(row: Mapping[str, Any], record: Record | str) -> str:
    parts = [escape(row["model"])]
    if not isinstance(record, str) and record.task != "classifier":
        parts.append(f"maps for {escape(explained(record))}")
    elif row["predicted"] is not None:
        if row["confidence"] is not None:  # a regression has none
            parts.append(f"predicts {escape(row['predicted_label'])} ({percent(row['confidence'])})")
        if row["correct"] is not None:
            truth = escape(row["truth_label"] or row["target_label"])
            parts.append("right" if row["correct"] else f'<span class="wrong">wrong: it is {truth}</span>')
        parts.append(f"maps for {escape(row['target_label'])}")
    if row.get("mask_area") is not None:
        parts.append(f"the mask covers {percent(row['mask_area'])}")
    return " · ".join(parts)


def _case(
    number: int, case: Case, titles: Mapping[str, str], columns: Sequence[Column], sort: str | None, display: Display
) -> str:
    def cell(row: Mapping[str, Any], column: Column) -> str:
        interval = interval_text(column, (row.get(f"{column.key}_low"), row.get(f"{column.key}_high")))  # type: ignore[arg-type]
        return f'<td>{escape(value_text(column, row[column.key]))} <span class="muted">{escape(interval)}</span></td>'

    first, record = case.rows[0], case.record
    scene = None if isinstance(record, str) else scene_of(record, display)
    head = "".join(
        f'<th scope="col">{escape(title)}</th>' for title in ("Input", *(titles[r["method"]] for r in case.rows))
    )
    lines = [f"<tr>{''.join(f'<td>{tile}</td>' for tile in _tiles(case, titles, scene))}</tr>"]
    lines += [
        f'<tr class="{"sorted" if column.key == sort else ""}"><th scope="row" title="{escape(column.help)}">'
        f"{escape(column.heading)}</th>{''.join(cell(row, column) for row in case.rows)}</tr>"
        for column in columns
    ]
    reasons = [value for row in case.rows for key, value in row.items() if key == "error" or key.endswith("_error")]
    if isinstance(record, str):
        reasons.append(record)
    else:
        reasons.append(scene and where_in_words(record, scene).strip())
        lost = (row["method"] for row in case.rows if not row["error"] and row["method"] not in record.attributions)
        reasons += [f"The map of {titles[name]} is not drawn: {record.scores[name].unavailable}" for name in lost]
        if record.mask is None and first.get("mask_area") is not None:
            reasons.append("The mask behind these scores is not drawn: it has moved, has changed or was no file")
    notes = "".join(
        f'<p class="muted">{escape(text[0].upper() + text[1:].rstrip("."))}.</p>'
        for text in dict.fromkeys(reasons)
        if isinstance(text, str) and text
    )
    return (
        f'<section class="case" style="--tiles:{(1 + len(case.rows)) * (1.5 if isinstance(scene, Traces) else 1):g}">'
        f"<h2>{number}. {escape(file_name(first['image']))}</h2><p>{_subtitle(first, record)}</p>"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(lines)}</tbody></table></div>{notes}</section>"
    )


def gallery_page(
    title: str,
    paragraphs: tuple[Sequence[str], Sequence[str]],
    cases: Iterable[Case],
    titles: Mapping[str, str],
    columns: Sequence[Column],
    sort: str | None,
    display: Display,
) -> bytes:
    """The whole page, with `paragraphs` above and below the cases."""
    above, below = map(markup.html_paragraphs, paragraphs)
    body, larger, has_region = "", "Brighter is larger", False
    for number, case in enumerate(cases, 1):
        body += _case(number, case, titles, columns, sort, display)
        if isinstance(case.record, Record) and case.record.input.ndim - 1 == SIGNAL:
            larger = "Redder is larger"
        has_region |= isinstance(case.record, Record) and case.record.region is not None
    colours = "Red is positive and blue negative" if display.mode == "signed" else larger
    lines = "A green line is the edge of the mask."
    lines += " A yellow line is the edge of the region or the box that is explained." if has_region else ""
    key = f'<p class="muted">{colours}, on each map\'s own scale. {lines}</p>'
    return html.page(title, f'{above}{key}<div class="cases">{body}</div>{below}', _STYLE)
