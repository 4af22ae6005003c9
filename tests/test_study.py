import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

from tests.browser.hosts import ROOT
from tests.support import METRICS, Wired, cnn, image, own_gradient, pixels, run, spied
from tests.test_exports import FIXTURES
from xai_widgets import InputError, Method, Study, StudyExplorer, compare
from xai_widgets.study.run import runner as run_module
from xai_widgets.study.store.folder import Store

QUICK = {"n_samples": 3, "ig_steps": 4, "preprocess": "imagenet"}
NUMBERS = ["model", "image", "method", "target", "seed", *METRICS]


def fill(folder, count, start=0):
    for index in range(start, start + count):
        path = folder / ("cats", "dogs")[index % 2] / f"{index:03d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(index, (16, 16, 3))).save(path)
    return folder


@pytest.fixture
def photos(tmp_path):
    return fill(tmp_path / "photos", 6)


def study(images, out, models=None, **settings):
    return compare(models or {"a": cnn()}, images, out=out, progress=False, **QUICK | settings)


def assert_same_rows(got, wanted, tolerance=1e-6):
    pd.testing.assert_frame_equal(got.to_frame()[NUMBERS], wanted.to_frame()[NUMBERS], rtol=tolerance, atol=1e-14)


def assert_no_duplicates(out):
    assert not pd.read_parquet(out / "rows").duplicated(["model", "image", "method"]).any()


def stored_bytes(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


@pytest.fixture
def computed(monkeypatch):
    """The pairs of model and image that runs compute."""
    pairs, compute = [], run_module.compute

    def recording(bench, task, *tick):
        pairs.extend((task.model, request.image.name) for request in task.requests)
        return compute(bench, task, *tick)

    monkeypatch.setattr(run_module, "compute", recording)
    return pairs


def test_any_row_repeats_with_evaluate(photos, tmp_path):
    for name in (".hidden.png", "__MACOSX/x.png", "cats/._000.png", "Thumbs.db", "notes.txt"):
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_bytes(b"junk")
    builds = []
    models = {"a": cnn(), "b": lambda: builds.append(1) or cnn(1), "c": "tests.support:cnn"}
    frame = study(photos, tmp_path / "out", models, layer={"b": "features.2"}).to_frame()
    assert (len(frame), frame.error.count(), len(builds)) == (3 * 6 * 3, 0, 1)
    assert frame.seed.nunique() == 6
    for row in frame[frame.model == "b"].itertuples():
        result = run(cnn(1), photos / row.image, seed=row.seed, layer="features.2", **QUICK)
        assert (row.target, row.confidence) == (result.target, pytest.approx(result.predictions[0].probability))
        for metric in METRICS:
            wanted = getattr(result.scores[row.method], metric)
            assert getattr(row, metric) == pytest.approx(
                np.nan if wanted is None else wanted, rel=5e-3, abs=1e-12, nan_ok=True
            )


def test_order_sharding_and_source_change_nothing(photos, tmp_path):
    whole = study(photos, tmp_path / "whole")
    assert_same_rows(study(sorted(photos.rglob("*.png"), reverse=True), tmp_path / "list"), whole)
    assert_same_rows(study(f"{photos}/**/*.png", tmp_path / "glob"), whole)
    for part in ("1/3", "2/3", "3/3"):
        study(photos, tmp_path / "shards", shard=part)
    assert_same_rows(Study.open(tmp_path / "shards"), whole)
    assert_no_duplicates(tmp_path / "shards")
    tensors = [image(seed) for seed in range(3)]
    assert_same_rows(study(tensors, tmp_path / "one"), study(tensors[::-1], tmp_path / "other"))


@pytest.mark.parametrize(
    ("settings", "per_image"),
    [
        ({"metrics": ["infidelity", "sensitivity"]}, 3 * 4),  # draws × path steps
        ({"metrics": ["removal"], "methods": ["gradient"], "removal_samples": 1}, 4 * 8),  # maps and controls × passes
    ],
)
def test_small_images_share_batches(tmp_path, settings, per_image):
    model, sizes = spied()
    study([image(seed) for seed in range(16)], tmp_path, {"a": model}, batch_size=600, **settings)
    assert max(sizes) == 16 * per_image


def test_only_what_is_new_is_computed(photos, tmp_path, computed):
    out = tmp_path / "out"
    first = set(study(photos, out, limit=2).to_frame().image)
    assert first < set(study(photos, out, limit=4).to_frame().image)
    study(photos, out)
    assert len(computed) == len(set(computed)) == 6
    computed.clear()
    fill(photos, 1, start=6)
    Image.fromarray(pixels(99, (16, 16, 3))).save(photos / "dogs/001.png")
    models = {"a": cnn(), "b": cnn(1)}
    resumed = study(photos, out, models)
    assert sorted(image for model, image in computed if model == "a") == ["cats/006.png", "dogs/001.png"]
    assert_same_rows(resumed, study(photos, tmp_path / "fresh", models))
    assert_no_duplicates(out)
    computed.clear()
    study(photos / "cats", out, models)
    study(shutil.copytree(photos, tmp_path / "moved"), out, models)
    assert computed == []


def test_a_study_inside_its_image_folder_skips_its_own_reports(photos):
    study(photos, photos / "out").save(photos / "out/report.png")
    assert study(photos, photos / "out").to_frame().image.nunique() == 6
    (photos / "out/manifest.json").unlink()
    with pytest.raises(InputError, match="rows but no manifest"):
        study(photos, photos / "out")


def test_namesakes_from_another_folder_do_not_replace_rows(tmp_path):
    for name, seed in (("train", 1), ("test", 2)):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels(seed)).save(tmp_path / name / "0.png")
        frame = study(tmp_path / name, tmp_path / "out").to_frame()
    assert set(frame.image) == {"0.png", "../test/0.png"}


