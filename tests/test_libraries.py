"""timm, torchvision and Hugging Face models with no arguments, and people's own checkpoints."""

import argparse

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

from tests.support import assert_same, gap, has_note, image, pixels, run, seeded
from xai_widgets import InputError
from xai_widgets.images.picture import Picture
from xai_widgets.models.loading.metadata import read_metadata
from xai_widgets.scoring.schedule import prepare_image

pytestmark = pytest.mark.slow

PICTURE = Image.fromarray(pixels(shape=(250, 330, 3)))
QUICK = {"n_samples": 1, "ig_steps": 2, "sensitivity_samples": 0, "estimator": "sampling"}
NO_WORK = {"device": "cpu", "methods": "gradient", "metrics": "sparseness"}
SMALL_VIT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "image_size": 64,
}


def from_timm(name, **options):
    return lambda: timm.create_model(name, **options)


def from_hf(family, **options):
    config = getattr(transformers, f"{family}Config")
    return lambda: getattr(transformers, f"{family}ForImageClassification")(config(**options))


def small_vgg():
    model = torchvision.models.VGG(
        torchvision.models.vgg.make_layers([8, "M", 8, "M", "M", 8, "M"]), init_weights=False
    )
    model.classifier = nn.Linear(8 * 7 * 7, 1000)
    return model


def torchvision_vit():
    model = torchvision.models.VisionTransformer(64, 16, 2, 2, 32, 64)
    nn.init.normal_(model.heads.head.weight)
    return model


# The layer's name, how it is stored, and its side.
MODELS = {
    "timm mobilenetv3": (from_timm("mobilenetv3_small_050"), "blocks", "NCHW", 7),
    "timm efficientnet": (from_timm("test_efficientnet"), "bn2", "NCHW", 5),
    "timm convnext": (from_timm("test_convnext"), "stages", "NCHW", 5),
    "timm vit": (from_timm("test_vit"), "blocks.5.norm1", "NTC", 10),
    "timm vit, registers": (from_timm("test_vit", reg_tokens=4, depth=2), "blocks.1.norm1", "NTC", 10),
    "timm vit, mean pool": (from_timm("test_vit", global_pool="avg", depth=2), "blocks", "NTC", 10),
    "timm deit": (from_timm("deit_tiny_distilled_patch16_224", depth=2), "blocks.1.norm1", "NTC", 14),
    "timm swin": (from_timm("swin_tiny_patch4_window7_224", embed_dim=24, depths=(1, 1, 1, 1)), "norm", "NHWC", 7),
    "torchvision resnet": (torchvision.models.resnet18, "layer4", "NCHW", 7),
    "torchvision densenet": (
        lambda: torchvision.models.DenseNet(8, (2, 2, 2, 2), 16),
        "relu after features",
        "NCHW",
        7,
    ),
    "torchvision vgg": (small_vgg, "features", "NCHW", 14),
    "torchvision vit": (torchvision_vit, "encoder.layers.encoder_layer_1.ln_1", "NTC", 4),
    "hf resnet": (
        from_hf("ResNet", hidden_sizes=[8, 16], depths=[1, 1], embedding_size=8),
        "resnet.encoder.stages.1",
        "NCHW",
        28,
    ),
    "hf vit": (from_hf("ViT", **SMALL_VIT), ".1.layernorm_before", "NTC", 4),
    "hf swin": (from_hf("Swin", embed_dim=24, depths=[1, 1, 1, 1]), "swin.layernorm", "NTC", 7),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_library_model_needs_no_arguments(name):
    build, layer, order, side = MODELS[name]
    model = seeded(build)
    result = run(model, PICTURE, **QUICK)
    assert [score.unavailable for score in result.scores.values()] == [None] * 3
    assert result.settings.layer.endswith(layer)
    if name.startswith("timm"):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        torch.testing.assert_close(result.input, transform(PICTURE))
    if not name.startswith("hf"):
        assert not result.predictions[0].label.startswith("class")

    kept = []

    def keep(_, __, output):
        kept.append(output if isinstance(output, torch.Tensor) else output[0])

    model.get_submodule("features" if "densenet" in name else result.settings.layer).register_forward_hook(keep)
    output = model(result.input[None])
    (slopes,) = torch.autograd.grad(getattr(output, "logits", output)[0, result.target], kept)
    if order == "NCHW":
        values, slopes = (tensor[0].flatten(1).T for tensor in (kept[0], slopes))
    else:
        values, slopes = (tensor[0].flatten(0, -2)[-side * side :] for tensor in (kept[0], slopes))
    assert slopes.any()
    coarse = (values @ slopes.mean(0)).relu().view(1, 1, side, side).detach()
    assert (
        gap(
            result.attributions["grad_cam"],
            nn.functional.interpolate(coarse, result.input.shape[1:], mode="bilinear")[0],
        )
        < 1e-3
    )


def test_torchvision_preprocessing_follows_the_architecture():
    prepared = prepare_image(seeded(lambda: torchvision.models.efficientnet_b1()), PICTURE, {})
    torch.testing.assert_close(
        prepared.source.x, torchvision.models.EfficientNet_B1_Weights.DEFAULT.transforms()(PICTURE)
    )
    assert any("was assumed" in note for note in prepared.notes)


def test_a_hugging_face_folder_brings_its_processor_and_labels(tmp_path):
    seeded(
        from_hf("ViT", **SMALL_VIT, id2label={0: "ant", 1: "bee"}, problem_type="multi_label_classification")
    ).save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64}, image_mean=[0.3] * 3)
    processor.save_pretrained(tmp_path)
    result = run(f"hf:{tmp_path}", PICTURE, target="bee", **QUICK)
    torch.testing.assert_close(result.input, processor(PICTURE, return_tensors="pt").pixel_values[0])
    assert result.target == 1
    assert has_note(result, "multi-label")


