"""A study's folder: a manifest and Parquet shards.

docs/formats.md describes it; every released version must keep opening.
"""

from __future__ import annotations

import contextlib
import io
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xai_widgets.errors import InputError, describe
from xai_widgets.export.atomic import write_atomically
from xai_widgets.export.tables import BOUNDS, METRICS

FORMAT, VERSION = "xai-widgets-study", 1
KEY = ["model", "image", "method"]
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in KEY),
        *((name, pa.int64()) for name in ("target", "seed")),
        *((name, pa.float64()) for name in METRICS),
        ("error", pa.string()),
        *((name, pa.float64()) for name in (*BOUNDS, "controls", "ceiling")),
        ("best", pa.bool_()),
        ("predicted", pa.int64()),
        ("confidence", pa.float64()),
        ("correct", pa.bool_()),
        *((name, pa.string()) for name in ("target_label", "predicted_label", "estimator", "notes", "digest", "path")),
    ]
)
_FLUSH_SECONDS = 20
_FLUSH_IMAGES = 64
Row = dict[str, Any]


class Store:
    def __init__(self, folder: Any) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._manifest, self._rows = self.folder / "manifest.json", self.folder / "rows"

    def manifest(self) -> dict[str, Any] | None:
        has_rows = bool(next(self._rows.glob("*.parquet"), None))  # first, as a run writes its manifest before any row
        if not self._manifest.is_file():
            if has_rows:
                raise InputError(
                    f"{self.folder} has rows but no manifest.json, so their settings are not known. "
                    "Restore it, or choose another folder."
                )
            return None
        try:
            manifest = json.loads(self._manifest.read_bytes())
            is_ours, version = manifest["format"] == FORMAT, int(manifest["format_version"])
        except (ValueError, KeyError, TypeError, OSError):
            is_ours, version = False, 0
        if not is_ours:
            raise InputError(
                f"{self._manifest} is damaged, or is not a study's manifest. Restore it, or choose another folder."
            )
        if version > VERSION:
            raise InputError(
                f"The study in {self.folder} has format version {version}, which is newer. Upgrade xai-widgets."
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        if manifest != self.manifest():
            self._write(self._manifest, json.dumps(manifest, indent=1, ensure_ascii=False).encode())

    def _write(self, path: Path, content: bytes) -> None:
        try:
            write_atomically(path, content)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. What was stored is safe: "
                "fix that, then run the same command to resume."
            ) from error

    @contextlib.contextmanager
    def locked(self, name: str, *, wait: bool) -> Iterator[None]:
        """The system drops the lock when its process dies, however it dies."""
        lock = filelock.FileLock(self.folder / ".locks" / name)
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            raise InputError(
                f"Another run is working on {self.folder}. Wait for it, or give each run its own --shard I/N."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot use {self.folder} for a study: {error.strerror}. Choose another folder."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def shards(self) -> list[Path]:
        """Oldest run first."""
        return sorted(self._rows.glob("[!._]*.parquet"))

    def _read(self, shard: Path, columns: Sequence[str] | None) -> pa.Table:
        try:
            with shard.open("rb") as file:
                return pq.ParquetFile(file).read(columns=columns, use_threads=False)
        except FileNotFoundError:  # a running study has just replaced all of its rows
            return SCHEMA.empty_table().select(columns or SCHEMA.names)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{shard} is damaged ({describe(error)[:120]}). "
                "Delete it, and resume the study to compute its rows again."
            ) from error

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The newest row for each model, image and method."""
        tables = [self._read(shard, columns) for shard in self.shards()] or [
            SCHEMA.empty_table().select(columns or SCHEMA.names)
        ]
        frame = pa.concat_tables(tables).to_pandas(
            types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get
        )
        return frame.drop_duplicates(KEY, keep="last").sort_values(KEY, ignore_index=True)

    def write_shard(self, name: str, table: pa.Table) -> None:
        self._write(self._rows / name, encoded(table))

    def drop_outdated_rows(self) -> None:
        """So that the shards hold no duplicates for those who read them directly."""
        shards = self.shards()
        # 64-bit hashes, since the keys themselves would make memory grow with the study.
        keys = [pd.util.hash_pandas_object(self._read(shard, KEY).to_pandas(), index=False) for shard in shards]
        if not keys:
            return
        outdated = pd.concat(keys, keys=range(len(keys))).duplicated(keep="last")
        for place in outdated[outdated].index.get_level_values(0).unique():
            kept = self._read(shards[place], None).filter(~outdated.loc[place].to_numpy())
            if len(kept):
                self.write_shard(shards[place].name, kept)
            else:
                shards[place].unlink()


def encoded(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


class Writer:
    """Gathers rows into shards. All rows of one model and image go into the same shard."""

    def __init__(self, store: Store, images_at_once: int) -> None:
        self._store, self._room = store, _FLUSH_IMAGES - images_at_once
        runs = [int(number) for shard in store.shards() if (number := shard.name.partition("-")[0]).isdigit()]
        self._prefix = f"{max(runs, default=0) + 1:06d}-{uuid.uuid4().hex[:8]}"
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
            self._store.write_shard(
                f"{self._prefix}-{self._written:06d}.parquet", pa.Table.from_pylist(self._rows, SCHEMA)
            )
            self._rows, self._images, self._written = [], set(), self._written + 1
            self._due = time.monotonic() + _FLUSH_SECONDS
