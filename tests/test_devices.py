"""The faults that a GPU would show, brought about on a CPU. The lazy device stands in, as it refuses CPU tensors."""

import contextlib
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils import _python_dispatch

import xai_widgets
from tests.explorers import exported, say
from tests.study_support import CHEAP
from tests.support import Wired, assert_same, cnn, has_note, image, own_gradient, pixels, run, seeded
from xai_widgets import Evaluator, InputError, Method, Metric, Result, Study, compare, evaluate, recommend
from xai_widgets.models import devices, network
from xai_widgets.models.graph import float32
from xai_widgets.models.graph.ops import Watch
from xai_widgets.modes import OperatorMode
from xai_widgets.random_state import PrivateDraws
from xai_widgets.settings import Settings
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.inputs.items import Item
from xai_widgets.study.run.ray.packing import packed_for_ray, unpacked

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

FEW = {"n_samples": 2, "ig_steps": 2, "removal_samples": 2}
SMALL = {**FEW, "methods": ["gradient"], "metrics": ["infidelity", "sensitivity"]}
FUSED = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
LEFT = "runs on the CPU, which may be slower, because it fails on lazy"


class RoundingFusedLayers(OperatorMode):
    """As on CUDA, where they use the tanh form of GELU, and TF32 if the flags allow it."""

    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **kwargs or {})
        if func.overloadpacket.__name__ not in self.names or args[0].dtype != torch.float32:
            return output
        return (output[0] * 1.01, output[1]) if isinstance(output, tuple) else output * 1.01


class Encoder(nn.Module):
    def __init__(self, padded=False):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.patches, self.layers, self.head = nn.Conv2d(3, 8, 4, 4), nn.TransformerEncoder(layer, 2), nn.Linear(8, 3)
        self.padded = padded

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        padding = (torch.arange(16, device=x.device) > 11).expand(len(x), 16) if self.padded else None
        return self.head(self.layers(tokens, src_key_padding_mask=padding).mean(1))


@pytest.mark.parametrize("wrap", [lambda model: model, torch.jit.script], ids=["eager", "scripted"])
@pytest.mark.parametrize("fault", ["gelu", "tf32", "padding"])
def test_attention_computes_the_same_without_gradients(fault, wrap, monkeypatch, default_flags):
    model, settings = seeded(lambda: Encoder(fault == "padding")), {**SMALL, "estimator": "sampling", "device": "cpu"}
    with_gradients = Wired(lambda net, x: torch.enable_grad()(net)(x.clone().requires_grad_()), model)
    wanted = run(with_gradients, **settings)
    if fault == "tf32":
        monkeypatch.setattr(float32, "_is_cuda", lambda _: True)
        torch.set_float32_matmul_precision("high")
    with RoundingFusedLayers(FUSED if fault == "tf32" else FUSED[:1]):
        assert_same(run(wrap(model), **settings), wanted)
    assert model.layers.use_nested_tensor
    assert model.layers.layers[0].activation_relu_or_gelu == 2


@pytest.fixture
def chosen(lazy, monkeypatch):
    """Makes the lazy device our choice."""

    def choose(asked, found, *, threaded):
        return devices.choose_device(asked or lazy, found, threaded=threaded)

    monkeypatch.setattr(network, "choose_device", choose)


def makes_a_tensor():
    return Wired(lambda net, x: net((x - torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1)) / 0.25))


def failing(error, when):
    def forward(net, x):
        if when(x):
            raise error
        return net(x)

    return Wired(forward)


