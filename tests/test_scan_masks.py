"""A mask lands on the voxels that it was drawn on, whatever its grid and the preprocessing, or is refused."""

import numpy as np
import pytest
import torch
from scipy import ndimage, signal
from torch.nn import functional as F

from tests.scans import AFFINE, SERIES_AFFINE, dicom, nibabel, nifti, placed, scored, series, stored
from xai_widgets import Box, InputError

SHAPE = (12, 16, 20)
LESION = np.zeros(SHAPE, bool)
LESION[2:6, 8:14, 4:10] = True
# A body on an empty background, in which the lesion alone is bright, so that the input shows where it went.
BODY = np.pad(stored(shape=(10, 12, 14)) // 15 + 300, ((2, 0), (4, 0), (2, 4)))
VOLUME = np.where(LESION, BODY + 700, BODY).astype(np.uint16)


def assert_on_the_lesion(result, least=1.0):
    x, mask = result.input[0].cpu(), result.record.mask.cpu()
    bright = x > x.min() + 0.66 * (x.max() - x.min())
    assert float((bright & mask).sum() / (bright | mask).sum()) >= least


def test_every_orientation_and_a_finer_grid_are_aligned(tmp_path, caplog):
    file, folder = nifti(tmp_path / "a.nii", VOLUME), series(tmp_path / "ct", VOLUME)
    generator = np.random.default_rng(0)
    for img, affine in [(file, AFFINE), (folder, SERIES_AFFINE)] * 3:
        turn = np.column_stack([generator.permutation(3), generator.choice([-1, 1], 3)])
        turned = nibabel.Nifti1Image(LESION.astype(np.uint8), affine).as_reoriented(turn)
        assert_on_the_lesion(scored(img, mask=turned))
    halved = np.diag([0.5, 0.5, 0.5, 1])
    halved[:3, 3] = -0.25
    labels = np.kron(LESION * 2 + np.roll(LESION, 6, 0), np.ones((2, 2, 2))).astype(np.float32)
    mask = nifti(tmp_path / "fine.nii.gz", labels, AFFINE @ halved)
    assert_on_the_lesion(scored(file, mask=mask, mask_label=2))
    with pytest.raises(InputError, match="mask_label"):
        scored(file, mask=mask)
    assert not caplog.records


def test_a_dicom_picture_takes_a_box_or_its_slice_of_a_nifti_mask(tmp_path):
    file = dicom(tmp_path / "a.dcm", VOLUME[3], bits=12, **placed(3))
    for mask in (Box(4, 8, 10, 14), nifti(tmp_path / "mask.nii", LESION.astype(np.uint8), SERIES_AFFINE)):
        for preprocess in ("0..1", "raw"):
            assert_on_the_lesion(scored(file, preprocess, 2, mask=mask))


def test_a_mask_that_cannot_be_placed_is_refused(tmp_path):
    file, labels, far = nifti(tmp_path / "a.nii", VOLUME), LESION.astype(np.uint8), AFFINE.copy()
    far[0, 3] += 4
    for affine, words in ((np.eye(4), "without its position"), (None, "without its position"), (far, "only 50%")):
        with pytest.raises(InputError, match=words):
            scored(file, mask=nifti(tmp_path / "mask.nii", labels, affine))
    with pytest.raises(InputError, match="without its position"):
        scored(nifti(tmp_path / "b.nii", VOLUME, np.diag([1, 2, 3, 1])), mask=nibabel.Nifti1Image(labels, np.eye(4)))
    for img in (VOLUME, torch.rand(1, *SHAPE)):
        with pytest.raises(InputError, match="cannot be aligned"):
            scored(img, mask=nifti(tmp_path / "mask.nii", labels))
    with pytest.raises(InputError, match="The mask has shape"):
        scored(file, lambda values: values.T[::-1], mask=LESION.T)


def to_content(values):
    return values[ndimage.find_objects((values > 0).astype(int))[0]]


def standardised(values):
    return np.where(values > 0, (values - values[values > 0].mean()) / values[values > 0].std(), -1)


@pytest.mark.parametrize(
    ("preprocess", "least"),
    [
        (lambda values: values[::-1, :, ::-1] / 1000, 1),
        (lambda values: np.pad(values.T[2:, 3:], 2), 1),
        (lambda values: standardised(to_content(values)), 1),
        (lambda values: F.interpolate(values[None, None], (18, 24, 10), mode="trilinear"), 0.85),
        (lambda values: ndimage.zoom(to_content(values) / 1000, 1.5), 0.85),
    ],
)
def test_a_mask_follows_a_function(tmp_path, preprocess, least):
    assert_on_the_lesion(scored(nifti(tmp_path / "a.nii", VOLUME), preprocess, mask=LESION), least)


def test_a_mask_follows_monai(tmp_path):
    t = pytest.importorskip("monai.transforms")
    steps = [t.CropForeground(), t.Orientation("LPI"), t.Spacing((1.5, 1, 1)), t.NormalizeIntensity(), t.SpatialPad(24)]
    mask = nifti(tmp_path / "mask.nii", LESION.astype(np.uint8), SERIES_AFFINE)
    assert_on_the_lesion(scored(series(tmp_path / "ct", VOLUME), t.Compose(steps), mask=mask), 0.8)
    # These two move voxels, but not the affine with them.
    shift = t.Affine(translate_params=(1 / 3, 0, 0), normalized=True, mode="nearest", image_only=True)
    for step in (t.Lambda(lambda image: image.flip(1)), shift):
        assert_on_the_lesion(scored(VOLUME, t.Compose([t.Flip(1), step]), mask=LESION))


@pytest.mark.parametrize("region", [LESION, BODY > 0])
def test_a_mask_lands_where_monai_puts_the_label(tmp_path, region):
    t, keys = pytest.importorskip("monai.transforms"), ["image", "label"]
    files = {"image": nifti(tmp_path / "a.nii", VOLUME), "label": nifti(tmp_path / "b.nii", region.astype(np.uint8))}
    for steps in (
        [t.Spacingd(keys, (1.3, 1.7, 2.3), mode="nearest"), t.NormalizeIntensityd("image", nonzero=True)],
        [t.GaussianSmoothd("image", 2), t.Resized(keys, (9, 21, 15), mode=("area", "nearest-exact"))],
        [t.HistogramNormalized("image"), t.CenterSpatialCropd(keys, 8), t.SpatialPadd(keys, 14), t.Rotate90d(keys)],
    ):
        whole = t.Compose([t.LoadImaged(keys), t.EnsureChannelFirstd(keys), *steps, t.ToTensord(keys)])
        laid = scored(files["image"], whole, mask=files["label"]).record.mask.cpu()
        assert np.array_equal(laid, whole(files)["label"][0].numpy() > 0)


def by_percentiles(values):
    return np.interp(values, np.percentile(values, [1, 99]), [0, 1])


def but_for_zeros(values):
    return np.where(values > 0, standardised(values), 0)


@pytest.mark.parametrize("scaled", [by_percentiles, but_for_zeros])
def test_a_mask_of_the_whole_body_follows_a_normalisation(scaled):
    body = np.pad(stored(shape=(16, 18, 20)) + 300, 3)

    def resized(values):
        return ndimage.zoom(values * 1.0, 1.5, order=1)

    laid = scored(body, lambda values: resized(scaled(values)), mask=body > 0).record.mask.cpu().numpy()
    wanted = resized(body > 0) > 0.5
    assert (laid & wanted).sum() / (laid | wanted).sum() > 0.95


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda values: values[7:] / 1000,
        lambda values: ((values - values.mean()) / values.std())[7:],
        lambda values: np.roll(values, 3 - np.unravel_index(values.argmax(), SHAPE)[1], 1),
        lambda values: np.abs(np.fft.fftn(values)),
        lambda values: 1 - values / 1000,
    ],
)
def test_a_mask_that_cannot_follow_is_refused(preprocess):
    with pytest.raises(InputError, match="cannot follow"):
        scored(VOLUME, preprocess, mask=LESION)


def test_a_signals_mask_follows_a_resampling():
    leads, during = np.random.default_rng(0).normal(size=(2, 400)), np.arange(400) // 40 == 3
    result = scored(leads, lambda values: signal.resample_poly(values, 1, 4, axis=1), 1, 2, mask=during)
    assert result.record.mask.nonzero().flatten().tolist() == list(range(30, 40))
