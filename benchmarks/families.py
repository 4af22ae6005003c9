"""Grad-CAM on a small model of each timm family, with random weights, under two versions of the package.

    PYTHONPATH=<a checkout of 197f7fc> python benchmarks/families.py record old
    PYTHONPATH=. python benchmarks/families.py record new
    python benchmarks/families.py compare old new

`record` skips what its folder already holds, so it can be stopped and run again.
"""

from __future__ import annotations

import argparse
import contextlib
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from torch.nn import functional as F

# The smallest of each family that classifies. Families whose smallest has over 100 million weights are left out.
SMALLEST = """
    beit_base_patch16_224 eca_botnext26ts_256 test_byobnet cait_xxs24_224 coat_lite_tiny convit_tiny
    convmixer_768_32 test_convnext cpubone_nano crossvit_tiny_240 csatv2 cs3darknet_focus_s cspnext_tiny davit_tiny
    deit_tiny_patch16_224 densenet121 dla46x_c dpn48b edgenext_xx_small efficientformer_l1 efficientformerv2_s0
    test_efficientnet efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fasternet_t0
    fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnet_050 hardcorenas_a hgnetv2_b0 hiera_tiny_224 hieradet_small
    hrnet_w18_small iformer_t inception_next_atto inception_resnet_v2 inception_v3 inception_v4 lcnetv2_small
    levit_128s lowformer_b0 test_mambaout maxvit_pico_rw_256 poolformer_s12 gmlp_ti16_224 mobilenetv3_small_050
    mobilenetv5_base mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nasnetalarge nest_tiny nextvit_small
    test_nfnet pit_ti_224 pnasnet5large pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnetx_002 repghostnet_050 repvit_m0_9
    res2net50_48w_2s resnest14d test_resnet resnetv2_18 rexnet_100 selecsls42 legacy_seresnet18 sequencer2d_s
    shvit_s1 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224 swinv2_tiny_window8_256
    swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_patch16_224 tresnet_m twins_svt_small vgg11 visformer_tiny
    test_vit vit_tiny_r_s16_p8_224 test_vit_relpos samvit_base_patch16_224 vitamin_small_224 volo_d1_224
    ese_vovnet19b_slim_dw legacy_xception xception41 xcit_nano_12_p16_224
"""
_LEAST_WORK: dict[str, Any] = {"n_samples": 1, "sensitivity_samples": 0, "estimator": "sampling", "progress": False}
_SIDES = (96, 128)  # tried before the model's own


def gap(got: torch.Tensor | None, wanted: torch.Tensor | None) -> float:
    if got is None or wanted is None or got.shape != wanted.shape:
        return 0.0 if got is wanted else float("inf")
    return float((got.double() - wanted.double()).norm() / wanted.double().norm().clamp_min(1e-300))


def _small(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and an input of the first size that it can be built for."""
    config = timm.get_pretrained_cfg(name)
    for side in (*_SIDES, None):
        with contextlib.suppress(*[Exception] * bool(side)), torch.no_grad():
            torch.manual_seed(0)
            size = {"img_size": side} if side and config.fixed_input_size else {}
            model = timm.create_model(name, num_classes=10, **size).eval()
            for weight in model.parameters():
                if weight.ndim > 1 and not weight.any():  # a head that starts at zero gives a blank map
                    weight.normal_(std=0.02)
            x = F.interpolate(torch.randn(1, 3, 12, 12), side or config.input_size[1], mode="bilinear")
            model(x)
            return model, x
    raise AssertionError


def _answer(name: str) -> dict[str, Any]:
    from xai_widgets import InputError, evaluate
    from xai_widgets.models.speedups import verified as speedups
    from xai_widgets.settings import DECLARED

    model, x = _small(name)
    no_metrics = {"metrics": ["sparseness"]} if "metrics" in DECLARED else {}
    try:
        # Grad-CAM never uses the speed-ups, and their check would take most of the time.
        with mock.patch.object(speedups, "is_worth_rewriting", return_value=False, create=True):
            result = evaluate(model, x, methods=["grad_cam"], device="cpu", **_LEAST_WORK, **no_metrics)
    except InputError as error:
        return {"layer": None, "map": None, "notes": [f"Grad-CAM was refused: {error}"]}
    return {"layer": result.settings.layer, "map": result.attributions.get("grad_cam"), "notes": result.notes}


def record(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (file := folder / f"{name}.pt").exists():
            torch.save(_answer(name), file)


def compare(old: Path, new: Path, names: list[str]) -> None:
    done = [name for name in names if (old / f"{name}.pt").exists() and (new / f"{name}.pt").exists()]
    changed = noted = blank = 0
    for name in done:
        before, now = (torch.load(folder / f"{name}.pt") for folder in (old, new))
        usual = [note for note in now["notes"] if note.startswith("Grad-CAM uses")]
        reasons = [note for note in now["notes"] if "Grad-CAM" in note and note not in usual and "all zero" not in note]
        is_changed = gap(now["map"], before["map"]) > 1e-3
        changed, noted = changed + is_changed, noted + bool(reasons)
        blank += now["map"] is None or not now["map"].any()
        if is_changed or reasons or before["layer"] != now["layer"]:
            layers = " -> ".join(dict.fromkeys(str(side["layer"]) for side in (before, now)))
            print(f"{name}: {'map changed' if is_changed else 'same map'}, {layers}. {' '.join(reasons)}")
        if is_changed:
            was = [note for note in before["notes"] if "Grad-CAM" in note]
            print(f"    before: {' '.join(was)}\n    now: {' '.join(usual)}")
    print(f"{len(done)} families: {changed} maps changed, {noted} have a note, {blank} are blank")
    covered = {timm.models.model_entrypoint(name).__module__.rpartition(".")[2] for name in done}
    print("Not covered:", ", ".join(sorted(set(timm.list_modules()) - covered)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=[name for name in SMALLEST.split() if timm.is_model(name)])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.action == "record":
        record(arguments.folders[0], arguments.models)
    else:
        compare(arguments.folders[0], arguments.folders[1], arguments.models)
