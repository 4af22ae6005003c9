"""A ranking metric's verdict over a study's images, which take the place of one image's draws."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from xai_widgets.axes import KINDS, PICTURE
from xai_widgets.columns import ALIKE, Column, MethodInfo, Ranking
from xai_widgets.export.wording import value_text
from xai_widgets.metrics.removal.race import TOLERANCE, judge, looks
from xai_widgets.metrics.removal.verdict import BLIND, OTHER_INPUTS, OTHER_MAPS, reservations
from xai_widgets.numerics import t_point
from xai_widgets.records import Frozen, Verdict, in_words
from xai_widgets.study.report.statistics import standings

_FEWEST_IMAGES = 5
_ROUNDING = 1e-6
_MORE_IMAGES = "add more images"
_LOOK = "look at the maps with StudyExplorer(study)"


def by_image(rows: pd.DataFrame, column: str, methods: Sequence[str]) -> pd.DataFrame:
    """One model's values, with a row for each image and a column for each method."""
    return rows.pivot(index="image", columns="method", values=column).reindex(columns=methods).astype(float)


def _leads(differences: pd.Series, by: float = 0.0) -> bool:
    """Whether the mean difference is over `by`, and clear of zero in a paired t test."""
    paired = differences.dropna()
    return len(paired) >= _FEWEST_IMAGES and bool(
        paired.mean() > max(by, _ROUNDING, t_point(len(paired)) * paired.sem())
    )


@dataclass(frozen=True)
class Finding:
    """What the test found on one model."""

    best: str | None = None
    leader: str | None = None  # ahead of the controls, but perhaps not clearly of the other methods
    near_tie: bool = False
    remarks: tuple[tuple[str, str], ...] = ()  # each with its figures, which may be empty
    advised: tuple[str, ...] = ()  # the leader, and those that cannot be told from it
    reason: str = ""  # as in a Verdict
    next_step: str = _MORE_IMAGES
    clears_controls: bool = False  # every one, in the paired test