def scaled(factor):
    return Method(
        lambda model, inputs, targets: factor * own_gradient(model, inputs, targets), name="mine", kind="gradient"
    )


def test_a_study_that_normalised_twice_is_not_continued(photos, tmp_path):
    models = {"a": Wired(lambda m, x: m(2 * x - 1))}
    study(photos, tmp_path / "out", models, limit=1, preprocess="imagenet")
    with pytest.raises(InputError, match="changed preprocess"):
        study(photos, tmp_path / "out", models, preprocess=None)


def test_a_study_of_tensors_outlives_a_change_in_the_preprocessing(tmp_path):
    models, tensors = {"a": Wired(lambda m, x: m(2 * x - 1))}, [image(seed) for seed in range(3)]
    study(tensors, tmp_path / "out", models, limit=1, preprocess="centred")
    resumed = study(tensors, tmp_path / "out", models)
    assert_same_rows(resumed, study(tensors, tmp_path / "fresh", models), tolerance=1e-3)
    assert "data:image" in resumed.select().save(tmp_path / "page.html").read_text()


def own(factor=1, mean=0.5):
    return {
        "methods": ["ig", scaled(factor)],
        "preprocess": transforms.Compose([transforms.ToTensor(), lambda x: x - mean]),
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"noise_std": 0.5}, "noise_std was 0.03 and is now 0.5"),
        ({"seed": 1}, "seed was 0"),
        ({"methods": ["ig"]}, "methods were"),
        ({"models": {"a": cnn(1)}}, "changed weights"),
        ({"models": {"a": cnn(activation=torch.nn.GELU)}}, "changed architecture"),
        ({"layer": "features.2"}, "changed layer"),
        ({"targets": [0] * 6}, "targets were not given"),
        (own(mean=0.4), "changed preprocess"),
        (own(factor=2), "method mine has changed"),
    ],
)
def test_a_different_run_is_refused_and_nothing_is_touched(photos, tmp_path, change, words):
    out = tmp_path / "out"
    study(photos, out, limit=2, **own())
    before = stored_bytes(out)
    with pytest.raises(InputError, match=words):
        study(photos, out, **own() | change)
    assert stored_bytes(out) == before
    assert len(study(photos, out, **own(factor=1.0)).to_frame()) == 12  # other code, the same maps


def test_failures_become_error_rows_and_can_be_retried(photos, tmp_path):
    (photos / "cats/broken.png").write_bytes(b"no picture")
    flag = tmp_path / "fixed"

    def flaky(model, inputs, targets):
        flag.read_text()
        return inputs

    settings = {"methods": ["gradient", Method(flaky, kind="relevance")]}
    first = study(photos, tmp_path / "out", **settings)
    assert first.summary().table.errors.tolist() == [1, 7]
    assert "8 error rows" in first.summary().status
    flag.touch()
    assert study(photos, tmp_path / "out", **settings).to_frame().error.count() == 8
    frame = study(photos, tmp_path / "out", retry_errors=True, **settings).to_frame()
    assert set(frame.image[frame.error.notna()]) == {"cats/broken.png"}
    assert_no_duplicates(tmp_path / "out")


