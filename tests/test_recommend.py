import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from tests.support import NASTY, Wired, cnn, image, own_gradient, seeded, spied
from tests.test_exports import assert_nothing_overlaps
from xai_widgets import InputError, Method, compare, evaluate, recommend
from xai_widgets.cli import main
from xai_widgets.study.inputs.items import stable_number

SHAPE = (3, 14, 14)
MODEL = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(588, 50, bias=False)))
IMAGES = {f"image {seed}": image(seed, SHAPE) for seed in range(40)}
EXACT = ["gradient", "input_x_gradient"]  # on a linear model, the second is each pixel's true share


def choose(model=MODEL, images=IMAGES, **settings):
    return recommend(model, images, **{"ig_steps": 2, "progress": False} | settings)


@pytest.fixture(scope="module")
def choice():
    return choose()


def test_the_exact_method_is_found_among_those_that_work_on_the_model(choice):
    frame = choice.to_frame().set_index("method")
    assert (choice.method, choice.tied, choice.settled) == ("integrated_gradients", ("input_x_gradient",), True)
    assert set(frame.index) == {*EXACT, choice.method, "control: edges", "control: centre", "control: chance"}
    assert choice.images == frame.images[choice.method] == 8
    assert (frame.passes[choice.method], frame.behind[choice.method]) == (2, 0)
    assert re.fullmatch("behind Integrated Gradients|no better than .*", frame.why_it_left["gradient"])
    assert re.match(r"Use Integrated Gradients\. .* ahead of an edge detector .* That took 8 images", choice.text)


def test_its_gains_are_a_studys_on_the_same_images(choice, tmp_path):
    settings = {"methods": ["ig", "gradient"], "metrics": "removal", "removal_samples": 1, "ig_steps": 2}
    study = compare({"m": MODEL}, IMAGES, out=tmp_path, limit=choice.images, progress=False, **settings)
    wanted = study.to_frame().groupby("method").removal_gain.mean()
    assert choice.to_frame().set_index("method").removal_gain[wanted.index].tolist() == pytest.approx(wanted, rel=1e-4)


def test_its_line_of_code_gives_the_map(choice):
    x = image(99, SHAPE)
    found = eval(choice.code, {"evaluate": evaluate, "model": MODEL, "img": x})
    assert torch.allclose(found, x * MODEL[1].weight[MODEL(x[None]).argmax()].view(SHAPE), atol=1e-6)


def test_a_cnn_gets_cams_at_its_stages():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 3, 3, 2, 1), nn.ReLU(), cnn()))
    with torch.no_grad():
        model[2].head.bias.zero_()
    names = choose(model, [4 * image(seed, (3, 32, 32)) for seed in range(8)]).to_frame().method
    assert {"grad_cam", "guided_backprop"} <= set(names)
    assert names.str.startswith("grad_cam@").sum() == names.str.startswith("layer_cam@").sum() > 0


def test_a_map_that_ignores_the_head_is_shown_but_passed_over():
    def memorised(model, x, targets):
        return x * MODEL[1].weight.detach().to(x)[targets].view_as(x)

    def noisy(model, x, targets):
        slope = torch.autograd.grad(model(x.requires_grad_()).gather(1, targets[:, None]).sum(), x)[0]
        return x * (slope + slope.flip(3))

    methods = [Method(fn, name=fn.__name__, kind="relevance") for fn in (memorised, noisy)]
    found = choose(methods=methods)
    frame = found.to_frame().set_index("method")
    assert (found.method, frame.why_it_left["memorised"]) == ("noisy", "fails the sanity check")
    assert frame.removal_gain["memorised"] > frame.removal_gain["noisy"]
    assert "memorised gains more, but hardly changes" in found.text
    assert "no method that passes beats the controls" in choose(methods=methods[:1]).text