class BackwardOnTheCpuAlone(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if not gradient.is_cpu:
            raise NotImplementedError("The operator is not implemented for this device")
        return gradient


FOR_THE_CPU = {
    "makes a tensor": makes_a_tensor,
    "traced": lambda: torch.jit.trace(makes_a_tensor(), image()[None]),
    "frozen": lambda: torch.jit.freeze(torch.jit.script(cnn())),
    "too large": lambda: failing(torch.OutOfMemoryError("out of memory"), lambda x: not x.is_cpu),
    "no backward": lambda: Wired(lambda net, x: net(BackwardOnTheCpuAlone.apply(x))),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", FOR_THE_CPU)
def test_a_model_that_fails_on_the_device_that_we_chose_runs_on_the_cpu(kind, chosen):
    model = FOR_THE_CPU[kind]()
    result = run(model, device=None, **SMALL)
    assert_same(result, run(model, device="cpu", **SMALL), tolerance=0)
    assert result.settings.device == "cpu"
    assert has_note(result, LEFT)


def test_a_device_that_was_named_gets_the_blame_that_is_its_own(lazy):
    with pytest.raises(InputError, match=r"runs on the CPU, but fails on lazy.*RuntimeError.*Pass device='cpu'"):
        run(makes_a_tensor(), pixels(), device=lazy)
    with pytest.raises(InputError, match="The input has 5 channels, but the model takes 3"):
        run(cnn(), image(1, (5, 16, 16)), device=lazy)


def test_a_frozen_models_fault_is_given_without_its_traceback(lazy):
    frozen = torch.jit.freeze(torch.jit.trace(cnn().eval(), image()[None]))
    with pytest.raises(InputError, match=r"fails on lazy:0 \(\w+Error: convolution_overrideable not implemented"):
        run(frozen, image(), device="lazy")


class Greedy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = cnn()

    def forward(self, x):
        return self.net(x + torch.empty(1 << 60)[0] if len(x) > 4 else x)


def test_a_scripted_model_that_runs_out_of_memory_in_our_mode_shrinks_the_batch(default_flags):
    torch.set_float32_matmul_precision("medium")  # which turns on the mode that CUDA has by default
    settings = {"methods": "gradient", "metrics": "removal", "removal_samples": 2, "batch_size": 16}
    greedy, plain = (run(torch.jit.script(model), **settings) for model in (Greedy(), cnn()))
    assert greedy.scores["gradient"].removal_gain == pytest.approx(plain.scores["gradient"].removal_gain, abs=1e-5)
    assert has_note(greedy, "Memory ran out")


def test_a_pictures_scaling_is_measured_where_the_model_runs(chosen):
    assert_same(*(run(makes_a_tensor(), pixels(), device=device, **SMALL) for device in (None, "cpu")), tolerance=0)


def test_one_image_sends_no_other_to_the_cpu(chosen):
    model = failing(RuntimeError("no kernel"), lambda x: not x.is_cpu and x.shape[2] == 8)
    evaluator = Evaluator(model, progress=False, **CHEAP)
    results = [evaluator.evaluate(image(1, (3, side, side))) for side in (8, 16, 8)]
    assert [result.settings.device[:3] for result in results] == ["cpu", "laz", "cpu"]
    assert [sum(LEFT in note for note in result.notes) for result in results] == [1, 0, 1]


def test_every_entrance_goes_on_on_the_cpu_and_says_so(chosen, make, out):
    model, images = makes_a_tensor(), {"a": image(1), "b": image(2)}
    assert has_note(make(model, **SMALL).wait(), LEFT)
    assert LEFT in recommend(model, images, methods=["gradient", "ig"], ig_steps=2, progress=False).text
    with pytest.warns(UserWarning, match=f"net: The model {LEFT}"):
        rows = compare({"net": model}, images, out=out, progress=False, **CHEAP).to_frame()
    assert rows.notes.str.contains(LEFT).all()
    assert rows.sparseness.notna().all()
    assert xai_widgets.sanity_check(model, image(), methods="gradient").to_frame().similarity.notna().all()


def test_a_gpu_that_this_torch_cannot_use_is_left_alone(monkeypatch):
    class WithoutKernels(torch.overrides.TorchFunctionMode):
        """Memory can be set and copied on such a card, but nothing computed."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            if str((kwargs or {}).get("device")) == "cuda":
                return torch.zeros(*args).as_subclass(OnTheCard)
            if func is torch.Tensor.add and isinstance(args[0], OnTheCard):
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
            return func(*args, **kwargs or {})

    class OnTheCard(torch.Tensor):
        pass

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with WithoutKernels():
        assert has_note(run(device=None, **SMALL), "fails on cuda (RuntimeError: CUDA error: no kernel image")
        with pytest.raises(InputError, match=r"device is 'cuda'.*no kernel image"):
            run(device="cuda")


def test_weights_that_do_not_fit_on_the_device_stay_on_the_cpu(chosen, monkeypatch):
    def converted(self, tensor):
        if self.device.type != "cpu":
            raise torch.OutOfMemoryError("out of memory")
        return tensor.clone()

    monkeypatch.setattr(network.Network, "_converted", converted)
    assert has_note(run(device=None, **SMALL), LEFT)
    with pytest.raises(InputError, match=r"cannot be copied to lazy.*out of memory"):
        run(device="lazy")


@pytest.mark.parametrize(
    "words",
    [
        "GET was unable to find an engine to execute this computation",
        "FIND was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
    ],
)
def test_cudnns_lack_of_workspace_shrinks_the_batch(words):
    settings = {**SMALL, "n_samples": 6}
    result = run(failing(RuntimeError(words), lambda x: len(x) > 3), **settings)
    assert_same(result, run(**settings))
    assert has_note(result, "the batch was made smaller")
    with pytest.raises(InputError, match=words):  # a broken installation says the same
        run(failing(RuntimeError(words), lambda x: True), device="cpu")


@pytest.fixture
def set_default_device():
    yield torch.set_default_device
    torch.set_default_device(None)


def test_a_default_device_breaks_no_entrance(set_default_device, make, photos, tmp_path):
    model, picture, scaled = cnn(), photos / "0.png", {"preprocess": "imagenet", "ig_steps": 2}
    own = {"methods": ["ig", "grad_cam", "rise", Method(own_gradient)], "sensitivity_samples": 0, **FEW, **scaled}
    own |= {"metrics": ["removal", "infidelity", "localisation"], "mask": xai_widgets.Box(0, 0, 8, 8)}
    wanted = evaluate(model, picture, **own)
    set_default_device("meta")
    result = Evaluator(model, **own).evaluate(picture)
    assert result.scores == wanted.scores == Result.open(result.save(tmp_path / "result.json")).scores
    assert evaluate(model, picture, **SMALL | scaled).draws("sensitivity").is_cpu
    assert xai_widgets.figure_grid([result]).axes
    for analyse in (xai_widgets.sanity_check, xai_widgets.inspect_draws, xai_widgets.inspect_removal):
        assert len(analyse(model, picture, methods="gradient", **scaled).to_frame())
    assert len(xai_widgets.sweep(model, picture, **SMALL | scaled).to_frame())
    assert recommend(model, photos, methods=["gradient", "ig"], progress=False, **scaled).images == 3
    compare({"m": cnn}, photos, out=tmp_path / "study", progress=False, **SMALL | scaled)
    study = Study.open(tmp_path / "study", models={"m": cnn}, images=photos, preprocess="imagenet")
    assert study.to_frame().sensitivity.notna().all()
    assert "data:image" in study.select(limit=1).save(tmp_path / "worst.html").read_text()
    explorer = make(model, picture, **SMALL | scaled)
    explorer.target, explorer.baseline = 1, "blur"
    assert explorer.wait().target == 1
    say(explorer, "set", changes={"target": 2})
    assert explorer.wait().target == 2
    assert exported(explorer, ".csv").startswith(("method", "\ufeffmethod"))
    with contextlib.closing(xai_widgets.ToyExplorer()) as toy:
        first = toy.noise
        say(toy, "draw", perturbation="gaussian")
        assert toy.noise != first
    assert torch.get_default_device().type == torch.empty(0).device.type == "meta"
    assert pickle.loads(pickle.dumps(evaluate)) is evaluate


def test_the_users_code_keeps_the_default_device_that_it_counts_on(set_default_device, lazy):
    def halved(model, inputs, targets):
        return inputs * torch.full((3, 1, 1), 0.5)

    def total(attribution):
        return (attribution * torch.ones(3, 1, 1)).sum()

    model, x = makes_a_tensor(), image()
    settings = {"methods": [Method(halved)], "metrics": [Metric(total)], "device": None}
    wanted = run(model, x, **settings)
    set_default_device(lazy)
    result = run(model.to(lazy), x, **settings)
    assert result.settings.device.startswith(lazy)
    assert result.to_frame().total.item() == pytest.approx(wanted.to_frame().total.item(), rel=1e-4)


def test_ray_gets_no_device_of_the_drivers(lazy):
    model = Wired(lambda net, x: net(x)).to(lazy)
    model.home, model.tied = torch.device(lazy), model.net.head.weight
    packed = packed_for_ray(StudyModel.load("m", model, Settings.of({"preprocess": "imagenet"}), device="cpu"))
    assert b"lazy" not in packed
    for device in (torch.device("cpu"), torch.device(lazy, 0)):
        there = unpacked(packed, device)[0]
        assert {one.device for one in there.state_dict().values()} == {there.home} == {device}
        assert there.tied is there.net.head.weight
        assert torch.equal(there.tied.cpu(), cnn().head.weight)
    assert Item("x", None, lambda: image().to(lazy)).load().content.is_cpu


@pytest.mark.parametrize("mode", [PrivateDraws, lambda: Watch(print), float32._FullFloat32])
def test_two_threads_in_our_modes_never_set_torchs_flag(mode):
    def overlap():
        with mode():
            entered.set()
            left.wait()

    entered, left, thread = threading.Event(), threading.Event(), threading.Thread(target=overlap)
    with mode():
        thread.start()
        entered.wait()
    meanwhile = _python_dispatch.is_in_torch_dispatch_mode()
    left.set()
    thread.join()
    assert (meanwhile, _python_dispatch.is_in_torch_dispatch_mode()) == (False, False)


def test_an_evaluator_sees_each_changed_weight_in_a_few_comparisons(monkeypatch):
    model, answers, equal = cnn(), [], torch.equal
    copied = network.Network(model, "cpu", None)
    monkeypatch.setattr(torch, "equal", lambda *pair: answers.append(None) or equal(*pair))
    assert not copied.is_outdated()
    assert len(answers) == 2  # the floats, and the count of batches
    monkeypatch.setattr("xai_widgets.models.weights._COMPARED_AT_ONCE", 300)
    for tensor in model.state_dict().values():
        before = tensor.clone()
        tensor.data.view(-1)[-1] += 1
        assert copied.is_outdated()
        tensor.data.copy_(before)
    assert not copied.is_outdated()
