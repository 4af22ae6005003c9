"""Volumes and signals in figures, and in what a view is sent."""

import base64
import io
import json
import re

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.explorers import exported, rested, say, shown
from tests.shapes import SIGNAL, VOLUME, both, net_for
from tests.support import image, run, seeded
from tests.test_exports import assert_nothing_overlaps, changed
from xai_widgets import (
    InputError,
    MetricExplorer,
    StudyExplorer,
    compare,
    figure_grid,
    inspect_draws,
    inspect_removal,
    recommend,
)
from xai_widgets.export.html import snapshot
from xai_widgets.export.view import Blobs, result_view
from xai_widgets.records import Verdict

FEW = {"n_samples": 2, "ig_steps": 2, "removal_samples": 2}


def with_maps(shape, leader="grad_cam", **fields):
    """A result in which the gradient peaks at the index 1 of each axis, and Grad-CAM at 4, 7 and 9."""
    result = run(net_for(shape), image(shape=shape), methods=["gradient", "grad_cam"], metrics="removal", **FEW)
    maps = {name: torch.zeros_like(attribution) for name, attribution in result.attributions.items()}
    axes = len(shape) - 1
    maps["gradient"][(1, *(1,) * axes)] = -8
    maps["grad_cam"][(0, *(4, 7, 9)[:axes])], maps["grad_cam"][(0, *(2,) * axes)] = 4, 1
    return changed(result, attributions=maps, verdicts={"removal": Verdict(leader, "")}, **fields)


def tiles(figure):
    """The axes with a picture, without the colour bars."""
    return [axes for axes in figure.axes if axes.images and len(axes.images[0].get_array()) > 1]


def pixels(axes):
    return np.asarray(axes.images[0].get_array())


def decoded(source):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))))


def words(figure):
    return " ".join(text.get_text() for text in figure.texts)


@pytest.mark.parametrize(("leader", "axis", "index"), [("grad_cam", 0, 4), ("grad_cam", 2, 9), ("gradient", 1, 1)])
def test_a_figure_shows_the_slice_where_the_leading_map_is_strongest(leader, axis, index):
    result = with_maps(VOLUME, leader)
    figure = result.figure(axis=axis)
    np.testing.assert_array_equal(pixels(tiles(figure)[0]), result.record.picture.select(axis, index))
    assert f"(0 to {VOLUME[1 + axis] - 1}), where {result.record.titles[leader]} is strongest" in words(figure)


@pytest.mark.parametrize("best", ["gradient", "grad_cam"])
def test_without_a_leader_the_best_scored_map_chooses_the_slice(best):
    result = with_maps(VOLUME, None)
    low, high = sorted(result.scores.values(), key=lambda score: score.removal_gain)
    result = changed(result, scores={name: high if name == best else low for name in result.scores})
    assert f"where {result.record.titles[best]} is strongest" in words(result.figure())


def test_slices_share_a_colour_scale_and_show_the_weights_along_the_axis():
    result = with_maps(VOLUME)
    figures = [result.figure(slice=index, overlay=1, clip=100, mode="positive") for index in (4, 2)]
    inferno = matplotlib.colormaps["inferno"]
    assert pixels(tiles(figures[0])[-1])[7, 9].tolist() == list(inferno(255, bytes=True)[:3])
    assert pixels(tiles(figures[1])[-1])[2, 2].tolist() == list(inferno(64, bytes=True)[:3])
    *_, weights = [axes.patches[0].get_data().values for axes in figures[1].axes if axes.patches]
    assert weights.tolist() == [0, 0, 0.25, 0, 1, 0]


def test_spacing_sets_the_aspect_and_the_first_axis_and_a_mask_is_outlined_in_its_slices():
    mask = torch.zeros(VOLUME[1:], dtype=torch.bool)
    mask[3:, :5, 9] = True
    result = with_maps(VOLUME, spacing=(2, 1, 5), mask=mask)
    figure = result.figure()
    assert "slice 9 along the width" in words(figure)
    for axes in tiles(figure):
        assert axes.bbox.height / axes.bbox.width == pytest.approx(12 / 10)
        corners = np.concatenate(axes.collections[0].get_segments())
        assert [corners.min(0).tolist(), corners.max(0).tolist()] == [[0, 0.5], [0.5, 1]]
    assert not tiles(result.figure(slice=8))[0].collections[0].get_segments()


def test_a_slice_that_is_not_there_is_refused(tmp_path):
    result = with_maps(VOLUME)
    for name in ("a.png", "a.html"):
        with pytest.raises(InputError, match="Along axis 1, give one from 0 to 9"):
            result.save(tmp_path / name, axis=1, slice=10)
    with pytest.raises(InputError, match="axis"):
        result.figure(axis=3)
    with pytest.raises(InputError, match="are for volumes"):
        with_maps(SIGNAL).figure(slice=0)


