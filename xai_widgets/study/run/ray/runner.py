"""Runs tasks on Ray actors. Models and images travel through Ray, and rows come back, so no files need be shared."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.models.devices import choose_device
from xai_widgets.study.compute.fingerprints import differences
from xai_widgets.study.compute.models import StudyModel
from xai_widgets.study.compute.rows import Task, compute, error_rows
from xai_widgets.study.run.ray.cluster import connected, starts_its_own
from xai_widgets.study.run.ray.packing import packed_for_ray, unpacked
from xai_widgets.study.run.ray.resources import ActorResources, share_resources, torch_can_use_a_gpu
from xai_widgets.study.run.runner import Deliver
from xai_widgets.study.run.work import Round, Work
from xai_widgets.study.store.layout import Row

_IN_FLIGHT = 2  # for each actor: one computes while the other is decoded
_ATTEMPTS = 3


class StudyWorker:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._entries: dict[str, StudyModel] = {}
        self._computing = threading.Lock()

    def load(self, packed: dict[str, bytes], device: str | None) -> None:
        for name, content in packed.items():
            source, settings, marks = unpacked(content, choose_device(device, None, threaded=False)[0])
            self._entries[name] = StudyModel.load(name, source, settings, device=device)
            if changed := differences(marks, self._entries[name].marks):
                raise InputError(f"the model {name} has other {' and '.join(changed)} there")

    def run(self, task: Task) -> list[Row]:
        for request in task.requests:
            request.image.decoded  # noqa: B018
        with self._computing:
            return compute(self._entries[task.model].bench, task)


class _Pool:
    """Replaces dead actors itself: Ray's own restart would hold their tasks for ever if their node is gone."""

    def __init__(self, ray: Any, entries: Mapping[str, StudyModel], layout: ActorResources, environment: Any) -> None:
        self._ray, self._entries, self._layout = ray, entries, layout
        self._actor_class = ray.remote(StudyWorker).options(
            num_cpus=layout.cpus, num_gpus=layout.gpus, max_concurrency=_IN_FLIGHT, runtime_env=environment
        )
        self._models = ray.put({name: packed_for_ray(entry) for name, entry in entries.items()})
        self._room: dict[Any, int] = {}  # for each actor; 0 until it has loaded the models
        self._waiting: dict[Any, tuple[Any, Task | None]] = {}
        self._again: deque[Task] = deque()
        self._deaths: Counter[Task | None] = Counter()
        self._allowed_failed_starts = _ATTEMPTS * layout.actors
        for _ in range(layout.actors):
            self._start_actor()

    def _start_actor(self) -> None:
        actor = self._actor_class.remote(self._layout.threads)
        self._room[actor] = 0
        self._waiting[actor.load.remote(self._models, self._layout.device)] = actor, None

    def run(self, tasks: Iterator[Task], deliver: Deliver) -> None:
        upcoming = next(tasks, None)
        while upcoming or self._again or any(task for _, task in self._waiting.values()):
            for actor in self._room:
                # A task that was on a dying actor runs alone, so that a second death is its own.
                if self._again and self._room[actor] == _IN_FLIGHT:
                    self._submit(actor, self._again.popleft(), _IN_FLIGHT)
                while upcoming and self._room[actor] and not self._again:
                    self._submit(actor, upcoming, 1)
                    upcoming = next(tasks, None)
            ready, _ = self._ray.wait(list(self._waiting), timeout=1)
            task = self._waiting[ready[0]][1] if ready else None
            rows = self._collect(ready[0]) if ready else []
            deliver(task if rows else None, rows)

    def _submit(self, actor: Any, task: Task, room: int) -> None:
        self._room[actor] -= room
        self._waiting[actor.run.remote(task)] = actor, task

    def _collect(self, reference: Any) -> list[Row]:
        actor, task = self._waiting.pop(reference)
        try:
            rows = self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise InputError(
                f"A Ray worker failed: {describe(error.cause)}. Give every node the driver's packages."
            ) from error
        except self._ray.exceptions.RayError as error:
            return self._after_death(actor, task, error)
        if actor in self._room:
            self._room[actor] += 1 if task and not self._deaths.pop(task, 0) else _IN_FLIGHT
        return rows or []

    def _after_death(self, actor: Any, task: Task | None, error: Exception) -> list[Row]:
        self._deaths[task] += 1
        if self._deaths[None] >= self._allowed_failed_starts:
            raise InputError(
                f"Ray's workers die as they start ({describe(error)}). "
                "Install xai-widgets on every node, and check their memory."
            )
        if self._room.pop(actor, None) is not None:
            self._ray.kill(actor)
            self._start_actor()
        if task is None:
            return []
        if self._deaths[task] < _ATTEMPTS:
            self._again.append(task)
            return []
        bench = self._entries[task.model].bench
        reason = f"The Ray worker died {_ATTEMPTS} times on this image or those batched with it."
        return [row for request in task.requests for row in error_rows(bench, task.model, request, task.parts, reason)]

    def close(self) -> None:
        for actor in self._room:
            self._ray.kill(actor)


def run_on_ray(
    work: Work, rounds: Iterable[Round], deliver: Deliver, *, address: str | None, workers: int | None
) -> None:
    def for_actors(batch: Round) -> Iterator[Task]:
        for task in work.tasks(batch, decode=False):
            if task.parts:
                yield task
            else:
                deliver(task, [])

    entries, is_ours = work.plan.entries, starts_its_own(address)
    device = next(iter(entries.values())).settings.device
    with connected(address) as (ray, variables):
        environment = {"env_vars": variables} if variables else None

        def gpus_work() -> bool:
            asking = ray.remote(torch_can_use_a_gpu).options(num_cpus=0, num_gpus=1, runtime_env=environment)
            try:
                return torch_can_use_a_gpu() if is_ours else ray.get(asking.remote())
            except ray.exceptions.RayError as error:
                raise InputError(
                    f"A Ray worker failed: {describe(error)[:300]}. Give every node the driver's packages."
                ) from error

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        layout = share_resources(nodes, device, workers, is_this_machine=is_ours, gpus_work=gpus_work)
        pool = _Pool(ray, entries, layout, environment)
        try:
            for batch in rounds:
                pool.run(for_actors(batch), deliver)
        finally:
            pool.close()
