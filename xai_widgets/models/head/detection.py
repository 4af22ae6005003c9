"""A detector's f is the highest IoU × score among its boxes of the detection's class, and 0 if there is none.

After Petsiuk et al., "Black-box Explanation of Object Detectors via Saliency Maps" (2021).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xai_widgets.errors import Caution, InputError
from xai_widgets.models.head.hints import Hints
from xai_widgets.models.head.meaning import SIGMOID, SOFTMAX
from xai_widgets.models.head.task import Findings, Namer, NothingToExplain, Subject, Task, refuse_region
from xai_widgets.records import Prediction, counted, in_words
from xai_widgets.settings import ClassIndex

LISTED = "listed"  # the model gives boxes, scores and labels; a DETR gives logits to read by SOFTMAX or SIGMOID
_KEYS = ("boxes", "scores", "labels")
_UNKNOWN_CLASSES = 2000  # room for the labels of a detector that does not say how many it has
_LEAST_SIGMOID = 0.3  # such a DETR has no class for "no object", so this says which of its queries are detections
_CONFIDENT = 0.5
_MOST_LISTED, _NAMED_IN_MESSAGE = 100, 5
_SAME_EDGE = 1e-4  # of the input's longer side
_FORMAT = "Have it return each box as left, top, right and bottom, in the pixels of its input."


class Boxes(NamedTuple):
    """One image's candidates."""

    boxes: Tensor  # (K, 4): left, top, right, bottom
    scores: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Detection(Task):
    """Until it is fixed on a box, a class's score is that of its best box anywhere."""

    name = "detector"
    jumps_at = "a threshold and a choice among boxes"
    size: tuple[int, ...]  # of the input
    form: str
    classes: int
    box: tuple[float, ...] | None = None

    def scores(self, output: Any, inputs: Tensor) -> Tensor:
        scores = self.best(self.candidates(output), inputs)
        # Without a box the output may not depend on the input at all, and the gradient must still be there, as 0.
        return scores + 0 * inputs[:, :1, 0, 0]

    def candidates(self, output: Any) -> list[Boxes]:
        if self.form == LISTED:
            return _listed(output) or []
        logits, (centres, sides) = _query_logits(output), _field(output, "pred_boxes").split(2, -1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1) * centres.new_tensor(self.size[::-1] * 2)
        if self.form == SOFTMAX:  # the last class is "no object"
            return list(map(Boxes, boxes, *logits.softmax(-1)[..., :-1].max(-1)))
        labels = torch.arange(self.classes, device=logits.device).repeat(logits.shape[1])
        pairs = zip(boxes.repeat_interleave(self.classes, 1), logits.sigmoid().flatten(1), strict=True)
        return [Boxes(own, scores, labels) for own, scores in pairs]

    def best(self, images: list[Boxes], like: Tensor) -> Tensor:
        """(N, classes), of the device and type of `like`."""
        boxes, scores, labels = (torch.cat(parts).to(like.device) for parts in zip(*images, strict=True))
        firsts = [
            like.new_full((len(one.scores),), at * self.classes, dtype=torch.long) for at, one in enumerate(images)
        ]
        values = scores.to(like.dtype) if self.box is None else scores.to(like.dtype) * self.overlaps(boxes.to(like))
        is_class = (labels >= 0) & (labels < self.classes)  # fixed-size outputs are padded with −1
        places = torch.cat(firsts) + labels * is_class
        best = like.new_zeros(len(images) * self.classes).scatter_reduce(0, places, values * is_class, "amax")
        return best.view(len(images), -1)

    def overlaps(self, boxes: Tensor) -> Tensor:
        """Each box's IoU with the fixed one."""
        box = boxes.new_tensor(self.box)
        # The IoU has its peak, a kink, at the clean image. Rounding must not choose which side's slope that gets.
        boxes = torch.where((boxes - box).abs() < _SAME_EDGE * max(self.size), boxes.detach(), boxes)
        shared = _area(torch.maximum(boxes[:, :2], box[:2]), torch.minimum(boxes[:, 2:], box[2:]))
        return shared / (_area(boxes[:, :2], boxes[:, 2:]) + _area(box[:2], box[2:]) - shared)

    def findings(self, clean: Tensor, label: Namer) -> Findings:
        return Detections(self, clean, label)


def _area(starts: Tensor, ends: Tensor) -> Tensor:
    width, height = (ends - starts).clamp_min(0).unbind(-1)
    return width * height


