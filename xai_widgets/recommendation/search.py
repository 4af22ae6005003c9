"""Runs a race on a model: chooses the candidates, and measures them image by image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xai_widgets.analysis.sanity import UNCHANGED, sanity_stages, similarity
from xai_widgets.engine.job import Job
from xai_widgets.errors import InputError
from xai_widgets.export.display import Display
from xai_widgets.export.scene import Slice, Tile, scene_from
from xai_widgets.methods.names import BUILT_IN
from xai_widgets.metrics.removal.race import CHANCE, CONTROLS, TOLERANCE, Race
from xai_widgets.metrics.removal.scorer import CONTROLS_BY_ROW, REMOVAL, favoured_methods
from xai_widgets.metrics.removal.verdict import beats_luck, chance_draws
from xai_widgets.scoring.schedule import maps_only
from xai_widgets.settings import Settings

MOST_IMAGES, MOST_DRAWS = 300, 100  # candidates that these cannot tell apart are about as good
_SANITY_IMAGES, _EXAMPLES = 3, 4
# Of equals the earliest is recommended, so the best known come first.
_BEST_KNOWN = (
    "grad_cam", "integrated_gradients", "gradient", "guided_backprop", "guided_grad_cam", "libra_grad",
    "gradient_attention", "attention_rollout", "input_x_gradient", "layer_cam",
)  # fmt: skip
_CHEAP = tuple(dict.fromkeys([*_BEST_KNOWN, *(method.name for method in BUILT_IN if not method.is_costly)]))
_AT_EACH_STAGE = ("grad_cam", "layer_cam")


@dataclass(frozen=True)
class Candidate:
    title: str
    passes: int | None  # of one map; None for a user's own, whose cost is not known


@dataclass(frozen=True, eq=False)
class Example:
    """One image with a candidate's map, ready to draw."""

    label: str
    input: Tile
    map: Tile


def _examples_of(job: Job) -> dict[str, Example]:
    """By candidate. Each shows a volume where its own map is strongest."""
    source, label, found = job.prepared.source, job.prepared.classes.label(job.target), {}
    for method in job.mapped:
        scene = scene_from(
            source.x,
            source.picture,
            Display(),
            region=job.subject.region,
            spacing=source.spacing,
            leading=method.map.on_cpu,
        )
        place = f", slice {scene.index}" if isinstance(scene, Slice) else ""
        found[method.name] = Example(
            label + place, scene.input, scene.tile(scene.paint(scene.values(method.map.on_cpu)))
        )
    return found


def cheap_methods(job: Job) -> list[str]:
    """Ours that take few passes, and the CAMs at the end of each stage. Some may not work on the model."""
    layers = job.prepared.classifier.stage_ends()
    return [*_CHEAP, *(f"{cam}@{layer}" for cam in _AT_EACH_STAGE for layer in layers)]


