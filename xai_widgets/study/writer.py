"""Writes a run's rows often enough that a kill costs little."""

from __future__ import annotations

import time
import uuid

import pyarrow as pa

from xai_widgets.study.layout import Row, schema_of
from xai_widgets.study.manifest import Manifest
from xai_widgets.study.store import Store

_FLUSH_SECONDS = 20
_FLUSH_IMAGES = 64


class Writer:
    """Gathers rows into shards. All rows of one model and image go into the same shard."""

    def __init__(self, store: Store, manifest: Manifest, images_at_once: int) -> None:
        self._store, self._room = store, _FLUSH_IMAGES - images_at_once
        self._study, self._schema = manifest["id"], schema_of(manifest)
        self._prefix = f"{store.last_run() + 1:06d}-{self._study}-{uuid.uuid4().hex[:8]}"
        self._written = 0
        self._rows: list[Row] = []
        self._images: set[str] = set()
        self._due = time.monotonic() + _FLUSH_SECONDS

    def add(self, rows: list[Row]) -> None:
        """Call this often, also with no rows, so that those in hand are written in time."""
        self._rows += rows
        self._images.update(row["image"] for row in rows)
        if len(self._images) > self._room or time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            if unknown := set().union(*self._rows) - set(self._schema.names):
                raise RuntimeError(f"The study's manifest declares no column {min(unknown)!r}.")
            table = pa.Table.from_pylist(self._rows, self._schema)
            self._store.write_shard(f"{self._prefix}-{self._written:06d}.parquet", table, self._study)
            self._rows, self._images, self._written = [], set(), self._written + 1
            self._due = time.monotonic() + _FLUSH_SECONDS
