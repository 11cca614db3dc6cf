"""A floor: some exposure in each period for every value of a field, such as every seller."""

import math
from itertools import compress

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.hashing import stable_generator
from slatepace.engine.multipliers import best_of_each_value, having_any
from slatepace.ranking.rules.paced import VALUES_PER_REQUEST, Demand, PacedRule, Progress
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.catalogue import looked_up
from slatepace.state.item_table import ItemTable
from slatepace.state.traffic import Pace

# Shares of a period's traffic: floors aim to be met this long before its end, and later debts within this.
RESERVE, SHORTEST_HORIZON = 0.04, 0.005
# How many standard deviations of chance a value is paid ahead by, and may lag by before it is behind.
MARGIN, BEHIND = 0.5, 3
SOLVES_PER_HORIZON, FEWEST_SOLVES, MOST_VALUES_PER_REQUEST = 20, 3, 200
DRAWN_VALUES = 500


class FloorRule(PacedRule):
    spec: Quota
    kind = "floor"

    def __init__(self, spec: Quota, items: ItemTable, now: float) -> None:
        super().__init__(spec, items, now)
        self._field = items.field(spec.per or "")
        self.codes = np.where(self.matches[:, None], self._field.codes[: items.rows], np.int32(-1))
        self._covered = self.codes[:, 0] >= 0

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "floor"

    @property
    def labels(self) -> list[str]:
        return self._field.labels

    def worth_scoring(self, popularity: Floats, is_open: Mask, count: int, request_id: str) -> Ints:
        """An item each of some values, drawn anew for each request, since the popular ones need no floor."""
        rng = stable_generator(request_id, self.name)
        is_drawn = rng.random(len(self.labels) + 1) * len(self.labels) < DRAWN_VALUES
        members = having_any(self.codes, is_drawn)
        members = members[is_open[members] & self.covered[members]]
        return best_of_each_value(self.codes, popularity, members, len(self.labels))

    def period(self, first_at: float, now: float) -> tuple[float, float]:
        spec = self.spec
        origin, length = first_at if spec.starts_at is None else spec.starts_at, spec.floor_period
        number = (now - origin) // length
        # A partition's first requests may be a little older than those that set the origin.
        start = origin + number * length if number > 0 else -math.inf
        end = origin + (max(number, 0) + 1) * length
        return start, end if spec.ends_at is None else min(end, spec.ends_at)

    def owed_labels(self, is_available: Mask) -> list[str]:
        is_owed = np.zeros(len(self.labels) + 1, bool)
        is_owed[self.codes[is_available]] = True
        return list(compress(self.labels, is_owed.tolist()))

    def demand(self, progress: Progress, pace: Pace) -> Demand:
        spec, now, size = self.spec, pace.solved_at, progress.slate_size
        start, end = self.period(pace.first_at, now)
        left = progress.forecast(now).left(pace.slots, max(start, pace.first_at), end)
        total = max(pace.slots + left, 1)
        # The rule's own end may cut its last period short.
        length = end - max(start, pace.first_at if spec.starts_at is None else spec.starts_at)
        counted = (spec.min_count or 0) * round(min(length / spec.floor_period, 1), 6)
        goal, counts = math.ceil(counted + (spec.min_share or 0) * total), np.zeros(len(pace.labels))
        for each in progress.counts:
            counts[looked_up(each.by_label, pace.columns)] += np.fromiter(each.by_label.values(), float)
        self._judge(progress, pace, counts, goal, pace.slots / total, progress.last.solved_at >= start)

        owed = np.maximum(goal - counts, 0)
        horizon = max(left - RESERVE * total, SHORTEST_HORIZON * total, size * max(4, 2 * progress.lag))
        least = (owed + MARGIN * np.sqrt(owed)) / horizon
        requests = (horizon if owed.any() else total) / size
        # Many values take long to solve, so they are solved less often.
        slow = min(
            len(owed) / VALUES_PER_REQUEST, max(requests / FEWEST_SOLVES, len(owed) / MOST_VALUES_PER_REQUEST)
        )
        interval = max(requests / SOLVES_PER_HORIZON, slow, 2)
        pace.due_at = min(now + 2 * length * interval * size / total, end)
        # Floors that need more slots than there are share the shortage.
        return Demand(least / max(least.sum(), 1), math.inf, interval)

    def _judge(
        self, progress: Progress, pace: Pace, counts: Floats, goal: int, passed: float, is_same_period: bool
    ) -> None:
        plan, last = goal * passed, progress.last
        slack = BEHIND * math.sqrt(plan * (1 - passed)) + (1 - passed)
        is_unseen = (counts == 0) & ~progress.supply.is_offered
        if is_same_period and last.labels:
            was_unseen = np.zeros(len(last.labels) + 1, bool)
            was_unseen[[*last.unseen, -1]] = True
            is_unseen &= was_unseen[looked_up(pace.labels, last.columns)]
        pace.behind, pace.unseen = (
            np.flatnonzero(each).tolist() for each in (counts < plan - slack, is_unseen)
        )
        pace.target, pace.achieved = len(counts), len(counts) - len(pace.behind)
        if pace.behind:
            pace.reason = f"{len(pace.behind):,} values of {self.spec.per} are behind their floor of {goal:,}"
