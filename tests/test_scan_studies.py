"""Studies, recommendations and commands on medical files; and that nothing of a header is written anywhere."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.explorers import rested
from tests.scans import CT, MARKS, SERIES_AFFINE, SHAPE, UID, assert_input, dicom, net, nifti, scored, series, stored
from xai_widgets import InputError, MetricExplorer, Study, StudyExplorer, compare, recommend
from xai_widgets.cli import main

WINDOW = {"WindowCenter": 40, "WindowWidth": 801}
REGION = np.zeros(SHAPE, np.uint8)
REGION[:3, :4] = 1


def study_of(images, out, axes=3, **settings):
    usual = {"methods": ["gradient"], "metrics": ["sparseness"], "preprocess": "z-score", "progress": False}
    return compare({"net": net(axes)}, images, out=out, batch_size=7, **usual | settings)


def sparseness(study):
    return study.to_frame().set_index("image").sparseness.to_dict()


def reopened(study, image):
    widget = StudyExplorer(study)
    try:
        return widget.explore("net", image).wait()
    finally:
        widget.close()


def alone(img, *more):
    return pytest.approx(scored(img, *more).scores["gradient"].sparseness, rel=1e-4)


def test_dicom_files_are_pictures_or_slices_as_the_model_has_it(tmp_path):
    folder = series(tmp_path / "ct", stored(), **CT, **WINDOW)
    (folder / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (folder / "README").write_text("no image")
    pictures = study_of(folder, tmp_path / "flat", 2, preprocess="0..1")
    assert sparseness(pictures) == {file.name: alone(file, "0..1", 2) for file in folder.glob("1.*")}
    assert sparseness(study_of(folder, tmp_path / "deep")) == {"ct": alone(folder, "z-score")}
    with pytest.raises(InputError, match="changed window"):
        study_of(folder, tmp_path / "flat", 2, preprocess="0..1", window=(0, 65535))


def test_series_with_masks_resume_and_reopen(tmp_path):
    images, out = tmp_path / "scans", tmp_path / "out"
    for seed, name in enumerate(("ill/a", "well/b")):
        series(images / name, stored(seed))
        nifti(images / f"{name}_seg.nii.gz", REGION, SERIES_AFFINE)
    options = {"masks": images, "metrics": ["localisation"], "truth": "folders", "labels": ["ill", "well", "other"]}
    study_of(images, out, limit=1, **options)
    frame = study_of(images, out, **options).to_frame().sort_values("image")
    assert frame[["image", "truth_label", "mask_area"]].values.tolist() == [
        ["ill/a", "ill", 0.25],
        ["well/b", "well", 0.25],
    ]
    wanted = scored(images / "well/b", "z-score")
    assert_input(reopened(Study.open(out, models={"net": net()}), "well/b"), wanted.input)
    moved = images.rename(tmp_path / "moved")
    result = reopened(Study.open(out, models={"net": net()}, images=moved, masks=moved), "well/b")
    assert np.array_equal(result.record.mask.cpu(), REGION)
    series(moved / "well/b", stored(9))
    with pytest.raises(InputError, match="has changed"):
        reopened(Study.open(out, models={"net": net()}, images=moved), "well/b")


def test_folders_globs_and_tables_of_volumes(tmp_path):
    for seed, name in enumerate("ab"):
        nifti(tmp_path / "nii" / f"{name}.nii.gz", stored(seed))
        nifti(tmp_path / "nii" / f"{name}_mask.nii.gz", REGION)
        series(tmp_path / "dicom" / name, stored(seed))
        (tmp_path / "npy").mkdir(exist_ok=True)
        np.save(tmp_path / "npy" / f"{name}.npy", stored(seed))
    pd.DataFrame({"scan": ["dicom/a", "dicom/b"], "outline": "nii/a_mask.nii.gz"}).to_csv(
        tmp_path / "t.csv", index=False
    )
    wanted = [alone(stored(seed), "z-score") for seed in range(2)]
    for number, images in enumerate(("nii", "npy", "dicom/*", "t.csv")):
        study = study_of(str(tmp_path / images), tmp_path / f"out{number}")
        assert [value for _, value in sorted(sparseness(study).items())] == wanted
    study = study_of(tmp_path / "nii", tmp_path / "named", targets={"a": 2, "b": 1})
    assert study.to_frame().sort_values("image").target.tolist() == [2, 1]


def test_another_function_is_noticed(tmp_path):
    folder, out = nifti(tmp_path / "nii" / "a.nii", stored()).parent, tmp_path / "out"
    study_of(folder, out, preprocess=lambda values: values.clip(0, 900) / 1000)
    study_of(folder, out, preprocess=lambda values: np.minimum(values, 900).clip(0) / 1000)
    for other in (lambda values: values.clip(0, 1000) / 1000, lambda values: values.clip(0, 900)[::-1] / 1000):
        with pytest.raises(InputError, match="changed preprocess"):
            study_of(folder, out, preprocess=other)


def test_recommend_and_the_command(tmp_path):
    for seed in range(3):
        series(tmp_path / "scans" / str(seed), stored(seed))
    nifti(tmp_path / "scans/0_seg.nii.gz", REGION, SERIES_AFFINE)
    Image.new("L", (8, 8)).save(tmp_path / "scans/1/preview.jpg")
    choice = recommend(net(), tmp_path / "scans", methods=["gradient"], preprocess="z-score", progress=False)
    assert choice.images == 3
    model = "--model=tests.scans:net"
    flags = ["--methods=gradient", "--metrics=sparseness", "--preprocess=0..1", "--window=-5,1500"]
    assert main(["explain", str(tmp_path / "scans/0"), model, f"--out={tmp_path}/a.json", *flags]) == 0
    assert main(["compare", f"--images={tmp_path}/scans", model, f"--out={tmp_path}/out", *flags]) == 0
    assert sorted(sparseness(Study.open(tmp_path / "out"))) == ["0", "1", "2"]


def unpacked(file):
    """The file's bytes, and those of whatever is compressed in it."""
    content = file.read_bytes()
    if file.suffix == ".parquet":
        content += repr(pq.read_table(file).to_pydict()).encode()
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    return content + (gzip.decompress(content) if file.suffix == ".gz" else b"")


