"""An Evaluator gives what `evaluate` gives, whatever came before."""

import copy
import gc
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import DEVICE, Wired, assert_same, cnn, has_note, image, own_gradient, pixels, run, spied
from xai_widgets import Evaluator, InputError, Method

SETTINGS = {"n_samples": 4, "ig_steps": 6, "removal_samples": 2, "progress": False, "device": DEVICE}


def assert_equal(got, wanted):
    assert got.notes == wanted.notes
    assert got.predictions == wanted.predictions
    assert got.settings.plain() == wanted.settings.plain()
    assert_same(got, wanted, tolerance=1e-5)
    if DEVICE == "cpu":
        assert got.scores == wanted.scores


def test_each_override_is_honoured_and_then_forgotten():
    model = cnn()
    shared = SETTINGS | {"preprocess": "imagenet"}
    evaluator = Evaluator(model, **shared)
    for overrides in (
        {},
        {"preprocess": "centred"},
        {"baseline": "blur", "perturbation": "square"},
        {"baseline": image(5, (3, 20, 24))},
        {"methods": ["smoothgrad", Method(own_gradient, name="mine", kind="gradient")], "metrics": "sensitivity"},
        {"methods": Method(lambda *call: own_gradient(*call).abs(), name="mine", kind="relevance")},
        {"layer": model.features[2], "target": 2, "seed": 3},
        {"labels": list("wxyz"), "target": "y"},
        {"preprocess": lambda picture: torch.tensor(np.asarray(picture)).permute(2, 0, 1) / 99},
        {"device": DEVICE, "batch_size": 3},
        {},
    ):
        assert_equal(evaluator.evaluate(pixels(), **overrides), run(model, pixels(), **shared | overrides))


def test_another_device_is_refused():
    evaluator = Evaluator(cnn(), **SETTINGS)
    with pytest.raises(InputError, match="device"):
        evaluator.evaluate(image(), device="meta" if DEVICE == "cpu" else "cpu")


def test_a_batch_does_not_stay_shrunk():
    def forward(net, x):
        if is_full and len(x) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return net(x)

    model, sizes = spied(Wired(forward))
    evaluator, is_full = Evaluator(model, **SETTINGS), True
    assert has_note(evaluator.evaluate(image()), "Memory ran out")
    is_full = False
    sizes.clear()
    assert not has_note(evaluator.evaluate(image()), "Memory ran out")
    assert max(sizes) > 24


def linear_without_bias(net, x):
    return net(x) - net(0 * x)


FIRST_IMAGES = {
    # Every intermediate is constant there, so any of them would pass for the logits.
    "hides the head": (lambda net, x: linear_without_bias(net, x).softmax(1), 0 * image()),
    # The stem may be taken out of the path only where the hidden factor is 1.
    "hides a faulty rewrite": (lambda net, x: net(x) * x.detach().amax((1, 2, 3)).clamp(min=1)[:, None], image() / 9),
    "hides that batches mix": (lambda net, x: net(x + (x.mean(0) - x) * (x.max() > 2)), image() / 9),
    "takes another branch": (lambda net, x: net(x) if x.max() > 2 else net(x.flip(3)).softmax(1), image() / 9),
    "has another size": (lambda net, x: net(x), image(2, (3, 12, 20))),
}


@pytest.mark.parametrize("case", FIRST_IMAGES)
def test_the_first_image_decides_nothing_for_the_next(case):
    forward, first = FIRST_IMAGES[case]
    evaluator = Evaluator(Wired(forward), **SETTINGS)
    evaluator.evaluate(first)
    assert_equal(evaluator.evaluate(image()), run(Wired(forward), **SETTINGS))


def one_step(model):
    model(image()[None]).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()


CHANGES = {
    "an optimiser's step": one_step,
    "a write through .data": lambda model: model.head.weight.data.neg_(),
    "a norm's statistics": lambda model: (model.train()(image(2, (2, 3, 8, 8))), model.eval()),
    "a new head": lambda model: setattr(model, "head", nn.Linear(8, 5).eval()),
}


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)], ids=["module", "closure"])
@pytest.mark.parametrize("case", CHANGES)
def test_it_holds_the_weights_until_refreshed_and_says_when_they_are_outdated(case, wrap):
    net = cnn()
    evaluator = Evaluator(model := wrap(net), **SETTINGS)
    before = evaluator.evaluate(image())
    CHANGES[case](net)
    outdated = evaluator.evaluate(image())
    assert_same(outdated, before, tolerance=1e-5)
    assert has_note(outdated, "refresh()")
    assert not has_note(before, "refresh()")
    evaluator.refresh()
    assert_equal(evaluator.evaluate(image()), run(model, **SETTINGS))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [nn.Module.half, nn.DataParallel, torch.jit.script])
def test_a_model_that_is_converted_on_copying_is_not_outdated(wrap):
    assert not has_note(Evaluator(wrap(cnn()), **SETTINGS).evaluate(image()), "refresh()")


def test_a_buffer_that_each_pass_writes_does_not_outdate_the_copy():
    def forward(net, x):
        net.seen += len(x)
        return net(x)

    model = Wired(forward)
    model.net.register_buffer("seen", torch.zeros(()))
    evaluator = Evaluator(model, **SETTINGS)
    evaluator.evaluate(image())
    assert not has_note(evaluator.evaluate(image()), "refresh()")
    model.net.features[1].running_mean += 1
    assert has_note(evaluator.evaluate(image()), "refresh()")


def test_a_model_that_holds_its_evaluator_keeps_one_copy():
    class Trained(nn.Sequential):
        pass

    model = Trained(cnn())
    model.evaluator = Evaluator(model, **SETTINGS)
    for _ in range(3):
        model.evaluator.refresh()
    gc.collect()
    assert sum(type(one) is Trained for one in gc.get_objects()) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_that_holds_its_evaluator_can_be_copied_and_saved(duplicate):
    model = cnn()
    model.evaluator = Evaluator(model, layer=model.features[2], **SETTINGS)
    model.evaluator.evaluate(image())
    twin = duplicate(model)
    twin.load_state_dict(cnn(1).state_dict())
    assert_equal(twin.evaluator.evaluate(image()), run(cnn(1), layer="features.2", **SETTINGS))


def test_the_epoch_loop_of_the_docs_logs_flat_means():
    manual = (Path(__file__).parents[1] / "docs/guides/your-own-model.md").read_text(encoding="utf-8")
    (loop,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "for epoch in" in code)
    model, images, logged = cnn(), torch.stack([image(1), image(2)]), []
    names = {"model": model, "epochs": 2, "train_one_epoch": one_step, "images": images, "labels": torch.tensor([0, 3])}
    exec(loop, names | {"log": logged.append})
    last = [run(model, x, methods="gradient", target=y, n_samples=10) for x, y in zip(images, (0, 3), strict=True)]
    assert logged[0] != logged[1]
    assert logged[1]["gradient/explained"] == pytest.approx(sum(r.scores["gradient"].explained for r in last) / 2, 1e-3)
