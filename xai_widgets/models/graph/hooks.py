"""Hooks that other tools left on a model: they must neither break a pass nor bend a gradient unnoticed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from xai_widgets.errors import Caution, InputError
from xai_widgets.models.private_copy import Copier

MUTED_NOTE = "The model has backward hooks. They act in your own methods; the built-in ones use the true gradient."
_GLOBAL_NOTE = Caution(
    "A backward hook is registered for all modules, so it runs on our copy too, and could change its gradients. "
    "Remove it first."
)
_FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


class WithoutTensorHooks(TorchFunctionMode):
    """Skips `register_hook` and `retain_grad`, which raise in a pass that needs no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.was_needed = False
        self.has_muted = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.register_hook and func is not Tensor.retain_grad:
            return func(*args, **(kwargs or {}))
        self.was_needed = True
        if func is Tensor.retain_grad:
            return None
        self.has_muted = True
        return RemovableHandle(OrderedDict())


class HooksWherePossible(TorchFunctionMode):
    """For a user's method: all hooks act, but those on a tensor that needs no gradient are skipped and do not raise."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func is Tensor.register_hook or func is Tensor.retain_grad) and not args[0].requires_grad:
            return None if func is Tensor.retain_grad else RemovableHandle(OrderedDict())
        return func(*args, **(kwargs or {}))


def hook_notes(model: nn.Module, logits_of: Callable[[nn.Module, Tensor], Tensor], x: Tensor) -> list[str]:
    """What the hooks that a copy cannot shed do to the model."""
    registry = torch.nn.modules.module
    is_global = bool(registry._global_backward_hooks or registry._global_backward_pre_hooks)
    return ([_GLOBAL_NOTE] if is_global else []) + _forward_hook_notes(model, logits_of, x)


def _forward_hook_notes(model: nn.Module, logits_of: Callable[[nn.Module, Tensor], Tensor], x: Tensor) -> list[str]:
    """Runs a model that has forward hooks with and without them, and says what they change."""
    hooked = [name for name, part in model.named_modules() if any(map(_is_foreign, _hooks_of(part)))]
    if not hooked:
        return []
    bare = Copier(lambda tensor: tensor).model(model)
    for part in bare.modules():
        for kind in _FORWARD_HOOKS:
            hooks = vars(part).get(kind, {})
            for key in [key for key, hook in hooks.items() if _is_foreign(hook)]:
                del hooks[key]
    where = f"forward hooks (on {hooked[0] or 'the model itself'}{' and others' if len(hooked) > 1 else ''})"
    logits, gradient = _reading(model, logits_of, x)
    try:
        bare_logits, bare_gradient = _reading(bare, logits_of, x)
    except Exception:  # the model needs its hooks
        bare_logits = bare_gradient = torch.empty(0)
    if not _is_close(bare_logits, logits):
        return [f"The model's {where} change its output, so they are explained with it, their backward rules included."]
    if _is_close(bare_gradient, gradient):
        return []
    raise InputError(
        f"The model's {where} change its gradients but not its output, as another tool's rules do, so every map would "
        "be bent by them. Remove the hooks, or load the model again. To score such a rule, add it inside a Method."
    )


def _hooks_of(module: nn.Module) -> list[Any]:
    return [hook for kind in _FORWARD_HOOKS for hook in vars(module).get(kind, {}).values()]


def _is_foreign(hook: Any) -> bool:
    """torch's own weight norm and pruning are hooks too, and Hugging Face's models collect their stages with some."""
    return not (getattr(hook, "__module__", None) or "").startswith(("torch.nn.utils", "transformers."))


def _reading(model: nn.Module, logits_of: Callable[[nn.Module, Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    leaf = x.detach().requires_grad_()
    logits = logits_of(model, leaf.clone())
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(logits)
    return logits.detach(), torch.autograd.grad(logits, leaf, mix, materialize_grads=True)[0]


def _is_close(got: Tensor, wanted: Tensor) -> bool:
    return got.shape == wanted.shape and not bool((got - wanted).norm() > 1e-3 * wanted.norm())
