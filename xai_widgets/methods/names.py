"""Turns the `methods` keyword into algorithms."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from xai_widgets.columns import MethodInfo
from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.base import Algorithm
from xai_widgets.methods.custom import Custom
from xai_widgets.methods.grad_cam import GradCam
from xai_widgets.methods.gradient import Gradient
from xai_widgets.methods.guided_backprop import GuidedBackprop
from xai_widgets.methods.guided_grad_cam import GuidedGradCam
from xai_widgets.methods.integrated_gradients import IntegratedGradients
from xai_widgets.methods.method import Method
from xai_widgets.methods.smooth import Smooth
from xai_widgets.settings import Settings

_BUILT_IN: dict[str, Callable[[], Algorithm]] = {
    algorithm.name: algorithm for algorithm in (GuidedBackprop, IntegratedGradients, GradCam, Gradient, GuidedGradCam)
}
_ALIASES = {
    "gbp": "guided_backprop",
    "gpb": "guided_backprop",
    "ig": "integrated_gradients",
    "gradcam": "grad_cam",
    "guided_gradcam": "guided_grad_cam",
    "smoothgrad": "smooth_gradient",
}


def folded(name: str) -> str:
    """A name without regard to case, spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def method_info(name: str, title: str, settings: Settings) -> MethodInfo:
    """For a version 1 file, which has only names and titles. A user's method may bear one of our names."""
    with contextlib.suppress(InputError):
        if (ours := Catalogue([name]).chosen([name])[0]).title == title:
            return ours.info(settings)
    return MethodInfo(name, title)


def as_setting(algorithm: Algorithm) -> str | Method:
    """What to list in `methods` to get this algorithm again."""
    return algorithm.method if isinstance(algorithm, Custom) else algorithm.name


class Catalogue:
    """The methods that can be named in one run or explorer: ours, and those that the user passed."""

    def __init__(self, methods: Sequence[Any], module_name: Callable[[Any], str] = str) -> None:
        self._module_name = module_name
        self._known: dict[str, Algorithm] = {}
        self._own: dict[str, Method] = {}
        self.adopt(methods)

    def fresh(self) -> Catalogue:
        """The same methods, with nothing learnt about a model."""
        return Catalogue(list(self._own.values()), self._module_name)

    def adopt(self, methods: Sequence[Any]) -> tuple[Any, ...]:
        """Takes in the user's methods. Returns the list with every name in its standard form."""
        for method in methods:
            if not isinstance(method, str | Method):
                raise InputError(
                    f"methods holds {method!r}. Give a name, Method(fn, name=..., kind=...) or Method.from_captum(...)."
                )
        ours = {_ALIASES.get(folded(method), folded(method)) for method in methods if isinstance(method, str)}
        for method in methods:
            if isinstance(method, Method) and self._own.get(key := folded(method.name)) is not method:
                if key in self._known or key in ours:
                    raise InputError(f"Two methods are called {method.name!r}. Give yours another name.")
                self._own[key], self._known[key] = method, Custom(method, self._module_name)
        return tuple(map(as_setting, self.chosen(methods)))

    def chosen(self, methods: Sequence[Any]) -> list[Algorithm]:
        return list(dict.fromkeys(self._find(folded(getattr(method, "name", method))) for method in methods))

    def offered(self) -> list[Algorithm]:
        plain = [self._find(name) for name in dict.fromkeys((*_BUILT_IN, *self._own))]
        return plain + [self._find(f"smooth_{folded(algorithm.name)}") for algorithm in plain]

    def _find(self, name: str) -> Algorithm:
        if name not in self._known:
            name = _ALIASES.get(name, name)
        if name in self._known:
            return self._known[name]
        if name in _BUILT_IN:
            return self._known.setdefault(name, _BUILT_IN[name]())
        if name.startswith("smooth_") and name.count("smooth_") < 3:
            smooth = Smooth(self._find(name.removeprefix("smooth_")))
            return self._known.setdefault(folded(smooth.name), smooth)
        options = [*_BUILT_IN, *(method.name for method in self._own.values()), "smooth_<name>"]
        raise InputError(
            f"There is no method called {name!r}. {suggest(name, options)} Pass your own as a Method object."
        )
