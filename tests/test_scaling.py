"""A model that does not say how its pictures are scaled: the refusal, the names, and studies begun on a guess."""

import shutil
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image

from tests import release_program
from tests.study_support import album, cheap, refused, watched
from tests.support import cnn, image, pixels, run, seeded
from xai_widgets import InputError, Result, Study, StudyExplorer, compare
from xai_widgets.cli import main
from xai_widgets.models.loading.libraries import torchvision_models

PICTURE = pixels()
UNIT = torch.from_numpy(PICTURE).permute(2, 0, 1) / 255
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
INPUTS = {"imagenet": (UNIT - MEAN) / STD, "0..1": UNIT, "centred": 2 * UNIT - 1, "0..255": 255 * UNIT}
NAMES = r'"imagenet".*"0\.\.1".*"centred".*"0\.\.255"'
QUICK = {"methods": "gradient", "metrics": "sparseness"}


@pytest.mark.parametrize("name", INPUTS)
def test_a_name_gives_its_formula_and_is_stored(name, tmp_path):
    result = run(cnn(), PICTURE, preprocess=name, **QUICK)
    torch.testing.assert_close(result.input, INPUTS[name])
    assert torch.equal(result.record.picture, torch.from_numpy(PICTURE))
    assert Result.open(result.save(tmp_path / "a.json")).settings.preprocess == name


def test_without_one_every_entrance_refuses_and_lists_the_names(tmp_path, capsys):
    with pytest.raises(InputError, match=NAMES):
        run(cnn(), PICTURE)
    with pytest.raises(InputError, match=NAMES):
        cheap([PICTURE], tmp_path / "out", preprocess=None)
    assert not (tmp_path / "out/manifest.json").exists()
    Image.fromarray(PICTURE).save(path := tmp_path / "a.png")
    command = ["explain", str(path), "--model", "tests.support:cnn", "--out", str(tmp_path / "a.json")]
    command += ["--methods", "gradient", "--metrics", "sparseness"]
    assert main(command) == 2
    assert '"centred"' in capsys.readouterr().err
    assert main([*command, "--preprocess", "centred"]) == 0
    torch.testing.assert_close(Result.open(tmp_path / "a.json").input, INPUTS["centred"])


def test_a_study_keeps_its_name(tmp_path):
    images, out = {"a": PICTURE, "b": pixels(1)}, tmp_path / "out"
    cheap(images, out, preprocess="centred", limit=1)
    with refused(out, "changed preprocess"):
        cheap(images, out, preprocess="0..1")
    wanted = cheap(images, tmp_path / "whole", preprocess="centred").to_frame()
    assert cheap(images, out, preprocess=None).to_frame().input_digest.tolist() == wanted.input_digest.tolist()


def test_a_study_of_tensors_asks_once_it_gets_pictures(tmp_path):
    images, out = {"tensor": image()}, tmp_path / "out"
    cheap(images, out, preprocess=None)
    with refused(out, NAMES):
        cheap({"picture": PICTURE}, out, preprocess=None)
    cheap(images | {"picture": PICTURE}, out, preprocess="0..1")
    with refused(out, "changed preprocess"):
        cheap(images | {"picture": PICTURE}, out, preprocess="imagenet")


class Dividing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = release_program.network()

    def forward(self, x):
        return self.net(x / 255)


@pytest.mark.parametrize("named", [None, {"plain": "imagenet", "dividing": "0..255"}])
def test_a_released_study_goes_on_with_its_guess_and_its_noise(named, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "fixtures/study-v2-guessed", tmp_path / "out")
    models = {"plain": release_program.network(), "dividing": Dividing().eval()}
    images = {str(seed): release_program.picture(seed) for seed in range(3)}
    before = Study.open(out).to_frame().set_index(["model", "image"])
    for model in models:
        explorer = StudyExplorer(out, models=models, images=images).explore(model, "0")
        assert explorer.wait().scores["gradient"].infidelity == pytest.approx(before.infidelity[model, "0"], rel=1e-2)
        explorer.close()
    settings = {"out": out, "n_samples": 4, "progress": False}
    with refused(out, "changed preprocess"):
        compare(models, images, preprocess={"plain": "0..1"}, **settings)
    rows = compare(models, images, preprocess=named, **settings).to_frame().set_index(["model", "image"])
    for model, name in (("plain", "imagenet"), ("dividing", "0..255")):
        row = rows.loc[model, "2"]
        alone = run(models[model], images["2"], preprocess=name, noise_std=0.03, seed=row.seed, methods="gradient")
        assert row.infidelity == pytest.approx(alone.scores["gradient"].infidelity, rel=1e-2)


def retrained():
    return seeded(lambda: torchvision.models.squeezenet1_1(num_classes=2))


def test_a_torchvision_model_with_its_own_head_is_asked_about(tmp_path):
    torch.save(retrained().state_dict(), tmp_path / "best.pt")
    for model in (retrained(), torch.nn.Sequential(retrained()), f"torchvision:squeezenet1_1@{tmp_path}/best.pt"):
        with pytest.raises(InputError, match=f"head of its own.*{NAMES}"):
            run(model, PICTURE, **QUICK)


@pytest.mark.parametrize("answer", [None, "imagenet", torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()])
def test_a_study_that_was_begun_on_torchvisions_preprocessing_goes_on_with_it(tmp_path, answer):
    photos, out = album(tmp_path / "photos", 2), tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torchvision_models, "_has_own_head", lambda model: False)  # as the earlier releases had it
        cheap(photos, out, retrained(), preprocess=None, limit=1, batch_size=1)
    with refused(out, "changed preprocess"):
        cheap(photos, out, retrained(), preprocess="0..1")
    with watched() as cells:
        rows = cheap(photos, out, retrained(), preprocess=answer, batch_size=1).to_frame()
    assert (len(cells), rows.input_size.tolist()) == (1, ["224×224"] * 2)
    assert Study.open(out, models={"a": retrained()}).select(limit=1).save(tmp_path / "page.html").exists()
