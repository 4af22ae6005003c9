"""Finds the logits in whatever a model returns."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets.errors import Caution, InputError, is_out_of_memory
from xai_widgets.models.devices import without_own_autocast
from xai_widgets.models.graph.hooks import WithoutTensorHooks
from xai_widgets.models.graph.ops import OutOfPlace, Watch, graph_nodes, operation
from xai_widgets.models.head.detection import is_detection, read_detector
from xai_widgets.models.head.hints import Hints
from xai_widgets.models.head.meaning import (
    AS_THEY_ARE,
    PROJECTIONS,
    SOFTMAX,
    in_unit_range,
    is_activation,
    is_distribution,
    is_log_distribution,
    is_unit_embedding,
    meaning_of,
    with_other_class,
)
from xai_widgets.models.head.segmentation import Segmentation, Size, extent_note, measured_extent, whole_extent
from xai_widgets.models.head.task import Task
from xai_widgets.random_state import PrivateDraws

_FEATURE_KEYS = ("pooler_output", "image_embeds", "last_hidden_state")  # as Hugging Face declares them
_LOGIT_KEYS = ("logits", "logit", "out", "output", "scores", "pred", "preds", "prediction", "probs")
_EXPECTED = (
    "A classifier must return (1, classes) logits, a segmenter (1, classes, H, W) logits, and a detector boxes, scores "
    "and labels by those names. Pass a function that returns one of these, such as lambda x: model(x)[0]."
)
_QUERY_MASKS = (
    "The model returns a mask for each query, as MaskFormer does, and no map of classes. Pass a function that returns "
    "torch.einsum('nqc,nqhw->nchw', out.class_queries_logits.softmax(-1)[..., :-1], "
    "out.masks_queries_logits.sigmoid()).log(), where out = model(x)."
)
NOT_FINITE = "The model's logits are NaN or infinite on this image. Check its weights and the preprocessing."
_COARSEST_STRIDE = 8  # of a segmenter that does not call its output logits

Steps = Sequence[tuple[str, Tensor]]  # operators' names and results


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
    copies_saved: bool = False  # the tensors that autograd saves, because the model overwrites one
    task: Task | None = None  # None for a classifier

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
            saving_copies() if self.copies_saved else nullcontext(),
            Watch(see) if self.source else nullcontext(),
        ):
            output = model(inputs)
        part = seen[self.source[2]] if self.source else output if self.key is None else _parts(output)[self.key]
        if self.task:
            return self.task.scores(part, inputs)
        return with_other_class(part.reshape(count, -1), self.probabilities)


def saving_copies() -> torch.autograd.graph.saved_tensors_hooks:
    """Keeps the backward pass right where a model writes into a result that it needs, as YOLO does to its sigmoid."""
    return torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.detach().clone() if tensor.requires_grad else tensor, lambda tensor: tensor
    )


class Reading(NamedTuple):
    """What `find_head` makes of the output for one image."""

    head: Head
    logits: Tensor  # (1, classes)
    clean: Tensor  # what the findings are made from: a classifier's logits, or as its task has it
    notes: list[str]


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


def _tensors(output: Any) -> tuple[dict[Any, Tensor], list[Any]]:
    """The output's tensors, and the keys of those that may hold scores: the one named like `logits`, or else all."""
    parts = {key: part for key, part in _parts(output).items() if isinstance(part, Tensor)}
    named = [key for key in _LOGIT_KEYS if key in parts][:1]
    return parts, [] if "pooler_output" in parts else named or list(parts)


def _unreadable(output: Any, why: str = "") -> InputError:
    shapes = ", ".join(str(tuple(part.shape)) for part in _tensors(output)[0].values())
    got = f"shape {shapes}" if shapes else f"a {type(output).__name__} that holds no tensor of class scores"
    return InputError(f"For one image the model returns {got}{why}. {_EXPECTED}")


def _segmenter_parts(output: Any, size: Size) -> tuple[list[Any], Size] | None:
    """The keys of the finest maps, and their grid. None if there is none, or if the model is a classifier."""
    parts, keys = _tensors(output)
    grids = {}
    for key in keys:
        shape = tuple(parts[key].shape)
        has_channels = len(shape) == len(size) + 2 and (min(shape[2:]) > 1 or shape[2:] == size)
        if len(size) == 1 and shape[:-1] == (1, 1) and 2 * shape[-1] <= size[0]:
            return None  # linear layers along a single lead keep its axis before the classes
        if shape[:1] == (1,) and (has_channels or (shape[1:] == size and len(size) > 1 and min(size) > 1)):
            grids[key] = shape[-len(size) :]
        elif _is_one_row(parts[key]):
            return None
    grids = {key: grid for key, grid in grids.items() if math.prod(grid) > 1 and key not in _FEATURE_KEYS}
    finest = max(grids.values(), key=math.prod, default=None)
    return None if finest is None else ([key for key, grid in grids.items() if grid == finest], finest)


