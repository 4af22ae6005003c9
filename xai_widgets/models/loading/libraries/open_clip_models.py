"""open_clip's models: the `preprocess_cfg` of their image tower, and their tokenizer."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from xai_widgets.errors import require
from xai_widgets.models.loading.libraries.common import Metadata

_CLIP_VOCABULARY = 49408


def declared(model: nn.Module) -> Metadata | None:
    config = vars(dict(model.named_children()).get("visual", model)).get("preprocess_cfg")
    if not isinstance(config, dict):
        return None

    def preprocess() -> tuple[Any, str]:
        library = require("open_clip.transform", "open_clip_torch", "An open_clip model's preprocessing")
        return library.image_transform_v2(library.PreprocessCfg(**config), is_train=False), ""

    return Metadata(preprocess, lambda _: (None, ""))


def tokens(model: Any, texts: list[str], *, is_siglip: bool) -> tuple[dict[str, Tensor], list[str]]:
    """The text tower's input, and the texts that had to be cut."""
    tokenizer = _tokenizer(model, is_siglip)
    rows = tokenizer(texts)
    with_room = tokenizer(texts, context_length=rows.shape[1] + 1)[:, :-1]
    return {"input_ids": rows}, [text for text, is_cut in zip(texts, (rows != with_room).any(1), strict=True) if is_cut]


def _tokenizer(model: Any, is_siglip: bool) -> Any:
    """A model does not keep its name, but the library's configurations have one tokenizer for each text tower."""
    library = require("open_clip", "open_clip_torch", "The tokenizer of this model")
    borrowed = getattr(getattr(getattr(model, "text", None), "config", None), "_name_or_path", None)

    def fits(name: str) -> bool:
        config = library.get_model_config(name)
        text = config.get("text_cfg", {})
        if borrowed:
            return bool(text.get("hf_model_name") == borrowed)
        theirs = text.get("vocab_size"), text.get("context_length"), "init_logit_bias" in config
        return theirs == (model.vocab_size, model.context_length, is_siglip)

    if model.vocab_size == _CLIP_VOCABULARY:
        return library.SimpleTokenizer(context_length=model.context_length)
    if name := next(filter(fits, library.list_models()), None):
        return library.get_tokenizer(name)
    raise ValueError(f"open_clip has none for a text tower with {model.vocab_size:,} tokens")
