"""One press of "Find a better method": a race on the explorer's image, which goes on where a slider broke it off."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from xai_widgets.engine.job import Job
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import Cancelled, describe
from xai_widgets.metrics.removal.scorer import REMOVAL
from xai_widgets.recommendation.search import Search, cheap_methods
from xai_widgets.recommendation.standing import standing_of
from xai_widgets.records import counted
from xai_widgets.settings import Settings

_BELOW = "The figures are under the scores."


@dataclass(frozen=True)
class Finding:
    headline: str  # takes the place of the advice
    text: str = "It was stopped before the first draw of the removal test."  # shown once the search has ended
    is_running: bool = True
    winner: str | None = None


class Finder:
    """The worker runs it. The explorer keeps `finding` up to date, under its lock."""

    def __init__(self, bench: Workbench) -> None:
        of_maps = (name for method in bench.catalogue.offered() for name in method.depends_on)
        self.depends_on = {"image", "prompts", "target", "region", *REMOVAL.depends_on, *of_maps}
        self.finding = Finding("Starting the search for a better method…")
        self.ended_at: Settings | None = None  # the headline gives way to the advice when these change
        self._steps: Iterator[Finding] | None = None

    def view(self, settings: Settings) -> dict[str, Any]:
        finding = self.finding
        return {
            "headline": finding.headline if finding.is_running or settings is self.ended_at else None,
            "text": finding.text,
            "running": finding.is_running,
            "dependsOn": sorted(self.depends_on),
        }

    def stop(self) -> None:
        headline = "The search was stopped. How it stood is under the scores."
        self.finding = replace(self.finding, headline=headline, is_running=False)

    def run(self, job: Job, checkpoint: Callable[[], None], stopped: Callable[[], bool]) -> Iterator[Finding]:
        """`checkpoint` only pauses it, between batches. `stopped` breaks off a batch, and it must then start anew."""

        def check() -> None:
            if stopped() or not self.finding.is_running:
                raise Cancelled

        job.prepared.classifier.checkpoint = check
        try:
            while self.finding.is_running:
                checkpoint()
                steps, self._steps = self._steps or _race(job), None
                finding = next(steps)
                self._steps = steps if finding.is_running else None
                yield finding
        except Exception as error:
            yield Finding("The search failed. The reason is under the scores.", describe(error), is_running=False)
        finally:
            job.prepared.classifier.checkpoint = checkpoint


def _race(job: Job) -> Iterator[Finding]:
    """Every method on screen takes part, or the answer might be worse than a card beside it."""
    yield (finding := Finding("Searching for a better method: making the candidates' maps…"))
    search, draws = Search([*cheap_methods(job), *job.settings.methods]), 0
    for _ in search.on_one_image(job):
        if search.race.count > draws:
            draws, entered = search.race.count, _entered(search)
            left = sum(name in entered for name in search.race.running)
            headline = (
                f"Searching for a better method: {left} of {len(entered)} are left after {counted(draws, 'draw')}…"
            )
            finding = Finding(headline, standing_of(search, is_over=False).text)
        yield finding
    standing = standing_of(search)
    if winner := standing.method:
        raced = counted(len(_entered(search)), "method")
        lead = "wins" if standing.settled else "leads, but has not won,"
        caveat = " It fails the sanity check." if winner in search.race.flagged else ""
        headline = f"Use {standing.titles[winner]}: on this image alone, it {lead} a race of {raced}.{caveat} {_BELOW}"
    else:
        headline = "The search found no method to recommend for this image. The reason is under the scores."
    yield Finding(headline, standing.text, is_running=False, winner=winner)


def _entered(search: Search) -> set[str]:
    return set(search.candidates) - set(search.failures)
