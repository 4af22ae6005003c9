"""How state reaches a view: in traits, so that it survives a reload, and never too fast."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import traitlets

from xai_widgets.errors import InputError, describe
from xai_widgets.export.html import bundle
from xai_widgets.export.view import Blobs
from xai_widgets.widgets.snapshot import Snapshot

SLOTS = 48  # js/src/connection.ts has the same number
_INTERVAL_SECONDS = 0.1
_CLIENTS_KEPT = 16

# One trait for each blob, because a trait is always sent whole.
_Slotted: Any = traitlets.MetaHasTraits(
    "_Slotted", (anywidget.AnyWidget,), {f"_blob{slot}": traitlets.Dict().tag(sync=True) for slot in range(SLOTS)}
)


class Checked(traitlets.TraitType):  # type: ignore[type-arg]  # Colab's traitlets has no generic traits
    """Left to the widget's validator. traitlets.Any would let None past it."""


class ViewWidget(_Slotted):
    """Subclasses give `_compose`, and `_on_<type>` for each type of message from the view."""

    _kind = traitlets.Unicode().tag(sync=True)
    _view: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, kind: str) -> None:
        self._esm, self._css = bundle("js"), bundle("css")
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._sent_at = 0.0
        self._revision = 0
        self._blobs = Blobs()
        self._acknowledged: dict[str, int] = {}
        self._notice: str | None = None
        self._snapshot = Snapshot()
        super().__init__(_kind=kind)
        # Without a kernel, ipykernel 6.17's comm never opens.
        self._comm_opened = not getattr(self.comm, "_closed", False)
        self.on_msg(self._receive)

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        raise NotImplementedError

    def _publish(self) -> None:
        """Send the state now, or shortly if it was just sent. Any thread may call this."""
        with self._lock:
            delay = self._sent_at + _INTERVAL_SECONDS - time.monotonic()
            if delay <= 0:
                self._flush()
            elif self._timer is None:
                self._timer = threading.Timer(delay, self._flush)
                self._timer.daemon = True
                self._timer.start()

    def _flush(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if self.comm is None:
                return
            view, self._blobs = self._compose()
            self._revision += 1
            with self.hold_sync():
                self._fill_slots()
                self._view = view | {
                    **self._snapshot.view(),
                    "revision": self._revision,
                    "acks": dict(self._acknowledged),
                    "notice": self._notice,
                }
            self._sent_at = time.monotonic()

    def _fill_slots(self) -> None:
        held = {f"_blob{slot}": getattr(self, f"_blob{slot}").get("id") for slot in range(SLOTS)}
        free = sorted(
            (trait for trait, name in held.items() if name not in self._blobs), key=lambda trait: held[trait] is None
        )
        # A view asks for any blob that finds no slot.
        for trait, name in zip(free, (name for name in self._blobs if name not in held.values()), strict=False):
            setattr(self, trait, {"id": name, "data": self._blobs[name]})

    def _receive(self, _: Any, message: Any, buffers: Any) -> None:
        if not isinstance(message, Mapping):
            return
        if message.get("type") == "poll":
            self._notice_loss(message.get("awaits"))
            self._answer_poll(message.get("revision"), message.get("wants"))
            return
        if message.get("type") == "snapshot":  # the notebook's picture is older
            self._snapshot.renew()
            self.send({"type": "snapshot", "content": self._snapshot.content})  # some views can put it there
            return
        if "seq" in message:  # the user has acted
            self._notice = None
        try:
            handler = getattr(self, f"_on_{message.get('type')}", None)
            if handler is None:
                raise InputError("The view sent a message that this version does not know. Reload the page.")
            handler(message)
        except KeyboardInterrupt:  # the user has interrupted the kernel
            self._on_lost({"what": message.get("type")})
        except Exception as error:  # a handler's traceback would land in the log, where nobody looks
            self._notice = describe(error)
        with self._lock:
            if isinstance(client := message.get("client"), str) and isinstance(message.get("seq"), int):
                self._acknowledged.pop(client, None)
                self._acknowledged = dict([*self._acknowledged.items(), (client, message["seq"])][-_CLIENTS_KEPT:])
        self._publish()

    def _reply(self, message: Mapping[str, Any], make: Callable[[], bytes]) -> None:
        """Sends the file that the view has asked for. Or the reason why there is none."""
        reply = {"type": "reply", "client": message.get("client"), "seq": message.get("seq")}
        try:
            reply["data"] = base64.b64encode(make()).decode()
        except Exception as error:
            reply["error"] = describe(error)
            raise
        finally:
            self.send(reply)

    def _on_unseen(self, _: Mapping[str, Any]) -> None:
        """A view has left the page."""

    def _on_lost(self, _: Mapping[str, Any]) -> None:
        """A message of the type `what` did not arrive, or was not handled to its end."""
        self._notice = "Your last action was interrupted before the kernel had finished it. Do it again."

    def _notice_loss(self, awaited: Any) -> None:
        """Messages keep their order. One that was sent before a poll and has not come yet never will."""
        if isinstance(awaited, Mapping) and self._acknowledged.get(awaited["client"], 0) < awaited["seq"]:
            self._receive(None, {**awaited, "type": "lost"}, None)
            self._flush()

    def _answer_poll(self, revision: Any, wants: Any) -> None:
        """For hosts that drop a thread's updates or binary buffers: https://github.com/googlecolab/colabtools/issues/3373"""
        wanted = wants if isinstance(wants, list) else []
        with self._lock:
            blobs = {name: base64.b64encode(data).decode() for name, data in self._blobs.items() if name in wanted}
            view = None if revision == self._revision else self._view  # a slow run is polled hundreds of times
            self.send({"type": "state", "view": view, "blobs": blobs})

    def close(self) -> None:
        with self._lock:
            if getattr(self, "comm", None) is not None:
                self.layout.close()
            super().close()
            self._blobs = Blobs()
            for slot in range(SLOTS):
                self._trait_values.pop(f"_blob{slot}", None)
