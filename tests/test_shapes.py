"""Signals and volumes: how a tensor is read, and each method and metric against a plain formula."""

import itertools
import math

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn
from torch.nn import functional as F

from tests import slow_formulas
from tests.shapes import SIGNAL, VOLUME, both, net_for
from tests.support import Wired, cnn, gap, gradient, has_note, image, own_gradient, run, seeded
from xai_widgets import Box, InputError, Method
from xai_widgets.methods.occlusion import _places
from xai_widgets.metrics import controls
from xai_widgets.metrics.removal import cells

QUICK = {"methods": "gradient", "metrics": "sparseness"}


def upsampled(maps, shape):
    return F.interpolate(maps, shape[1:], mode="linear" if len(shape) == 2 else "trilinear")


@pytest.mark.parametrize(
    ("takes", "given"),
    [((1, 40), (40,)), ((3, 40), (1, 3, 40)), ((1, 5, 6, 7), (5, 6, 7)), ((1, 5, 6, 7),) * 2, (VOLUME, (1, *VOLUME))],
)
def test_the_model_decides_how_a_tensor_is_read(takes, given):
    x = image(shape=given)
    assert torch.equal(run(net_for(takes), x, **QUICK).input, x.reshape(takes))


def test_a_model_that_reshapes_its_input_is_asked():
    hyperspectral = Wired(lambda net, x: net(x[:, None]), net_for((1, 5, 6, 7)))
    assert run(hyperspectral, image(shape=(1, 5, 6, 7)), **QUICK).input.shape == (5, 6, 7)
    by_rows = Wired(lambda net, x: net(x.squeeze(1)), net_for((8, 9)))
    assert run(by_rows, image(shape=(1, 8, 9)), **QUICK).input.shape == (1, 8, 9)
    leads_as_rows = Wired(lambda net, x: net(x[:, None]), cnn(channels=1))
    assert run(leads_as_rows, image(shape=(4, 30)), **QUICK).input.shape == (4, 30)


@pytest.mark.parametrize(
    ("takes", "given", "words"),
    [
        (SIGNAL, (5, 40), r"\(C, L\) tensor with C = 3"),
        (SIGNAL, (4, 3, 40), "batch of 4"),
        (SIGNAL, (40, 3), r"movedim\(1, 0\)"),
        ((1, 5, 6, 7), (3, 20, 20), r"\(C, D, H, W\) tensor with C = 1"),
        ((1, 5, 6, 7), (3, 20, 20), r"3 slices, and no picture, pass img\[None\]"),
        (VOLUME, (5, 6, 7, 2), r"movedim\(3, 0\)"),
        (VOLUME, (5, 2, 6, 7), r"movedim\(1, 0\)"),
        ((3, 8, 8), (3, 5, 6, 7), r"\(C, H, W\) tensor with C = 3"),
    ],
)
def test_a_tensor_that_fits_no_reading_gets_the_shape(takes, given, words):
    with pytest.raises(InputError, match=words):
        run(net_for(takes), image(shape=given), **QUICK)


@pytest.mark.parametrize("first", [lambda: nn.Linear(3, 4), lambda: nn.GRU(3, 4, batch_first=True)])
def test_time_is_never_taken_for_the_channels(first):
    model = Wired(lambda net, x: (y[0] if isinstance(y := net(x), tuple) else y).mean(1), seeded(first))
    with pytest.raises(InputError, match=r"model\(x.movedim\(1, 2\)\)"):
        run(model, image(shape=(20, 3)), **QUICK)
    assert run(lambda x: model(x.movedim(1, 2)), image(shape=(3, 20)), **QUICK).input.shape == (3, 20)


@both
def test_maps_agree_with_captum(shape):
    model, x = net_for(shape), image(shape=shape)
    result = run(model, x, methods=["gradient", "gbp", "ig", "grad_cam"], metrics="sparseness")
    inputs, target = x[None].requires_grad_(), result.target
    cam = attr.LayerGradCam(model, model.features).attribute(inputs, target, relu_attributions=True)
    wanted = {
        "gradient": gradient(model, inputs, target),
        "guided_backprop": attr.GuidedBackprop(model).attribute(inputs, target),
        "integrated_gradients": attr.IntegratedGradients(model).attribute(inputs, target=target, n_steps=6),
        "grad_cam": upsampled(cam, shape),
    }
    for name, maps in wanted.items():
        assert maps.any()
        assert gap(result.attributions[name], maps[0].detach()) < 1e-4, name


@pytest.mark.parametrize(("shape", "strides"), [((2, 345), (2,)), ((2, 5, 19, 30), (1, 4, 4))])
def test_occlusion_agrees_with_captum(shape, strides):
    model, x = net_for(shape), image(shape=shape)
    result = run(model, x, methods="occlusion", metrics="sparseness")
    windows = (shape[0], *(2 * stride for stride in strides))
    wanted = attr.Occlusion(model).attribute(
        x[None], windows, (1, *strides), 0, result.target, perturbations_per_eval=99
    )
    assert gap(result.attributions["occlusion"][0], wanted[0, 0]) < 1e-3


