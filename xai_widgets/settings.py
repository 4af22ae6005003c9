"""The keywords of a run, validated once at the entrance."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

import numpy as np
import torch

from xai_widgets.errors import InputError, suggest

MAX_SAMPLES = 100_000
MAX_STEPS = 10_000
MAX_SEED = 2**53 - 1  # the largest integer that survives JSON and the browser
MAX_SCALE = 1e12  # squares of larger noise overflow float32
DEFAULT_METHODS = ("guided_backprop", "integrated_gradients", "grad_cam")
PERTURBATIONS = ("gaussian", "square")
BASELINES = ("zero", "black", "blur")
ESTIMATORS = ("auto", "sampling")


class Keywords(TypedDict, total=False):
    """What `evaluate` and its relatives accept; docs/api.md gives the meanings."""

    methods: Any
    target: int | str | None
    noise_std: float
    radius: float
    n_samples: int
    sensitivity_samples: int | None
    perturbation: str
    square_size: float
    baseline: str | torch.Tensor
    ig_steps: int
    estimator: str
    seed: int
    preprocess: Any
    labels: Sequence[str] | Mapping[int, str] | None
    layer: str | torch.nn.Module | None
    device: str | torch.device | None
    batch_size: int | None


@dataclass(frozen=True, eq=False)
class Settings(Mapping[str, Any]):
    """Reads as attributes or as a mapping, so `evaluate(model, img, **settings)` repeats a run."""

    methods: tuple[Any, ...] = DEFAULT_METHODS
    target: int | str | None = None
    noise_std: float = 0.03
    radius: float = 0.02
    n_samples: int = 10
    sensitivity_samples: int | None = None
    perturbation: str = "gaussian"
    square_size: float = 0.35
    baseline: str | torch.Tensor = "zero"
    ig_steps: int = 50
    estimator: str = "auto"
    seed: int = 0
    preprocess: Any = None
    labels: tuple[str, ...] | None = None
    layer: Any = None
    device: str | None = None
    batch_size: int | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Settings:
        return cls().changed(**keywords)

    def changed(self, **keywords: Any) -> Settings:
        return replace(self, **{name: checked(name, value) for name, value in keywords.items()})

    @property
    def sensitivity_draws(self) -> int:
        return self.n_samples if self.sensitivity_samples is None else self.sensitivity_samples

    def __getitem__(self, name: str) -> Any:
        if name not in NAMES:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)


NAMES = tuple(field.name for field in fields(Settings))


def checked(name: str, value: Any) -> Any:
    """The value in its plain form, or an InputError."""
    if name not in NAMES:
        raise InputError(f"There is no setting called {name!r}. {suggest(name, NAMES)}")
    if value is None and getattr(Settings, name) is None:
        return None
    match name:
        case "methods":
            return _methods(value)
        case "target":
            return value if isinstance(value, str) else whole_number(name, value, 0, MAX_SEED)
        case "noise_std" | "radius":
            return _real(name, value, MAX_SCALE)
        case "square_size":
            if (size := _real(name, value, 1.0)) == 0:
                raise InputError("square_size is 0. Give a share of the shorter side, above 0 and at most 1.")
            return size
        case "n_samples" | "sensitivity_samples":
            return whole_number(name, value, int(name == "n_samples"), MAX_SAMPLES)
        case "ig_steps":
            return whole_number(name, value, 1, MAX_STEPS)
        case "seed":
            return whole_number(name, value, 0, MAX_SEED)
        case "batch_size":
            return whole_number(name, value, 1, MAX_SEED)
        case "perturbation":
            return choice(name, value, PERTURBATIONS)
        case "estimator":
            return choice(name, value, ESTIMATORS)
        case "baseline":
            return _baseline(value)
        case "labels":
            return _labels(value)
        case "device":
            return f"cuda:{value}" if isinstance(value, int) else str(value)
        case "preprocess" if not callable(value):
            raise InputError(f"preprocess is {_short(value)}. Give a function or transform from a picture to a tensor.")
        case "layer" if not isinstance(value, str | torch.nn.Module):
            raise InputError(f"layer is {_short(value)}. Give one module of the model, or its name.")
    return value


def _short(value: object) -> str:
    try:
        return repr(value)[:80]
    except ValueError:  # Python refuses to print a huge integer
        return "a huge number"


def _plain(value: Any) -> Any:
    is_scalar_array = isinstance(value, torch.Tensor | np.ndarray) and math.prod(value.shape) == 1
    return value.item() if is_scalar_array else value


def _real(name: str, value: Any, high: float) -> float:
    number: Any = _plain(value)
    if isinstance(number, bool) or not isinstance(number, int | float | np.number) or not 0 <= number <= high:
        raise InputError(f"{name} is {_short(value)}. Give a finite number from 0 to {high:g}.")
    return float(number)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    number = _plain(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or not low <= int(number) <= high:
        raise InputError(f"{name} is {_short(value)}. Give a whole number from {low} to {high:,}.")
    return int(number)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"{name} is {_short(value)}. Give one of {', '.join(map(repr, options))}.")
    return value.lower()


def _methods(value: Any) -> tuple[Any, ...]:
    if value is None:
        return DEFAULT_METHODS
    methods = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not methods:
        raise InputError("methods is empty. Name at least one, such as 'integrated_gradients'.")
    return methods


def _baseline(value: Any) -> str | torch.Tensor:
    if not isinstance(value, torch.Tensor):
        if isinstance(value, str) and value.lower() in BASELINES:
            return value.lower()
        raise InputError(f"baseline is {_short(value)}. Give 'zero', 'black', 'blur' or a tensor shaped as the input.")
    if not value.is_floating_point() or not bool(value.isfinite().all()):
        raise InputError("baseline must be a finite floating-point tensor, in the units of the model's input.")
    with torch.inference_mode(False):
        return value.detach().cpu().clone()


def _labels(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        if not all(str(key).isdigit() for key in value):  # ImageFolder's class_to_idx runs the other way
            value = {index: name for name, index in value.items()}
        by_index = {str(index): name for index, name in value.items()}
        if by_index.keys() != {str(index) for index in range(len(by_index))}:
            raise InputError("labels, as a mapping, needs one name for each class index from 0 up, with no gaps.")
        value = [by_index[str(index)] for index in range(len(by_index))]
    if isinstance(value, str | bytes | set) or not hasattr(value, "__iter__"):
        raise InputError(f"labels is {_short(value)}. Give a list of class names, in the order of the model's outputs.")
    return tuple(str(label) for label in value)
