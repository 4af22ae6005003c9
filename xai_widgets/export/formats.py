"""A result's content for each file suffix."""

from __future__ import annotations

from xai_widgets.export import html, markup, stored, tables
from xai_widgets.export.display import Display
from xai_widgets.export.figure import result_figure
from xai_widgets.records import Record

PICTURES = (".png", ".svg", ".pdf")
SUFFIXES = (*PICTURES, ".html", ".csv", ".json", ".tex", ".md", ".npz")


def encode(record: Record, suffix: str, display: Display, width: float = 7.0) -> bytes:
    match suffix:
        case ".html":
            return html.standalone(record, display)
        case ".csv":
            return markup.csv(tables.frame_with_settings(record))
        case ".json":
            return stored.to_json(record)
        case ".npz":
            return stored.to_npz(record)
        case ".tex" | ".md":
            write = markup.latex if suffix == ".tex" else markup.markdown
            return write([tables.score_table(record)], tables.paragraphs(record))
    return result_figure(record, display, width).encoded(suffix[1:])