@pytest.mark.parametrize("zoom", [(0, 0, 1), (0, 0, 0.01)])
def test_one_sample_of_one_channel_shows_in_a_long_signal(zoom):
    result = with_maps((3, 5003))
    x = result.input.clone()
    x[2, 17] = 50
    axes = tiles(changed(result, input=x).figure(zoom=zoom, width=3))[0]
    assert pixels(axes).shape[1] <= 3 * 130
    assert np.argwhere((pixels(axes) != pixels(axes)[0, -1]).any(-1)).tolist() == [[1, int(zoom[2] < 1)]]
    trace = axes.collections[0].get_segments()[2]
    assert trace[trace[:, 1].argmin()] == pytest.approx([17.5 / round(5003 * zoom[2]), 2.08 / 3])


@both
def test_nothing_overlaps_in_any_figure(shape):
    model, x = net_for(shape), image(shape=shape)
    result = run(model, x, methods=["ig", "attention_rollout"], mask=x[0] > 1, **FEW)
    figures = [result.figure(), result.figure(width=3.3), figure_grid([result])]
    figures += [inspect(model, x, methods="gradient", **FEW).figure() for inspect in (inspect_removal, inspect_draws)]
    for figure in figures:
        assert_nothing_overlaps(figure)


@both
def test_the_removal_figure_fills_the_top_cells(shape):
    looked = inspect_removal(net_for(shape), image(shape=shape), methods="gradient", **FEW)
    figure, top = looked.figure(share=0.5), looked.top("gradient", 0.5)
    before, after = tiles(figure)
    if shape == VOLUME:
        top = top[int(re.search(r"slice (\d+)", words(figure))[1])]
        assert len(np.unique(pixels(after)[top])) == 1
        np.testing.assert_array_equal(pixels(after)[~top], pixels(before)[~top])
    else:
        assert len(np.unique(after.collections[0].get_segments()[1][::2, 1][top])) == 1
        np.testing.assert_array_equal(pixels(after)[0, :, 0] < 255, top)


@both
def test_a_study_draws_its_grid_its_gallery_and_its_thumbnails(shape, tmp_path):
    model, images = net_for(shape), {name: image(seed, shape) for seed, name in enumerate("ab")}
    study = compare({"net": model}, images, out=tmp_path / "out", methods="gradient", progress=False, **FEW)
    grid, page = study.grid(["a"]), study.select().save(tmp_path / "a.html").read_text("utf-8")
    explorer = StudyExplorer(study)
    sources = [one["thumbnail"] for one in shown(explorer._overview)["images"]]
    assert explorer.explore("net", "a").wait().input.shape == shape
    explorer.close()
    sources += re.findall(r'<img [^>]*src="([^"]*)"', page)
    drawn = list(map(decoded, sources))
    assert len(drawn) == 6
    if shape == VOLUME:
        (row,) = study.to_frame().query("image == 'a'").itertuples()
        found = run(model, images["a"], methods="gradient", metrics="sparseness", target=row.target)
        index = int(found.attributions["gradient"].sum(0).abs().sum((1, 2)).argmax())
        np.testing.assert_array_equal(pixels(tiles(grid)[0]), found.record.picture[index])
        assert f"slice {index}" in words(grid)
        assert f"slice {index} along the depth" in page
        assert {one.shape for one in drawn} == {(10, 14, 3)}
    else:
        assert [len(axes.collections[0].get_segments()) for axes in tiles(grid)] == [3, 3]
        assert all(one.min() < 120 < np.median(one) for one in drawn)  # dark traces on light ground


def test_a_studys_files_have_thumbnails_in_their_true_proportions(tmp_path):
    scans = pytest.importorskip("tests.scans")
    values = np.zeros((8, 12, 3), np.int16)
    values[:4, :, 1] = 900
    files = {
        3: scans.nifti(tmp_path / "a.nii", values, np.diag([2, 1, 5, 1])),
        2: scans.dicom(tmp_path / "a.dcm", values[..., 1].astype(np.uint16), "MONOCHROME1"),
    }
    for axes, file in files.items():
        cheap = {"methods": "gradient", "metrics": "sparseness", "preprocess": "z-score", "progress": False}
        explorer = StudyExplorer(compare({"net": scans.net(axes)}, [file], out=tmp_path / str(axes), **cheap))
        (drawn,) = (decoded(one["thumbnail"]) for one in shown(explorer._overview)["images"])
        explorer.close()
        assert drawn.shape[0] / drawn.shape[1] == pytest.approx({3: 16 / 12, 2: 8 / 12}[axes], rel=0.01)
        assert (drawn[1, 1, 0] > 200, drawn[-2, 1, 0] > 200) == (axes == 3, axes == 2)


