"""The removal test's verdict: names a method only if it leads the others, chance and the blind rivals."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from xai_widgets.axes import KINDS, PICTURE
from xai_widgets.numerics import Array, t_point
from xai_widgets.records import Interval, Verdict, in_words

BLIND = "the fill alone scores about as high as the {}"  # the kind of input
OTHER_FILL = "try another fill"
OTHER_MAPS = "try other methods, or another layer"
OTHER_INPUTS = "try {}s whose evidence lies in one part"
MORE_IMAGES = "check that on more images with recommend()"
FEWEST_DRAWS = 5
NEAR_TIE = 0.15  # a lead under this share of the leader's gain
_LEAST_LEAD = 0.05  # of the gain. Maps that all find the evidence differ by less, for reasons that do not matter.
_BEATS_CHANCE = 0.99  # of the random maps. A rank, and no test of the mean: one of several blind maps is truly lucky.
_CHANCE_DRAWS = 30  # in a close case: enough for the luckiest of three blind maps to pass under 5% of the time
_CLEAR_OF_CHANCE = 4  # times the random maps' RMS gain
FIRST_LOOK, _NO_DOUBT = 4, 5.84  # draws, and standard errors: the 99.5% point of t for that many
_LEAST_SPREAD = 0.05  # of the mean: a few draws can miss the rare share that cuts through a small piece of evidence
_ROUNDING = 1e-4  # two routes to the same map differ by less than this share of the gain


def mean_interval(per_draw: Array) -> Interval | None:
    """The 95% t interval of the mean."""
    if len(per_draw) < 2:
        return None
    mean = float(per_draw.mean())
    spread = max(float(per_draw.std(ddof=1)), _LEAST_SPREAD * abs(mean))
    margin = t_point(len(per_draw)) * spread / len(per_draw) ** 0.5
    return mean - margin, mean + margin


def chance_draws(leader: Array, chance: Array) -> int:
    """How many random maps it takes to tell the leader from luck. A blind map that hits a small spot gains much."""
    is_close = leader.mean() < _CLEAR_OF_CHANCE * np.sqrt(np.mean(chance**2))
    return max(len(chance), _CHANCE_DRAWS) if is_close else len(chance)


def chance_draws_until_clear(leader: Array, chance: Array) -> int:
    """The same, asked again after each further one. `chance` has all that are known, and at least the leader's."""
    counts = range(len(leader), min(len(chance) + 1, _CHANCE_DRAWS))
    return next((n for n in counts if chance_draws(leader, chance[:n]) == n), max(len(leader), _CHANCE_DRAWS))


def is_far_behind(control: Array, leader: Array) -> bool:
    """Whether the control's first draws leave no doubt that it will end behind the leader."""
    lead = leader[: len(control)] - control
    return len(lead) >= FIRST_LOOK and bool(lead.mean() > _NO_DOUBT * lead.std(ddof=1) / len(lead) ** 0.5)


def beats_luck(own: Array, chance: Array) -> bool:
    """Against the random maps' gains. The negative of a map gains the opposite, so each counts twice."""
    return bool(np.mean(own.mean() > np.concatenate([chance, -chance])) >= _BEATS_CHANCE)


def _leads(own: Array, other: Array) -> bool:
    interval = mean_interval(own - other)
    return interval is not None and interval[0] > _ROUNDING * abs(own.mean())


def _is_near(own: Array, other: Array, share: float = NEAR_TIE) -> bool:
    return bool(own.mean() - other.mean() < share * own.mean())


def _against(own: Array, other: Array) -> str:
    """Two gains, with the digits that it takes to tell them apart."""
    for digits in (2, 3):
        first, second = (np.format_float_positional(g.mean(), digits, fractional=False, trim="-") for g in (own, other))
        if first != second:
            break
    return f"{first} against {second}".replace("-", "−")


def _nobody(why: str, next_step: str, figures: str = "") -> Verdict:
    text = f"No winner: {why} ({figures})." if figures else f"No winner: {why}."
    return Verdict(None, text, reason=f"as {why}", next_step=next_step)


def failed(failure: str) -> Verdict:
    return Verdict(None, f"No winner: {failure}.", reason="as the removal test failed", next_step=OTHER_FILL)


def cannot_see(score: float, fill_score: float, kind: str) -> Verdict:
    figures = _against(np.array(fill_score), np.array(score))
    why, overall = BLIND.format(kind), "a colour" if kind == KINDS[PICTURE] else "an overall level"
    text = f"No winner: {why} ({figures}), so the test cannot see the evidence, which may be {overall} or an absence."
    return Verdict(None, text, reason=f"as {why}", next_step=OTHER_INPUTS.format(kind))


