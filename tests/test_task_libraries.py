"""Segmenters and detectors as their libraries build them, with random weights, against each library's own reading."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import models
from torchvision.models import detection, segmentation
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms.functional import to_tensor

from tests.dense_models import best_overlap, plain_cam, region_mean, slope, unet
from tests.support import Wired, gap, has_note, pixels, run, seeded
from xai_widgets import Box, InputError
from xai_widgets.engine.workbench import Workbench
from xai_widgets.images.read import read_image
from xai_widgets.models.loading.spec import load_spec
from xai_widgets.scoring.schedule import prepare_image
from xai_widgets.settings import Settings

PICTURE = pixels(shape=(48, 70, 3))
QUICK = {"methods": ["gradient", "grad_cam"], "metrics": ["sparseness"]}


def quick(model, img=PICTURE, **settings):
    return run(model, img, **QUICK | settings)


def input_of(model, picture, **settings):
    return Workbench(model, Settings.of(settings)).intake.prepare(read_image(picture), "picture")


def stages():
    widths = ((3, 8, 4), (8, 8, 2), (8, 8, 2))
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(a, b, 2 * s - 1, s, s - 1), nn.Tanh()) for a, b, s in widths))


def pyramid_detector(kind, classes=3):
    def build():
        backbone = BackboneWithFPN(stages(), {"0": "0", "1": "1", "2": "2"}, [8, 8, 8], 8)
        anchors, size = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4), {"min_size": 72, "max_size": 200}
        if kind == "retinanet":
            return detection.RetinaNet(
                backbone, classes, anchor_generator=anchors, score_thresh=0.005, topk_candidates=9, **size
            )
        pool = MultiScaleRoIAlign(["0", "1", "2"], 2, 2, canonical_scale=32, canonical_level=3)
        return detection.FasterRCNN(
            backbone,
            classes,
            rpn_anchor_generator=anchors,
            box_roi_pool=pool,
            rpn_post_nms_top_n_test=12,
            box_score_thresh=0,
            **size,
        )

    return seeded(build)


@pytest.mark.parametrize("kind", ["faster_rcnn", "retinanet"])
def test_a_torchvision_detector_gets_plain_pixels_and_its_pyramid_is_added_up(kind):
    model, x = pyramid_detector(kind), to_tensor(PICTURE)
    result, found = quick(model), model([x])[0]
    assert result.input.equal(x)
    assert result.predictions[0].box == pytest.approx(found["boxes"][0].tolist(), abs=1e-3)
    f = best_overlap(model, found["boxes"][0].detach(), found["labels"][0])
    assert gap(result.attributions["gradient"], slope(f, x)) < 1e-3
    assert result.settings.layer == "backbone"
    # The model makes the picture 72×105, and pads that to 96×128: 64×86 of the picture's pixels, rounded up.
    levels = plain_cam(f, x, model.backbone.fpn.layer_blocks)
    spread = (F.interpolate(one, (64, 86), mode="bilinear") * one.numel() / (24 * 32) for one in levels)
    assert gap(result.attributions["grad_cam"], sum(spread).relu()[0, :, :48, :70]) < 1e-3
    assert quick(model, layer=model.backbone.fpn).attributions["grad_cam"].equal(result.attributions["grad_cam"])


def test_a_torchvision_detector_goes_through_every_default():
    result = run(pyramid_detector("faster_rcnn", 91), PICTURE, n_samples=2, ig_steps=2, removal_samples=1)
    names = detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    assert result.predictions[0].label == names[result.predictions[0].class_index]
    assert result.finished
    assert not any(score.unavailable for score in result.scores.values())


def test_a_large_photo_is_shrunk_for_a_detector_but_never_cropped():
    source = input_of(pyramid_detector("retinanet"), pixels(shape=(60, 4096, 3)))
    assert source.x.shape == (3, 30, 2048)
    assert any("shrunk to 2048×30" in note for note in source.notes)


def fcn(classes=21):
    def build():
        backbone = models._utils.IntermediateLayerGetter(stages(), {"1": "aux", "2": "out"})
        return segmentation.FCN(backbone, segmentation.fcn.FCNHead(8, classes), segmentation.fcn.FCNHead(8, classes))

    return seeded(build)


def test_a_torchvision_segmenter_gets_its_librarys_transform_and_names():
    weights = segmentation.FCN_ResNet50_Weights.DEFAULT
    assert gap(input_of(fcn(), PICTURE).x, weights.transforms()(Image.fromarray(PICTURE))) < 1e-6
    model, x = fcn(), to_tensor(PICTURE)
    result = quick(model, x, target="dog", region=Box(5, 5, 40, 30))
    assert result.target == weights.meta["categories"].index("dog")
    f = region_mean(lambda x: model(x)["out"], result.region, result.target)
    assert gap(result.attributions["gradient"], slope(f, x)) < 1e-4
    assert result.settings.layer == "backbone.2"
    with pytest.raises(InputError, match="head of its own"):
        quick(fcn(4))


@pytest.mark.parametrize("name", ["lraspp_mobilenet_v3_large", "ssdlite320_mobilenet_v3_large"])
def test_a_spec_takes_a_checkpoint_with_other_classes_and_downloads_nothing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(models._api, "load_state_dict_from_url", None)
    model = seeded(lambda: models.get_model(name, weights=None, weights_backbone=None, num_classes=5))
    torch.save({f"module.{key}": value for key, value in model.state_dict().items()}, tmp_path / "best.pt")
    loaded = load_spec(f"torchvision:{name}@{tmp_path / 'best.pt'}")
    assert str(loaded) == str(model)
    assert all(map(torch.equal, loaded.state_dict().values(), model.state_dict().values()))


@pytest.mark.parametrize(
    ("shape", "size"), [((300, 420), (300, 420)), ((301, 420), (288, 416)), ((150, 2048), (64, 1024))]
)
def test_a_plain_unet_gets_the_whole_picture(shape, size):
    picture = pixels(shape=(*shape, 3))
    x = input_of(Wired(lambda net, x: net(x) + x, unet()), picture, preprocess="0..1").x
    assert gap(x, F.interpolate(to_tensor(picture)[None], size, mode="bilinear", antialias=True)[0]) < 0.01


def test_a_classifier_without_pooling_still_gets_the_size_at_which_it_is_one():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 5), nn.MaxPool2d(4), nn.Conv2d(4, 3, 7)))
    result = quick(model, preprocess="0..1")
    assert (result.input.shape, result.region) == ((3, 32, 32), None)


def test_a_unet_on_a_librarys_encoder_gets_its_normalisation_but_not_its_crop():
    timm = pytest.importorskip("timm")
    parts = nn.ModuleDict({"encoder": timm.create_model("test_resnet", features_only=True), "out": nn.LazyConv2d(2, 1)})
    model = Wired(lambda net, x: F.interpolate(net.out(net.encoder(x)[1]), x.shape[2:]), parts.eval())
    model(torch.zeros(1, 3, 32, 32))
    mean, std = (torch.tensor(parts.encoder.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    assert gap(input_of(model, PICTURE).x, (to_tensor(PICTURE) - mean) / std) < 1e-5


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return f"hf:{folder}", processor(images=Image.fromarray(PICTURE), return_tensors="pt").pixel_values[0]


def test_segformer_is_read_as_its_processor_reads_it(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], patch_sizes=[7, 3], strides=[4, 2],
        num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=8, id2label={0: "wall", 1: "sky", 2: "tree"},
        initializer_range=0.3,
    )  # fmt: skip
    model = seeded(lambda: transformers.SegformerForSemanticSegmentation(config))
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64})
    spec, x = saved(tmp_path, model, processor)
    result, (classes,) = quick(spec), processor.post_process_semantic_segmentation(model(x[None]), [(64, 64)])
    assert gap(result.input, x) < 1e-6
    assert result.target == classes.flatten().bincount().argmax()
    assert result.region.equal(classes == result.target)
    assert result.predictions[0].label == config.id2label[result.target]
    assert (
        gap(
            result.attributions["gradient"],
            slope(region_mean(lambda x: model(x).logits, result.region, result.target), x),
        )
        < 1e-3
    )
    assert result.settings.layer.startswith("segformer")
    assert has_note(result, "(8×8)")
    assert not has_note(result, "hooks")


def detr(transformers, family):
    small = {"id2label": {0: "cat", 1: "dog"}}
    if family == "Yolos":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        return transformers.YolosConfig(
            image_size=[64, 64], patch_size=8, num_detection_tokens=20, initializer_range=0.2, **sizes, **small
        )
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    layers = {
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in (("layers", 1), ("ffn_dim", 16), ("attention_heads", 2))
    }
    old = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None}
    return getattr(transformers, f"{family}Config")(
        backbone_config=backbone, d_model=16, num_queries=6, init_std=0.3, **layers, **small, **old
    )


@pytest.mark.parametrize(
    ("family", "layer"), [("Detr", "model.backbone"), ("ConditionalDetr", "model.backbone"), ("Yolos", "vit.")]
)
def test_the_detr_family_is_read_as_its_processors_read_it(tmp_path, family, layer):
    transformers = pytest.importorskip("transformers")
    model = seeded(lambda: getattr(transformers, f"{family}ForObjectDetection")(detr(transformers, family)))
    head = [part for part in model.class_labels_classifier.modules() if isinstance(part, nn.Linear)][-1]
    head.bias.data[1] += 2
    processor = getattr(transformers, f"{family}ImageProcessor")(size={"shortest_edge": 64, "longest_edge": 96})
    spec, x = saved(tmp_path, model, processor)

    def detections_of(batch):
        return processor.post_process_object_detection(model(batch), 0, [x.shape[1:]] * len(batch))

    methods = ["gradient", "grad_cam", "attention_rollout", "gradient_attention", "libra_grad"]
    result, (found,) = quick(spec, methods=methods), detections_of(x[None])
    assert all("follows a class token" in result.scores[name].unavailable for name in methods[2:4])
    top, first = found["scores"].argmax(), result.predictions[0]
    assert gap(result.input, x) < 1e-6
    assert (first.label, first.probability) == (
        ["cat", "dog"][found["labels"][top]],
        pytest.approx(found["scores"][top].item(), abs=1e-4),
    )
    assert np.allclose(first.box, found["boxes"][top].detach(), atol=1e-2)
    f = best_overlap(detections_of, found["boxes"][top].detach(), found["labels"][top])
    assert gap(result.attributions["gradient"], slope(f, x)) < 1e-2
    assert result.settings.layer.startswith(layer)
    assert result.attributions["grad_cam"].any()


def test_a_detr_of_no_library_is_asked_how_its_logits_are_read():
    def forward(net, x):
        rows = net(x).flatten(2).mT
        return {
            "pred_logits": rows[..., 4:] + torch.tensor([3.0, 0, 0], device=x.device),
            "pred_boxes": rows[..., :4].sigmoid(),
        }

    model, x = Wired(forward, seeded(lambda: nn.Conv2d(3, 7, 24, 24))), to_tensor(PICTURE)
    with pytest.raises(InputError, match=r"output='logits'.*output='multi_label'"):
        quick(model, x)
    logits = model(x[None])["pred_logits"].detach()
    for output, scores in (("logits", logits.softmax(-1)), ("multi_label", logits.sigmoid())):
        assert quick(model, x, output=output).predictions[0].probability == pytest.approx(float(scores.max()))


def test_yolos_has_its_patches_between_the_class_token_and_the_detection_tokens():
    transformers = pytest.importorskip("transformers")
    model = seeded(lambda: transformers.YolosForObjectDetection(detr(transformers, "Yolos")))
    (branch,) = prepare_image(model, to_tensor(pixels(shape=(64, 96, 3))), {}).classifier.layer(None).branches
    assert (branch.layout.grid, branch.layout.first_patch) == ((8, 12), 1)
