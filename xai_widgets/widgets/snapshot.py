"""A still picture beside the live view, which is what a saved notebook shows without a kernel."""

from __future__ import annotations

import html
import threading
import uuid
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle, display

from xai_widgets.widgets.cells import runs_in_vscode

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NOTHING = {"text/html": ""}


def in_words(text: str) -> dict[str, str]:
    return {"text/html": html.escape(text), "text/plain": text}


class Snapshot:
    """An output of its own, because updating the widget's output would rebuild the view in mid-drag."""

    def __init__(self) -> None:
        self.css_class = f"xai-snapshot-{uuid.uuid4().hex}"  # the live view hides this
        self._handle: DisplayHandle | None = None
        self.lock = threading.Lock()
        self._edition = 0
        self.update(in_words("Computing. The finished picture will be kept here."))

    def view(self) -> dict[str, Any]:
        """By these the live view finds the picture, and tells whether the notebook has the latest one."""
        return {"snapshot": self.css_class, "edition": self._edition}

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
        if runs_in_vscode():
            # A quick cell's first output takes over the old one's place, and waits for that to be drawn. A saved
            # widget, whose model is gone, may never be. Let the output that waits be this one.
            display(_NOTHING, raw=True)
        display(data, metadata=metadata, raw=True)
        if hasattr(get_ipython(), "kernel"):
            self._handle = self._handle or DisplayHandle()
            self._handle.display(self.content, raw=True)
            if runs_in_vscode():
                # It forgets a cell's last display id late, as it clears the run before. Let that be this one.
                display(_NOTHING, raw=True, display_id=True)

    def update(self, content: dict[str, str]) -> None:
        self._edition += 1
        classes = f"{self.css_class} {self.css_class}-{self._edition}"
        self.content = content | {"text/html": f'<div class="{classes}">{content["text/html"]}</div>'}
        if self._handle is not None:
            self._handle.update(self.content, raw=True)
