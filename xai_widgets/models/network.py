"""The user's model, copied once and made ready to run on any image."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from xai_widgets.axes import LETTERS, PICTURE, SIGNAL, VOLUME
from xai_widgets.errors import InputError, describe, is_out_of_memory, suggest, too_large
from xai_widgets.models.anatomy import Anatomy
from xai_widgets.models.classifier import Classifier
from xai_widgets.models.devices import (
    ON_CPU,
    choose_device,
    default_batch,
    exact_autograd,
    fails_only_on,
    left_for_the_cpu,
)
from xai_widgets.models.first_pass import FirstPass
from xai_widgets.models.graph.hooks import MUTED_NOTE
from xai_widgets.models.head import zero_shot
from xai_widgets.models.head.hints import Hints
from xai_widgets.models.head.outputs import task_of
from xai_widgets.models.loading.libraries.common import first_layer, input_channels
from xai_widgets.models.loading.libraries.hugging_face import out_of_pipeline, template_of
from xai_widgets.models.loading.metadata import LOAD_NOTES, SPEC, read_metadata
from xai_widgets.models.loading.own_scaling import internal_pixel_scale
from xai_widgets.models.loading.spec import load_spec
from xai_widgets.models.private_copy import Copier, unwrapped
from xai_widgets.models.routes import Route
from xai_widgets.models.weights import are_copies, snapshot_of, state_of
from xai_widgets.modes import default_device, needs_default_device
from xai_widgets.random_state import PrivateDraws
from xai_widgets.settings import Prompts

_ANATOMIES_KEPT = 4
_TAKES = {SIGNAL: "signals", PICTURE: "pictures", VOLUME: "volumes or clips"}
_PASSES_THAT_REPAY_REWRITES = 64  # their check costs about ten, and they save a fifth or more


class Network:
    """A private, frozen copy of a model on its device."""

    def __init__(
        self, model: Any, device: str | None, batch_size: int | None, output: str = "auto", *, threaded: bool = False
    ) -> None:
        model, processor = out_of_pipeline(given := _as_model(model))
        model = unwrapped(model)
        self.name = _name_of(model)
        self.batch_size = batch_size
        weights = _weights(model)
        self.device, self.notes = choose_device(device, weights[0].device if weights else None, threaded=threaded)
        dtypes = {weight.dtype for weight in weights}
        self.dtype = torch.float64 if dtypes == {torch.float64} and self.device.type != "mps" else torch.float32
        self._device_was_named = device is not None
        copier, self.module = self._copy_of(_on_batches(model))
        self.whole = self.module  # `with_prompts` leaves a text tower out of `module`
        tokenizer = vars(given).get("tokenizer") if zero_shot.needs_prompts(self.whole) else None
        self._prompted = functools.lru_cache(2)(functools.partial(_prompted, self.whole, self.device, tokenizer))
        self._template = template_of(given)
        if self._template != "{}":
            self.notes.append(
                f"The pipeline puts each text into {self._template!r}, as in its own call. For whole sentences, "
                'make it with hypothesis_template="{}".'
            )
        names = {id(part): name for name, part in self.module.named_modules()}
        self._names = weakref.WeakKeyDictionary({old: names[id(new)] for old, new in copier.pairs if id(new) in names})
        inner = {id(child) for _, new in copier.pairs for child in new._modules.values()}
        self._copied = [(weakref.ref(old), snapshot_of(new)) for old, new in copier.pairs if id(new) not in inner]
        self._anatomies: OrderedDict[Hashable, Anatomy] = OrderedDict()
        self._classifiers: dict[tuple[Anatomy, Route, bool], Classifier] = {}
        self.channels = input_channels(self.module)  # of a picture
        self._first_layer, self.axes, self.first_channels = first_layer(self.module)
        self.metadata = read_metadata(self.module, processor)
        self.notes += getattr(model, LOAD_NOTES, ())
        self._left_in_train_mode = any(
            old.training and type(old).train is not nn.Module.train
            for old, _ in copier.pairs
            if "training" in vars(old)
        )
        self.hints = Hints(self.module, output)
        if dtypes - {self.dtype}:
            found = ", ".join(sorted(str(dtype).removeprefix("torch.") for dtype in dtypes - {self.dtype}))
            self.notes.append(f"The model's {found} weights were copied to float32, in which all metrics are computed.")
        own_parts = (old for old, new in copier.pairs if id(new) in names)  # not the steps of a transform that it holds
        if any(getattr(old, "training", False) and not isinstance(old, nn.RNNBase) for old in own_parts):
            self.notes.append("The model is in train mode. A copy in eval mode is explained, and yours is unchanged.")
        if copier.dropped_backward_hooks:
            self.notes.append(MUTED_NOTE)

    def _copy_of(self, model: Any) -> tuple[Copier, nn.Module]:
        device, copier = self.device, Copier(self._converted, self.device)
        try:
            with exact_autograd(device):
                module = copier.model(model)
        except Exception as error:
            if device.type == "cpu":
                raise
            if self._device_was_named:
                raise InputError(
                    f"The model cannot be copied to {device} ({describe(error)[:200]}). "
                    "Pass device='cpu', or leave it out."
                ) from error
            self.device = torch.device("cpu")
            self.notes.append(left_for_the_cpu(device, describe(error)))
            return self._copy_of(model)
        return copier, _shielded(module, device)

    def with_module(self, module: nn.Module, device: torch.device) -> Network:
        """A network like this one for a module that was made from ours."""
        return Network(module, str(device), self.batch_size, self.hints.output)

    @functools.cached_property
    def _on_cpu(self) -> Network | None:
        """A second copy, for the inputs that fail on our device. Whether they run there shows whose fault that is."""
        if self.device.type == "cpu":
            return None
        try:
            return self.with_module(self.module, torch.device("cpu"))
        except Exception:  # some errors leave a GPU unable even to copy, and the first of them says more
            return None

    def _converted(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else tensor.dtype, copy=True)

    def with_prompts(self, prompts: Prompts | None) -> Network:
        """The network whose classes are the prompts, on the same weights; or itself, for a model that takes none."""
        if zero_shot.needs_prompts(self.whole) != (prompts is not None):
            raise InputError(zero_shot.NO_PROMPTS if prompts is None else zero_shot.NO_TEXT_TOWER)
        if prompts is None:
            return self
        other = copy.copy(self)
        texts = tuple(prompt for prompt in prompts if isinstance(prompt, str))
        other.module = self._prompted(tuple(map(self._template.format, texts)) or prompts)
        other.metadata = replace(self.metadata, labels=lambda _: (texts or None, ""))
        other._anatomies, other._classifiers = OrderedDict(), {}
        vars(other).pop("_on_cpu", None)
        return other

    def examine(self, x: Tensor, passes: float = math.inf, classes: int | None = None) -> tuple[Classifier, Tensor]:
        """How to run the model on x, which is (C, *size), and its output there. `passes` is the work to come.

        Whatever depends on an image's values is checked on every image, so earlier ones make no difference. Images
        that come out the same get the same classifier, and can share batches. `classes` is how many the user named.
        If the device was our choice, an image that fails only there gets a classifier on the CPU.
        """
        try:
            found = self._examine_here(x, passes, classes)
        except InputError as error:
            cause = error.__cause__ or error
            if (self._device_was_named and is_out_of_memory(cause)) or self._on_cpu is None:
                raise
            on_cpu, fault = self._on_cpu.examine(x, passes, classes), describe(cause)
            if self._device_was_named:
                raise fails_only_on(self.device, fault) from cause
        else:
            if not (fault := found[0].backward_failure or "") or self._device_was_named or self._on_cpu is None:
                return found
            if not (on_cpu := self._on_cpu.examine(x, passes, classes))[0].differentiable:
                return found
        if not any(getattr(note, "code", None) == ON_CPU for note in on_cpu[0].notes):
            on_cpu[0].notes.append(left_for_the_cpu(self.device, fault))
        return on_cpu

    def _examine_here(self, x: Tensor, passes: float, classes: int | None) -> tuple[Classifier, Tensor]:
        with exact_autograd(self.device):
            try:
                return self._examine(x[None].to(self.device), passes, classes)
            except InputError:
                raise
            except Exception as error:
                if is_out_of_memory(error):
                    raise too_large(x.shape, self.device.type, error) from error
                raise InputError(self._failure_message(error, x)) from error

    @property
    def expected_input(self) -> str:
        """A sentence on the shape that the model's first layer suggests."""
        if self.axes is None:
            return "Pass a picture as (C, H, W), a volume or a clip as (C, D, H, W), or a signal as (C, L)."
        shape = f"(C, {LETTERS[self.axes]}) tensor with C = {self.first_channels}"
        return f"The model takes {_TAKES[self.axes]}: pass a float {shape}."

    def _failure_message(self, error: Exception, x: Tensor) -> str:
        message = f"The model failed on an input of shape {(1, *x.shape)}: {describe(error)}"
        if self.axes in (SIGNAL, VOLUME):
            if (x.ndim - 1, len(x)) != (self.axes, self.first_channels):
                return f"{self.expected_input} {message}"
        elif (channels := self.channels) is not None and channels != len(x):
            volume = " If it is a volume or a stack of images, pass one slice." if len(x) > 4 else ""
            return (
                f"The input has {len(x)} channels, but the model takes {channels}.{volume} "
                f"Pass a picture, or a ({channels}, H, W) tensor. {message}"
            )
        advice = "Check that model(x) runs on such a batch, or pass preprocess to give it the size that it takes."
        if x.ndim - 1 != PICTURE:
            advice = (
                "Check that model(x) runs on such a batch, and that it has the size that the model was built for. "
                "If the model takes its channels last, pass lambda x: model(x.movedim(1, -1)) in its place."
            )
        if self._left_in_train_mode:
            advice += " If it does, call model.eval() first: the model has its own train(), which is never called here."
        return f"{message}. {advice}"

    def _only_batches(self, x: Tensor) -> contextlib.AbstractContextManager[Any]:
        """Refuses x if it has one axis too few. A convolution would take the batch for a lone input's channels."""

        def check(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            if args and args[0].ndim == x.ndim:
                raise InputError(self.expected_input)

        if isinstance(layer := self._first_layer, nn.Conv2d | nn.Conv3d) and x.ndim == layer.weight.ndim - 1:
            return layer.register_forward_pre_hook(check)
        return contextlib.nullcontext()

    def _examine(self, x: Tensor, passes: float, classes: int | None) -> tuple[Classifier, Tensor]:
        with self._only_batches(x):
            first = FirstPass(self.module, x, self.hints, classes)
        anatomy = self._anatomy(first)
        batch = self.batch_size or default_batch(self.device, anatomy.bytes_per_image)
        batches_work = batch == 1 or anatomy.batches_work(first)
        if (batch == 1 or not batches_work) and not anatomy.repeats(first):
            raise InputError(
                "The model gives different outputs for the same input, even in eval mode. Make it deterministic: "
                "common causes are F.dropout without training=self.training, tracing in train mode, and quantisation "
                "observers that are still on."
            )
        route = anatomy.plain
        if anatomy.differentiable and passes >= _PASSES_THAT_REPAY_REWRITES:
            route = anatomy.rewrites.fastest_route(first, min(batch, 2) if batches_work else 1)
        if (key := (anatomy, route, batches_work)) not in self._classifiers:
            self._classifiers[key] = Classifier(anatomy, route, batch, self.batch_size, batches_work=batches_work)
        return self._classifiers[key], first.clean

    def _anatomy(self, first: FirstPass) -> Anatomy:
        if first.course not in self._anatomies:
            self._anatomies[first.course] = Anatomy(self.module, first)
            if len(self._anatomies) > _ANATOMIES_KEPT:
                oldest = self._anatomies.popitem(last=False)[1]
                self._classifiers = {key: kept for key, kept in self._classifiers.items() if key[0] is not oldest}
        return self._anatomies[first.course]

    def start_afresh(self, batch_size: int | None) -> None:
        """Later images get new classifiers: with a full batch, though memory ran out before."""
        self.batch_size = batch_size
        self._classifiers.clear()
        if on_cpu := vars(self).get("_on_cpu"):
            on_cpu.start_afresh(batch_size)

    def is_outdated(self) -> bool:
        """Whether the user's model now has other weights or buffers than our copy."""
        for reference, kept in self._copied:
            now = kept if (original := reference()) is None else state_of(original)
            if not are_copies(kept, now):
                return True
        return False

    def accepts(self, shape: tuple[int, ...]) -> bool:
        """Whether the model gives scores for a (C, *size) input."""
        return self.task_at(shape) is not None

    def task_at(self, shape: tuple[int, ...]) -> str | None:
        """What `task_of` takes the model for on such an input, on our device or else on the CPU. None if it fails."""
        return self._task_here(shape) or (self._on_cpu.task_at(shape) if self._on_cpu else None)

    def _task_here(self, shape: tuple[int, ...]) -> str | None:
        try:
            with exact_autograd(self.device), torch.no_grad(), PrivateDraws():
                x = torch.zeros(1, *shape, dtype=self.dtype).to(self.device)
                with self._only_batches(x):
                    return task_of(self.module, self.module(x), shape[1:])
        except Exception:  # any failure means no; the real run reports the cause
            return None

    def internal_pixel_scale(self, shape: tuple[int, ...]) -> float | None:
        """1 or 255, if the model takes plain pixels up to that and normalises them itself."""
        with exact_autograd(self.device), PrivateDraws():
            scale = internal_pixel_scale(self.module, torch.empty(1, *shape, dtype=self.dtype, device=self.device))
        if scale or self.device.type == "cpu" or self._task_here(shape) or self._on_cpu is None:
            return scale
        return self._on_cpu.internal_pixel_scale(shape)

    def module_name(self, layer: str | nn.Module) -> str:
        """The name in our copy of one of the user's modules, given as itself or by name."""
        if isinstance(layer, nn.Module):
            if unwrapped(layer) not in self._names:
                raise InputError(
                    f"The {type(layer).__name__} given as a layer is not part of this model. Pass one of the model's "
                    "own modules, or its name."
                )
            return self._names[unwrapped(layer)]
        bare = ".".join(part for part in layer.split(".") if part not in ("module", "_orig_mod"))
        for name in (layer, bare, f"model.{bare}"):
            if name in self._module_names:
                return name
        raise InputError(f"The model has no layer {layer!r}. {suggest(layer, self._module_names)}")

    @functools.cached_property
    def _module_names(self) -> dict[str, None]:
        return dict.fromkeys(name for name, _ in self.module.named_modules() if name)


def _prompted(whole: nn.Module, device: torch.device, tokenizer: Any, prompts: Prompts) -> nn.Module:
    with exact_autograd(device):
        return _shielded(zero_shot.prompted(whole, prompts, tokenizer), device)


def _shielded(module: nn.Module, device: torch.device) -> nn.Module:
    if needs_default_device(device) and not isinstance(module, torch.jit.ScriptModule):
        vars(module)["forward"] = functools.partial(_with_default_device, module.forward)
    return module


def _with_default_device(forward: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    with default_device(x.device):
        return forward(x, *args, **kwargs)


def _weights(model: Any) -> list[Tensor]:
    if not isinstance(model, nn.Module):
        return []
    weights = list(model.parameters())
    if any(nn.parameter.is_lazy(weight) or weight.is_meta for weight in weights):
        raise InputError("The model has weights that are not initialised. Load or train them first.")
    return [weight for weight in weights if weight.is_floating_point()]


def _on_batches(model: Any) -> Any:
    """A scripted detector insists on a list of images."""
    schema = getattr(getattr(model, "forward", None), "schema", None)
    takes_list = [str(argument.type) for argument in getattr(schema, "arguments", ())][1:2] == ["List[Tensor]"]
    return (lambda x: model(list(x))) if takes_list else model


def _name_of(model: Any) -> str:
    config = getattr(model, "pretrained_cfg", None)
    if isinstance(config, dict) and not hasattr(model, SPEC) and "architecture" in config:
        return ".".join(filter(None, (config["architecture"], config.get("tag"))))
    named = getattr(model, SPEC, "") or getattr(getattr(model, "config", None), "_name_or_path", "")
    return named or getattr(model, "original_name", None) or getattr(model, "__name__", type(model).__name__)


def _as_model(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        model = load_spec(os.fspath(model))
    if isinstance(model, Mapping):
        raise InputError(
            "model is a state dict or checkpoint, which holds weights but no architecture. Build the model and call "
            "model.load_state_dict(state), or pass a SPEC such as 'torchvision:resnet18@best.pt'."
        )
    if isinstance(model, type):
        raise InputError(f"model is the class {model.__name__}. Pass an instance with its trained weights.")
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    if not callable(model):
        raise InputError(
            f"model is of type {type(model).__name__}. Give a torch.nn.Module or a SPEC first, and the image second."
        )
    return model
