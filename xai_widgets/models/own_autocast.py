"""Models that turn autocast on in their own forward, as mixed-precision training leaves them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xai_widgets.errors import Caution

NARROW_TYPES = (torch.float16, torch.bfloat16)
SKIPPED_NOTE = "The model turns autocast on itself. Our copy runs without it, as its rounding would drown the metrics."
STILL_NARROW_NOTE = Caution(
    "The model's forward computes in half precision, whose rounding can drown infidelity and sensitivity. "
    "Remove the cast or autocast from it, so that it runs in float32."
)


class WithoutAutocast(TorchFunctionMode):
    """Turns this thread's autocast off before each function, as the model can turn it on at any point."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device_type = device.type
        self.was_needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if autocast_is_on(self._device_type):
            # For the rest of the model's block, so that a checkpoint within it also recomputes without.
            torch.set_autocast_enabled(self._device_type, False)
            self.was_needed = True
        return func(*args, **(kwargs or {}))


def without_own_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast that is on already is ours, a faster arithmetic that is checked against float32, and stays."""
    return nullcontext() if autocast_is_on(device.type) else WithoutAutocast(device)


def autocast_is_on(device_type: str) -> bool:
    return device_type in ("cpu", "cuda", "mps") and torch.is_autocast_enabled(device_type)