def _final_map(parts: dict[Any, Tensor], keys: list[Any]) -> tuple[Any, list[str]]:
    """Of maps on one grid, the key of that with the most layers behind it, and notes.

    Their order says nothing: under deep supervision U²-Net returns its final map first, and UNet++ last.
    """
    if len(parts) == 1 or keys[0] in _LOGIT_KEYS:
        return keys[0], []
    layers = {key: {node for node in graph_nodes(parts[key]) if operation(node) in PROJECTIONS} for key in keys}
    final = max(keys, key=lambda key: len(layers[key]))
    note = f"The model returns several tensors; item {final!r} was taken as its map of classes."
    for key in keys:
        is_side_head = parts[key].shape == parts[final].shape and len(layers[key]) < len(layers[final])
        if not (is_side_head or layers[key] <= layers[final]):
            raise InputError(
                f"The model returns maps from different heads, as items {final!r} and {key!r}. Pass a function that "
                f"returns the one to explain, such as lambda x: model(x)[{final!r}]."
            )
    others = [key for key in keys if key != final and parts[key].shape == parts[final].shape]
    return final, [_or_another(note, others[0]) if others else note]


def _or_another(note: str, key: Any) -> Caution:
    return Caution(f"{note} For another, pass a function that returns it, such as lambda x: model(x)[{key!r}].")


def task_of(model: nn.Module, output: Any, size: Size) -> str:
    """From the output's form alone: "classifier", "detector", "segmenter", or "grid" for one that may be features."""
    if is_detection(output):
        return "detector"
    if (found := _segmenter_parts(output, size)) is None:
        _classifier_part(model, output, size)
        return "classifier"
    strides = range(1, _COARSEST_STRIDE + 1)
    fills = any(all(abs(n - cells * s) < s for n, cells in zip(size, found[1], strict=True)) for s in strides)
    return "segmenter" if fills else "grid"


def _classifier_part(
    model: nn.Module, output: Any, size: Size, classes: int | None = None
) -> tuple[str | int | None, list[str]]:
    """Which part of the output for one image holds the class scores, and notes.

    It is the one named like `logits`; else the one as wide as `classes` or the last linear layer; else the first.
    """
    parts, keys = _tensors(output)
    if not (fitting := [key for key in keys if _is_one_row(parts[key])]):
        raise _unreadable(output)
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
    _require_scores(parts[key])
    if key in _LOGIT_KEYS or len(parts) == 1:
        return key, []
    note = f"The model returns several tensors; item {key!r} was taken as its class scores."
    others = [head for head in heads if head != key] if len(heads) > 1 else []
    # It may be a segmenter that also classifies the whole image.
    others += [one for one in keys if one != key and parts[one].shape[2:] == size and not is_activation(parts[one])]
    return key, [_or_another(note, others[0]) if others else note]


def _is_one_row(part: Tensor) -> bool:
    return part.numel() > 0 and part.squeeze().ndim <= 1 and (part.ndim < 2 or part.shape[0] == 1)


def _require_scores(part: Tensor) -> None:
    if not part.is_floating_point():
        raise InputError(f"The model returns {part.dtype}, not scores. Remove its argmax, and return the logits.")


def find_head(
    model: nn.Module, x: Tensor, output: Any, vectors: Steps, latest: Steps, hints: Hints, classes: int | None
) -> Reading:
    """Reads the model's output for x, a batch of one. `classes` is how many the user named.

    The logits behind it may be among the operators' results: the `vectors`, or for a segmenter the `latest`.
    """
    if is_detection(output):
        task, logits, table = read_detector(output, x, hints, classes)
        return Reading(Head(probabilities=AS_THEY_ARE, task=task), logits, table, [])
    if "masks_queries_logits" in _parts(output):
        raise InputError(_QUERY_MASKS)
    if found := _segmenter_parts(output, size := tuple(x.shape[2:])):
        return _read_segmenter(model, x, output, *found, latest, hints)
    key, notes = _classifier_part(model, output, size, classes or hints.declared_classes)
    if key in _FEATURE_KEYS and hints.output == "auto":
        raise InputError(
            f"The model returns {key}, which holds features, not class scores. Pass it with a trained head, or pass "
            "output='value' to explain one feature as it stands."
        )
    head, scores, more = _logits_behind(key, _parts(output)[key], vectors, hints, cells=1, cell=0)
    logits = with_other_class(scores.reshape(1, -1), head.probabilities)
    return Reading(head, logits, logits[0].detach(), notes + more)


