"""A detector's score is the highest IoU × score among its boxes of the detection's class."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.dense_models import best_overlap, blobs, detector, plain_cam, plain_infidelity, reshaped, slope
from tests.support import DEVICE, Wired, gap, has_note, own_gradient, run, seeded
from xai_widgets import Box, InputError, Method, Result, sanity_check
from xai_widgets.engine.job import Job
from xai_widgets.models.head.task import NothingToExplain
from xai_widgets.scoring.schedule import prepare_image

X = blobs(size=(24, 32))
NAMES = ["cat", "dog", "bird"]
QUICK = {"methods": ["gradient"], "metrics": ["sparseness"]}


def quick(model, img=X, **settings):
    return run(model, img, **QUICK | settings)


def ranked(model, x=X):
    found = model(x[None])[0]
    return {key: part[found["scores"].argsort(descending=True)].detach() for key, part in found.items()}


def formula(model, place=0):
    found = ranked(model)
    return best_overlap(model, found["boxes"][place], found["labels"][place])


@pytest.mark.parametrize("place", [None, 3])
def test_a_number_is_a_detection_by_its_score(place):
    model = detector()
    result = run(model, X, methods=["gradient"], metrics=["infidelity"], target=place, noise_std=0.5, n_samples=20)
    found, f = ranked(model), formula(model, place or 0)
    assert result.target == result.settings.target == (place or 0)
    assert [one.class_index for one in result.predictions] == found["labels"].tolist()
    assert [one.probability for one in result.predictions] == pytest.approx(found["scores"].tolist(), abs=1e-5)
    left, top, right, bottom = result.predictions[result.target].box
    assert (left, top, right, bottom) == pytest.approx(found["boxes"][result.target].tolist(), abs=1e-4)
    rows, columns = torch.arange(24)[:, None] + 0.5, torch.arange(32) + 0.5
    assert result.region.equal((rows >= top) & (rows < bottom) & (columns >= left) & (columns < right))
    assert gap(result.attributions["gradient"], slope(f, X)) < 1e-3
    assert result.estimator == "sampling"
    assert has_note(result, "a threshold")
    assert result.scores["gradient"].infidelity == pytest.approx(plain_infidelity(f, result, "gradient"), rel=1e-3)


def test_a_name_is_the_best_detection_of_that_class():
    labels = ranked(detector())["labels"].tolist()
    other = next(label for label in labels if label != labels[0])
    assert quick(detector(), labels=NAMES, target=NAMES[other]).target == labels.index(other)


def test_rounding_does_not_tip_the_gradient_off_the_peak_of_the_iou():
    prepared = prepare_image(detector(), X, {"device": DEVICE})
    job = Job(prepared, prepared.settings)
    nudged = prepared.x + 1e-5 * torch.randn(4, *X.shape, generator=torch.Generator().manual_seed(0)).to(prepared.x)
    _, gradients = job.prepared.classifier.gradients(nudged, torch.tensor([job.target] * 4, device=prepared.x.device))
    assert max(gap(one, slope(formula(detector()), X)) for one in gradients) < 1e-2


def test_everything_runs_where_no_box_is_left():
    def forward(net, x):  # as many detectors do, it leaves the graph when it finds nothing
        nothing = {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0), "labels": torch.zeros(0)}
        return [found if len(found["scores"]) else nothing for found in net(x)]

    model = detector(0.75)
    assert not len(model(0 * X[None])[0]["scores"])
    methods = ["ig", "grad_cam", "guided_grad_cam", "gradient"]
    result = run(Wired(forward, model), X, methods=methods, radius=30, batch_size=1, removal_samples=2, n_samples=12)
    for name in ("integrated_gradients", "grad_cam", "gradient"):
        assert result.scores[name].unavailable is None
        assert result.scores[name].sensitivity is not None
    assert result.scores["gradient"].removal_gain > 0
    assert not result.record.facts["removal_blind"]


def padded(found):
    """One batch of a fixed size."""
    fills = {"boxes": 0, "scores": 0, "labels": -1}
    return {
        key: torch.stack(
            [torch.cat([one[key], one[key].new_full((12 - len(one[key]), *one[key].shape[1:]), fill)]) for one in found]
        )
        for key, fill in fills.items()
    }


@pytest.mark.parametrize(
    "form",
    [
        padded,
        lambda found: tuple(padded(found).values()),
        lambda found: SimpleNamespace(**padded(found)),
        lambda found: [SimpleNamespace(**one) for one in found],
        lambda found: found[0],
        lambda found: ({}, found),
    ],
)
def test_boxes_scores_and_labels_come_in_any_container(form):
    settings = {"metrics": ["infidelity"], "noise_std": 0.5}
    got, wanted = quick(Wired(lambda net, x: form(net(x)), detector()), **settings), quick(detector(), **settings)
    assert got.predictions == wanted.predictions
    assert got.scores["gradient"].infidelity == pytest.approx(wanted.scores["gradient"].infidelity, rel=1e-3)


@pytest.mark.parametrize("cut", [torch.Tensor.detach, lambda part: part.detach().cpu().numpy()])
def test_without_a_gradient_occlusion_still_works(cut):
    model = reshaped(lambda boxes, scores, labels: {"scores": cut(scores)})
    result = quick(model, methods=["gradient", "ig", "grad_cam", "occlusion"])
    for name in ("gradient", "integrated_gradients", "grad_cam"):
        assert "cannot be differentiated" in result.scores[name].unavailable
    assert (
        gap(result.attributions["occlusion"], quick(detector(), methods=["occlusion"]).attributions["occlusion"]) < 1e-4
    )
    assert result.attributions["occlusion"].max() > 0.1


def test_grad_cam_reads_the_map_before_the_heads():
    model = detector()
    result = quick(model, methods=["grad_cam"])
    assert result.settings.layer == "body"
    (cam,) = plain_cam(formula(model), X, [model.body])
    assert gap(result.attributions["grad_cam"], F.interpolate(cam.relu(), (24, 32), mode="bilinear")[0]) < 1e-3


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (detector(1), {}, "finds nothing in this image"),
        (detector(), {"target": 12}, r"this image has \d+ detections"),
        (detector(), {"labels": [*NAMES, "fox"], "target": "fox"}, "finds no 'fox' in this image, but only '"),
    ],
)
def test_an_image_without_the_detection_says_so(model, settings, words):
    with pytest.raises(NothingToExplain, match=words):
        quick(model, **settings)


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda boxes, **_: {"boxes": boxes / 32}, {}, "shares of the picture"),
        (lambda boxes, **_: {"boxes": torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)}, {}, "end before"),
        (lambda boxes, **_: {"boxes": boxes + 100}, {}, "outside the input"),
        (lambda scores, **_: {"scores": 100 * scores}, {}, "return probabilities"),
        (lambda labels, **_: {"labels": ["cat"] * len(labels)}, {}, "class indices"),
        (lambda labels, **_: {"labels": labels + 3}, {"labels": NAMES}, "a name for each index from 0"),
        (lambda **_: {}, {"region": Box(0, 0, 5, 5)}, "region is for segmenters"),
    ],
)
def test_what_cannot_be_read_is_refused(change, settings, words):
    with pytest.raises(InputError, match=words):
        quick(reshaped(change), **settings)


def fixed_boxes(boxes, scores):
    def forward(_, x):
        own = {"boxes": x.new_tensor(boxes), "labels": torch.zeros(len(boxes), dtype=torch.long)}
        return [own | {"scores": x.new_tensor(scores) + 0 * one.sum()} for one in x]

    return Wired(forward)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_rows_of_six_numbers_are_no_logits(count):
    def rows(net, x):
        return [torch.column_stack([one["boxes"], one["scores"], one["labels"]])[:count] for one in net(x)]

    with pytest.raises(InputError, match="row of six numbers"):
        run(Wired(rows, detector()), X, methods=["gradient"])


class OnLists(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(2.0))

    def forward(self, images: list[torch.Tensor]) -> list[dict[str, torch.Tensor]]:
        box, label = torch.tensor([[2.0, 4.0, 12.0, 8.0]]), torch.tensor([1])
        return [{"boxes": box, "scores": (self.weight * x[:1, 5, 6]).sigmoid(), "labels": label} for x in images]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_detector_gets_its_list():
    result = run(torch.jit.script(OnLists()), X, methods=["gradient"], metrics=["sparseness"])
    assert gap(result.attributions["gradient"], slope(lambda x: (2 * x[:, 0, 5, 6]).sigmoid(), X)) < 1e-4
    assert result.region.nonzero()[[0, -1]].tolist() == [[4, 2], [7, 11]]


def test_a_click_chooses_the_smallest_confident_box():
    model = fixed_boxes([[0, 0, 20, 20], [4, 4, 10, 10], [12, 12, 14, 14], [24, 0, 30, 8]], [0.9, 0.8, 0.2, 0.1])
    prepared = prepare_image(model, X, {"device": DEVICE})
    assert [prepared.settings_at(pixel)["target"] for pixel in ((1, 1), (5, 5), (13, 13), (2, 25))] == [0, 1, 0, 3]
    with pytest.raises(NothingToExplain, match="no object there"):
        prepared.settings_at((22, 22))


def test_a_weak_box_under_a_strong_one_gets_a_caution():
    model = fixed_boxes([[0, 0, 20, 20], [0, 0, 20, 10]], [0.9, 0.1])
    assert "(0.45) is above this one's score (0.10)" in quick(model, target=1).record.cautions[0]
    assert not quick(model, target=0).record.cautions


def test_a_stored_result_has_the_box_and_repeats(tmp_path):
    result = quick(detector(), target=2)
    opened = Result.open(result.save(tmp_path / "r.json"))
    assert opened.region.equal(result.region)
    assert (opened.predictions, opened.target, opened.record.task) == (result.predictions, 2, "detector")
    assert run(detector(), X, **opened.settings).attributions["gradient"].equal(result.attributions["gradient"])


def test_the_sanity_check_starts_at_the_classes_and_swaps_only_to_a_detection():
    stages = list(sanity_check(detector(), X, methods=["gradient"], n_samples=2, device=DEVICE).to_frame().stage)
    assert (stages[0], stages[-1]) == ("down to classes", "class swapped")
    one_class = reshaped(lambda labels, **_: {"labels": 0 * labels})
    assert (
        "class swapped" not in sanity_check(one_class, X, methods=["gradient"], device=DEVICE).to_frame().stage.values
    )


def test_a_head_that_writes_into_its_sigmoid_gets_the_right_gradient():
    def scores(net, x, in_place=True):
        rows = net(x).flatten(2).mT.sigmoid()
        if in_place:
            rows[..., :2] = rows[..., :2] * 2 - 0.5
        else:
            rows = torch.cat([rows[..., :2] * 2 - 0.5, rows[..., 2:]], -1)
        return rows.mean(1)

    net = seeded(lambda: nn.Conv2d(3, 4, 3))
    result = quick(Wired(scores, net), output="value", target=0, metrics=["sensitivity"])
    assert gap(result.attributions["gradient"], slope(lambda x: scores(net, x, False)[:, 0], X)) < 1e-4


def test_a_classifier_of_four_classes_that_adds_its_confidence_and_class_is_no_detector():
    assert quick(Wired(lambda net, x: (net(x), *net(x).softmax(1).max(1)))).region is None


def test_own_methods_and_the_metrics_of_probabilities_see_the_score():
    model = detector()
    result = quick(
        model, methods=["gradient", Method(own_gradient, kind="gradient")], metrics=["average_drop"], target=1
    )
    assert gap(result.attributions["own_gradient"], result.attributions["gradient"]) < 1e-4
    size, f = result.attributions["gradient"].abs().sum(0), formula(model, 1)
    kept = X * (size - size.min()) / (size.max() - size.min())
    assert result.scores["gradient"].average_drop == pytest.approx(1 - (f(kept[None]) / f(X[None])).item(), abs=1e-3)
