"""What a reader needs to know about a table's numbers, in plain text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import pandas as pd

from xai_widgets.axes import ELEMENTS, size_in_words
from xai_widgets.metrics.altered import FLAT
from xai_widgets.records import counted, in_words
from xai_widgets.scoring.assemble import IS_BLANK
from xai_widgets.settings import SCALES
from xai_widgets.study.paper.chosen import Chosen
from xai_widgets.study.store.layout import metrics_of, notes_in
from xai_widgets.study.store.manifest import settings_of
from xai_widgets.study.store.scales import other_scales_in_words

_MOST_EXCEPTIONS = 4  # that are listed one by one


def _for_each_model(chosen: Chosen, fact: Callable[[str], str]) -> str:
    """The fact in words: once if the models agree, and else with their names."""
    models = defaultdict(list)
    for model in chosen.models:
        models[fact(model)].append(chosen.title(model, model))
    if len(models) == 1:
        return next(iter(models))
    return in_words(f"{text} for {in_words(own)}" for text, own in models.items())


def _scored(chosen: Chosen, model: str) -> pd.DataFrame:
    rows = chosen.of_model(model)
    return rows[rows[[column.key for column in chosen.columns]].notna().any(axis=1)]


def _size(chosen: Chosen, model: str) -> str:
    sizes = sorted(_scored(chosen, model).input_size.dropna().unique(), key=lambda s: [*map(int, s.split("×"))])
    if not sizes and (probe := chosen.view.manifest["models"][model]["probe"]):
        sizes = [size_in_words(probe["shape"][1:])]
    if not sizes:  # a version 1 study
        return "the model's input size"
    noun = ELEMENTS[sizes[0].count("×") + 1]
    return f"{sizes[0]} {noun}" if len(sizes) == 1 else f"{len(sizes):,} sizes from {sizes[0]} to {sizes[-1]} {noun}"


def _target(chosen: Chosen, model: str) -> str:
    manifest, rows = chosen.view.manifest, _scored(chosen, model)
    were_given = manifest["models"][model]["targets"]
    if manifest["models"][model]["output"] == "value":
        if len(labels := rows.target_label.dropna().unique()) == 1:
            return f"the value of {labels[0]}"
        return "the image's labelled output" if were_given else "the largest output"
    task, target = manifest["models"][model].get("task"), manifest["settings"]["target"]
    named = None if target is None else f"the class {next(iter(rows.target_label.dropna()), target)}"
    chosen_class = "the image's labelled class" if were_given else named
    if task == "segmenter":
        chosen_class = chosen_class or "the largest class other than the background"
        return f"the mean logit of {chosen_class}, over the pixels where it is predicted"
    if task == "detector":
        which = f"the top detection of {chosen_class}" if chosen_class else "the top detection"
        which = f"detection number {target + 1} by score" if isinstance(target, int) else which
        return f"{which}, as the highest IoU × score among the boxes of its class"
    return chosen_class or "the predicted class"


def setting(chosen: Chosen) -> str:
    def images(model: str) -> str:
        count = _scored(chosen, model).image.nunique()
        return f"{counted(count, 'image')}"

    return (
        f"Means ± 95% confidence intervals over {_for_each_model(chosen, images)}, at "
        f"{_for_each_model(chosen, lambda model: _size(chosen, model))}. "
        f"Each map explains {_for_each_model(chosen, lambda model: _target(chosen, model))}."
    )


def choices(chosen: Chosen) -> str:
    """The fill, the baseline and the layer, as far as the table's numbers depend on them."""
    settings = settings_of(chosen.view.manifest)
    of_methods = {name for method in chosen.methods.values() for name in method.settings}
    of_metrics = {name for column in chosen.columns for name in chosen.metric_of(column).depends_on}
    parts = [f"a {settings.fill_in_words} for removal"] if "fill" in of_metrics else []
    parts += [f"a {settings.baseline_in_words}"] if "baseline" in of_methods | of_metrics else []
    parts += [chosen.view.layers({m: chosen.title(m, m) for m in chosen.models})] if "layer" in of_methods else []
    others = other_scales_in_words(chosen.view.manifest, {m: chosen.title(m, m) for m in chosen.models})
    parts += [others] if others and of_metrics & set(SCALES) else []
    return f"We use {in_words(parts)}." if parts else ""


