"""A campaign: a count of slots or impressions for the matching items, between two times."""

import math

import numpy as np

from slatepace.engine.hashing import stable_fraction
from slatepace.ranking.rules.paced import Demand, PacedRule, Progress
from slatepace.schemas.rules import Campaign, RuleSpec
from slatepace.state.traffic import Pace, TrafficPart
from slatepace.state.traffic_counts import RuleCount

# Shares of the period's traffic: the plan ends this long before it, and a gap is closed over the horizon.
RESERVE, HORIZON, SHORTEST_HORIZON = 0.02, 0.01, 0.001
SOLVES_PER_HORIZON, FINISHED_INTERVAL = 4, 1000
# Until impressions say otherwise, every slot is taken to be seen. This is that belief's weight in slots.
PRIOR_SLOTS = 20
TOLERANCE, PLAN_TOLERANCE = 0.01, 0.05


def planned(spec: Campaign, seen: float, left: float) -> float:
    """What should have been delivered once `seen` slots have been served and `left` are still expected."""
    return spec.count * min(seen / max((1 - RESERVE) * (seen + left), 1), 1)


class CampaignRule(PacedRule):
    spec: Campaign
    kind = "campaign"

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Campaign)

    def period(self, first_at: float, now: float) -> tuple[float, float]:
        return self.spec.starts_at, self.spec.ends_at

    def most_in_slate(self, k: int, pace: Pace | None, part: TrafficPart | None, key: str) -> int:
        return min(self.spec.most_in_slate(k), allowance_left(self.spec, pace, part, key))

    def demand(self, progress: Progress, pace: Pace) -> Demand:
        spec, now, seen, size = self.spec, pace.solved_at, pace.slots, progress.slate_size
        delivered = sum(each.impressions for each in progress.counts) if spec.impressions else pace.matched
        per_slot = (delivered + PRIOR_SLOTS) / (pace.matched + PRIOR_SLOTS)
        left = progress.forecast(now).left(seen, max(spec.starts_at, pace.first_at), spec.ends_at)
        pace.target, pace.achieved = planned(spec, seen, left), delivered
        if progress.is_supply_known:
            pace.capacity = float(progress.supply.capacity[0]) * per_slot
        unavoidable = float(progress.supply.unavoidable[0]) * min(left, RESERVE * (seen + left))
        slots_left = max((spec.count - delivered) / per_slot - unavoidable, 0)
        self._allow(progress, pace, slots_left)
        pace.due_at = now + (spec.ends_at - spec.starts_at) * HORIZON / SOLVES_PER_HORIZON
        self._judge(pace, left)
        if delivered >= spec.count:
            return Demand(0, math.inf, FINISHED_INTERVAL)

        total = seen + left
        # Counts that lag need a long horizon, except at the end, where the allowances stop an excess.
        steady = min(max(HORIZON * total, 2 * progress.lag * size), left / 3)
        horizon = max(steady, SHORTEST_HORIZON * total, SOLVES_PER_HORIZON * size)
        share = max(planned(spec, seen + horizon, left - horizon) - delivered, 0) / per_slot / horizon
        most = share if pace.target < spec.count else math.inf
        interval = horizon / size / SOLVES_PER_HORIZON
        if progress.is_exact and interval < 2:
            # One request comes before the next solve, so its partition may have all that is left.
            pace.allowances = [each.matched + math.ceil(slots_left) for each in progress.counts]
        return Demand(share, most, interval)

    def _allow(self, progress: Progress, pace: Pace, slots_left: float) -> None:
        """Allowances stand until their spending has been counted, or the same slots would be given twice."""
        last = progress.last
        if last.spec == pace.spec and slots_left and 0 <= pace.requests - last.allowed_at < 2 * progress.lag:
            pace.allowances, pace.allowed_at = last.allowances, last.allowed_at
        else:
            pace.allowances = _allowances(progress.counts, slots_left, pace.version)
            pace.allowed_at = pace.requests

    def _judge(self, pace: Pace, left: float) -> None:
        spec = self.spec
        reachable = math.inf if pace.capacity is None else pace.achieved + pace.capacity * left
        if reachable < (1 - TOLERANCE) * spec.count:
            unit = "slots" if spec.slots else "impressions"
            pace.reason = f"only about {reachable:,.0f} of its {spec.count:,} {unit} can be delivered in time"
        elif pace.achieved < (1 - PLAN_TOLERANCE) * pace.target - 3 * math.sqrt(pace.target):
            pace.reason = "it is behind its plan"


def allowance_left(spec: Campaign, pace: Pace | None, part: TrafficPart | None, key: str) -> int:
    """How many more slots this partition may give the campaign before it hears from the pacer again."""
    if part is None:
        return spec.count
    count = part.counts.rules.get(key)
    spent = count.matched if count and count.last_at >= spec.starts_at else 0
    return max((pace.allowances[part.partition] if pace else spec.count) - spent - part.uncounted[key], 0)


def _allowances(counts: list[RuleCount], slots_left: float, version: int) -> list[int]:
    """Each partition's slots so far, and a part of those left that grows with its traffic."""
    traffic = np.array([each.slots for each in counts]) + 1.0
    shares = np.cumsum(traffic + traffic.mean() / 4)
    # The odd slots go to other partitions each time, in case some have fallen idle.
    edges = np.floor(shares / shares[-1] * math.ceil(slots_left) + stable_fraction(str(version)))
    return [each.matched + int(part) for each, part in zip(counts, np.diff(edges, prepend=0), strict=True)]