def test_one_image_that_breaks_the_model_spares_its_batch(tmp_path):
    def forward(net, x):
        if (x.flatten(1).mean(1) > 50).any():
            raise RuntimeError("too bright")
        return net(x)

    images = {"a": image() + 100, "b": image(1), "c": image(2)}
    frame = study(images, tmp_path / "out", {"m": Wired(forward)}).to_frame()
    assert frame.groupby("image").error.count().to_dict() == {"a": 3, "b": 0, "c": 0}
    with pytest.raises(InputError, match=r"Model m: .*map of features"):
        study(images, tmp_path / "other", {"m": cnn().features})
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("fault", ["interrupt", "full disk"])
def test_a_stopped_run_resumes(tmp_path, monkeypatch, computed, fault):
    photos, out, calls = fill(tmp_path / "photos", 90), tmp_path / "out", []
    owner, name = (run_module, "compute") if fault == "interrupt" else (os, "fsync")
    real = getattr(owner, name)

    def failing(*arguments):
        calls.append(1)
        if len(calls) > (3 if fault == "interrupt" else 4):  # three small files come before the first rows
            raise KeyboardInterrupt if fault == "interrupt" else OSError(28, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing)
        with pytest.raises(KeyboardInterrupt if fault == "interrupt" else InputError):
            study(photos, out)
    kept = Study.open(out).to_frame().image.nunique()
    assert 0 < kept <= 64
    assert f"Unfinished: {kept} of 90" in Study.open(out).summary().status
    computed.clear()
    resumed = study(photos, out)
    assert len(computed) == 90 - kept
    assert_same_rows(resumed, study(photos, tmp_path / "calm"))


def test_kill_9_and_a_second_run_leave_the_folder_sound(tmp_path):
    photos, out = fill(tmp_path / "photos", 100), tmp_path / "out"
    script = f"""
import time
from tests.test_study import *
write = Store.write_shard
Store.write_shard = lambda *arguments: (write(*arguments), time.sleep(600))
study({str(photos)!r}, {str(out)!r}, **own())
"""
    process = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT)
    try:
        while not Store(out).shards():
            assert process.poll() is None
            time.sleep(0.1)
        with pytest.raises(InputError, match="Another run"):
            study(photos, out, **own())
        study(photos, out, shard="0/2", **own())
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert_same_rows(study(photos, out, **own()), study(photos, tmp_path / "calm", **own()))
    assert_no_duplicates(out)


def test_a_dataset_gives_images_and_targets(photos, tmp_path):
    model = {"a": cnn(classes=2)}
    frame = study(
        datasets.ImageFolder(photos, transforms.ToTensor()), tmp_path / "a", model, targets="dataset"
    ).to_frame()
    assert (frame.target == frame.image.str.startswith("dogs")).all()
    assert (frame.correct == (frame.target == frame.predicted)).all()
    tensors = torch.utils.data.TensorDataset(image(shape=(3, 3, 16, 16)))
    assert set(study(tensors, tmp_path / "b").to_frame().image) == {"0", "1", "2"}
    with pytest.raises(InputError, match="augmentation"):
        study(datasets.ImageFolder(photos, transforms.RandomCrop(8)), tmp_path / "c")


def test_the_version_1_study_opens_and_resumes(tmp_path, computed):
    out = shutil.copytree(FIXTURES / "study-v1", tmp_path / "old")
    images = {f"image {seed}": image(seed) for seed in range(3)}
    assert len(Study.open(out).to_frame()) == 2 * 3
    resumed = study(images, out)
    assert computed == [("a", "image 2")]
    assert_same_rows(resumed, study(images, tmp_path / "new"), tolerance=1e-2)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Study.open(out)


def test_opening_a_study_runs_no_code_that_it_names(photos, tmp_path):
    (tmp_path / "net.py").write_text(f"from tests.support import cnn\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    spec = f"{tmp_path / 'net.py'}:cnn"
    row = study(photos, tmp_path / "out", {"mine": spec}).to_frame().iloc[1]
    (tmp_path / "ran").unlink()
    opened = Study.open(tmp_path / "out")
    with pytest.raises(InputError, match=r"models=\{'mine': model\}"):
        StudyExplorer(opened).explore("mine", row.image)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match="other weights"):
        StudyExplorer(opened, models={"mine": cnn(1)}).explore("mine", row.image)
    result = StudyExplorer(opened, models={"mine": spec}).explore("mine", row.image).wait()
    assert result.scores[row.method].infidelity == pytest.approx(row.infidelity, rel=1e-3)
