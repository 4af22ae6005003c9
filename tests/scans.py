"""Writes DICOM and NIfTI files whose headers are full of marked patient data, and makes models that take them."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import DEVICE, seeded
from xai_widgets import evaluate

pydicom, nibabel = pytest.importorskip("pydicom"), pytest.importorskip("nibabel")

MARKS = ("Zzmark", "19370412", "8675309")
UID = "1.2.826.0.1.8675309."
SHAPE = (6, 8, 10)
AFFINE = np.array([[-1.0, 0, 0, 40], [0, 2, 0, -30], [0, 0, 3, 7], [0, 0, 0, 1]])
CT = {"RescaleSlope": 2, "RescaleIntercept": -1024}


def stored(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(0, 1500, shape).astype(np.uint16)


def dataset(values, photometric="MONOCHROME2", bits=None, **elements):
    made = pydicom.Dataset()
    made.SOPClassUID, made.StudyInstanceUID, made.SeriesInstanceUID = pydicom.uid.CTImageStorage, UID + "1", UID + "2"
    made.PatientName, made.PatientID, made.SeriesDescription = "Zzmark^Ann", "Zzmark", "Zzmark"
    made.PatientBirthDate = made.StudyDate = "19370412"
    made.set_pixel_data(values, photometric, bits or 8 * values.itemsize)
    made.SOPInstanceUID = made.file_meta.MediaStorageSOPInstanceUID = UID + "3"
    made.update(elements)
    return made


def dicom(path, values, *more, **elements):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset(values, *more, **elements).save_as(path, enforce_file_format=True)
    return path


def placed(index):
    """A sagittal slice, so that the order is that of no coordinate's rise."""
    return {
        "ImagePositionPatient": [20 - 3 * index, -5, 11],
        "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
        "PixelSpacing": [2, 1],
    }


SERIES_AFFINE = np.array([[3.0, 0, 0, -20], [0, 0, -1, 5], [0, -2, 0, 11], [0, 0, 0, 1]])  # of those, in RAS


def series(folder, values, places=None, **elements):
    """The files are named by UIDs, in another order than the slices'."""
    names = np.random.default_rng(0).permutation(len(values))
    for index, (name, place) in enumerate(zip(names, places or range(len(values)), strict=True)):
        dicom(folder / f"{UID}{name}", values[index], **{"InstanceNumber": index, **placed(place), **elements})
    return folder


def nifti(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(values, affine)
    image.header["descrip"] = image.header["aux_file"] = image.header["db_name"] = b"Zzmark 19370412"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Zzmark"))
    image.to_filename(path)
    return path


def net(axes=3, channels=1):
    conv, pool = getattr(nn, f"Conv{axes}d"), getattr(nn, f"AdaptiveAvgPool{axes}d")
    return seeded(
        lambda: nn.Sequential(conv(channels, 4, 3, padding=1), nn.ReLU(), pool(1), nn.Flatten(), nn.Linear(4, 3))
    )


def scored(img, preprocess="raw", axes=3, channels=1, **settings):
    metrics = "localisation" if "mask" in settings else "sparseness"
    settings = {"methods": "gradient", "metrics": metrics, "progress": False, "device": DEVICE} | settings
    return evaluate(net(axes, channels), img, preprocess=preprocess, **settings)


def assert_input(result, wanted, tolerance=1e-5):
    wanted = torch.as_tensor(np.array(wanted, np.float32))
    torch.testing.assert_close(result.input.cpu(), wanted, atol=tolerance, rtol=1e-5)