def decide(
    methods: Mapping[str, Array], controls: Mapping[str, Array], titles: Mapping[str, str], kind: str = KINDS[PICTURE]
) -> Verdict:
    """The verdict, from each method's and control's gain in every draw. `chance` may have more draws than the rest."""
    name, *others = sorted(methods, key=lambda name: -methods[name].mean())
    own, title, chance, edges = methods[name], titles[name], controls["chance"], controls["edges"]
    if not any(gain.any() for gain in (*methods.values(), *controls.values())):
        return _nobody("removing parts of the image did not change the model's output", OTHER_FILL)
    if len(own) < FEWEST_DRAWS:
        return _nobody(f"{len(own)} removal draws are too few", "try 10 or more")
    for rival, words in ((edges, "an edge detector"), (controls["centre"], "a blob in the centre")):
        if own.mean() - rival.mean() <= _ROUNDING * abs(own.mean()):
            return _nobody(f"none is better than {words}", OTHER_MAPS, f"at best {_against(own, rival)}")
    if not beats_luck(own, chance):
        luck = np.quantile(np.abs(chance), 2 * _BEATS_CHANCE - 1, method="inverted_cdf")
        if own.mean() > np.median(np.abs(chance)):  # where the evidence is tiny, even a perfect map can end here
            why = f"one {kind} cannot tell {title} from a lucky random map"
            return _nobody(why, "try more images with recommend()", _against(own, luck))
        return _nobody("none is better than a random map", OTHER_MAPS)

    aside = ""
    if _is_near(own, edges):
        aside = f"an edge detector does about as well ({_against(own, edges)})"
    elif not _leads(own, edges):
        aside = f"these draws cannot tell {title} from an edge detector ({_against(own, edges)})"
    near_tie = bool(others) and _is_near(own, methods[others[0]])
    if unbeaten := [
        other for other in others if _is_near(own, methods[other], _LEAST_LEAD) or not _leads(own, methods[other])
    ]:
        rivals = in_words((titles[other] for other in unbeaten), "or")
        figures = _against(own, methods[unbeaten[0]])
        if all(_is_near(own, methods[other]) for other in unbeaten):
            text = f"No winner: {in_words(titles[one] for one in (name, *unbeaten))} are in a near tie ({figures})"
            reason, step = "as they do about equally well", MORE_IMAGES
        else:
            text = f"No winner: these draws cannot tell {title} from {rivals} ({figures})"
            reason, step = "as these draws cannot tell which is better", "try more removal draws"
        text += f"; {aside}." if aside else "."
        return Verdict(None, text, name, near_tie, advised=(name, *unbeaten), reason=reason, next_step=step)
    text = f"{title} {'best finds' if others else 'finds'} the regions that the model needs"
    if near_tie:
        text += f", but in a near tie with {titles[others[0]]} ({_against(own, methods[others[0]])})"
    else:
        text += ", ahead of chance" if aside else ", ahead of an edge detector and of chance"
    near = [titles[others[0]]] if near_tie else []
    near += ["an edge detector"] if _is_near(own, edges) else []
    reason = f"though {in_words(near)} {'does' if len(near) == 1 else 'do'} about as well" if near else ""
    text += f"; {aside}." if aside else "."
    return Verdict(name, text, name, near_tie, reason=reason, next_step=MORE_IMAGES)


def with_reservations(
    verdict: Verdict, titles: Mapping[str, str], favoured: Collection[str], class_blind: Collection[str]
) -> Verdict:
    """Says which of the methods that it names start from the fill, or have the same map for another class."""
    named = (verdict.best,) if verdict.best else verdict.advised
    remarks, advised, reason = reservations(named, verdict.reason, titles, favoured, class_blind)
    text = " ".join([verdict.text, *(f"{remark}." for remark in remarks)])
    return replace(verdict, text=text, advised=() if verdict.best else advised, reason=reason)


def reservations(
    named: Sequence[str],
    reason: str,
    titles: Mapping[str, str],
    favoured: Collection[str],
    class_blind: Collection[str],
) -> tuple[list[str], tuple[str, ...], str]:
    """Remarks on the named methods, those to use, and why. Among equals, a map that depends on the class is better."""
    alike = [name for name in named if name in class_blind]
    advised = tuple(name for name in named if name not in alike) or tuple(named)
    doubts = [reason.removeprefix("though ")] if reason.startswith("though ") else []
    hardly = "hardly depends on the class" if len(alike) == 1 else "hardly depend on the class"
    if len(advised) < len(named):
        reason = f"as {in_words(titles[name] for name in alike)} {hardly}"
    elif alike:
        doubts.append(f"{'its map' if len(alike) == 1 else 'their maps'} {hardly}")
    if shared := [titles[name] for name in advised if name in favoured]:
        doubts.append(f"the fill favours {'it' if len(advised) == 1 else in_words(shared)}")
    remarks = [
        *(f"The fill is also the baseline of {titles[name]}, which favours it" for name in named if name in favoured),
        *(f"The map of {titles[name]} is nearly the same for another class" for name in alike),
    ]
    clauses = [reason] if reason.startswith("as ") else []
    return remarks, advised, ", ".join([*clauses, f"though {in_words(doubts)}"] if doubts else clauses)
