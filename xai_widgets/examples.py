"""Models and pictures to try. They need the `demo` extra."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from xai_widgets.checks import choice, whole_number
from xai_widgets.errors import describe, require
from xai_widgets.random_state import borrowed_random_state
from xai_widgets.widgets.origins import as_example

__all__ = ["digit", "digits_net", "photo", "resnet18"]

_PHOTOS = {
    "cat": "Chelsea the cat, by Stefan van der Walt (CC0)",
    "coffee": "Coffee cup, by Rachel Michetti, courtesy of Pikolo Espresso Bar (CC0)",
    "astronaut": "Eileen Collins, by NASA (public domain)",
    "rocket": "Launch of DSCOVR on Falcon 9, by SpaceX (public domain)",
}


def resnet18() -> nn.Module:
    """Fetch timm's ImageNet `resnet18.a1_in1k` from Hugging Face, or raise ConnectionError.

    Returns:
        The model, which knows its preprocessing and its class names.

    Example:
        evaluate(examples.resnet18(), examples.photo())
    """
    timm = require("timm", "timm", "examples.resnet18()")
    try:
        with borrowed_random_state():
            model: nn.Module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception as error:  # the hub's client raises its own types, and those of its HTTP library
        raise ConnectionError(
            f"ResNet-18 could not be downloaded from huggingface.co ({describe(error)[:160]}). "
            "With no network, use examples.digits_net() and examples.digit()."
        ) from error
    return as_example(model, "resnet18()")


def photo(name: str = "cat") -> Image.Image:
    """Load one of scikit-image's photos.

    Args:
        name: "cat", "coffee", "astronaut" or "rocket".

    Returns:
        The picture, whose `info["credit"]` names its maker.

    Example:
        examples.photo("coffee")
    """
    name = choice("name", name, tuple(_PHOTOS))
    data = require("skimage.data", "scikit-image", "examples.photo()")
    image = Image.fromarray(getattr(data, name)())
    image.info["credit"] = _PHOTOS[name]
    return as_example(image, f"photo({name!r})")


def _digits() -> Any:
    return require("sklearn.datasets", "scikit-learn", "The digits example").load_digits()


def _enlarged(pixels: Any) -> Image.Image:
    return Image.fromarray(np.rint(pixels * 255 / 16).astype(np.uint8)).resize((32, 32), Image.Resampling.BICUBIC)


def digit(index: int = 0) -> Image.Image:
    """Load one of scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI).

    Args:
        index: Its place in the data set. `digits_net` has not seen the first 100.

    Returns:
        A grey picture, enlarged to 32×32.

    Example:
        examples.digit(3)
    """
    images = _digits().images
    index = whole_number("index", index, 0, len(images) - 1)
    return as_example(_enlarged(images[index]), f"digit({index})")


def digits_net() -> nn.Module:
    """Train a small CNN on scikit-learn's digits. It takes seconds, and needs no network.

    Returns:
        The model, which knows its preprocessing and its class names.

    Example:
        evaluate(examples.digits_net(), examples.digit())
    """

    def block(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    digits = _digits()
    with borrowed_random_state(), torch.inference_mode(False), torch.enable_grad():
        inputs = (
            torch.from_numpy(np.stack([np.asarray(_enlarged(image)) for image in digits.images[100:]]))[:, None] / 255
        )
        labels = torch.from_numpy(digits.target[100:]).long()
        blocks = OrderedDict(block1=block(1, 12, 5, 2), block2=block(12, 24, 5, 2), block3=block(24, 32, 5, 1))
        model = nn.Sequential(
            OrderedDict(**blocks, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), head=nn.Linear(32, 10))
        )
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        for _ in range(5):
            for batch in torch.randperm(len(inputs)).split(64):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
                optimiser.step()
    model.zero_grad()
    # In timm's convention, which is where xai-widgets looks for preprocessing and class names.
    vars(model)["pretrained_cfg"] = {
        "architecture": "digits_net",
        "input_size": (1, 32, 32),
        "mean": (0.0,),
        "std": (1.0,),
        "crop_pct": 1.0,
        "label_names": [f"digit {number}" for number in range(10)],
    }
    return as_example(model.eval(), "digits_net()")
