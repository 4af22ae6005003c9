"""A study's folder: a manifest and Parquet shards.

docs/reference/formats.md describes it; every released version must keep opening.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import pyarrow as pa

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError
from xai_widgets.export.files import write_atomically
from xai_widgets.migrations.studies import completed_from_rows
from xai_widgets.study.store.layout import KEY, Row, schema_of
from xai_widgets.study.store.manifest import Manifest, read_manifest
from xai_widgets.study.store.places import Places, converted_manifest, converted_rows, converted_texts, remember_home
from xai_widgets.study.store.shards import Damaged, encoded, read_shard

_FLUSH_SECONDS = 20
_FLUSH_IMAGES = 64


@dataclass(frozen=True, eq=False)
class Contents:
    """A study as it was at one moment."""

    manifest: Manifest
    rows: pa.Table  # the newest for each model, image and method, in that order
    damaged: Mapping[Path, str]  # the shards that were left out, and why

    def frame(self) -> pd.DataFrame:
        return frame_of(self.rows)


def frame_of(rows: pa.Table) -> pd.DataFrame:
    return rows.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get)


class Store:
    def __init__(self, folder: Any) -> None:
        self.folder = usable_path(folder).absolute()
        self._manifest, self._rows = self.folder / "manifest.json", self.folder / "rows"

    def manifest(self) -> Manifest | None:
        has_rows = bool(next(self._rows.glob("*.parquet"), None))  # first, as a run writes its manifest before any row
        if self._manifest.is_file():
            places = Places(self.folder)
            return converted_manifest(read_manifest(self._manifest), places.absolute, places.absolute_text)
        if has_rows:
            raise InputError(
                f"{self.folder} has rows but no manifest.json, so their settings are not known. "
                "Restore it, or choose another folder."
            )
        return None

    def write_manifest(self, manifest: Manifest) -> None:
        places = Places(self.folder)
        stored = converted_manifest(manifest, places.stored, places.stored_text)
        if not self._manifest.is_file() or stored != read_manifest(self._manifest):
            self.write(self._manifest, json.dumps(stored, indent=1, ensure_ascii=False).encode())
        remember_home(self.folder)

    def remove_manifest(self) -> None:
        self._manifest.unlink()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. What was stored is safe: "
                "fix that, then run the same command to resume."
            ) from error

    def write(self, path: Path, content: bytes) -> None:
        with self._writing():
            write_atomically(path, content)

    @contextlib.contextmanager
    def locked(self, name: str, *, wait: bool) -> Iterator[None]:
        """The system drops a `flock` however its process dies. Without one, a newer filelock uses marker files."""
        lock = filelock.FileLock(self.folder / ".locks" / name)
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            raise InputError(
                f"Another run is working on {self.folder}. Wait for it, or give each run its own --shard I/N. "
                "If none is, the file system has kept the lock of a killed run: delete the folder .locks there."
            ) from None
        except (OSError, NotImplementedError) as error:  # older filelocks raise the second where there is no flock
            reason = getattr(error, "strerror", None) or "its file system has no locks"
            raise InputError(
                f"Cannot use {self.folder} for a study: {reason}. Choose a folder that you can write to and lock "
                "files in, such as one on a local disk."
            ) from error
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def alone(self, but: str = "") -> Iterator[None]:
        """Refuses while any other run works here, as it could bring back what is being removed. Hold "folder"."""
        with contextlib.ExitStack() as locks:
            for path in (self.folder / ".locks").glob("run-*"):
                if path.name != but:
                    locks.enter_context(self.locked(path.name, wait=False))
            yield

    def shards(self) -> list[Path]:
        return _oldest_first(self._rows.glob("[!._]*.parquet"))

    def last_run(self) -> int:
        return max(map(_run_of, self.shards()), default=0)

    def read(self) -> Contents | None:
        """The study, or None if there is none. Changes nothing, and may be called while a run writes."""
        manifest, contents = self.manifest(), None
        # If another run has migrated or grown the study meanwhile, its shards were judged by an outdated manifest.
        while manifest is not None and (contents is None or contents.manifest != manifest):
            contents, manifest = self.read_with(manifest), self.manifest()
        if contents is None or manifest is None:
            return None
        return replace(contents, manifest=completed_from_rows(manifest, contents.rows))

    def read_with(self, manifest: Manifest) -> Contents:
        schema, tables, damaged = schema_of(manifest), dict[Path, pa.Table](), dict[Path, str]()
        seen: set[Path] = set()
        # Rows leave a shard only once a newer one has them, so look again until no new shard has come.
        while new := [shard for shard in self.shards() if shard not in seen]:
            seen.update(new)
            for shard in new:
                try:
                    tables[shard] = read_shard(shard, manifest, schema)[0]
                except FileNotFoundError:
                    continue
                except Damaged as error:
                    damaged[shard] = str(error)
                except OSError as error:
                    raise InputError(f"Cannot read {shard}: {error.strerror}. Check its permissions.") from error
        rows = pa.concat_tables([schema.empty_table(), *map(tables.get, _oldest_first(tables))]).combine_chunks()
        rows = converted_texts(rows, Places(self.folder).absolute_text)
        keys = rows.select(KEY).to_pandas()
        keys = keys[keys.method.isin(list(manifest["methods"])) & keys.model.isin(list(manifest["models"]))]
        newest = keys.drop_duplicates(keep="last").sort_values(KEY).index.to_numpy("int64")
        return Contents(manifest, converted_rows(rows.take(newest), Places(self.folder).absolute), damaged)

    def set_aside(self, shard: Path) -> None:
        """Out of `rows`, where pandas would read it; but never deleted."""
        with self._writing(), contextlib.suppress(FileNotFoundError):
            (aside := self.folder / "set-aside").mkdir(exist_ok=True)
            shard.rename(aside / f"{shard.name}.{uuid.uuid4().hex[:8]}")

    def write_shard(self, name: str, table: pa.Table, study: str) -> None:
        places = Places(self.folder)
        stored = converted_texts(converted_rows(table, places.stored), places.stored_text)
        self.write(self._rows / name, encoded(stored, study))

    def tidy(self, manifest: Manifest, edit: Callable[[pa.Table], pa.Table] | None = None) -> None:
        """Leaves each shard sealed, with the manifest's columns and no outdated row, for those who read them directly.

        `edit` gives what is to remain of a shard's rows. Hold the lock "folder". A kill at any point loses nothing.
        """
        schema, shards, places = schema_of(manifest), self.shards(), Places(self.folder)

        def read(shard: Path) -> tuple[pa.Table, bool]:
            try:
                table, is_current = read_shard(shard, manifest, schema)
            except Damaged as error:
                raise damage_error({shard: str(error)}) from error
            from_here = converted_texts(places.from_here(table), places.absolute_text)
            return from_here, is_current and converted_texts(from_here, places.stored_text).equals(table)

        keys, is_settled = [], []
        for shard in shards:
            table, is_current = read(shard)
            # 64-bit hashes, since the keys themselves would make memory grow with the study.
            keys.append(pd.util.hash_pandas_object(table.select(KEY).to_pandas(), index=False))
            is_settled.append(is_current and len(table) > 0 and (edit is None or edit(table).equals(table)))
        outdated = pd.concat(keys).duplicated(keep="last").to_numpy() if keys else []
        start = 0
        for shard, own_keys, settled in zip(shards, keys, is_settled, strict=True):
            gone, start = outdated[start : start + len(own_keys)], start + len(own_keys)
            if settled and not any(gone):
                continue
            kept = read(shard)[0].filter(pa.array([not row for row in gone], pa.bool_()))
            if len(kept := edit(kept) if edit else kept):
                self.write_shard(shard.name, kept, manifest["id"])
            else:
                with self._writing():
                    shard.unlink()


def _run_of(shard: Path) -> int:
    return int(number) if (number := shard.name.partition("-")[0]).isdecimal() else 0


def _oldest_first(shards: Any) -> list[Path]:
    return sorted(shards, key=lambda shard: (_run_of(shard), shard.name))


def damage_error(damaged: Mapping[Path, str]) -> InputError:
    return InputError(
        f"{damage_in_words(damaged)} Resume the study (the same compare call) to set "
        f"{'them' if len(damaged) > 1 else 'it'} aside and compute what is missing."
    )


def damage_in_words(damaged: Mapping[Path, str]) -> str:
    named = [f"{path} {reason}." for path, reason in damaged.items()]
    return " ".join(named[:5]) + (f" So are {len(named) - 5:,} more files." if len(named) > 5 else "")


def expected_shards(images: int, tasks: Sequence[tuple[float, int]]) -> int:
    """How many a `Writer` makes. `tasks` has each model's seconds and number of tasks: no task ends two shards."""
    by_time = sum(min(seconds / _FLUSH_SECONDS, count) for seconds, count in tasks)
    return math.ceil(max(by_time, images / _FLUSH_IMAGES))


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
