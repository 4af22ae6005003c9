"""A run's pairs in rounds: all in one, or round after round until ★ is settled on every model."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import pandas as pd

from xai_widgets.metrics.removal.race import looks
from xai_widgets.study.inputs.items import shuffled
from xai_widgets.study.report.summary import SummaryRecord
from xai_widgets.study.run.work import Round, Work
from xai_widgets.study.store.planned import Intent, Pair


class Rounds:
    def __init__(self, work: Work, stored_rows: Callable[[], pd.DataFrame]) -> None:
        self._work, self._stored_rows = work, stored_rows
        self.spared: set[Pair] = set()  # those that it did not take, as their model was settled

    def __iter__(self) -> Iterator[Round]:
        """Ask for a round only once the rows of the last are delivered."""
        rounds = self._until_settled() if self._work.plan.options.until else [self._work.pending]
        return filter(None, rounds)

    def _until_settled(self) -> Iterator[Round]:
        plan, pending = self._work.plan, self._work.pending
        order = shuffled(plan.items, plan.seed)
        # The images that it has are brought up to date first, or it could stop with some of them half done.
        yield {
            item: models
            for item in pending
            if (models := [model for model in pending[item] if (model, item.name) in plan.ledger.pairs])
        }
        places = {  # of each model's new images, in that order
            model: [
                place
                for place, item in enumerate(order)
                if model in pending.get(item, ()) and (model, item.name) not in plan.ledger.pairs
            ]
            for model in plan.entries
        }
        planned = {(model, item.name): Intent(None) for model in plan.entries for item in order}
        next_look = dict.fromkeys(places, 0)
        while places := {model: own for model, own in places.items() if own}:
            summary, batch = SummaryRecord(self._stored_rows(), plan.manifest, planned), Round()
            for model, own in places.items():
                count = summary.sampled.get(model, 0)
                if count >= next_look[model]:
                    if model not in summary.unsettled:
                        self.spared |= {(model, order[place].name) for place in own}
                        places[model] = []
                        continue
                    next_look[model] = next(look for look in looks() if look > count)
                # Where few images count, the rounds grow all the same, as each reads the study again.
                end = own[0] + max(next_look[model] - count, (own[0] - count) // 4)
                for place in (place for place in own if place < end):
                    batch.setdefault(order[place], []).append(model)
                places[model] = [place for place in own if place >= end]
            yield batch
