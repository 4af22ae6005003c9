"""Finds the logits in whatever a model returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets.errors import Caution, InputError
from xai_widgets.models.devices import without_own_autocast
from xai_widgets.models.graph.hooks import WithoutTensorHooks
from xai_widgets.models.graph.ops import OutOfPlace, Watch
from xai_widgets.models.head.hints import Hints
from xai_widgets.models.head.meaning import (
    AS_THEY_ARE,
    SOFTMAX,
    VALUE,
    in_unit_range,
    is_distribution,
    is_log_distribution,
    is_unit_embedding,
    meaning_of,
)
from xai_widgets.random_state import PrivateDraws

_FEATURE_KEYS = ("pooler_output", "image_embeds", "last_hidden_state")  # as Hugging Face declares them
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
    probabilities: str = SOFTMAX  # one of the readings in `meaning`
    mutes_hooks: bool = False
    skips_autocast: bool = False
    draws: bool = False  # from torch's generator, as layer drop does even in eval mode

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        count = len(inputs)
        seen: list[Tensor] = []

        def see(name: str, tensor: Tensor) -> None:
            if self.source and (name, tensor.numel()) == (self.source[0], self.source[1] * count):
                seen.append(tensor)

        with (
            WithoutTensorHooks() if self.mutes_hooks else nullcontext(),
            without_own_autocast(inputs.device) if self.skips_autocast else nullcontext(),
            OutOfPlace() if self.out_of_place else nullcontext(),
            PrivateDraws() if self.draws else nullcontext(),
            Watch(see) if self.source else nullcontext(),
        ):
            output = model(inputs)
        return self.as_classes(seen[self.source[2]] if self.source else _parts(output)[self.key], count)

    def as_classes(self, scores: Tensor, count: int) -> Tensor:
        """(count, classes). One logit or probability stands for two classes."""
        rows = scores.reshape(count, -1)
        if rows.shape[1] > 1 or self.probabilities == VALUE:
            return rows
        return torch.cat([1 - rows if self.probabilities == AS_THEY_ARE else -rows, rows], 1)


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


def select_part(model: nn.Module, output: Any, classes: int | None = None) -> tuple[str | int | None, list[str]]:
    """Which part of the output for one image holds the class scores, and notes.

    It is the one named like `logits`; else the one as wide as `classes` or the last linear layer; else the first.
    """
    parts = {key: part for key, part in _parts(output).items() if isinstance(part, Tensor)}
    named = next((key for key in _LOGIT_KEYS if key in parts), None)
    fitting = [key for key in ([named] if named else parts) if _is_one_row(parts[key])]
    if not fitting or "pooler_output" in parts:
        shapes = ", ".join(str(tuple(part.shape)) for part in parts.values())
        got = f"shape {shapes}" if shapes else f"a {type(output).__name__} that holds no tensor of class scores"
        raise NotAClassifier(
            f"For one image the model returns {got}, where logits of shape (1, classes) were expected. {_WRAP}"
        )
    fitting = [key for key in fitting if parts[key].numel() == classes] or fitting
    if len(fitting) > 1 and any(is_unit_embedding(parts[key]) for key in fitting):
        # CLIP returns its temperature beside the embedding, and that does not depend on the picture.
        fitting = [key for key in fitting if parts[key].requires_grad and not is_unit_embedding(parts[key])] or fitting
    key = fitting[0]
    heads: list[Any] = []
    if len(fitting) > 1:
        widths = [module.out_features for module in model.modules() if isinstance(module, nn.Linear)]
        key = next((key for key in fitting if [parts[key].numel()] == widths[-1:]), key)
        heads = [key for key in fitting if parts[key].numel() in widths]
    if not parts[key].is_floating_point():
        raise NotAClassifier(
            f"The model returns {parts[key].dtype}, not scores. Remove its argmax, and return the logits."
        )
    if named is not None or len(parts) == 1:
        return key, []
    note = f"The model returns several tensors; item {key!r} was taken as its class scores."
    if len(heads) > 1:
        other = next(head for head in heads if head != key)
        note = Caution(f"{note} For another, pass a function that returns it, such as lambda x: model(x)[{other!r}].")
    return key, [note]


def _is_one_row(part: Tensor) -> bool:
    return part.numel() > 0 and part.squeeze().ndim <= 1 and (part.ndim < 2 or part.shape[0] == 1)


def find_head(
    model: nn.Module, output: Any, steps: list[tuple[str, Tensor]], hints: Hints, classes: int | None
) -> tuple[Head, Tensor, list[str]]:
    """The head, the logits and notes, from the model's output for one image and the operators' that led to it.

    `classes` is how many the user named.
    """
    key, notes = select_part(model, output, classes or hints.declared_classes)
    if key in _FEATURE_KEYS and hints.output == "auto":
        raise InputError(
            f"The model returns {key}, which holds features, not class scores. Pass it with a trained head, or pass "
            "output='value' to explain one feature as it stands."
        )
    logits = returned = _parts(output)[key]
    scores = _values(logits)
    if not bool(scores.isfinite().all()) and not is_log_distribution(scores):
        raise InputError(
            "The model's logits are NaN or infinite on this image. Check its weights and the preprocessing."
        )
    steps = [(name, tensor) for name, tensor in steps if tensor.numel() in (len(scores), 1)]
    source, squash, place = None, None, len(steps)
    looks_behind = hints.output not in ("logits", "value")
    while looks_behind and (found := _step_before(scores, [tensor for _, tensor in steps[:place]])):
        place, squash = found
        name, logits = steps[place]
        scores = _values(logits)
        later = sum(other == name and tensor.numel() == len(scores) for other, tensor in steps[place:])
        source = (name, len(scores), -later)
    reading, more = meaning_of(returned, scores, squash, hints)
    head = Head(key, source, probabilities=reading)
    return head, head.as_classes(logits, 1), notes + more


def _values(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten().cpu().double()


def _step_before(scores: Tensor, earlier: list[Tensor]) -> tuple[int, str] | None:
    """The latest intermediate that a squashing function turns into `scores`. By value, so hand-written ones count."""

    def matches(candidate: Tensor, wanted: Tensor = scores) -> bool:
        return torch.allclose(candidate, wanted, rtol=1e-4, atol=1e-7)

    bounded = in_unit_range(scores)
    distribution, normalised = is_distribution(scores), is_log_distribution(scores)
    shifted = len(scores) > 1 and float(scores.max()) == 0 and float(scores.min()) < 0  # as in z - z.max()
    negative = float(scores.max()) < 0
    if not (bounded or normalised or shifted or negative):
        return None
    for place in reversed(range(len(earlier))):
        z = _values(earlier[place])
        if len(z) == 1 and len(scores) == 2 and distribution and matches(torch.cat([-z, z]).sigmoid()):
            return place, "sigmoid"
        if len(z) != len(scores) or torch.equal(z, scores):
            continue
        if distribution and matches(z.softmax(0)):
            return place, "softmax"
        if bounded and matches(z.sigmoid()):
            return place, "sigmoid"
        if normalised and matches(z.softmax(0), scores.exp()):
            return place, "log-softmax"
        if negative and matches(F.logsigmoid(z)) and not matches(z):  # far below 0, each is its own log-sigmoid
            return place, "log-sigmoid"
        if shifted and torch.allclose(z - z.max(), scores, atol=1e-5):
            return place, "softmax"
    return None
