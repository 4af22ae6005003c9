"""Takes methods, metrics or models out of a study, and leaves the rest as it is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.names import Catalogue, folded, is_form_of
from xai_widgets.metrics.names import scorers_for
from xai_widgets.migrations.studies import migrated
from xai_widgets.paths import short_names
from xai_widgets.settings import Settings
from xai_widgets.study.resume.growth import without_cells, without_methods
from xai_widgets.study.store.folder import Store
from xai_widgets.study.store.layout import Row, metrics_of
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.planned import read_planned, write_planned
from xai_widgets.study.store.revisions import Revisions


def _listed(names: Any) -> list[str]:
    listed = [] if names is None else names if isinstance(names, list | tuple | set) else [names]
    return [str(getattr(name, "name", name)) for name in listed]


def stored_name(manifest: Manifest, kind: str, name: str) -> str | None:
    """The study's own spelling of a name such as "ig"; None if it has no such method, metric or model."""
    if name in manifest[kind]:
        return name
    if kind == "models":  # a SPEC with its folders, or without them as reports show it
        pairs = short_names(manifest[kind]).items()
        return next((key for key, short in pairs if name in (short, manifest[kind][key].get("given_as"))), None)
    try:
        ours = Catalogue([]).chosen([name])[0] if kind == "methods" else scorers_for(Settings(metrics=(name,)))[0]
        if "@" in ours.name and ours.name in manifest[kind]:  # a layer's name is not folded
            return ours.name
        spellings = {folded(name), ours.name}
    except InputError:
        spellings = {folded(name)}
    return next((stored for stored in manifest[kind] if folded(stored) in spellings), None)


@dataclass(frozen=True)
class Drop:
    """The methods, metrics and models to remove from a study."""

    methods: frozenset[str] = frozenset()
    metrics: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()

    @classmethod
    def of(cls, manifest: Manifest, names_by_kinds: Iterable[tuple[tuple[str, ...], Any]]) -> Drop:
        """Each name has to be found in one of its kinds. A user's method takes its other forms with it."""
        found: dict[str, set[str]] = {"methods": set(), "metrics": set(), "models": set()}
        for kinds, names in names_by_kinds:
            for name in _listed(names):
                stored = {kind: own for kind in kinds if (own := stored_name(manifest, kind, name))}
                if not stored:
                    what, options = " or ".join(k[:-1] for k in kinds), (n for kind in kinds for n in manifest[kind])
                    raise InputError(f"The study has no {what} called {name!r}. {suggest(name, options)}")
                for kind, own in stored.items():
                    found[kind].add(own)
        own_methods = [name for name in found["methods"] if manifest["methods"][name]["own"]]
        derived = (name for name, method in manifest["methods"].items() if not method["own"])
        found["methods"] |= {name for name in derived if any(is_form_of(name, one) for one in own_methods)}
        return cls(**{kind: frozenset(names) for kind, names in found.items()})

    def __bool__(self) -> bool:
        return bool(self.methods or self.metrics or self.models)

    def from_manifest(self, manifest: Manifest) -> Manifest:
        def left(entries: dict[str, Any], kind: str) -> dict[str, Any]:
            return {name: entry for name, entry in entries.items() if name not in getattr(self, kind)}

        def model_left(model: dict[str, Any]) -> dict[str, Any]:
            probe = model["probe"]
            return model | {
                "probe": probe and probe | {kind: left(probe[kind], kind) for kind in ("methods", "metrics")}
            }

        models = {name: model_left(model) for name, model in left(manifest["models"], "models").items()}
        return manifest | {kind: left(manifest[kind], kind) for kind in ("methods", "metrics")} | {"models": models}

    def from_rows(self, table: pa.Table, manifest: Manifest) -> pa.Table:
        metrics = metrics_of(manifest)

        def left(rows: list[Row]) -> list[Row]:
            if rows[0]["model"] in self.models:
                return []
            rows = without_cells(rows, dict.fromkeys(manifest["methods"], self.metrics), metrics)
            return without_methods(rows, self.methods, metrics)

        return _pair_by_pair(table, left) if self else table

    def from_store(self, store: Store, manifest: Manifest) -> Manifest:
        """Removes the rows, and gives the manifest to write next. Until then, they count as not yet computed."""
        store.write_manifest(manifest := migrated(manifest, store.shards()))
        store.tidy(manifest, lambda table: self.from_rows(table, manifest))
        if self.models and (planned := read_planned(store)):
            write_planned(store, {pair: intent for pair, intent in planned.items() if pair[0] not in self.models})
        return self.from_manifest(manifest)


def without_outdated(table: pa.Table, manifest: Manifest) -> pa.Table:
    """The rows with only the cells that are up to date. It is `table` itself if all are."""
    revisions, metrics = Revisions(manifest), metrics_of(manifest)
    kinds = table.group_by(["method", "metrics", "revisions"]).aggregate([]).to_pylist()

    def left(rows: list[Row]) -> list[Row]:
        cells = {row["method"]: revisions.outdated_in(row).intersection(metrics) for row in rows}
        return without_cells(rows, cells, metrics, [row["method"] for row in rows if revisions.has_old_map(row)])

    return _pair_by_pair(table, left) if any(map(revisions.outdated_in, kinds)) else table


def _pair_by_pair(table: pa.Table, edit: Callable[[list[Row]], list[Row]]) -> pa.Table:
    """Edits each pair's rows, in batches, since rows take far more memory as dicts."""
    rows = (row for batch in table.to_batches(4096) for row in batch.to_pylist())
    pairs = itertools.groupby(rows, lambda row: (row["model"], row["image"]))
    edited = (row for _, own in pairs for row in edit(list(own)))
    batches = iter(lambda: list(itertools.islice(edited, 4096)), [])
    return pa.concat_tables([table.schema.empty_table(), *(pa.Table.from_pylist(b, table.schema) for b in batches)])