def test_a_replaced_head_does_not_inherit_class_names():
    model = seeded(from_timm("test_resnet"))
    model.fc = nn.Linear(model.fc.in_features, 3)
    assert prepare_image(model, PICTURE, {}).labels is None
    model.reset_classifier(0)
    with pytest.raises(InputError, match="no head"):
        prepare_image(model, PICTURE, {})


@pytest.mark.parametrize(
    ("prefix", "wrap"),
    [
        ("", lambda state: state),
        ("module.", lambda state: {"epoch": 3, "args": argparse.Namespace(lr=1), "model_state_dict": state}),
        ("model._orig_mod.", lambda state: {"state_dict": state | {"loss.weight": torch.ones(2)}}),
    ],
)
@pytest.mark.parametrize(("name", "classes"), [("squeezenet1_1", 3), ("shufflenet_v2_x0_5", 1000)])
def test_a_checkpoint_loads_with_its_own_head(tmp_path, prefix, wrap, name, classes):
    model = seeded(lambda: torchvision.models.get_model(name, num_classes=classes), 3)
    torch.save(wrap({prefix + key: value for key, value in model.state_dict().items()}), tmp_path / "best.pt")
    x = image(shape=(3, 64, 64))
    result = run(f"torchvision:{name}@{tmp_path / 'best.pt'}", x, methods="gradient", **QUICK)
    assert_same(result, run(model, x, methods="gradient", **QUICK))
    assert result.predictions[0].label.startswith("class")


def test_bad_specs_name_the_cause(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    cases = {
        "resnet18": "not a SPEC",
        "torchvision:resnet19": "Did you mean 'resnet18'|'resnet18'",
        f"torchvision:squeezenet1_1@{tmp_path}/whole.pt": "weights_only",
        f"torchvision:squeezenet1_1@{tmp_path}/other.pt": "does not fit",
        f"torchvision:squeezenet1_1@{tmp_path}/none.pt": "no weights file",
        "tests.support:cnm": "Did you mean 'cnn'",
        f"{tmp_path}/none.py:build": "no file",
    }
    for spec, words in cases.items():
        with pytest.raises(InputError, match=words):
            run(spec)


def tuned_googlenet():
    return torchvision.models.googlenet(num_classes=3, aux_logits=False, init_weights=False)


def with_head(name, attribute, build):
    def model():
        net = torchvision.models.get_model(name)
        setattr(net, attribute, build())
        return net

    return model


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("googlenet", tuned_googlenet),
        (
            "shufflenet_v2_x0_5",
            with_head("shufflenet_v2_x0_5", "fc", lambda: nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))),
        ),
        ("mnasnet0_5", with_head("mnasnet0_5", "classifier", lambda: nn.Linear(1280, 3, bias=False))),
    ],
)
def test_a_checkpoint_loads_with_other_heads_than_the_architectures(tmp_path, name, build):
    model, x = seeded(build), image(shape=(3, 64, 64))
    torch.save(model.state_dict(), tmp_path / "best.pt")
    loaded = prepare_image(f"torchvision:{name}@{tmp_path / 'best.pt'}", x, NO_WORK)
    torch.testing.assert_close(loaded.classifier.logits(x[None]), model(x[None]), rtol=1e-3, atol=1e-5)


def test_a_torchvision_model_is_known_under_a_head_of_two_layers():
    model = with_head("shufflenet_v2_x1_5", "fc", lambda: nn.Sequential(nn.Linear(1024, 9), nn.Linear(9, 2)))()
    wanted = torchvision.models.ShuffleNet_V2_X1_5_Weights.DEFAULT.transforms()(PICTURE)
    torch.testing.assert_close(read_metadata(model).preprocess()[0](Picture(np.asarray(PICTURE))), wanted)


@pytest.mark.parametrize("name", ["levit_128s", "mvitv2_tiny", "test_vit"])
def test_a_timm_model_gets_the_size_that_it_was_built_for(name):
    model = timm.create_model(name, img_size=128, num_classes=2)
    model.pretrained_cfg["label_names"] = {"1": "dog", "0": "cat"}
    prepared = prepare_image(model, PICTURE, NO_WORK)
    wanted = timm.data.create_transform(**timm.data.resolve_model_data_config(model, {"img_size": 128}))(PICTURE)
    torch.testing.assert_close(prepared.source.x, wanted)
    assert prepared.labels == ("cat", "dog")


def test_a_pipeline_brings_its_processor():
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64}, image_mean=[0.3] * 3)
    model = seeded(from_hf("ViT", **SMALL_VIT))
    pipeline = transformers.pipeline("image-classification", model=model, image_processor=processor, device="cpu")
    wanted = processor(PICTURE, return_tensors="pt").pixel_values[0]
    torch.testing.assert_close(prepare_image(pipeline, PICTURE, NO_WORK).source.x, wanted)


def test_a_hugging_face_backbone_gets_no_random_head(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**SMALL_VIT)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no weights for classifier"):
        run(f"hf:{tmp_path}")


def test_convits_layer_is_its_last_blocks_first_norm():
    model = seeded(from_timm("convit_tiny", img_size=64, depth=3, local_up_to_layer=2))
    assert run(model, image(shape=(3, 64, 64)), methods="grad_cam", **QUICK).settings.layer == "blocks.2.norm1"