class Search:
    """Give it several images with `add_image`, or one with `on_one_image`. Both yield between batches.

    `methods` are the candidates, or None for the cheap ones that work on the model.
    """

    def __init__(self, methods: Sequence[Any] | None = None, tolerance: float = TOLERANCE) -> None:
        self.listed = methods
        self.race = Race((), tolerance)
        self.candidates: dict[str, Candidate] = {}
        self.settings = Settings()  # as they were on the first image
        self.failures: dict[str, str] = {}  # each candidate's latest
        self.examples: list[dict[str, Example]] = []
        self.broken: list[str] = []  # the reason for each image that could not be used
        self.device_notes: list[str] = []
        self.copies = 0  # the images that were left out as copies of others
        self.blind: Counter[str] = Counter()  # by class, the images on which the test cannot see the evidence
        self.seen: set[str] = set()  # the classes of the others
        self.favoured: Counter[str] = Counter()  # on how many images each starts from the fill
        self.is_of_one_image = False
        self._ignores_head: Counter[str] = Counter()  # on how many images
        self._chance: list[float] = []  # on one image, the random map's gain in each draw

    def add_image(self, job: Job) -> Iterator[None]:
        """One draw of the removal test, since images differ far more than draws do."""
        if (yield from self._can_see(job)):
            job = yield from self._with_maps(job)
            self.race.add((yield from self._gains(job, 0, self.race.running)))
            yield

    def on_one_image(self, job: Job) -> Iterator[None]:
        """Draws take the place of images."""
        self.is_of_one_image = True
        if not (yield from self._can_see(job)):
            return
        job = yield from self._with_maps(job)
        while not self.race.is_settled and self.race.count < MOST_DRAWS:
            gains = yield from self._gains(job, self.race.count, [*self.race.running, CHANCE])
            self._chance.append(gains[CHANCE])
            self.race.add(gains)
            yield
        name = self.race.choice()
        wanted = chance_draws(self.race.gains(name), np.array(self._chance)) if name else 0
        for index in range(len(self._chance), wanted):
            self._chance.append((yield from self._gains(job, index, [CHANCE]))[CHANCE])

    def choice(self) -> str | None:
        """On one image a blind map can be truly lucky, so there the choice must beat the random maps as ★ must."""
        name = self.race.choice()
        is_lucky = name and self.is_of_one_image and not beats_luck(self.race.gains(name), np.array(self._chance))
        return None if is_lucky else name

    def _can_see(self, job: Job) -> Generator[None, None, bool]:
        if not self.candidates:  # an image's own class belongs to that image alone
            self.settings = (
                job.settings.changed(target=None) if job.prepared.sample.target is not None else job.settings
            )
        self.device_notes = self.device_notes or job.prepared.device_notes
        yield from REMOVAL.sight_steps([job])
        is_blind, label = REMOVAL.is_blind(job), job.prepared.classes.label(job.target)
        (self.blind if is_blind else self.seen).update([label])
        return not is_blind

    def _with_maps(self, job: Job) -> Generator[None, None, Job]:
        """The job with the candidates that are still running, and their maps."""
        running = [name for name in self.race.running if name not in CONTROLS]
        # One that failed on the first images may only have been unlucky, so all are tried until the first look nears.
        job = job.varied(methods=(self.listed or cheap_methods(job)) if self.race.is_open else running)
        yield from maps_only([job])
        self.failures |= {method.name: method.map.failure for method in job.methods if method.map.failure}
        if not job.mapped:
            raise InputError(f"No candidate gives a map: {job.methods[0].map.failure}.")
        for new in (one for one in (job.methods if self.listed else job.mapped) if one.name not in self.candidates):
            self.candidates[new.name] = Candidate(new.algorithm.title, None if new.algorithm.is_own else new.passes)
            self.race.enter(new.name)
        if self.race.count < _SANITY_IMAGES:
            yield from self._check_sanity(job)
            self.race.flagged = [name for name, count in self._ignores_head.items() if 2 * count > self.race.count + 1]
        self.favoured.update(favoured_methods(job))
        if len(self.examples) < _EXAMPLES:
            self.examples.append(_examples_of(job))
        return job

    def _check_sanity(self, job: Job) -> Iterator[None]:
        """The check's first stage. A map that ignores the model's head can still gain much on a photo.

        Where one feature decides, a random head has the right sign half of the time, so its negative is tried too.
        """
        same = {method.name: method.map.on_cpu for method in job.mapped if method.algorithm.is_computed}
        for sign in (1, -1):
            _, other = next(sanity_stages(job.varied(methods=list(same)), sign), (None, None)) if same else (None, None)
            if other is None:
                return
            yield from maps_only([other])
            alike = (one for one in other.mapped if similarity(same[one.name], one.map.on_cpu) >= UNCHANGED)
            same = {method.name: same[method.name] for method in alike}
        self._ignores_head.update(same.keys())

    def _gains(self, job: Job, index: int, names: Sequence[str]) -> Generator[None, None, dict[str, float]]:
        controls = REMOVAL.controls(job)
        everyone = REMOVAL.methods(job) | {row: controls[one.name] for row, one in CONTROLS_BY_ROW.items()}
        chosen = {name: everyone[name] for name in names if name in everyone}
        gains = yield from REMOVAL.gains_in_draw(job, index, list(chosen.values()))
        if not np.isfinite(gains).all():
            raise InputError("The model's logit is NaN or infinite with parts of the image removed. Try another fill.")
        return dict(zip(chosen, gains, strict=True))
