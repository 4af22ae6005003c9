"""Puts a dropped file together again. It comes in pieces, because Jupyter's server refuses messages over 10 MB."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import Any

from xai_widgets.errors import InputError
from xai_widgets.images.files import picture_from_file
from xai_widgets.images.read import printable
from xai_widgets.widgets.request import Upload

_MAX_BYTES = 200 * 2**20
INTERRUPTED = "The upload was interrupted, so the earlier picture stays. Choose the file again."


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
        return Upload(picture_from_file(io.BytesIO(content), name), name)
