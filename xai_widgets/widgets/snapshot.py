"""A still picture beside the live view, which is what a saved notebook shows without a kernel."""

from __future__ import annotations

import functools
import html
import threading
import uuid
from collections.abc import Callable
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle, display

from xai_widgets.widgets.cells import runs_in_vscode, updater

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NOTHING = {"text/html": ""}


def in_words(text: str) -> dict[str, str]:
    return {"text/html": html.escape(text), "text/plain": text}


class Snapshot:
    """An output of its own, because updating the widget's output would rebuild the view in mid-drag."""

    def __init__(self) -> None:
        self.css_class = f"xai-snapshot-{uuid.uuid4().hex}"  # the live view hides this
        self._handle = DisplayHandle()
        self._send: Callable[[dict[str, str]], None] | None = None
        self._spare: Callable[[dict[str, str]], None] | None = None  # writes to an empty output after the picture
        self._uses_spare = False
        self.lock = threading.Lock()
        self._edition = 0
        self.update(in_words("Computing. The finished picture will be kept here."))

    def view(self) -> dict[str, Any]:
        """The marks by which the live view finds the picture, and tells whether the notebook has the latest one."""
        return {"snapshot": self.css_class, "edition": self._edition}

    @property
    def is_shown(self) -> bool:
        return self._send is not None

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
        if not hasattr(get_ipython(), "kernel"):
            return
        self._handle.display(self.content, raw=True)
        self._send, self._spare, self._uses_spare = functools.partial(self._handle.update, raw=True), None, False
        if runs_in_vscode():
            # It forgets a cell's last display id late, as it clears the run before. Let that be the spare's.
            spare = DisplayHandle()
            spare.display(_NOTHING, raw=True)
            # It also drops an update that seems to answer a request of its own, such as one for completions.
            self._send, self._spare = updater(self._handle.display_id), updater(spare.display_id)

    def update(self, content: dict[str, str]) -> None:
        self._edition += 1
        classes = f"{self.css_class} {self.css_class}-{self._edition}"
        self.content = content | {"text/html": f'<div class="{classes}">{content["text/html"]}</div>'}
        self._deliver()

    def renew(self) -> None:
        """A view has found an older picture. If VS Code forgot the picture's id after all, it still has the spare's."""
        if self._spare is not None:
            with self.lock:
                self._uses_spare = True
                self._deliver()

    def _deliver(self) -> None:
        if self._send is not None:
            self._send(self.content)
        if self._spare is not None and self._uses_spare:
            hide_first = f"<style>.{self.css_class}:not(.xai-spare > *) {{ display: none }}</style>"
            markup = f'<div class="xai-spare">{self.content["text/html"]}{hide_first}</div>'
            self._spare(self.content | {"text/html": markup})
