"""Infidelity's verdict: names the best method only when paired evidence supports it, and else says why not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xai_widgets.metrics.infidelity import Terms
from xai_widgets.records import Verdict, percent

LEAST_LEAD = 0.01
_ROUNDING = 1e-4  # two routes to the same map differ by less than this share of explained


class Contender(NamedTuple):
    name: str
    title: str
    is_relevance: bool
    sensitivity: float | None


def decide(terms: Terms, contenders: Sequence[Contender], *, gaussian: bool) -> Verdict:
    """The columns of `terms` are the contenders, then the controls."""
    count = len(contenders)
    other = "square removal" if gaussian else "Gaussian noise"
    response = "response to " + ("noise" if gaussian else "removed squares")
    if terms.response <= 0:
        larger = "noise std" if gaussian else "square"
        return Verdict(None, f"No winner: the perturbations did not change the model's output; try a larger {larger}.")
    if terms.draws < (2 if terms.stein else 5):
        return Verdict(None, f"No winner: too few samples ({terms.draws}) to tell methods apart; try 10 or more.")

    explained = terms.explained
    leader = int(terms.rho[:count].argmax())
    title, share, controls = contenders[leader].title, explained[leader], explained[count:].max()
    lead, margin = terms.lead_over_each(leader)
    clear = (lead > margin) & (share - explained > _ROUNDING * share)
    clear[leader] = True
    figures = f"{percent(share)} against {percent(controls)}"
    best = None
    if share < LEAST_LEAD:
        text = f"No winner: no method explains even 1% of the model's {response}; try "
        text += f"a smaller noise std, or {other}" if gaussian else other
    elif share - controls < LEAST_LEAD:
        text = f"No winner: nothing beats the controls, which know nothing of the model ({title} {figures}); "
        text += f"try more samples, or {other}"
    elif not clear[count:].all():
        text = f"No winner: too few samples to tell {title} from the controls ({figures}); try more"
    elif not clear.all():
        rival = max((index for index in range(count) if not clear[index]), key=lambda index: terms.rho[index])
        figures = f"{percent(share)} against {percent(explained[rival])}"
        if share - explained[rival] < LEAST_LEAD:
            text = (
                f"No winner: {title} and {contenders[rival].title} tie ({figures}); "
                f"compare their sensitivity, or try {other}"
            )
        else:
            text = f"No winner: too few samples to tell {title} from {contenders[rival].title} ({figures}); try more"
    else:
        best = contenders[leader].name
        text = f"{title} predicts the model{' best' if count > 1 else ''}: "
        text += f"{percent(share)} of its {response}, against {percent(controls)} for the controls"
        if _is_most_sensitive(leader, contenders):
            text += ", but it is also the most sensitive, a trade-off against stability"
    lost = [c.title for index, c in enumerate(contenders) if c.is_relevance and index != leader and clear[index]]
    if gaussian and share >= LEAST_LEAD:
        over = f" over {lost[0] if len(lost) == 1 else 'relevance maps'}" if lost else ""
        text += f" (this test favours gradient maps{'' if contenders[leader].is_relevance else over})"
    return Verdict(best, text + ".", leader=contenders[leader].name if share - controls >= LEAST_LEAD else None)


def _is_most_sensitive(leader: int, contenders: Sequence[Contender]) -> bool:
    own = contenders[leader].sensitivity
    others = [c.sensitivity for index, c in enumerate(contenders) if index != leader and c.sensitivity is not None]
    return own is not None and bool(others) and own > max(others)
