"""What a widget needs to know about the notebook cell that made it."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from IPython import get_ipython


class Live(Protocol):
    def close(self) -> None: ...
    def _settle(self) -> None: ...


_made_by: weakref.WeakKeyDictionary[Live, str | None] = weakref.WeakKeyDictionary()


def _request() -> dict[str, Any]:
    get_parent = getattr(getattr(get_ipython(), "kernel", None), "get_parent", None)
    return (get_parent() if get_parent else None) or {}


def _cell_id() -> str | None:
    metadata = _request().get("metadata") or {}
    return metadata.get("cellId") or (metadata.get("colab") or {}).get("cell_id")


def runs_in_vscode() -> bool:
    return str(_cell_id()).startswith("vscode-")  # it names a cell by its URI


def updater(display_id: str) -> Callable[[dict[str, str]], None]:
    """Updates a display in the name of the cell that runs now, where IPython would name the kernel's latest request."""
    shell: Any = get_ipython()
    kernel, request = shell.kernel, _request()

    def update(data: dict[str, str]) -> None:
        content = {"data": data, "metadata": {}, "transient": {"display_id": display_id}}
        kernel.session.send(kernel.iopub_socket, "update_display_data", content, parent=request)

    return update


def runs_unattended() -> bool:
    """Under nbconvert or papermill, which do not wait for threads. Voilà runs cells as they do, but stays live."""
    is_voila = os.environ.get("SERVER_SOFTWARE", "").startswith("voila")
    return (_request().get("content") or {}).get("allow_stdin") is False and _cell_id() is None and not is_voila


def watch(widget: Live) -> None:
    """Close the widget when its cell is run again; and when unattended, let each cell wait for it."""
    if (shell := get_ipython()) is not None:
        _listen(shell)
        _made_by[widget] = _cell_id()


def forget(widget: Live) -> None:
    _made_by.pop(widget, None)


@functools.cache
def _listen(shell: Any) -> None:
    shell.events.register("pre_run_cell", _release_earlier_run)
    shell.events.register("post_run_cell", _wait_if_unattended)


def _release_earlier_run(_: Any) -> None:
    if (cell := _cell_id()) is not None:
        for widget in [widget for widget, maker in _made_by.items() if maker == cell]:
            widget.close()


def _wait_if_unattended(_: Any) -> None:
    if runs_unattended():
        for widget in list(_made_by):
            widget._settle()
