"""How much of a study is in, and how much failed, in words."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from xai_widgets.records import counted
from xai_widgets.study.store.layout import metrics_of, split
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.planned import Intent, Pair, origin


def _commonest(reasons: pd.Series) -> str:
    return str(reasons.mode()[0])[:200].rstrip(".")


def status_of(frame: pd.DataFrame, manifest: Manifest, planned: Mapping[Pair, Intent] | None, duplicates: int) -> str:
    metrics = metrics_of(manifest)
    rows = frame.assign(whole=[split(own).issuperset(metrics) for own in frame["metrics"]])
    pairs = rows.groupby(["model", "image"]).agg({"whole": "sum", "digest": "first", "mask_digest": "first"})
    whole = set(pairs.index[pairs.whole == len(manifest["methods"])])
    outdated = set()
    if planned is None:  # only the number of images is known
        stored = pairs.groupby("model").size()
        wanted = set(pairs.index)
        total = sum(max(model["images"], stored.get(name, 0)) for name, model in manifest["models"].items())
    else:
        wanted = {pair for pair in planned if pair[0] in manifest["models"]} | whole
        total = len(wanted)
        for pair in (pair for pair, intent in planned.items() if intent.outdated and pair in whole):
            digest, mask = pairs.loc[pair, ["digest", "mask_digest"]]
            outdated |= {pair} if planned[pair].outdated == origin(digest, None if pd.isna(mask) else mask) else set()
    done, errors = len(whole - outdated), frame.error.dropna()
    sentences = [
        f"{'Unfinished: ' if done < total else ''}{done:,} of {total:,} pairs of image and model are in, with "
        + (
            f"{counted(len(errors), 'error row')} (the commonest: {_commonest(errors)})."
            if len(errors)
            else "no errors."
        )
    ]
    partial = set(pairs.index) - whole
    for own, whose in ((partial & wanted, ""), (partial - wanted, " whose images are gone")):
        if own:
            sentences.append(f"The rows of {counted(len(own), 'pair')}{whose} lack {_lacking(rows, own, manifest)}.")
    if partial and manifest["revisions"]:
        sentences.append("Cells from before a recompute of changed code stay in to_frame(), and count nowhere else.")
    for name in (name for name, metric in metrics.items() if metric.own and partial & wanted):
        if any(name not in split(own) for own in rows["metrics"].unique()):
            sentences.append(f"Your metric {name} is computed only by a run that is given it in metrics.")
    if outdated:
        sentences.append(
            f"The rows of {counted(len(outdated), 'pair')} are of an image or mask that has since changed."
        )
    for metric in metrics.values():
        if len(reasons := frame[metric.error][frame.error.isna()].dropna()):
            sentences.append(
                f"{metric.info.title} lacks a number in {counted(len(reasons), 'row')} "
                f"(the commonest reason: {_commonest(reasons)})."
                + (f" The column {metric.error} has the other reasons." if reasons.nunique() > 1 else "")
            )
    if duplicates:
        are = "is a duplicate" if duplicates == 1 else "are duplicates"
        sentences.append(f"{counted(duplicates, 'image')} {are}: each picture counts once.")
    return " ".join(sentences)


def _lacking(rows: pd.DataFrame, pairs: set[Pair], manifest: Manifest) -> str:
    rows = rows[pd.MultiIndex.from_frame(rows[["model", "image"]]).isin(pairs)]
    counts = rows["method"].value_counts()
    methods = [name for name in manifest["methods"] if counts.get(name, 0) < len(pairs)]
    metrics = [name for name in manifest["metrics"] if any(name not in split(own) for own in rows["metrics"].unique())]
    return ", ".join([*methods, *metrics])
