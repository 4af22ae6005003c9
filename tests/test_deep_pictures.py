"""Pictures of more than 8 bits or more than three bands, against the values that were written."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.study_support import cheap, refused
from tests.support import cnn, run
from xai_widgets import Box, InputError, Result


def values(bands=1, top=4095, dtype=np.uint16, low=0):
    return np.random.default_rng(0).integers(low, top + 1, (12, 14, bands)).astype(dtype)


def planes(array):
    return torch.from_numpy(np.atleast_3d(np.asarray(array)).transpose(2, 0, 1).astype(np.float32))


def look(img, channels=1, preprocess="0..1", metrics="sparseness", **settings):
    return run(cnn(channels=channels), img, methods="gradient", metrics=metrics, preprocess=preprocess, **settings)


def tiff(array, **options):
    tifffile.imwrite(buffer := io.BytesIO(), array[..., 0] if array.shape[2] == 1 else array, **options)
    return buffer.getvalue()


def png(array, significant=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, bands = array.shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[bands - 1], 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in array))
    stated = chunk(b"sBIT", bytes([significant] * bands)) if significant else b""
    return b"\x89PNG\r\n\x1a\n" + header + stated + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


FORMS = {"array": lambda a: a, "PNG": png, "TIFF": tiff, "opened PNG": lambda a: Image.open(io.BytesIO(png(a)))}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("bits", "bands"), [(10, 1), (12, 3), (14, 1)])
def test_data_that_leave_the_range_unused_need_a_window(form, bits, bands):
    deep = values(bands, top := 2**bits - 1)
    with pytest.raises(InputError, match=rf"window=\(0, {top}\)"):
        look(FORMS[form](deep), bands)
    torch.testing.assert_close(look(FORMS[form](deep), bands, window=(0, top)).input, planes(deep) / top)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_full_sixteen_bits_need_nothing(form, bands):
    deep, colours = values(bands, 65535), 1 if bands < 3 else 3
    deep[..., colours:] = 65535
    options = {"extrasamples": ["unassalpha"], "photometric": "rgb" if bands == 4 else "minisblack"}
    img = tiff(deep, **options) if form == "TIFF" and bands > colours else FORMS[form](deep)
    torch.testing.assert_close(look(img, colours).input, planes(deep[..., :colours]) / 65535)


def test_the_depth_that_a_file_states_is_used():
    deep = values(top=3000)
    for img in (png(deep, significant=12), tiff(deep, extratags=[(281, "H", 1, 4095)])):
        torch.testing.assert_close(look(img).input, planes(deep) / 4095)
    for widened in (deep << 4, deep // 20 << 4):
        torch.testing.assert_close(look(png(widened, significant=12)).input, planes(widened) / 65535)


@given(low=st.integers(-1200, 0), width=st.integers(2, 3000))
def test_a_window_clips_and_scales_signed_values(low, width):
    slice_ = values(top=1500, dtype=np.int16, low=-1000)
    wanted = ((planes(slice_) - low) / width).clamp(0, 1)
    torch.testing.assert_close(look(tiff(slice_), window=(low, low + width)).input, wanted)


def test_a_window_is_checked_and_stored(tmp_path):
    for bad in ((5, 5), (0, float("nan")), 4095, (0, 1, 2), "white"):
        with pytest.raises(InputError, match=r"Give \(low, high\)"):
            look(values(), window=bad)
    saved = look(values(), window="0,4095").save(tmp_path / "a.json")
    assert Result.open(saved).settings.window == (0, 4095)


def test_a_file_in_which_zero_is_white():
    deep = values()
    got = look(tiff(deep, photometric="miniswhite"), window=(0, 4095)).input
    torch.testing.assert_close(got, 1 - planes(deep) / 4095)


@pytest.mark.parametrize(
    ("deep", "function"),
    [
        (values(top=65535), lambda picture: planes(picture) / 65535),
        (values(), lambda picture: planes(picture.resize((8, 8), Image.Resampling.NEAREST)) / 4095),
        (values(top=999, dtype=np.int16, low=-1000), lambda picture: planes(np.asarray(picture) + 1000) / 2000),
        (values(3), lambda picture: planes(picture) / 4095),
        (values(top=65535), v1.Compose([lambda picture: np.asarray(picture, np.float32) / 65535, v1.ToTensor()])),
    ],
    ids=["16 bits", "as a PIL image", "signed", "colour", "inside a Compose"],
)
def test_a_plain_function_gets_the_files_own_values(deep, function):
    bands = deep.shape[2]
    wanted = function(deep if bands == 3 else Image.open(io.BytesIO(tiff(deep))))
    result = look(tiff(deep), bands, function, mask=Box(0, 0, 7, 12), metrics="localisation")
    torch.testing.assert_close(result.input, wanted)
    assert result.scores["gradient"].mask_area == 0.5


@pytest.mark.parametrize(
    "preprocess",
    [
        v1.ToTensor(),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        lambda picture: v1.ToTensor()(picture.convert("L")),
        lambda picture: planes(picture) / 255,
    ],
    ids=["v1", "v2", "converts", "divides by 255"],
)
def test_what_is_written_for_8_bits_gets_a_picture_from_black_to_white(preprocess):
    for deep, window, top in (
        (values(top=65535), None, 65535),
        (values(), (0, 4095), 4095),
        (values() / 4095, None, 1),
    ):
        got = look(deep, preprocess=preprocess, window=window).input
        torch.testing.assert_close(got, planes(deep) / top, atol=0.51 / 255, rtol=0)
    with pytest.raises(InputError, match="window"):
        look(values(), preprocess=preprocess)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("bands", "dtype"), [(2, np.uint8), (3, np.uint16), (4, np.uint8), (13, np.uint16)])
def test_every_band_of_a_tiff_reaches_the_model(bands, dtype, planar):
    scene = values(bands, top := np.iinfo(dtype).max, dtype)
    layout = {"photometric": "rgb" if bands in (3, 4) else "minisblack", "planarconfig": 1 + planar}
    layout |= {"extrasamples": ["unspecified"]} if bands == 4 else {}
    img = tiff(scene.transpose(2, 0, 1) if planar else scene, **layout)
    torch.testing.assert_close(look(img, bands).input, planes(scene) / top)
    torch.testing.assert_close(look(img, bands, v1.ToTensor()).input, planes(scene) / top, atol=0.002, rtol=0)
    if bands in (3, 4):
        torch.testing.assert_close(look(img, 3).input, planes(scene[..., :3]) / top)
    else:
        with pytest.raises(InputError, match=f"takes 3 channels, and the picture has {bands} bands"):
            look(img, 3)


def test_a_missing_band_is_not_made_up():
    with pytest.raises(InputError, match="takes 4 channels, and the picture has 3 bands"):
        look(values(3, 255, np.uint8), 4, v1.ToTensor())


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_plain_one(orientation):
    plain, tag = values(3, 255, np.uint8), {"extratags": [(274, "H", 1, orientation)]}
    assert torch.equal(look(tiff(plain * np.uint16(257), **tag), 3).input, look(tiff(plain, **tag), 3).input)


def test_a_deep_tiff_that_only_pillow_can_unpack():
    deep = values(top=65535)
    Image.fromarray(deep[..., 0]).save(buffer := io.BytesIO(), "TIFF", compression="tiff_lzw")
    torch.testing.assert_close(look(buffer.getvalue()).input, planes(deep) / 65535)


def test_a_truncated_deep_file_is_refused():
    for whole in (tiff(values(3, 65535)), png(values(3, 65535))):
        with pytest.raises(InputError, match="truncated"):
            look(whole[:-200], 3)


def test_a_study_keeps_its_window(tmp_path):
    images, out = {"a": values(), "b": values(top=4000)}, tmp_path / "out"
    with pytest.raises(InputError, match="window"):
        cheap(images, out)
    cheap(images, out, window=(0, 4095), limit=1)
    with refused(out, "changed window"):
        cheap(images, out, window=(0, 16383))
    wanted = cheap(images, tmp_path / "whole", window=(0, 4095)).to_frame()
    assert cheap(images, out).to_frame().input_digest.tolist() == wanted.input_digest.tolist()


@pytest.mark.parametrize(("side", "value"), [(1, 65535), (1, 40000), (20, 65535)])
def test_a_hot_pixel_or_a_marker_does_not_hide_12_bit_data(side, value):
    values = np.random.default_rng(0).integers(0, 4096, (64, 64), dtype=np.uint16)
    values[:side, :side] = value
    with pytest.raises(InputError, match=r"window=\(0, 4095\)"):
        run(img=values, methods="gradient", metrics="sparseness")


def test_a_small_bright_object_on_black_needs_no_window():
    values = np.zeros((64, 64), np.uint16)
    values[0, :3] = 50000
    result = run(img=values, methods="gradient", metrics="sparseness", preprocess="0..1")
    assert float(result.input.max()) == pytest.approx(50000 / 65535)
