"""Marks by which a resumed study knows its models and transforms again, in another process."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch

from xai_widgets.axes import PICTURE
from xai_widgets.engine.workbench import Workbench
from xai_widgets.images.depth import FULL_16_BITS
from xai_widgets.images.picture import Picture
from xai_widgets.study.inputs.items import Item, tensor_hash


def model_marks(bench: Workbench) -> dict[str, Any]:
    """Take these before the model has run, since some models cache tensors."""
    parts = list(bench.network.whole.modules())
    loose = [value for part in parts for value in vars(part).values() if isinstance(value, torch.Tensor)]
    weights = [value for value in bench.network.whole.state_dict().values() if isinstance(value, torch.Tensor)]
    kinds = " ".join(type(part).__name__ for part in parts)
    return {
        "weights": tensor_hash(*weights, *loose),
        "architecture": hashlib.sha256(kinds.encode()).hexdigest()[:24],
        "preprocess": _preprocess_mark(bench),
        "window": bench.settings.window and list(bench.settings.window),
        "layer": bench.settings.layer,
        "output": bench.settings.output,
        "prompts": json.loads(json.dumps(bench.settings.prompts)),
    }


def _preprocess_mark(bench: Workbench) -> list[float] | str | None:
    """Its name, or what it does to a fixed picture or scan. None if there is none, as for a study of tensors."""
    if callable(bench.settings.preprocess):
        is_for_pictures = bench.network.axes in (None, PICTURE) and bench.intake.takes_pictures()
        if not is_for_pictures and (x := bench.intake.scans.on_fixed_scan()) is not None:
            return _mark(x)
        if not bench.intake.takes_pictures():
            return [0]  # only its effect on the study's own images can tell
    if (step := bench.intake.known_step) is None:
        return bench.intake.scaling
    return step_mark(step)


def step_mark(step: Callable[[Picture], torch.Tensor]) -> list[float]:
    return _mark(step(Picture(np.random.default_rng(0).integers(0, 256, (256, 320, 3), dtype=np.uint8))))


def _mark(made: torch.Tensor) -> list[float]:
    x = made.double().flatten().numpy()
    return [len(x), x.mean(), x.std(), *x[np.linspace(0, len(x) - 1, 13).astype(int)]]


def differences(stored: Mapping[str, Any], marks: Mapping[str, Any], images: Collection[Item] = ()) -> list[str]:
    """The marks that have changed. Preprocessing does not count if all the `images` are tensors, which skip it."""

    def same(key: str) -> bool:
        if key == "window" and stored[key] != marks[key] and not any(one.is_scan for one in images):
            return (stored[key] or [0, FULL_16_BITS]) == (marks[key] or [0, FULL_16_BITS])
        if key == "preprocess" and stored[key] is None:  # no picture has been scored
            return True
        if key == "preprocess" and isinstance(stored[key], list) and isinstance(marks[key], list):
            return stored[key][0] == marks[key][0] and bool(np.allclose(stored[key], marks[key], rtol=1e-4, atol=1e-4))
        return bool(stored[key] == marks[key])

    changed = [key for key in marks if not same(key)]
    if changed == ["preprocess"] and images and all(isinstance(one.load().content, torch.Tensor) for one in images):
        return []
    return changed
