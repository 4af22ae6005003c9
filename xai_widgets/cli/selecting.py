"""The `select` command: a study's rows, sorted and filtered, as text, a table or a page of their images."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from xai_widgets.cli.flags import add_display, add_settings, display_in, files_named, models_in, settings_in
from xai_widgets.errors import InputError, suggest
from xai_widgets.export.files import checked_destination, refuse_to_overwrite
from xai_widgets.study.report.selection import SUFFIXES
from xai_widgets.study.study import Study, view_of

_FLAGS = {"true": True, "false": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="DIR")
    parser.add_argument("--sort", metavar="COLUMN", help="lowest first")
    parser.add_argument("--descending", action="store_true")
    parser.add_argument(
        "--where",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN=VALUE",
        help="such as method=grad_cam target=cat correct=false 'mass_in_mask<0.2'; repeat a column for several values",
    )
    parser.add_argument("--limit", type=int, metavar="N", help="the most images")
    parser.add_argument("--out", action="append", default=[], metavar="FILE", help=".html with maps, or .csv")
    parser.add_argument("--model", action="append", default=[], metavar="[NAME=]SPEC", help="your own, for its maps")
    parser.add_argument("--images", metavar="DIR", help="if they have moved")
    parser.add_argument("--masks", metavar="DIR", help="if they have moved; needs --images")
    add_display(parser)
    add_settings(parser, per_model=True, only=("methods", "preprocess", "baseline", "fill", "device", "batch_size"))


def _conditions(texts: Sequence[str], rows: pd.DataFrame) -> dict[str, Any]:
    """Each value in its column's type. What does not fit stays text: a class's name, or a slip for `select` to name."""
    wanted = defaultdict(list)
    for text in texts:
        column, equals, written = text.partition("=")
        if column not in rows and (bound := re.fullmatch(r"(.+?)\s*([<>].+)", text)):
            column, equals, written = bound[1], "=", bound[2]
        if not equals or column not in rows:
            raise InputError(
                f"--where {text} is not COLUMN=VALUE, such as correct=false. {suggest(column, rows.columns)}"
            )
        value: Any = written
        if pd.api.types.is_bool_dtype(rows[column]):
            value = _FLAGS.get(written.lower(), written)
        elif pd.api.types.is_numeric_dtype(rows[column]):
            with contextlib.suppress(ValueError):
                value = int(written) if written.isdecimal() else float(written)
        wanted[column].append(value)
    return {column: values if len(values) > 1 else values[0] for column, values in wanted.items()}


def select(arguments: argparse.Namespace) -> None:
    paths = [checked_destination(path, SUFFIXES) for path in arguments.out]
    for path in paths:
        refuse_to_overwrite(path, files_named(arguments))
    study = Study.open(arguments.study)
    view = view_of(study)
    given = {"models": models_in(arguments) or None, "images": arguments.images, "masks": arguments.masks}
    study = Study.open(view.store.folder, **given, **settings_in(arguments, list(view.manifest["models"])))
    order = {"sort": arguments.sort, "descending": arguments.descending, "limit": arguments.limit}
    selection = study.select(**_conditions(arguments.where, view.frame) | order)
    print(selection)
    for path in paths:
        print(f"Saved {selection.save(path, **display_in(arguments))}")