class Contest:
    """The methods and controls of one model. Values are turned, so that higher is better."""

    def __init__(self, rows: pd.DataFrame, methods: Mapping[str, MethodInfo], ranking: Ranking, column: Column) -> None:
        self._rows, self._methods, self._ranking, self._column = rows, methods, ranking, column
        self._titles = titles = {name: method.title for name, method in methods.items()}
        self._sign = -1 if column.better == "lower" else 1
        self.values = self._sign * by_image(rows, ranking.column, list(titles))
        names = ["controls", *(control.name for control in ranking.controls)]
        levels = rows.groupby("image")[[ranking.prefix + name for name in names]].first().set_axis(names, axis=1)
        self._levels = self._sign * levels.astype(float)
        scored = self.values.dropna(how="all")
        self._why_blind = self._by_image(ranking.blind)[scored.index].dropna()
        self.seen = scored.drop(self._why_blind.index).dropna(axis=1, how="all")  # the images that the test can judge
        self.finding = self._decide()

    def is_settled(self) -> bool:
        """Whether the race's rule says stop, for the finding's own leader and with no two methods left to part."""
        seen, finding = self.seen, self.finding
        gains = {name: own.to_numpy() for name, own in seen.items() if 2 * own.count() > len(seen)}
        if len(seen) < next(looks()) or not gains:
            return False
        controls = {one.name: self._levels.loc[seen.index, one.name].to_numpy() for one in self._ranking.controls}
        judgement = judge(gains, controls, len(gains))
        if finding.leader is None:
            return judgement.leader is None and len(gains) == seen.shape[1]
        agree = finding.leader in gains and (judgement.leader is None or finding.leader not in judgement.beaten)
        return judgement.is_settled and agree and finding.next_step != _MORE_IMAGES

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

    def _by_image(self, column: str) -> pd.Series:
        """The values of a column that belongs to the image, empty where the rows have none."""
        found = self._rows.groupby("image")[column].first() if column in self._rows else pd.Series(dtype=object)
        return found.reindex(self.values.index)

    def _decide(self) -> Finding:
        """Finds the winner on the images that the test can judge."""
        seen, why_blind = self.seen, self._why_blind
        if not seen.empty and seen.count().max() >= _FEWEST_IMAGES:
            finding = self._among(seen)
        elif len(why_blind) > len(seen):
            why = why_blind.iloc[0]
            kind = next((kind for kind in KINDS.values() if why == BLIND.format(kind)), KINDS[PICTURE])
            finding = Finding(reason=f"as {why} on most images", next_step=OTHER_INPUTS.format(kind))
        else:
            finding = Finding(reason="as too few images are scored")
        if why_blind.empty:
            return finding
        left_out = (
            f"The verdict, unlike the means, leaves out images on which {why_blind.iloc[0]}",
            f"{len(why_blind):,} of {len(seen) + len(why_blind):,}",
        )
        return replace(finding, remarks=(*finding.remarks, left_out))

    def _among(self, scored: pd.DataFrame) -> Finding:
        leader, *others = standings(scored).sort_values(ascending=False, kind="stable").index
        own, title, controls = scored[leader], self._titles[leader], self._ranking.controls
        if own.count() < _FEWEST_IMAGES:
            return Finding(reason=f"as {title} is in front, but has too few images to be judged")
        levels = self._levels.loc[scored.index]
        remarks, reason = [], ""
        for control in (control for control in controls if control.rule == "mean"):
            rival = levels[control.name]
            if not (own - rival).mean() > _ROUNDING:
                remark = self._remark(f"{title} has the best mean, but not above {control.in_words}'s", own, rival)
                why = f"as none is better than {control.in_words}"
                return Finding(remarks=(remark,), reason=why, next_step=OTHER_MAPS)
            if self._is_near(own, rival):
                reason = reason or f"though {control.in_words} does about as well"
                remarks.append(self._remark(f"{title} and {control.in_words} do about as well", own, rival))
            elif not _leads(own - rival):
                remarks.append(self._remark(f"These images cannot tell {title} from {control.in_words}", own, rival))
        # Where all must be beaten in the test, the leader meets the best of them on each image.
        tested = [control.name for control in controls if control.rule == "paired"]
        level = levels["controls"] if len(tested) == len(controls) else levels[tested].max(axis=1)
        if tested and not _leads(own - level, self._ranking.least_lead):
            return Finding(reason="as none is clearly better than the controls")
        clears_controls = not remarks
        if near_tie := bool(others) and self._is_near(own, scored[others[0]]):
            text = f"{title} and {self._titles[others[0]]} are in a near tie"
            remarks.insert(0, self._remark(text, own, scored[others[0]]))
        unbeaten, step = [other for other in others if not _leads(own - scored[other])], _LOOK
        if unbeaten and all(self._is_near(own, scored[other]) for other in unbeaten):
            reason = "as they do about equally well"
        elif unbeaten:
            reason, step = "as these images cannot tell which is better", _MORE_IMAGES
        best = None if unbeaten else leader
        finding = Finding(best, leader, near_tie, tuple(remarks), (leader, *unbeaten), reason, step, clears_controls)
        return self._with_reservations(finding)

    def _is_favoured(self, name: str) -> bool:
        """On most images. Only its own rows are sure to tell of a variant's baseline."""
        method, rows = self._methods[name], self._rows[self._rows["method"] == name]
        own = {*method.settings, method.baseline}
        cells = rows.get(self._ranking.favours, [None] * len(rows))
        favours = (cell if isinstance(cell, str) else self._ranking.always_favours for cell in cells)
        return sum(not own.isdisjoint(text.split()) for text in favours) > len(rows) / 2

    def _with_reservations(self, finding: Finding) -> Finding:
        """Whether the advised methods had an advantage, or the same map for another class, on most images."""
        favoured, column = list(filter(self._is_favoured, finding.advised)), self._ranking.class_similarity
        similarities = by_image(self._rows, column, finding.advised).median() if column in self._rows else {}
        alike = [name for name, similarity in similarities.items() if similarity >= ALIKE]
        remarks, advised, reason = reservations(finding.advised, finding.reason, self._titles, favoured, alike)
        return replace(
            finding, remarks=(*finding.remarks, *((remark, "") for remark in remarks)), advised=advised, reason=reason
        )


def agreement_of(contests: Mapping[str, Contest]) -> float | None:
    """The mean Kendall's τ between two models' rankings."""
    orders = pd.DataFrame({model: standings(contest.values) for model, contest in contests.items()})
    pairs = (orders[list(pair)].dropna() for pair in itertools.combinations(orders.columns, 2))
    taus = [kendalltau(*pair.to_numpy(float).T).statistic for pair in pairs if (pair.nunique() > 1).all()]
    return float(np.mean(taus)) if taus else None