def test_nothing_of_a_header_is_written(tmp_path, capsys, caplog, recwarn):
    images, out = tmp_path / "scans", tmp_path / "out"
    series(images / "good", stored(), **CT, **WINDOW)
    nifti(images / "volume.nii", stored(1))
    nifti(tmp_path / "masks" / "good.nii", REGION, SERIES_AFFINE)
    dicom(series(images / "two", stored(2)) / "more", stored()[0], SeriesInstanceUID=UID + "5")
    cut = series(images / "cut", stored(3)) / f"{UID}2"
    cut.write_bytes(cut.read_bytes()[:-9])
    for name, old, new in (("slope", b"2.03125 ", b"Zzmark  "), ("colour", b"MONOCHROME2", b"MONOCZzmark")):
        file = dicom(images / name / "a.dcm", stored(4), RescaleSlope="2.03125", RescaleIntercept=0)
        file.write_bytes(file.read_bytes().replace(old, new))
    study = study_of(images, out / "study", masks=tmp_path / "masks", metrics=["sparseness", "localisation"])
    assert sorted(study.to_frame().dropna(subset="error").image) == ["colour/a.dcm", "cut", "slope/a.dcm", "two"]
    for suffix in ("html", "csv", "md"):
        study.save(out / f"study.{suffix}")
    picture = scored(dicom(images / "flat.dcm", stored()[0], **CT, **WINDOW), "0..1", 2)
    for index, result in enumerate((picture, reopened(study, "good"), reopened(study, "volume.nii"))):
        for suffix in ("json", "npz", "html", "svg", "csv"):
            result.save(out / f"{index}.{suffix}")
    explorer = MetricExplorer(net(), images / "good", preprocess="0..1", methods="gradient", metrics="sparseness")
    shown = [rested(explorer), capsys.readouterr(), caplog.text, [str(one.message) for one in recwarn]]
    explorer.close()
    (out / "shown.txt").write_text(repr(shown))
    assert all(mark.encode() in unpacked(cut) for mark in MARKS)
    for file in filter(lambda file: file.is_file(), out.rglob("*")):
        assert not [mark for mark in MARKS if mark.encode() in unpacked(file)], file
