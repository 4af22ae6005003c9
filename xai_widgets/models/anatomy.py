"""What is known of a model for all images that take the same way through it."""

from __future__ import annotations

import functools

import torch
from torch import Tensor, nn

from xai_widgets.errors import Unavailable, describe
from xai_widgets.models.devices import exact_autograd
from xai_widgets.models.feature_maps.blocks import Blocks, find_blocks
from xai_widgets.models.feature_maps.encoder import EncoderSearch
from xai_widgets.models.feature_maps.layers import NO_FEATURE_MAP, Layer
from xai_widgets.models.feature_maps.search import LayerSearch
from xai_widgets.models.first_pass import FirstPass
from xai_widgets.models.graph.continuity import GENTLE, Continuity, continuity_of
from xai_widgets.models.graph.hooks import hook_notes
from xai_widgets.models.graph.rectifiers import rectifiers
from xai_widgets.models.routes import Route
from xai_widgets.models.speedups.verified import Rewrites

_WORKING_COPIES = 12  # input-sized tensors that the metrics hold for each image of a batch


class Anatomy:
    """What follows from a `FirstPass.course` alone, whatever the image's values. Use never changes it."""

    def __init__(self, module: nn.Module, first: FirstPass) -> None:
        self.plain = Route(module, first.head)
        self.rewrites = Rewrites(self.plain)
        self.x = first.x.detach()
        self.notes = list(first.notes)
        self.layer_names: list[str] = []  # once `layer` was called
        self.why_no_layer = NO_FEATURE_MAP
        self.refusals: dict[str, str] = {}  # why a layer that was named cannot be used
        self._layers: dict[str | None, Layer | None] = {}
        self._stage_ends: list[str] | None = None
        self.known_blocks: Blocks | None = None  # once `blocks` was called
        self._is_gentle = False
        self.classes = first.logits.shape[1]
        self.hides_relu = first.hides_relu
        self.activations = {kind for _, kind in rectifiers(first.logits)}
        self.bytes_per_image = first.saved_bytes + _WORKING_COPIES * self.x.nbytes
        self.backward_failure: str | None = None
        self.differentiable = first.logits.requires_grad and self._backward_works(first)
        if self.differentiable:
            self.notes += hook_notes(module, first.head.logits, self.x)

    def _backward_works(self, first: FirstPass) -> bool:
        try:
            return first.gradient is not None
        except (RuntimeError, NotImplementedError) as error:
            if "not implemented" in str(error) or "modified by an inplace" in str(error):
                self.backward_failure = describe(error)[:200]
                self.notes.append(f"The model's backward pass fails ({self.backward_failure}).")
                return False
            raise

    def layer(self, name: str | None, batch: int) -> Layer | None:
        """The named feature map, or by default the last one. The first time, this runs the model."""
        if name not in self._layers and (None not in self._layers or name in self.layer_names):
            with exact_autograd(self.x.device):
                search = self._search(batch)
                if name is not None and name not in self._layers and name in self.layer_names:
                    try:
                        self._layers[name] = search.named(name)
                    except Unavailable as error:
                        self._layers[name], self.refusals[name] = None, str(error)
        return self._layers.get(name)

    def stage_ends(self, batch: int) -> list[str]:
        """The names of the layers that end the last stages. The first time, this runs the model."""
        if self._stage_ends is None:
            with exact_autograd(self.x.device):
                search = self._search(batch)
                ends = {layer.name: layer for layer in search.stage_ends()}
            for name, layer in ends.items():
                self._layers.setdefault(name, layer)
            self._stage_ends = list(ends)
        return list(self._stage_ends)

    def _search(self, batch: int) -> LayerSearch:
        """Surveys the model, and keeps the default layer and the names of the others."""
        where, task = (self.plain.module, self.plain.logits, self.x, batch), self.plain.head.task
        search = EncoderSearch(*where, task) if task else LayerSearch(*where)
        default = self._layers.setdefault(None, search.default)
        self.why_no_layer = search.why_none
        self._layers |= {default.name: default} if default else {}
        self.layer_names = list(dict.fromkeys([*search.names(), *filter(None, self._layers)]))
        return search

    def blocks(self, batch: int) -> Blocks:
        """The model's residual blocks. The first time, this runs the model."""
        if self.known_blocks is None:
            layer = self.layer(None, batch)
            with exact_autograd(self.x.device):
                self.known_blocks = find_blocks(self.plain.module, self.plain.logits, self.x, batch, layer)
        return self.known_blocks

    def continuity(self, x: Tensor) -> Continuity:
        """Runs the model on x, unless its operators alone have settled it for every image."""
        if (task := self.plain.head.task) and task.jumps_at:
            return Continuity(task.jumps_at, is_certain=True)
        if self._is_gentle:
            return GENTLE
        with exact_autograd(self.x.device):
            found = continuity_of(self.plain.logits, x[None])
        self._is_gentle = found == GENTLE
        return found

    @functools.cached_property
    def _reference_input(self) -> tuple[Tensor, Tensor]:
        """A fixed input, unlike any picture and within most models' range, and its logits."""
        x = torch.rand(self.x.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(self.x) / 2 + 0.25
        return x, self.plain.logits(x)

    @torch.no_grad()
    def batches_work(self, first: FirstPass) -> bool:
        """Whether the image and another get the same logits together as alone."""
        try:
            other, logits = self._reference_input
            return _agree(self.plain.logits(torch.cat([first.x, other])), torch.cat([first.logits, logits]))
        except Exception:  # any failure means no
            return False

    @torch.no_grad()
    def repeats(self, first: FirstPass) -> bool:
        """Whether the image gets the same logits again."""
        return _agree(self.plain.logits(first.x), first.logits)


def _agree(got: Tensor, wanted: Tensor) -> bool:
    if got.shape != wanted.shape:
        return False
    return bool((got - wanted).abs().max() <= 1e-4 * wanted.abs().max() + 1e-7)
