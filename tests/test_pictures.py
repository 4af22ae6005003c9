import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.support import Wired, cnn, has_note, image, linear, pixels, run
from xai_widgets import InputError, Method
from xai_widgets.images.read import read_image

RGB = pixels()
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def look(img, model=None, **settings):
    return run(model, img, methods="gradient", n_samples=1, **settings)


def encoded(picture, kind, **options):
    buffer = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(buffer, kind, **options)
    return buffer.getvalue()


def at_its_end(data):
    file = io.BytesIO(data)
    file.read()
    return file


FORMS = {
    "array": lambda a: a,
    "CHW": lambda a: a.transpose(2, 0, 1),
    "batch of one": lambda a: a[None],
    "negative strides": lambda a: a[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "Fortran order": np.asfortranarray,
    "uint16": lambda a: a.astype(np.uint16) * 257,
    "big-endian": lambda a: (a.astype(np.uint16) * 257).astype(">u2"),
    "float": lambda a: (a / 255).astype(np.float32),
    "opaque RGBA": lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
    "HWC tensor": torch.from_numpy,
    "CHW tensor": lambda a: torch.from_numpy(a).permute(2, 0, 1),
    "PIL": Image.fromarray,
    "PNG": lambda a: encoded(a, "PNG"),
    "file": lambda a: at_its_end(encoded(a, "BMP")),
    "TIFF": lambda a: encoded(a, "TIFF"),
    "CMYK": lambda a: encoded(Image.fromarray(a).convert("CMYK"), "TIFF"),
    "WebP": lambda a: encoded(a, "WEBP", lossless=True),
    "animation": lambda a: encoded(a, "PNG", save_all=True, append_images=[Image.fromarray(255 - a)]),
}


@pytest.mark.parametrize("form", FORMS)
@given(height=st.integers(5, 20), width=st.integers(5, 20), seed=st.integers(0, 999))
def test_every_form_gives_the_same_pixels(form, height, width, seed):
    array = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    np.testing.assert_array_equal(read_image(FORMS[form](array)).pixels, array)


def test_a_path_in_any_script_reaches_the_model_normalised_and_is_shown_as_it_was(tmp_path):
    path = tmp_path / "猫 é.PNG"
    path.write_bytes(encoded(RGB, "PNG"))
    result = look(str(path))
    torch.testing.assert_close(result.input, (torch.from_numpy(RGB).permute(2, 0, 1) / 255 - MEAN) / STD)
    np.testing.assert_array_equal(result.record.picture, RGB)
    assert has_note(result, "preprocessed as imagenet")


STORED_AS = {2: np.fliplr, 3: lambda a: np.rot90(a, 2), 4: np.flipud, 5: lambda a: a.swapaxes(0, 1), 6: np.rot90}
STORED_AS |= {7: lambda a: np.rot90(a, 2).swapaxes(0, 1), 8: lambda a: np.rot90(a, -1)}


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if kind == "TIFF" else {"quality": 98}
    data = encoded(np.ascontiguousarray(STORED_AS[orientation](RGB)), kind, exif=exif, **options)
    for source in (data, Image.open(io.BytesIO(data))):
        assert np.abs(read_image(source).pixels.astype(int) - RGB).mean() < 5


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_keeps_its_depth(kind):
    deep = np.linspace(0, 65535, 12 * 14).astype(np.uint16).reshape(12, 14)
    if kind == "PPM":
        deep = deep.astype(np.int32)  # the only 16-bit PGM that Pillow 10 writes
    result = look(encoded(deep, kind), cnn(channels=1), preprocess="0..1")
    torch.testing.assert_close(result.input[0], torch.from_numpy(deep / 65535).float())
    with pytest.raises(InputError, match="12-bit"):
        look(encoded(deep // 16, kind))


def test_transparency_is_laid_over_white():
    half = np.dstack([RGB, np.full(RGB.shape[:2], 51, np.uint8)])
    for source in (encoded(half, "PNG"), half / 255):
        assert np.abs(read_image(source).pixels - (0.2 * RGB + 0.8 * 255)).max() <= 0.51
    palette = Image.fromarray(RGB).quantize(8)
    shown = read_image(encoded(palette, "GIF", transparency=0)).pixels
    clear = np.asarray(palette) == 0
    assert (shown[clear] == 255).all()
    np.testing.assert_array_equal(shown[~clear], np.asarray(palette.convert("RGB"))[~clear])


def test_an_embedded_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    shown = read_image(encoded(RGB[..., ::-1].copy(), "PNG", icc_profile=swapped)).pixels
    assert np.abs(shown.astype(int) - RGB).max() <= 1


def test_the_first_declared_convolution_is_only_a_hint():
    net = torch.nn.ModuleList([torch.nn.Conv2d(8, 4, 1), cnn().features])
    model = Wired(lambda net, x: net[0](net[1](x)).mean((2, 3)), net)
    assert look(RGB, model, preprocess="0..1").input.shape == (3, 20, 24)
    with pytest.raises(InputError, match="takes 5 channels"):
        look(RGB, cnn(channels=5))


def test_an_unknown_model_gets_a_size_that_it_runs_on():
    assert look(pixels(shape=(300, 400, 3)), linear((1, 28, 28)), preprocess="0..1").input.shape == (1, 28, 28)
    assert look(pixels(shape=(300, 400, 3))).input.shape == (3, 224, 224)
    assert look(pixels(shape=(5, 40000, 3))).input.shape == (3, 224, 224)


GEOMETRY = [v1.Resize(16), v1.CenterCrop((12, 16))]


@pytest.mark.parametrize(
    "steps",
    [
        [*GEOMETRY, v1.ToTensor(), v1.Normalize([0.1, 0.5, 0.9], [0.2, 0.3, 0.4])],
        [*GEOMETRY, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)],
        [*GEOMETRY, v1.Normalize([0.5] * 3, [0.5] * 3)],
        [*GEOMETRY, v1.ToTensor(), lambda x: x.flip(0) * 255 - 110],
    ],
    ids=["v1", "v2", "tensors only", "BGR"],
)
def test_preprocess_is_undone_for_display(steps):
    result = look(RGB, preprocess=v1.Compose(steps), baseline="black", perturbation="square", square_size=1)
    crop = np.asarray(v1.Compose(GEOMETRY)(Image.fromarray(RGB)))
    assert np.abs(result.record.picture.numpy().astype(int) - crop).max() <= 2
    black = look(np.zeros_like(RGB), preprocess=v1.Compose(steps)).input
    inside = result.draws("infidelity")[0] != 0
    torch.testing.assert_close((result.input - result.draws("infidelity")[0])[inside], black[inside], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "step",
    [v1.RandomHorizontalFlip(0.01), v2.RandomCrop(8), lambda im: im.rotate(np.random.default_rng().random() * 90)],
)
def test_random_preprocess_is_refused(step):
    with pytest.raises(InputError, match="random"):
        look(RGB, preprocess=v1.Compose([step, v1.ToTensor()]))


def test_a_float_tensor_is_never_normalised_again():
    raw, transform = torch.from_numpy(RGB).permute(2, 0, 1) / 255, v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])
    for x, warned in ((raw, True), (raw * 255, True), (transform(RGB), False)):
        result = look(x[None], preprocess=transform)
        assert torch.equal(result.input, x)
        assert has_note(result, "unnormalised") == warned
        np.testing.assert_array_equal(result.record.picture, RGB)


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


