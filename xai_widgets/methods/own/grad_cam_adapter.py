"""Calls a class of pytorch-grad-cam at the layer that our Grad-CAM uses."""

from __future__ import annotations

import inspect
import operator
import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from xai_widgets.checks import short
from xai_widgets.errors import InputError, suggest
from xai_widgets.models.feature_maps.layouts import Layout
from xai_widgets.models.guest import GuestModel

_OF_THE_CALL = ("aug_smooth", "eigen_smooth")
_SET_BY_US = ("model", "target_layers")
_OURS_TOO = ("grad_cam", "grad_cam_plus_plus", "layer_cam", "hi_res_cam")


@dataclass(frozen=True, eq=False)
class GradCamCall:
    """A CAM class with the user's arguments."""

    cam: Any
    arguments: dict[str, Any]

    @classmethod
    def of(cls, cam: Any, given: dict[str, Any]) -> GradCamCall:
        takes = inspect.signature(cam).parameters if isinstance(cam, type) else {}
        if "target_layers" not in takes:
            raise InputError(
                f"from_grad_cam got {short(cam)}. Pass the class itself, such as pytorch_grad_cam.XGradCAM."
            )
        for key in given:
            if key in _SET_BY_US:
                raise InputError(f"{key} is set for each model. To choose the layer, pass layer= beside methods=.")
            if key not in (*takes, *_OF_THE_CALL) and not any(p.kind is p.VAR_KEYWORD for p in takes.values()):
                raise InputError(f"{cam.__name__} takes no argument {key!r}. {suggest(key, [*takes, *_OF_THE_CALL])}")
        return cls(cam, given)

    @property
    def name(self) -> str:
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=CAM)(?=[A-Z])", "_", self.cam.__name__).lower()
        return f"pytorch_{name}" if name in _OURS_TOO else name

    @property
    def title(self) -> str:
        return self.cam.__name__ + (" (pytorch-grad-cam)" if self.name.startswith("pytorch_") else "")

    def __call__(
        self, model: nn.Module, inputs: Tensor, targets: Tensor, layer: nn.Module, layout: Layout | None = None
    ) -> Any:
        if isinstance(model, GuestModel):  # AblationCAM's stand-in layer counts on getting the batch that it made
            model.keep_batches_whole()
        constructor = {key: value for key, value in self.arguments.items() if key not in _OF_THE_CALL}
        if layout is not None and not layout.is_plain:
            constructor.setdefault("reshape_transform", layout.as_nchw)
        scores = [operator.itemgetter((..., target)) for target in targets.tolist()]
        cam = self.cam(model=model, target_layers=[layer], **constructor)
        try:  # not `with`, under which it would swallow an IndexError
            return cam(inputs, scores, **{key: self.arguments[key] for key in _OF_THE_CALL if key in self.arguments})
        finally:
            cam.activations_and_grads.release()
