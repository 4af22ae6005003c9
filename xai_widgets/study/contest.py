"""A ranking metric's verdict over a study's images, which take the place of one image's draws."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from xai_widgets.columns import Column, Ranking
from xai_widgets.export.wording import value_text
from xai_widgets.metrics.infidelity import t_point
from xai_widgets.records import Frozen, Verdict

_FEWEST_IMAGES = 5
_ROUNDING = 1e-6


def by_image(rows: pd.DataFrame, column: str, methods: Sequence[str]) -> pd.DataFrame:
    """One model's values, with a row for each image and a column for each method."""
    return rows.pivot(index="image", columns="method", values=column).reindex(columns=methods).astype(float)


def _leads(differences: pd.Series, by: float = 0.0) -> bool:
    """In a paired t test."""
    paired = differences.dropna()
    return len(paired) >= _FEWEST_IMAGES and bool(
        paired.mean() > max(by, _ROUNDING, t_point(len(paired)) * paired.sem())
    )


@dataclass(frozen=True)
class Finding:
    """On one model."""

    best: str | None = None
    leader: str | None = None  # ahead of the controls, but perhaps not clearly of the other methods
    near_tie: bool = False
    remarks: tuple[tuple[str, str], ...] = ()  # each with its two figures


class Contest:
    """The methods and controls of one model. Values are turned, so that higher is better."""

    def __init__(self, rows: pd.DataFrame, titles: Mapping[str, str], ranking: Ranking, column: Column) -> None:
        self._titles, self._ranking, self._column = titles, ranking, column
        self._sign = -1 if column.better == "lower" else 1
        self.values = self._sign * by_image(rows, ranking.column, list(titles))
        names = ["controls", *(control.name for control in ranking.controls)]
        levels = rows.groupby("image")[[ranking.prefix + name for name in names]].first().set_axis(names, axis=1)
        self._levels = self._sign * levels.astype(float)
        self.finding = self._decide()

    def control_means(self) -> dict[str, float]:
        scored = self._levels[self.values.notna().any(axis=1)]
        return {control.name: self._sign * scored[control.name].mean() for control in self._ranking.controls}

    def comparisons(self) -> dict[str, object]:
        """Its columns of the summary's table."""
        margins, least = self.values.sub(self._levels["controls"], axis=0), max(self._ranking.least_lead, _ROUNDING)
        ranks = self.values.dropna(axis=1, how="all").dropna().rank(axis=1, ascending=False)
        columns = {
            "mean_rank": ranks.mean().reindex(self.values.columns),
            "beats_controls": (margins >= least).where(margins.notna()).astype(float).mean(),
            "best": [method == self.finding.best for method in self.values],
        }
        return {self._ranking.prefix + name: values for name, values in columns.items()}

    def win_rate(self, method: str, opponent: str) -> tuple[float, int]:
        """A tie counts as half a win. Also gives the number of images that both have."""
        signs = np.sign(self.values[method] - self.values[opponent])
        return (signs.mean() + 1) / 2, signs.count()

    def _is_near(self, own: pd.Series, other: pd.Series) -> bool:
        return bool(self._ranking.near_tie and (own - other).mean() < self._ranking.near_tie * abs(own.mean()))

    def _remark(self, text: str, own: pd.Series, other: pd.Series) -> tuple[str, str]:
        shared = own.notna() & other.notna()
        first, second = (value_text(self._column, self._sign * values[shared].mean()) for values in (own, other))
        return text, f"{first} against {second}"

    def _decide(self) -> Finding:
        scored = self.values.dropna(axis=1, how="all")
        if scored.empty or scored.count().max() < _FEWEST_IMAGES:
            return Finding()
        leader, *others = scored.mean().sort_values(ascending=False, kind="stable").index
        own, title, controls = scored[leader], self._titles[leader], self._ranking.controls
        # Where all must be beaten in the test, the leader meets the best of them on each image.
        tested = [control.name for control in controls if control.rule == "paired"]
        level = self._levels["controls"] if len(tested) == len(controls) else self._levels[tested].max(axis=1)
        if tested and not _leads(own - level, self._ranking.least_lead):
            return Finding()
        remarks = []
        for control in (control for control in controls if control.rule == "mean"):
            rival = self._levels[control.name]
            if not (own - rival).mean() > _ROUNDING:
                return Finding(
                    remarks=(self._remark(f"{title} leads, but {control.in_words} does as well", own, rival),)
                )
            if self._is_near(own, rival) or not _leads(own - rival):
                remarks.append(self._remark(f"{title} leads, but {control.in_words} does about as well", own, rival))
        if near_tie := bool(others) and self._is_near(own, scored[others[0]]):
            text = f"{title} and {self._titles[others[0]]} are in a near tie"
            remarks.insert(0, self._remark(text, own, scored[others[0]]))
        is_clear = all(_leads(own - scored[other]) for other in others)
        return Finding(leader if is_clear else None, leader, near_tie, tuple(remarks))


