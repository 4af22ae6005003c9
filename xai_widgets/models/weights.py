"""Tells whether the user's model still has the weights and buffers of our copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn

_COMPARED_AT_ONCE = 2**24  # weights


def state_of(module: nn.Module) -> list[Tensor]:
    # Not `parameters()`, which builds every name and takes five times as long.
    own = [tensor for tensor in (*module._parameters.values(), *module._buffers.values()) if tensor is not None]
    return own + [tensor for child in module._modules.values() if child is not None for tensor in state_of(child)]


def snapshot_of(module: nn.Module) -> list[Tensor]:
    """Its state, with the buffers set aside: a forward pass may write to them, as to a count of images."""
    return [tensor if isinstance(tensor, nn.Parameter) else tensor.clone() for tensor in state_of(module)]


def are_copies(kept: list[Tensor], originals: list[Tensor]) -> bool:
    """Compares many tensors as one, since a GPU's host waits for each upload and for each answer."""
    if len(kept) != len(originals):
        return False
    bundles: dict[Hashable, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    size = 0
    for ours, theirs in zip(kept, originals, strict=True):
        if ours.shape != theirs.shape:
            return False
        size += ours.numel()
        place = id(ours) if ours.is_quantized else size // _COMPARED_AT_ONCE  # each has a scale of its own
        bundles[place, ours.dtype, theirs.dtype, theirs.device].append((ours, theirs))
    with torch.no_grad():
        return all(_is_copy_of(*map(_joined, zip(*pairs, strict=True))) for pairs in bundles.values())


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch._C._nn.flatten_dense_tensors(list(tensors))


def _is_copy_of(kept: Tensor, original: Tensor) -> bool:
    # By value: a write through `.data`, as in many moving averages, leaves no other trace.
    now = original.detach().to(kept.device, kept.dtype)
    return torch.equal(now, kept) or torch.equal(now.nan_to_num(), kept.nan_to_num())
