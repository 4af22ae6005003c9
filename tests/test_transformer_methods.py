"""LibraGrad and gradient × attention, by completeness and against plain implementations."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, cnn, gap, has_note, image, run, seeded
from xai_widgets.models.graph.attention import Attentions
from xai_widgets.models.graph.libra import balanced

X = image(shape=(3, 32, 32))
QUICK = {"metrics": "sparseness", "target": 1}


def map_of(method, model, x=X):
    result = run(model, x, methods=[method], **QUICK)
    assert result.attributions, result.scores[method].unavailable
    return result.attributions[method].cpu()


def built(build):
    """Fresh attention is almost uniform, and fresh biases and layer scales are about zero, which would hide faults."""

    def shaken():
        model = build()
        for weight in model.parameters():
            nn.init.normal_(weight, std=1.2 * weight[0].numel() ** -0.5 if weight.ndim > 1 and len(weight) > 1 else 0.5)
        return model

    return seeded(shaken)


def timm_vit(fused=True, **options):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2, "num_classes": 3}
    model = pytest.importorskip("timm.models").VisionTransformer(**sizes | options)
    for block in model.blocks:
        block.attn.fused_attn = fused
    return model


def timm_model(name, **options):
    return pytest.importorskip("timm").create_model(name, num_classes=3, **options)


def hugging_face(family, **options):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{family}Config")(image_size=32, num_labels=3, **options)
    return getattr(transformers, f"{family}ForImageClassification")(config)


def hugging_vit(family="ViT", **options):
    sizes = {"patch_size": 8, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    return hugging_face(family, intermediate_size=24, **sizes, **options)


def torchvision():
    return pytest.importorskip("torchvision.models")


class ZeroShot(nn.Module):
    """open_clip's image tower with quick-GELU, and the cosine with three texts."""

    def __init__(self):
        super().__init__()
        clip = pytest.importorskip("open_clip.transformer")
        self.visual = clip.VisionTransformer(32, 8, 16, 3, 2, 2.0, output_dim=8, act_layer=clip.QuickGELU)
        self.register_buffer("texts", torch.randn(8, 3))

    def forward(self, x):
        return 10 * F.normalize(self.visual(x), dim=-1) @ self.texts


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 3)
        self.token, self.places = nn.Parameter(torch.zeros(1, 1, 16)), nn.Parameter(torch.zeros(1, 17, 16))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, **options), 3, None, False)
        self.batch_axis = 0 if options.get("batch_first") else 1

    def forward(self, x):
        x = torch.cat([self.token.expand(len(x), -1, -1), self.embed(x).flatten(2).mT], 1) + self.places
        return self.head(self.encoder(x.movedim(0, self.batch_axis)).movedim(self.batch_axis, 0)[:, 0])


class Written(nn.Module):
    """An operator written out by hand, given as a function of x and of `hold`, which marks LibraGrad's constants."""

    def __init__(self, formula):
        super().__init__()
        self.formula, self.hold = formula, lambda value: value

    def forward(self, x):
        return self.formula(x, self.hold)


def centred(x):
    return x - x.mean(-1, keepdim=True)


def halved(product, hold):
    return (product + hold(product)) / 2


def tanh_gate(x):
    return 1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))


def layer_norm(x, hold):
    return centred(x) / hold((x.var(-1, unbiased=False, keepdim=True) + 1e-5).sqrt())


