"""Small segmenters and detectors, and their scores as plain formulas."""

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from tests.support import Wired, image, seeded


class UNet(nn.Module):
    def __init__(self, classes, padding=1, axes=2):
        super().__init__()
        conv = getattr(nn, f"Conv{axes}d")

        def block(before, after):
            return nn.Sequential(conv(before, after, 3, padding=padding), nn.ReLU())

        self.down, self.pool, self.middle = block(3, 6), getattr(nn, f"MaxPool{axes}d")(2), block(6, 8)
        self.up, self.merge, self.last = nn.Upsample(scale_factor=2), block(14, 6), conv(6, classes, 1)

    def forward(self, x):
        skip = self.down(x)
        grown = self.up(self.middle(self.pool(skip)))
        margin = (grown.shape[-1] - skip.shape[-1]) // 2
        return self.last(self.merge(torch.cat([F.pad(skip, [margin] * 2 * (x.ndim - 2)), grown], 1)))


def blobs(seed=1, size=(24, 24)):
    """An input with some large shapes."""
    mode = {1: "linear", 2: "bilinear", 3: "trilinear"}[len(size)]
    return 3 * F.interpolate(image(seed, (1, 3, *(4 for _ in size))), size, mode=mode)[0]


def unet(classes=3, x=None, **options):
    """Random, but with its logits centred on x, so that it finds every class there."""
    model = seeded(lambda: UNet(classes, **options))
    with torch.no_grad():
        logits = model((blobs() if x is None else x)[None])[0].flatten(1)
        model.last.weight.mul_(3 / logits.std())
        model.last.bias.sub_(logits.mean(1)).mul_(3 / logits.std())
    return model


def region_mean(logits_of, region, index):
    """f for a segmenter whose logits cover the input."""
    return lambda x: F.interpolate(logits_of(x), region.shape, mode="bilinear")[:, index][:, region].mean(1)


class GridDetector(nn.Module):
    """One box for each 8×8 cell, kept if its score is above the threshold."""

    def __init__(self, threshold=0.5):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 4, 4, bias=False), nn.Tanh(), nn.Conv2d(8, 8, 2, 2, bias=False), nn.Tanh()
        )
        self.classes, self.sides, self.threshold = nn.Conv2d(8, 3, 1, bias=False), nn.Conv2d(8, 4, 1), threshold

    def forward(self, x):
        features = self.body(x)
        scores, labels = (6 * self.classes(features)).softmax(1).flatten(2).max(1)
        rows, columns = torch.meshgrid(
            *(8 * torch.arange(n, device=x.device) + 4 for n in features.shape[2:]), indexing="ij"
        )
        centres, sides = (
            torch.stack([columns, rows], -1).flatten(0, 1),
            8 * self.sides(features).sigmoid().flatten(2).mT,
        )
        boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1)
        return [
            {"boxes": own[kept], "scores": score[kept], "labels": label[kept]}
            for own, score, label, kept in zip(boxes, scores, labels, scores > self.threshold, strict=True)
        ]


def detector(threshold=0.5):
    return seeded(lambda: GridDetector(threshold))


def reshaped(change, model=None):
    """The detector, with each image's boxes, scores and labels passed through `change`."""
    return Wired(lambda net, x: [one | change(**one) for one in net(x)], model or detector())


def best_overlap(detections_of, box, label):
    """f for a detector."""

    def one(found):
        own = found["labels"] == label
        values = box_iou(found["boxes"][own], torch.as_tensor(box)[None])[:, 0] * found["scores"][own]
        return values.max() if own.any() else values.sum()

    return lambda x: torch.stack([one(found) for found in detections_of(x)])


def slope(f, x):
    x = x[None].clone().requires_grad_()
    return torch.autograd.grad(f(x).sum(), x)[0][0]


def plain_infidelity(f, result, method):
    """The mean squared error of a gradient-kind map, on the run's own draws."""
    noise = result.draws("infidelity")
    with torch.no_grad():
        drops = f(result.input[None]) - f(result.input - noise)
    return float(((noise * result.attributions[method]).flatten(1).sum(1) - drops).square().mean())


def plain_cam(f, x, modules):
    """Each module's (C, h, w) output times its mean gradient, summed over channels."""
    seen = []
    hooks = [module.register_forward_hook(lambda _, __, output: seen.append(output)) for module in modules]
    score = f(x[None].clone().requires_grad_()).sum()
    for hook in hooks:
        hook.remove()
    slopes = torch.autograd.grad(score, seen, materialize_grads=True)
    return [
        (one * own.mean((2, 3), keepdim=True)).sum(1, keepdim=True).detach()
        for one, own in zip(seen, slopes, strict=True)
    ]
