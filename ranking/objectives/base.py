"""What every objective that adds up over a slate's items is to `rank`."""

from typing import ClassVar

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.item_arrays import ItemArrays


class Objective:
    """Something that a user may want of a slate besides relevance. A subclass has a `name` and `rate`."""

    kinds: ClassVar[list["Objective"]] = []
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        Objective.kinds.append(cls())

    def rate(self, items: ItemArrays) -> Floats:
        """Each catalogue row's worth, from 0 to 1."""
        raise NotImplementedError

    def rate_own(self, items: ItemArrays, table: CandidateTable, listed: Floats) -> Floats:
        """The worth of candidates that bring fields of their own, given their worth in the catalogue."""
        return listed


def smoothed_rate(items: ItemArrays, totals: Floats, trials: Floats, prior_trials: float) -> Floats:
    """Each item's rate, pulled toward the overall one or, for a new item, toward its neighbours'."""
    if not trials.any():
        return np.zeros(len(totals))
    prior = np.full(len(totals), totals.sum() / trials.sum())
    estimates = (totals + prior_trials * prior) / (trials + prior_trials)
    prior[items.neighbours.items] = items.neighbours.borrow(estimates)
    return np.clip((totals + prior_trials * prior) / (trials + prior_trials), 0, 1)


def popularity(counts: Floats) -> Floats:
    """Log counts, as a share of the highest."""
    logs = np.log(1 + counts)
    return logs / max(logs.max(), 1e-9)
