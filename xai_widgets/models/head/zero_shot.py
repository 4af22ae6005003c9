"""Makes a classifier of CLIP or SigLIP, with prompts for classes.

The logit is the model's own: scale × cos(image, prompt), plus SigLIP's bias. The prompts are embedded once. All passes
then run a module without the text tower, so no search for layers, attention or weights can meet it.
"""

from __future__ import annotations

import copy
import types
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xai_widgets.checks import short
from xai_widgets.errors import InputError, describe
from xai_widgets.models.head.meaning import SIGMOID, SOFTMAX, VALUE
from xai_widgets.models.head.outputs import Head
from xai_widgets.models.loading.libraries import hugging_face, open_clip_models
from xai_widgets.models.loading.libraries.common import has_two_towers, is_siglip
from xai_widgets.settings import Prompts

_TEXT_PARTS = ("text", "text_model", "text_projection", "transformer", "token_embedding", "ln_final")
_PROMPTS_AT_ONCE = 64
_AS_TOKENS = "Pass prompts as a tensor of tokens, with labels for their names."
_NAFLEX = (
    "SigLIP 2's NaFlex models take patches and not pictures, and are not supported. Use one with a fixed size, such as "
    "google/siglip2-base-patch16-224."
)
NO_PROMPTS = (
    "The model compares a picture with texts, and has no classes of its own. Pass prompts, such as "
    'prompts=["a photo of a cat", "a photo of a dog"]. On the command line, that is --prompts.'
)
NO_TEXT_TOWER = (
    "prompts is for a CLIP or SigLIP model of Hugging Face or open_clip, passed whole and without a wrapper. Leave it "
    "out for this model. With several models, map the name of each zero-shot one to its prompts."
)


def needs_prompts(module: nn.Module) -> bool:
    return has_two_towers(module) and not is_prompted(module)


def is_prompted(module: nn.Module) -> bool:
    """Whether `prompted` made it."""
    return "prompt_embeddings" in module._buffers


def prompted(model: nn.Module, prompts: Prompts, tokenizer: Any = None) -> nn.Module:
    """The model's image tower, under its own names, with a forward that gives (N, prompts) logits.

    It shares its weights with `model`. `tokenizer` is the model's pipeline's.
    """
    if getattr(getattr(model, "config", None), "model_type", None) == "siglip2":
        raise InputError(_NAFLEX)
    module = copy.copy(model)
    vars(module).update(
        _modules={name: part for name, part in model._modules.items() if name not in _TEXT_PARTS},
        _buffers=dict(model._buffers),
        _non_persistent_buffers_set=set(model._non_persistent_buffers_set),
        _forward_hooks=OrderedDict(),  # they expect the arguments and the output of both towers
        _forward_pre_hooks=OrderedDict(),
        forward=types.MethodType(_logits, module),
    )
    module.register_buffer("prompt_embeddings", _embedded(model, prompts, tokenizer), persistent=False)
    return module


def output_of(module: nn.Module, output: str) -> str:
    """The setting `output` as it applies. CLIP's softmax gives a lone prompt 100%, so its logit is a plain value."""
    is_lone = is_prompted(module) and not is_siglip(module) and len(module.get_buffer("prompt_embeddings")) == 1
    return "value" if is_lone else output


@dataclass(frozen=True)
class PromptHead(Head):
    """One class for each prompt. A classifier's lone logit stands for two classes, but a prompt has no opposite."""

    prompts: int = 1

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return super().logits(model, inputs)[:, -self.prompts :]


def head_of(module: nn.Module, output: str) -> tuple[Head, list[str]]:
    """A prompted module's head, and notes."""
    reading, notes = _meaning(module, output)
    return PromptHead(probabilities=reading, prompts=len(module.get_buffer("prompt_embeddings"))), notes


def _meaning(module: nn.Module, output: str) -> tuple[str, list[str]]:
    if output == "value":
        return VALUE, []
    if output not in ("auto", "multi_label" if is_siglip(module) else "logits"):
        raise InputError(f"output is {output!r}, which this model's logits are not. Leave output out.")
    if is_siglip(module):
        return SIGMOID, ["Each prompt's probability is the sigmoid of its logit, so they need not add up to 100%."]
    if output_of(module, output) == "value":
        return VALUE, ["CLIP gives a single prompt no probability, so its logit is shown. Add a prompt to get one."]
    return SOFTMAX, ["The probabilities are a softmax over these prompts, so they add up to 100% even if none fits."]


def _logits(model: Any, x: Tensor) -> Tensor:
    features = model.get_image_features(pixel_values=x) if _is_hugging_face(model) else model.encode_image(x)
    logits = _unit_vectors(features) @ model.prompt_embeddings.T * model.logit_scale.exp()
    return logits + model.logit_bias if is_siglip(model) else logits


def _is_hugging_face(model: nn.Module) -> bool:
    return hasattr(type(model), "get_text_features")


def _unit_vectors(features: Any) -> Tensor:
    return F.normalize(getattr(features, "pooler_output", features), dim=-1)  # transformers 4 returns the tensor


@torch.no_grad()
def _embedded(model: Any, prompts: Prompts, tokenizer: Any) -> Tensor:
    texts = [prompt for prompt in prompts if isinstance(prompt, str)]
    inputs = _tokens(model, texts, tokenizer) if texts else {"input_ids": torch.tensor(prompts)}
    _check_tokens(model, inputs["input_ids"])
    parts = []
    for first in range(0, len(prompts), _PROMPTS_AT_ONCE):
        some = {
            key: rows[first : first + _PROMPTS_AT_ONCE].to(model.logit_scale.device) for key, rows in inputs.items()
        }
        try:
            found = model.get_text_features(**some) if _is_hugging_face(model) else model.encode_text(some["input_ids"])
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise InputError(
                f"The model's text tower fails on tokens of shape {tuple(inputs['input_ids'].shape)} "
                f"({describe(error)}). Pad them as its own tokenizer does."
            ) from error
        parts.append(_unit_vectors(found))
    return torch.cat(parts)


def _check_tokens(model: Any, rows: Tensor) -> None:
    if _is_hugging_face(model):
        text = model.config.text_config
        known, length = text.vocab_size, getattr(text, "max_position_embeddings", None)
    else:
        known, length = getattr(model, "vocab_size", None), getattr(model, "context_length", None)
    if known and (highest := int(rows.max())) >= known:  # on a GPU, torch's own check ends the process
        raise InputError(f"prompts has the token {highest}, but the model knows {known:,}. Use its own tokenizer.")
    if length and is_siglip(model) and rows.shape[1] < length:  # it would run, and give other logits
        raise InputError(
            f"prompts has {rows.shape[1]} tokens in a row, but SigLIP reads the last of {length}. "
            f"Tokenize with padding='max_length', max_length={length}."
        )


def _tokens(model: nn.Module, texts: list[str], tokenizer: Any) -> dict[str, Tensor]:
    try:
        if _is_hugging_face(model):
            inputs, too_long = hugging_face.tokens(model.config, texts, tokenizer, pads_fully=is_siglip(model))
        else:
            inputs, too_long = open_clip_models.tokens(model, texts, is_siglip=is_siglip(model))
    except (OSError, ValueError, ImportError) as error:
        cause = describe(error).removeprefix("ValueError: ")[:300]
        raise InputError(f"The model's tokenizer could not be loaded ({cause}). {_AS_TOKENS}") from error
    if too_long:  # a tokenizer would cut it without a word
        raise InputError(
            f"The prompt {short(too_long[0])} has more than the {inputs['input_ids'].shape[1]} tokens that the model "
            "reads. Shorten it."
        )
    return inputs