REFUSED = {
    "truncated": encoded(pixels(shape=(99, 99, 3)), "JPEG")[:900],
    "not a picture": b"<html>404</html>",
    "empty": b"",
    "DICOM": bytes(128) + b"DICM" + bytes(99),
    "HEIC": b"\0\0\0\x18ftypheic" + bytes(99),
    "NIfTI": bytes(344) + b"n+1\0",
    "150 megapixels": png_header(13000, 12000),
    "over the limit": png_header(60000, 60000),
    "4096×4096": torch.zeros(1).expand(3, 5000, 5000),
    "No such file": "no/such/picture.png",
    "folder": ".",
    "NaN": image() * float("nan"),
    "NaN or infinite": np.full((8, 8, 3), np.inf),
    "batch of 2": image(shape=(2, 3, 8, 8)),
    "compare": [RGB, RGB],
    "volume": np.zeros((30, 30, 30), np.uint8),
    "channels could come first or last": np.zeros((3, 20, 3), np.uint8),
    "range is ambiguous": RGB.astype(float),
    "has 2 channels, but the model takes 3": image(shape=(2, 8, 8)),
    "of type dict": {},
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_pictures_name_the_cause(words, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(InputError, match=words):
        look(REFUSED[words])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_huge_picture_is_refused_before_a_transform_inflates_it():
    sizes = []

    def to_tensor(picture):
        sizes.append(picture.width)
        return v1.ToTensor()(picture)

    with pytest.raises(InputError, match="4096×4096"):
        look(np.zeros((5000, 5000), np.uint8), preprocess=to_tensor)
    assert max(sizes) < 5000


def test_one_channel_and_non_square_inputs_keep_their_orientation():
    x = image(shape=(1, 10, 22))
    result = run(
        cnn(channels=1), x, methods=["gradcam", "gbp", Method(lambda _, inputs, __: inputs, "echo", "gradient")]
    )
    assert {tuple(attribution.shape) for attribution in result.attributions.values()} == {(1, 10, 22)}
    assert torch.equal(result.attributions["echo"], x)
