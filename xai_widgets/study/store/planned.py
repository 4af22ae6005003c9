"""The pairs of model and image that runs have set out to compute, so that the status knows what is unfinished."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from xai_widgets.study.store.folder import Store
from xai_widgets.study.store.places import Places, converted_rows, converted_texts

Pair = tuple[str, str]  # a model and an image
_FILE = "planned.pq"  # Parquet, under a suffix that no search for the rows finds
_SCHEMA = pa.schema((name, pa.string()) for name in ("model", "image", "path", "outdated"))


class Intent(NamedTuple):
    path: str | None
    outdated: str | None = None  # the `origin` of stored rows that are known to need replacing


def origin(digest: str | None, mask_digest: str | None) -> str:
    """What a pair's rows were computed from."""
    return f"{digest} {mask_digest}"


def read_planned(store: Store) -> dict[Pair, Intent] | None:
    """The planned pairs. None if the file is missing or damaged: the next run writes it."""
    try:
        with (store.folder / _FILE).open("rb") as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
        places = Places(store.folder)
        columns = converted_texts(converted_rows(table, places.absolute), places.absolute_text).to_pydict()
        rows = zip(*(columns[name] for name in _SCHEMA.names), strict=True)
        return {(model, image): Intent(path, outdated) for model, image, path, outdated in rows}
    except (OSError, ValueError, KeyError, pa.ArrowException):
        return None


def write_planned(store: Store, planned: Mapping[Pair, Intent]) -> None:
    columns = list(zip(*((*pair, *planned[pair]) for pair in sorted(planned)), strict=True)) or [()] * len(_SCHEMA)
    places, table = Places(store.folder), pa.table(list(map(list, columns)), schema=_SCHEMA)
    table = converted_texts(converted_rows(table, places.stored), places.stored_text)
    pq.write_table(table, buffer := io.BytesIO(), compression="zstd", write_page_checksum=True)
    with contextlib.suppress(OSError):
        if (store.folder / _FILE).read_bytes() == buffer.getvalue():
            return
    store.write(store.folder / _FILE, buffer.getvalue())
