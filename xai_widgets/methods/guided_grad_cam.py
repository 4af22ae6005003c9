"""Guided Grad-CAM (Selvaraju et al., 2017): Guided Backprop times Grad-CAM, (C, H, W)."""

from __future__ import annotations

from xai_widgets.methods.base import Batch, Maps
from xai_widgets.methods.grad_cam import GradCam
from xai_widgets.methods.guided_backprop import GuidedBackprop


class GuidedGradCam(GuidedBackprop):
    name = "guided_grad_cam"
    title = "Guided Grad-CAM"
    references = GradCam.references
    depends_on = ("layer",)

    def maps(self, batch: Batch) -> Maps:
        return Maps.same(super().maps(batch).attribution * GradCam().maps(batch).attribution)