@both
def test_a_recommendation_shows_its_winner(shape):
    conv = nn.Conv3d if shape == VOLUME else nn.Conv1d
    model = seeded(lambda: nn.Sequential(conv(shape[0], 2, shape[1:]), nn.Flatten()))
    figure = recommend(model, image(shape=shape), methods=["ig", "gradient"], progress=False, ig_steps=2).figure()
    assert [pixels(axes).shape[:2] for axes in tiles(figure)] == [shape[-2:]] * (2 if shape == VOLUME else 1)
    assert ("slice" in words(figure)) == (shape == VOLUME)


def sent_arrays(result):
    view = result_view(result.record, blobs := Blobs())
    return view, blobs


def test_a_volume_reaches_the_view_to_three_digits():
    result = run(net_for(VOLUME), image(shape=VOLUME), methods="gradient", metrics="sparseness")
    view, blobs = sent_arrays(result)
    packed, wanted = blobs[view["methods"][0]["map"]], result.attributions["gradient"].sum(0).flatten().numpy()
    roots = np.frombuffer(packed, "<i2", offset=4) / 32767
    values = np.frombuffer(packed, "<f4", 1) * roots * abs(roots)
    np.testing.assert_allclose(values, wanted, rtol=1e-3, atol=1e-6 * abs(wanted).max())


@pytest.mark.parametrize("shape", [(3, 128, 128, 128), (1, 41, 300, 301), (12, 200_003)])
def test_a_larger_input_is_thinned_and_keeps_its_peak_in_place(shape):
    x, peak = torch.zeros(shape), tuple(side - 1 for side in shape[1:])
    picture = torch.zeros((*shape[1:], 3), dtype=torch.uint8)
    x[(0, *peak)] = picture[(*peak, slice(None if shape[0] == 1 else 1))] = 200
    result = with_maps(SIGNAL if len(shape) == 2 else VOLUME)
    view, blobs = sent_arrays(changed(result, input=x, picture=picture, attributions={"gradient": x}))
    packed = blobs[view["methods"][0]["map"]]
    assert len(blobs[view["picture"]["blob"]]) + 3 * len(packed) < 15e6
    if len(shape) == 2:
        values = np.frombuffer(packed, "<f4").reshape(12, -1)
        assert values[0, -1] == values.sum() == 200
        assert len(blobs[view["picture"]["blob"]]) == len(packed)
    else:
        values = np.frombuffer(packed, "<i2", offset=4)
        assert values.nonzero()[0].tolist() == [np.ceil(np.divide(shape[1:], view["volume"]["block"])).prod() - 1]


def test_a_volume_of_128_cubed_sends_under_20_mb(monkeypatch):
    sizes = []

    def count(_, message, buffers=None):
        sizes.append(len(json.dumps(message)) + sum(len(buffer) for buffer in buffers or ()))

    monkeypatch.setattr(MetricExplorer, "_send", count)
    layers = nn.Conv3d(1, 2, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(2, 2)
    x = image(shape=(1, 128, 128, 128))
    explorer = MetricExplorer(nn.Sequential(*layers), x, mask=x[0] > 3, metrics="sparseness", ig_steps=1)
    result, view = explorer.wait(), rested(explorer)
    for _ in range(2000):  # as a view does all through a slow run
        explorer._handle_custom_msg({"type": "poll", "revision": view["revision"], "wants": []}, [])
    opening = len(explorer._esm) + len(explorer._css)
    explorer.close()
    assert view["result"]["volume"]["block"] == [1, 1, 1]
    assert len(result.attributions) == 3
    assert 10e6 < opening + sum(sizes) + len(json.dumps(snapshot(result.record))) < 20e6


def test_the_explorers_files_keep_the_slice_on_screen(tmp_path):
    explorer = MetricExplorer(net_for(VOLUME), image(shape=VOLUME), methods="gradient", metrics="sparseness")
    explorer.wait()
    say(explorer, "display", display={"axis": 2, "slice": 11})
    assert "slice 11 along the width" in explorer.save(tmp_path / "a.svg").read_text("utf-8")
    assert "along the depth" in explorer.save(tmp_path / "b.svg", axis=0).read_text("utf-8")
    assert ".figure(axis=2, slice=11)" in exported(explorer, ".py", axis=2, slice=11)
    assert "slice 5 along the depth" in exported(explorer, ".svg", axis=0, slice=11)  # of a deeper volume before it
    explorer.close()
