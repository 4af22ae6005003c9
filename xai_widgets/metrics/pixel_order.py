"""What the metrics that papers report have in common: an order of the pixels, and thresholds along it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from xai_widgets.metrics.dots import Array
from xai_widgets.metrics.draws import tie_order


def pixel_ranks(importance: Array, seed: int) -> Tensor:
    """(H, W): 0 for the most important pixel. Ties fall in a random order that all maps share."""
    shuffled = tie_order(seed, importance.size)
    ranks = np.empty(importance.size, np.int32)
    ranks[shuffled[np.argsort(-importance.ravel()[shuffled], kind="stable")]] = np.arange(importance.size)
    return torch.from_numpy(ranks.reshape(importance.shape))


def first_pixels(ranks: Tensor, counts: Array) -> Tensor:
    """(n, 1, H, W): for each count, whether a pixel is among that many at the front of the order."""
    return ranks < torch.from_numpy(counts).to(ranks).view(-1, 1, 1, 1)


def even_counts(pixels: int, steps: int) -> Array:
    """From no pixel to all of them. A small image takes one pixel a step."""
    return np.linspace(0, pixels, min(steps, pixels) + 1).round()


def area_under(curve: Array, counts: Array) -> float:
    """By the trapezoid rule, with the counts scaled to 0..1."""
    return float((curve[1:] + curve[:-1]) @ np.diff(counts) / (2 * counts[-1]))
