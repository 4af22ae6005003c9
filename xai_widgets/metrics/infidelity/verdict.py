"""Infidelity's verdict: names the best method only when paired evidence supports it, and else says why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xai_widgets.metrics.infidelity.estimates import Terms
from xai_widgets.records import Verdict, percent

LEAST_LEAD = 0.01
_ROUNDING = 1e-4  # two routes to the same map differ by less than this share of explained


class Contender(NamedTuple):
    name: str
    title: str
    is_relevance: bool
    sensitivity: float | None


def decide(terms: Terms, contenders: Sequence[Contender], *, gaussian: bool, faint: bool) -> Verdict:
    """The columns of `terms` are the contenders, then the controls. A `faint` response is close to rounding error."""
    count = len(contenders)
    other = "square removal" if gaussian else "Gaussian noise"
    larger = "try a larger noise std" if gaussian else "try a larger square"
    response = "response to " + ("noise" if gaussian else "removed squares")
    if terms.response <= 0:
        return _open("the perturbations did not change the model's output", larger)
    if terms.draws < (2 if terms.stein else 5):
        return _open(f"too few samples ({terms.draws}) were drawn to tell methods apart", "try 10 or more")

    explained = terms.explained
    leader = int(terms.rho[:count].argmax())
    name, title = contenders[leader].name, contenders[leader].title
    share, controls = explained[leader], explained[count:].max()
    lead, margin = terms.lead_over_each(leader)
    clear = (lead > margin) & (share - explained > _ROUNDING * share)
    clear[leader] = True
    figures = f"{percent(share)} against {percent(controls)}"
    if faint and not (share - controls >= LEAST_LEAD and clear.all()):
        return _open(f"the model's {response} is close to rounding error", larger)
    if share < LEAST_LEAD:
        step = f"try a smaller noise std, or {other}" if gaussian else f"try {other}"
        return _open(f"no method explains even 1% of the model's {response}", step)
    if share - controls < LEAST_LEAD:
        why = f"nothing beats the controls, which know nothing of the model ({title} {figures})"
        verdict = _open(why, f"try more samples, or {other}")
    elif not clear[count:].all():
        verdict = _open(f"too few samples were drawn to tell {title} from the controls ({figures})", "try more")
    elif not clear.all():
        rivals = sorted((index for index in range(count) if not clear[index]), key=lambda index: -terms.rho[index])
        rival, figures = contenders[rivals[0]].title, f"{percent(share)} against {percent(explained[rivals[0]])}"
        if share - explained[rivals[0]] < LEAST_LEAD:
            verdict = _open(f"{title} and {rival} tie ({figures})", f"compare their sensitivity, or try {other}")
        else:
            verdict = _open(f"too few samples were drawn to tell {title} from {rival} ({figures})", "try more")
        verdict = replace(verdict, advised=(name, *(contenders[index].name for index in rivals)))
    else:
        text = f"{title} predicts the model{' best' if count > 1 else ''}: "
        text += f"{percent(share)} of its {response}, against {percent(controls)} for the controls"
        if _is_most_sensitive(leader, contenders):
            text += ", but it is also the most sensitive, a trade-off against stability"
        verdict = Verdict(name, f"{text}.", next_step="add the removal test to see which regions the model needs")
    if gaussian:
        lost = [c.title for index, c in enumerate(contenders) if c.is_relevance and index != leader and clear[index]]
        over = f" over {lost[0] if len(lost) == 1 else 'relevance maps'}" if lost else ""
        aside = f" (this test favours gradient maps{'' if contenders[leader].is_relevance else over})."
        verdict = replace(verdict, text=verdict.text.removesuffix(".") + aside)
    return replace(verdict, leader=name if share - controls >= LEAST_LEAD else None)


def _open(why: str, step: str) -> Verdict:
    return Verdict(None, f"No winner: {why}; {step}.", reason=f"as {why}", next_step=step)


def _is_most_sensitive(leader: int, contenders: Sequence[Contender]) -> bool:
    own = contenders[leader].sensitivity
    others = [c.sensitivity for index, c in enumerate(contenders) if index != leader and c.sensitivity is not None]
    return own is not None and bool(others) and own > max(others)
