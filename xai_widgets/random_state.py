"""Runs other people's code that may use the global random generators, and leaves those as found."""

from __future__ import annotations

import pickle
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

_lock = threading.RLock()


def _torch_generators(device: torch.device | None) -> list[torch.Generator]:
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    elif device is not None and device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    return generators


@contextmanager
def borrowed_random_state(seed: int = 0, device: torch.device | None = None) -> Iterator[Callable[[], bool]]:
    """Seed torch, numpy and `random` for the block. Yields a function that says whether any was drawn from."""
    generators = _torch_generators(device)

    def fingerprint() -> bytes:
        torch_states = [generator.get_state().numpy().tobytes() for generator in generators]
        return pickle.dumps((torch_states, np.random.get_state(), random.getstate()))

    with _lock:
        saved = [generator.get_state() for generator in generators], np.random.get_state(), random.getstate()
        try:
            for generator in generators:
                generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            start = fingerprint()
            yield lambda: fingerprint() != start
        finally:
            for generator, state in zip(generators, saved[0], strict=True):
                generator.set_state(state)
            np.random.set_state(saved[1])
            random.setstate(saved[2])
