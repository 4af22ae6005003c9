"""The public description of a method that the user brings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xai_widgets.checks import choice
from xai_widgets.errors import InputError
from xai_widgets.methods.base import GRADIENT, RELEVANCE
from xai_widgets.methods.captum_adapter import CaptumCall


@dataclass(frozen=True, eq=False, init=False)
class Method:
    """Your own saliency method: `fn(model, inputs, targets)` returns maps of shape (N, C or 1, H, W).

    `kind` is "gradient" if a map says how much the logit moves per unit of input, and "relevance" if it says how
    much a region contributes.
    """

    fn: Callable[..., Any]
    name: str
    kind: str
    _kind_assumed: bool

    def __init__(self, fn: Callable[..., Any], name: str | None = None, kind: str | None = None) -> None:
        if isinstance(fn, type) or not callable(fn):
            raise InputError(
                f"Method got {fn!r}. Give a function fn(model, inputs, targets), or use Method.from_captum "
                "for a Captum class."
            )
        name = getattr(fn, "__name__", "custom").strip("<>") if name is None else name
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"The method's name is {name!r}. Give some text.")
        checked = GRADIENT if kind is None else choice("kind", kind, (GRADIENT, RELEVANCE))
        vars(self).update(fn=fn, name=name, kind=checked, _kind_assumed=kind is None)

    @classmethod
    def from_captum(
        cls, attribution: type, *, name: str | None = None, kind: str | None = None, **arguments: Any
    ) -> Method:
        """A Captum class as a method. Each of `arguments` goes to its constructor or to its `attribute`."""
        call = CaptumCall.of(attribution, arguments)
        if kind is None and call.kind is None:
            raise InputError(
                f"The kind of {attribution.__name__}'s maps is not known. "
                "Pass kind='gradient' if they say how much the "
                "logit moves per unit of input, or kind='relevance' if they say how much a region contributes."
            )
        return cls(call, call.name if name is None else name, kind or call.kind)

    def __repr__(self) -> str:
        return f"Method(name={self.name!r}, kind={self.kind!r})"
