"""Turns a model and its settings into bytes that a Ray worker can load without the user's files."""

from __future__ import annotations

import functools
import sys
import sysconfig

import cloudpickle
from torch import nn

from xai_widgets.errors import InputError, describe
from xai_widgets.study.entries import Entry


def packed_for_ray(entry: Entry) -> bytes:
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
                return cloudpickle.dumps((source, entry.settings, entry.marks))
            except Exception as error:  # such as TorchScript, which a factory or SPEC can still build over there
                failure = describe(error)
        raise InputError(
            f"The model {entry.name} or its settings cannot be sent to Ray ({failure[:200]}). "
            "Pass a factory or a SPEC for it."
        )
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
