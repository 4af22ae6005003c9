import copy
import pickle
import random

import numpy as np
import pytest
import torch

import xai_widgets
from tests.support import assert_same, cnn, has_note, image, run, spied
from xai_widgets import InputError, Method, evaluate
from xai_widgets.engine.cache import Cache, Series
from xai_widgets.models import devices
from xai_widgets.scoring.schedule import prepare_image


def test_the_public_names():
    assert set(xai_widgets.__all__) >= {
        *("evaluate", "Result", "Method", "InputError", "MetricExplorer", "ToyExplorer", "examples", "figure_grid"),
        *("compare", "Study", "StudyExplorer", "inspect_draws", "sweep", "sanity_check"),
    }


def test_the_model_and_the_random_state_are_left_as_found():
    model = cnn().train()
    model.features[0].eval()
    model(image()[None]).sum().backward()
    before, gradients = copy.deepcopy(model.state_dict()), [p.grad.clone() for p in model.parameters()]
    modes, x = [module.training for module in model.modules()], image()
    states = torch.get_rng_state(), pickle.dumps(np.random.get_state()), random.getstate()
    result = run(model, x, methods=["gbp", "ig", "gradcam", "smoothgrad"])
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1:] == (pickle.dumps(np.random.get_state()), random.getstate())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], gradients, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert all(p.requires_grad and p.is_contiguous() for p in model.parameters())
    assert not any(module._forward_hooks or "forward" in vars(module) for module in model.modules())
    assert torch.equal(x, image())
    assert has_note(result, "train mode")


def test_a_result_is_immutable_and_repeats_from_its_settings():
    result = run(labels=list("abcd"), target="c", perturbation="square", baseline=image(3), layer="features.2", seed=5)
    assert result.target == 2
    assert evaluate(cnn(), result.input, **result.settings).scores == result.scores
    assert pickle.loads(pickle.dumps(result)).scores == result.scores
    with pytest.raises(AttributeError):
        result.target = 1
    with pytest.raises(TypeError):
        result.scores["x"] = None
    frame = result.to_frame().set_index("method")
    assert frame.infidelity.to_dict() == {name: score.infidelity for name, score in result.scores.items()}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *(
            ({name: bad}, name)
            for name in ("noise_std", "radius")
            for bad in (-1, float("nan"), float("inf"), "1", True, None, 10**400)
        ),
        *(({"n_samples": bad}, "n_samples") for bad in (0, 2.5, 100_001)),
        ({"sensitivity_samples": -1}, "sensitivity_samples"),
        ({"square_size": 0}, "square_size"),
        ({"square_size": 1.5}, "square_size"),
        ({"perturbation": "blob"}, "'gaussian', 'square'"),
        ({"estimator": "stein"}, "'auto', 'sampling'"),
        ({"baseline": "white"}, "'zero'"),
        ({"baseline": torch.zeros(3, 5, 5)}, r"\(3, 16, 16\)"),
        ({"ig_steps": 0}, "ig_steps"),
        ({"seed": -1}, "seed"),
        ({"batch_size": 0}, "batch_size"),
        ({"device": "abacus"}, "device='cpu'"),
        ({"methods": []}, "empty"),
        ({"methods": [len]}, "Method"),
        ({"target": 4}, "0 to 3"),
        ({"target": "cat"}, "Pass labels"),
        ({"target": "dgo", "labels": ["dog", "b", "c", "d"]}, "Did you mean 'dog'"),
        ({"target": "a", "labels": list("aabc")}, "Classes 0 and 1"),
        ({"labels": ["a", "b"]}, "2 names"),
        ({"layer": "feature.3"}, "Did you mean 'features.3'"),
        ({"layer": "head"}, "no spatial feature map"),
        ({"layer": torch.nn.ReLU()}, "not part of this model"),
        ({"samples": 3}, "Did you mean 'n_samples'"),
    ],
)
def test_bad_settings_name_the_cause(settings, words):
    with pytest.raises(InputError, match=words):
        run(**settings)


def test_numpy_and_torch_scalars_and_label_mappings_are_taken():
    result = run(
        target=torch.tensor(1), n_samples=np.int64(2), radius=np.float32(0.5), labels={"x": 1, "w": 0, "y": 2, "z": 3}
    )
    assert (result.target, result.settings.n_samples, result.settings.labels) == (1, 2, tuple("wxyz"))


@pytest.mark.parametrize("settings", [{}, {"perturbation": "square", "baseline": "blur"}])
@pytest.mark.parametrize("which", ["lazy", "device"])
def test_another_device_gives_the_cpus_numbers(request, which, settings):
    """The lazy device gives real values, and raises when a tensor was left on the CPU."""
    name = request.getfixturevalue(which)
    settings = {**settings, "methods": ["gbp", "ig", "gradcam", "smoothgrad"], "n_samples": 2, "ig_steps": 3}
    result = run(device=name, **settings)
    assert result.settings.device.startswith(name)
    assert {attribution.device.type for attribution in result.attributions.values()} == {"cpu"}
    assert_same(result, run(device="cpu", **settings))
    assert {"folded norms", "stem"} <= set(prepare_image(cnn(), image(), {"device": name}).classifier.route.rewrites)


def test_an_explorer_takes_mps_only_when_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_fault_of", lambda _: None)
    assert devices.choose_device(None, None, threaded=False) == (torch.device("mps"), [])
    chosen, notes = devices.choose_device(None, torch.device("mps"), threaded=True)
    assert chosen.type == "cpu"
    assert "device='mps'" in notes[0]
    assert devices.choose_device(None, torch.device("cuda:1"), threaded=True)[0] == torch.device("cuda:1")


def test_methods_share_their_passes():
    def passes(**settings):
        model, sizes = spied()
        run(model, estimator="sampling", metrics=["infidelity", "sensitivity"], **settings)
        return sum(sizes)

    assert passes(methods=["gbp", "gradcam", "guided_grad_cam", "gradient"]) == passes(methods="gradcam")
    assert passes(n_samples=9, sensitivity_samples=0) - passes(n_samples=4, sensitivity_samples=0) == 5


def test_the_cache_forgets_the_least_recently_used():
    cache = Cache(max_entries=3, max_bytes=1000)
    first = cache.entry("first", Series)
    for key in range(5):
        cache.entry(key, Series)
        assert cache.entry("first", Series) is first
    assert len(cache) == 3
    first.extend(0, np.zeros(200))
    cache.entry("next", Series)
    assert cache.nbytes <= 1000


@pytest.mark.filterwarnings("ignore:.*sensitivity takes")
@pytest.mark.parametrize("which", ["lazy", "device"])
def test_what_papers_report_runs_on_another_device(request, which):
    def numbers(device, methods, metrics):
        settings = {"methods": methods, "metrics": metrics, "curve_steps": 3, "batch_size": 500, "device": device}
        return run(img=image(shape=(3, 8, 8)), **settings).to_frame()[metrics].to_numpy(float)

    saved = Method.from_maps(image(2, (4, 4)))
    for job in (
        ([saved, "input_x_gradient", "gradcam++", "layer_cam", "hires_cam", "occlusion", "rise"], ["average_drop"]),
        ([saved], ["deletion", "insertion", *["road"] * (which != "lazy")]),  # lazy is slow at an iterative solve
    ):
        wanted = numbers("cpu", *job)
        assert np.isfinite(wanted).mean() > 0.5
        assert numbers(request.getfixturevalue(which), *job) == pytest.approx(wanted, abs=1e-3, nan_ok=True)
