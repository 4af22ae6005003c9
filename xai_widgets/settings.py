"""The keywords of a run. Each is declared once, in `Settings`; its flag, trait, control and stored form follow."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import torch

from xai_widgets.axes import PICTURE
from xai_widgets.checks import check_filled_in, choice, real_number, short, whole_number
from xai_widgets.errors import InputError, suggest
from xai_widgets.images.mask import Mask, checked_label, label_from_text, mask_from_text, read_mask
from xai_widgets.images.picture import check_value_count
from xai_widgets.images.scans.preprocess import SCALING_NAMES

MAX_SAMPLES = 100_000
MAX_STEPS = 10_000
MAX_SEED = 2**53 - 1  # the largest integer that survives JSON and the browser
MAX_SCALE = 1e12  # squares of larger noise overflow float32
DEFAULT_METHODS = ("guided_backprop", "integrated_gradients", "grad_cam")
BASELINES = ("zero", "black", "blur")
FILLS = ("median", *BASELINES)
BACKGROUNDS = ("baseline", "fill")  # the settings that stand for "nothing": a word, or a tensor shaped as the input
SCALES = ("noise_std", "radius")  # the settings that are in the input's units
OUTPUTS = ("auto", "logits", "multi_label", "probabilities", "value")

Prompts = tuple[str | tuple[int, ...], ...]  # all texts, or all rows of tokens
Check = Callable[[str, Any], Any]
# What a setting belongs to. "run": all rows of a study share it. "model" and "image": a study may have one for each.
# "choice": what is computed, by which a study can grow. "machine": where, which changes no number.
Scope = Literal["run", "model", "image", "choice", "machine"]


@dataclass(frozen=True)
class Slider:
    """A number's control in the explorer. Its box takes any valid value, also beyond the slider's ends."""

    label: str
    box_label: str
    low: float
    high: float
    step: float  # with `log`, in powers of ten
    log: bool = False
    limits: tuple[float, float] = (0, MAX_SCALE)  # of its box


@dataclass(frozen=True)
class Setting:
    """One keyword's declaration."""

    help: str
    check: Check  # given the name and a value other than a default None, returns the plain value
    scope: Scope = "run"
    from_text: Callable[[str], Any] = str  # reads its command-line flag
    options: tuple[str, ...] = ()  # the words that it takes
    live: bool = False  # whether it is a trait of the explorer
    slider: Slider | None = None


class DefaultScale(float):
    """A σ or r that the user did not give, and which therefore follows the input's units."""


class ClassIndex(int):
    """A `target` that is a class even for a detector, to which a plain number is a detection."""


def _declared(default: Any, help: str, check: Check, **more: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(help, check, **more)})


def _one_of(options: tuple[str, ...], help: str, **more: Any) -> Any:
    return _declared(options[0], help, partial(choice, options=options), options=options, **more)


def _count(default: int | None, low: int, high: int, help: str, **more: Any) -> Any:
    if "slider" in more:
        more["slider"] = replace(more["slider"], limits=(low, high))
    return _declared(default, help, partial(whole_number, low=low, high=high), from_text=int, **more)


def _scale(default: float, label: str, box_label: str, help: str) -> Any:
    slider = Slider(label, box_label, 0.001, 1, 0.05, log=True)
    check = partial(real_number, high=MAX_SCALE)
    return _declared(DefaultScale(default), help, check, from_text=float, live=True, slider=slider)


def _listed(name: str, value: Any, example: str) -> tuple[Any, ...]:
    listed = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not listed:
        raise InputError(f"{name} is empty. Name at least one, such as {example!r}.")
    return listed


def _methods(name: str, value: Any) -> tuple[Any, ...]:
    return DEFAULT_METHODS if value is None else _listed(name, value, "integrated_gradients")


def _target(name: str, value: Any) -> int | str:
    return value if isinstance(value, str | ClassIndex) else whole_number(name, value, 0, MAX_SEED)


def _region(name: str, value: Any) -> Mask:
    try:
        return read_mask(value)
    except InputError as error:
        raise InputError(f"{name} cannot be used. {error}") from error


