"""Turns the `methods` keyword into algorithms."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from xai_widgets.errors import InputError, suggest
from xai_widgets.methods.attention_rollout import AttentionRollout
from xai_widgets.methods.base import Algorithm
from xai_widgets.methods.grad_cam import GradCam
from xai_widgets.methods.grad_cam_pp import GradCamPlusPlus
from xai_widgets.methods.gradient import Gradient
from xai_widgets.methods.gradient_attention import GradientAttention
from xai_widgets.methods.guided_backprop import GuidedBackprop
from xai_widgets.methods.guided_grad_cam import GuidedGradCam
from xai_widgets.methods.hires_cam import HiResCam
from xai_widgets.methods.input_x_gradient import InputTimesGradient
from xai_widgets.methods.integrated_gradients import IntegratedGradients
from xai_widgets.methods.layer_cam import LayerCam
from xai_widgets.methods.libra_grad import LibraGrad
from xai_widgets.methods.occlusion import Occlusion
from xai_widgets.methods.own.function import OwnFunction
from xai_widgets.methods.own.method import Method, Own
from xai_widgets.methods.own.saved import Saved
from xai_widgets.methods.own.saved_maps import SavedMaps
from xai_widgets.methods.rise import Rise
from xai_widgets.methods.smooth import Smooth
from xai_widgets.methods.variant import Variant

BUILT_IN: tuple[type[Algorithm], ...] = (
    GuidedBackprop,
    IntegratedGradients,
    GradCam,
    Gradient,
    GuidedGradCam,
    InputTimesGradient,
    GradCamPlusPlus,
    LayerCam,
    HiResCam,
    Occlusion,
    Rise,
    AttentionRollout,
    GradientAttention,
    LibraGrad,
)
_BY_NAME = {algorithm.name: algorithm for algorithm in BUILT_IN}
_ALIASES = {
    "gbp": "guided_backprop",
    "gpb": "guided_backprop",
    "ig": "integrated_gradients",
    "gradcam": "grad_cam",
    "guided_gradcam": "guided_grad_cam",
    "smoothgrad": "smooth_gradient",
    "gradcam++": "grad_cam_pp",
    "grad_cam++": "grad_cam_pp",
    "layercam": "layer_cam",
    "hirescam": "hires_cam",
    "libragrad": "libra_grad",
    "gradient_×_attention": "gradient_attention",
    "input_×_gradient": "input_x_gradient",
}


class StoredName(str):
    """The name of a user's method, read from a file that cannot hold its function. It never means one of ours."""


def folded(name: str) -> str:
    """A name without regard to case, spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def is_form_of(name: str, method: str) -> bool:
    """Whether the name is that method's, or that of one of its smoothed forms or variants."""
    return bool(re.fullmatch(f"(smooth_)*{re.escape(folded(method))}(_?@.*)?", folded(name)))


def as_setting(algorithm: Algorithm) -> str | Method:
    """What to list in `methods` to get this algorithm again."""
    return algorithm.method if isinstance(algorithm, Own) else algorithm.name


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
        names = [folded(one) for one in methods if isinstance(one, str) and not isinstance(one, StoredName)]
        ours = {_ALIASES.get(method, method) + at + suffix for method, at, suffix in (n.partition("@") for n in names)}
        for method in methods:
            if isinstance(method, Method) and self._own.get(key := folded(method.name)) is not method:
                self._give_way(key)
                if key in self._known or key in ours:
                    raise InputError(f"Two methods are called {method.name!r}. Give yours another name.")
                self._own[key], self._known[key] = method, self._algorithm(method)
        return tuple(map(as_setting, self.chosen(methods)))

    def _give_way(self, key: str) -> None:
        """A user's method shadows ours of that name, and those made from it."""
        if key not in self._own:
            for name in [name for name in list(self._known) if is_form_of(name, key) and not self._known[name].is_own]:
                del self._known[name]

    def _algorithm(self, method: Method) -> Algorithm:
        return Saved(method, method.fn) if isinstance(method.fn, SavedMaps) else OwnFunction(method, self._module_name)

    def chosen(self, methods: Sequence[Any]) -> list[Algorithm]:
        for name in (method for method in methods if isinstance(method, StoredName)):
            if not any(is_form_of(name, key) for key in self._own):
                raise InputError(
                    f"{str(name)!r} was your own method, and a stored result does not hold its function. "
                    "Pass your Method again in methods."
                )
        return list(dict.fromkeys(self._find(getattr(method, "name", method)) for method in methods))

    def offered(self) -> list[Algorithm]:
        plain = [self._find(name) for name in dict.fromkeys((*_BY_NAME, *self._own))]
        return plain + [self._find(f"smooth_{one.name}") for one in plain if one.is_computed]

    def _find(self, name: str) -> Algorithm:
        if folded(name) in self._own:
            return self._known[folded(name)]
        method, at, suffix = name.partition("@")  # the suffix may name a layer, so it is not folded
        if (method := folded(method)) not in self._own:
            method = _ALIASES.get(method, method)
        if (name := method + at + suffix.strip()) in self._known:
            return self._known[name]
        if name in _BY_NAME:
            return self._known.setdefault(name, _BY_NAME[name]())
        if method not in self._own and method.startswith("smooth_") and method.count("smooth_") < 3:
            return self._kept(Smooth(self._find(name.removeprefix("smooth_"))))
        if at:
            return self._kept(Variant(self._find(method), suffix.strip()))
        options = [*_BY_NAME, *(method.name for method in self._own.values()), "smooth_<name>"]
        raise InputError(
            f"There is no method called {name!r}. {suggest(name, options)} Pass your own as a Method object."
        )

    def _kept(self, algorithm: Algorithm) -> Algorithm:
        """The same object for every spelling, since maps are cached by it."""
        method, at, suffix = algorithm.name.partition("@")
        return self._known.setdefault(folded(method) + at + suffix, algorithm)
