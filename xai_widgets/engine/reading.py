"""Asks the model whether a float tensor is a signal, a picture or a volume."""

from __future__ import annotations

from collections.abc import Callable

from torch import nn

from xai_widgets.axes import KINDS, LETTERS, PICTURE, SIGNAL, VOLUME, looks_like_signal
from xai_widgets.errors import Caution, InputError
from xai_widgets.models.network import Network

Shape = tuple[int, ...]


def _as_input(shape: Shape, axes: int) -> Shape | None:
    """(C, *size), if the shape is that, lacks only the channel, or is a batch of one."""
    if len(shape) == axes + 2 and shape[0] == 1:
        return shape[1:]
    if axes == len(shape) == VOLUME and shape[0] <= 4:  # a picture's channels, and no slices
        return None
    return {axes: (1, *shape), axes + 1: shape}.get(len(shape))


def input_shape(shape: Shape, network: Network, accepts: Callable[[Shape], bool]) -> Shape:
    """The (C, *size) of the first reading that the model runs on. If there is none, of the one that it declares.

    A picture's reading comes first, unless the tensor as it stands has the axes of the model's first convolution, or
    is far too long for a picture.
    """
    declared, as_it_stands = network.axes or PICTURE, len(shape) - 1
    first = SIGNAL if looks_like_signal(shape) else as_it_stands if as_it_stands == declared else PICTURE
    order = (first, PICTURE, declared, as_it_stands, SIGNAL, VOLUME)
    options = {axes: found for axes in order if axes in KINDS and (found := _as_input(shape, axes))}
    if network.axes == PICTURE and len(shape) > PICTURE and options.get(PICTURE, (0,))[0] == network.channels:
        return options[PICTURE]
    if found := next(filter(accepts, options.values()), None) or options.get(declared):
        return found
    if declared == PICTURE and len(shape) == 4:
        many = f"It is a batch of {shape[0]} images, or a volume: pass one, such as img[0], or use compare() for many."
    elif len(shape) == declared + 2:
        many = f"If it is a batch of {shape[0]}, pass one, such as img[0], or use compare() for many."
    elif declared == len(shape) == VOLUME:
        many = f"If it is a volume of {shape[0]} slices, and no picture, pass img[None]."
    else:
        many = "Of a volume or a video, pass one slice or frame." if declared == PICTURE < len(shape) else ""
    raise InputError(f"The tensor's shape {shape} does not fit. {network.expected_input} {many}".strip())


def order_note(shape: Shape, network: Network) -> str:
    """Refuses a signal or a volume whose channels are not its first axis, or doubts one that may be such.

    A model may take them so, but cells and maps would then lie along the channels.
    """
    channels, *size = shape
    widths = (part.in_features for part in network.module.modules() if isinstance(part, nn.Linear))
    taken = network.first_channels or next(widths, None)

    def fix(axis: int) -> str:
        return (
            f"Pass it as (C, {LETTERS[len(size)]}), with img.movedim({axis}, 0). If the model itself takes the order "
            f"that you gave, also pass lambda x: model(x.movedim(1, {axis + 1})) in its place."
        )

    if channels == taken:
        return ""
    is_odd = channels > max(size)
    for axis in (len(size), 1):
        if shape[axis] == taken and channels > 1 and (network.axes == len(size) or is_odd):
            raise InputError(
                f"The tensor has shape {shape}, but the model's channels, {shape[axis]} of them, must come first. "
                + fix(axis)
            )
    doubt = f"The tensor was read as a {KINDS[len(size)]} of {channels:,} channels. Are they its last axis instead?"
    return Caution(f"{doubt} {fix(len(size))}") if is_odd else ""