def _index_or_name(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdecimal() else text


def _square_size(name: str, value: Any) -> float:
    if (size := real_number(name, value, 1.0)) == 0:
        raise InputError(f"{name} is 0. Give a share of the shorter side, above 0 and at most 1.")
    return size


def _preprocess(name: str, value: Any) -> Any:
    if isinstance(value, str) and (word := value.lower().replace("centered", "centred")) in SCALING_NAMES:
        return word
    if not callable(value):
        raise InputError(
            f"{name} is {short(value)}. Give a function or transform from a picture to a tensor, or one of "
            f"{', '.join(map(repr, SCALING_NAMES))}."
        )
    return value


def _window(name: str, value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        low = high = math.nan
    if not -MAX_SCALE <= low < high <= MAX_SCALE:
        raise InputError(
            f"{name} is {short(value)}. Give (low, high): the values that are black and white, such as (0, 4095)."
        )
    return low, high


def _layer(name: str, value: Any) -> Any:
    if not isinstance(value, str | torch.nn.Module):
        raise InputError(f"{name} is {short(value)}. Give one module of the model, or its name.")
    return value


def _device(_: str, value: Any) -> str:
    return f"cuda:{value}" if isinstance(value, int) else str(value)


def _background(name: str, value: Any, words: tuple[str, ...]) -> str | torch.Tensor:
    if not isinstance(value, torch.Tensor):
        if isinstance(value, str) and value.lower() in words:
            return value.lower()
        listed = ", ".join(map(repr, words))
        raise InputError(f"{name} is {short(value)}. Give {listed} or a tensor shaped as the input.")
    check_value_count(name, value.shape)
    if not value.is_floating_point() or not bool(value.isfinite().all()):
        raise InputError(f"{name} must be a finite floating-point tensor, in the units of the model's input.")
    with torch.inference_mode(False):
        return value.detach().cpu().clone()


def _labels(_: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        # ImageFolder's class_to_idx runs from names to indices, also where the names are digits.
        gives_indices = all(isinstance(key, str) and isinstance(index, Integral) for key, index in value.items())
        if gives_indices or not all(str(key).isdigit() for key in value):
            value = {index: name for name, index in value.items()}
        by_index = {str(index): name for index, name in value.items()}
        if by_index.keys() != {str(index) for index in range(len(by_index))}:
            raise InputError("labels, as a mapping, needs one name for each class index from 0 up, with no gaps.")
        value = [by_index[str(index)] for index in range(len(by_index))]
    if isinstance(value, str | bytes | set) or not hasattr(value, "__iter__"):
        raise InputError(f"labels is {short(value)}. Give a list of class names, in the order of the model's outputs.")
    return tuple(str(label) for label in value)


def _prompts(name: str, value: Any) -> Prompts:
    items = value.tolist() if hasattr(value, "tolist") else value
    items = [items] if isinstance(items, str) else items
    if not isinstance(items, list | tuple) or not items:
        items = [None]
    if all(isinstance(row, list | tuple) and len(row) == len(items[0]) > 0 for row in items):
        is_valid = all(type(token) is int and token >= 0 for row in items for token in row)
        items = list(map(tuple, items))
    else:
        is_valid = all(isinstance(text, str) and text.strip() for text in items)
    if not is_valid:
        raise InputError(
            f"{name} is {short(value)}. Give a list of texts, none of them blank, or an integer tensor with a row of "
            "tokens for each, such as a tokenizer's input_ids."
        )
    if repeated := [prompt for prompt, count in Counter(items).items() if count > 1]:
        raise InputError(f"{name} has {short(repeated[0])} more than once. Give each prompt once.")
    return tuple(items)


@dataclass(frozen=True, eq=False)
class Settings(Mapping[str, Any]):
    """Reads as attributes or as a mapping, so `evaluate(model, img, **settings)` repeats a run."""

    methods: tuple[Any, ...] = _declared(
        DEFAULT_METHODS, "The saliency methods: names, or your own", _methods, scope="choice", live=True
    )
    metrics: tuple[Any, ...] | None = _declared(
        None, "What to compute: names, or your own", partial(_listed, example="removal"), scope="choice", live=True
    )
    target: int | str | None = _declared(
        None,
        "The class to explain, by index or name; else the top one. For a detector, a number is a detection",
        _target,
        from_text=_index_or_name,
        live=True,
    )
    region: Mask | None = _declared(
        None,
        "The pixels of a segmenter to explain, given as a mask is; else those where it finds the class",
        _region,
        scope="image",
        from_text=mask_from_text,
        live=True,
    )
    noise_std: float = _scale(
        0.03, "Noise std", "Exact σ", "σ of infidelity's Gaussian noise, in the units of the model's input"
    )
    radius: float = _scale(0.02, "Radius", "Exact r", "The most that sensitivity moves each value of the model's input")
    n_samples: int = _count(
        10,
        1,
        MAX_SAMPLES,
        "Draws for infidelity and sensitivity",
        live=True,
        slider=Slider("Samples", "Exact number of draws", 1, 100, 1),
    )
    sensitivity_samples: int | None = _count(None, 0, MAX_SAMPLES, "Draws for sensitivity alone; 0 skips it")
    removal_samples: int = _count(
        10,
        1,
        MAX_SAMPLES,
        "Draws of the removal test",
        live=True,
        slider=Slider("Removal draws", "Exact number of removal draws", 1, 100, 1),
    )
    curve_steps: int = _count(224, 1, MAX_STEPS, "Steps of the deletion and insertion curves")
    perturbation: str = _one_of(("gaussian", "square"), "Infidelity's perturbation", live=True)
    square_size: float = _declared(
        0.35,
        "The removed square's side, as a share of a picture's shorter side, or else of each axis",
        _square_size,
        from_text=float,
        live=True,
        slider=Slider("Square size", "Exact side of the square", 0.05, 1, 0.05, limits=(0.001, 1)),
    )
    baseline: str | torch.Tensor = _declared(
        "zero",
        "Where Integrated Gradients starts, and what occlusion, square removal and deletion leave",
        partial(_background, words=BASELINES),
        options=BASELINES,
        live=True,
    )
    fill: str | torch.Tensor = _declared(
        "median",
        "What the removal test puts in place of the parts that it removes",
        partial(_background, words=FILLS),
        options=FILLS,
        live=True,
    )
    ig_steps: int = _count(50, 1, MAX_STEPS, "Path steps of Integrated Gradients")
    estimator: str = _one_of(("auto", "sampling"), "How infidelity is estimated")
    precision: str = _one_of(("auto", "full"), "Whether to round, and to skip draws, where a check allows it")
    seed: int = _count(0, 0, MAX_SEED, "Chooses the draws", live=True)
    mask: Mask | None = _declared(
        None,
        "Where the evidence is: a file, or a box as LEFT,TOP,RIGHT,BOTTOM",
        lambda _, value: read_mask(value),
        scope="image",
        from_text=mask_from_text,
    )
    mask_label: int | str | tuple[int | str, ...] | None = _declared(
        None,
        "The labels of a label map that count as inside; or 'target' for the explained class's, or 'any'",
        checked_label,
        from_text=label_from_text,
    )
    preprocess: Any = _declared(None, "From a picture to the model's input", _preprocess, scope="model")
    window: tuple[float, float] | None = _declared(
        None, "The values of a deep picture that are black and white", _window, scope="model"
    )
    labels: tuple[str, ...] | None = _declared(None, "The class names", _labels, scope="model")
    prompts: Prompts | None = _declared(
        None, "The classes of a CLIP or SigLIP model", _prompts, scope="model", live=True
    )
    layer: Any = _declared(None, "Grad-CAM's layer", _layer, scope="model", live=True)
    output: str = _one_of(OUTPUTS, "What the model's outputs are; 'value' is a regression or similarity", scope="model")
    device: str | None = _declared(None, "Any torch device", _device, scope="machine")
    batch_size: int | None = _count(None, 1, MAX_SEED, "The most images in one model call", scope="machine")
    axes: int = PICTURE  # no keyword: the input's spatial axes, by which methods and metrics describe themselves

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Settings:
        """The defaults, with these keywords checked and put in."""
        return cls().changed(**keywords)

    def changed(self, **keywords: Any) -> Settings:
        """A copy with these keywords checked and put in."""
        return replace(self, **{name: checked(name, value) for name, value in keywords.items()})

    def with_prompts(self, prompts: Any) -> Settings:
        """A copy with other prompts, of which those that stay keep their labels."""
        other = self.changed(prompts=prompts)
        if not (self.labels and self.prompts and other.prompts):
            return other
        names = dict(zip(self.prompts, self.labels, strict=False))
        own = (prompt if isinstance(prompt, str) else f"class {index}" for index, prompt in enumerate(other.prompts))
        return other.changed(labels=list(map(names.get, other.prompts, own)))

    def in_units(self, unit: float) -> Settings:
        """The settings with the default σ and r for values that run from 0 to `unit`. Given ones stay."""
        scales = {name: float(f"{self[name] * unit:.9g}") for name in SCALES if isinstance(self[name], DefaultScale)}
        return self.changed(**scales) if scales else self

    def for_input(self, unit: float, axes: int) -> Settings:
        """The settings as they apply to an input in these units, with this many spatial axes."""
        return replace(self.in_units(unit), axes=axes)

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        """These settings as part of a cache key. A tensor counts by identity: `checked` made it a private copy."""
        return tuple(self[name] for name in names)

    def plain(self) -> dict[str, Any]:
        """The settings for JSON: methods and metrics by name, "tensor" for one, and None for other objects."""

        def stored(value: Any) -> Any:
            if isinstance(value, tuple):
                return [getattr(item, "name", item) for item in value]
            if isinstance(value, torch.Tensor):
                return "tensor"
            return value if isinstance(value, str | int | float) else None

        return {name: stored(value) for name, value in self.items()}

    @property
    def sensitivity_draws(self) -> int:
        return self.n_samples if self.sensitivity_samples is None else self.sensitivity_samples

    @property
    def baseline_in_words(self) -> str:
        return f"{self.baseline} baseline" if isinstance(self.baseline, str) else "custom baseline"

    @property
    def fill_in_words(self) -> str:
        return f"{self.fill} fill" if isinstance(self.fill, str) else "custom fill"

    def __getitem__(self, name: str) -> Any:
        if name not in DECLARED:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(DECLARED)

    def __len__(self) -> int:
        return len(DECLARED)


DECLARED: Mapping[str, Setting] = {one.name: one.metadata["setting"] for one in fields(Settings) if one.metadata}


def checked(name: str, value: Any) -> Any:
    """The value in its plain form, or an InputError."""
    if name not in DECLARED:
        raise InputError(f"There is no setting called {name!r}. {suggest(name, DECLARED)}")
    if value is None and getattr(Settings, name) is None:
        return None
    check_filled_in(name, value)
    return DECLARED[name].check(name, value)