@pytest.mark.parametrize("shape", [(1, 128, 128, 128), (3, 16, 112, 112), (1, 3, 512, 512), (12, 5000)])
def test_occlusion_costs_about_as_much_as_on_a_picture_and_moves_along_each_axis(shape):
    places = _places(torch.empty(1, *shape, device="meta"))
    assert 100 < math.prod(places) < 300
    assert min(places) > 1


@both
@pytest.mark.parametrize("metric", ["infidelity", "sensitivity", "removal", "deletion", "insertion", "average_drop"])
def test_each_metric_against_its_slow_formula(shape, metric):
    model = net_for(shape)
    few = {"n_samples": 3, "removal_samples": 1, "curve_steps": 5, "estimator": "sampling"}
    result = run(model, 3 * image(shape=shape), methods=["gradient", "grad_cam"], metrics=metric, **few)
    for name in result.attributions:
        for key, wanted in getattr(slow_formulas, metric)(model, result, name).items():
            assert getattr(result.scores[name], key) == pytest.approx(wanted, rel=5e-3, abs=1e-6), (name, key)


@both
def test_a_linear_model_is_explained_wholly_by_its_gradient(shape):
    conv = getattr(nn, f"Conv{len(shape) - 1}d")
    model = seeded(lambda: nn.Sequential(conv(shape[0], 3, shape[1:]), nn.Flatten()))
    result = run(model, image(shape=shape), methods=["gradient", "smooth_gradient"], metrics="infidelity")
    assert result.estimator == "stein"
    assert result.draws("infidelity").shape == (4, *shape)
    assert [score.explained for score in result.scores.values()] == pytest.approx([1, 1], abs=1e-3)


@both
def test_the_controls_are_the_maps_that_they_stand_for(shape):
    axes, batch = len(shape) - 1, image(shape=(2, *shape)).double()
    blocks = controls._coefficients(axes)
    middles = torch.meshgrid([(torch.arange(n).double() + 0.5) / n - 0.5 for n in shape[1:]], indexing="ij")
    maps = [
        torch.ones(1, 1, *shape[1:]),
        torch.exp(-8 * sum(one**2 for one in middles))[None, None],
        upsampled(blocks[2:52, None, *[slice(2, 9)] * axes], shape),
        upsampled(blocks[52:, None, *[slice(9, 13)] * axes], shape),
    ]
    maps = torch.cat(maps).expand(-1, *shape).flatten(1)
    found = controls.Controls(torch.Size(shape), torch.device("cpu"))
    assert torch.allclose(found.dots(batch), batch.flatten(1) @ maps.T)
    assert np.allclose(found.squared_norms, maps.square().sum(1))


@pytest.mark.parametrize(
    ("size", "sides"),
    [
        ((128,) * 3, (22,) * 3),
        ((16, 112, 112), (8, 11, 11)),
        ((300, 1, 200), (17, 1, 17)),
        ((5000,), (100,)),
        ((9,), (1,)),
    ],
)
def test_removal_cells_are_cubes_unless_an_axis_is_short(size, sides):
    assert tuple(np.bincount(axis).max() for axis in cells.RemovalDraw(0, 0, *size).cell_of) == sides


@both
def test_the_edge_control_sees_a_step_in_any_channel_along_any_axis(shape):
    for channel, axis in itertools.product(range(shape[0]), range(len(shape) - 1)):
        x, wanted = torch.zeros(shape), torch.zeros(shape[1:], dtype=torch.bool)
        x[channel].movedim(axis, 0)[3:], wanted.movedim(axis, 0)[2:4] = -1, True
        assert np.array_equal(cells.edges(x, None) > 0, wanted)


