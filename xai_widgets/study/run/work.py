"""What a planned run has to compute, handed out in tasks; and the rows that their results make."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from xai_widgets.errors import InputError
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.compute.rows import CellBlock, ImageTask, Task
from xai_widgets.study.compute.saved_maps import map_digest, sources_in
from xai_widgets.study.inputs.items import Item, Loaded
from xai_widgets.study.inputs.masks import LoadedMask
from xai_widgets.study.resume.description import refusal
from xai_widgets.study.resume.growth import grown, has_numbers, missing_parts, scored_cells, without_cells
from xai_widgets.study.resume.ledger import ValidRows, Wanted
from xai_widgets.study.run.plan import Plan
from xai_widgets.study.store.layout import Row, joined, split
from xai_widgets.study.store.planned import Intent, Pair, origin
from xai_widgets.study.store.revisions import stamped

_CASTS = {"integer": int, "number": float, "text": str}
Round = dict[Item, list[str]]  # images, each with the models for which it has to be looked at


class Work:
    """Making one reads every image that the study knows by name, and refuses a run that would replace scores."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._ledger, self._options = plan, plan.ledger, plan.options
        self._methods, self._metrics = list(plan.description["methods"]), list(plan.description["metrics"])
        self._saved = sources_in(next(iter(plan.entries.values())).settings.methods)
        self._wanted = Wanted(self._methods, self._metrics, plan.recomputed, plan.options.retry_errors, self._saved_map)
        self.pending: Round = {}
        self.kept: dict[str, str] = {}  # the images whose scores an error did not replace, and that error
        self._outdated: dict[Pair, str] = {}
        self._open: dict[Pair, tuple[ValidRows, Row]] = {}
        # By model and digest, the cells that pictures have got under a new name.
        self._arrived: dict[tuple[str, str], set[tuple[str, str]]] = {}
        self._names = {item.name for item in plan.images.items}
        self._exists = functools.cache(os.path.exists)
        strangers = [item for item in plan.items if not self._sort_out(item)]
        if strangers:
            raise _other_pictures(strangers)
        self._refuse_lost_masks()
        if plan.manifest["settings"]["mask_label"] is None and self._mask_metrics:
            plan.masks.refuse_unclear(self.pending)

    @property
    def _mask_metrics(self) -> list[str]:
        return [name for name in self._metrics if self._ledger.metrics[name].uses_mask]

    def _saved_map(self, method: str, model: str, image: str) -> str | None:
        return map_digest(self._saved[method], model, image) if method in self._saved else None

    def _refuse_lost_masks(self) -> None:
        """Cells that need a mask are never filled with 'no mask' beside those that had one."""
        metrics = self._mask_metrics
        for item in filter(self.plan.masks.is_lost, self.pending if metrics else ()):
            for model in self.pending[item]:
                known = self._known(self.plan.entries[model], item, item.digest(), self.plan.masks.identify(item))
                held = self._ledger.valid_rows((model, item.name), known, self._wanted)
                if missing_parts(held.rows, self._methods, metrics, held.due):
                    raise InputError(
                        f"New cells need the mask of {item.name}, which has moved, has changed or was no single file. "
                        "Nothing was changed. Pass masks (--masks), or mask, again, or drop the metrics that use it."
                    )

    def _sort_out(self, item: Item) -> bool:
        """Notes what the item needs. False if it is another picture, from another place, than its scored rows'."""
        pairs = self._ledger.pairs
        stored = {
            model: pairs[model, item.name] for model in self.plan.manifest["models"] if (model, item.name) in pairs
        }
        digest = item.digest() if stored else ""
        mask = self.plan.masks.identify(item) if stored else LoadedMask()
        for model, before in stored.items():
            pair = model, item.name
            if not (before.is_scored and digest):
                continue
            is_edited, mask_before = digest != before.digest, self._ledger.value(pair, "mask_digest")
            if is_edited and not self._options.overwrite and not _is_same_place(item.place, before.path):
                return False
            if is_edited or (model in self.plan.entries and self.plan.masks.given and mask.digest != mask_before):
                self._outdated[pair] = origin(before.digest, mask_before)
        for model, entry in self.plan.entries.items():
            if before := stored.get(model):  # type: ignore[assignment]
                if before.is_scored and not digest:  # away for now
                    continue
                known = self._known(entry, item, digest, mask)
                if before.is_scored and digest == before.digest and known.get("target", before.target) != before.target:
                    self._refuse_other_target(item, before.target, known["target"])
                if self._ledger.is_settled((model, item.name), known, self._wanted):
                    continue
            self.pending.setdefault(item, []).append(model)
        return True

    def _refuse_other_target(self, item: Item, before: int | None, now: int) -> None:
        if not self._options.overwrite:
            raise refusal(
                [f"targets gave class {before} for {item.name}, and now give {now}"],
                "Restore that, pass overwrite=True (--overwrite) to compute such images again",
            )

    def _known(self, entry: StudyModel, item: Item, digest: str, mask: LoadedMask) -> Row:
        """What this run says of the image without computing anything. What it does not say stays as it is stored."""
        known: Row = {"digest": digest} | ({"path": item.place} if item.path else {})
        if item.name in entry.targets:
            known["target"] = entry.targets[item.name]
        if entry.classes is not None and item.name in entry.truth:
            known |= {"truth": entry.truth[item.name], "truth_label": entry.classes.label(entry.truth[item.name])}
        if mask.digest is not None:
            known |= {"mask_digest": mask.digest, "mask_path": mask.path}
        for title, cell in (item.details or {}).items():
            column = self.plan.detail_names[title]
            known[column] = None if cell is None else _CASTS[self.plan.manifest["details"][column]](cell)
        return known

    @property
    def size(self) -> int:
        """The number of pairs of model and image."""
        return len(self.plan.items) * len(self.plan.entries)

    @property
    def images_at_once(self) -> int:
        return max(entry.at_once for entry in self.plan.entries.values())

    def _is_gone(self, image: str, path: str | None) -> bool:
        return image not in self._names and path is not None and not self._exists(path)

    def planned(self, before: dict[Pair, Intent]) -> dict[Pair, Intent]:
        """All pairs that the study is to have, from those that earlier runs planned."""
        planned = {pair: Intent(stored.path) for pair, stored in self._ledger.pairs.items()} | before
        own = {item.name for item in self.plan.items}
        for item in self.plan.sample:
            for pair in ((model, item.name) for model in self.plan.entries):
                outdated = None if item.name in own or pair not in planned else planned[pair].outdated
                planned[pair] = Intent(item.place, outdated)
        planned |= {pair: planned[pair]._replace(outdated=source) for pair, source in self._outdated.items()}
        return {pair: intent for pair, intent in planned.items() if not self._is_gone(pair[1], intent.path)}

    def left_behind(self) -> set[tuple[str, str, str]]:
        """The model, name and digest of rows whose file is gone: those without scores, and those of a renamed one."""

        def has_moved_on(pair: Pair, digest: str) -> bool:
            arrived = self._arrived.get((pair[0], digest))
            return arrived is not None and arrived >= scored_cells(self._ledger.rows(pair), self._ledger.metrics)

        return {
            (*pair, stored.digest)
            for pair, stored in self._ledger.pairs.items()
            if self._is_gone(pair[1], stored.path) and (not stored.is_scored or has_moved_on(pair, stored.digest))
        }

    def tasks(self, batch: Round, *, decode: bool) -> Iterator[Task]:
        """Image by image, so that an unfinished study has all models. The next images are read meanwhile."""
        items, step = list(batch), self.images_at_once

        def read(first: int) -> list[tuple[Item, Loaded, LoadedMask]]:
            loaded = [(item, item.load(), self.plan.masks.load(item)) for item in items[first : first + step]]
            for _, image, _ in loaded if decode and not self._ledger.pairs else ():
                image.decoded  # noqa: B018
            return loaded

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read, 0)
            for first in range(0, len(items), step):
                loaded, coming = coming.result(), reader.submit(read, first + step)
                for entry in self.plan.entries.values():
                    yield from self.tasks_of(entry, [one for one in loaded if entry.name in batch[one[0]]])

    def tasks_of(self, entry: StudyModel, loaded: list[tuple[Item, Loaded, LoadedMask]]) -> Iterator[Task]:
        """A task without parts needs no model: its rows have only to be written again."""
        by_parts: dict[tuple[CellBlock, ...], list[ImageTask]] = defaultdict(list)
        for item, image, mask in loaded:
            pair, known = (entry.name, item.name), self._known(entry, item, image.digest, mask)
            held = self._ledger.valid_rows(pair, known, self._wanted)
            self._open[pair] = held, known
            # Rounding must not make another class the top one for the cells that are added.
            target = known.get("target", next((row["target"] for row in held.rows if row["target"] is not None), None))
            parts = missing_parts(held.rows, self._methods, self._metrics, held.due)
            by_parts[parts].append(ImageTask(image, target, mask))
        for parts, requests in by_parts.items():
            for start in range(0, len(requests), entry.at_once):
                yield Task(entry.name, requests[start : start + entry.at_once], parts)

    def rows_of(self, task: Task, computed: list[Row]) -> Iterator[list[Row]]:
        """The whole rows of each of the task's images; none where errors would replace scores."""
        for request in task.requests:
            pair = task.model, request.image.name
            held, known = self._open.pop(pair)
            rows = self._succeeded(held, [row for row in computed if row["image"] == pair[1]])
            before = self._ledger.pairs.get(pair)
            is_scored = any(not row["error"] or has_numbers(row, self._ledger.metrics.values()) for row in rows)
            if before and before.is_scored and not is_scored and not (self._options.overwrite and known["digest"]):
                self.kept[pair[1]] = rows[0]["error"]
                continue
            if is_scored and (before is None or before.digest != known["digest"]):
                cells = scored_cells(rows, self._ledger.metrics)
                self._arrived.setdefault((task.model, known["digest"]), set()).update(cells)
            said = self._said_before(pair, held, known)
            yield [self._marked(row | said | known) for row in rows]

    def _succeeded(self, held: ValidRows, computed: list[Row]) -> list[Row]:
        """The held rows with the computed cells put in. A number makes way for an error only under `overwrite`."""
        metrics, revisions = self._ledger.metrics, self._ledger.revisions
        at_stake = set() if self._options.overwrite else scored_cells(held.rows, metrics)
        accepted: list[Row] = []
        arriving: dict[str, set[str]] = defaultdict(set)
        for new in computed:
            names = set(split(new["metrics"]))
            for name in [name for name in names if (new["method"], name) in at_stake]:
                if (error := new.get(metrics[name].error) or new["error"]) and not has_numbers(new, [metrics[name]]):
                    self.kept[new["image"]] = error
                    names.remove(name)
            if names:
                accepted.append(new | {"metrics": joined(names)})
                arriving[new["method"]] |= names
        replaced = {method: cells for method, due in held.due.items() if (cells := due & arriving[method])}
        rows = without_cells(held.rows, replaced, metrics, held.new_maps & replaced.keys())
        return [
            stamped(row, {name: revisions.current(row["method"], name) for name in arriving[row["method"]]})
            for row in grown(rows, accepted, metrics, replaced)
        ]

    def _said_before(self, pair: Pair, held: ValidRows, known: Row) -> Row:
        """What earlier runs said of the image. It stays when all its rows are new, unless it is another image now."""
        before, rows = self._ledger.pairs.get(pair), held.rows
        if before and (before.digest == known["digest"] or _is_same_place(known.get("path"), before.path)):
            rows = self._ledger.rows(pair)
        columns = ("path", "truth", "truth_label", *self.plan.manifest["details"])
        return {column: rows[0][column] for column in columns} if rows else {}

    def _marked(self, row: Row) -> Row:
        truth = row.get("truth")
        truth = row.get("target") if truth is None and self.plan.targets.given else truth
        return row | {"correct": None if truth is None or row.get("predicted") is None else row["predicted"] == truth}


def _is_same_place(now: str | None, before: str | None) -> bool:
    return now is not None and before is not None and os.path.realpath(now) == os.path.realpath(before)


def _other_pictures(items: list[Item]) -> InputError:
    first = items[0]
    return InputError(
        f"The study has scores for other pictures under the names of {len(items):,} of these images, such as "
        f"{first.name!r}{f' (now {first.place})' if first.place else ''}. Nothing was changed. To keep both, choose "
        "another folder for out, or give these images names of their own, as the keys of a mapping. "
        "To replace the stored rows, pass overwrite=True (--overwrite)."
    )
