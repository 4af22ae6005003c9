"""Chooses the device, and keeps arithmetic on it at full precision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xai_widgets.errors import Caution, InputError, Note, describe
from xai_widgets.models.graph.float32 import full_float32

# A CPU is fastest while a batch stays in its cache; but large models need about ten images to keep its kernels busy.
_CACHE_BYTES, _BUSY_BATCH, _CPU_BYTES = 24 * 2**20, 10, 320 * 2**20
_MPS_BYTES = 2**30
_MAX_BATCH = 512
ON_CPU = "on_cpu"  # a note's code
NARROW_TYPES = (torch.float16, torch.bfloat16)
SKIPPED_NOTE = "The model turns autocast on itself. Our copy runs without it, as its rounding would drown the metrics."
STILL_NARROW_NOTE = Caution(
    "The model's forward computes in half precision, whose rounding can drown infidelity and sensitivity. "
    "Remove the cast or autocast from it, so that it runs in float32."
)


def choose_device(asked: str | None, found: torch.device | None, *, threaded: bool) -> tuple[torch.device, list[str]]:
    """The device, and notes. `found` is where the weights are; `threaded` says that a worker thread will run it."""
    if asked is not None:
        return _usable(asked), []
    if found is not None and found.type not in ("cpu", "meta"):
        device = found
    elif torch.cuda.is_available():
        device = torch.device("cuda")
    else:
        device = torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if device.type == "mps" and threaded:  # https://github.com/pytorch/pytorch/issues/197805
        return torch.device("cpu"), [
            "The explorer runs on the CPU, because using MPS from two threads is reported to abort the process. "
            "Pass device='mps' to use it anyway, and run no other MPS work meanwhile."
        ]
    if device.type != "cpu" and (fault := _fault_of(device)):
        return torch.device("cpu"), [left_for_the_cpu(device, fault)]
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device, []


def _fault_of(device: str | torch.device) -> str | None:
    """Why the device cannot compute. A GPU that this build of torch has no kernels for still takes copies."""
    try:
        (torch.zeros(1, device=device) + 1).cpu()
    except Exception as error:  # torch raises anything from AssertionError to ImportError here
        return describe(error)
    return None


def _usable(name: str) -> torch.device:
    if fault := _fault_of(name):
        raise InputError(
            f"device is {name!r}, which cannot be used here ({fault[:160]}). Pass device='cpu', or leave it out."
        )
    return torch.empty(0, device=name).device


def left_for_the_cpu(device: torch.device, cause: str) -> Note:
    """The note for a device that we chose, and that the model fails on."""
    return Note(
        f"The model runs on the CPU, which may be slower, because it fails on {device} ({cause[:200]}).", ON_CPU
    )


def fails_only_on(device: torch.device, cause: str) -> InputError:
    """The error for a device that the user named, and that the model fails on."""
    return InputError(
        f"The model runs on the CPU, but fails on {device} ({cause[:200]}). Pass device='cpu', or leave it out."
    )


def default_batch(device: torch.device, bytes_per_image: int) -> int:
    """How many images to run at once. Never found by timing, so that runs on a CPU repeat exactly."""
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = (free + cached) // 4  # the backward pass and cuDNN's workspace need room too
    elif device.type == "mps":
        budget = _MPS_BYTES
    else:
        budget = max(_CACHE_BYTES, min(_BUSY_BATCH * bytes_per_image, _CPU_BYTES))
        # Once it has freed a block this large, glibc keeps a batch's memory for the next, and saves the page faults.
        torch.empty(31 * 2**20, dtype=torch.uint8)
    return max(1, min(_MAX_BATCH, budget // bytes_per_image))


@contextmanager
def exact_autograd(device: torch.device) -> Iterator[None]:
    """Gradients on and precision full, whatever mode the caller is in."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.jit.optimized_execution(False))  # fusion would hide TorchScript's ReLUs
        if autocast_is_on(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(full_float32(device))
        yield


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
