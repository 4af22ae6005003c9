"""How many Ray actors a study gets, and what each is given."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xai_widgets.errors import InputError
from xai_widgets.models.devices import choose_device


class ActorResources(NamedTuple):
    actors: int
    threads: int
    cpus: int  # reserved for each actor, as are the GPUs
    gpus: int
    device: str | None  # as an actor calls it


def torch_can_use_a_gpu() -> bool:
    """Ray counts what the driver of the card reports, also where torch was built without support for it."""
    return choose_device(None, None, threaded=False)[0].type != "cpu"


def share_resources(
    nodes: Sequence[Mapping[str, float]],
    device: str | None,
    workers: int | None,
    *,
    is_this_machine: bool,
    gpus_work: Callable[[], bool],
) -> ActorResources:
    """`nodes` are the resources of each live node. `gpus_work` asks a worker that holds a GPU."""
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))

    def threads(actors: int) -> int:
        return max(1, min([sum(cpus) // actors, *filter(None, cpus)]))

    if device is not None and re.fullmatch(r"cuda:0*[1-9]\d*", device):
        if not is_this_machine:
            raise InputError(
                f"device is {device!r}, but Ray gives each worker one GPU, and hides the others. Pass device='cuda', "
                "and choose the GPUs with CUDA_VISIBLE_DEVICES where you run `ray start`."
            )
        return ActorResources(1, threads(1), 0, 0, device)  # Ray hides no GPU from an actor that reserves none
    if gpus and gpus_work():
        actors = min(workers or gpus, gpus)
        return ActorResources(actors, min(threads(gpus), 4), 0, 1, device)
    if not sum(cpus):
        raise InputError("The Ray cluster has no CPUs, and no GPUs that torch can use. Add a worker node.")
    actors = min(workers or sum(cpus), sum(cpus))
    return ActorResources(actors, threads(actors), threads(actors), 0, device or ("cpu" if gpus else None))
