"""Chooses the device, and keeps arithmetic on it at full precision."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from xai_widgets.errors import InputError, describe

# A CPU is fastest while a batch stays in its cache; but large models need about ten images to keep its kernels busy.
_CACHE_BYTES, _BUSY_BATCH, _CPU_BYTES = 24 * 2**20, 10, 320 * 2**20
_MPS_BYTES = 2**30
_MAX_BATCH = 512


def choose_device(asked: str | None, found: torch.device | None, *, threaded: bool) -> tuple[torch.device, list[str]]:
    """`found` is where the model's weights are; `threaded` says that a worker thread will run it."""
    if asked is not None:
        return _usable(asked), []
    if found is not None and found.type not in ("cpu", "meta"):
        device = found
    elif torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    else:
        device = torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if device.type == "mps" and threaded:  # https://github.com/pytorch/pytorch/issues/197805
        return torch.device("cpu"), [
            "The explorer runs on the CPU, because using MPS from two threads is reported to abort the process. "
            "Pass device='mps' to use it anyway, and run no other MPS work meanwhile."
        ]
    return device, []


def _usable(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except Exception as error:  # torch raises anything from AssertionError to ImportError here
        raise InputError(
            f"device is {name!r}, which cannot be used here ({describe(error)[:160]}). "
            "Pass device='cpu', or leave it out."
        ) from error
    return probe.device


def default_batch(device: torch.device, bytes_per_image: int) -> int:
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


class _FullPrecision:
    """Switches TF32 and bfloat16 shortcuts off. The flags are global, so overlapping users are counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._saved: list[tuple[Any, str, Any]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._saved = _reduced_precision_flags()
                for backend, flag, _ in self._saved:
                    setattr(backend, flag, "ieee" if flag == "fp32_precision" else False)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for backend, flag, value in self._saved:
                    setattr(backend, flag, value)


def _reduced_precision_flags() -> list[tuple[Any, str, Any]]:
    backends: Any = torch.backends
    has_cuda = torch.cuda.is_initialized()
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        return [(b, "allow_tf32", True) for b in (backends.cudnn, backends.cuda.matmul) if has_cuda and b.allow_tf32]
    used = [backends.mkldnn.conv, backends.mkldnn.matmul]
    used += [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul] if has_cuda else []
    return [(b, "fp32_precision", b.fp32_precision) for b in used if b.fp32_precision not in ("ieee", "none")]


_full_precision = _FullPrecision()


@contextmanager
def exact_autograd(device: torch.device) -> Iterator[None]:
    """Gradients on and precision full, whatever mode the caller is in."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.jit.optimized_execution(False))  # fusion would hide TorchScript's ReLUs
        if device.type in ("cpu", "cuda", "mps") and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(_full_precision)
        yield
