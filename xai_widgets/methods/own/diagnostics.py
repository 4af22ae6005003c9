"""Notices the mistakes in a user's function that would flatter its scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from xai_widgets.errors import Caution, Note

# The codes of the notes, by which a paper's table finds them.
IGNORES_INPUT, IS_SCALED, IGNORES_MODEL = "ignores_input", "scaled", "ignores_model"
SHARED_BY_IMAGES, SHARED_BY_MODELS = "shared_by_images", "shared_by_models"
_WORDS = {
    IGNORES_INPUT: "{} gives the same map for a very different input. That earns a perfect sensitivity of 0, which "
    "says nothing: check that its function uses its inputs.",
    IS_SCALED: "{}'s maps are scaled to a fixed range, such as 0..1. The same maps unscaled have another sensitivity, "
    "so rank it only against methods that are scaled alike.",
    IGNORES_MODEL: "{} never ran the model that it was given. If it uses one from outside the function, that model's "
    "maps are being scored as this one's: use the function's first argument.",
    SHARED_BY_IMAGES: "{} is one map for every image. Give a folder or a mapping by image name.",
    SHARED_BY_MODELS: "{} has the same maps for every model. With several, give each a subfolder of its name.",
}
_LOWEST_PEAK = 0.99  # the usual guard against dividing by zero leaves a small map a little short of 1
_LOWEST_SMOOTHED_PEAK = 0.5  # bilinear upsampling leaves at least 9/16 of a peak
_TOPS = (1, 255)


def doubt(code: str, title: str) -> Note:
    """Maps that all models share are no fault while there is one model, and so get no caution."""
    return (Note if code == SHARED_BY_MODELS else Caution)(_WORDS[code].format(title), code)


def _peaks(maps: Tensor) -> list[float]:
    return [peak for peak in maps.abs().flatten(1).amax(1).tolist() if peak > 0]


def _is_near_a_top(peak: float, lowest: float) -> bool:
    return any(lowest < peak / top < 1.00001 for top in _TOPS)


class MethodDiagnostics:
    """What has been seen of one function on one model."""

    def __init__(self) -> None:
        self.ignores_input = self._ran_model = self._divides_by_its_size = False
        self._peaks_at_a_top: set[bool] = set()  # among many unscaled maps, one may do so by chance

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """Sees whether the model, a part of it or a copy of it runs within the block."""

        def ran(*_: object) -> None:
            self._ran_model = True

        with ExitStack() as stack:
            for part in model.modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    stack.enter_context(part.register_forward_pre_hook(ran))
            yield

    def see(self, maps: Tensor) -> None:
        """Records the maps' peaks. Call it before upsampling, which would lower them."""
        self._peaks_at_a_top |= {_is_near_a_top(peak, _LOWEST_PEAK) for peak in _peaks(maps)}

    def try_larger_gradients(self, model: nn.Module, maps: Tensor, again: Callable[[], Tensor]) -> None:
        """Finds maps that were scaled and then upsampled. That lowers their peak, but they still ignore a factor."""
        self.see(maps)
        if not any(_is_near_a_top(peak, _LOWEST_SMOOTHED_PEAK) for peak in _peaks(maps)) or self._is_scaled:
            return
        reached = []

        def enlarged(gradient: Tensor) -> Tensor:
            reached.append(True)
            return 4 * gradient

        def watch(_: nn.Module, __: object, logits: Tensor) -> None:
            if logits.requires_grad:
                logits.register_hook(enlarged)

        with model.register_forward_hook(watch):
            other = again()
        self._divides_by_its_size = bool(reached) and bool((other - maps).norm() <= 1e-4 * maps.norm())

    @property
    def _is_scaled(self) -> bool:
        return self._divides_by_its_size or self._peaks_at_a_top == {True}

    def notes(self, title: str) -> list[str]:
        return [] if self._ran_model else [doubt(IGNORES_MODEL, title)]

    def comparison_notes(self, title: str) -> list[str]:
        if self.ignores_input:
            return [doubt(IGNORES_INPUT, title)]
        return [doubt(IS_SCALED, title)] if self._is_scaled else []
