"""Builds a model from a SPEC such as `timm:resnet18.a1_in1k` or `torchvision:densenet121@best.pt`."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xai_widgets.checks import usable_path
from xai_widgets.errors import InputError, describe, require, suggest
from xai_widgets.models.loading.checkpoints import load_into, read_checkpoint
from xai_widgets.models.loading.libraries.torchvision_models import ARCHITECTURE, built_for
from xai_widgets.models.loading.metadata import LOAD_NOTES, OWN_WEIGHTS, SPEC
from xai_widgets.models.private_copy import Copier
from xai_widgets.modes import default_device
from xai_widgets.random_state import borrowed_random_state

LIBRARIES = ("timm", "hf", "torchvision")
FORMS = "timm:NAME, hf:NAME, torchvision:NAME, module:function or file.py:function, with an optional @WEIGHTS_FILE"


def split_spec(spec: str) -> tuple[str, str, str]:
    """The source, the name and the weights file (empty if there is none)."""
    body, _, weights = spec.partition("@")
    source, _, name = body.partition(":") if body.partition(":")[0] in LIBRARIES else body.rpartition(":")
    if not source or not name:
        raise InputError(f"The model {spec!r} is not a SPEC. Write {FORMS}.")
    if spec.endswith("@"):
        raise InputError(f"The model {spec!r} ends in @, with no weights file after it. Add the file, or drop the @.")
    return source, name, weights


def load_spec(spec: str) -> Any:
    source, name, weights = split_spec(spec)
    state, notes = read_checkpoint(usable_path(weights)) if weights else (None, [])
    try:
        # A model's file may set torch's default device, which would reach our code too.
        with borrowed_random_state(), torch.inference_mode(False), default_device(None):
            model = _build(source, name, state)
            if state is not None:
                setattr(model, LOAD_NOTES, (*notes, *load_into(model, state, weights)))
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
        if source in LIBRARIES:  # they build in train mode, which is none of the user's doing
            model.eval()
    return model


def _build(source: str, name: str, state: dict[str, torch.Tensor] | None) -> Any:
    purpose, pretrained = f"A {source}: model", state is None
    if source == "timm":
        create = require("timm", "timm", purpose).create_model
        model = create(name, pretrained=pretrained)
        if state and model.num_classes == 0:  # a self-supervised tag has no head, but what was tuned from it has
            heads = model.pretrained_cfg.get("classifier") or ()
            ends = tuple(f".{head}.weight" for head in ([heads] if isinstance(heads, str) else heads))
            if widths := [len(weight) for key, weight in state.items() if f".{key}".endswith(ends)]:
                return create(name, pretrained=False, num_classes=widths[0])
        return model
    if source == "hf":
        library = require("transformers", "transformers", purpose)
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        auto = getattr(library, f"AutoModelFor{_hugging_face_task(library, config)}")
        model, report = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
        if pretrained and (missing := sorted(set(report["missing_keys"]) & dict(model.named_parameters()).keys())):
            raise InputError(
                f"hf:{name} has no weights for {', '.join(missing[:3])}, which would be random: it is a backbone, or "
                "was trained for another task. Name a model that was fine-tuned for classification, semantic "
                "segmentation or detection."
            )
        return model
    if source == "torchvision":
        zoo = require("torchvision.models", "torchvision", purpose)
        if name.lower() not in zoo.list_models():
            raise InputError(f"torchvision has no model {name!r}. {suggest(name, zoo.list_models())}")
        model = zoo.get_model(name, weights="DEFAULT") if state is None else built_for(name, state)
        setattr(model, ARCHITECTURE, name)
        return model
    found = import_object(f"{source}:{name}")
    with _importable(source):
        model = found if isinstance(found, nn.Module) else found()
    # The object may be one that the user holds, and we are about to write weights and marks into it.
    return Copier(torch.clone).model(model) if isinstance(model, nn.Module) else model


def _hugging_face_task(library: Any, config: Any) -> str:
    """What follows AutoModelFor."""
    for task in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
        if any(f"For{task}" in one for one in config.architectures or ()):
            return task
    is_zero_shot = type(config) in library.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
    return "ZeroShotImageClassification" if is_zero_shot else "ImageClassification"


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
