"""Our input against the library's own transform, for timm's families and for torchvision's models.

    python -m benchmarks.library_inputs

Models are built without weights, so this takes no download. `--run` adds the timm families that keep no record of
`img_size=`, whose size is found by running them.
"""

from __future__ import annotations

import argparse
import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import torch
import torchvision.models as zoo
from PIL import Image
from torch import nn

from benchmarks.families import SMALLEST, gap
from xai_widgets.engine.intake import Intake
from xai_widgets.images.picture import Picture
from xai_widgets.images.recipe import Recipe
from xai_widgets.models.loading.libraries.common import HEADS
from xai_widgets.models.loading.libraries.torchvision_models import Weightless
from xai_widgets.models.loading.metadata import read_metadata
from xai_widgets.models.network import Network

PIXELS = np.random.default_rng(0).integers(0, 256, (250, 330, 3), dtype=np.uint8)
Case = tuple[str, str, torch.Tensor, Any]  # its kind, its model, our input and the library's transform


def _ours(model: nn.Module) -> torch.Tensor:
    step = read_metadata(model).preprocess()[0]
    return step(Picture(PIXELS)) if isinstance(step, Recipe) else step(Image.fromarray(PIXELS))


def timm_cases(run: bool) -> Iterator[Case]:
    def own(model: nn.Module, **changes: int) -> Any:
        return timm.data.create_transform(**timm.data.resolve_model_data_config(model, changes))

    for name in filter(timm.is_model, SMALLEST.split()):
        with torch.device("meta"):
            model = timm.create_model(name)
        yield "timm", name, _ours(model), own(model)
        if not model.pretrained_cfg.get("fixed_input_size"):
            continue
        resized = None
        with contextlib.suppress(Exception), torch.device("meta"):  # not every family can be built for this size
            resized = timm.create_model(name, img_size=128)
        if resized is not None and read_metadata(resized).at_side is None:
            yield "timm, img_size=128", name, _ours(resized), own(resized, img_size=128)
        elif resized is not None and run:
            network = Network(timm.create_model(name, img_size=128), "cpu", 1)
            if network.accepts(model.pretrained_cfg["input_size"]):
                print(f"{name}: still runs at its declared size, and gets that")
                continue
            x = Intake(network, None).prepare(Picture(PIXELS), "").x
            yield "timm, img_size=128, found by running", name, x, own(resized, img_size=128)


def torchvision_cases() -> Iterator[Case]:
    for name in zoo.list_models(module=zoo):
        own = zoo.get_model_weights(name).DEFAULT.transforms()
        size = {"image_size": own.crop_size[0]} if name.startswith("vit") else {}  # as its weights would set it
        with Weightless():
            model = zoo.get_model(name, **size)
        yield "torchvision", name, _ours(model), own
        for head in (head for head in HEADS if hasattr(model, head)):
            setattr(model, head, nn.Sequential(nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3)))
        yield "torchvision, new head", name, _ours(model), own


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", action="store_true")
    warnings.simplefilter("ignore")
    tried, same = Counter[str](), Counter[str]()
    for cases in (torchvision_cases(), timm_cases(parser.parse_args().run)):
        for kind, name, x, transform in cases:
            distance = gap(x, transform(Image.fromarray(PIXELS)))
            tried[kind] += 1
            same[kind] += distance < 1e-6
            if distance >= 1e-6:
                print(f"{kind}, {name}: {tuple(x.shape)} is {distance:.2g} from the library's")
    for kind, count in tried.items():
        print(f"{kind}: {same[kind]} of {count} agree")