def test_a_random_head_that_happens_to_agree_flags_nobody():
    one_feature = seeded(lambda: nn.Sequential(MODEL[0], nn.Linear(588, 1, bias=False), nn.Linear(1, 2, bias=False)))
    for seed in range(4):
        frame = choose(one_feature, image(3, SHAPE), methods=EXACT, seed=seed).to_frame()
        assert "input_x_gradient" in set(frame.method)
        assert "fails the sanity check" not in set(frame.why_it_left)


def test_a_listed_candidate_that_fails_is_named_with_its_error():
    found = choose(methods=["input_x_gradient", Method(lambda model, x, targets: 1 / 0, name="mine")])
    assert re.search(r"mine failed on every image \(.*division by zero", found.text)
    flat = {f"flat {level}": torch.full(SHAPE, float(level)) for level in range(1, 9)}
    with pytest.raises(InputError, match="No candidate gives a map"):
        choose(images=flat | IMAGES, methods="grad_cam")


def test_a_method_of_ours_that_fails_on_the_first_image_alone_stays_in_the_race(choice):
    first = min(IMAGES, key=lambda name: stable_number(0, name))
    images = IMAGES | {first: IMAGES[first].clone().index_fill(2, torch.tensor(0), 0.5)}
    found = choose(lambda x: MODEL(x + 0 * (x - 0.5).abs().sqrt()), images)  # its gradient is NaN at 0.5
    frame = found.to_frame().set_index("method")
    assert set(frame.index) == set(choice.to_frame().method)
    assert frame.images["input_x_gradient"] == found.images - 1
    assert "Input × Gradient failed on some images (its map has NaN" in found.text


def test_it_takes_the_settings_of_maps_and_refuses_those_of_other_metrics():
    assert "baseline='blur'" in choose(methods="ig", baseline="blur").code
    with pytest.raises(InputError, match="takes no radius"):
        choose(radius=0.1)


def test_a_class_that_the_test_never_sees_is_named():
    images = {f"flat {level}": torch.full(SHAPE, float(level)) for level in range(1, 4)} | {"a": image(1, SHAPE)}
    targets = dict.fromkeys(images, 3) | {"a": int(MODEL(images["a"][None]).argmax())}
    assert "The answer does not cover class 3." in choose(images=images, methods=EXACT, targets=targets).text


def test_the_line_of_code_keeps_a_common_target_but_not_an_images_own():
    assert "target=2" in choose(methods=EXACT, target=2).code
    assert "target" not in choose(methods=EXACT, targets=dict.fromkeys(IMAGES, 2)).code


def test_it_says_when_its_choice_starts_from_the_fill():
    assert "the fill is also its baseline" in choose(methods="ig", fill="zero").text
    assert "baseline" not in choose(methods="ig", fill="blur").text


def test_it_says_when_nothing_beats_the_controls_or_the_images_run_out():
    wrong = Method(lambda _, x, targets: -x * MODEL[1].weight.to(x)[targets].view_as(x), name="wrong", kind="relevance")
    found = choose(methods=[wrong])
    assert (found.method, found.settled, found.code) == (None, True, None)
    assert found.text.startswith("No method can be recommended, as none beats")
    few = choose(images=list(IMAGES.values())[:6], methods=EXACT)
    assert (few.method, few.settled, few.images) == ("input_x_gradient", False, 6)
    assert "The images ran out after 6" in few.text


def test_one_image_is_raced_on_draws():
    found = choose(images=image(3, SHAPE), methods=EXACT)
    assert (found.method, found.settled, found.images) == ("input_x_gradient", True, 1)
    assert re.search(r"That took \d+ draws, and holds for this image alone", found.text)


def test_images_that_the_test_cannot_see_do_not_count():
    flat = {f"flat {level}": torch.full(SHAPE, float(level)) for level in range(1, 9)}
    found = choose(images=flat | dict(list(IMAGES.items())[:6]), methods=EXACT)
    assert (found.images, found.skipped) == (6, 8)
    assert "the fill alone scores" in choose(images=flat, methods=EXACT).text


