"""One Parquet file of rows, sealed so that damage and strangers are found when it is read."""

from __future__ import annotations

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from xai_widgets.errors import describe
from xai_widgets.migrations.studies import methods_in_every_shard, missing_columns, upgraded_rows
from xai_widgets.study.inputs.items import stable_number
from xai_widgets.study.store.layout import COMMON, KEY, metrics_of

_SEAL = b"xai-widgets"
_OUR_NAME = re.compile(r"\d{6,}(?:-(?P<study>[0-9a-f]{12}))?-[0-9a-f]{8}-\d{6,}\.parquet")


class Damaged(Exception):
    """A shard whose rows cannot be trusted. The message completes "The file …"."""


def encoded(table: pa.Table, study: str) -> bytes:
    seal = {"study": study, "rows": len(table), "columns": table.column_names, "values": _values_digest(table)}
    buffer = io.BytesIO()
    sealed = table.replace_schema_metadata({_SEAL: json.dumps(seal)})
    pq.write_table(sealed, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue()


def _values_digest(table: pa.Table) -> str:
    """Parquet's checksums cover neither its page headers nor its footer."""
    digest = hashlib.sha256()
    for column in table.columns:
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            digest.update(json.dumps(column.to_pylist()).encode())
        else:
            digest.update(column.is_null().to_numpy().tobytes())
            digest.update(column.cast(pa.float64()).fill_null(0).to_numpy().astype("<f8").tobytes())
    return digest.hexdigest()[:24]


def read_shard(path: Path, manifest: Mapping[str, Any], schema: pa.Schema) -> tuple[pa.Table, bool]:
    """The rows in that schema, and whether the file is sealed and has it already. Raises Damaged."""
    with path.open("rb") as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
            table.validate(full=True)
            if seal := (table.schema.metadata or {}).get(_SEAL):
                _check_seal(table, json.loads(seal), manifest)
            else:
                _check_unsealed(table, path.name, manifest)
            return conformed(upgraded_rows(table, manifest), schema), bool(seal) and table.schema.equals(schema)
        except Damaged:
            raise
        except Exception as error:  # damaged bytes raise many types
            raise Damaged(f"is damaged ({describe(error)[:120]})") from error


def _check_seal(table: pa.Table, seal: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    if seal["study"] != manifest["id"]:
        raise Damaged("belongs to another study")
    if seal["rows"] != len(table):
        raise Damaged(f"is damaged (it holds {len(table):,} rows, and was written with {seal['rows']:,})")
    if seal["values"] != _values_digest(table.select(seal["columns"])):
        raise Damaged("is damaged (its values are not those that were written)")


def _check_unsealed(table: pa.Table, name: str, manifest: Mapping[str, Any]) -> None:
    """Without a seal, as when another program saved it again, a shard's name and rows have to fit the study."""
    values = {metric: stored.values for metric, stored in metrics_of(manifest).items()}
    if missing := missing_columns(table, COMMON, values):
        raise Damaged(f"does not hold a study's rows (it has no column {missing[0]!r})")
    ours = _OUR_NAME.fullmatch(name)
    if ours and ours["study"] != manifest["id"] and name not in manifest["inherited"]:
        raise Damaged("belongs to another study")
    methods: dict[tuple[str, str], set[str]] = defaultdict(set)
    for model, image, method, digest, seed in zip(
        *table.select([*KEY, "digest", "seed"]).to_pydict().values(), strict=True
    ):
        is_known = model in manifest["models"] and method in manifest["methods"]
        if not is_known or seed != stable_number(manifest["settings"]["seed"], digest):
            raise Damaged(f"is damaged, or belongs to another study (see its row for {model}, {image} and {method})")
        methods[model, image].add(method)
    # One run wrote a file with such a name, and it gave every image the same methods.
    every = methods_in_every_shard(manifest).union(*methods.values())
    for (model, image), own in methods.items() if ours else ():
        if own != every:
            raise Damaged(f"is damaged (the row for {model}, {image} and {min(every - own)} is missing)")


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with just the schema's columns and types. Those that it lacks are empty."""
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
