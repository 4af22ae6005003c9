"""A result's tensors as text in JSON. Their sizes are checked before any memory is spent on them."""

from __future__ import annotations

import base64
import math
import zlib
from typing import Any

import numpy as np
import torch

from xai_widgets.axes import KINDS, PICTURE
from xai_widgets.from_plain import from_plain
from xai_widgets.images.picture import MAX_INPUT_SIDE
from xai_widgets.records import Frozen, Record

_FLOATS = ("float32", "float64")
_MAX_BYTES = 4 * 2**30  # of all arrays together: room for a 4096×4096 colour input with 18 maps


def _packed(tensor: torch.Tensor) -> dict[str, Any]:
    array = tensor.contiguous().numpy()
    data = zlib.compress(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def pack_arrays(record: Record) -> dict[str, Any]:
    return {
        "input": _packed(record.input),
        "baseline": _packed(record.baseline),
        "fill": _packed(record.fill),
        "picture": _packed(record.picture),
        "mask": None if record.mask is None else _packed(record.mask),
        "region": None if record.region is None else _packed(record.region),
        "attributions": {name: _packed(attribution) for name, attribution in record.attributions.items()},
    }


def _size(packed: dict[str, Any]) -> int:
    return math.prod(packed["shape"]) * np.dtype(packed["dtype"]).itemsize


def _unpacked(packed: dict[str, Any]) -> torch.Tensor:
    inflater, dtype = zlib.decompressobj(), np.dtype(packed["dtype"])
    data = inflater.decompress(base64.b64decode(packed["data"]), _size(packed) + 1)
    if len(data) != _size(packed) or not inflater.eof:
        raise ValueError(f"an array does not hold the {packed['shape']} values that it states")
    return torch.from_numpy(np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype).reshape(packed["shape"]))


def unpack_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    """The tensor fields of a Record."""
    _, *size = shape = list(from_plain(tuple[int, ...], arrays["input"]["shape"]))
    mask, region = arrays["mask"], arrays["region"]
    expected = [
        (arrays["input"], _FLOATS, [shape]),
        (arrays["baseline"], _FLOATS, [shape]),
        (arrays["fill"], _FLOATS, [shape]),
        (arrays["picture"], ("uint8",), [[*size, 3]]),
        *((one, ("bool",), [size]) for one in (mask, region) if one),
        *((packed, _FLOATS, [shape, [1, *size]]) for packed in arrays["attributions"].values()),
    ]
    if (
        len(size) not in KINDS
        or min(shape) < 1
        or any(one["dtype"] not in kinds or one["shape"] not in shapes for one, kinds, shapes in expected)
    ):
        raise ValueError("its arrays do not fit its input")
    is_too_wide = len(size) == PICTURE and math.prod(size) > MAX_INPUT_SIDE**2
    if is_too_wide or sum(_size(packed) for packed, _, _ in expected) > _MAX_BYTES:
        raise ValueError(f"its arrays, for an input of {'×'.join(map(str, shape))}, are over the limit of size")
    return {
        "input": _unpacked(arrays["input"]),
        "attributions": Frozen({name: _unpacked(packed) for name, packed in arrays["attributions"].items()}),
        "baseline": _unpacked(arrays["baseline"]),
        "fill": _unpacked(arrays["fill"]),
        "picture": _unpacked(arrays["picture"]),
        "mask": _unpacked(mask) if mask else None,
        "region": _unpacked(region) if region else None,
    }
