"""Sends a study's model and settings to Ray's workers, which have neither the driver's files nor its devices."""

from __future__ import annotations

import functools
import io
import pickle
import sys
import sysconfig
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn

from xai_widgets.errors import InputError, describe
from xai_widgets.study.compute.models import StudyModel


class _Packer(cloudpickle.Pickler):
    """torch would record each tensor's device, and fail to load it on a node without that device."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._moved: dict[int, tuple[Tensor, Tensor]] = {}  # holds the original too, so that its id is not reused

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value.type not in ("cpu", "meta"):
            return "device"
        is_plain = isinstance(value, Tensor) and not isinstance(value, nn.Parameter)  # which is pickled as its data
        if not is_plain or value.is_cpu or value.is_meta:
            return None
        if id(value) not in self._moved:
            self._moved[id(value)] = value, value.detach().cpu()
        return self._moved[id(value)][1]


def _dumps(content: Any) -> bytes:
    _Packer(file := io.BytesIO()).dump(content)
    return file.getvalue()


def unpacked(content: bytes, device: torch.device) -> Any:
    """What was on an accelerator of the driver's is put on this device."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, value: Any) -> Any:
            return place(value) if isinstance(value, Tensor) else device

    place = functools.cache(lambda tensor: tensor.to(device))
    return Unpacker(io.BytesIO(content)).load()


def packed_for_ray(entry: StudyModel) -> bytes:
    """The user's own modules go by value, since a worker may not be able to import them."""
    parts = [
        *(entry.model.modules() if isinstance(entry.model, nn.Module) else [entry.model]),
        entry.source,
        entry.settings.preprocess,
    ]
    functions = [getattr(own, "fn", None) for own in (*entry.settings.methods, *(entry.settings.metrics or ()))]
    parts += [*functions, *(function.func for function in functions if isinstance(function, functools.partial))]
    installed = (*(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),)
    names = {getattr(part, "__module__", None) or "" for part in parts} - cloudpickle.list_registry_pickle_by_value()
    files = {
        name: getattr(sys.modules.get(name), "__file__", None)
        for name in names
        if name.partition(".")[0] != "xai_widgets"
    }
    own = [
        sys.modules[name]
        for name, file in files.items()
        if file and not file.startswith(installed) and "-packages" not in file
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        for source in (entry.model, entry.source):
            try:
                return _dumps((source, entry.settings, entry.marks))
            except Exception as error:  # such as TorchScript, which a factory or SPEC can still build over there
                failure = describe(error)
        raise InputError(
            f"The model {entry.name} or its settings cannot be sent to Ray ({failure[:200]}). "
            "Pass a factory or a SPEC for it."
        )
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