@both
def test_a_removed_block_takes_its_share_of_each_axis(shape):
    result = run(net_for(shape), image(shape=shape), methods="gradient", perturbation="square", square_size=0.5)
    for places in (draw[0].nonzero() for draw in result.draws("infidelity")):
        assert (places.amax(0) - places.amin(0) + 1).tolist() == [length // 2 for length in shape[1:]]


@pytest.mark.parametrize(
    ("shape", "values", "noise_std"),
    [
        (VOLUME, lambda x: x, 0.03),
        (VOLUME, lambda x: x.sigmoid(), 0.03),
        (VOLUME, lambda x: 450 * x - 500, 30),  # Hounsfield units
        ((3, 4, 6, 8), lambda x: 255 * x.sigmoid(), 7.65),
        (SIGNAL, lambda x: 0.2 * x, 0.03),  # millivolts
        (SIGNAL, lambda x: 2e-5 * x, 3e-6),  # volts
        (SIGNAL, lambda x: x + torch.tensor([[120], [80], [37]]), 0.03),
    ],
)
def test_the_default_noise_follows_the_units(shape, values, noise_std):
    settings = run(net_for(shape), values(image(shape=shape)), **QUICK).settings
    assert (settings.noise_std, settings.radius) == pytest.approx((noise_std, noise_std * 2 / 3))


@both
def test_what_is_made_for_pictures_says_so(shape):
    result = run(net_for(shape), image(shape=shape), methods=["gradient", "rise"], metrics=["road", "removal"])
    assert "for pictures" in result.scores["rise"].unavailable
    assert result.scores["gradient"].road is None
    assert has_note(result, "eight neighbours in a picture")
    assert f"about {50 if shape == SIGNAL else 200} cells" in result.record.metrics[1].description


@pytest.mark.parametrize("shape", [SIGNAL, VOLUME, (1, 3, 8, 9), (1, 8, 9, 4), (1, 1, 8, 9)])
@pytest.mark.parametrize("form", [lambda m: m, lambda m: m[None].numpy() * np.uint8(255), lambda m: m * 0.9 + 0.01])
def test_a_mask_is_read_with_the_inputs_axes(shape, form):
    mask = image(2, shape[1:]) > 0.5
    result = run(net_for(shape), image(shape=shape), methods="gradient", metrics="localisation", mask=form(mask))
    weight = result.attributions["gradient"].abs().sum(0)
    assert torch.equal(result.record.mask, mask)
    assert result.scores["gradient"].mass_in_mask == pytest.approx(float(weight[mask].sum() / weight.sum()))


def test_a_label_volume_needs_its_label_and_a_misfit_is_refused():
    model, x, labels = net_for(VOLUME), image(shape=VOLUME), np.random.default_rng(0).integers(0, 3, VOLUME[1:])
    assert np.array_equal(run(model, x, mask=labels, mask_label=2, **QUICK).record.mask, labels == 2)
    misfits = {"mask_label": labels, "axes in that order": labels.T > 0, "Box is a rectangle": Box(0, 0, 4, 4)}
    for words, mask in (misfits | {r"has shape \(10, 14\)": labels[0] > 0}).items():
        with pytest.raises(InputError, match=words):
            run(model, x, mask=mask, **QUICK)


@both
def test_own_methods_and_saved_maps(shape):
    model, x = net_for(shape), image(shape=shape)
    coarse = image(3, [length // 3 for length in shape[1:]])
    methods = [
        Method(own_gradient, "mine", "gradient"),
        Method(lambda model, inputs, targets: own_gradient(model, inputs, targets).sum(1).numpy(), "flat", "gradient"),
        Method.from_captum(attr.LayerGradCam, layer="features"),
        Method.from_maps(coarse),
        Method.from_maps(x[0].permute(2, 1, 0) if shape == VOLUME else x.T, "turned"),
    ]
    result = run(model, x, methods=["gradient", "grad_cam", *methods], metrics="sensitivity")
    maps = result.attributions
    assert gap(maps["mine"], maps["gradient"]) < 1e-5
    assert gap(maps["flat"], maps["gradient"].sum(0)) < 1e-5
    assert gap(maps["layer_grad_cam"], maps["grad_cam"]) < 1e-5
    assert gap(maps["saved"], upsampled(coarse[None, None], shape)[0]) < 1e-6
    assert f"Give {shape[1:]}" in result.scores["turned"].unavailable


@both
def test_fills_and_baselines(shape):
    x = image(shape=shape)
    record = run(net_for(shape), x, baseline=x[None] / 2, **QUICK).record
    assert torch.equal(record.baseline, x / 2)
    assert all((fill == channel.median()).all() for fill, channel in zip(record.fill, x, strict=True))
    spike = torch.zeros(1, *(3 * length for length in shape[1:]))
    spike[0, *(length // 2 for length in spike.shape[1:])] = 1
    blurred = run(net_for(spike.shape), spike, baseline="blur", **QUICK).record.baseline[0]
    for axis, length in enumerate(blurred.shape):
        profile = blurred.movedim(axis, 0).reshape(length, -1).sum(1)
        assert float(profile @ (torch.arange(length) - length // 2.0) ** 2) ** 0.5 == pytest.approx(length / 20, 0.01)


def test_the_verdict_names_the_kind_of_input():
    x = image(shape=SIGNAL)
    result = run(net_for(SIGNAL), x, methods="gradient", metrics="removal", fill=x)
    assert "as high as the signal" in result.verdict.text
    assert "try signals" in result.advice


@pytest.mark.parametrize(("given", "read"), [((3, 40), (3, 40)), ((1, 120), (1, 120)), ((10, 12), (1, 10, 12))])
def test_a_model_that_flattens_gets_a_long_input_as_a_signal(given, read):
    model, x = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(120, 4))), image(shape=given)
    assert torch.equal(run(model, x, **QUICK).input, x.reshape(read))
    assert torch.equal(run(model, x.numpy(), preprocess="raw", **QUICK).input, x.reshape(read))


@pytest.mark.parametrize("length", [12, 187])
def test_linear_layers_along_one_lead_are_a_classifier(length):
    model, x = seeded(lambda: nn.Linear(length, 5)), image(shape=(length,))
    result = run(model, x, **QUICK)
    assert result.target == model(x).argmax()
    assert gap(result.attributions["gradient"][0], model.weight[result.target].detach()) < 1e-6


def test_a_window_that_a_tensor_does_not_get_is_a_caution():
    result = run(net_for(VOLUME), 450 * image(shape=VOLUME), window=(-160, 240), **QUICK)
    assert "window was not applied" in result.record.cautions[0]
