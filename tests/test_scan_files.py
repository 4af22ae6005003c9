"""What the model gets from DICOM, NIfTI and NumPy files, against the standard's formulas and MONAI's own loading."""

import gzip
import io
import pickle
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision import transforms

from tests.explorers import rested, say, upload
from tests.scans import (
    CT,
    MARKS,
    SHAPE,
    UID,
    assert_input,
    dataset,
    dicom,
    net,
    nibabel,
    nifti,
    placed,
    pydicom,
    scored,
    series,
    stored,
)
from tests.support import has_note
from xai_widgets import InputError, MetricExplorer
from xai_widgets.images.read import read_image

VOLUME = stored()
PLANE = VOLUME[0]
WINDOW = {"WindowCenter": [40, 600], "WindowWidth": [801, 1500]}


def hounsfield(values):
    return values * 2.0 - 1024


def through_window(values):
    return np.clip((hounsfield(values) - 39.5) / 800 + 0.5, 0, 1)


def table(first, entries, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize(
    ("elements", "window", "wanted"),
    [
        (CT | WINDOW, None, through_window(PLANE)),
        (CT | WINDOW | {"photometric": "MONOCHROME1"}, None, 1 - through_window(PLANE)),
        (CT | WINDOW, (-1000, 1000), np.clip((hounsfield(PLANE) + 1000) / 2000, 0, 1)),
        ({"photometric": "MONOCHROME1"}, (0, 2000), 1 - PLANE / 2000),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, None, 1 / (1 + np.exp(-4 * (PLANE - 40.0) / 801))),
        ({"VOILUTSequence": table(500, np.arange(400) * 10, 12)}, None, np.clip(PLANE - 500.0, 0, 399) * 10 / 4095),
        ({"ModalityLUTSequence": table(0, np.arange(1500)[::-1], 16)}, (0, 1499), 1 - PLANE / 1499),
        ({"bits": 12, "WindowCenter": None, "WindowWidth": None}, None, PLANE / 4095),
    ],
)
def test_a_dicom_picture_goes_through_its_rescale_and_window(tmp_path, elements, window, wanted):
    assert_input(scored(dicom(tmp_path / "IM1", PLANE, **elements), "0..1", 2, window=window), wanted[None])


def test_8_bit_colour_and_compressed_pictures(tmp_path):
    grey, colour = (PLANE % 256).astype(np.uint8), (stored(shape=(8, 10, 3)) % 256).astype(np.uint8)
    assert_input(scored(dataset(grey, "MONOCHROME1"), "0..1", 2), 1 - grey[None] / 255)
    assert_input(scored(dataset(grey), "0..1", 2, window=(0, 510)), grey[None] / 510)
    packed = dataset(colour, "RGB")
    packed.compress(pydicom.uid.RLELossless)
    packed.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_input(scored((tmp_path / "a.dcm").read_bytes(), "0..1", 2, 3), colour.transpose(2, 0, 1) / 255)


def test_a_function_gets_a_pictures_own_values_unless_it_is_made_for_8_bits():
    picture = dataset(PLANE, **CT, **WINDOW)
    assert_input(scored(picture, lambda values: torch.from_numpy(values / 1000), 2), hounsfield(PLANE)[None] / 1000)
    for for_8_bits in (transforms.ToTensor(), lambda image: transforms.ToTensor()(image.convert("L"))):
        assert_input(scored(picture, for_8_bits, 2), through_window(PLANE)[None], 1 / 255)
    with pytest.raises(InputError, match="window="):
        scored(dataset(PLANE, **CT), "0..1", 2)


def test_a_series_is_ordered_by_position_with_each_slices_rescale(tmp_path):
    folder = series(tmp_path / "ct", VOLUME, InstanceNumber=1, **CT, **WINDOW)
    (folder / "notes.txt").write_text("no image")
    dicom(folder / "dose.dcm", PLANE, SOPClassUID=pydicom.uid.RTDoseStorage, SeriesInstanceUID=UID + "9")
    result = scored(folder, "0..1")
    assert_input(result, through_window(VOLUME)[None])
    assert result.record.spacing == (3, 2, 1)
    assert has_note(result, "(slice, row, column)")
    for index, plane in enumerate(VOLUME):
        dicom(tmp_path / "pet" / f"{9 - index}.dcm", plane, RescaleSlope=index + 1, RescaleIntercept=0, **placed(index))
    assert_input(scored(tmp_path / "pet"), [VOLUME * np.arange(1, 7)[:, None, None]])


