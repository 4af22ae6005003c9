"""What a reader sees in a saved file. Its source also has coordinates, base64 and the views' whole script."""

import html
import json
import re
from xml.etree import ElementTree


def view_in(path):
    """The data from which a result's page draws itself."""
    return json.loads(re.search(r'id="xai-report-data">(.*?)</script>', path.read_text("utf-8"))[1])["view"]


def _strings(value):
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def texts_in(path):
    """In order: a figure's labels, a page's sentences and cells, or a table's cells and lines."""
    if path.suffix == ".svg":
        return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]
    source = path.read_text("utf-8")
    if path.suffix == ".html":
        visible = re.split(r"<[^>]*>", re.sub(r"(?s)<(script|style)\b.*?</\1>", "", source))
        drawn = _strings(view_in(path)) if 'id="xai-report-data"' in source else []
        return [*filter(None, map(html.unescape, visible)), *drawn]
    return [cell for row in _rows(path) for cell in row]


def _rows(path):
    between_cells = {".csv": ",", ".md": r"^\| | \|", ".tex": r" & | \\\\"}[path.suffix]
    lines = path.read_text("utf-8").splitlines()
    return [[cell.strip() for cell in re.split(between_cells, line) if cell] for line in lines if line]


def table_cell(path, method, heading):
    """Of the table in a Markdown or LaTeX file."""
    header, row = (next(row for row in _rows(path) if row[0].startswith(first)) for first in ("Method", method))
    return row[header.index(heading)]


def words_in(path):
    return "\n".join(texts_in(path))
