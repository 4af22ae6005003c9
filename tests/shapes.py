"""Small models for signals and volumes, and inputs whose axes all differ."""

from collections import OrderedDict

import pytest
from torch import nn

from tests.support import seeded

SIGNAL, VOLUME = (3, 110), (2, 6, 10, 14)
both = pytest.mark.parametrize("shape", [SIGNAL, VOLUME], ids=["signal", "volume"])


def net_for(shape, seed=0):
    """Its last feature map, `features`, has a stride of 2."""
    conv, pool = (getattr(nn, f"{name}{len(shape) - 1}d") for name in ("Conv", "AdaptiveAvgPool"))

    def build():
        features = nn.Sequential(conv(shape[0], 8, 3, padding=1), nn.ReLU(), conv(8, 9, 3, 2, 1), nn.ReLU())
        return nn.Sequential(OrderedDict(features=features, pool=pool(1), flatten=nn.Flatten(), head=nn.Linear(9, 4)))

    return seeded(build, seed)
