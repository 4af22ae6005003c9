"""HTML that needs no kernel and no network."""

from __future__ import annotations

import base64
import functools
import json
from dataclasses import asdict
from html import escape
from importlib import resources

from xai_widgets.export import wording
from xai_widgets.export.display import Display
from xai_widgets.export.fields import fields_view, settings_view
from xai_widgets.export.figure import result_figure
from xai_widgets.export.page import SCREEN_DPI, ReportFigure
from xai_widgets.export.scene import scene_of, where_in_words
from xai_widgets.export.tables import paragraphs
from xai_widgets.export.view import Blobs, metrics_view, result_view
from xai_widgets.records import Record

_PAGE_STYLE = """
body{margin:0;font:14px/1.5 system-ui,sans-serif;color:#1b1f24;background:#fff}
body>main{max-width:1100px;margin:0 auto;padding:16px}
main>h1{font-size:18px;overflow-wrap:anywhere}main>p{max-width:80ch;overflow-wrap:anywhere}main>img{width:100%;max-width:900px}
main>table{border-collapse:collapse;margin:24px 0;font-variant-numeric:tabular-nums}
main>table caption{text-align:left;font-weight:600;padding-bottom:6px}
main>table :is(td,th){padding:3px 8px;border-top:1px solid #8884}
@media(prefers-color-scheme:dark){body{color:#e6e9ed;background:#16181c}}
"""


@functools.cache
def bundle(suffix: str) -> str:
    """The views' built script ("js") or styles ("css")."""
    return (resources.files(__package__) / "bundle" / f"views.{suffix}").read_text(encoding="utf-8")


def page(title: str, body: str, style: str = "") -> bytes:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{_PAGE_STYLE}{style}</style></head>"
        f"<body><main><h1>{escape(title)}</h1>{body}</main></body></html>\n"
    ).encode()


def standalone(record: Record, display: Display) -> bytes:
    scene_of(record, display)  # refuses a slice that the input does not have
    blobs = Blobs()
    view = {
        "state": "done",
        "settings": settings_view(record.settings),
        "fields": fields_view(record.settings, {metric.name: metric.title for metric in record.metrics}),
        **metrics_view(record.metrics, wording.score_of(record.settings.output, record.task)),
        "result": result_view(record, blobs),
        "display": asdict(display),
    }
    data = {"view": view, "blobs": {name: base64.b64encode(content).decode() for name, content in blobs.items()}}
    embedded = json.dumps(data, allow_nan=False).replace("<", "\\u003c")  # no "</script>" can end the element
    warning = "" if record.finished else f"<p><strong>{wording.UNFINISHED}</strong></p>"
    body = (
        f'{warning}<div id="xai-report"></div><p>{escape(paragraphs(record)[0])}</p>'
        f'<script type="application/json" id="xai-report-data">{embedded}</script>'
        f'<script type="module">{bundle("js")}</script>'
    )
    return page(wording.headline(record), body, bundle("css"))


def figure_tag(figure: ReportFigure, description: str, dpi: int = SCREEN_DPI) -> tuple[str, str]:
    """An <img> element, and its PNG in base64."""
    png = base64.b64encode(figure.encoded("png", dpi)).decode()
    return f'<img alt="{escape(description)}" style="max-width:100%" src="data:image/png;base64,{png}">', png


def snapshot(record: Record, display: Display | None = None) -> dict[str, str]:
    """A notebook output that shows the result with no kernel and no script."""
    summary = f"{wording.headline(record)}. {wording.verdicts_text(record)} {wording.settings_line(record)}."
    display = display or Display()
    summary += where_in_words(record, scene_of(record, display))
    image, png = figure_tag(result_figure(record, display), summary)
    items = "".join(f"<li>{escape(note)}</li>" for note in record.notes)
    notes = f"<details><summary>Notes ({len(record.notes)})</summary><ul>{items}</ul></details>" if items else ""
    # MathJax would read a pair of dollar signs in a name as a formula.
    markup = f'<div class="xai-result tex2jax_ignore mathjax_ignore">{image}{notes}</div>'
    return {"text/html": markup, "image/png": png, "text/plain": summary}
