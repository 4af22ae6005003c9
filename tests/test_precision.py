"""A faster arithmetic is used only where it is seen to agree. On any CPU, by rounding as a GPU would."""

import pytest
import torch
from torch import nn

from tests.support import cnn, gap, image, run, seeded
from xai_widgets import Result, evaluate, examples
from xai_widgets.engine import maps
from xai_widgets.engine.job import Job
from xai_widgets.metrics.sensitivity import precision
from xai_widgets.models.graph.float32 import recast
from xai_widgets.models.graph.ops import OperatorMode
from xai_widgets.models.speedups.arithmetic import Arithmetic
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, drain, prepare_image

SETTINGS = {"methods": "ig", "metrics": ["infidelity", "sensitivity"], "n_samples": 6, "ig_steps": 10, "device": "cpu"}
X = image(1, (3, 32, 32))


def rounding(name, through):
    class Rounding(OperatorMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "convolution" in func.__name__:
                args = [through(value) if isinstance(value, torch.Tensor) else value for value in args]
            return func(*args, **(kwargs or {}))

    return Arithmetic(name, Rounding, Rounding, gradient_scale=2.0**10)


def narrowed(dtype):
    return lambda tensor: recast(recast(tensor, torch.float32, dtype), dtype, torch.float32)


TEN_BITS, THREE_BITS = rounding("ten", narrowed(torch.float16)), rounding("three", narrowed(torch.float8_e4m3fn))


@pytest.fixture
def offer(monkeypatch):
    monkeypatch.setattr(maps, "_FEWEST_PATH_BYTES", 0)
    return lambda *arithmetics: monkeypatch.setattr(precision, "faster_arithmetics", lambda _: arithmetics)


def model():
    return seeded(lambda: nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), cnn(channels=16)))


def sensitivity(result):
    return result.scores["integrated_gradients"].sensitivity


@pytest.mark.parametrize(("radius", "expected"), [(0.3, "ten"), (1e-4, "float32"), (0, "float32")])
def test_the_choice_follows_the_radius_and_changes_nothing_else(offer, radius, expected):
    offer(THREE_BITS, TEN_BITS)
    auto, full = (run(model(), X, **SETTINGS, radius=radius, precision=asked) for asked in ("auto", "full"))
    assert (auto.precision, full.precision) == (expected, "float32")
    assert sensitivity(auto) == pytest.approx(sensitivity(full), rel=0.01)
    assert torch.equal(auto.attributions["integrated_gradients"], full.attributions["integrated_gradients"])
    assert auto.scores["integrated_gradients"].infidelity == full.scores["integrated_gradients"].infidelity


def test_without_the_check_a_small_radius_would_be_wrong(offer, monkeypatch):
    offer(TEN_BITS)
    right = run(model(), X, **SETTINGS, radius=1e-4)
    for tolerance in ("_DISTANCE_TOLERANCE", "_ERROR_TOLERANCE"):
        monkeypatch.setattr(precision, tolerance, 1e9)
    assert sensitivity(run(model(), X, **SETTINGS, radius=1e-4)) > 1.1 * sensitivity(right)


def test_the_choice_depends_on_neither_history_nor_batch_size(offer):
    offer(TEN_BITS)
    prepared = prepare_image(model(), X, {**SETTINGS, "radius": 0.3, "batch_size": 7})
    job = Job(prepared, prepared.bench.settings)
    for earlier in ({"radius": 1e-4}, {"precision": "full"}, {"n_samples": 1}, {"n_samples": 3}, {}):
        drain(advance([job.varied(**earlier)]))
    fresh = run(model(), X, **SETTINGS, radius=0.3)
    assert (result_of(job).precision, result_of(job.varied(n_samples=1)).precision) == (fresh.precision, "float32")
    assert sensitivity(result_of(job)) == pytest.approx(sensitivity(fresh), rel=1e-3)


def test_an_arithmetic_that_the_model_cannot_run_is_passed_over(offer):
    offer(rounding("fails", lambda tensor: tensor.view(7, -1)), TEN_BITS)
    assert run(model(), X, **SETTINGS, radius=0.3).precision == "ten"


def test_paths_that_overflow_are_computed_again_in_float32():
    prepared = prepare_image(model(), X, SETTINGS)
    ends, path = torch.stack([X, 1e6 * X]), (torch.tensor([0.5]), torch.ones(1))
    fast, full = (
        prepared.classifier.path_gradients(0 * ends, ends, torch.tensor([0, 0]), *path, *how)
        for how in ([TEN_BITS], [])
    )
    assert 1e-5 < gap(fast[0], full[0]) < 0.1
    assert gap(fast[1], full[1]) < 1e-3


def test_a_stored_result_and_its_paragraph_say_what_was_used(offer, tmp_path):
    offer(TEN_BITS)
    opened = Result.open(run(model(), X, **SETTINGS, radius=0.3).save(tmp_path / "result.json"))
    assert opened.precision == "ten"
    assert "path gradients used ten" in " ".join(metric.description for metric in opened.record.metrics)


def test_the_devices_own_arithmetic_stays_within_one_percent(resnet18, device):
    steps, draws = (10, 2) if device == "cpu" else (50, 10)
    settings = {"methods": "ig", "metrics": "sensitivity", "ig_steps": steps, "n_samples": draws, "device": device}
    auto, full = (evaluate(resnet18, examples.photo(), **settings, radius=0.1, precision=p) for p in ("auto", "full"))
    offered = [arithmetic.name for arithmetic in precision.faster_arithmetics(torch.zeros(1, device=device))]
    assert auto.precision in (offered or ["float32"])
    assert sensitivity(auto) == pytest.approx(sensitivity(full), rel=0.01)
