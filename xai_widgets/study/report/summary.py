"""What a study's rows say, with the uncertainty that comes from the choice of images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xai_widgets.columns import Column, MethodInfo, Ranking, chance_columns, rankings_of, shown_columns
from xai_widgets.errors import InputError, suggest
from xai_widgets.export import markup, wording
from xai_widgets.export.study_report import Means, summary_tables
from xai_widgets.from_plain import from_plain
from xai_widgets.records import Frozen, Member, Verdict, advice, disagree, main_verdict
from xai_widgets.study.inputs.items import stable_number
from xai_widgets.study.report.statistics import bootstrap_intervals, wilson_intervals
from xai_widgets.study.report.status import status_of
from xai_widgets.study.report.verdict import Contest, agreement_of, by_image, verdict_of, with_settlement
from xai_widgets.study.store.layout import metrics_of, split
from xai_widgets.study.store.manifest import Manifest
from xai_widgets.study.store.planned import Intent, Pair

_ENDS = ("", "_low", "_high", "_images")
_STAR = "removal"  # the metric whose verdict can be settled


def without_duplicates(frame: pd.DataFrame, values: list[str]) -> tuple[pd.DataFrame, int]:
    """Each model's rows of one image for each picture, that with the most numbers; and how many images that leaves out.

    Two images are one picture if they have the same file, or give the model the same input.
    """
    rows = frame.assign(numbers=frame[values].count(axis=1))
    pairs = rows.groupby(["model", "image"], as_index=False).agg(
        {"numbers": "sum", "digest": "first", "input_digest": "first"}
    )
    pairs = pairs[pairs.numbers > 0].sort_values("numbers", ascending=False, kind="stable")
    pairs = pairs.assign(
        content=pairs.groupby(["model", "digest"]).input_digest.transform("first").fillna(pairs.digest)
    )
    copies = pairs[pairs.duplicated(["model", "content"])]
    is_copy = pd.MultiIndex.from_frame(frame[["model", "image"]]).isin(
        list(zip(copies.model, copies.image, strict=True))
    )
    return frame[~is_copy], int(copies.model.value_counts().max()) if len(copies) else 0


class SummaryRecord:
    """The statistics of some rows. Users see them through `Summary`."""

    def __init__(self, frame: pd.DataFrame, manifest: Manifest, planned: Mapping[Pair, Intent] | None = None) -> None:
        metrics = [metric.info for metric in metrics_of(manifest).values()]
        self._methods = {name: from_plain(MethodInfo, one["info"]) for name, one in manifest["methods"].items()}
        self.titles = {name: method["title"] for name, method in manifest["methods"].items()}
        self.columns: tuple[Column, ...] = tuple(column for column in shown_columns(metrics) if column.averaged)
        self._with_chance = [column for column in chance_columns(metrics) if column.averaged]
        self.rankings: dict[str, Ranking] = rankings_of(metrics)
        self._ranked = {
            name: next(c for c in shown_columns(metrics) if c.key == r.column) for name, r in self.rankings.items()
        }
        self._main = next(iter(self.rankings), None)
        self._values = [column.key for metric in metrics for column in metric.columns]
        rows, self.duplicates = without_duplicates(frame, self._values)
        groups = dict(list(rows.groupby("model")))
        self._rows = {model: groups[model] for model in manifest["models"] if model in groups}
        self._contests = {model: self._contests_in(own) for model, own in self._rows.items()}
        self.table = self._stacked(
            [self._means(own, self._contests[m]).assign(model=m) for m, own in self._rows.items()]
        )
        verdicts = {
            name: verdict_of(self._by_model(name), self.titles, ranking, self._ranked[name])
            for name, ranking in self.rankings.items()
        }
        samples = {model: self._sample(frame, model, manifest, planned or {}) for model in self._rows}
        self.sampled = {model: len(sample.seen) for model, sample in samples.items() if sample}
        self.unsettled = [
            model
            for model in manifest["models"]
            if not ((one := samples.get(model)) and one.is_settled() and self._contests[model][_STAR].is_settled())
        ]
        self.settled = not self.unsettled if _STAR in verdicts else None
        if _STAR in verdicts and any(contest.values.count().any() for contest in self._by_model(_STAR).values()):
            verdicts[_STAR] = with_settlement(verdicts[_STAR], self.unsettled, len(manifest["models"]))
        self.verdicts: Mapping[str, Verdict] = Frozen(verdicts)
        self.status = status_of(frame, manifest, planned, self.duplicates)

    def _sample(
        self, frame: pd.DataFrame, model: str, manifest: Manifest, planned: Mapping[Pair, Intent]
    ) -> Contest | None:
        """The contest for ★ on the images of the seeded order, up to the first that is not in yet.

        The images of an unfinished run are no random sample: they may all be of one class.
        """
        if _STAR not in self.rankings:
            return None
        rows = frame[frame.model == model]
        tested = rows.image[[_STAR in split(own) for own in rows["metrics"]]].value_counts()
        whole = set(tested.index[tested == len(self.titles)])
        missing = ({image for own, image in planned if own == model} if planned else set(rows.image)) - whole
        if not missing:
            return self._contests[model][_STAR]
        place = functools.partial(stable_number, manifest["settings"]["seed"])
        end = min(map(place, missing))
        rows = rows[rows.image.isin([image for image in whole if place(image) < end])]
        return self._contests_in(without_duplicates(rows, self._values)[0])[_STAR] if len(rows) else None

    @property
    def verdict(self) -> Verdict:
        return main_verdict(self.verdicts)

    @property
    def advice(self) -> str | None:
        return advice(self.verdicts, self.rankings, self.titles)

    @property
    def disagreement(self) -> str | None:
        return self.advice if disagree(self.verdicts) else None

    @functools.cached_property
    def agreement(self) -> float | None:
        return None if self._main is None else agreement_of(self._by_model(self._main))

    @functools.cached_property
    def controls(self) -> pd.DataFrame:
        rows = [
            (model, metric, control, mean)
            for model, contests in self._contests.items()
            for metric, contest in contests.items()
            for control, mean in contest.control_means().items()
        ]
        return pd.DataFrame(rows, columns=["model", "metric", "control", "mean"])

    @functools.cached_property
    def win_rates(self) -> pd.DataFrame:
        names = sorted(self.rankings, key=lambda name: name != self._main)
        rows = [
            (model, *pair, *(part for name in names for part in contests[name].win_rate(*pair)))
            for model, contests in self._contests.items()
            for pair in itertools.permutations(self.titles, 2)
        ]
        columns = (self.rankings[name].prefix + column for name in names for column in ("win_rate", "images"))
        return pd.DataFrame(rows if names else [], columns=["model", "method", "opponent", *columns])

    @functools.cached_property
    def by_prediction(self) -> pd.DataFrame | None:
        table = self.by("correct", ascending=False)
        return table.astype({"correct": bool}) if len(table) else None

    def by(self, column: str, *, ascending: bool = True) -> pd.DataFrame:
        tables = []
        for model, rows in self._rows.items():
            if column not in rows or column in self.table:
                options = [name for name in rows if name not in self.table]
                raise InputError(f"A summary cannot be split by {column!r}. {suggest(str(column), options)}")
            for value, part in list(rows.groupby(column))[:: 1 if ascending else -1]:
                tables.append(self._means(part, self._contests_in(part)).assign(**{"model": model, column: value}))
        return self._stacked(tables, column)

    def _contests_in(self, rows: pd.DataFrame) -> dict[str, Contest]:
        return {name: Contest(rows, self._methods, one, self._ranked[name]) for name, one in self.rankings.items()}

    def _by_model(self, metric: str) -> dict[str, Contest]:
        return {model: contests[metric] for model, contests in self._contests.items()}

    def _means(self, rows: pd.DataFrame, contests: Mapping[str, Contest]) -> pd.DataFrame:
        methods = list(self.titles)
        values = {column.key: by_image(rows, column.key, methods) for column in self.columns}
        counts = pd.DataFrame({key: own.count() for key, own in values.items()}, index=methods)
        columns = {
            "images": contests[self._main].values.count() if self._main else counts.max(axis=1),
            "errors": rows.groupby("method").error.count().reindex(methods, fill_value=0),
        }
        bounds = bootstrap_intervals(np.hstack(list(values.values()))).reshape(2, len(values), -1) if values else ()
        for column, *resampled in zip(self.columns, *bounds, strict=True):
            key, own = column.key, values[column.key]
            ends = wilson_intervals(own) if column.is_hit else resampled
            columns |= dict(zip((key + end for end in _ENDS), (own.mean(), *ends, counts[key]), strict=True))
        for column in self._with_chance:
            columns[column.chance[0]] = by_image(rows, column.chance[0], methods).mean(axis=1).mean()
        for contest in contests.values():
            columns |= contest.comparisons()
        return pd.DataFrame(columns, index=methods).rename_axis("method").reset_index()

    def _stacked(self, tables: list[pd.DataFrame], *keys: str) -> pd.DataFrame:
        names = ["model", *keys, "method", "images", "errors"]
        names += [column.key + end for column in self.columns for end in _ENDS]
        names += [
            one.prefix + name for one in self.rankings.values() for name in ("mean_rank", "beats_controls", "best")
        ]
        names += dict.fromkeys(column.chance[0] for column in self._with_chance)
        return pd.concat(tables, ignore_index=True)[names] if tables else pd.DataFrame(columns=names)

    def lines(self) -> list[str]:
        return wording.verdict_lines(self.verdicts, self.rankings, self.advice)

    def for_print(self) -> Means:
        return Means(self.table, self.controls, self.titles, self.columns, self.rankings)

    def tables(self) -> list[markup.Table]:
        return summary_tables(self.for_print(), self.win_rates, self.by_prediction)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Means with intervals, ranks, win rates and verdicts over a study's images, as `Study.summary` returns them.

    Example:
        summary = study.summary()
        print(summary.advice)
        summary.by("target_label")
    """

    record: SummaryRecord  # for the package's own use, and no part of the API

    table = Member[pd.DataFrame]("Each score's mean and 95% interval, with a row for each model and method.")
    by_prediction = Member[pd.DataFrame | None]("`table`, split by `correct`; None without `targets` or `truth`.")
    controls = Member[pd.DataFrame]("The mean of each control, for each model and ranking metric.")
    win_rates = Member[pd.DataFrame]("A row for each model, method and opponent.")
    verdicts = Member[Mapping[str, Verdict]]("The verdict of each metric that ranks.")
    verdict = Member[Verdict]("The removal test's verdict; without that metric, infidelity's.")
    settled = Member[bool | None]("Whether more images would leave ★ as it is on every model. None without removal.")
    advice = Member[str | None]("Which map to use for what, and the next step. None if no metric ranks.")
    disagreement = Member[str | None]("`advice`, if the verdicts point to different methods; else None.")
    agreement = Member[float | None]("The mean Kendall's τ between two models' rankings, by the metric of `verdict`.")
    status = Member[str]("How much of the study is in, and how much failed.")
    duplicates = Member[int]("How many images are left out as copies of others.")

    def by(self, column: str) -> pd.DataFrame:
        """Split `table` into groups of images.

        Args:
            column: Any column of the rows that belongs to an image, such as `target_label` or one of your own.

        Returns:
            A frame with a row for each model, group and method.

        Example:
            study.summary().by("target_label")
        """
        return self.record.by(column)

    def __repr__(self) -> str:
        main = self.record.for_print().as_table()
        body = pd.DataFrame(main.rows, columns=main.header).to_string(index=False)
        return "\n".join([*self.record.lines(), self.record.status, *([body] if main.rows else [])])

    def _repr_html_(self) -> str:
        body = markup.html_paragraphs([*self.record.lines(), self.record.status]) + "".join(
            map(markup.html_table, self.record.tables())
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
