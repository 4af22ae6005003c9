"""When the removal test has seen enough to choose a method: successive elimination on paired gains.

Gains are arrays with one value for each image, in the same order, and NaN where there is none. On a single image,
draws take the place of images.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from xai_widgets.metrics.removal.scorer import CONTROLS_BY_ROW
from xai_widgets.numerics import Array

TOLERANCE = 0.1
EDGES, CENTRE, CHANCE = CONTROLS = tuple(CONTROLS_BY_ROW)
_FIRST_LOOK, _GROWTH = 8, 1.3
_ERROR, _LOOKS = 0.05, 15  # that share is divided among the candidates, and among the looks up to about 400 images
_ROUNDING = 1e-4  # two routes to the same map differ by less than this share of the gain


def looks() -> Iterator[int]:
    """The numbers of images after which to judge. Judging after every image would stop on a lucky streak."""
    count = _FIRST_LOOK
    while True:
        yield count
        count = math.ceil(_GROWTH * count)


def lead(own: Array, other: Array, error: float = _ERROR / 2) -> tuple[float, float, float]:
    """The mean paired difference, between bounds that are each wrong with this probability."""
    differences = (own - other)[np.isfinite(own - other)]
    count = len(differences)
    mean = float(differences.mean()) if count else math.nan
    if count < 2:
        return -math.inf, mean, math.inf
    margin = float(stats.t.isf(error, count - 1) * differences.std(ddof=1)) / count**0.5
    return mean - margin, mean, mean + margin


def _mean(gains: Array) -> float:
    return lead(gains, np.zeros(len(gains)))[1]


@dataclass(frozen=True)
class Judgement:
    """What the gains so far show."""

    leader: str | None  # None if no candidate beats the controls
    beaten: Mapping[str, str]  # the candidates that are out, each with the candidate or control that put it out
    open_rivals: tuple[str, ...] = ()  # those that may still be ahead of the leader by more than the tolerance
    open_controls: tuple[str, ...] = ()  # those that the leader is not yet clear of

    @property
    def is_settled(self) -> bool:
        return not (self.open_rivals or self.open_controls)


def judge(
    gains: Mapping[str, Array], controls: Mapping[str, Array], entered: int, tolerance: float = TOLERANCE
) -> Judgement:
    """Finds the leader among the candidates in `gains`, which are those left of the number that `entered`."""
    error, beaten = _ERROR / (_LOOKS * max(1, entered)), {}
    for name, own in gains.items():
        for control, blind in controls.items():
            low, _, high = lead(own, blind, error)
            if low <= 0 and high <= tolerance * abs(_mean(blind)):
                beaten[name] = control
                break
    if not (left := [name for name in gains if name not in beaten]):
        return Judgement(None, beaten)
    leader = _in_front({name: gains[name] for name in left})
    own, gain = gains[leader], abs(_mean(gains[leader]))
    lowest = {name: lead(own, gains[name], error)[0] for name in left if name != leader}
    return Judgement(
        leader,
        beaten | {name: leader for name, low in lowest.items() if low > _ROUNDING * gain},
        tuple(name for name, low in lowest.items() if low < -(tolerance + _ROUNDING) * gain),
        tuple(name for name, blind in controls.items() if not lead(own, blind, error)[0] > _ROUNDING * gain),
    )


def _in_front(gains: Mapping[str, Array]) -> str:
    """Each is compared with the first on the images that both have. Of equals, the earliest is in front."""
    leader, *others = gains
    for name in others:
        if lead(gains[name], gains[leader])[1] > _ROUNDING * abs(_mean(gains[leader])):
            leader = name
    return leader


class Race:
    """Candidates and controls, with their gains so far. Measure those that are `running`, and `add` the gains."""

    def __init__(self, candidates: Sequence[str], tolerance: float = TOLERANCE) -> None:
        self.candidates, self.tolerance = tuple(candidates), tolerance
        self.flagged: Collection[str] = ()  # by the sanity check. They race apart, in case no other beats the controls.
        self.out: dict[str, str | None] = {}  # with who put each out; None if it was not by its gain
        self.count = 0
        self.is_settled = False
        self._gains: dict[str, list[float]] = {name: [] for name in (*candidates, *CONTROLS)}
        self._controls: Sequence[str] = CONTROLS
        self._looks = looks()
        self._next_look = next(self._looks)

    @property
    def running(self) -> list[str]:
        return [*(name for name in self.candidates if name not in self.out), *self._controls]

    @property
    def is_open(self) -> bool:
        """Whether a candidate that enters now can still have gains on most images at the first look."""
        return 2 * self.count < _FIRST_LOOK

    def enter(self, name: str) -> None:
        """Adds a candidate, which has no gain on the images so far."""
        self.candidates += (name,)
        self._gains[name] = [math.nan] * self.count

    def gains(self, name: str) -> Array:
        return np.array(self._gains[name])

    def add(self, gains: Mapping[str, float]) -> None:
        """One image's gains. A candidate that failed on it is left out."""
        for name, own in self._gains.items():
            own.append(gains.get(name, math.nan))
        self.count += 1
        if self.count == self._next_look:
            self._next_look = next(self._looks)
            self._look()

    def _judged(self, *, flagged: bool) -> Judgement:
        names = [name for name in self.candidates if name not in self.out and (name in self.flagged) == flagged]
        gains = {name: self.gains(name) for name in names if 2 * np.isfinite(self._gains[name]).sum() > self.count}
        return judge(gains, {name: self.gains(name) for name in CONTROLS}, len(self.candidates), self.tolerance)

    def _look(self) -> None:
        mostly_failed = (name for name in self.running if 2 * np.isnan(self._gains[name]).sum() >= self.count)
        self.out |= {name: None for name in mostly_failed if name not in CONTROLS}
        sound, reserve = self._judged(flagged=False), self._judged(flagged=True)
        self.out |= sound.beaten
        if sound.leader and not sound.open_controls:
            self.out |= {name: None for name in self.flagged if name not in self.out}
        else:
            self.out |= reserve.beaten
        self.is_settled = (sound if sound.leader else reserve).is_settled
        # The edge detector goes on, since the answer quotes the lead over it.
        self._controls = tuple(dict.fromkeys([EDGES, *sound.open_controls, *reserve.open_controls]))

    def leader(self) -> str | None:
        """The candidate in front, whether or not it beats the controls."""
        return self._judged(flagged=False).leader or self._judged(flagged=True).leader

    def choice(self) -> str | None:
        """The method to recommend. An unsettled leader must be clear of chance, and beat the controls' means."""
        if self.is_settled:
            return self.leader()
        for name in filter(None, (self._judged(flagged=flagged).leader for flagged in (False, True))):
            own, least = self.gains(name), _ROUNDING * abs(_mean(self.gains(name)))
            is_ahead = all(lead(own, self.gains(control))[1] > least for control in (EDGES, CENTRE))
            if is_ahead and lead(own, self.gains(CHANCE), _ERROR / len(self.candidates))[0] > least:
                return name
        return None

    def tied_with(self, leader: str) -> list[str]:
        """Those within the tolerance of it, also if they left for being a little behind."""
        own, most = self.gains(leader), self.tolerance * abs(_mean(self.gains(leader)))
        peers = (name for name in self.candidates if (name in self.flagged) == (leader in self.flagged))
        sound = (name for name in peers if name != leader and self.out.get(name, leader) in self.candidates)
        return [name for name in sound if lead(own, self.gains(name))[1] <= most]
