"""A small segmenter and a small detector for grey pictures with marks, and new pictures for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou, masks_to_boxes, nms

from benchmarks.planted_models import Sample

_SIDE, _BATCH, _STRIDE = 32, 12, 4
_RED, _BLUE, _WHITE = (1, -1, -1), (-1, -1, 1), (1, 1, 1)


def _scenes(count: int, seed: int, sides: tuple[int, ...]) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Each ground, and squares of these sides that do not touch."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(count):
        ground = F.interpolate(torch.randn(1, 1, 4, 4, generator=generator), _SIDE, mode="bilinear")[0]
        squares: list[Tensor] = []
        while len(squares) < len(sides):
            side = sides[len(squares)]
            top, left = torch.randint(_SIDE - side + 1, (2,), generator=generator).tolist()
            if not any(
                one[max(top - 2, 0) : top + side + 2, max(left - 2, 0) : left + side + 2].any() for one in squares
            ):
                squares.append(torch.zeros(_SIDE, _SIDE, dtype=torch.bool))
                squares[-1][top : top + side, left : left + side] = True
        yield 0.2 * ground + 0.05 * torch.randn(3, _SIDE, _SIDE, generator=generator), squares


def _painted(x: Tensor, where: Tensor, colour: tuple[int, ...]) -> Tensor:
    return x.where(~where, torch.tensor(colour).float()[:, None, None])


def _block(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.ReLU())


def _fit(model: nn.Module, steps: int, loss_of: Callable[[slice], Tensor]) -> None:
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, steps)
    model.train()
    for step in range(steps):
        optimiser.zero_grad()
        loss_of(slice(step * _BATCH, (step + 1) * _BATCH)).backward()
        optimiser.step()
        schedule.step()
    model.eval()


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = _block(3, 6), nn.Sequential(nn.MaxPool2d(4), nn.Conv2d(6, 8, 1), nn.BatchNorm2d(8))
        self.overall = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.BatchNorm2d(8))
        self.merge = nn.Sequential(nn.Conv2d(14, 12, 1), nn.BatchNorm2d(12), nn.ReLU(), nn.Conv2d(12, 3, 1))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        coarse = self.coarse(fine)
        context = coarse + self.overall(coarse)
        return self.merge(torch.cat([fine, F.interpolate(context, x.shape[2:], mode="bilinear")], 1))


@dataclass(frozen=True)
class Tagged:
    """A white square is of class 1 if a red tag lies anywhere, and else of class 2. A blue tag means nothing.

    The truth is the square and the red tag, so part of it lies outside the explained region.
    """

    steps: int = 200

    def scenes(self, count: int, seed: int) -> Iterator[tuple[Sample, list[Tensor]]]:
        """Each sample, with its square, its red tag and its blue one."""
        for ground, (square, tag, decoy) in _scenes(count, seed, (9, 5, 5)):
            without = _painted(_painted(ground, square, _WHITE), decoy, _BLUE)
            yield Sample(_painted(without, tag, _RED), 1, square | tag, without), [square, tag, decoy]

    def samples(self, count: int, seed: int) -> list[Sample]:
        return [sample for sample, _ in self.scenes(count, seed)]

    def untrained(self) -> nn.Module:
        return _UNet()

    def train(self, model: nn.Module) -> None:
        scenes = list(self.scenes(self.steps * _BATCH // 2, seed=0))
        pictures = torch.stack([x for sample, _ in scenes for x in (sample.x, sample.without)])
        classes = torch.stack([index * square for _, (square, _, _) in scenes for index in (1, 2)])
        weights = torch.tensor([0.3, 1, 1])  # the ground is ten times as large
        _fit(model, self.steps, lambda rows: F.cross_entropy(model(pictures[rows]), classes[rows], weights))

    @torch.no_grad()
    def target_for(self, model: nn.Module, sample: Sample) -> int | None:
        """The target; or None unless the model finds the class with the tag, and not without it."""
        marked, plain = (model(torch.stack([sample.x, sample.without])).argmax(1) == 1).sum((1, 2)).tolist()
        return 1 if marked > 60 and plain < 10 else None


class _Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(_block(3, 8, 2), _block(8, 12, 2), _block(12, 12))
        self.head = nn.Conv2d(12, 3, 1)

    def cells(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's logit and its box's centre."""
        rows = self.head(self.backbone(x)).flatten(2).mT
        return rows[..., 0], _centres().to(x) + _STRIDE * rows[..., 1:]

    def forward(self, x: Tensor) -> list[dict[str, Tensor]]:
        found = []
        for logits, centres in zip(*self.cells(x), strict=True):
            boxes, scores = torch.cat([centres - 4, centres + 4], 1)[logits > -1], logits[logits > -1].sigmoid()
            kept = nms(boxes, scores, 0.3)
            found.append({"boxes": boxes[kept], "scores": scores[kept], "labels": torch.zeros_like(kept)})
        return found


def _centres() -> Tensor:
    along = torch.arange(0.5, _SIDE, _STRIDE)
    return torch.cartesian_prod(along, along).flip(1)


@dataclass(frozen=True)
class Twins:
    """Two red squares are to be found, and a blue one is not. The truth is the red square that is explained."""

    steps: int = 200

    def scenes(self, count: int, seed: int) -> Iterator[tuple[Sample, list[Tensor]]]:
        """Each sample, with its square, that one's twin and the blue one."""
        for ground, (square, twin, decoy) in _scenes(count, seed, (8, 8, 8)):
            without = _painted(_painted(ground, twin, _RED), decoy, _BLUE)
            yield Sample(_painted(without, square, _RED), 0, square, without), [square, twin, decoy]

    def samples(self, count: int, seed: int) -> list[Sample]:
        return [sample for sample, _ in self.scenes(count, seed)]

    def untrained(self) -> nn.Module:
        return _Detector()

    def train(self, model: _Detector) -> None:
        scenes = list(self.scenes(self.steps * _BATCH, seed=0))
        pictures = torch.stack([sample.x for sample, _ in scenes])
        middles = torch.stack([masks_to_boxes(torch.stack(squares[:2]))[:, :2] + 4 for _, squares in scenes])

        def loss_of(rows: slice) -> Tensor:
            logits, centres = model.cells(pictures[rows])
            distances, nearest = torch.cdist(_centres()[None], middles[rows], p=torch.inf).min(2)
            is_object, wanted = distances < 3, middles[rows].take_along_dim(nearest[..., None], 1)
            loss = 5 * F.binary_cross_entropy_with_logits(logits, is_object.float())
            return loss + F.l1_loss(centres[is_object], wanted[is_object]) / _STRIDE

        _fit(model, self.steps, loss_of)

    @torch.no_grad()
    def target_for(self, model: nn.Module, sample: Sample) -> int | None:
        """The detection on the truth; or None unless there is one with the square, and none without it."""
        box = masks_to_boxes(sample.truth[None]) + torch.tensor([0, 0, 1, 1])
        marked, plain = (
            box_iou(one["boxes"], box)[:, 0] > 0.5 for one in model(torch.stack([sample.x, sample.without]))
        )
        return int(marked.nonzero()[0]) if marked.any() and not plain.any() else None