def agreement_of(contests: Mapping[str, Contest]) -> float | None:
    """The mean Kendall's τ between two models' rankings."""
    means = pd.DataFrame({model: contest.values.mean() for model, contest in contests.items()})
    pairs = (means[list(pair)].dropna() for pair in itertools.combinations(means.columns, 2))
    taus = [kendalltau(*pair.to_numpy(float).T).statistic for pair in pairs if (pair.nunique() > 1).all()]
    return float(np.mean(taus)) if taus else None


def verdict_of(contests: Mapping[str, Contest], titles: Mapping[str, str], ranking: Ranking, column: Column) -> Verdict:
    """Counts the models that each method wins on. No value is averaged over models, unless its unit allows."""
    contests = {model: contest for model, contest in contests.items() if contest.values.count().any()}
    if not contests:
        return Verdict(None, "No verdict: no image has been scored.")
    findings = {model: contest.finding for model, contest in contests.items()}
    count, wins = len(findings), Counter(finding.best for finding in findings.values() if finding.best)
    best = next(iter(wins)) if list(wins.values()) == [count] else None
    if best:
        where = f" on all {count} models" * (count > 1)
        text = f"{titles[best]} {ranking.claim}{where}, ahead of every other method and the controls"
        if len(titles) == 1:
            text = f"{titles[best]}, the only method, is ahead of the controls{where}"
    elif wins:
        parts = [f"{titles[method]} wins on {won}" for method, won in wins.most_common()]
        parts += [f"no method clearly does on {count - wins.total()}"] * (wins.total() < count)
        text = f"No overall winner: of {count} models, {', '.join(parts)}"
    elif max(contest.values.count().max() for contest in contests.values()) < _FEWEST_IMAGES:
        text = "No winner: too few images are scored"
    elif len(titles) == 1:
        text = f"No winner: {next(iter(titles.values()))} does not clearly lead the controls"
    else:
        text = "No winner: no method clearly leads both the others and the controls"
    if (agreement := agreement_of(contests)) is not None:
        text += f"; the models' rankings agree with a mean Kendall's τ of {agreement:.2f}"
    leaders = {finding.leader for finding in findings.values()}
    caveats = [ranking.caveat] if ranking.caveat and any(leaders) else []
    means = pd.DataFrame([contest.control_means() for contest in contests.values()]).mean()
    is_known = count == 1 or column.across_models
    return Verdict(
        best,
        " ".join([f"{text}.", *_remarks(findings), *caveats]),
        leader=leaders.pop() if len(leaders) == 1 else None,
        near_tie=any(finding.near_tie for finding in findings.values()),
        controls=Frozen({name: float(mean) if is_known and pd.notna(mean) else None for name, mean in means.items()}),
    )


def _remarks(findings: Mapping[str, Finding]) -> list[str]:
    if len(findings) == 1:
        return [f"{text} ({figures})." for finding in findings.values() for text, figures in finding.remarks]
    models = defaultdict(list)
    for model, finding in findings.items():
        for text, _ in finding.remarks:
            models[text].append(model)
    return [
        f"{text} on {'every model' if len(own) == len(findings) else ', '.join(own)}." for text, own in models.items()
    ]
