"""The model as a user's own method or Captum sees it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.models.classifier import Classifier
from xai_widgets.models.graph.hooks import HooksWherePossible
from xai_widgets.models.private_copy import Copier, restore_backward_hooks


class GuestModel(nn.Module):
    """A copy of its own, so that stray hooks and writes harm no other method.

    It has the model's submodules and attributes under their usual names, and returns (N, classes) logits.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        inner = Copier(torch.clone).model(classifier.module)
        restore_backward_hooks(inner)
        vars(self).update(_inner=inner, _classifier=classifier, _whole=False, training=False)
        if isinstance(inner, torch.jit.ScriptModule):
            self.add_module("script", inner)
        else:
            vars(self).update(_modules=inner._modules, _parameters=inner._parameters, _buffers=inner._buffers)

    def forward(self, inputs: Tensor) -> Tensor:
        classifier: Classifier = vars(self)["_classifier"]
        if torch.is_grad_enabled() and not inputs.requires_grad:  # the weights are frozen, and hooks need a graph
            inputs = inputs.detach().requires_grad_()
        outputs, head = [], replace(classifier.head, mutes_hooks=False)
        for part in [inputs] if vars(self)["_whole"] else inputs.split(classifier.batch):
            classifier.checkpoint()
            with HooksWherePossible() if classifier.head.mutes_hooks else nullcontext():
                outputs.append(head.logits(vars(self)["_inner"], part.contiguous().clone()))
        return torch.cat(outputs)

    def keep_batches_whole(self) -> None:
        vars(self)["_whole"] = True

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "_inner" not in vars(self):
                raise
            return getattr(vars(self)["_inner"], name)

    def __getitem__(self, index: Any) -> Any:
        return vars(self)["_inner"][index]
