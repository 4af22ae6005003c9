"""What the user and the model's own parts say about its output, before it has run."""

from __future__ import annotations

import copy
import functools
import math

import torch
from torch import nn

from xai_widgets.models.loading.libraries.common import HEADS, attribute_of, is_siglip
from xai_widgets.models.loading.metadata import library_part, named_classes

_LOSSES = {
    "multi_label": (nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss),
    "logits": (nn.CrossEntropyLoss, nn.NLLLoss),
    "value": (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
}
_PROBLEM_TYPES = {
    "multi_label_classification": "multi_label",
    "single_label_classification": "logits",
    "regression": "value",
}
_WEIGHTS_THAT_SHOW_A_BOUND = 256


class Hints:
    """Evidence on the meaning of a model's output. `output` is the setting."""

    def __init__(self, model: nn.Module, output: str) -> None:
        self.output = output
        library = library_part(model)
        self.is_library = library is not None
        parts = list(model.modules())
        self._linears = {part.out_features: part for part in parts if type(part) is nn.Linear}  # the last of each width
        self.trained_for, self.trained_for_because = _trained_for(parts, library)
        self.removed_head = _removed_head(model) if library is model else None
        self.declared_classes = attribute_of(model, "num_classes")
        self.declared_features = attribute_of(model, "head_hidden_size")
        self.head_is_fresh = functools.cache(self._head_is_fresh)
        self.configured_classes: int | None = getattr(getattr(library, "config", None), "num_labels", None)
        self.detector_classes = next(filter(None, map(_detector_classes, parts)), None)
        self.named_classes = named_classes(model)
        self.grids: dict[tuple[int, ...], tuple[int, ...] | None] = {}  # a segmenter's, by the sizes that were tried

    def told(self, output: str) -> Hints:
        """The same evidence, as if that were the setting."""
        other = copy.copy(self)
        other.output = output
        return other

    def _head_is_fresh(self, width: int) -> bool:
        """Whether the last linear layer of this width is as an initialiser left it. Any training undoes both signs."""
        if (head := self._linears.get(width)) is None or head.bias is None:
            return False
        sizes = head.weight.detach().abs() * math.sqrt(head.in_features)  # torch draws these uniformly up to 1
        bias, largest, mean = torch.stack([head.bias.detach().abs().max(), sizes.max(), sizes.mean()]).tolist()
        if bias == 0:  # as the libraries start a head; in a model of one's own it may be by design
            return self.is_library
        return sizes.numel() >= _WEIGHTS_THAT_SHOW_A_BOUND and 0.97 < largest <= 1 + 1e-6 and 0.44 < mean < 0.56


def _trained_for(parts: list[nn.Module], library: nn.Module | None) -> tuple[str | None, str]:
    """One of the setting's words, and the evidence."""
    problem = getattr(getattr(library, "config", None), "problem_type", None)
    if problem in _PROBLEM_TYPES:
        return _PROBLEM_TYPES[problem], f"its problem_type is {problem}"
    # With no weights beside SigLIP's, a wrapper has no head of its own.
    if (siglip := next(filter(is_siglip, parts), None)) and {*parts[0].parameters()} == {*siglip.parameters()}:
        return "multi_label", "it is a SigLIP model"
    losses = [part for part in parts if isinstance(part, nn.modules.loss._Loss)]
    found = {word: type(loss).__name__ for loss in losses for word, kinds in _LOSSES.items() if isinstance(loss, kinds)}
    if len(found) != 1:
        return None, ""
    word, loss = found.popitem()
    return word, f"it holds a {loss}"


def _detector_classes(part: nn.Module) -> int | None:
    """How many classes it has, if it is the head of one of torchvision's detectors."""
    if not type(part).__module__.startswith("torchvision.models.detection"):
        return None
    head = getattr(part, "classification_head", None)
    counts = ((getattr(part, "cls_score", None), "out_features"), (head, "num_classes"), (head, "num_columns"))
    return next(filter(None, (getattr(owner, name, None) for owner, name in counts)), None)


def _removed_head(model: nn.Module) -> str | None:
    """Libraries and their users take a head off by putting an identity in its place."""
    heads = {name: part for name, part in model.named_children() if name in HEADS}
    last_leaves = [[leaf for leaf in head.modules() if not leaf._modules][-1] for head in heads.values()]
    return next(reversed(heads)) if heads and all(isinstance(leaf, nn.Identity) for leaf in last_leaves) else None
