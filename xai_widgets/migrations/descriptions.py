"""What older results and studies left unsaid about their methods, metrics and notes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xai_widgets.columns import MethodInfo
from xai_widgets.from_plain import plain
from xai_widgets.methods.names import Catalogue
from xai_widgets.metrics.built_in import BUILT_IN
from xai_widgets.metrics.infidelity.scorer import INFIDELITY
from xai_widgets.metrics.sensitivity.scorer import SENSITIVITY
from xai_widgets.settings import Settings

_VERSION_1_METHODS = ("guided_backprop", "integrated_gradients", "grad_cam", "gradient", "guided_grad_cam")
VERSION_1_METRICS = (INFIDELITY, SENSITIVITY)
# What versions 1 and 2 wrote after a method's title, and the tags that stand for it now.
_OLD_WORDS: dict[str, dict[str, str]] = {
    " gives the same map for a very": {"severity": "caution", "code": "ignores_input", "metric": "sensitivity"},
    "'s maps are scaled to a fixed": {"severity": "caution", "code": "scaled", "metric": "sensitivity"},
    " is one map for every image.": {"severity": "caution", "code": "shared_by_images"},
    " never ran the model that it": {"severity": "caution", "code": "ignores_model"},
    " has the same maps for every model.": {"code": "shared_by_models"},
    "'s map is all zero": {"code": "blank"},
}


def tags_by_words(text: str, methods: Mapping[str, str], metrics: Mapping[str, str]) -> dict[str, Any]:
    """The tags of a note that versions 1 and 2 stored as text. `methods` and `metrics` map names to titles."""
    opening = [title for title in methods.values() if text.startswith((f"{title} ", f"{title}'s "))]
    if not opening:
        metric = next((name for name, title in metrics.items() if text.startswith(f"{title} is unavailable")), None)
        return {"severity": "note"} | ({"metric": metric} if metric else {})
    title = max(opening, key=len)
    known = next((tags for words, tags in _OLD_WORDS.items() if text.startswith(title + words)), {})
    # A smoothed method repeats what was found about its source's function.
    is_inherited = known.get("code") in ("ignores_input", "scaled", "ignores_model")
    titles = (title, f"Smooth {title}") if is_inherited else (title,)
    return {"severity": "note", **known, "methods": [name for name, own in methods.items() if own in titles]}


def method_info(name: str, title: str, settings: Settings) -> dict[str, Any]:
    """Describes a method of version 1, which has only its name and title. A user's may bear one of our names."""
    could_be_ours = name.removeprefix("smooth_").removeprefix("smooth_") in _VERSION_1_METHODS
    if could_be_ours and (ours := Catalogue([]).chosen([name])[0]).title == title:
        return plain(ours.info(settings))
    return plain(MethodInfo(name, title, own=True))


def with_current_ranking(metric: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A stored metric, with its verdict presented as it is now. Only our own metrics rank."""
    if metric["ranking"] is None:
        return metric
    scorer = {scorer.name: scorer for scorer in BUILT_IN}[metric["name"]]
    # A ranking asks only whether the fill is the baseline, which it was.
    now = scorer.info(Settings(perturbation=settings["perturbation"], fill=Settings.baseline), {})
    if "fill" in now.depends_on:
        fill = "custom" if settings["fill"].startswith("tensor") else settings["fill"]
        summary = metric["summary"].replace(": ", f": {fill} fill, ")
        metric = metric | {"depends_on": [*now.depends_on], "summary": summary}
    return metric | {"ranking": plain(now)["ranking"]}
