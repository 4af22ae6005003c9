"""Reading masks, and following the picture's resize and crop."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.test_pictures import encoded
from xai_widgets import Box, InputError, examples
from xai_widgets.images.mask import lay_over, read_mask
from xai_widgets.images.read import read_image
from xai_widgets.images.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe
from xai_widgets.images.transform import Transform

ROWS, COLUMNS = np.mgrid[:60, :90]
DISC = np.hypot(ROWS - 24, COLUMNS - 38) < 13
RING = ~DISC & (np.hypot(ROWS - 24, COLUMNS - 38) < 16)
WHITE = DISC.astype(np.uint8) * 255
VOC = (DISC * 12 + RING * 255).astype(np.uint8)
PHOTO = np.array(examples.photo("coffee").resize((90, 60)))


def coloured(inside, outside):
    return np.where(DISC[..., None], inside, outside).astype(np.uint8)


def with_palette(indices, colours, **options):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for index in range(256) for value in colours.get(index, (0, 0, 0))])
    return encoded(image, "PNG", **options)


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file


def turned(array, kind="PNG"):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(array).copy(), kind, exif=exif)


VOC_FILE = with_palette(VOC, {12: (64, 0, 128), 255: (224, 224, 192)})
EXACT = {
    "booleans": DISC,
    "nested lists": DISC.tolist(),
    "int64": DISC.astype(np.int64),
    "floats": DISC.astype(np.float32),
    "a label": DISC * 7,
    "probabilities": np.where(DISC, 0.93, 0.04),
    "(1, H, W) tensor": torch.from_numpy(DISC)[None],
    "(1, 1, H, W) bfloat16": torch.from_numpy(DISC)[None, None].bfloat16(),
    "(3, H, W) tensor": torch.from_numpy(WHITE).expand(3, -1, -1),
    "(H, W, 1)": WHITE[..., None],
    "ToTensor of 0/1": torch.from_numpy(DISC) / 255,
    "PIL": Image.fromarray(WHITE),
    "1 bit": encoded(DISC, "PNG"),
    "0/1": encoded(DISC.astype(np.uint8), "PNG"),
    "0/255": encoded(WHITE, "PNG"),
    "16-bit 0/1": encoded(DISC.astype(np.uint16), "PNG"),
    "16-bit": encoded(DISC.astype(np.uint16) * 65535, "PNG"),
    "RGB 0/1": encoded(coloured([1, 1, 1], 0), "PNG"),
    "dark blue": encoded(coloured([0, 0, 3], 0), "PNG"),
    "opaque RGBA": encoded(coloured([255] * 4, [0, 0, 0, 255]), "PNG"),
    "black on clear": encoded(coloured([0, 0, 0, 255], [255, 255, 255, 0]), "PNG"),
    "tinted layer": encoded(coloured([255, 0, 0, 100], 0), "PNG"),
    "cut-out": encoded(np.dstack([PHOTO, WHITE]), "PNG"),
    "clear margin": encoded(np.dstack([WHITE, (COLUMNS > 5) * np.uint8(255)]), "PNG"),
    "palette": with_palette(DISC, {1: (128, 0, 0)}),
    "palette, white first": with_palette(~DISC, {0: (255, 255, 255)}),
    "palette without black": with_palette(DISC, {0: (68, 1, 84), 1: (253, 231, 36)}),
    "palette of blacks": with_palette(DISC, {}),
    "palette, clear": with_palette(~DISC, {0: (0, 0, 0), 1: (9, 9, 9)}, transparency=1),
    "GIF": encoded(WHITE, "GIF"),
    "VOC": VOC_FILE,
    "VOC as an array": VOC,
    "VOC through ToTensor": torch.from_numpy(VOC) / 255,
    "VOC as RGB": Image.open(io.BytesIO(VOC_FILE)).convert("RGB"),
    "npy": as_npy(DISC),
    "EXIF": turned(WHITE),
}
SOFT = {
    **{f"JPEG {quality}": encoded(WHITE, "JPEG", quality=quality) for quality in (30, 75, 100)},
    **{
        f"array of JPEG {q}": np.array(Image.open(io.BytesIO(encoded(WHITE, "JPEG", quality=q)))) for q in (30, 75, 100)
    },
    "red JPEG": encoded(coloured([128, 0, 0], 0), "JPEG"),
    "WebP": encoded(WHITE, "WEBP"),
    "feathered": Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1.5)),
    "feathered GIF": encoded(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1.5)), "GIF"),
    "resized floats": np.array(Image.fromarray(WHITE).filter(ImageFilter.BoxBlur(1))) / 255,
}


def inside(mask, *labels):
    return lay_over(read_mask(mask), torch.zeros(3, 60, 90), None, labels or None).region


def overlap(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("form", EXACT)
def test_every_form_gives_the_same_mask(form):
    assert np.array_equal(inside(EXACT[form]), DISC)


@pytest.mark.parametrize("form", SOFT)
def test_blurred_masks_are_cut_at_half_with_a_note(form):
    mask = read_mask(SOFT[form])
    assert overlap(inside(mask), DISC) > 0.95
    assert "soft edges" in mask.notes[0]


def test_files_are_read_and_guesses_are_noted(tmp_path):
    (tmp_path / "a.png").write_bytes(VOC_FILE)
    np.save(tmp_path / "a.npy", DISC)
    assert np.array_equal(read_mask(str(tmp_path / "a.npy")).region, DISC)
    assert "Pascal VOC" in read_mask(tmp_path / "a.png").notes[0]
    assert read_mask(EXACT["0/255"]).notes == ()


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (DISC & False, "is empty"),
        (encoded(WHITE * 0, "PNG"), "is empty"),
        (with_palette(WHITE * 0, {0: (68, 1, 84)}), "is empty"),
        ([], "empty list"),
        ((10, 10, 30, 30), "Box"),
        ([Box(0, 0, 5, 5), (1, 2, 3, 4)], "list of boxes"),
        (DISC + 1, "1, 2 and no 0"),
        (coloured([255, 0, 0], 255), "no black"),
        (PHOTO, "photo"),
        (np.stack([DISC, ~DISC]), "several masks"),
        (np.stack([DISC, RING, ~DISC]), "several masks"),
        (np.where(DISC, np.nan, 0), "NaN"),
        (DISC * 2 - 1, "negative"),
        (EXACT["0/255"][:80], "truncated"),
        (as_npy(np.array([{}])), "objects"),
        ("missing.png", "Cannot open"),
        ({"segmentation": []}, "type dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_mask_is_refused_with_its_cause(mask, words):
    with pytest.raises(InputError, match=words):
        inside(mask)


@pytest.mark.parametrize(
    ("edges", "words"), [((30, 30, 20, 20), "width"), ((0.1, 0.2, 0.5, 1), "shares"), ((0, 0, None, 3), "right")]
)
def test_a_box_in_another_convention_is_refused(edges, words):
    with pytest.raises(InputError, match=words):
        Box(*edges)


def laid_mask(mask, step, img=PHOTO):
    picture = read_image(img)
    step = step if isinstance(step, Recipe) else Transform(step, None)
    return lay_over(read_mask(mask), step(picture), (picture, step))


def laid(mask, step, img=PHOTO):
    return torch.tensor(laid_mask(mask, step, img).region)


def test_boxes_hold_the_pixels_of_a_slice():
    wanted = torch.zeros(60, 90, dtype=torch.bool)
    wanted[5:20, 10:30] = wanted[50:, 80:] = True
    boxes = [Box(*torch.tensor([10.2, 5, 29.9, 20])), Box(80, 50, 200, 60)]
    mask = lay_over(read_mask(boxes), torch.zeros(3, 60, 90), None)
    assert np.array_equal(mask.region, wanted)
    assert ["cut to fit" in note for note in mask.notes] == [True]
    with pytest.raises(InputError, match="no pixel of the 90×60"):
        laid(Box(90, 0, 95, 5), v1.ToTensor())


def processor():
    from transformers import BitImageProcessor

    return BitImageProcessor(size={"shortest_edge": 45}, crop_size={"height": 40, "width": 40})


def standardised(x):
    return (x - x.mean()) / x.std()


CROP = [v1.Resize(45), v1.CenterCrop(40)]
SQUASH = [v1.Resize((48, 48), v1.InterpolationMode.BICUBIC)]
# Each preprocessing, and the same geometry alone.
STEPS = {
    "Recipe": (lambda: Recipe(IMAGENET_MEAN, IMAGENET_STD, (40, 40), (45, 45), "bicubic"), CROP),
    "squashing Recipe": (lambda: Recipe((0.0,), (1.0,), (48, 48), squash=True), SQUASH),
    "v1": (lambda: v1.Compose([*CROP, v1.ToTensor(), v1.Normalize(IMAGENET_MEAN, IMAGENET_STD)]), CROP),
    "v2": (lambda: v2.Compose([v2.ToImage(), v2.Resize((48, 48)), v2.ToDtype(torch.float32, scale=True)]), SQUASH),
    "Hugging Face": (processor, [v1.Resize(45), lambda image: image.crop((13, 2, 53, 42))]),  # it rounds down
    "inverted grey": (lambda: v1.Compose([*CROP, v1.Grayscale(), v1.ToTensor(), lambda x: 1 - x]), CROP),
    "own statistics": (lambda: v1.Compose([*SQUASH, v1.ToTensor(), standardised]), SQUASH),
    "autocontrast": (lambda: v1.Compose([ImageOps.autocontrast, *CROP, v1.ToTensor()]), CROP),
    "mirrored": (lambda: v1.Compose([ImageOps.mirror, *CROP, v1.ToTensor()]), [ImageOps.mirror, *CROP]),
    "white padding": (lambda: v1.Compose([v1.Pad((0, 15), 255), *SQUASH, v1.ToTensor()]), [v1.Pad((0, 15)), *SQUASH]),
    "grey padding": (lambda: v1.Compose([v1.Pad(9, 128), v1.ToTensor()]), [v1.Pad(9)]),
    "enlarged": (lambda: v1.Compose([v1.Resize(300, v1.InterpolationMode.LANCZOS), v1.ToTensor()]), [v1.Resize(300)]),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_mask_follows_its_picture(name):
    step, geometry = STEPS[name]
    assert overlap(laid(DISC, step()), np.array(v1.Compose(geometry)(Image.fromarray(WHITE))) > 127) > 0.96


@given(st.integers(18, 60), st.integers(6, 40), st.integers(6, 12), st.sampled_from(["Recipe", "v1", "mirrored"]))
def test_a_box_stays_on_the_sticker_that_it_marks(left, top, side, name):
    picture, step = PHOTO // 4, STEPS[name][0]()
    picture[top : top + side, left : left + side] = 255
    x = step(read_image(picture)) if name == "Recipe" else step(Image.fromarray(picture))
    brightness = (x[0] - x[0].min()) / (x[0].max() - x[0].min())
    covered = laid(Box(left, top, left + side, top + side), step, picture)
    assert covered[brightness > 0.75].all()
    assert not covered[brightness < 0.4].any()


@pytest.mark.parametrize("name", STEPS)
def test_a_mask_that_the_crop_mostly_cuts_off_gets_a_note(name):
    step, geometry = STEPS[name]
    crops = name == "Hugging Face" or CROP[-1] in geometry  # these keep columns 18 to 71
    masks = {
        "a quarter is kept": ([Box(0, 10, 24, 50)], crops),
        "one small box of two is kept": ([Box(40, 25, 50, 35), Box(76, 10, 88, 50)], crops),
        "three quarters are kept": ([Box(10, 10, 42, 50)], False),
        "a speck": ([Box(43, 28, 47, 32)], False),
    }
    for case, (boxes, is_noted) in masks.items():
        assert any("Over half" in note for note in laid_mask(boxes, step()).notes) == is_noted, case


def test_a_crop_that_leaves_out_the_middle_is_followed():
    corner = v1.Compose([lambda image: image.crop((0, 0, 20, 20)), v1.ToTensor()])
    assert laid(Box(2, 2, 12, 12), corner).sum() == 100


def test_the_pictures_size_wins_over_the_inputs():
    zoom = Recipe((0.0,), (1.0,), (40, 40), (80, 80))
    mask = np.zeros((40, 40), bool)
    mask[10:20, 10:20] = True
    assert laid(mask, zoom, PHOTO[:40, :40]).nonzero()[[0, -1]].tolist() == [[0, 0], [19, 19]]
    assert np.array_equal(laid(mask, zoom), mask)


def test_a_mask_refers_to_the_upright_picture():
    assert np.array_equal(laid(DISC, v1.ToTensor(), turned(PHOTO, "JPEG")), DISC)
    with pytest.raises(InputError, match="sides are swapped"):
        laid(np.rot90(DISC), v1.ToTensor(), turned(PHOTO, "JPEG"))


def test_a_mask_of_another_size_or_outside_the_crop_is_refused():
    with pytest.raises(InputError, match="mask is 45×30, but the picture is 90×60 and the model's input is 40×40"):
        laid(DISC[::2, ::2], STEPS["v1"][0]())
    with pytest.raises(InputError, match="the crop cuts it off"):
        laid(Box(0, 0, 8, 8), STEPS["v1"][0]())
    with pytest.raises(InputError, match="Pass the picture itself"):
        lay_over(read_mask(DISC), torch.zeros(3, 40, 40), None)


def around_the_brightest(image):
    row, column = np.unravel_index(np.array(image.convert("L")).argmax(), (image.height, image.width))
    return image.crop((column - 25, row - 25, column + 25, row + 25))


@pytest.mark.parametrize("mask", [DISC, Box(40, 30, 44, 34)], ids=["disc", "speck"])
@pytest.mark.parametrize(
    "step",
    [
        [lambda image: image.crop(image.getbbox()), *SQUASH, v1.ToTensor()],
        [lambda image: image.crop(image.getbbox()), v1.ToTensor()],
        [around_the_brightest, v1.ToTensor()],
        [v1.ToTensor(), lambda x: torch.fft.fft2(x).abs()],
        [lambda image: image.filter(ImageFilter.FIND_EDGES), v1.ToTensor(), lambda x: x[:, 1:-1, 1:-1]],
    ],
    ids=["trimmed", "trimmed to any size", "centred on content", "spectrum", "edges"],
)
def test_geometry_that_cannot_be_followed_is_refused(step, mask):
    with pytest.raises(InputError, match="cannot follow preprocess"):
        laid(mask, v1.Compose(step), PHOTO * ((ROWS > 8) & (COLUMNS > 20))[..., None])


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ([[58, 28, 78, 48]], r"Box\(\*row\)"),
        (torch.tensor([[0, 0, 9.5, 7], [3, 4, 20, 20]]), r"Box\(\*row\)"),
        (DISC * 0.4 + RING * 0.01, "empty.*those above 0.5"),
        (coloured((253, 231, 36), (68, 1, 84)), "cmap='gray'"),
    ],
)
def test_a_refusal_names_the_real_cause(mask, words):
    with pytest.raises(InputError, match=words):
        inside(mask)
