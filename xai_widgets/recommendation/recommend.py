"""`recommend`: feeds a model's images to a race, and shows it as it runs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from IPython import get_ipython
from IPython.display import HTML, DisplayHandle
from PIL import Image
from tqdm import tqdm

from xai_widgets.checks import real_number
from xai_widgets.engine.intake import UnknownPreprocessing
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError, describe, is_out_of_memory
from xai_widgets.export import markup
from xai_widgets.images.read import is_of_library
from xai_widgets.methods.names import BUILT_IN as METHODS
from xai_widgets.metrics.built_in import BUILT_IN as METRICS
from xai_widgets.metrics.removal.race import CONTROLS, TOLERANCE
from xai_widgets.metrics.removal.scorer import REMOVAL
from xai_widgets.recommendation.figure import standing_table
from xai_widgets.recommendation.recommendation import Recommendation
from xai_widgets.recommendation.search import MOST_IMAGES, Search
from xai_widgets.recommendation.standing import standing_of
from xai_widgets.records import counted
from xai_widgets.settings import DECLARED
from xai_widgets.study.compute.models import StudyModel, named_models, settings_by_model, takes_volumes
from xai_widgets.study.compute.rows import row_seed
from xai_widgets.study.inputs.images import find_images
from xai_widgets.study.inputs.items import Item, shuffled
from xai_widgets.study.inputs.masks import Masks
from xai_widgets.study.inputs.table import TABLE_SUFFIXES, TableOptions
from xai_widgets.study.inputs.targets import Targets
from xai_widgets.study.run.plan import TRIAL_IMAGES

_READ = {*REMOVAL.depends_on, *(name for method in METHODS for name in method.depends_on)}
_OF_METRICS = {name for scorer in METRICS for name in (*scorer.depends_on, *scorer.counted_by)}
SETTINGS = tuple(name for name in DECLARED if name in _READ or name not in {"metrics", *_OF_METRICS})
_MOST_VISITS = 3 * MOST_IMAGES  # so that images that do not count cannot go on for ever
_SHOW_SECONDS = 0.5


@overload
def recommend(model: Mapping[str, Any], images: Any, **settings: Any) -> dict[str, Recommendation]: ...
@overload
def recommend(model: Any, images: Any, **settings: Any) -> Recommendation: ...


def recommend(
    model: Any,
    images: Any,
    *,
    tolerance: float = TOLERANCE,
    targets: Any = None,
    encoding: str | None = None,
    file_column: str | None = None,
    target_column: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Recommendation | dict[str, Recommendation]:
    """Find the saliency method that best shows which regions a model needs, on as few images as that takes.

    The candidates race in the removal test, on the images in a random order. Losers are dropped as the evidence comes
    in. Interrupting it gives the standing so far.

    Args:
        model: As for `evaluate`, or a mapping from names to models.
        images: As for `compare`, or one image.
        tolerance: Stop once no rival can be ahead by more than this share of the leader's gain.
        targets: The class to explain for each image, as for `compare`; by default the top one.
        encoding, file_column, target_column: How to read a table, as for `compare`.
        progress: Whether to show the race as it runs.
        **settings: Those of `evaluate` that bear on maps or on removal.
            `methods` replaces the candidates, which are otherwise our cheap methods.

    Returns:
        A `Recommendation`, or for a mapping of models a dict of them.

    Example:
        >>> choice = recommend("timm:resnet18.a1_in1k", "photos/")
        >>> print(choice.text)
    """
    tolerance = real_number("tolerance", tolerance, 1.0)
    if unused := [name for name in settings if name in DECLARED and name not in SETTINGS]:
        raise InputError(f"recommend runs only the removal test, and takes no {unused[0]}. Use compare for that.")
    sources = named_models(model) if isinstance(model, Mapping) else {"": model}
    by_model = settings_by_model(list(sources), settings | {"metrics": REMOVAL.name})
    entries = [StudyModel.load(name, sources[name], own, device=own.device) for name, own in by_model.items()]
    options = TableOptions(encoding, file_column)
    found = find_images(
        [images] if _is_one_image(images, entries[0].bench) else images, options, lambda: takes_volumes(entries)
    )
    found = Masks(None).apart_from(found)
    shared = next(iter(by_model.values()))
    items = shuffled(found.items, shared.seed)[:_MOST_VISITS]
    classes = Targets(targets, found, items, column=target_column, reading=options)
    classes.refuse_beside(shared.target)
    files = [os.fspath(path) for path in (*(item.path for item in found.items), classes.file) if path]
    files += [os.fspath(images)] if isinstance(images, str | os.PathLike) else []
    for entry in entries:  # so that the last model's fault does not cost the others' races
        entry.try_out(items, TRIAL_IMAGES)
        if entry.classes and classes.given:
            entry.targets = classes.for_model(entry.name, entry.classes, own_labels=entry.has_own_labels)
    choices, was_interrupted = {}, False
    for entry in entries:
        search = Search(None if settings.get("methods") is None else entry.settings.methods, tolerance)
        name = entry.name or entry.bench.network.name
        with _Screen(name, progress and not was_interrupted) as screen:
            try:
                for _ in () if was_interrupted else _steps(search, entry, items):
                    screen.update(search)
            except KeyboardInterrupt:
                was_interrupted = True
            choices[entry.name] = Recommendation(standing_of(search, is_over=not was_interrupted), name, files)
            screen.finish(choices[entry.name])
    return choices if isinstance(model, Mapping) else choices[""]


def _is_one_image(images: Any, bench: Workbench) -> bool:
    if isinstance(images, str | os.PathLike):
        return Path(images).suffix.lower() not in TABLE_SUFFIXES and os.path.isfile(os.path.expanduser(images))
    if isinstance(images, np.ndarray | torch.Tensor):
        try:
            return images.ndim <= len(bench.intake.shape_of(images.shape))
        except InputError:  # the model takes no such input, so it is a batch
            return False
    is_scan = is_of_library(images, "nibabel.") or is_of_library(images, "pydicom.")
    return is_scan or isinstance(images, Image.Image | bytes) or hasattr(images, "read")


def _steps(search: Search, entry: StudyModel, items: Sequence[Item]) -> Iterator[None]:
    seen = set()
    for item in items:
        image = item.load()
        if image.digest and image.digest in seen:  # a copy is no new evidence
            search.copies += 1
            continue
        seen.add(image.digest)
        try:
            if isinstance(image.decoded, str):
                raise InputError(image.decoded)
            prepared = entry.bench.prepare(Sample(image.decoded, item.name, entry.targets.get(item.name)))
            if len(items) == 1:
                yield from search.on_one_image(Job(prepared, prepared.settings))
            else:
                seed = row_seed(entry.settings.seed, image)
                yield from search.add_image(Job(prepared, prepared.settings.changed(seed=seed)))
        except Exception as error:
            if isinstance(error, UnknownPreprocessing) or is_out_of_memory(error):
                raise
            search.broken.append(describe(error))
        if search.race.is_settled or search.race.count >= MOST_IMAGES:
            return
        if search.failures and not search.candidates and len(search.broken) >= TRIAL_IMAGES:
            break
    if search.failures and not search.candidates:
        raise InputError(f"No candidate gives a map: {next(iter(search.failures.values())).rstrip('.')}.")
    if search.broken and not (search.race.count or search.blind):
        raise InputError(f"No image could be scored: {search.broken[0]}")


class _Screen:
    """The race as a table in a notebook, and elsewhere as a progress line."""

    def __init__(self, model: str, is_shown: bool) -> None:
        in_notebook = hasattr(get_ipython(), "kernel")
        self._handle = DisplayHandle() if is_shown and in_notebook else None
        self._bar = tqdm(desc=model, unit=" images", leave=False, disable=in_notebook or not is_shown)
        self._model, self._count, self._next = model, 0, 0.0

    def __enter__(self) -> _Screen:
        if self._handle:
            self._handle.display(HTML(markup.html_paragraphs([f"{self._model}: starting the race…"])))
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        self._bar.close()
        if self._handle and error:
            self._handle.update(HTML(""))

    def update(self, search: Search) -> None:
        race = search.race
        if race.count == self._count or time.monotonic() < self._next:
            return
        left = f"{sum(name not in CONTROLS for name in race.running)} of {len(race.candidates)} candidates left"
        self._bar.unit = " draws" if search.is_of_one_image else " images"
        self._bar.set_postfix_str(left, refresh=False)
        self._bar.update(race.count - self._count)
        if self._handle:
            standing = standing_of(search, is_over=False)
            line = f"{self._model}: {left} after {counted(race.count, standing.unit)}. Interrupt to stop here."
            body = markup.html_paragraphs([line]) + markup.html_table(standing_table(standing))
            self._handle.update(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'))
        self._count, self._next = race.count, time.monotonic() + _SHOW_SECONDS

    def finish(self, choice: Recommendation) -> None:
        if self._handle:
            choice.show_in(self._handle)
