"""Chooses the arithmetic of sensitivity's draws, by trying it on the first of them.

The clean maps stay in float32, so they depend on neither the radius nor this choice.
"""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from xai_widgets.engine.job import MethodState
from xai_widgets.errors import is_out_of_memory
from xai_widgets.methods.base import Batch
from xai_widgets.models.speedups.arithmetic import FULL, Arithmetic, faster_arithmetics
from xai_widgets.numerics import as_float64

# The promise is 1%, and the other draws differ a little from the one that is tried.
_DISTANCE_TOLERANCE = 0.007
# Unrelated to the map's move, an error of this share of it lengthens it by that tolerance. So a lucky draw cannot pass.
_ERROR_TOLERANCE = (2 * _DISTANCE_TOLERANCE) ** 0.5
_STEPS_FOR_EACH_TRIED = 10  # where only the backward pass rounds


def fastest_that_agrees(method: MethodState, draw: Batch, moved: Tensor, clean: Tensor) -> Arithmetic:
    """`draw` holds one perturbed input. `moved` is its map in float32, and `clean` that of x over the same steps."""
    move = as_float64(moved) - as_float64(clean)
    for arithmetic in faster_arithmetics(draw.inputs):
        try:
            error = _error(method, draw, moved, arithmetic)
        except Exception as failure:  # such as an operator that lacks the narrower type
            if is_out_of_memory(failure):
                raise
            continue
        distance, rounded, wrong = torch.stack([move.norm(), (move + error).norm(), error.norm()]).tolist()
        if abs(rounded - distance) < _DISTANCE_TOLERANCE * distance and wrong < _ERROR_TOLERANCE * distance:
            return arithmetic
    return FULL


def _error(method: MethodState, draw: Batch, moved: Tensor, arithmetic: Arithmetic) -> Tensor:
    # A shorter path averages less of the rounding away, so it errs on the safe side.
    if not arithmetic.rounds_forward and len(draw.steps) == draw.settings.ig_steps:
        steps = math.ceil(draw.settings.ig_steps / _STEPS_FOR_EACH_TRIED)
        draw = replace(draw, settings=draw.settings.changed(ig_steps=steps), steps=())
        moved = method.algorithm.maps(draw).attribution[0]
    return as_float64(method.algorithm.maps(replace(draw, arithmetic=arithmetic)).attribution[0] - moved)
