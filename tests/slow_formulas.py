"""Each built-in metric once more, in plain loops: from a model, a result and a method's name to its columns."""

import itertools

import numpy as np
import torch

from tests.support import run
from xai_widgets.metrics.draws import imputation_noise, tie_order
from xai_widgets.metrics.removal.cells import RemovalDraw

SIGNED = ("integrated_gradients", "grad_cam")


def f(model, x, target):
    with torch.no_grad():
        return float(model(x[None])[0, target])


def importance(result, name):
    attribution = result.attributions[name].double()
    return (attribution if name in SIGNED else attribution.abs()).sum(0)


def infidelity(model, result, name):
    x, phi = result.input, result.attributions[name]
    phi = phi / (x - result.record.baseline) if name == "integrated_gradients" else phi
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
    x, gains = result.input, []
    b = x.flatten(1).sort().values[:, (x[0].numel() - 1) // 2].view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    for index in range(result.settings.removal_samples):
        draw = RemovalDraw(result.settings.seed, index, *x.shape[1:])
        plane = torch.as_tensor(plane_of(draw))
        places = torch.tensor(np.stack(np.meshgrid(*draw.cell_of, indexing="ij"), -1))
        cells = [(places == place).all(-1) for place in places.flatten(0, -2).unique(dim=0)]
        keys = [
            (-round(float(plane[cell].mean() / plane.abs().max()), 9), tie)
            for cell, tie in zip(cells, draw._tie_order, strict=True)
        ]

        def top(share, cells=cells, keys=keys):
            found = torch.zeros(x.shape[1:], dtype=torch.bool)
            for place in sorted(range(len(cells)), key=keys.__getitem__):
                if (found.sum() + cells[place].sum() / 2) / found.numel() > share:
                    break
                found |= cells[place]
            return found

        values = [
            f(model, x.where(top(1 - share), b), result.target) - f(model, b.where(top(share), x), result.target)
            for share in draw.shares
        ]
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


def probability(model, x, target):
    with torch.no_grad():
        return float(model(x[None].float())[0].softmax(0)[target])


def beside_chance(formula):
    """The column of a formula that takes the importance, and the same for the random map."""

    def columns(model, result, name):
        chance = torch.as_tensor(RemovalDraw(result.settings.seed, 0, *result.input.shape[1:]).chance)
        planes = {formula.__name__: importance(result, name), f"{formula.__name__}_chance": chance}
        return {key: formula(model, result, plane) for key, plane in planes.items()}

    return columns


def pixel_order(result, plane):
    values, pixels = plane.flatten().tolist(), list(np.ndindex(plane.shape))
    return [pixels[i] for i in sorted(tie_order(result.settings.seed, len(values)), key=lambda i: -values[i])]


def area_between(model, result, plane, start, end):
    order, x, done = pixel_order(result, plane), start.clone(), 0
    steps = min(result.settings.curve_steps, len(order))
    area, before = 0, probability(model, x, result.target)
    for step in range(1, steps + 1):
        count = round(step * len(order) / steps)
        for pixel in order[done:count]:
            x[:, *pixel] = end[:, *pixel]
        now = probability(model, x, result.target)
        area, before, done = area + (before + now) / 2 * (count - done) / len(order), now, count
    return area


@beside_chance
def deletion(model, result, plane):
    return area_between(model, result, plane, result.input, result.record.baseline)


@beside_chance
def insertion(model, result, plane):
    size = np.array(result.input.shape[1:])
    sigmas = 5 / 224 * (np.full(2, size.min()) if len(size) == 2 else size)
    reach = np.maximum(1, sigmas.round().astype(int))
    padded = np.pad(result.input.numpy(), [(0, 0), *zip(reach, reach, strict=True)], mode="symmetric")
    kernel = {at: np.exp(-(((at - reach) / sigmas) ** 2).sum() / 2) for at in np.ndindex(*2 * reach + 1)}
    blurred = sum(k * padded[:, *map(slice, at, at + size)] for at, k in kernel.items()) / sum(kernel.values())
    return area_between(model, result, plane, torch.from_numpy(blurred).float(), result.input)


def filled_from_neighbours(x, removed):
    """One dense equation for each removed pixel."""
    unknown = {pixel: place for place, pixel in enumerate(removed)}
    left, right = np.zeros((len(unknown), len(unknown))), np.zeros((len(unknown), len(x)))
    values = x.double().numpy().copy()
    for (row, column), place in unknown.items():
        for down, across in itertools.product((-1, 0, 1), repeat=2):
            other = row + down, column + across
            if (down or across) and 0 <= other[0] < x.shape[1] and 0 <= other[1] < x.shape[2]:
                weight = 1 / 12 if down and across else 1 / 6
                left[place, place] += weight
                if other in unknown:
                    left[place, unknown[other]] -= weight
                else:
                    right[place] += weight * values[:, *other]
    for pixel, solved in zip(unknown, np.linalg.solve(left, right), strict=True):
        values[:, *pixel] = solved
    return torch.from_numpy(values)


@beside_chance
def road(model, result, plane):
    order, noise = pixel_order(result, plane), 0.01 * imputation_noise(result.settings.seed, result.input)

    def without(removed):
        x = filled_from_neighbours(result.input, removed)
        for pixel in removed:
            x[:, *pixel] += noise[:, *pixel]
        return probability(model, x, result.target)

    counts = [round(tenth / 10 * len(order)) for tenth in range(1, 10)]
    return np.mean([(without(order[-count:]) - without(order[:count])) / 2 for count in counts])


@beside_chance
def average_drop(model, result, plane):
    scaled = (plane - plane.min()) / (plane.max() - plane.min())
    clean = probability(model, result.input, result.target)
    return max(0, clean - probability(model, result.input * scaled, result.target)) / clean
