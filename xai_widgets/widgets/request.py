"""What an explorer has been asked to show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from xai_widgets.export.fields import LIVE_SETTINGS
from xai_widgets.images.picture import Picture
from xai_widgets.settings import Settings


@dataclass(frozen=True, eq=False)
class Upload:
    image: Picture | Tensor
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
