"""The public description of a method that the user brings."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from xai_widgets.checks import choice, short
from xai_widgets.columns import MethodInfo
from xai_widgets.errors import InputError
from xai_widgets.methods.base import GRADIENT, RELEVANCE, Algorithm
from xai_widgets.methods.own.captum_adapter import CaptumCall
from xai_widgets.methods.own.grad_cam_adapter import GradCamCall
from xai_widgets.methods.own.saved_maps import SavedMaps
from xai_widgets.settings import Settings


def checked_keys(cite: object) -> str:
    if not (isinstance(cite, str) and re.fullmatch(r"[^{}\\%#~]+", cite)):
        raise InputError(f"cite is {short(cite)}. Give the key alone, such as 'smith2024', or several with commas.")
    return cite


@dataclass(frozen=True, eq=False, init=False)
class Method:
    """Your own saliency method.

    Args:
        fn: `fn(model, inputs, targets)` returns maps of shape (N, C or 1, H, W). They may be numpy's, (N, H, W), or
            on a coarser grid. If it names `layer` without a default, it is given the module that Grad-CAM uses.
            A volume's have (D, H, W) in place of (H, W), and a signal's (L,).
        name: By default the function's. It shadows a built-in method of that name.
        kind: "gradient" if a map says how much the logit moves per unit of input, and "relevance" if it says how
            much a region contributes.
        latex, cite: Its title in a paper's table, and its key in your bibliography.

    Example:
        evaluate(model, "cat.jpg", methods=["grad_cam", Method(my_maps, "mine", "relevance")])
    """

    fn: Callable[..., Any]
    name: str
    kind: str
    latex: str | None
    cite: str | None
    _kind_assumed: bool

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        kind: str | None = None,
        *,
        latex: str | None = None,
        cite: str | None = None,
    ) -> None:
        if isinstance(fn, type) or not callable(fn):
            raise InputError(
                f"Method got {short(fn)}. Give a function fn(model, inputs, targets), or use Method.from_captum, "
                "Method.from_grad_cam or Method.from_maps."
            )
        name = getattr(fn, "__name__", "custom").strip("<>") if name is None else name
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"The method's name is {name!r}. Give some text.")
        checked = GRADIENT if kind is None else choice("kind", kind, (GRADIENT, RELEVANCE))
        if latex is not None and not isinstance(latex, str):
            raise InputError(f"latex is {short(latex)}. Give LaTeX source, such as r'$\\alpha$-CAM'.")
        cite = None if cite is None else checked_keys(cite)
        vars(self).update(fn=fn, name=name, kind=checked, latex=latex, cite=cite, _kind_assumed=kind is None)

    @classmethod
    def from_captum(
        cls,
        attribution: type,
        *,
        name: str | None = None,
        kind: str | None = None,
        latex: str | None = None,
        cite: str | None = None,
        **arguments: Any,
    ) -> Method:
        """Make a method of a Captum class.

        Args:
            attribution: The class itself, and not an instance.
            name, kind, latex, cite: As for `Method`. The kind is known for most classes.
            **arguments: Each goes to the class's constructor or to its `attribute`.

        Returns:
            A method to list in `methods`.

        Example:
            evaluate(model, "cat.jpg", methods=[Method.from_captum(captum.attr.DeepLift)])
        """
        call = CaptumCall.of(attribution, arguments)
        if kind is None and call.kind is None:
            raise InputError(
                f"The kind of {attribution.__name__}'s maps is not known. "
                "Pass kind='gradient' if they say how much the "
                "logit moves per unit of input, or kind='relevance' if they say how much a region contributes."
            )
        return cls(call, call.name if name is None else name, kind or call.kind, latex=latex, cite=cite)

    @classmethod
    def from_grad_cam(
        cls, cam: type, *, name: str | None = None, latex: str | None = None, cite: str | None = None, **arguments: Any
    ) -> Method:
        """Make a method of a class of pytorch-grad-cam, at Grad-CAM's layer.

        Args:
            cam: The class itself, and not an instance.
            name, latex, cite: As for `Method`.
            **arguments: Each goes to the class's constructor or to its call.

        Returns:
            A method to list in `methods`.

        Example:
            evaluate(model, "cat.jpg", methods=[Method.from_grad_cam(pytorch_grad_cam.EigenCAM)])
        """
        call = GradCamCall.of(cam, arguments)
        return cls(call, call.name if name is None else name, RELEVANCE, latex=latex, cite=cite)

    @classmethod
    def from_maps(
        cls,
        source: Any,
        name: str = "saved",
        kind: str = RELEVANCE,
        *,
        latex: str | None = None,
        cite: str | None = None,
    ) -> Method:
        """Make a method of maps that you have already. It has no sensitivity.

        Args:
            source: An array, a tensor or a .npy file; for a study, a folder, a .npz or a mapping by image name. A
                subfolder or a key with a model's name holds that model's own. A map is (h, w), (1, h, w) or (C, H, W).
            name, kind, latex, cite: As for `Method`.

        Returns:
            A method to list in `methods`.

        Example:
            evaluate(model, "cat.jpg", methods=["grad_cam", Method.from_maps("cat.npy")])
        """
        return cls(SavedMaps(source), name, kind, latex=latex, cite=cite)

    def __repr__(self) -> str:
        return f"Method(name={self.name!r}, kind={self.kind!r})"


class Own(Algorithm):
    is_own = True

    def __init__(self, method: Method) -> None:
        self.method = method
        self.name = self.title = method.name
        self.kind = method.kind

    def info(self, settings: Settings) -> MethodInfo:
        return replace(super().info(settings), latex=self.method.latex or "", cite=self.method.cite or "")