def test_localisers_saved_screens_and_rounded_positions_leave_a_series_as_it_is(tmp_path):
    series(tmp_path, VOLUME, [round(0.625 * index, 1) / 3 for index in range(6)])
    dicom(tmp_path / "scout", PLANE.T.copy(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    dicom(tmp_path / "dose", PLANE, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, SeriesInstanceUID=UID + "9")
    assert_input(scored(tmp_path), [VOLUME])


def test_a_slow_drift_of_the_slices_is_refused(tmp_path):
    series(tmp_path, stored(shape=(21, 4, 4)), np.cumsum([1] * 11 + [1.0625] * 10).tolist())
    with pytest.raises(InputError, match="uneven"):
        scored(tmp_path)


def test_raw_values_keep_their_units_in_a_window():
    assert_input(scored(dataset(VOLUME, **CT), window=(-160, 240)), [hounsfield(VOLUME).clip(-160, 240)], 1e-4)


def test_a_tensor_of_monais_leaves_its_header_behind():
    volume = pytest.importorskip("monai.data").MetaTensor(torch.rand(1, *SHAPE), meta={"name": MARKS[0]})
    assert MARKS[0].encode() not in pickle.dumps(scored(volume, None).input)


def test_other_volumes_are_named_with_the_way_to_pass_them(tmp_path):
    for name in ("a.mgz", "a.img"):
        nibabel.save(nibabel.Nifti1Image(VOLUME.astype(np.int16), np.eye(4)), tmp_path / name)
        with pytest.raises(InputError, match=r"nibabel\.load"):
            scored(tmp_path / name)
        assert_input(scored(nibabel.load(tmp_path / name)), [VOLUME])


def group(**sequences):
    made = pydicom.Dataset()
    for name, elements in sequences.items():
        setattr(made, name, [pydicom.Dataset()])
        made[name][0].update(elements)
    return made


def test_frames_are_ordered_by_position_if_they_have_one():
    assert_input(scored(dataset(VOLUME)), [VOLUME])
    order = [3, 0, 5, 1, 4, 2]
    shared = group(PlaneOrientationSequence=placed(0), PixelMeasuresSequence=placed(0), FrameVOILUTSequence=WINDOW)
    own = [group(PlanePositionSequence=placed(index), PixelValueTransformationSequence=CT) for index in order]
    enhanced = dataset(VOLUME[order], SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=own)
    assert_input(scored(enhanced, "0..1"), [through_window(VOLUME)])
    with pytest.raises(InputError, match="takes a picture"):
        scored(enhanced, "0..1", 2)


@pytest.mark.parametrize(
    ("places", "extra", "words"),
    [
        ([0, 1, 2, 4, 5, 6], None, "missing slices.*slices 3 and 4 are 6 mm"),
        ([0, 1, 2, 3, 4.3, 5.6], None, "uneven"),
        ([0, 1, 2, 2, 3, 4], None, "duplicate slices"),
        (None, {"SeriesInstanceUID": UID + "7"}, "2 series, of 6, 1 files"),
        (None, {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "orientation"),
        (None, {"ImagePositionPatient": None}, "cannot be ordered"),
        (None, {"WindowCenter": 5, "WindowWidth": 9}, "different windows"),
    ],
)
def test_an_unclear_series_is_refused(tmp_path, places, extra, words):
    series(tmp_path, VOLUME, places)
    if extra:
        dicom(tmp_path / "more.dcm", PLANE, **placed(6) | extra)
    with pytest.raises(InputError, match=words) as caught:
        scored(tmp_path, "0..1")
    assert not any(mark in str(caught.value) for mark in MARKS)


def test_a_series_travels_to_a_worker_without_its_header(tmp_path):
    sent = pickle.dumps(read_image(series(tmp_path / "ct", VOLUME, **CT, **WINDOW)))
    assert not any(mark.encode() in sent for mark in MARKS)
    assert_input(scored(pickle.loads(sent), "0..1"), [through_window(VOLUME)])


def test_nifti_and_numpy_give_their_libraries_arrays(tmp_path):
    image = nibabel.Nifti2Image(VOLUME.astype(">i2"), np.diag([1.0, 2, 3, 1]), nibabel.Nifti2Header(endianness=">"))
    image.header.set_slope_inter(2, -1024)
    image.to_filename(tmp_path / "scaled.nii")
    assert_input(scored(tmp_path / "scaled.nii"), [hounsfield(VOLUME)])
    np.save(tmp_path / "a.npy", np.asfortranarray(VOLUME))
    file = nifti(tmp_path / "a.nii.gz", VOLUME[..., None])
    for img in (file, file.read_bytes(), nibabel.load(file), tmp_path / "a.npy", VOLUME, VOLUME[None]):
        assert_input(scored(img, "z-score"), [(VOLUME - VOLUME.mean()) / VOLUME.std()])
        assert_input(scored(img, "centred", window=(0, 1500)), [VOLUME / 750 - 1])
    assert scored(file).record.spacing == (1, 2, 3)


def test_a_volumes_scaling_is_never_guessed(tmp_path):
    file = nifti(tmp_path / "a.nii", VOLUME)
    with pytest.raises(InputError, match=r'does not say.*"z-score"'):
        scored(file, None)
    with pytest.raises(InputError, match="window="):
        scored(file, "0..1")


def test_the_model_decides_what_an_array_or_a_fourth_axis_is(tmp_path):
    leads = np.random.default_rng(0).random((12, 40), np.float32)
    np.save(tmp_path / "ecg.npy", leads.T)
    for img in (leads, tmp_path / "ecg.npy"):
        assert_input(scored(img, "raw", 1, 12), leads)
    assert_input(scored(tmp_path / "ecg.npy", "0..1", 2), [leads.T])
    four = stored(shape=(*SHAPE, 2))
    file = nifti(tmp_path / "four.nii", four)
    for preprocess in ("raw", lambda values: values, lambda values: np.moveaxis(values, 3, 0)):
        assert_input(scored(file, preprocess, channels=2), np.moveaxis(four, 3, 0))
    assert_input(scored(file, lambda values: values[..., 1]), [four[..., 1]])
    with pytest.raises(InputError, match="fourth axis"):
        scored(file)


def test_a_function_gets_the_array_and_the_spacing_follows_it(tmp_path):
    file, seen = nifti(tmp_path / "a.nii", stored(shape=(8, 16, 24))), []

    def turned(values):
        seen.append(values)
        return F.interpolate(torch.from_numpy(values.T / 1500)[None, None], (24, 8, 16))

    assert scored(file, turned).record.spacing == (3, 4, 0.5)
    assert seen[0].dtype == np.uint16
    assert np.array_equal(seen[0], stored(shape=(8, 16, 24)))
    with pytest.raises(InputError, match="random"):
        scored(file, lambda values: values[::-1] if np.random.random() < 0.3 else values)


@pytest.mark.parametrize("kind", ["nifti", "series", "picture"])
def test_monai_transforms_give_what_they_give_in_training(tmp_path, kind):
    t = pytest.importorskip("monai.transforms")
    axes = 2 if kind == "picture" else 3
    if kind == "picture":
        file = dicom(tmp_path / "a.dcm", PLANE, **CT, **WINDOW, **placed(0))
    else:
        file = nifti(tmp_path / "a.nii.gz", VOLUME) if kind == "nifti" else series(tmp_path / "ct", VOLUME, **CT)
    load = {"reader": "NibabelReader" if kind == "nifti" else "PydicomReader"}
    steps = [t.Orientation("RAS"), t.Spacing((1.5, 2, 2))] if axes == 3 else []
    steps += [t.Flip(0), t.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True)]
    whole = t.Compose([t.LoadImage(**load), t.EnsureChannelFirst(), *steps])
    forms = [whole, t.Compose(steps), t.Compose([t.EnsureChannelFirst(channel_dim="no_channel"), *steps])]
    for preprocess in forms + ([lambda values: t.Compose(steps)(values[None])] if axes == 3 else []):
        assert_input(result := scored(file, preprocess, axes), whole(file))
    assert result.record.spacing == (pytest.approx((1.5, 2, 2)) if axes == 3 else None)
    keys = ["label", "image"]
    keyed = t.Compose([t.LoadImaged(keys, ensure_channel_first=True, **load), t.Flipd(keys, 1)])
    assert_input(scored(file, keyed, axes), keyed({"image": file, "label": file})["image"])
    with pytest.raises(InputError, match="random"):
        scored(file, t.Compose([t.LoadImage(), t.RandFlip(0.001)]), axes)


def test_a_file_cut_off_anywhere_is_refused_without_its_header(tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    files = [dicom(tmp_path / "a.dcm", VOLUME), *(nifti(tmp_path / name, VOLUME) for name in ("a.nii", "a.nii.gz"))]
    for file in (*files, tmp_path / "a.npy"):
        content = file.read_bytes()
        for length in range(len(content) - 1, 8, -23):
            file.write_bytes(content[:length])
            with pytest.raises(InputError, match="truncated") as caught:
                read_image(file)
            assert not any(mark in str(caught.value) for mark in MARKS)


def test_a_flipped_bit_in_a_packed_file_is_noticed(tmp_path):
    packed = bytearray(gzip.compress(nifti(tmp_path / "a.nii", VOLUME).read_bytes(), compresslevel=0))
    packed[-20] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read_image(packed)
    # One in a compressed stream can also make it longer.
    longer = gzip.compress((tmp_path / "a.nii").read_bytes() + bytes(100))
    with pytest.raises(InputError, match="damaged"):
        read_image(longer[:-8] + packed[-8:])


def test_too_large_a_file_is_refused_from_its_header(tmp_path):
    header, array = nibabel.Nifti1Header(), io.BytesIO()
    header.set_data_shape((1024, 1024, 1025))
    np.lib.format.write_array_header_1_0(array, {"descr": "<f4", "fortran_order": False, "shape": (1024, 1024, 1025)})
    frames = dicom(tmp_path / "a.dcm", VOLUME, Rows=1024, Columns=1024, NumberOfFrames=1025)
    slices = series(tmp_path / "ct", stored(shape=(8, 2, 2)), Rows=12000, Columns=12000)
    for img in (gzip.compress(header.binaryblock + bytes(4)), array.getvalue(), frames, slices):
        with pytest.raises(InputError, match="over the limit of 1024×1024×1024"):
            read_image(img)


def test_a_missing_library_or_decoder_is_named(tmp_path, monkeypatch):
    packed = dataset(PLANE, PixelData=pydicom.encaps.encapsulate([b"\xff\xd8"]))
    packed.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLossless
    monkeypatch.setattr(pydicom.pixels.get_decoder(pydicom.uid.JPEGLossless), "_available", {})
    with pytest.raises(InputError, match=r"JPEG Lossless.*pip install pylibjpeg"):
        read_image(packed)
    for library, file in (("pydicom", dicom(tmp_path / "IM1", PLANE)), ("nibabel", nifti(tmp_path / "a.nii", VOLUME))):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(InputError, match=r"xai-widgets\[medical\]"):
            read_image(file)


def test_the_explorer_takes_an_upload_and_asks_for_its_scaling(tmp_path, device):
    explorer = MetricExplorer(net(), torch.rand(1, *SHAPE), methods="gradient", metrics="sparseness", device=device)
    try:
        upload(explorer, "a.nii.gz", nifti(tmp_path / "a.nii.gz", VOLUME).read_bytes())
        assert [option["name"] for option in rested(explorer)["scalings"]] == ["min-max", "z-score", "raw"]
        say(explorer, "preprocess", name="raw")
        assert_input(explorer.wait(), [VOLUME])
    finally:
        explorer.close()
