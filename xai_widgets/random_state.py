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


class RandomState:
    """The global generators of torch, numpy and `random`, as they are now."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._device = device
        self.generators = [torch.default_generator]
        if device is not None and device.type == "cuda":
            self.generators.append(torch.cuda.default_generators[device.index or 0])
        elif device is not None and device.type == "mps":
            self.generators.append(torch.mps._get_default_mps_generator())
        self._torch = [generator.get_state() for generator in self.generators]
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def was_drawn_from(self) -> bool:
        now = RandomState(self._device)
        same_numpy = pickle.dumps(now._numpy) == pickle.dumps(self._numpy)
        return not (same_numpy and now._python == self._python and all(map(torch.equal, now._torch, self._torch)))

    def restore(self) -> None:
        for generator, state in zip(self.generators, self._torch, strict=True):
            generator.set_state(state)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


@contextmanager
def borrowed_random_state(seed: int = 0, device: torch.device | None = None) -> Iterator[Callable[[], bool]]:
    """Seed the global generators for the block. Yields a function that says whether any was drawn from."""
    with _lock:
        found = RandomState(device)
        try:
            for generator in found.generators:
                generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield RandomState(device).was_drawn_from
        finally:
            found.restore()