def steps(chosen: Chosen) -> str:
    """The area under a curve changes with them, so a reader needs them to compare it with another paper's."""
    if not any("curve_steps" in chosen.metric_of(column).depends_on for column in chosen.columns):
        return ""
    count = chosen.view.manifest["settings"]["curve_steps"]
    return f"Curves have {counted(count, 'step')}."


def _is_blank(chosen: Chosen, rows: pd.DataFrame, method: str) -> pd.Series:
    """Whether each row's map is all zero, or has no order."""
    errors = [metric.error for metric in metrics_of(chosen.view.manifest).values()]
    notes = (notes_in(*cells) for cells in rows[["notes", "note_tags"]].fillna("").itertuples(index=False))
    is_zero = [any(note.code == IS_BLANK and method in note.methods for note in own) for own in notes]
    return rows[errors].eq(FLAT).any(axis=1) | pd.Series(is_zero, rows.index, bool)


def _shortfall(chosen: Chosen, model: str, method: str) -> tuple[int, dict[int, list[str]]]:
    """Its number of blank maps, and the columns that have fewer images than the model, by that count."""
    rows, total, fewer = chosen.of_model(model), _scored(chosen, model).image.nunique(), defaultdict(list)
    own = rows[rows["method"] == method]
    for column in chosen.columns:
        if 0 < (count := int(own[column.key].count())) < total:
            fewer[count].append(chosen.title(column.key, column.label))
    return int(_is_blank(chosen, own, method).sum()), fewer


def exceptions(chosen: Chosen) -> str:
    """The methods that have blank maps, or fewer images than their model."""
    found = {(model, name): _shortfall(chosen, model, name) for model in chosen.models for name in chosen.methods}
    models = defaultdict(list)
    for (model, name), (blanks, fewer) in found.items():
        counts = ", ".join(
            f"n = {count:,}" + (f" for {in_words(labels)}" if len(labels) < len(chosen.columns) else "")
            for count, labels in fewer.items()
        )
        text = f"{counted(blanks, 'blank map')}" + (f" ({counts})" if counts else "") if blanks else counts
        if text:
            models[chosen.title(name, chosen.methods[name].title), text].append(chosen.title(model, model))

    def where(own: list[str]) -> str:
        return (
            f" on {'each model' if len(own) == len(chosen.models) else in_words(own)}" if len(chosen.models) > 1 else ""
        )

    if len(models) <= _MOST_EXCEPTIONS:
        return " ".join(f"{title} has {text}{where(own)}." for (title, text), own in models.items())
    blanks = sum(own for own, _ in found.values())
    fewest = min((count for _, fewer in found.values() for count in fewer), default=0)
    sentences = [f"In all, {blanks:,} maps are blank."] if blanks else []
    return " ".join(sentences + ([f"Some means are over fewer images, down to n = {fewest:,}."] if fewest else []))


def unseen(chosen: Chosen) -> str:
    """On how many images a test could not see the evidence."""
    sentences = []
    for column in chosen.columns:
        reasons = {model: chosen.unseen(model, column) for model in chosen.models}
        if not (found := {model: own for model, own in reasons.items() if own.count()}):
            continue
        counts = (
            f"{own.count():,} of {counted(len(own), 'image')}"
            + (f" for {chosen.title(model, model)}" if len(reasons) > 1 else "")
            for model, own in found.items()
        )
        label, why = chosen.title(column.key, column.label), next(iter(found.values())).dropna().iloc[0]
        sentences.append(f"{label} cannot see the evidence on {in_words(counts)}, where {why}. Its means include them.")
        if any(chosen.is_blind(model, column) for model in found):
            sentences.append("Where they are the majority, no method is starred.")
    return " ".join(sentences)


def chance(chosen: Chosen) -> str:
    labels = defaultdict(list)
    for column in chosen.columns:
        if any(chosen.chance(model, column) is not None for model in chosen.models):
            labels[column.chance[1]].append(chosen.title(column.key, column.label))
    if not labels:
        return ""
    usual, *others = sorted(labels, key=lambda words: -len(labels[words]))
    return f"Chance is {usual}" + "".join(f"; for {in_words(labels[words])}, {words}" for words in others) + "."