def _field(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def _query_logits(output: Any) -> Any:
    """A DETR's (N, queries, classes), or None."""
    found = (_field(output, name) for name in ("logits", "pred_logits") if _field(output, "pred_boxes") is not None)
    return next((logits for logits in found if logits is not None), None)


def _listed(output: Any) -> list[Boxes] | None:
    """Each image's boxes, scores and labels, from a list of images or from one batch. None if there are none."""
    parts = [_field(output, key) for key in _KEYS]
    if isinstance(output, list | tuple) and parts[0] is None:
        if len(output) == 2 and isinstance(output[0], dict) and not output[0]:  # TorchScript adds empty losses
            return _listed(output[1])
        if output and all(_field(one, "boxes") is not None for one in output):
            images = [_listed(one) for one in output]
            return [boxes for one in images for boxes in one or ()] if all(images) else None
        if len(output) == 3 and all(isinstance(one, Tensor) for one in output) and output[0].shape[2:] == (4,):
            parts = [output[0], *sorted(output[1:], key=lambda one: not one.is_floating_point())]
            if parts[2].is_floating_point() or not parts[0].shape[:-1] == parts[1].shape == parts[2].shape:
                return None
    if any(part is None for part in parts):
        return None
    boxes = parts[0]
    is_batch = len(boxes) > 0 and getattr(boxes[0], "ndim", 1) == 2
    each = (map(torch.as_tensor, one) for one in (zip(*parts, strict=True) if is_batch else [parts]))
    return [Boxes(boxes.reshape(-1, 4), scores.flatten(), labels.flatten().long()) for boxes, scores, labels in each]


def _has_rows(output: Any) -> bool:
    """Whether one image's output is rows of box, score and class. A single row has the shape of six logits."""
    is_per_image = isinstance(output, list) or getattr(output, "ndim", 0) == 3
    if not (is_per_image and len(output) == 1 and isinstance(rows := output[0], Tensor) and rows.shape[1:] == (6,)):
        return False
    starts, ends, scores, labels = rows.detach().split([2, 2, 1, 1], 1)
    return bool(((ends > starts + 1) & (scores > 0) & (scores <= 1) & (labels >= 0) & (labels % 1 == 0)).all())


def is_detection(output: Any) -> bool:
    """Whether a model's output is a detector's."""
    if _has_rows(output):
        raise InputError(
            "The model returns a row of six numbers for each box, as YOLO does. Name them, as in "
            "lambda x: [{'boxes': r[:, :4], 'scores': r[:, 4], 'labels': r[:, 5]} for r in model(x)]."
        )
    try:
        return _query_logits(output) is not None or bool(_listed(output))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            "The model returns boxes, scores and labels that cannot be read. For each image they must be (K, 4) "
            "numbers, K scores and K class indices."
        ) from error


def read_detector(output: Any, x: Tensor, hints: Hints, classes: int | None) -> tuple[Detection, Tensor, Tensor]:
    """The task, its scores, and the table that `Detections` takes, from the output for x, a batch of one.

    `classes` is how many the user named.
    """
    if x.ndim != 4:
        raise InputError("A detector can be explained only on 2-D pictures.")
    if hints.output == "value":
        raise InputError(
            "output is 'value', but the model is a detector, whose scores are probabilities. Leave it out."
        )
    size, logits = tuple(x.shape[2:]), _query_logits(output)
    if logits is None:
        task = Detection(size, LISTED, hints.detector_classes or classes or hints.named_classes or _UNKNOWN_CLASSES)
    else:
        form = _query_form(logits.shape[-1], hints, classes)
        task = Detection(size, form, logits.shape[-1] - (form == SOFTMAX))
    boxes, scores, labels = found = task.candidates(output)[0]
    _check(task, found)
    least = {LISTED: 0, SIGMOID: _LEAST_SIGMOID}[task.form] if task.form != SOFTMAX else logits[0].softmax(-1)[:, -1]
    is_detected = (scores > least) & (labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    columns = (boxes, scores[:, None], labels[:, None], is_detected[:, None])
    return task, task.best([found], x), torch.cat([column.detach().to(x) for column in columns], 1)


def _query_form(width: int, hints: Hints, classes: int | None) -> str:
    if form := {"logits": SOFTMAX, "multi_label": SIGMOID}.get(hints.output):
        return form
    if (known := hints.configured_classes or classes) not in (width, width - 1):
        raise InputError(
            f"The detector gives {width} logits for each box, and does not say how to read them. Pass output='logits' "
            "for a softmax whose last class is 'no object', as in DETR, or output='multi_label' for sigmoids."
        )
    return SIGMOID if known == width else SOFTMAX


def _check(task: Detection, found: Boxes) -> None:
    if not len(found.boxes) == len(found.scores) == len(found.labels):
        raise InputError(f"The detector returns {', '.join(f'{len(v)} {k}' for k, v in found._asdict().items())}.")
    if not (found.boxes.isfinite().all() and found.scores.isfinite().all()):
        raise InputError("The detector's output is NaN or infinite on this image. Check its weights and preprocessing.")
    boxes, scores, labels = (part[(found.labels >= 0) & (found.scores != 0)].detach() for part in found)
    if task.form != LISTED or not len(scores):
        return
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            f"The detector's scores run from {float(scores.min()):.3g} to {float(scores.max()):.3g}. Have it return "
            "probabilities."
        )
    if labels.max() >= task.classes:
        raise InputError(
            f"The detector returns the label {int(labels.max())}, but the known class names end at {task.classes - 1}. "
            "Pass labels with a name for each index from 0, the background's too."
        )
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise InputError(f"Some of the detector's boxes end before they start. {_FORMAT}")
    if boxes.abs().max() < 2 < min(task.size):
        raise InputError(f"The detector's boxes are in shares of the picture. {_FORMAT}")


