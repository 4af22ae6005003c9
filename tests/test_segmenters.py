"""A segmenter's score is the mean of the class's logit over a region of the clean image."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.dense_models import blobs, plain_cam, plain_infidelity, region_mean, slope, unet
from tests.support import DEVICE, Wired, gap, has_note, run, seeded, spied
from xai_widgets import Box, Evaluator, InputError, Result, sanity_check
from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import Sample
from xai_widgets.models.head.task import NothingToExplain
from xai_widgets.scoring.assemble import record_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image

X = blobs()
QUICK = {"methods": ["gradient"], "metrics": ["sparseness"]}


def quick(model, img=X, **settings):
    return run(model, img, **QUICK | settings)


def test_the_largest_class_but_the_background_is_explained_where_it_is_predicted():
    model = unet(4)
    model.last.bias.data[0] += 1.5
    classes = model(X[None])[0].argmax(0)
    counts = classes.flatten().bincount()
    assert counts.argmax() == 0
    result = run(model, X, methods=["gradient", "ig"], metrics=["infidelity"], estimator="sampling", ig_steps=200)
    assert result.target == 1 + counts[1:].argmax()
    assert result.region.equal(classes == result.target)
    assert [one.index for one in result.predictions] == [*(1 + counts[1:].argsort(descending=True)).tolist(), 0]
    assert [one.area for one in result.predictions] == [int(counts[one.index]) / 24**2 for one in result.predictions]
    f = region_mean(model, result.region, result.target)
    assert gap(result.attributions["gradient"], slope(f, X)) < 1e-4
    assert result.scores["gradient"].infidelity == pytest.approx(plain_infidelity(f, result, "gradient"), rel=0.02)
    rise = float((f(X[None]) - f(0 * X[None])).detach())
    assert float(result.attributions["integrated_gradients"].sum()) == pytest.approx(rise, rel=0.02)


def test_class_0_is_no_background_if_it_has_another_name():
    model = unet()
    model.last.bias.data[0] += 1.5
    assert quick(model, labels=["wall", "sky", "tree"]).target == 0
    assert quick(model, labels=["__background__", "sky", "tree"]).target != 0


@pytest.mark.parametrize(
    ("channels", "ending"),
    [
        (1, lambda z: z),
        (1, lambda z: z[:, 0]),
        (1, torch.sigmoid),
        (1, lambda z: z.clone().sigmoid_()[:, 0]),
        (3, lambda z: z.softmax(1)),
        (3, lambda z: z.log_softmax(1)),
        (3, lambda z: {"aux": -z, "out": z}),
        (3, lambda z: (z[..., ::2, ::2], z)),
    ],
)
def test_the_logits_are_found_however_the_model_ends(channels, ending):
    model = unet(channels)
    model.last.weight.data *= 8  # so that a sigmoid saturates
    model.last.bias.data *= 8
    result, logits = quick(Wired(lambda net, x: ending(net(x)), model), target=1), model(X[None])[0]
    assert result.region.equal(logits[0] > 0 if channels == 1 else logits.argmax(0) == 1)
    assert (
        gap(result.attributions["gradient"], slope(region_mean(model, result.region, min(1, channels - 1)), X)) < 1e-4
    )


def supervised(arrange):
    """A U-Net, with a side head on its first block and one beside its last layer. All give maps of one shape."""

    def forward(parts, x):
        net, side, beside = parts
        features = net.merge(torch.cat([skip := net.down(x), net.up(net.middle(net.pool(skip)))], 1))
        return arrange(final=net.last(features), side=side(skip), beside=beside(features), features=features)

    return Wired(forward, nn.ModuleList([unet(), *(seeded(lambda: nn.Conv2d(6, 3, 1)) for _ in range(2))]))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda final, side, **_: [side, final],
        lambda final, side, **_: (final, side),
        lambda final, side, **_: {"aux": side.softmax(1), "seg": final.softmax(1)},
        lambda final, features, **_: (features, final.argmax(1), final),
    ],
)
def test_the_final_map_is_explained_wherever_it_stands(arrange):
    result, model = quick(supervised(arrange), target=1), unet()
    assert result.region.equal(model(X[None])[0].argmax(0) == 1)
    assert gap(result.attributions["gradient"], slope(region_mean(model, result.region, 1), X)) < 1e-4


@pytest.mark.parametrize(
    ("arrange", "words"),
    [
        (lambda final, beside, **_: (beside, final), r"different heads.*model\(x\)\[0\]"),
        (lambda final, side, **_: (side[:, :1], final), "different heads"),
        (lambda final, **_: final.movedim(1, -1), r"movedim\(-1, 1\)"),
        (lambda final, **_: {"class_queries_logits": final[..., 0, :5], "masks_queries_logits": final}, "each query"),
    ],
)
def test_maps_that_are_not_plainly_the_classes_are_refused(arrange, words):
    with pytest.raises(InputError, match=words):
        quick(supervised(arrange))


def test_a_map_beside_class_scores_gets_a_caution_that_leads_to_it():
    result = quick(supervised(lambda final, side, **_: (final, side.mean((2, 3)))))
    assert result.region is None
    assert [note.severity for note in result.notes if "model(x)[0]" in note] == ["caution"]


def test_one_channel_is_the_foreground_even_where_that_is_the_smaller_part():
    model = unet(1)
    model.last.bias.data -= 2
    result = quick(model, labels=["tumour"])
    assert (result.target, result.predictions[0].label) == (1, "tumour")
    assert 0 < result.predictions[0].area < 0.5


def test_classes_under_a_sigmoid_may_overlap():
    model = unet()
    result = quick(Wired(lambda net, x: net(x).sigmoid(), model), target=0)
    assert result.region.equal(model(X[None])[0, 0] > 0)
    assert sum(one.area for one in result.predictions) > 1.1


@pytest.mark.parametrize("cut", [lambda z: z, torch.Tensor.detach])
def test_probabilities_that_were_upsampled_are_not_taken_for_logits(cut):
    def forward(net, x):
        return cut(F.interpolate(F.avg_pool2d(net(x), 2).sigmoid(), scale_factor=2, mode="bilinear"))

    model = Wired(forward, unet(1))
    assert quick(model).region.equal(model(X[None])[0, 0] > 0.5)


def test_smaller_logits_are_stretched_over_the_input():
    x = blobs(size=(22, 30))
    model = Wired(lambda net, x: F.avg_pool2d(net(x), 4, ceil_mode=True), unet(x=x))
    result = quick(model, x, target=2)
    assert result.region.equal(F.interpolate(model(x[None]), (22, 30), mode="bilinear")[0].argmax(0) == 2)
    assert gap(result.attributions["gradient"], slope(region_mean(model, result.region, 2), x)) < 1e-4


@pytest.mark.parametrize("side", [16, 26])  # at 16, the output is exactly half of the input
def test_an_unpadded_unet_covers_the_middle_of_its_input(side):
    x = blobs(size=(side, side))
    model = unet(x=x, padding=0)
    result = quick(model, x, methods=["gradient", "grad_cam"], target=1)
    inside = model(x[None])[0].argmax(0) == 1
    assert result.region.equal(F.pad(inside, [4] * 4))

    def f(x):
        return model(x)[:, 1][:, inside].mean(1)

    assert gap(result.attributions["gradient"], slope(f, x)) < 1e-4
    cam = F.interpolate(plain_cam(f, x, [model.middle])[0].relu(), side - 6, mode="bilinear")[0]
    assert gap(result.attributions["grad_cam"], F.pad(cam, [3] * 4)) < 1e-4
    with pytest.raises(InputError, match="outside the model's output"):
        quick(model, x, region=Box(0, 0, 3, 3))


def test_pooling_an_odd_length_drops_the_far_end():
    x = blobs(size=(23, 23))
    model = Wired(
        lambda net, x: F.interpolate(F.max_pool2d(net(x), 4), scale_factor=4), seeded(lambda: nn.Conv2d(3, 3, 1))
    )
    assert quick(model, x, target=1).region.equal(F.pad(model(x[None])[0].argmax(0) == 1, [0, 3, 0, 3]))


@pytest.mark.parametrize("ending", [lambda z: z.permute(0, 2, 3, 1), lambda z: F.pad(z, [0, 8, 0, 8])])
def test_an_output_that_cannot_be_laid_on_the_input_is_refused(ending):
    with pytest.raises(InputError, match="cannot be laid on its input"):
        quick(Wired(lambda net, x: ending(net(x)), unet()), output="logits")


def test_a_classifier_with_a_grid_of_one_cell_stays_a_classifier():
    result = quick(Wired(lambda net, x: F.adaptive_avg_pool2d(net(x), 1), unet()))
    assert result.region is None
    with pytest.raises(InputError, match="region is for segmenters"):
        quick(None, region=Box(0, 0, 4, 4))


def test_grad_cam_reads_the_bottleneck():
    model = unet()
    result = quick(model, methods=["grad_cam"], target=2)
    assert result.settings.layer == "middle"
    (cam,) = plain_cam(region_mean(model, result.region, 2), X, [model.middle])
    assert gap(result.attributions["grad_cam"], F.interpolate(cam.relu(), 24, mode="bilinear")[0]) < 1e-4


def test_grad_cam_never_reads_the_logits_before_they_are_upsampled():
    def build():
        parts = nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU(), nn.Conv2d(6, 3, 1), nn.Upsample(scale_factor=2, mode="bilinear")
        return nn.Sequential(*parts)

    assert quick(seeded(build), methods=["grad_cam"], region=Box(0, 0, 9, 9)).settings.layer == "1"


@pytest.mark.parametrize("size", [(32,), (8, 12, 12)])
def test_signals_and_volumes_are_segmented_too(size):
    x = blobs(size=size)
    model = unet(x=x, axes=len(size))
    result = quick(model, x, methods=["gradient", "grad_cam"], target=1)
    assert result.region.equal(model(x[None])[0].argmax(0) == 1)
    assert gap(result.attributions["gradient"], slope(lambda x: model(x)[:, 1][:, result.region].mean(1), x)) < 1e-4
    assert result.settings.layer == "middle"


def test_a_region_chooses_the_pixels_and_the_class_that_is_largest_there():
    model, inside = unet(), torch.zeros(24, 24, dtype=torch.bool)
    inside[2:10, 12:] = True
    result = quick(model, region=Box(12, 2, 24, 10))
    assert result.region.equal(inside)
    assert result.target == 1 + model(X[None])[0].argmax(0)[inside].bincount(minlength=3)[1:].argmax()
    assert gap(result.attributions["gradient"], slope(region_mean(model, inside, result.target), X)) < 1e-4
    labelled = quick(model, region=inside.numpy() * 2 + np.eye(24, dtype=int)[::-1] * ~inside.numpy(), mask_label=2)
    assert labelled.region.equal(inside)


def test_a_class_that_is_absent_needs_a_region():
    model = unet()
    model.last.bias.data[2] -= 100
    with pytest.raises(NothingToExplain, match=r"finds no 'dog' in this image, but only 'cat'.*pass region"):
        quick(model, labels=["background", "cat", "dog"], target="dog")
    assert quick(model, target=2, region=Box(0, 0, 5, 5)).predictions[-1].area == 0
    model.last.bias.data[1] -= 100
    with pytest.raises(NothingToExplain, match="nothing but background"):
        quick(model)


@pytest.mark.parametrize("region", [None, Box(3, 4, 15, 20)])
def test_a_stored_result_has_the_region_and_repeats(tmp_path, region):
    model = unet()
    result = quick(model, region=region)
    opened = Result.open(result.save(tmp_path / "r.json"))
    assert opened.region.equal(result.region)
    assert (opened.predictions, opened.record.task) == (result.predictions, "segmenter")
    assert (opened.settings.region is None) == (region is None)
    assert run(model, X, **opened.settings).attributions["gradient"].equal(result.attributions["gradient"])
    assert np.array_equal(np.load(result.save(tmp_path / "r.npz"))["_region"], result.region)


def test_regions_share_neither_batches_nor_cache_entries():
    model = unet()
    settings = {"methods": ["gradient", "ig"], "ig_steps": 3, "n_samples": 2, "removal_samples": 2, "device": DEVICE}
    first = prepare_image(model, X, settings)
    second = first.bench.prepare(Sample(blobs(2), "other"))
    asked = [(first, Box(0, 0, 8, 8)), (first, Box(8, 8, 20, 20)), (second, Box(0, 0, 8, 8)), (second, None)]
    jobs = [Job(prepared, first.settings.changed(target=1, region=region)) for prepared, region in asked]
    drain(advance(jobs))
    for job, (prepared, region) in zip(jobs, asked, strict=True):
        alone = run(model, prepared.source.x, target=1, region=region, **settings).to_frame()
        numbers = ["removal_gain", "infidelity", "sensitivity"]
        assert np.allclose(Result(record_of(job)).to_frame()[numbers], alone[numbers], rtol=1e-2)


def test_a_click_chooses_the_connected_object_and_runs_no_model():
    x = torch.zeros(3, 16, 16)
    x[0], x[1, 2:5, 2:5], x[1, 9:14, 9:14], x[2, 10:12, 1:4] = 0.5, 1, 1, 1
    model, sizes = spied(Wired(lambda _, x: 9 * x - 4))
    prepared = prepare_image(model, x, QUICK | {"device": DEVICE})
    sizes.clear()
    job = Job(prepared, prepared.settings.changed(**prepared.settings_at((3, 3))))
    assert (job.target, job.subject.region.nonzero().tolist()) == (1, [[r, c] for r in (2, 3, 4) for c in (2, 3, 4)])
    assert prepared.settings_at((10, 2)) == {"target": 2, "region": None}
    assert not sizes
    with pytest.raises(NothingToExplain, match="no object there"):
        prepared.settings_at((0, 15))


def test_the_removal_test_is_blind_where_the_fill_is_the_object():
    x, model = torch.zeros(3, 16, 16), Wired(lambda _, x: 9 * x - 4)
    x[1, :, :12], x[2, :, 12:] = 1, 1
    large, small = (quick(model, x, metrics=["removal"], target=target) for target in (1, 2))
    assert large.record.facts["removal_blind"]
    assert not small.record.facts["removal_blind"]
    assert small.scores["gradient"].removal_gain > 0


def test_the_sanity_check_keeps_the_region_of_the_trained_model():
    check = sanity_check(unet(), X, methods=["gradient"], n_samples=2, device=DEVICE)
    assert check.to_frame().stage.iloc[-1] == "class swapped"
    assert check.to_frame().similarity.notna().all()


def test_an_evaluator_finds_each_image_its_own_region():
    model = unet()
    evaluator = Evaluator(model, target=1, device=DEVICE, **QUICK)
    for x in (X, blobs(2), X):
        result = evaluator.evaluate(x)
        assert (
            gap(result.attributions["gradient"], slope(region_mean(model, model(x[None])[0].argmax(0) == 1, 1), x))
            < 1e-4
        )
    assert not has_note(result, "stretched over its 24")
