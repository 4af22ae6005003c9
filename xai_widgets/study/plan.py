"""Works out what a run has to compute, and hands it out in tasks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage
from xai_widgets.errors import InputError
from xai_widgets.settings import MAX_SEED, whole_number
from xai_widgets.study import manifest
from xai_widgets.study.entries import Entry, named_models, settings_by_model
from xai_widgets.study.images import Collection, Item, Loaded, find_images, stable_number
from xai_widgets.study.rows import Task, compute, images_at_once
from xai_widgets.study.store import KEY, Store
from xai_widgets.study.targets import Targets

_TRIAL_IMAGES = 8


def parse_shard(shard: Any) -> tuple[int, int]:
    match = re.fullmatch(
        r"(\d+)/(\d+)",
        "0/1" if shard is None else "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard),
    )
    if match is None or int(match[2]) == 0 or int(match[1]) > int(match[2]):
        raise InputError(f"shard is {shard!r}. Write I/N, with I from 0 to N−1 or from 1 to N, such as 3/8.")
    return int(match[1]) % int(match[2]), int(match[2])


class Plan:
    def __init__(
        self,
        store: Store,
        models: Any,
        images: Any,
        keywords: Mapping[str, Any],
        *,
        targets: Any,
        limit: int | None,
        shard: tuple[int, int],
        retry_errors: bool,
        remote: bool,
    ) -> None:
        sources = named_models(models)
        settings = settings_by_model(list(sources), keywords)
        first = next(iter(settings.values()))
        if targets is not None and first.target is not None:
            raise InputError("Both target and targets are given. Give one class for all images, or a class for each.")
        self.store = store
        stored = store.frame([*KEY, "digest", "error", "target", "correct"])
        self.images = self._named_as_before(find_images(images).without(store.folder), stored)
        sample = self.images.items
        if limit is not None:  # the head of one fixed shuffle, so that a larger limit extends a smaller one
            sample = sorted(sample, key=lambda item: stable_number(first.seed, item.name))[
                : whole_number("limit", limit, 1, MAX_SEED)
            ]
        self.items = [item for item in sample if stable_number(item.name) % shard[1] == shard[0]]
        wanted = Targets(targets, self.images, self.items)
        self.entries = {
            name: Entry.load(name, source, settings[name], device="cpu" if remote else first.device)
            for name, source in sources.items()
        }
        self.description = manifest.describe_run(list(self.entries.values()), self.images.root, len(sample))
        self._verified: dict[str, bool] = {}
        self.merged_manifest()
        for entry in self.entries.values():
            self._try_out(entry, wanted)
        self._refuse_other_targets(stored, wanted)
        pairs = stored.assign(failed=stored.error.notna()).groupby(KEY[:2]).agg({"digest": "first", "failed": "any"})
        self._done: dict[tuple[str, str], str] = (pairs[~pairs.failed] if retry_errors else pairs).digest.to_dict()

    def _named_as_before(self, images: Collection, stored: pd.DataFrame) -> Collection:
        """Keeps files' names stable when the run starts from another folder than the study did."""
        before = (self.store.manifest() or {}).get("image_root")
        if before is None or images.root is None or (root := Path(before)) == images.root:
            return images
        if root.is_relative_to(images.root) or images.root.is_relative_to(root):
            return images.named_from(root)
        digests = dict(zip(stored.image, stored.digest, strict=True))
        namesakes = [item for item in images.items if item.name in digests]
        has_moved = not namesakes or any(item.load().digest == digests[item.name] for item in namesakes)
        return images if has_moved else images.named_from(root)

    def merged_manifest(self) -> dict[str, Any]:
        return manifest.merged(
            self.store.manifest(), self.description, list(self.entries.values()), self._gives_stored_rows
        )

    def _gives_stored_rows(self, method: str) -> bool:
        """Whether a method whose code looks different still gives a row that it gave before."""
        if method not in self._verified:
            stored = self.store.frame([*KEY, "digest", "error", "target", "infidelity", "sensitivity_abs"])
            good = stored[(stored.method == method) & stored.error.isna()]
            self._verified[method] = good.empty
            items = {item.name: item for item in self.images.items}
            for row in good[good.model.isin(list(self.entries)) & good.image.isin(list(items))].itertuples():
                if (image := items[row.image].load()).digest == row.digest:
                    rows = compute(self.entries[row.model].bench, Task(row.model, [(image, int(row.target))]))
                    again = next(one for one in rows if one["method"] == method)
                    self._verified[method] = all(
                        pd.isna(old := getattr(row, key))
                        or math.isclose(again.get(key) or 0, old, rel_tol=1e-3, abs_tol=1e-12)
                        for key in ("infidelity", "sensitivity_abs")
                    )
                    break
        return self._verified[method]

    def _try_out(self, entry: Entry, wanted: Targets) -> None:
        """A fault of the model or its settings stops the run here. A fault of one image must not."""
        failures = []
        for item in self.items:
            if isinstance(decoded := item.load().decoded, str):
                continue
            try:
                prepared = PreparedImage(entry.bench, entry.bench.intake.prepare(decoded, item.name))
                Job(prepared, entry.bench.settings)
            except InputError as error:
                failures.append(error)
                if len(failures) < _TRIAL_IMAGES:
                    continue
                break
            entry.at_once = images_at_once(entry.bench, prepared.classifier)
            entry.targets = wanted.for_model(
                entry.name, prepared.labels, prepared.classifier.classes, own_labels=entry.settings.labels is not None
            )
            return
        if failures:
            raise InputError(f"Model {entry.name}: {failures[0]}") from failures[0]

    def _refuse_other_targets(self, stored: pd.DataFrame, wanted: Targets) -> None:
        items = {item.name: item for item in self.items}
        rows = stored[stored.error.isna() & stored.model.isin(list(self.entries))].drop_duplicates(KEY[:2])
        if len(rows) and rows.correct.notna().any() != wanted.given:
            raise manifest.refusal(
                [f"targets were {'not ' * wanted.given}given, and now are{' not' * (not wanted.given)}"]
            )
        for row in rows.itertuples() if wanted.given else ():
            now = self.entries[row.model].targets.get(row.image, row.target)
            if now != row.target and items[row.image].load().digest == row.digest:
                raise manifest.refusal([f"targets gave class {row.target} for {row.image}, and now give {now}"])

    @property
    def size(self) -> int:
        return len(self.items) * len(self.entries)

    @property
    def images_at_once(self) -> int:
        return max(entry.at_once for entry in self.entries.values())

    def not_yet_stored(self) -> dict[str, list[Item]]:
        """By name alone: an image that has changed is found only when it is read."""
        return {name: [item for item in self.items if (name, item.name) not in self._done] for name in self.entries}

    def tasks(self, *, decode: bool) -> Iterator[Task]:
        """Image by image, so that an unfinished study has all models. The next images are read meanwhile."""

        def lacking(image: Loaded) -> list[str]:
            return [name for name in self.entries if self._done.get((name, image.name)) != image.digest]

        def read(first: int) -> list[Loaded]:
            images = [item.load() for item in self.items[first : first + self.images_at_once]]
            for image in filter(lacking, images) if decode else ():
                image.decoded  # noqa: B018
            return images

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read, 0)
            for first in range(0, len(self.items), self.images_at_once):
                images, coming = coming.result(), reader.submit(read, first + self.images_at_once)
                for name, entry in self.entries.items():
                    todo = [(image, entry.targets.get(image.name)) for image in images if name in lacking(image)]
                    for start in range(0, len(todo), entry.at_once):
                        yield Task(name, todo[start : start + entry.at_once])
