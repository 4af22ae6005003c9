"""What an explorer has been asked to show, and how a dropped file reaches it.

A file comes in pieces, because Jupyter's server refuses messages over 10 MB.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from xai_widgets.errors import InputError
from xai_widgets.export.fields import LIVE_SETTINGS
from xai_widgets.images.read import AnyImage, image_from_file, printable
from xai_widgets.settings import Settings

_MAX_BYTES = 200 * 2**20
INTERRUPTED = "The upload was interrupted, so the earlier picture stays. Choose the file again."


@dataclass(frozen=True, eq=False)
class Upload:
    image: AnyImage
    name: str


@dataclass(frozen=True, eq=False)
class Request:
    """Parts are compared by identity: each is replaced when it changes."""

    upload: Upload
    settings: Settings
    panels: frozenset[str] = frozenset()
    chosen_draw: int = 0
    attempt: int = 0  # a higher one tries again whatever has failed
    stopped: Literal["asked", "unseen"] | None = None

    def same_run(self, other: Request | None) -> bool:
        return (
            other is not None
            and self.upload is other.upload
            and self.settings is other.settings
            and self.attempt == other.attempt
        )

    def changed_since(self, other: Request | None) -> set[str]:
        """The names of the settings that differ, and "image" or "attempt" if that does."""
        if other is None:
            return {"image"}
        pairs = ((name, self.settings[name], other.settings[name]) for name in LIVE_SETTINGS)
        changed = {
            name for name, a, b in pairs if a is not b and (type(a) is not type(b) or isinstance(a, Tensor) or a != b)
        }
        others = {"image": self.upload is not other.upload, "attempt": self.attempt != other.attempt}
        return changed | {name for name, differs in others.items() if differs}


class Uploads:
    def __init__(self) -> None:
        self._received = bytearray()

    @property
    def has_part(self) -> bool:
        return bool(self._received)

    def discard(self) -> None:
        self._received = bytearray()

    def receive(self, message: Mapping[str, Any]) -> Upload | None:
        """The picture, once its last piece is in."""
        if message["size"] > _MAX_BYTES:
            raise InputError("The file is over 200 MB. Pass its path to MetricExplorer instead.")
        if message["offset"] == 0:
            self.discard()
        if message["offset"] != len(self._received):
            self.discard()
            raise InputError(INTERRUPTED)
        self._received += base64.b64decode(message["data"])
        if len(self._received) < message["size"]:
            return None
        content, self._received = self._received, bytearray()
        name = printable(str(message["name"]))
        return Upload(image_from_file(io.BytesIO(content), name), name)
