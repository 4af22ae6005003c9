"""Marks by which a resumed study knows its models, transforms and methods again, in another process."""

from __future__ import annotations

import functools
import hashlib
import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from xai_widgets.engine.workbench import Workbench
from xai_widgets.images.depth import FULL_16_BITS
from xai_widgets.images.picture import Picture
from xai_widgets.methods.captum_adapter import CaptumCall
from xai_widgets.study.items import Item

_DEPTH = 5


def tensor_hash(*tensors: torch.Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        plain = (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu().contiguous()
        digest.update(repr(tuple(plain.shape)).encode())
        digest.update(plain.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:24]


def model_marks(bench: Workbench) -> dict[str, Any]:
    """Take these before the model has run, since some models cache tensors."""
    parts = list(bench.network.module.modules())
    loose = [value for part in parts for value in vars(part).values() if isinstance(value, torch.Tensor)]
    weights = [value for value in bench.network.module.state_dict().values() if isinstance(value, torch.Tensor)]
    kinds = " ".join(type(part).__name__ for part in parts)
    return {
        "weights": tensor_hash(*weights, *loose),
        "architecture": hashlib.sha256(kinds.encode()).hexdigest()[:24],
        "preprocess": _preprocess_mark(bench),
        "window": bench.settings.window and list(bench.settings.window),
        "layer": bench.settings.layer,
        "output": bench.settings.output,
    }


def _preprocess_mark(bench: Workbench) -> list[float] | str | None:
    """Its name, or what it does to a fixed picture. None if there is none, as for a study of tensors."""
    if (step := bench.intake.known_step) is None:
        return bench.intake.scaling
    x = (
        step(Picture(np.random.default_rng(0).integers(0, 256, (256, 320, 3), dtype=np.uint8)))
        .double()
        .flatten()
        .numpy()
    )
    return [len(x), x.mean(), x.std(), *x[np.linspace(0, len(x) - 1, 13).astype(int)]]


def differences(stored: Mapping[str, Any], marks: Mapping[str, Any], images: Collection[Item] = ()) -> list[str]:
    """The marks that have changed. Preprocessing does not count if all the `images` are tensors, which skip it."""

    def same(key: str) -> bool:
        if key == "window":
            return (stored.get(key) or [0, FULL_16_BITS]) == (marks[key] or [0, FULL_16_BITS])
        if key == "preprocess" and stored[key] is None:  # no picture has been scored
            return True
        if key == "preprocess" and isinstance(stored[key], list) and isinstance(marks[key], list):
            return stored[key][0] == marks[key][0] and bool(np.allclose(stored[key], marks[key], rtol=1e-4, atol=1e-4))
        return bool(stored.get(key, "auto") == marks[key])  # the first release had no output

    changed = [key for key in marks if not same(key)]
    if changed == ["preprocess"] and images and all(isinstance(one.load().content, torch.Tensor) for one in images):
        return []
    return changed


def code_mark(function: Any) -> str:
    """Changes when a method's code or plain parameters do. A change only makes the study check the method again."""
    return hashlib.sha256(_described(function, _DEPTH).encode()).hexdigest()[:24]


def _described(value: Any, depth: int) -> str:
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, torch.Tensor | np.ndarray) and not (
        isinstance(value, np.ndarray) and value.dtype.kind not in "fiub"
    ):
        return tensor_hash(torch.as_tensor(value.copy() if isinstance(value, np.ndarray) else value))
    if isinstance(value, nn.Module):
        return repr(value)
    if depth == 0 or isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return getattr(value, "__name__", type(value).__name__)
    parts: Any
    if isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_names, *value.co_consts]
    elif isinstance(value, types.FunctionType):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ()), *used]
    elif isinstance(value, types.CellType):
        parts = [value.cell_contents]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, CaptumCall):
        parts = [value.attribution, value.constructor, value.arguments]
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))[:100]
    elif isinstance(value, tuple | list):
        parts = value[:100]
    else:
        parts = [type(value), getattr(value, "__dict__", None), vars(type(value)).get("__call__")]
    return f"[{' '.join(_described(part, depth - 1) for part in parts)}]"
