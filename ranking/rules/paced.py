"""What traffic quotas, floors and campaigns have in common: debts that multipliers pay over traffic."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.forecast import Forecast
from slatepace.engine.multipliers import Supply, best_of
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.outputs import PacedKind, QuotaOutcome
from slatepace.state.item_table import ItemTable
from slatepace.state.traffic import Pace, TrafficPart
from slatepace.state.traffic_counts import RuleCount

# Fewer requests than this say too little of what can be delivered.
FEWEST_SAMPLES = 32
# Solving for this many values takes a small part of the time of one request.
VALUES_PER_REQUEST = 20
ONE_VALUE = [""]


class Progress(NamedTuple):
    """What the pacer knows of a rule in its current period, besides the totals in its new pace.

    `counts` has an entry for each partition. Unless it `is_exact`, it may lack the latest `lag` requests.
    """

    counts: list[RuleCount]
    last: Pace
    supply: Supply
    is_supply_known: bool
    forecast: Callable[[float], Forecast]
    lag: int
    is_exact: bool

    @property
    def slate_size(self) -> float:
        slots, slates = sum(each.slots for each in self.counts), sum(each.slates for each in self.counts)
        return max(slots / max(slates, 1), 1)


class Demand(NamedTuple):
    """The least and most share of slots for each value, for the next `interval` requests."""

    least: Floats | float
    most: Floats | float
    interval: float


class PacedRule(Rule):
    """A rule that is kept over traffic. Each item's `codes` are the places of its values in `labels`."""

    kind: ClassVar[PacedKind]

    def __init__(self, spec: Any, items: ItemTable, now: float) -> None:
        super().__init__(spec, items, now)
        self.codes: Ints = (self.matches.astype(np.int32) - 1)[:, None]

    @property
    def labels(self) -> list[str]:
        return ONE_VALUE

    def worth_scoring(self, popularity: Floats, is_open: Mask, count: int, request_id: str) -> Ints:
        """Some of its items, to score beside those that a model retrieves from a large catalogue."""
        members = np.flatnonzero(is_open & self.covered)
        return best_of(popularity, members, count)

    def period(self, first_at: float, now: float) -> tuple[float, float]:
        """The start and end of the span that is counted together, for a rule first applied at `first_at`."""
        return -math.inf, math.inf

    def owed_labels(self, is_available: Mask) -> list[str]:
        """The values that are owed something, whether or not they have been candidates."""
        return self.labels

    def most_in_slate(self, k: int, pace: Pace | None, part: TrafficPart | None, key: str) -> int | None:
        """How many of its items this partition's next slate may hold, if there is a limit."""
        return None

    def demand(self, progress: Progress, pace: Pace) -> Demand:
        """For the pacer: what to ask of the coming traffic. It also writes how the rule stands in `pace`."""
        raise NotImplementedError

    def outcome(self, pace: Pace | None) -> QuotaOutcome:
        """For the answer: how the rule stood at the last solve."""
        target, achieved, reason = (pace.target, pace.achieved, pace.reason) if pace else (0, 0, None)
        return QuotaOutcome(
            name=self.name, target=target, achieved=achieved, met=not reason, reason=reason, kind=self.kind
        )
