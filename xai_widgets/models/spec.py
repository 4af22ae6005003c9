"""Builds a model from a SPEC such as `timm:resnet18.a1_in1k` or `torchvision:densenet121@best.pt`."""

from __future__ import annotations

import argparse
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.errors import InputError, describe, require, suggest
from xai_widgets.models.metadata import OWN_WEIGHTS, SPEC, TORCHVISION_WEIGHTS
from xai_widgets.models.private_copy import Copier
from xai_widgets.random_state import borrowed_random_state

LIBRARIES = ("timm", "hf", "torchvision")
_WRAPPER_KEYS = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "net",
    "network",
    "weights",
    "module",
    "model_ema",
)
FORMS = "timm:NAME, hf:NAME, torchvision:NAME, module:function or file.py:function, with an optional @WEIGHTS_FILE"


def split_spec(spec: str) -> tuple[str, str, str]:
    """The source, the name and the weights file (empty if there is none)."""
    body, _, weights = spec.partition("@")
    source, _, name = body.partition(":") if body.partition(":")[0] in LIBRARIES else body.rpartition(":")
    if not source or not name:
        raise InputError(f"The model {spec!r} is not a SPEC. Write {FORMS}.")
    return source, name, weights


def load_spec(spec: str) -> Any:
    source, name, weights = split_spec(spec)
    state = _read_checkpoint(Path(weights).expanduser()) if weights else None
    try:
        with borrowed_random_state(), torch.inference_mode(False):
            model = _build(source, name, pretrained=state is None)
            if state is not None:
                _load_into(model, state, weights)
                setattr(model, OWN_WEIGHTS, True)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model {spec!r} could not be loaded ({describe(error)}). "
            "Check the name and, for a download, the network."
        ) from error
    if isinstance(model, nn.Module):
        setattr(model, SPEC, spec)
    return model


def _build(source: str, name: str, *, pretrained: bool) -> Any:
    purpose = f"A {source}: model"
    if source == "timm":
        return require("timm", "timm", purpose).create_model(name, pretrained=pretrained)
    if source == "hf":
        auto = require("transformers", "transformers", purpose).AutoModelForImageClassification
        return auto.from_pretrained(name, trust_remote_code=False)
    if source == "torchvision":
        zoo = require("torchvision.models", "torchvision", purpose)
        if name.lower() not in zoo.list_models():
            raise InputError(f"torchvision has no model {name!r}. {suggest(name, zoo.list_models())}")
        model = zoo.get_model(name, weights="DEFAULT" if pretrained else None)
        setattr(model, TORCHVISION_WEIGHTS, name)
        return model
    found = import_object(f"{source}:{name}")
    with _importable(source):
        model = found if isinstance(found, nn.Module) else found()
    # The object may be one that the user holds, and we are about to write weights and marks into it.
    return Copier(torch.clone).model(model) if isinstance(model, nn.Module) else model


def import_object(reference: str) -> Any:
    """What `module:name` or `file.py:name` names."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise InputError(f"{reference!r} names no object. Write module:name or file.py:name.")
    with _importable(source):
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    if not hasattr(module, name):
        raise InputError(f"{source} has no {name!r}. {suggest(name, (n for n in vars(module) if n[0] != '_'))}")
    return getattr(module, name)


@contextmanager
def _importable(source: str) -> Iterator[None]:
    entry = str((Path(source).parent if source.endswith(".py") else Path.cwd()).resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def _import_file(path: Path) -> Any:
    name = "_xai_model_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path before the colon.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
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
    while isinstance(state, Mapping) and (
        key := next((k for k in _WRAPPER_KEYS if isinstance(state.get(k), Mapping)), None)
    ):
        state = state[key]
    tensors = {str(k): v for k, v in state.items() if isinstance(v, Tensor)} if isinstance(state, Mapping) else {}
    if not tensors:
        raise InputError(f"{path.name} holds no state dict. Save one with torch.save(model.state_dict(), FILE).")
    return tensors


def _load_into(model: nn.Module, state: dict[str, Tensor], file: str) -> None:
    wanted = model.state_dict()
    # DataParallel, torch.compile and training wrappers each put a prefix before every key.
    last = next(reversed(wanted), "")
    prefixes = sorted({key.removesuffix(last) for key in state if key == last or key.endswith("." + last)}, key=len)
    prefix = max(prefixes, key=lambda p: sum(p + key in state for key in wanted), default="")
    state = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    _resize_heads(model, state)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"{file} does not fit this architecture ({describe(error)[:400]}). Name the architecture that it was "
            "trained with, or build the model in a function and write file.py:function@WEIGHTS_FILE."
        ) from error


def _resize_heads(model: nn.Module, state: dict[str, Tensor]) -> None:
    """Gives the last layer, and auxiliary heads of the same width, as many outputs as the checkpoint has."""
    layers = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)]
    classes = len(layers[-1][1].weight) if layers else 0
    for name, layer in layers:
        saved = state.get(f"{name}.weight")
        if saved is None or len(layer.weight) != classes or saved.shape[1:] != layer.weight.shape[1:]:
            continue
        layer.weight = nn.Parameter(layer.weight.new_empty(saved.shape))
        if layer.bias is not None:
            layer.bias = nn.Parameter(layer.weight.new_empty(len(saved)))
        setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(saved))