def test_an_interrupt_gives_the_standing_so_far():
    calls = []

    def impatient(model, x, targets):
        calls.append(x.sum().item())
        if len({round(total, 3) for total in calls} & {round(x.sum().item(), 3) for x in IMAGES.values()}) > 5:
            raise KeyboardInterrupt
        return x

    found = choose({"a": MODEL, "b": MODEL}, methods=[*EXACT, Method(impatient, name="impatient")])
    assert (found["a"].images, found["a"].settled, found["b"].images) == (5, False, 0)
    assert "standing after 5 images" in found["a"].text


def test_batch_size_and_the_order_of_the_images_change_nothing(choice):
    model, sizes = spied(MODEL)
    other = choose(model, dict(reversed(IMAGES.items())), batch_size=5)
    assert max(sizes) <= 5
    columns = ["removal_gain", "images"]
    got, wanted = (one.to_frame().set_index("method").sort_index()[columns] for one in (other, choice))
    pd.testing.assert_frame_equal(got, wanted, rtol=1e-3)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(6):
        pixels = np.random.default_rng(seed).integers(0, 256, (14, 14, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"photos/{seed}.png")
    (tmp_path / "photos/broken.png").write_bytes(b"not a picture")
    (tmp_path / "photos/copy.png").write_bytes((tmp_path / "photos/0.png").read_bytes())
    return tmp_path / "photos"


def test_a_broken_image_and_a_copy_are_left_out_and_no_input_is_overwritten(photos):
    found = choose(images=photos, methods=EXACT, preprocess="centred")
    assert (found.images, found.skipped) == (6, 2)
    assert "1 image could not be used" in found.text
    assert "Left out as copies: 1 image" in found.text
    assert "preprocess='centred'" in found.code
    assert str(photos.parent) not in found.save(photos.parent / "a.html").read_text()
    with pytest.raises(InputError, match="one of the inputs"):
        found.save(photos / "3.png")


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (MODEL, {}, "^The model does not say how"),
        (MODEL, {"metrics": "deletion"}, "takes no metrics"),
        (MODEL, {"tolerance": 2}, "tolerance"),
        (MODEL, {"preprocess": "centred", "methods": "grad_cam"}, "No candidate gives a map"),
        (Wired(lambda net, x: net(x) / 0), {"preprocess": "centred"}, "NaN or infinite"),
    ],
)
def test_bad_input_is_refused(photos, model, settings, words):
    with pytest.raises(InputError, match=words):
        choose(model, photos, **settings)


def test_targets_choose_what_is_explained():
    def gain(**settings):
        return choose(methods="input_x_gradient", **settings).to_frame().removal_gain[0]

    assert gain(targets=dict.fromkeys(IMAGES, 2)) == gain(target=2) != gain()


@pytest.mark.parametrize("width", [3.3, 7])
def test_the_reports_keep_text_and_do_not_overlap(width, tmp_path):
    own = Method(lambda model, x, targets: x * own_gradient(model, x, targets), name=NASTY, kind="relevance")
    found = choose(methods=["gradient", own])
    assert found.method == NASTY
    assert_nothing_overlaps(found.figure(width=width))
    assert "</script> $" not in found.save(tmp_path / "a.html").read_text()
    assert pd.read_csv(found.save(tmp_path / "a.csv")).method[0] == f"'{NASTY}"
    assert r"50\% \&" in found.save(tmp_path / "a.tex").read_text()


def test_the_command(photos, capsys):
    (photos.parent / "net.py").write_text("from tests.test_recommend import MODEL\ndef build(): return MODEL")
    common = ["recommend", "--model", f"{photos.parent}/net.py:build", "--images", str(photos), "--methods", *EXACT]
    assert main([*common, "--preprocess", "centred", "--out", str(photos.parent / "a.pdf")]) == 0
    assert "Use Input × Gradient" in capsys.readouterr().out
    assert (photos.parent / "a.pdf").read_bytes().startswith(b"%PDF")
    assert main(common) == 2