def verdict_of(contests: Mapping[str, Contest], titles: Mapping[str, str], ranking: Ranking, column: Column) -> Verdict:
    """Counts the models that each method wins on. No value is averaged over models, unless its unit allows."""
    contests = {model: contest for model, contest in contests.items() if contest.values.count().any()}
    if not contests:
        return Verdict(None, "No verdict: no image has been scored.", reason="as no image has been scored")
    findings = {model: contest.finding for model, contest in contests.items()}
    count, wins = len(findings), Counter(finding.best for finding in findings.values() if finding.best)
    best = next(iter(wins)) if list(wins.values()) == [count] else None
    advised, reason, next_step = _advice(list(findings.values()))
    if best:
        where = f" on all {count} models" if count > 1 else ""
        blind = "the controls" if all(finding.clears_controls for finding in findings.values()) else "chance"
        text = f"{titles[best]} {ranking.claim}{where}, ahead of every other method and {blind}"
        if len(titles) == 1:
            text = f"{titles[best]}, the only method, is ahead of {blind}{where}"
    elif wins:
        parts = [f"{titles[method]} wins on {won}" for method, won in wins.most_common()]
        parts += [f"no method clearly does on {count - wins.total()}"] if wins.total() < count else []
        text = f"No overall winner: of {count} models, {', '.join(parts)}"
    elif any(finding.leader for finding in findings.values()):
        text = "No winner: no method is clearly ahead of all the others"
    else:
        text = f"No winner: {reason.removeprefix('as ')}"
    if (agreement := agreement_of(contests)) is not None:
        text += f"; the models' rankings agree with a mean Kendall's τ of {agreement:.2f}"
    leaders = {finding.leader for finding in findings.values()}
    means = pd.DataFrame([contest.control_means() for contest in contests.values()]).mean()
    is_known = count == 1 or column.across_models
    return Verdict(
        best,
        " ".join([f"{text}.", *_remarks(findings), ranking.caveat]).strip(),
        leader=leaders.pop() if len(leaders) == 1 else None,
        near_tie=any(finding.near_tie for finding in findings.values()),
        controls=Frozen({name: float(mean) if is_known and pd.notna(mean) else None for name, mean in means.items()}),
        advised=() if best else advised,
        reason=reason,
        next_step=next_step,
    )


def with_settlement(verdict: Verdict, unsettled: Sequence[str], models: int) -> Verdict:
    """Says whether more images could change it."""
    if unsettled:
        where = f" on {in_words(unsettled)}" if len(unsettled) < models else ""
        return replace(verdict, text=f"{verdict.text} This is not settled{where}: more images could change it.")
    text = f"{verdict.text} This is settled: more images are unlikely to show a method that is {TOLERANCE:.0%} better."
    return replace(verdict, text=text, next_step=OTHER_MAPS if verdict.next_step == _MORE_IMAGES else verdict.next_step)


def _advice(findings: Sequence[Finding]) -> tuple[tuple[str, ...], str, str]:
    """The methods that are advised on every model, the reason, and the next step."""
    first = findings[0]
    advised = tuple(name for name in first.advised if all(name in finding.advised for finding in findings))
    if all((one.advised, one.reason, one.next_step) == (advised, first.reason, first.next_step) for one in findings):
        return advised, first.reason, first.next_step
    if advised:
        return advised, "" if all(one.best for one in findings) else "as nothing is clearly better on any model", _LOOK
    if any(finding.advised for finding in findings):
        return (), "as the answer differs between the models", "choose for each model from the table"
    return (), "as none is shown to be better than the controls", OTHER_MAPS


def _remarks(findings: Mapping[str, Finding]) -> list[str]:
    if len(findings) == 1:
        (finding,) = findings.values()
        return [f"{text} ({figures})." if figures else f"{text}." for text, figures in finding.remarks]
    models = defaultdict(list)
    for model, finding in findings.items():
        for text, _ in finding.remarks:
            models[text].append(model)
    return [
        f"{text}, on {'every model' if len(own) == len(findings) else ', '.join(own)}." for text, own in models.items()
    ]
