"""Decides what a model's output means: from the `output` setting, or else from how the output was computed."""

from __future__ import annotations

import torch
from torch import Tensor

from xai_widgets.errors import Caution, InputError
from xai_widgets.models.graph.ops import operation, sources
from xai_widgets.models.graph.rectifiers import rectifier_kind
from xai_widgets.models.head.hints import Hints

SOFTMAX, SIGMOID, AS_THEY_ARE, VALUE = "softmax", "sigmoid", "as they are", "value"
PROJECTIONS = frozenset({"Addmm", "Mm", "Linear", "Convolution"})
_SQUASHES = frozenset({"Sigmoid", "Softmax", "LogSoftmax", "LogSigmoid"})
_RESHAPES = frozenset(
    {"View", "UnsafeView", "Reshape", "ReshapeAlias", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias", "Expand"}
    | {"Permute", "Transpose", "T", "AsStrided", "Select", "Slice"}
)
_POOLING = _RESHAPES | {"Mean", "AdaptiveAvgPool2D", "AvgPool2D", "AdaptiveMaxPool2D", "Amax", "Max"}
_ARITHMETIC = _POOLING | {"Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Sum", "Prod", "Stack", "Cat", "Index", "Unbind"}
_ARITHMETIC |= {"Pow", "Sqrt", "Log", "Exp", "Maximum", "Minimum", "Clamp", "Flip", "Median"}
_ARITHMETIC |= {"Where", "MaskedFill", "IndexPut"}  # as in rescaling around an operating point
_ARITHMETIC |= {f"Upsample{kind}" for kind in ("Linear1D", "Bilinear2D", "Trilinear3D", "Nearest2D", "Nearest3D")}
_AS_VALUE = "pass output='value' to explain one of them as it stands"


def probabilities_of(logits: Tensor, reading: str) -> Tensor:
    """The classes' probabilities, along the last axis. Plain values stay as they are."""
    if reading in (AS_THEY_ARE, VALUE):
        return logits
    return logits.sigmoid() if reading == SIGMOID else logits.softmax(-1)


def with_other_class(scores: Tensor, reading: str) -> Tensor:
    """(N, classes, ...). One logit or probability stands for two classes."""
    if scores.shape[1] > 1 or reading == VALUE:
        return scores
    return torch.cat([1 - scores if reading == AS_THEY_ARE else -scores, scores], 1)


def is_distribution(scores: Tensor) -> bool:
    return len(scores) > 1 and float(scores.min()) >= 0 and abs(float(scores.sum()) - 1) < 1e-5


def is_log_distribution(scores: Tensor) -> bool:
    return len(scores) > 1 and abs(float(scores.logsumexp(0))) < 1e-5


def in_unit_range(scores: Tensor) -> bool:
    return float(scores.min()) >= 0 and float(scores.max()) <= 1 + 1e-6


def is_unit_embedding(output: Tensor) -> bool:
    """Whether one image's output was scaled to length 1. A saturated distribution has that length too."""
    is_scaled = {operation(node) for node in sources(output, _RESHAPES)} & {"Div", "Mul"}
    if output.numel() < 2 or not is_scaled:
        return False
    values = output.detach().flatten().cpu().double()
    return abs(float(values.norm()) - 1) < 1e-5 and not is_distribution(values)


def meaning_of(output: Tensor, scores: Tensor, squash: str | None, hints: Hints) -> tuple[str, list[str]]:
    """How to get probabilities from `scores`, and notes. They are `output`'s values before `squash`, if it has one."""
    notes = []
    if squash:
        notes.append(f"The model ends in a {squash}; the logits before it are explained.")
        if hints.output == "auto":
            notes[-1] += " Pass output='value' to explain its outputs as they stand."
        reading = SIGMOID if squash.endswith("sigmoid") or len(scores) == 1 else SOFTMAX
    elif hints.output == "auto":
        reading, notes = _from_evidence(output, scores, hints)
    else:
        reading = _as_told(output, scores, hints.output)
    if reading == AS_THEY_ARE:
        notes.append(
            "The model's outputs are read as probabilities. The logits behind them could not be reached, so they are "
            "explained as they are." + (" If they are something else, pass output." if hints.output == "auto" else "")
        )
    if len(scores) == 1 and reading != VALUE:
        noun, other = ("probability", "the rest") if reading == AS_THEY_ARE else ("logit", "its negation")
        notes.append(
            f"The model has one {noun}, read as two classes: class 1 is the {noun} and class 0 {other}."
            + (" For a regression, pass output='value'." if hints.output == "auto" else "")
        )
    elif reading == SIGMOID:
        notes.append("The head is multi-label, so each class's probability stands alone.")
    if hints.head_is_fresh(len(scores)):
        notes.append(
            Caution(
                "The model's last linear layer looks untrained: it is as an initialiser leaves it, so its outputs "
                "mean nothing. Load the weights that were trained with this head."
            )
        )
    return reading, notes


def _as_told(output: Tensor, scores: Tensor, setting: str) -> str:
    if setting == "value":
        return VALUE
    if setting == "probabilities":
        if is_log_distribution(scores):
            return SOFTMAX
        if not in_unit_range(scores):
            raise InputError(
                f"output is 'probabilities', but the model's outputs run from {float(scores.min()):.3g} to "
                f"{float(scores.max()):.3g}. Pass output='logits' or output='value', or have it return values in 0..1."
            )
        return AS_THEY_ARE
    if setting == "multi_label":
        return AS_THEY_ARE if _follows_a_squash(output) and in_unit_range(scores) else SIGMOID
    return SIGMOID if len(scores) == 1 else SOFTMAX


def _from_evidence(output: Tensor, scores: Tensor, hints: Hints) -> tuple[str, list[str]]:
    squashed = _follows_a_squash(output)
    if is_distribution(scores) or (squashed and in_unit_range(scores)):
        return AS_THEY_ARE, []
    if is_log_distribution(scores):
        return SOFTMAX, [
            "The model's outputs look like logs of probabilities, but the logits behind them could not be reached, so "
            "they are explained as they are."
        ]
    _refuse_features(output, scores, hints)
    usual = SIGMOID if len(scores) == 1 else SOFTMAX
    if hints.trained_for == "multi_label":
        return SIGMOID, [f"The outputs are independent logits, as {hints.trained_for_because}; output= overrides that."]
    doubt = None
    if squashed:
        doubt = "come from a sigmoid or softmax, but lie outside 0..1"
    elif hints.trained_for == "value":
        doubt = f"may be a regression's, as {hints.trained_for_because}"
    elif hints.declared_classes != len(scores) and len(scores) > 1 and is_activation(output):
        doubt = "come from an activation or a norm, not from a linear layer, so they may be features"
    if doubt:
        fix = f"If they are logits, pass output='logits'; if not, {_AS_VALUE}."
        return usual, [Caution(f"The model's outputs {doubt}. They were read as logits. {fix}")]
    if len(scores) == 1 or hints.trained_for == "logits":
        return usual, []
    return SOFTMAX, [
        "The model's outputs were read as logits of classes that exclude each other. If several can hold at once, "
        "pass output='multi_label'; for a regression, output='value'."
    ]


def _refuse_features(output: Tensor, scores: Tensor, hints: Hints) -> None:
    is_projected = {operation(node) for node in sources(output, _ARITHMETIC)} & PROJECTIONS
    if hints.removed_head and (not is_projected or len(scores) == hints.declared_features):
        raise InputError(
            f"The model has no head (its {hints.removed_head} ends in an identity), so it gives features, not classes. "
            f"Pass it with its classifier, or {_AS_VALUE}."
        )
    if is_unit_embedding(output):
        raise InputError(
            "The model returns an embedding of length 1, not class scores. Return its similarity to each class or "
            "reference, as in lambda x: model(x) @ references.T, and pass output='value' unless those are logits."
        )


def _follows_a_squash(output: Tensor) -> bool:
    """Whether the output is made from probabilities by arithmetic alone."""
    found = sources(output, _ARITHMETIC)
    return bool(found) and all(operation(node) in _SQUASHES for node in found)


def is_activation(output: Tensor) -> bool:
    """Whether the output comes from an activation or a norm, as features do."""
    found = sources(output, _POOLING)
    return bool(found) and all(rectifier_kind(node) or operation(node) in ("NativeLayerNorm", "Tanh") for node in found)
