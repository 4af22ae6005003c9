"""Where a race stands, as plain data and in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xai_widgets.axes import KINDS
from xai_widgets.export.wording import number, number_range
from xai_widgets.methods.names import BUILT_IN
from xai_widgets.metrics.removal.race import CONTROLS, EDGES, lead
from xai_widgets.metrics.removal.scorer import CONTROLS_BY_ROW
from xai_widgets.metrics.removal.verdict import BLIND, OTHER_INPUTS, OTHER_MAPS
from xai_widgets.recommendation.search import MOST_DRAWS, MOST_IMAGES, Example, Search
from xai_widgets.records import counted, in_words
from xai_widgets.settings import DECLARED, Settings

_ENDS = ("_low", "", "_high")
COLUMNS = (
    "method", "removal_gain", "removal_gain_low", "removal_gain_high", "behind", "behind_low", "behind_high", "images",
    "passes", "why_it_left",
)  # fmt: skip
_FLAGGED = "fails the sanity check"
_MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class Standing:
    method: str | None
    leader: str | None  # in front, whether or not it is recommended
    tied: tuple[str, ...]
    settled: bool
    images: int
    skipped: int
    text: str
    code: str | None
    frame: pd.DataFrame
    titles: Mapping[str, str]  # of the candidates and the controls
    examples: Sequence[Mapping[str, Example]]  # for each of the first images, by candidate
    unit: str  # what the frame's `images` counts: "image" or "draw"
    footer: str


def standing_of(search: Search, *, is_over: bool = True) -> Standing:
    """Where the race stands. Unless `is_over`, more images were to come."""
    race, method = search.race, search.choice()
    measured = [name for name in race.candidates if np.isfinite(race.gains(name)).any()]
    leader = method or race.leader() or max(measured, key=lambda name: np.nanmean(race.gains(name)), default=None)
    titles = {name: one.title for name, one in search.candidates.items()}
    titles |= {name: f"Control: {control.title}" for name, control in CONTROLS_BY_ROW.items()}
    tied, unit = tuple(race.tied_with(method) if method else ()), "draw" if search.is_of_one_image else "image"
    frame = _frame(search, leader, titles)
    if leader is None:
        sentences = [_why_nothing(search)]
    else:
        answer = _use(search, method, tied, titles) if method else _none(search, leader, titles)
        sentences = [answer, _how_sure(search, method, unit, is_over=is_over)]
    sentences += _left_out(search, titles)
    settings = search.settings
    return Standing(
        method,
        leader,
        tied,
        race.is_settled,
        min(1, race.count) if search.is_of_one_image else race.count,
        len(search.broken) + search.copies + search.blind.total(),
        " ".join(sentences),
        method and _code(search, method),
        frame,
        titles,
        tuple(search.examples),
        unit,
        f"Removal: {settings.fill_in_words} · {settings.baseline_in_words} · tolerance {100 * race.tolerance:g}%",
    )


def _left_out(search: Search, titles: Mapping[str, str]) -> Iterator[str]:
    """The images and the candidates that the answer does not cover."""
    for name, failure in search.failures.items():
        if name in search.candidates:
            where = "every image" if np.isnan(search.race.gains(name)).all() else "some images"
            yield f"{titles[name]} failed on {where} ({failure.rstrip('.')})."
    yield from search.device_notes
    if broken := search.broken:
        yield f"{counted(len(broken), 'image')} could not be used ({broken[0].rstrip('.')})."
    if search.copies:
        yield f"Left out as copies: {counted(search.copies, 'image')}."
    if search.blind and search.race.count:
        unseen = [
            label for label, count in search.blind.most_common(_MOST_NAMED) if count > 1 and label not in search.seen
        ]
        classes = f" The answer does not cover {in_words(unseen, 'or')}." if unseen else ""
        why = BLIND.format(KINDS[search.settings.axes])
        yield f"Left out, as {why}: {counted(search.blind.total(), 'image')}.{classes}"


def _frame(search: Search, leader: str | None, titles: Mapping[str, str]) -> pd.DataFrame:
    """Those that left early saw other images, so the order is by `behind`, which is on the images that both had."""
    race, rows = search.race, []
    for name in (*race.candidates, *CONTROLS) if leader else ():
        gains = race.gains(name)
        estimates = {"removal_gain": lead(gains, np.zeros(len(gains))), "behind": lead(race.gains(str(leader)), gains)}
        rows.append(
            {key + end: value for key, three in estimates.items() for end, value in zip(_ENDS, three, strict=True)}
            | {"method": name, "images": int(np.isfinite(gains).sum()), "why_it_left": _why_left(search, name, titles)}
            | {"passes": search.candidates[name].passes if name in search.candidates else 0}
        )
    frame = pd.DataFrame(rows, columns=COLUMNS).replace([-math.inf, math.inf], math.nan)
    return frame.sort_values("behind", kind="stable", ignore_index=True)


def _why_left(search: Search, name: str, titles: Mapping[str, str]) -> str | None:
    race = search.race
    if name in search.failures and (race.out.get(name, "") is None or np.isnan(race.gains(name)).all()):
        return f"unavailable: {search.failures[name]}"
    if name in race.flagged:
        return _FLAGGED
    if (winner := race.out.get(name)) is None:
        return None
    return f"no better than {CONTROLS_BY_ROW[winner].in_words}" if winner in CONTROLS else f"behind {titles[winner]}"


def _lead_in_words(search: Search, name: str, other: str) -> str:
    low, mean, high = lead(search.race.gains(name), search.race.gains(other))
    return f"{number(mean, 2)} {number_range((low, high))}" if math.isfinite(low) else number(mean, 2)


def _use(search: Search, method: str, tied: Sequence[str], titles: Mapping[str, str]) -> str:
    race, own = search.race, search.race.gains(method)
    leads = [f"{_lead_in_words(search, method, EDGES)} ahead of an edge detector"]
    others = [name for name in race.candidates if name not in (method, *tied, *race.flagged)]
    behind = {name: mean for name in others if (mean := lead(own, race.gains(name))[1]) > 0}
    if behind:
        runner_up = min(behind, key=behind.__getitem__)
        leads.append(f"{_lead_in_words(search, method, runner_up)} ahead of {titles[runner_up]}")
    text = f"Use {titles[method]}. With a removal gain of {number(float(np.nanmean(own)), 2)}, it is {in_words(leads)}"
    if 2 * search.favoured[method] > (1 if search.is_of_one_image else race.count):
        text += ", though the fill is also its baseline, which favours it"
    if tied:
        names = [titles[name] for name in tied[:_MOST_NAMED]]
        names += [f"{len(tied) - len(names)} more"] if len(tied) > len(names) else []
        text += f"; {in_words(names)} {'is' if len(tied) == 1 else 'are'} within {100 * race.tolerance:g}% of it"
    if method in race.flagged:
        return f"{text}. It {_FLAGGED}, but no method that passes beats the controls."
    if ahead := [titles[name] for name in race.flagged if lead(race.gains(name), own)[1] > 0]:
        verbs = "gains more, but hardly changes" if len(ahead) == 1 else "gain more, but hardly change"
        return f"{text}. {in_words(ahead)} {verbs} when the model's head is randomised."
    return f"{text}."


def _none(search: Search, leader: str, titles: Mapping[str, str]) -> str:
    race = search.race
    margins = {name: lead(race.gains(leader), race.gains(name))[1] for name in CONTROLS}
    control = min(margins, key=margins.__getitem__)
    gain, rival = float(np.nanmean(race.gains(leader))), CONTROLS_BY_ROW[control].in_words
    figures = f"{titles[leader]} gains {number(gain, 2)}, against {number(gain - margins[control], 2)}"
    if race.choice():
        kind = KINDS[search.settings.axes]
        return f"No method can be recommended, as one {kind} cannot tell {titles[leader]} from a lucky random map."
    if race.is_settled:
        return f"No method can be recommended, as none beats {rival} ({figures}); {OTHER_MAPS}."
    if margins[control] > 0:
        return f"No method can be recommended yet: {titles[leader]} is in front, but not clear of chance."
    return f"No method can be recommended yet: {figures} for {rival}."


def _why_nothing(search: Search) -> str:
    if not search.blind:
        return "No method can be recommended yet, as no image has been scored."
    kind, where = KINDS[search.settings.axes], "" if search.is_of_one_image else " on every image"
    return (
        f"No method can be recommended, as {BLIND.format(kind)}{where}; {OTHER_INPUTS.format(kind)}, or another fill."
    )


def _how_sure(search: Search, method: str | None, unit: str, *, is_over: bool) -> str:
    race, so_many = search.race, counted(search.race.count, unit)
    if race.is_settled:
        text = f"That took {so_many}"
    elif not is_over:
        text = f"That is the standing after {so_many}, and is not settled"
    elif race.count >= (MOST_DRAWS if search.is_of_one_image else MOST_IMAGES):
        text = f"The race was given up after {so_many}, as the rest are too close to settle"
    else:
        text = f"The images ran out after {race.count:,}, before that was settled"
    text += ", and holds for this image alone" if search.is_of_one_image else ""
    if method is None or (passes := search.candidates[method].passes) is None:
        return f"{text}."
    return f"{text}; a map costs about {passes:,} {'pass' if passes == 1 else 'passes'} through the model."


def _code(search: Search, method: str) -> str:
    """A call that gives the method's map. `...` stands for an object of the user's, as in a copied call."""
    settings, defaults = search.settings, Settings()
    chosen = "..." if search.candidates[method].passes is None else repr(method)
    arguments = [f"methods=[{chosen}]", "metrics='sparseness'"]  # which costs no pass
    of_model = (name for name, setting in DECLARED.items() if setting.scope == "model" and name != "labels")
    of_maps = (name for one in BUILT_IN if not one.is_costly or one.name in method for name in one.depends_on)
    for name in dict.fromkeys(["target", *of_model, *of_maps]):
        if (value := settings[name]) is not defaults[name] and not (
            isinstance(value, str | int) and value == defaults[name]
        ):
            arguments.append(f"{name}={value!r}" if isinstance(value, str | int | tuple) else f"{name}=...")
    comment = (
        "  # put your own object in place of ..." if any(one.endswith(("=...", "[...]")) for one in arguments) else ""
    )
    return f"evaluate(model, img, {', '.join(arguments)}).attributions[{method!r}]{comment}"
