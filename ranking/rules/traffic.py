"""A quota on a share of all slates together. It bounds no slate, and lifts its items where they fit best."""

import math

from slatepace.engine.arrays import Mask
from slatepace.ranking.rules.paced import Demand, PacedRule, Progress
from slatepace.schemas.outputs import QuotaOutcome
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.traffic import Pace

# A debt is repaid over this many requests times the square of the slots that a slate is owed, within limits.
# A long horizon keeps the price steady, but chance alone would soon move a small share by a tenth.
HORIZON_FACTOR, SHORTEST_HORIZON, LONGEST_HORIZON = 750, 30, 1000
USUAL_INTERVAL = 25
# Credit is kept up to this many times its own noise, so that a spell of plenty is soon forgotten.
REMEMBERED_NOISE = 7
RECENT_REQUESTS = 5000
TOLERANCE, RELATIVE_TOLERANCE = 0.005, 0.1


class TrafficQuota(PacedRule):
    spec: Quota
    kind = "traffic"

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "traffic"

    def bans(self) -> Mask | None:
        return self.matches if self.spec.is_ban else None

    def demand(self, progress: Progress, pace: Pace) -> Demand:
        last, size = progress.last, progress.slate_size
        least, most = self.spec.min_share or 0.0, 1.0 if self.spec.max_share is None else self.spec.max_share
        slots, matched = pace.slots - last.slots, pace.matched - last.matched
        owed = (least or most) * size
        horizon = max(min(HORIZON_FACTOR * owed**2, LONGEST_HORIZON), SHORTEST_HORIZON, 2 * progress.lag)
        most_credit = REMEMBERED_NOISE * math.sqrt(owed * horizon)
        most_debt = max(most_credit, owed * horizon / 2)
        pace.shortfall = min(max(last.shortfall + least * slots - matched, -most_credit), most_debt)
        pace.excess = min(max(last.excess + matched - most * slots, -most_credit), most_debt)

        kept = math.exp(-max(slots, 0) / (size * max(RECENT_REQUESTS, 10 * horizon)))
        pace.recent_slots = last.recent_slots * kept + slots
        pace.recent_matched = last.recent_matched * kept + matched
        self._judge(pace, least, most)

        lowest = max(least + pace.shortfall / (horizon * size), 0) if least else 0
        highest = max(most - pace.excess / (horizon * size), lowest) if most < 1 else math.inf
        return Demand(lowest, highest, min(horizon / 5, max(USUAL_INTERVAL, progress.lag / 4)))

    def _judge(self, pace: Pace, least: float, most: float) -> None:
        pace.achieved = share = pace.recent_matched / max(pace.recent_slots, 1)
        bounds = [bound for bound in (self.spec.min_share, self.spec.max_share) if bound is not None]
        pace.target = min(bounds, key=lambda bound: abs(bound - share))
        slack = min(TOLERANCE, RELATIVE_TOLERANCE * pace.target)
        if not least - slack <= share <= most + slack:
            pace.reason = "the share of recent slots is still being paced"

    def outcome(self, pace: Pace | None) -> QuotaOutcome:
        if pace is None:
            self._judge(pace := Pace(), self.spec.min_share or 0, 1)
        return super().outcome(pace)
