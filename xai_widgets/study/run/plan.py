"""Reads what a run is given, and refuses it unless its rows would belong with the study's. It writes nothing."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from xai_widgets.checks import choice, whole_number
from xai_widgets.errors import InputError, warn
from xai_widgets.from_plain import plain
from xai_widgets.images.read import printable
from xai_widgets.settings import MAX_SEED
from xai_widgets.study.compute.models import (
    StudyModel,
    named_models,
    refuse_unknown_layers,
    settings_by_model,
    takes_volumes,
)
from xai_widgets.study.inputs.images import find_images
from xai_widgets.study.inputs.items import ImageSet, Item, shuffled, stable_number
from xai_widgets.study.inputs.masks import Masks, moved_masks
from xai_widgets.study.inputs.table import TableOptions
from xai_widgets.study.inputs.targets import Targets
from xai_widgets.study.resume.checks import Checks, stored_probe
from xai_widgets.study.resume.description import (
    completed,
    describe_run,
    merged,
    refusal,
    refuse_declared,
    with_inputs_of,
)
from xai_widgets.study.resume.dropping import Drop, without_outdated
from xai_widgets.study.resume.ledger import Ledger
from xai_widgets.study.resume.naming import named_as_before
from xai_widgets.study.resume.probe import take_probe
from xai_widgets.study.store.folder import Contents, Store
from xai_widgets.study.store.layout import columns_of, schema_of
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.revisions import Revisions
from xai_widgets.study.store.shards import conformed

TRIAL_IMAGES = 8


@dataclass(frozen=True)
class Options:
    """The keywords of `compare` that say what to compute, beside the settings."""

    targets: Any = None
    truth: Any = None
    masks: Any = None
    limit: int | None = None
    until: str | None = None
    shard: Any = None
    retry_errors: bool = False
    recompute: Any = None
    overwrite: bool = False
    encoding: str | None = None
    file_column: str | None = None
    target_column: str | None = None
    truth_column: str | None = None


def parse_shard(shard: Any) -> tuple[int, int]:
    text = "0/1" if shard is None else "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard)
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None or int(match[2]) == 0 or int(match[1]) > int(match[2]):
        raise InputError(f"shard is {shard!r}. Write I/N, with I from 0 to N−1 or from 1 to N, such as 3/8.")
    return int(match[1]) % int(match[2]), int(match[2])


def _spread_first(items: list[Item]) -> list[Item]:
    """A run is judged by its first images, which must not all come from one bad corner of the folder."""
    return list(dict.fromkeys([*items[:: max(1, len(items) // TRIAL_IMAGES)][:TRIAL_IMAGES], *items]))


class Plan:
    def __init__(
        self, store: Store, models: Any, images: Any, keywords: Mapping[str, Any], options: Options, *, remote: bool
    ) -> None:
        self.store, self.options, self.shard = store, options, parse_shard(options.shard)
        sources, contents = named_models(models), store.read()
        stored = contents.manifest if contents else None
        if keywords.get("region") is not None:
            raise InputError("A study takes no region: it explains each class where it is found. Use evaluate for one.")
        self.masks = Masks(options.masks, keywords.get("mask"))
        keywords = {name: value for name, value in keywords.items() if name != "mask"}
        named = [name for name, value in keywords.items() if value is not None]
        settings = {
            name: completed(own, named, stored, name, self.masks.given)
            for name, own in settings_by_model(list(sources), keywords).items()
        }
        first = next(iter(settings.values()))
        self.seed = first.seed
        self._check_until(first.metrics or ())
        self.recomputed = self._recomputed(stored, first.metrics or ())
        self.damaged = contents.damaged if contents else {}
        reading = TableOptions(options.encoding, options.file_column)

        @functools.cache
        def entries() -> dict[str, StudyModel]:  # as late as can be, so that a wrong path fails before a slow load
            device = "cpu" if remote else first.device
            return {name: StudyModel.load(name, one, settings[name], device=device) for name, one in sources.items()}

        root = self._find(find_images(images, reading, lambda: takes_volumes(entries().values())), contents)
        self.targets = Targets(options.targets, self.images, self.items, column=options.target_column, reading=reading)
        truth = options.truth
        if truth is None and options.truth_column is not None and self.images.table is None:
            truth = self.targets.table
        self.truth = Targets(
            truth, self.images, self.items, keyword="truth", column=options.truth_column, reading=reading
        )
        self.targets.refuse_beside(first.target)
        self.entries = entries()
        for name in self.entries.keys() & (stored["models"] if stored else ()):
            self.entries[name].go_on_with(stored and stored["models"][name]["preprocess"])
        self.description = describe_run(list(self.entries.values()), len(self.sample), targets=self.targets.given)
        before = None if stored is None else self.recomputed.from_manifest(stored)
        self._refuse_declared(before)
        for entry in self.entries.values():
            self._try_out(entry, before)
            self._settle_truth(entry, contents)
        refuse_unknown_layers(self.entries.values(), stored["methods"] if stored else ())
        self.description = with_inputs_of(self.description, list(self.entries.values()))
        self._describe_inputs(before, root)
        self.manifest = merged(before, self.description)
        schema = schema_of(self.manifest)
        rows = conformed(contents.rows, schema) if contents else schema.empty_table()
        current = without_outdated(rows, self.manifest)
        self.ledger = Ledger(self.manifest, rows)
        self._checks = self._checks_on(self.recomputed.from_rows(current, self.manifest), rows)
        self.joined_with(before)
        if stored is not None and self.recomputed:
            self._revise(stored, self._checks_on(current, rows))
            self.ledger = Ledger(self.manifest, rows)

    def _check_until(self, metrics: tuple[Any, ...]) -> None:
        if self.options.until is None:
            return
        choice("until", self.options.until, ("settled",))
        if "removal" not in metrics:
            raise InputError(
                "until='settled' waits for ★, which the removal test gives. Add 'removal' to metrics (--metrics), or "
                "leave out until."
            )
        if self.shard[1] > 1:
            raise InputError(
                "until='settled' judges all images together, and a shard has only its own. Leave out shard or until; "
                "to share the work, pass engine='ray' (--ray)."
            )

    def _checks_on(self, rows: pa.Table, stored: pa.Table) -> Checks:
        ledger = self.ledger if rows is stored else Ledger(self.manifest, rows)
        return Checks(ledger, self.entries, self.images.items, self.masks)

    def _revise(self, stored: Manifest, checks: Checks) -> None:
        """Tries what is to be recomputed. Its stored cells become outdated, unless it is ours and its settings stay."""
        changed, run = [], self.description
        has_other_settings = stored["settings"] != run["settings"]
        for kind in ("methods", "metrics"):
            for name in sorted(getattr(self.recomputed, kind)):
                checks.refuse_what_fails(kind, name)
                if has_other_settings or stored[kind][name]["own"] or run[kind][name]["own"]:
                    changed.append(((kind,), name))
        if revised := Drop.of(stored, changed):
            raised = Revisions(stored).raised(revised.methods, revised.metrics)
            self.manifest["revisions"] = self.description["revisions"] = raised

    def joined_with(self, stored: Manifest | None) -> Manifest:
        """The manifest once this run has joined. Another run may have changed it since this one was planned."""
        if stored is not None:
            self._refuse_declared(stored)
            self._checks.refuse_changes(stored, self.description)
            self._refuse_other_targets(stored)
        return merged(stored, self.description)

    def _recomputed(self, stored: Manifest | None, metrics: tuple[Any, ...]) -> Drop:
        if stored is None or not self.options.recompute:
            return Drop()
        if self.shard[1] > 1:
            raise InputError(
                "With recompute, each shard would undo the others. Call Study.open(out).drop(...) once (xai-widgets "
                "drop), then run the shards without it."
            )
        drop = Drop.of(stored, [(("methods", "metrics"), self.options.recompute)])
        if absent := drop.metrics - {getattr(metric, "name", metric) for metric in metrics}:
            raise InputError(f"To compute your metric {min(absent)} again, pass it in metrics.")
        return drop

    def _find(self, found: ImageSet, contents: Contents | None) -> Path | None:
        """Sets `images`, all that are given; `sample`, those within the limit; and `items`, this shard's of them."""
        root, inputs = (contents.manifest["image_root"], contents.manifest["inputs"]) if contents else (None, [])
        moved = moved_masks(contents.rows, inputs, root, found.root) if contents else {}
        self._moved_inputs = [Path(moved[path]) for path in inputs if path in moved]
        # The masks of an earlier run are no images either, in case this one is given none.
        folders = [*(Path(path) for path in inputs if os.path.isdir(path)), *self._moved_inputs]
        files = contents.rows["mask_path"].unique().to_pylist() if contents else []
        found = self.masks.apart_from(found, folders, [*files, *moved.values()])
        stored = contents.rows.select(["image", "digest", "path"]).to_pydict().values() if contents else ()
        known = {name: (digest, path) for name, digest, path in zip(*stored, strict=True)}
        self.images, root = named_as_before(found, root and Path(root), known, overwrite=self.options.overwrite)
        self.masks = self.masks.matched(self.images)
        self.masks = self.masks.remembering(contents.rows, moved) if contents else self.masks
        self.sample = self.images.items
        if self.options.limit is not None:  # the head of one fixed shuffle, so that a larger limit extends a smaller
            self.sample = shuffled(self.sample, self.seed)[: whole_number("limit", self.options.limit, 1, MAX_SEED)]
        part, parts = self.shard
        self.items = _spread_first([item for item in self.sample if stable_number(item.name) % parts == part])
        return root

    def _describe_inputs(self, stored: Manifest | None, root: Path | None) -> None:
        """A table's column whose name the rows have already is carried as `table_<name>`."""
        table = self.images.table.source if self.images.table else None
        inputs = (table, self.targets.file, self.truth.file, self.masks.folder, *self._moved_inputs)
        self.description["inputs"] = list(dict.fromkeys(printable(str(one)) for one in inputs if isinstance(one, Path)))
        self.description["image_root"] = root and printable(str(root))
        taken = dict(columns_of(merged(stored, self.description) | {"details": {}}))
        self.detail_names = {name: f"table_{name}" if name in taken else name for name in self.images.detail_types}
        self.description["details"] = {own: self.images.detail_types[name] for name, own in self.detail_names.items()}

    def _refuse_declared(self, stored: Manifest | None) -> None:
        if stored:
            refuse_declared(stored, self.description, list(self.entries.values()), self.sample, self.recomputed)

    def _try_out(self, entry: StudyModel, stored: Manifest | None) -> None:
        x = entry.try_out(_spread_first(self.sample), TRIAL_IMAGES)
        for note in entry.device_notes:  # the rows have it too, but only after the long wait
            warn(f"{entry.name}: {note}")
        if entry.classes is not None:
            entry.targets = self.targets.for_model(entry.name, entry.classes, own_labels=entry.has_own_labels)
            entry.truth = self.truth.for_model(entry.name, entry.classes, own_labels=entry.has_own_labels)
        if (like := stored_probe(stored, entry.name) or x) is not None:
            entry.probe = take_probe(entry.bench, like)
        self.description["models"][entry.name] |= {"probe": entry.probe and plain(entry.probe), "task": entry.task}

    def _settle_truth(self, entry: StudyModel, contents: Contents | None) -> None:
        """The true classes are the targets, unless this run or an earlier one was given them."""
        was_given = contents and contents.manifest["models"].get(entry.name, {}).get("truth")
        self.description["models"][entry.name]["truth"] = is_given = bool(self.truth.given or was_given)
        entry.truth = entry.truth if is_given else entry.targets

    def _refuse_other_targets(self, stored: Manifest) -> None:
        for name in self.entries.keys() & stored["models"].keys():
            if stored["models"][name]["targets"] not in (None, given := self.targets.given):
                raise refusal(
                    [f"targets were {'not ' if given else ''}given, and now are{' not' if not given else ''}"]
                )