def rms_norm(x, hold):
    return x * hold((x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt())


def gelu(x, hold):
    return x * 0.5 * hold(1 + torch.erf(x / 2**0.5))


def swiglu(x, hold):
    return halved(x * hold(x.sigmoid()) * x.flip(-1), hold)


class Plain(nn.Module):
    """A ViT with nothing fused, which keeps its blocks' inputs and its attention."""

    def __init__(self, norm=layer_norm, activation=gelu):
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 3)
        self.token = nn.Parameter(torch.zeros(1, 2, 16))  # the class token and a register
        widths = ((16, 48), (16, 16), (16, 24), (24, 16))
        self.blocks = nn.ModuleList(nn.ModuleList(nn.Linear(*pair) for pair in widths) for _ in range(3))
        self.norm, self.activation, self.softmax = map(Written, (norm, activation, lambda x, hold: hold(x.softmax(-1))))
        self.is_fused = False

    def forward(self, x, kept=None):
        x = torch.cat([self.token.expand(len(x), -1, -1), self.embed(x).flatten(2).mT], 1)
        for qkv, out, up, down in self.blocks:
            q, k, v = qkv(self.norm(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
            attention = None if self.is_fused else self.softmax(q @ k.mT / 8**0.5)
            if kept is not None:
                kept.append((x, attention))
            mixed = F.scaled_dot_product_attention(q, k, v) if self.is_fused else attention @ v
            x = x + out(mixed.transpose(1, 2).flatten(2))
            x = x + down(self.activation(up(self.norm(x))))
        return self.head(self.norm(x)[:, 0])


def fine(cells):
    return F.interpolate(cells.reshape(1, 1, *cells.shape[-2:]), (32, 32), mode="bilinear")[0].detach()


def plain_libra(model):
    model, kept = copy.deepcopy(model), []
    for part in (model.norm, model.activation, model.softmax):
        part.hold = torch.Tensor.detach
    logit = model(X[None], kept)[0, 1]
    inputs = [x for x, _ in kept]
    products = (x * gradient for x, gradient in zip(inputs, torch.autograd.grad(logit, inputs), strict=True))
    return fine(sum(products)[0, 2:].sum(1).view(4, 4))


def plain_gradient_attention(logit, attentions):
    relevance = torch.eye(attentions[0].shape[-1])
    for attention, gradient in zip(attentions, torch.autograd.grad(logit, attentions), strict=True):
        relevance = relevance + (gradient * attention)[0].clamp(min=0).mean(0) @ relevance
    return fine(relevance[0, -16:].view(4, 4))


OPERATORS = {
    "layer norm and GELU": (layer_norm, gelu, nn.LayerNorm(16, elementwise_affine=False), nn.GELU()),
    "RMS norm and SwiGLU": (
        rms_norm,
        swiglu,
        nn.RMSNorm(16, 1e-5, elementwise_affine=False),
        Written(lambda x, _: F.silu(x) * x.flip(-1)),
    ),
    "a power and GELU's tanh form": (
        lambda x, hold: x * hold((x * x).mean(-1, keepdim=True) ** -0.5),
        lambda x, hold: 0.5 * x * hold(tanh_gate(x)),
        Written(lambda x, _: 4 * F.normalize(x, dim=-1)),
        nn.GELU("tanh"),
    ),
    "a reciprocal and quick-GELU": (
        lambda x, hold: centred(x) * hold(1 / x.std(-1, keepdim=True)),
        lambda x, hold: x * hold(torch.sigmoid(1.702 * x)),
        Written(lambda x, _: centred(x) / x.std(-1, keepdim=True)),
        Written(lambda x, _: F.glu(torch.cat([x, 1.702 * x], -1))),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_libra_grad_equals_a_plain_implementation_however_the_operators_are_written(name):
    model = built(lambda: Plain(*OPERATORS[name][:2]))
    wanted = plain_libra(model)
    assert gap(map_of("libra_grad", model), wanted) < 1e-4
    model.is_fused, (model.norm, model.activation) = True, OPERATORS[name][2:]
    assert gap(map_of("libra_grad", model), wanted) < 1e-4


@pytest.mark.parametrize("fused", [False, True])
def test_gradient_attention_equals_a_plain_implementation(fused):
    model, kept = built(Plain), []
    wanted = plain_gradient_attention(model(X[None], kept)[0, 1], [attention for _, attention in kept])
    model.is_fused = fused
    assert gap(map_of("gradient_attention", model), wanted) < 1e-4


def timm_swiglu():
    layers = pytest.importorskip("timm.layers")
    return timm_vit(mlp_layer=layers.SwiGLUPacked, act_layer=nn.SiLU, norm_layer=layers.RmsNorm, init_values=1.0)


def torchvision_convnext():
    stage = torchvision().convnext.CNBlockConfig
    return torchvision().ConvNeXt([stage(8, 16, 2), stage(16, None, 1)], num_classes=3)


STAGES = {"depths": (2, 1), "num_heads": (2, 2), "window_size": 4, "embed_dim": 8}  # its first maps are cubes
# Each with the class of its blocks.
VITS = {
    "timm": (timm_vit, "Block"),
    "timm, unfused, registers": (lambda: timm_vit(fused=False, reg_tokens=2), "Block"),
    "timm, SwiGLU, RMS norm": (timm_swiglu, "Block"),
    "Hugging Face": (hugging_vit, "ViTLayer"),
    "Hugging Face, eager": (lambda: hugging_vit(attn_implementation="eager", hidden_act="gelu_new"), "ViTLayer"),
    "DINOv2": (lambda: hugging_vit("Dinov2WithRegisters", use_swiglu_ffn=True), "Dinov2WithRegistersLayer"),
    "torchvision": (lambda: torchvision().VisionTransformer(32, 8, 3, 2, 16, 24, num_classes=3), "EncoderBlock"),
    "open_clip": (ZeroShot, "ResidualAttentionBlock"),
    "own": (Encoder, "TransformerEncoderLayer"),
    "own, batch first": (
        lambda: Encoder(batch_first=True, norm_first=True, activation="gelu"),
        "TransformerEncoderLayer",
    ),
}
PYRAMIDS = {
    "timm's Swin": (lambda: timm_model("swin_tiny_patch4_window7_224", img_size=32, **STAGES), "SwinTransformerBlock"),
    "Hugging Face's Swin": (lambda: hugging_face("Swin", **STAGES), "SwinLayer"),
    "torchvision's Swin": (
        lambda: torchvision().SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=3),
        "SwinTransformerBlock",
    ),
    "timm's ConvNeXt V2": (lambda: timm_model("convnextv2_atto", depths=(2, 1, 1, 0), dims=(8,) * 4), "ConvNeXtBlock"),
    "torchvision's ConvNeXt": (torchvision_convnext, "CNBlock"),
}
MODELS = VITS | PYRAMIDS


def logit_of(model, x):
    output = model(x)
    return getattr(output, "logits", output)[0, 1]


def cait():
    return timm_model("cait_xxs24_224", img_size=32, patch_size=8, embed_dim=16, depth=2)


OTHERS = {
    "group norm": lambda: pytest.importorskip("timm.models").MetaFormer(depths=(1, 1), dims=(8, 8), num_classes=3),
    "talking heads": cait,
    "Mish": lambda: timm_vit(act_layer=nn.Mish),
    "Hardswish": lambda: timm_vit(act_layer=nn.Hardswish),
}


@pytest.mark.parametrize("name", MODELS | OTHERS)
def test_libra_grad_is_complete(name):
    """The input and every bias and embedding, times their gradients, add up to the logit."""
    model, x = (
        built(OTHERS.get(name) or MODELS[name][0]).double().requires_grad_(False),
        X[None].double().requires_grad_(),
    )
    added = ("bias", "token", "tokens", "pos_embed", "embedding", "embeddings", "places")
    # The bias of talking heads is part of the attention, which is a constant.
    biases = [one for key, one in model.named_parameters() if key.endswith(added) and "proj_w." not in key]
    terms = [x, *(one.requires_grad_() for one in biases)]
    logit = logit_of(model, x)

    def total():
        gradients = torch.autograd.grad(logit, terms, retain_graph=True, materialize_grads=True)
        return sum((term * gradient).sum().item() for term, gradient in zip(terms, gradients, strict=True))

    with balanced(logit):
        assert total() == pytest.approx(logit.item(), abs=1e-6)
    assert total() != pytest.approx(logit.item(), abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_libra_grad_reads_the_input_of_each_block(name):
    build, block = MODELS[name]
    model, inputs = built(build).requires_grad_(False), []
    ours = map_of("libra_grad", model)
    for part in model.modules():
        if type(part).__name__ == block:
            part.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    logit = logit_of(model, X[None].requires_grad_())
    with balanced(logit):
        gradients = torch.autograd.grad(logit, inputs, retain_graph=True)
    channels = 1 if "ConvNeXt" in name else -1
    cells = [(x * gradient).sum(channels).flatten() for x, gradient in zip(inputs, gradients, strict=True)]
    sides = [int(len(one) ** 0.5) for one in cells]
    parts = (
        fine(one[-side * side :].view(side, side)) * (side / sides[0]) ** 2
        for one, side in zip(cells, sides, strict=True)
    )
    assert gap(ours, sum(parts)) < 1e-4


def attend_plainly(attention, kept):
    def forward(x, *_, **__):
        x = x if attention.batch_first else x.transpose(0, 1)
        q, k, v = (
            F.linear(x, attention.in_proj_weight, attention.in_proj_bias).view(1, -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        )
        kept.append((q @ k.mT / 8**0.5).softmax(-1))
        x = attention.out_proj((kept[-1] @ v).transpose(1, 2).flatten(2))
        return x if attention.batch_first else x.transpose(0, 1), None

    return forward


@pytest.mark.parametrize("name", VITS)
def test_gradient_attention_on_each_library(name):
    model, kept = built(VITS[name][0]), []
    ours = map_of("gradient_attention", model)
    for part in model.modules():
        if isinstance(part, nn.MultiheadAttention):
            part.forward = attend_plainly(part, kept)
        elif hasattr(part, "fused_attn") or hasattr(part, "use_sdpa"):
            part.fused_attn = part.use_sdpa = False
            part.attn_drop.register_forward_hook(lambda _, __, weights: kept.append(weights))
    if hasattr(model, "config"):
        model.set_attn_implementation("eager")
        output = model(X[None], output_attentions=True)
        logit, kept = output.logits[0, 1], output.attentions
    else:
        logit = logit_of(model, X[None])
    assert gap(ours, plain_gradient_attention(logit, kept)) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"scale": 0.7},
        {"attn_mask": image(2, (5, 5))},
        {"attn_mask": torch.ones(5, 5).tril(-1) > 0},
    ],
)
def test_unfused_attention_gives_the_fused_result(options):
    q, k, v = image(3, (2, 4, 5, 8)), image(4, (2, 2, 5, 8)), image(5, (2, 2, 5, 8))
    with Attentions(2):
        ours = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
    assert gap(ours, F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)) < 1e-5


@pytest.mark.parametrize("method", ["libra_grad", "gradient_attention"])
def test_a_batch_gives_the_maps_of_its_images_in_one_pass_each(method):
    model, sizes = built(Encoder), []
    model.embed.register_forward_hook(lambda _, __, output: sizes.append(len(output)))

    def sensitivity(draws, batch):
        sizes.clear()
        result = run(model, X, methods=method, metrics="sensitivity", sensitivity_samples=draws, batch_size=batch)
        return result.scores[method].sensitivity, sum(sizes)

    (together, passes), (apart, _), (_, more) = sensitivity(3, 3), sensitivity(3, 1), sensitivity(6, 3)
    assert together == pytest.approx(apart, rel=1e-2)
    assert more - passes == 3


@pytest.mark.parametrize("method", ["libra_grad", "gradient_attention"])
def test_gradient_checkpointing_changes_no_map(method):
    model = built(timm_vit)
    wanted = map_of(method, model)
    model.set_grad_checkpointing(True)
    assert gap(map_of(method, model), wanted) < 1e-5


def test_libra_grad_follows_a_model_that_turns_its_input():
    model = built(Plain)
    turned = Wired(lambda net, x: net(x.mT), model)
    assert gap(map_of("libra_grad", turned, X.mT.contiguous()), plain_libra(model).mT) < 1e-4


def shuffled():
    model, order = timm_vit(patch_size=4), torch.randperm(64)
    model.patch_embed.norm = Written(lambda tokens, _: tokens[:, order])
    return model


def both_flips(net, x):
    return net(torch.cat([x, x.flip(3)])).unflatten(0, (2, -1)).mean(0)


def test_libra_grad_says_which_blocks_it_leaves_out():
    model = built(cait)
    result = run(model, X, methods="libra_grad", **QUICK)
    assert result.attributions["libra_grad"].any()
    assert has_note(result, "leaves out 2 of the model's 4 blocks")  # in which the class token is alone


@pytest.mark.parametrize(
    ("method", "build", "reason"),
    [
        ("libra_grad", cnn, "no residual block"),
        ("libra_grad", lambda: timm_model("resnet10t", channels=(8, 8, 8, 8)), "no residual block"),
        ("libra_grad", shuffled, "do not lie on a grid"),
        ("libra_grad", lambda: Wired(both_flips, timm_vit()), "a batch of 2"),
        ("gradient_attention", cnn, "no attention"),
        ("gradient_attention", PYRAMIDS["timm's Swin"][0], "windows"),
        ("gradient_attention", lambda: timm_vit(class_token=False, global_pool="avg"), "no class token"),
        ("gradient_attention", lambda: timm_vit(class_token=False, global_pool="avg", reg_tokens=2), "no class token"),
    ],
)
def test_elsewhere_they_give_the_reason(method, build, reason):
    assert reason in run(seeded(build), X, methods=method, **QUICK).scores[method].unavailable