class Detections(Findings):
    """The detections of one image, the highest score first."""

    def __init__(self, task: Detection, table: Tensor, label: Namer) -> None:
        """`table` has a row for each candidate: its box, score and label, and whether it counts as a detection."""
        self._task, self._label = task, label
        self._candidates = Boxes(table[:, :4], table[:, 4], table[:, 5].long())
        detected = table[table[:, 6] > 0]
        self._rows: list[list[float]] = detected[detected[:, 4].argsort(descending=True, stable=True)].tolist()

    def _prediction(self, place: int) -> Prediction:
        left, top, right, bottom, score, label, _ = self._rows[place]
        return Prediction(place, self._label(int(label)), score, int(label), box=(left, top, right, bottom))

    @functools.cached_property
    def found(self) -> tuple[Prediction, ...]:
        return tuple(map(self._prediction, range(min(len(self._rows), _MOST_LISTED))))

    def _place(self, target: int | None) -> int:
        if not self._rows:
            raise NothingToExplain("The detector finds nothing in this image, so there is no detection to explain.")
        if isinstance(target, ClassIndex):
            if (place := next((place for place, row in enumerate(self._rows) if row[5] == target), None)) is None:
                names = list(dict.fromkeys(repr(one.label) for one in self.found))
                some = names[:_NAMED_IN_MESSAGE] + ["others"] * (len(names) > _NAMED_IN_MESSAGE)
                raise NothingToExplain(
                    f"The detector finds no {self._label(target)!r} in this image, but only {in_words(some)}."
                )
            return place
        if (target or 0) >= len(self._rows):
            raise NothingToExplain(
                f"target is {target}, but this image has {counted(len(self._rows), 'detection')}. A number counts them "
                "from 0, the highest score first. For a class, give its name."
            )
        return target or 0

    def _window(self, box: Sequence[float]) -> tuple[slice, slice]:
        """The pixels whose centres lie in the box, or the one under a smaller box."""
        left, top, right, bottom = (math.ceil(edge - 0.5) for edge in box)
        return slice(max(top, 0), max(bottom, top + 1, 0)), slice(max(left, 0), max(right, left + 1, 0))

    def subject(self, target: int | None, region: Tensor | None = None) -> Subject:
        refuse_region(region, "a detector. Choose a detection with target")
        chosen = self._prediction(self._place(target))
        task = replace(self._task, box=chosen.box)
        inside = torch.zeros(task.size, dtype=torch.bool, device="cpu")
        inside[self._window(chosen.box or ())] = True
        if not inside.any():
            raise InputError(f"The detection's box lies outside the input. {_FORMAT}")
        logits = task.best([self._candidates], self._candidates.scores)[0]
        notes = []
        if (score := float(logits[chosen.class_index])) > 1.01 * chosen.probability:
            notes.append(
                Caution(
                    f"A stronger box of the same class overlaps this one, and its IoU × score ({score:.2f}) is above "
                    f"this one's score ({chosen.probability:.2f}). So the maps explain that box."
                )
            )
        return Subject((chosen.class_index, chosen.box), chosen, logits, task, inside, tuple(notes))

    def other_class(self, subject: Subject) -> Subject | None:
        """The detection of another class that overlaps most. A class without a box has a score of 0, and no map."""
        others = [one for one in self.found if one.class_index != subject.prediction.class_index]
        if not others:
            return None
        task = replace(self._task, box=subject.prediction.box)
        overlaps = task.overlaps(torch.tensor([one.box for one in others], device="cpu"))
        return self.subject(others[int(overlaps.argmax())].index)

    def at(self, pixel: Sequence[int]) -> tuple[int, Tensor | None]:
        """The smallest confident box there, so that one within another can be reached; or else the likeliest."""
        areas = {}
        for one in self.found:
            rows, columns = self._window(one.box or ())
            if rows.start <= pixel[0] < rows.stop and columns.start <= pixel[1] < columns.stop:
                area = (rows.stop - rows.start) * (columns.stop - columns.start)
                areas[one.index] = area if one.probability >= _CONFIDENT else math.inf
        if not areas:
            raise NothingToExplain("The detector finds no object there.")
        return min(areas, key=areas.__getitem__), None
