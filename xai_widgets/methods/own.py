"""What the algorithms that stand for a user's `Method` have in common."""

from __future__ import annotations

from dataclasses import replace

from xai_widgets.columns import MethodInfo
from xai_widgets.methods.base import Algorithm
from xai_widgets.methods.method import Method
from xai_widgets.settings import Settings


class Own(Algorithm):
    is_own = True

    def __init__(self, method: Method) -> None:
        self.method = method
        self.name = self.title = method.name
        self.kind = method.kind

    def info(self, settings: Settings) -> MethodInfo:
        return replace(super().info(settings), latex=self.method.latex or "", cite=self.method.cite or "")
