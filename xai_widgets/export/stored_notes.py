"""A note's tags as results and rows store them, beside its text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from xai_widgets.errors import Caution, Note
from xai_widgets.from_plain import from_plain

# What versions 1 and 2 wrote after a method's title, and the tags that stand for it now.
_OLD_WORDS: dict[str, dict[str, str]] = {
    " gives the same map for a very": {"severity": "caution", "code": "ignores_input", "metric": "sensitivity"},
    "'s maps are scaled to a fixed": {"severity": "caution", "code": "scaled", "metric": "sensitivity"},
    " is one map for every image.": {"severity": "caution", "code": "shared_by_images"},
    " never ran the model that it": {"severity": "caution", "code": "ignores_model"},
    " has the same maps for every model.": {"code": "shared_by_models"},
    "'s map is all zero": {"code": "blank"},
}


@dataclass(frozen=True)
class _Tags:
    severity: Literal["note", "caution"] = "note"
    code: str | None = None
    methods: tuple[str, ...] = ()
    metric: str | None = None


def tags_of(note: Note) -> dict[str, Any]:
    """Without those that are empty."""
    tags = {"severity": note.severity, "code": note.code, "methods": list(note.methods), "metric": note.metric}
    return {key: tag for key, tag in tags.items() if tag}


def note_from(text: str, tags: Any) -> Note:
    """Raises TypeError for tags that are damaged."""
    own = from_plain(_Tags, tags)
    return (Caution if own.severity == "caution" else Note)(text, own.code, own.methods, own.metric)


def tags_by_words(text: str, methods: Mapping[str, str], metrics: Mapping[str, str]) -> dict[str, Any]:
    """For versions 1 and 2, which stored only the text. `methods` and `metrics` map names to titles."""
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
