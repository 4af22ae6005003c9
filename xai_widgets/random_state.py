"""Runs other people's code that may use the global random generators, without disturbing the user's own draws.

On the main thread nothing else draws meanwhile, so the generators are seeded and then put back. Any other thread runs
beside the user's cells, whose draws that would repeat. There, torch's operators get a private generator, and the
generators of numpy and `random` are never set.
"""

from __future__ import annotations

import functools
import pickle
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from xai_widgets.modes import OperatorMode


def can_seed_globally() -> bool:
    return threading.current_thread() is threading.main_thread()


class PrivateDraws(OperatorMode):
    """Gives this thread's random operators generators of their own, which are unseeded if `seed` is None."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self.was_drawn_from = False
        self.manual_seed(seed)

    def manual_seed(self, seed: int | None) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def generator(self, device: torch.device) -> torch.Generator:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        if device not in self._generators:
            self._generators[device] = torch.Generator(device)
            self._generators[device].manual_seed(self._generators[device].seed() if self._seed is None else self._seed)
        self.was_drawn_from = True
        return self._generators[device]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        given = [*args, *kwargs.values()]
        devices = (value.device for value in given if isinstance(value, torch.Tensor))
        device = torch.device(kwargs.get("device") or next(devices, "cpu"))
        if device.type == "meta" or any(isinstance(value, torch.Generator) for value in given):
            return func(*args, **kwargs)
        if seeded := _with_generator(func):
            return seeded(*args, **kwargs | {"generator": self.generator(device)})
        name = func.overloadpacket.__name__
        if name in ("rand_like", "randn_like", "randint_like"):  # older versions of torch give these no generator
            fill = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}[name]
            return getattr(torch.empty_like(args[0], **kwargs), fill)(*args[1:], generator=self.generator(device))
        if name == "native_dropout" and args[2] is not False:
            kept = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self.generator(device))
            return args[0] * kept / ((1 - args[1]) or 1), kept.bool()
        return func(*args, **kwargs)  # attention and recurrent layers, which draw only for dropout in train mode


@functools.cache
def _with_generator(func: Any) -> Any:
    """The operator's overload that takes the same arguments and a generator, if it has one."""

    def arguments(overload: Any) -> dict[str, str]:
        return {argument.name: str(argument.type) for argument in overload._schema.arguments}

    wanted = arguments(func) | {"generator": "Optional[Generator]"}
    overloads = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    return next((overload for overload in overloads if arguments(overload) == wanted), None)


class _OwnSeeds:
    """Sends a borrowing thread's calls of `torch.manual_seed` to its private generators. No mode sees those."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._borrowers: list[tuple[int, PrivateDraws]] = []

    def manual_seed(self, seed: int) -> torch.Generator:
        own = [draws for thread, draws in self._borrowers[:] if thread == threading.get_ident()]
        if not own:
            return torch.random.manual_seed(seed)
        own[-1].manual_seed(int(seed))
        return own[-1].generator(torch.device("cpu"))

    @contextmanager
    def going_to(self, draws: PrivateDraws) -> Iterator[None]:
        with self._lock:
            if not self._borrowers:
                self._found, vars(torch)["manual_seed"] = torch.manual_seed, self.manual_seed
            self._borrowers.append(borrower := (threading.get_ident(), draws))
        try:
            yield
        finally:
            with self._lock:
                self._borrowers.remove(borrower)
                if not self._borrowers:
                    vars(torch)["manual_seed"] = self._found


_own_seeds = _OwnSeeds()


def _global_generators(device: torch.device | None) -> list[torch.Generator]:
    if device is not None and device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index or 0]]
    if device is not None and device.type == "mps":
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    return [torch.default_generator]


def _numpy_and_python() -> bytes:
    return pickle.dumps(np.random.get_state()) + pickle.dumps(random.getstate())


@contextmanager
def borrowed_random_state(seed: int = 0, device: torch.device | None = None) -> Iterator[Callable[..., bool]]:
    """Seeds the block's draws from the global generators: off the main thread, only those from torch's.

    Yields a function that says whether the block may have drawn. With `surely=True` it leaves out the draws that
    could have been another thread's.
    """
    with _seeded_globally(seed, device) if can_seed_globally() else _seeded_privately(seed) as was_drawn_from:
        yield was_drawn_from


@contextmanager
def _seeded_privately(seed: int) -> Iterator[Callable[..., bool]]:
    before, draws = _numpy_and_python(), PrivateDraws(seed)
    with draws, _own_seeds.going_to(draws):
        yield lambda surely=False: draws.was_drawn_from or (not surely and _numpy_and_python() != before)


@contextmanager
def _seeded_globally(seed: int, device: torch.device | None) -> Iterator[Callable[..., bool]]:
    generators = _global_generators(device)

    def now() -> tuple[list[bytes], bytes]:
        return [generator.get_state().numpy().tobytes() for generator in generators], _numpy_and_python()

    of_torch = [generator.get_state() for generator in generators]
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        for generator in generators:
            generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        seeded = now()
        yield lambda surely=False: now() != seeded
    finally:
        for generator, state in zip(generators, of_torch, strict=True):
            generator.set_state(state)
        np.random.set_state(of_numpy)
        random.setstate(of_python)
