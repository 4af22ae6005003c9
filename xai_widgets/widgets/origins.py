"""How the objects that a user passed can be written in code: as a path, a variable or one of our examples."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from xai_widgets.images.box import Box
from xai_widgets.models.network import Network
from xai_widgets.paths import from_here
from xai_widgets.study.inputs.items import tensor_hash

T = TypeVar("T")
_examples: dict[Hashable, str] = {}
_example_structures: set[str] = set()  # so that no other model's weights are hashed


@dataclass(frozen=True, eq=False)
class Named:
    """A model, image or mask with the name that a study has for it, and the path, SPEC or object it came from."""

    value: Any
    name: str
    source: Any
    notes: tuple[str, ...] = ()  # what the study has to say about a model


def _content(value: Any) -> Hashable | None:
    """Differs once the value has changed. None if that cannot be told."""
    if isinstance(value, str | os.PathLike) and os.path.isfile(value):
        return os.path.getsize(value), os.path.getmtime(value)
    if isinstance(value, nn.Module):
        hooks = sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in value.modules())
        weights = tensor_hash(*value.state_dict().values())
        return repr(value), hooks, repr(getattr(value, "pretrained_cfg", None)), weights
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except (TypeError, ValueError, AttributeError, RuntimeError, OSError, pickle.PicklingError):  # such as an open file
        return None


def as_example(value: T, call: str) -> T:
    """Remembers that this call in `examples` gives the value."""
    _examples[_content(value)] = f"xai_widgets.examples.{call}"
    if isinstance(value, nn.Module):
        _example_structures.add(repr(value))
    return value


def variable_holding(is_it: Callable[[Any], bool]) -> str | None:
    """The name of a notebook's variable that holds the object."""
    variables = dict(vars(sys.modules["__main__"]))
    return next((name for name, value in variables.items() if not name.startswith("_") and is_it(value)), None)


class Given:
    """Notes what a value is now, without keeping it alive."""

    def __init__(self, value: Any) -> None:
        self._id, self._content = id(value), _content(value)
        self._as_typed: str = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
        self._path = os.path.abspath(self._as_typed) if os.path.isfile(self._as_typed) else None
        boxes = value if isinstance(value, list | tuple) else [value]
        are_boxes = all(isinstance(box, Box) for box in boxes)
        self._literal = repr(value).replace("Box(", "xai_widgets.Box(") if are_boxes else None
        if isinstance(value, str) and self._path is None:
            self._literal = repr(value)

    def code(self) -> str | None:
        """An expression that gives the value as it was, or None."""
        if self._path is not None:
            path = self._as_typed if os.path.abspath(self._as_typed) == self._path else from_here(self._path)
            return repr(path) if _content(self._path) == self._content else None
        if self._literal or self._content is None:
            return self._literal
        variable = variable_holding(lambda value: id(value) == self._id and _content(value) == self._content)
        return variable or _examples.get(self._content)


def _structure(model: nn.Module) -> list[Any]:
    """All of the model but its weights: each layer's type, hooks and attributes, such as a stride."""
    texts: dict[int, str] = {}  # many layers may hold one large config
    found: list[Any] = []
    for name, part in model.named_modules():
        found += [name, type(part), *part._forward_hooks, *part._forward_pre_hooks]
        for key, value in vars(part).items():
            if not key.startswith("_") and key != "training":
                found += [key, texts.get(id(value)) or texts.setdefault(id(value), repr(value))]
    return found


class GivenModel:
    """The same for a model, whose weights are compared with our copy's only when its code is wanted."""

    def __init__(self, model: Any) -> None:
        self._spec = Given(model) if isinstance(model, str | os.PathLike) else None
        self._model = weakref.ref(model) if isinstance(model, nn.Module) else None
        self._structure = _structure(model) if isinstance(model, nn.Module) else None

    def code(self, network: Network) -> str | None:
        if self._spec is not None:
            return self._spec.code()
        model = None if self._model is None else self._model()
        is_as_it_was = model is not None and _structure(model) == self._structure and not network.is_outdated()
        if is_as_it_was and (variable := variable_holding(lambda value: value is model)):
            return variable
        return _examples.get(_content(network.module)) if repr(network.module) in _example_structures else None
