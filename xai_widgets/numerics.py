"""Sums over pixels in float64, and the t quantile of every interval."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor

Array = NDArray[np.float64]


def as_float64(tensor: Tensor) -> Tensor:
    """Float64: on CUDA where it is, and otherwise on the CPU, since MPS has no float64."""
    tensor = tensor.detach()
    return (tensor if tensor.is_cuda else tensor.cpu()).to(torch.float64, memory_format=torch.contiguous_format)


def to_numpy(tensor: Tensor) -> Array:
    return as_float64(tensor).cpu().numpy()


def distances(batch: Tensor, original: Tensor) -> Array:
    """The L2 distance of each row of a batch from one tensor."""
    return to_numpy((as_float64(batch) - as_float64(original)).flatten(1).norm(dim=1))


def dots(batch: Tensor, saliency: Tensor) -> Tensor:
    """The dot product of each row of a batch with a map, in float64. One channel stands for all of the other's."""
    if batch.shape[1] != saliency.shape[0]:
        batch, saliency = batch.sum(1), saliency.sum(0)
    return batch.flatten(1) @ saliency.flatten()


def t_point(draws: int) -> float:
    return float(stdtrit(draws - 1, 0.975))
