"""Finds the logits in whatever a model returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.errors import InputError
from xai_widgets.models.ops import OutOfPlace, Watch

_LOGIT_KEYS = ("logits", "logit", "out", "output", "scores", "pred", "preds", "prediction", "probs")
_WRAP = (
    "Only classifiers can be explained. For a detector or segmenter, wrap one score as a classifier:\n"
    "    class OneScore(torch.nn.Module):\n"
    "        def __init__(self, net):\n"
    "            super().__init__()\n"
    "            self.net = net\n"
    "        def forward(self, x):  # one logit an image: here, class 15's mean over a segmenter's map\n"
    "            return self.net(x)['out'][:, 15].mean((1, 2))[:, None]"
)


class NotAClassifier(InputError):
    """The model's output holds no class scores."""


@dataclass(frozen=True)
class Head:
    """How to get (N, classes) logits from a model."""

    key: str | int | None = None  # which part of a tuple, dict or object
    source: tuple[str, int, int] | None = None  # operator, values an image, and place from the end, of hidden logits
    out_of_place: bool = False
    probabilities: str = "softmax"  # or "sigmoid", or "as they are"

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        count = len(inputs)
        seen: list[Tensor] = []

        def see(name: str, tensor: Tensor) -> None:
            if self.source and (name, tensor.numel()) == (self.source[0], self.source[1] * count):
                seen.append(tensor)

        with OutOfPlace() if self.out_of_place else nullcontext(), Watch(see) if self.source else nullcontext():
            output = model(inputs)
        return _as_logits(seen[self.source[2]] if self.source else _parts(output)[self.key], count)


def _as_logits(scores: Tensor, count: int) -> Tensor:
    logits = scores.reshape(count, -1)
    return torch.cat([-logits, logits], 1) if logits.shape[1] == 1 else logits


def _parts(output: Any) -> dict[Any, Any]:
    if isinstance(output, Tensor):
        return {None: output}
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "logits"):
        return {"logits": output.logits}
    if dataclasses.is_dataclass(output):
        return dict(vars(output))
    return dict(enumerate(output)) if isinstance(output, tuple | list) else {}


def select_part(model: nn.Module, output: Any) -> tuple[str | int | None, list[str]]:
    """Which part of the output for one image holds the class scores."""
    parts = {key: part for key, part in _parts(output).items() if isinstance(part, Tensor)}
    named = next((key for key in _LOGIT_KEYS if key in parts), None)
    fitting = [key for key in ([named] if named else parts) if _is_one_row(parts[key])]
    if not fitting or "pooler_output" in parts:
        shapes = ", ".join(str(tuple(part.shape)) for part in parts.values())
        got = f"shape {shapes}" if shapes else f"a {type(output).__name__} that holds no tensor of class scores"
        raise NotAClassifier(
            f"For one image the model returns {got}, where logits of shape (1, classes) were expected. {_WRAP}"
        )
    key = fitting[0]
    if len(fitting) > 1:
        widths = [module.out_features for module in model.modules() if isinstance(module, nn.Linear)]
        key = next((key for key in fitting if [parts[key].numel()] == widths[-1:]), key)
    if not parts[key].is_floating_point():
        raise NotAClassifier(
            f"The model returns {parts[key].dtype}, not scores. Remove its argmax, and return the logits."
        )
    guessed = named is None and len(parts) > 1
    return key, [f"The model returns several tensors; item {key!r} was taken as its class scores."] if guessed else []


def _is_one_row(part: Tensor) -> bool:
    return part.numel() > 0 and part.squeeze().ndim <= 1 and (part.ndim < 2 or part.shape[0] == 1)


def find_head(
    model: nn.Module, output: Any, steps: list[tuple[str, Tensor]], *, multi_label: bool
) -> tuple[Head, Tensor, list[str]]:
    """The head, the logits and notes, from the model's output for one image and the operators' that led to it."""
    key, notes = select_part(model, output)
    logits = _parts(output)[key]
    scores = _values(logits)
    if not bool(scores.isfinite().all()) and not _is_normalised(scores):
        raise InputError(
            "The model's logits are NaN or infinite on this image. Check its weights and the preprocessing."
        )
    steps = [(name, tensor) for name, tensor in steps if tensor.numel() in (len(scores), 1)]
    source, squash, place = None, None, len(steps)
    while found := _step_before(scores, [tensor for _, tensor in steps[:place]]):
        place, squash = found
        name, logits = steps[place]
        scores = _values(logits)
        later = sum(other == name and tensor.numel() == len(scores) for other, tensor in steps[place:])
        source = (name, len(scores), -later)
    probabilities = "sigmoid" if squash == "sigmoid" or multi_label or len(scores) == 1 else "softmax"
    if squash:
        notes.append(f"The model ends in a {squash}; the logits before it are explained.")
    elif _is_distribution(scores) or _is_normalised(scores):
        probabilities = "as they are" if _is_distribution(scores) else "softmax"
        notes.append(
            "The model's outputs look like probabilities (or their logs), but the logits behind them could not be "
            "reached, so the outputs are explained as they are. Return logits for the usual meaning."
        )
    if len(scores) == 1:
        notes.append("The model has one logit, read as two classes: class 1 is the logit and class 0 its negation.")
    elif probabilities == "sigmoid":
        notes.append("The head is multi-label, so each class's probability stands alone.")
    if _parts(output)[key].dtype in (torch.float16, torch.bfloat16):
        notes.append("The model computes in half precision inside its forward, so small changes are rounding noise.")
    return Head(key, source, probabilities=probabilities), _as_logits(logits, 1), notes


def _values(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten().cpu().double()


def _is_distribution(scores: Tensor) -> bool:
    return len(scores) > 1 and float(scores.min()) >= 0 and abs(float(scores.sum()) - 1) < 1e-5


def _is_normalised(scores: Tensor) -> bool:
    return len(scores) > 1 and abs(float(scores.logsumexp(0))) < 1e-5


def _step_before(scores: Tensor, earlier: list[Tensor]) -> tuple[int, str] | None:
    """The latest intermediate that a squashing function turns into `scores`. By value, so hand-written ones count."""

    def matches(candidate: Tensor, wanted: Tensor = scores) -> bool:
        return torch.allclose(candidate, wanted, rtol=1e-4, atol=1e-7)

    in_unit_range = float(scores.min()) >= 0 and float(scores.max()) <= 1
    distribution, normalised = _is_distribution(scores), _is_normalised(scores)
    shifted = len(scores) > 1 and float(scores.max()) == 0 and float(scores.min()) < 0  # as in z - z.max()
    if not (in_unit_range or normalised or shifted):
        return None
    for place in reversed(range(len(earlier))):
        z = _values(earlier[place])
        if len(z) == 1 and len(scores) == 2 and distribution and matches(torch.cat([-z, z]).sigmoid()):
            return place, "sigmoid"
        if len(z) != len(scores) or torch.equal(z, scores):
            continue
        if distribution and matches(z.softmax(0)):
            return place, "softmax"
        if in_unit_range and matches(z.sigmoid()):
            return place, "sigmoid"
        if normalised and matches(z.softmax(0), scores.exp()):
            return place, "log-softmax"
        if shifted and torch.allclose(z - z.max(), scores, atol=1e-5):
            return place, "softmax"
    return None
