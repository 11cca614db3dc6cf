"""A quota on a share of all slates together. It bounds no slate, and lifts its items in each."""

from copy import deepcopy
from functools import cached_property

from slatepace.engine.decoding.rules import Bound
from slatepace.engine.decoding.traffic import TrafficPace
from slatepace.ranking.query import Query
from slatepace.ranking.rules.base import SlateRule
from slatepace.schemas.outputs import QuotaOutcome
from slatepace.schemas.rules import Quota, RuleSpec

TOLERANCE = 0.005


class TrafficQuota(SlateRule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "traffic"

    def constraint(self, k: int, eta: float) -> Bound:
        return Bound(self.matches, eta=eta)

    @cached_property
    def key(self) -> str:
        """What its progress is stored under, which therefore lasts until the quota is edited."""
        return self.spec.model_dump_json(exclude_defaults=True)

    def pace(self, query: Query) -> TrafficPace:
        return query.traffic.get(self.key) or TrafficPace.start()

    def pace_after(self, query: Query, matched: int, k: int, unit: float) -> TrafficPace:
        pace = deepcopy(self.pace(query))
        pace.record(matched, k, unit, self.spec.min_share, self.spec.max_share)
        return pace

    def running_outcome(self, pace: TrafficPace) -> QuotaOutcome:
        least, most = self.spec.min_share, self.spec.max_share
        met = (least or 0) - TOLERANCE <= pace.share <= (1 if most is None else most) + TOLERANCE
        bounds = [bound for bound in (least, most) if bound is not None]
        target = min(bounds, key=lambda bound: abs(bound - pace.share))
        reason = None if met else f"the share over this partition's {pace.slates} slates is still being paced"
        return QuotaOutcome(name=self.name, target=target, achieved=pace.share, met=met, reason=reason)
