"""Each built-in metric once more, in plain loops: from a model, a result and a method's name to its columns."""

import numpy as np
import torch

from tests.support import run
from xai_widgets.metrics.removal import RemovalDraw

SIGNED = ("integrated_gradients", "grad_cam")


def f(model, x, target):
    with torch.no_grad():
        return float(model(x[None])[0, target])


def importance(result, name):
    attribution = result.attributions[name].double()
    return (attribution if name in SIGNED else attribution.abs()).sum(0)


def infidelity(model, result, name):
    x, phi = result.input, result.attributions[name]
    phi = phi / (x - result._baseline) if name == "integrated_gradients" else phi
    noises = result.draws("infidelity")
    actual = np.array([f(model, x, result.target) - f(model, x - noise, result.target) for noise in noises])
    predicted = np.array([float((noise * phi).sum()) for noise in noises])
    best_scale = max(0, predicted @ actual / (predicted @ predicted))
    scaled = np.mean((best_scale * predicted - actual) ** 2)
    return {
        "infidelity": np.mean((predicted - actual) ** 2),
        "scaled_infidelity": scaled,
        "explained": 1 - scaled / np.mean(actual**2),
    }


def sensitivity(model, result, name):
    settings = {**result.settings, "methods": name, "metrics": "sparseness"}
    moved = [run(model, result.input + step, **settings).attributions[name] for step in result.draws("sensitivity")]
    worst = max(float((one - result.attributions[name]).norm()) for one in moved)
    return {"sensitivity": worst / float(result.attributions[name].norm()), "sensitivity_abs": worst}


def removal_gains(model, result, plane_of):
    """The gain of each draw, for the importance that `plane_of(draw)` gives."""
    x, b, gains = result.input, result._baseline, []
    for index in range(result.settings.removal_samples):
        draw = RemovalDraw(result.settings.seed, index, *x.shape[1:])
        plane = torch.as_tensor(plane_of(draw))
        cells = [
            torch.tensor(np.outer(draw.rows == r, draw.columns == c)) for r in set(draw.rows) for c in set(draw.columns)
        ]
        keys = [
            (-round(float(plane[cell].mean() / plane.abs().max()), 9), tie)
            for cell, tie in zip(cells, draw._tie_order, strict=True)
        ]
        values = []
        for share in draw.shares:
            top = torch.zeros(x.shape[1:], dtype=torch.bool)
            for place in sorted(range(len(cells)), key=keys.__getitem__):
                if (top.sum() + cells[place].sum() / 2) / top.numel() > share:
                    break
                top |= cells[place]
            values.append(f(model, x.where(top, b), result.target) - f(model, b.where(top, x), result.target))
        gains.append(np.mean(values))
    return np.array(gains)


def removal(model, result, name):
    return {"removal_gain": removal_gains(model, result, lambda _: importance(result, name)).mean()}


def sparseness(model, result, name):
    sizes = result.attributions[name].abs().flatten().double()
    return {"sparseness": float((sizes[:, None] - sizes).abs().mean() / (2 * sizes.mean()))}


def localisation(model, result, name):
    (box,), plane = result.settings.mask.original.region, importance(result, name)
    inside = plane[box.top : box.bottom, box.left : box.right]
    return {
        "mass_in_mask": float(inside.relu().sum() / plane.relu().sum()),
        "pointing": float(inside.isclose(plane.max(), 1e-6, 0).sum() / plane.isclose(plane.max(), 1e-6, 0).sum()),
        "mask_area": inside.numel() / plane.numel(),
    }
