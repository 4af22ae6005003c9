"""Reads a weights file, and loads it into an architecture whose heads may be others."""

from __future__ import annotations

import argparse
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.errors import Caution, InputError, describe, require
from xai_widgets.models.loading.libraries.common import HEADS

_WRAPPER_KEYS = (
    *("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights", "module"),
    *("model_ema", "state_dict_ema", "ema"),
)
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|average|averaged)(?![a-z])", re.IGNORECASE)


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    """The weights, and notes."""
    if not path.is_file():
        raise InputError(f"There is no weights file {str(path)!r}. Check the path after the @.")
    try:
        if path.suffix.lower() == ".safetensors":
            state: Any = require("safetensors.torch", "safetensors", "This weights file").load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # training scripts save their flags
                state = torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path.name} cannot be read with weights_only=True: it is damaged, or holds Python objects, whose loading "
            "could run code. If you trust it, load it yourself and save torch.save(model.state_dict(), FILE)."
        ) from error
    notes: list[str] = []
    while isinstance(state, Mapping) and (keys := [k for k in _WRAPPER_KEYS if isinstance(state.get(k), Mapping)]):
        others = [k for k, v in state.items() if k != keys[0] and "ema" in str(k).split("_") and isinstance(v, Mapping)]
        notes += [
            Caution(
                f"{path.name} also holds averaged weights, {other}, which timm's loader would prefer. Its {keys[0]} "
                f"was loaded. For the others, save torch.load(FILE)[{other!r}] to a file of its own."
            )
            for other in others[:1]
        ]
        state = state[keys[0]]
    tensors = {str(k): v for k, v in state.items() if isinstance(v, Tensor)} if isinstance(state, Mapping) else {}
    if not tensors:
        raise InputError(f"{path.name} holds no state dict. Save one with torch.save(model.state_dict(), FILE).")
    return tensors, notes


class _Absent(nn.Module):
    """Stands for a part that the checkpoint lacks. An auxiliary head never runs in eval mode; any other part does."""

    def __init__(self, message: str) -> None:
        super().__init__()
        self._message = message

    def forward(self, *_: Any, **__: Any) -> Any:
        raise InputError(self._message)


def load_into(model: nn.Module, state: dict[str, Tensor], file: str) -> list[str]:
    """Loads the weights, with the model's heads fitted to them, and returns notes."""
    advice = (
        "Name the architecture that it was trained with, or build the model in a function and write "
        "file.py:function@WEIGHTS_FILE."
    )
    state, notes = _without_prefix(state, list(model.state_dict()), file)
    notes += _rename_head(model, state)
    _resize_heads(model, state)
    saved, wanted = {_top(key) for key in state}, [_top(key) for key in model.state_dict()]
    if 2 * sum(part in saved for part in wanted) > len(wanted):
        for part in set(wanted).intersection(model._modules) - saved:
            setattr(model, part, _Absent(f"{file} has no weights for {part}, which the model runs. {advice}"))
    state = OrderedDict(item for item in state.items() if _top(item[0]) in wanted or item[0][:3].lower() != "aux")
    # MNASNet will not load without its version. The layers get none, so that they still convert older files.
    vars(state)["_metadata"] = {"": {"version": model._version}}
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{file} does not fit this architecture ({describe(error)[:400]}). {advice}") from error
    return notes


def _top(key: str) -> str:
    return key.partition(".")[0]


def _without_prefix(state: dict[str, Tensor], wanted: list[str], file: str) -> tuple[dict[str, Tensor], list[str]]:
    """DataParallel, torch.compile and training wrappers each put a prefix before every key. Also gives notes."""
    ends = (*wanted[:1], *wanted[-1:])
    prefixes = {key.removesuffix(end) for key in state for end in ends if key == end or key.endswith("." + end)}
    counts = {prefix: sum(prefix + key in state for key in wanted) for prefix in sorted(prefixes)} or {"": 0}
    fitting = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    prefix, *rivals = [prefix for prefix in fitting if not _AVERAGED.search(prefix)] or fitting

    def differs(other: str) -> bool:
        shared = (key for key in wanted if prefix + key in state and other + key in state)
        return not all(torch.equal(state[prefix + key], state[other + key]) for key in shared)

    if rival := next(filter(differs, rivals), None):
        raise InputError(
            f"{file} holds several models that fit, under {prefix}* and {rival}*. Save the one to explain to a file of "
            f"its own, as in torch.save({{k: v for k, v in state.items() if k.startswith({rival!r})}}, FILE)."
        )
    averaged = [other for other in fitting if other not in (prefix, *rivals)]
    notes = [f"{file} also holds averaged weights, {other}*. Its {prefix}* was loaded." for other in averaged[:1]]
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}, notes


def _rename_head(model: nn.Module, state: dict[str, Tensor]) -> list[str]:
    """Renames the weights of a head whose one linear layer was put into a Sequential, or taken out of one."""
    keys = model.state_dict().keys()
    missing, extra = (
        {key.rpartition(".")[0] for key in some if key.endswith(".weight") and _top(key) in HEADS}
        for some in (keys - state.keys(), state.keys() - keys)
    )
    if len(missing) != 1 or len(extra) != 1:
        return []
    own, saved = missing.pop(), extra.pop()
    if _top(own) != _top(saved) or state[f"{saved}.weight"].ndim != 2:
        return []
    for kind in ("weight", "bias"):
        if f"{saved}.{kind}" in state:
            state[f"{own}.{kind}"] = state.pop(f"{saved}.{kind}")
    return [
        f"The checkpoint's {saved} was loaded as {own}, assuming that only dropout came before it. If more did, build "
        "the model in a function and write file.py:function@WEIGHTS_FILE."
    ]


def _resize_heads(model: nn.Module, state: dict[str, Tensor]) -> None:
    """Gives the last layer, auxiliary heads of its width, and a head's hidden layers the checkpoint's sizes."""
    layers = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)]
    classes = len(layers[-1][1].weight) if layers else 0
    widened = None  # the layer before's new width, if it has one
    for name, layer in layers:
        saved, before, widened = state.get(f"{name}.weight"), widened, None
        is_hidden = _top(name) in HEADS and isinstance(layer, nn.Linear)
        if saved is None or not (is_hidden or len(layer.weight) == classes):
            continue
        if saved.shape[1:] not in (layer.weight.shape[1:], (before,)):
            continue
        widened = len(saved)
        layer.weight = nn.Parameter(layer.weight.new_empty(saved.shape))
        layer.bias = nn.Parameter(layer.weight.new_empty(len(saved))) if f"{name}.bias" in state else None
        if isinstance(layer, nn.Linear):
            layer.out_features, layer.in_features = saved.shape
        else:
            layer.out_channels = len(saved)