def _read_segmenter(
    model: nn.Module, x: Tensor, output: Any, keys: list[Any], grid: Size, latest: Steps, hints: Hints
) -> Reading:
    parts, size, cells = _tensors(output)[0], tuple(x.shape[2:]), math.prod(grid)
    key, notes = _final_map(parts, keys)
    _require_scores(returned := parts[key])
    if grid != size == returned.shape[1:-1]:
        raise InputError(
            f"For one image the model returns shape {tuple(returned.shape)}, which cannot be laid on its input: the "
            "classes come last. Pass lambda x: model(x).movedim(-1, 1) in its place."
        )
    is_declared = key == "logits" and hints.is_library
    if not is_declared and hints.output == "auto":
        is_coarse = max(n // count for n, count in zip(size, grid, strict=True)) > _COARSEST_STRIDE
        if is_coarse or is_activation(returned) or hints.removed_head:
            raise InputError(
                f"For one image the model returns shape {tuple(returned.shape)}, which looks like a map of features: "
                f"it {'is coarse' if is_coarse else 'comes from an activation or a norm'}. Pass the model with its "
                "head, at the size that it takes. If this is a segmenter's output, pass output='logits'."
            )
    grid_at = functools.partial(_grid_at, model, x, key, hints.grids)
    if (extent := whole_extent(size) if grid == size or is_declared else measured_extent(size, grid, grid_at)) is None:
        raise _unreadable(output, f", which cannot be laid on its input of shape {tuple(x.shape)}")
    values = returned.detach().reshape(-1, cells)
    if not bool(values.isfinite().all()):
        raise InputError(NOT_FINITE)
    if hints.output == "auto" and not returned.requires_grad and in_unit_range(values):
        hints = hints.told("probabilities")  # with no graph to go by, so many values within 0..1 are no accident
    least_saturated = int((values.amax(0) - 0.5).abs().argmin())
    head, logits, more = _logits_behind(key, returned, latest, hints, cells, least_saturated)
    task = Segmentation(size, grid, extent, head.probabilities)
    notes += filter(None, [*more, extent_note(task)])
    clean = logits.detach().reshape(-1, cells)
    return Reading(dataclasses.replace(head, task=task), task.scores(logits, x), clean, notes)


def _grid_at(model: nn.Module, x: Tensor, key: Any, known: dict[Size, Size | None], size: Size) -> Size | None:
    """The segmenter's grid on an input of another size, or None if it takes none."""
    if size not in known:
        try:
            with torch.no_grad(), PrivateDraws():
                known[size] = tuple(_parts(model(x.new_zeros(1, x.shape[1], *size)))[key].shape[-len(size) :])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            known[size] = None
    return known[size]


def _logits_behind(
    key: Any, returned: Tensor, steps: Steps, hints: Hints, cells: int, cell: int
) -> tuple[Head, Tensor, list[str]]:
    """The head, the tensor that holds the logits, and notes. It goes by the classes' values at one of the cells."""

    def values(tensor: Tensor) -> Tensor:
        return tensor.detach().reshape(-1, cells)[:, cell].cpu().double()

    logits, scores = returned, values(returned)
    if not bool(scores.isfinite().all()) and not is_log_distribution(scores):
        raise InputError(NOT_FINITE)
    steps = [(name, tensor) for name, tensor in steps if tensor.numel() in (returned.numel(), cells)]
    source, squash, place = None, None, len(steps)
    looks_behind = hints.output not in ("logits", "value")
    while looks_behind and (found := _step_before(scores, [tensor for _, tensor in steps[:place]], values)):
        place, squash = found
        name, logits = steps[place]
        scores = values(logits)
        later = sum(other == name and tensor.numel() == logits.numel() for other, tensor in steps[place:])
        source = (name, logits.numel(), -later)
    reading, notes = meaning_of(returned, scores, squash, hints)
    return Head(key, source, probabilities=reading), logits, notes


def _step_before(scores: Tensor, earlier: list[Tensor], values: Callable[[Tensor], Tensor]) -> tuple[int, str] | None:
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
        z = values(earlier[place])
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
