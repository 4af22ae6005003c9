"""A still picture beside the live view, which is what a saved notebook shows without a kernel."""

from __future__ import annotations

import html
import threading
import uuid
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle, display

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Snapshot:
    """An output of its own, because updating the widget's output would rebuild the view in mid-drag."""

    def __init__(self) -> None:
        self.css_class = f"xai-snapshot-{uuid.uuid4().hex}"  # the live view hides this
        self._handle: DisplayHandle | None = None
        self.lock = threading.Lock()
        self._content = self.text("Computing. The finished picture will be kept here.")

    def text(self, text: str) -> dict[str, str]:
        return {"text/html": f'<div class="{self.css_class}">{html.escape(text)}</div>', "text/plain": text}

    @property
    def is_shown(self) -> bool:
        return self._handle is not None

    def show_after(self, widget: Any, drawn: Any) -> None:
        """Display the widget, then this. `drawn` is the anywidget in it, whose metadata makes Colab load anywidget."""
        _, metadata = drawn._repr_mimebundle_()
        # Not the widget's own bundle: ipywidgets 7 gives a box none.
        data = {
            _WIDGET_VIEW: widget.get_view_spec(),
            "text/plain": f"{type(widget).__name__} (live while its kernel runs)",
        }
        display(data, metadata=metadata, raw=True)
        if hasattr(get_ipython(), "kernel"):
            self._handle = self._handle or DisplayHandle()
            self._handle.display(self._content, raw=True)

    def update(self, content: dict[str, str]) -> None:
        self._content = content
        if self._handle is not None:
            self._handle.update(content, raw=True)
