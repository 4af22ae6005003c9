"""Tiny CLIP and SigLIP models with random weights, as their libraries build them."""

import pytest
import torch

from tests.support import seeded

WORDS = ["<s>", "<pad>", "<unk>", "a", "photo", "of", "cat", "dog", "cow", "red", "cat,", "x=1", "</s>"]
PROMPTS = ["a cat", "a photo of a dog", "cow"]
_SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def hugging_face(kind="CLIP", seed=0, **more):
    """`kind` is "CLIP" or "Siglip"."""
    transformers = pytest.importorskip("transformers")
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": len(WORDS) - 1}
    text = _SMALL | ids | {"vocab_size": len(WORDS), "max_position_embeddings": 8}
    vision = _SMALL | {"image_size": 32, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision)
    model = seeded(lambda: getattr(transformers, f"{kind}Model")._from_config(config, **more), seed)
    model.logit_scale.data.fill_(2.5)
    if kind == "Siglip":
        model.logit_bias.data.fill_(-9)
    return model


def tokenizer(kind="CLIP"):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    ends = [("<s>", 0), ("</s>", len(WORDS) - 1)]
    words.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    inputs = ["input_ids"] if kind == "Siglip" else ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", model_input_names=inputs)


def processor(kind="CLIP"):
    transformers, side = pytest.importorskip("transformers"), {"height": 32, "width": 32}
    if kind == "Siglip":
        return transformers.SiglipImageProcessor(size=side)
    return transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=side)


def pipeline(kind="CLIP", seed=0, template="{}"):
    """With `template=None` it has the library's own."""
    parts = {"model": hugging_face(kind, seed), "tokenizer": tokenizer(kind), "image_processor": processor(kind)}
    parts |= {"hypothesis_template": template} if template else {}
    return pytest.importorskip("transformers").ZeroShotImageClassificationPipeline(**parts, device="cpu")


def text_inputs(kind, prompts=PROMPTS):
    """Padded as each model's documentation says."""
    padding = {"padding": "max_length", "max_length": 8} if kind == "Siglip" else {"padding": True}
    return dict(tokenizer(kind)(prompts, return_tensors="pt", **padding))


def own_logits(model, kind, x, prompts=PROMPTS):
    return model(pixel_values=x[None], **text_inputs(kind, prompts)).logits_per_image[0]


def open_clip(**more):
    """The model, and its evaluation transform."""
    library = pytest.importorskip("open_clip")
    vision = {"image_size": 32, "patch_size": 8, "width": 16, "head_width": 8, "layers": 2}
    text = {"context_length": 12, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, _, transform = library.create_model_and_transforms(
            "ViT-B-32", embed_dim=8, vision_cfg=vision, text_cfg=text, image_mean=(0.2, 0.3, 0.4), **more
        )
    return model.eval(), transform
